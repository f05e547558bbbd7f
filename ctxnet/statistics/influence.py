"""What each sample says about each edge, and the confidence intervals that follow."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ctxnet.statistics.archetypes import embedding_axes
from ctxnet.statistics.sample_networks import SampleNetworks

_TEMPER = 4
_MOST_AXES = 30
_ROWS_PER_AXIS = 20


def tempered(values: np.ndarray, squared_sizes: np.ndarray) -> np.ndarray:
    """(n, p) rows scaled down by their size, so that a few wild samples cannot decide a test."""
    return values * np.sqrt((_TEMPER + values.shape[1]) / (_TEMPER + squared_sizes))[:, None]


def edge_influences(values: np.ndarray, correlations: np.ndarray, pairs: tuple[np.ndarray, ...]) -> np.ndarray:
    """(n, edges) influence of each row on the correlations of unit-variance (n, p) `values`.

    `a * b - correlation * (a**2 + b**2) / 2` has mean zero at the true correlation, and a small error in
    the means or spreads moves that mean only to second order. Partial correlations are minus the
    correlations of the errors left when each gene is predicted from all others.
    """
    columns = np.ascontiguousarray(values.T)
    first, second = columns[pairs[0]].T, columns[pairs[1]].T
    influences = first * second
    first *= first
    first += np.square(second, out=second)
    first *= correlations / 2
    influences -= first
    return influences


@dataclass(frozen=True)
class EdgeIntervals:
    """A least-squares correction of shrunk networks, whose standard errors give intervals.

    Shrinkage biases an edge toward zero, so intervals around it (a bootstrap's too) would miss strong
    edges. Regressing the training rows' influences on the main axes along which the networks vary
    undoes that bias.

    Attributes:
        center, axes: turn (n, K) mixing weights into regressors that are white in training.
        corrections: (1 + axes, edges) coefficients.
        errors: (edges,) standard errors for an average sample.
    """

    center: np.ndarray
    axes: np.ndarray
    corrections: np.ndarray
    errors: np.ndarray

    @classmethod
    def fit(cls, networks: SampleNetworks, z: np.ndarray) -> "EdgeIntervals":
        """From independent training rows: their networks and their standardised values."""
        n, p = z.shape
        center, axes = networks.weights.mean(0), embedding_axes(networks.archetypes)
        embedded = (networks.weights - center) @ axes
        variances, directions = np.linalg.eigh(embedded.T @ embedded / n)
        kept = np.flatnonzero(variances > 1e-4 * variances[-1] + 1e-10)[::-1][
            : min(_MOST_AXES, n // _ROWS_PER_AXIS)
        ]
        axes = axes @ directions[:, kept] / np.sqrt(variances[kept])
        regressors = np.c_[np.ones(n), (networks.weights - center) @ axes].astype(np.float32)

        pairs, sign = np.triu_indices(p, 1), 1 if networks.network_class.pairwise else -1
        values = z if networks.network_class.pairwise else networks.joint_errors(z)
        values = values / values.std(0)
        sums, squares = np.zeros((regressors.shape[1], len(pairs[0]))), np.zeros(len(pairs[0]))
        for rows in networks.chunks():
            mixed = networks.archetypes.mix(networks.weights[rows])
            edges = (mixed[:, *pairs] + mixed[:, *pairs[::-1]]) / 2
            influences = edge_influences(values[rows], sign * edges, pairs)
            sums += regressors[rows].T @ influences
            squares += np.einsum("ne,ne->e", influences, influences)
        # A partial correlation is minus the errors' correlation, but the errors were made with the
        # estimate itself, which turns the sign back: the correction is positive for both classes.
        return cls(center, axes, sums / n, np.sqrt(squares / n / (n - regressors.shape[1])))

    def bounds(self, networks: SampleNetworks, level: float) -> np.ndarray:
        """(2, n, p, p) lower and upper limits for `networks.edges()`."""
        regressors = np.c_[np.ones(len(networks.weights)), (networks.weights - self.center) @ self.axes]
        edges = networks.edges()
        pairs = np.triu_indices(edges.shape[-1], 1)
        corrected = edges[:, *pairs] + regressors @ self.corrections
        half_widths = special.ndtri((1 + level) / 2) * np.outer(np.linalg.norm(regressors, axis=1), self.errors)
        limits = np.array([corrected - half_widths, corrected + half_widths]).clip(-1, 1)
        bounds = np.ones((2, *edges.shape), np.float32)
        bounds[..., *pairs] = bounds[..., *pairs[::-1]] = limits
        return bounds
