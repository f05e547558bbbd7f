"""The networks of some samples, and everything that can be read from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.core import NetworkClass
from ctxnet.statistics.archetypes import Archetypes
from ctxnet.statistics.covariance import standard_form
from ctxnet.statistics.limits import ENTRIES_AT_ONCE, SMALLEST_SHARE

_VECTORS_PER_SAMPLE = 4  # about how many (p,) arrays `joint_errors` holds for each sample


def signed_root(networks: np.ndarray) -> np.ndarray:
    """The correlations that two opposite regressions imply: their geometric mean, or 0 if signs differ."""
    return np.sign(networks) * np.sqrt(np.clip(networks * networks.swapaxes(-1, -2), 0, 1))


def positive_definite(matrices: np.ndarray) -> np.ndarray:
    """Symmetric (n, p, p) matrices, with any eigenvalue that is not safely positive made so."""
    try:
        np.linalg.cholesky(matrices - SMALLEST_SHARE * np.eye(matrices.shape[-1]))
        return matrices
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrices)
    largest = np.abs(values).max(-1, keepdims=True)
    floors = SMALLEST_SHARE * np.maximum(1, largest / matrices.shape[-1])
    repaired = (vectors * np.maximum(np.abs(values), floors)[:, None]) @ vectors.swapaxes(1, 2)
    is_positive = values[:, :1, None] >= SMALLEST_SHARE
    return np.where(is_positive, matrices, (repaired + repaired.swapaxes(1, 2)) / 2)


@dataclass(frozen=True)
class SampleNetworks:
    """Sample s has the network `weights[s] . archetypes` among `(x - means[s]) / spreads[s]`.

    Attributes:
        weights: (n, K) mixing weights.
        means: (n, p), in the units of X.
        spreads: (n, p) standard deviations in the units of X, by which the genes are standardised.
        intercepts: archetypes of the standardised regressions' intercepts, if the model has any.
        noise: the variance of the standardised errors, which sets the overall size of precisions.
        expressed: (n, p) flags, if any gene can be silent. A silent one has no edges.
        logarithm: if the networks, the means and the spreads are those of log X.
    """

    network_class: NetworkClass
    archetypes: Archetypes
    weights: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    intercepts: np.ndarray | None = None
    noise: float = 1.0
    expressed: np.ndarray | None = None
    logarithm: Rescaling | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> SampleNetworks:
        expressed = None if self.expressed is None else self.expressed[rows]
        return replace(
            self,
            weights=self.weights[rows],
            means=self.means[rows],
            spreads=self.spreads[rows],
            expressed=expressed,
        )

    def average(self) -> SampleNetworks:
        """One sample with the mean of these samples' weights. A gene is silent there if it is in all."""
        expressed = None if self.expressed is None else self.expressed.any(0, keepdims=True)
        weights, means, spreads = (
            part.mean(0, keepdims=True) for part in (self.weights, self.means, self.spreads)
        )
        return replace(self, weights=weights, means=means, spreads=spreads, expressed=expressed)

    def standard_networks(self) -> np.ndarray:
        """(n, p, p) coefficients among the standardised genes."""
        networks = self.archetypes.mix(self.weights)
        if self.expressed is None:
            return networks
        is_expressed: np.ndarray = self.expressed[:, None] & self.expressed[..., None]
        return networks * is_expressed

    def chunks(self, entries_per_sample: int | None = None) -> Iterator[slice]:
        """Runs of samples whose networks fit in a processor's cache."""
        n, p = self.means.shape
        size = max(1, ENTRIES_AT_ONCE // (entries_per_sample or p * p))
        return (slice(start, start + size) for start in range(0, n, size))

    def _offsets(self) -> np.ndarray | float:
        return 0.0 if self.intercepts is None else np.tensordot(self.weights, self.intercepts, 1)

    def standardize(self, x: np.ndarray) -> np.ndarray:
        """(n, p) rows on the scale that the networks describe."""
        x = x if self.logarithm is None else self.logarithm.apply(x)
        return ((x - self.means) / self.spreads).astype(np.float32)

    def coefficients(self) -> np.ndarray:
        """(n, p, p) regression coefficients in the units of X."""
        return self.standard_networks() * (self.spreads[:, None, :] / self.spreads[:, :, None])

    def _standard_precisions(self) -> np.ndarray:
        networks = self.standard_networks().astype(float)
        return positive_definite(np.eye(networks.shape[-1]) - (networks + networks.swapaxes(1, 2)) / 2)

    def precisions(self) -> np.ndarray:
        """(n, p, p) positive definite precisions in the units of X."""
        return self._standard_precisions() / (self.noise * (self.spreads[:, None] * self.spreads[:, :, None]))

    def edges(self) -> np.ndarray:
        """(n, p, p) correlations for a pairwise class and partial correlations otherwise; unit diagonal."""
        if self.network_class.symmetric:
            edges = standard_form(self._standard_precisions(), is_covariance=False)[0]
            edges = (edges + edges.swapaxes(1, 2)) / 2
        else:
            edges = signed_root(self.standard_networks())
        np.einsum("nii->ni", edges)[:] = 1
        return edges

    def joint_errors(self, z: np.ndarray) -> np.ndarray:
        """(n, p) errors of predicting each standardised gene from the observed others. A missing one is zero."""
        missing = np.isnan(z)
        known = np.where(missing, 0, z)
        expressed = True if self.expressed is None else self.expressed
        errors = known - expressed * self.archetypes.predict(self.weights, expressed * known) - self._offsets()
        for row in np.flatnonzero(missing.any(1)):
            gaps = missing[row]
            system = np.eye(len(gaps)) - self[row : row + 1].standard_networks()[0]
            # Substitute the missing genes' own equations into those of the others.
            substitution = np.linalg.lstsq(system[np.ix_(gaps, gaps)], system[gaps])[0]
            diagonal = 1 - np.einsum("jg,gj->j", system[:, gaps], substitution)
            gap_errors = np.linalg.lstsq(system[np.ix_(gaps, gaps)].T, errors[row, gaps])[0]
            errors[row] = (errors[row] - errors[row, gaps] @ substitution) / np.where(gaps, 1, diagonal)
            errors[row, gaps] = gap_errors
        return errors

    def errors_in_runs(self, z: np.ndarray) -> np.ndarray:
        """`joint_errors`, a few samples at a time."""
        chunks = self.chunks(_VECTORS_PER_SAMPLE * z.shape[1])
        return np.vstack([self[rows].joint_errors(z[rows]) for rows in chunks])

    def predictions(self, x: np.ndarray) -> np.ndarray:
        """(n, p) each gene predicted from the observed others, in the units of X."""
        z = self.standardize(x)
        predicted = self.means + self.spreads * (np.nan_to_num(z) - self.errors_in_runs(z))
        return (
            predicted
            if self.logarithm is None
            else self.logarithm.restore(predicted, self.noise * self.spreads**2)
        )

    def _pairwise_squares(self, x: np.ndarray) -> np.ndarray:
        """(n, p) each gene's squared errors given one other, summed over those, over the number observed."""
        z, networks = self.standardize(x), self.standard_networks()
        predicted = self.means[:, None] + self.spreads[:, None] * (networks * z[:, :, None] + self._offsets())
        if self.logarithm is not None:
            predicted = self.logarithm.restore(predicted, self.spreads[:, None] ** 2 * (1 - networks**2).clip(0))
        errors = x[:, None] - predicted
        np.einsum("nii->ni", errors)[:] = 0
        return np.nansum(errors**2, axis=1) / np.sum(~np.isnan(x), axis=1, keepdims=True)

    def mean_squared_errors(self, x: np.ndarray) -> np.ndarray:
        """(n,) errors in the units of X, averaged over observed genes or ordered pairs of them."""
        if self.network_class.pairwise:
            squares = np.vstack([self[rows]._pairwise_squares(x[rows]) for rows in self.chunks()])
        else:
            squares = (x - self.predictions(x)) ** 2
        return np.nansum(squares, axis=1, dtype=float) / np.sum(~np.isnan(x), axis=1)

    def log_likelihoods(self, x: np.ndarray) -> np.ndarray:
        """(n,) Gaussian log-densities of the observed genes."""
        densities = np.empty(len(x))
        for rows in self.chunks():
            part = self[rows]
            precisions = part._standard_precisions()
            z = part.standardize(x[rows]).astype(float)
            if self.intercepts is not None:
                z -= np.linalg.solve(precisions, np.expand_dims(part._offsets(), -1))[..., 0]
            observed = ~np.isnan(z)
            for row in np.flatnonzero(~observed.all(1)):
                seen = np.ix_(observed[row], observed[row])
                marginal = np.linalg.inv(np.linalg.inv(precisions[row])[seen])
                precisions[row] = np.eye(len(precisions[row]))
                precisions[row][seen] = marginal
            z = np.nan_to_num(z)
            distances = np.einsum("ni,ni->n", z, (precisions @ z[..., None])[..., 0]) / self.noise
            log_normalisers = (np.log(2 * np.pi * self.noise * part.spreads**2) * observed).sum(1)
            densities[rows] = (np.linalg.slogdet(precisions)[1] - distances - log_normalisers) / 2
        if self.logarithm is not None:
            densities += np.nansum(self.logarithm.log_slopes(x), axis=1)
        return densities
