"""Confidence intervals for each sample's parameters, from the training rows' influences."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.archetypes import embedding_axes
from ctxnet.statistics.influence import edge_influences
from ctxnet.statistics.sample_networks import SampleNetworks
from ctxnet.statistics.sampling import Sampling

_MOST_AXES = 30
_ROWS_PER_AXIS = 20
# An axis needs this share of the largest variance, and more than rounding error.
_SMALLEST_SHARE = 1e-4
_SMALLEST_VARIANCE = 1e-10
_JACKKNIFE_RIDGE = 1e-4  # an axis that one block alone spans is then unknown, and not undefined
_ROWS_AT_ONCE = 128
Influences = Callable[[np.ndarray], np.ndarray]  # from some rows to their (rows, d) influences


class Axes(NamedTuple):
    """`(weights - center) @ directions` turns (n, K) mixing weights into regressors that are white in training."""

    center: np.ndarray
    directions: np.ndarray

    def regressors(self, weights: np.ndarray) -> np.ndarray:
        """(n, 1 + axes) regressors: a constant, then the samples' coordinates along the axes."""
        return np.c_[np.ones(len(weights)), (weights - self.center) @ self.directions]


def main_axes(weights: np.ndarray, embedding: np.ndarray, sample_weights: np.ndarray) -> Axes:
    """The principal axes of the training rows' parameters.

    Args:
        weights: (n, K) mixing weights.
        embedding: as `embedding_axes` gives it.
        sample_weights: (n,) with a mean of one.
    """
    n = len(weights)
    center = sample_weights @ weights / n
    embedded = (weights - center) @ embedding
    variances, directions = np.linalg.eigh((sample_weights * embedded.T) @ embedded / n)
    largest_first = np.flatnonzero(variances > _SMALLEST_SHARE * variances[-1] + _SMALLEST_VARIANCE)[::-1]
    kept = largest_first[: min(_MOST_AXES, n // _ROWS_PER_AXIS)]
    return Axes(center, embedding @ directions[:, kept] / np.sqrt(variances[kept]))


@saved_as("intervals")
@dataclass(frozen=True, eq=False)
class Intervals(Record):
    """A least-squares correction of shrunk parameters, whose standard errors give intervals.

    Shrinkage biases a parameter toward zero, so intervals around it (a bootstrap's too) would miss strong
    ones. Regressing the training rows' influences on the main axes along which the parameters vary undoes that.

    Attributes:
        center: (K,) mean mixing weights in training.
        axes: (K, axes) directions, as in `Axes`.
        corrections: (1 + axes, d) coefficients.
        errors: standard errors of the coefficients: (d,) for independent rows, or (1 + axes, d) for groups.
        degrees: of freedom of those errors.
    """

    center: np.ndarray
    axes: np.ndarray
    corrections: np.ndarray
    errors: np.ndarray
    degrees: float = np.inf

    @classmethod
    def fit(cls, axes: Axes, weights: np.ndarray, influences_of: Influences, sampling: Sampling) -> Intervals:
        """Regress the influences of n rows on their (n, K) mixing weights, some rows at a time."""
        n = len(weights)
        regressors = axes.regressors(weights).astype(np.float32)
        row_weights = sampling.weights.astype(np.float32)[:, None]
        blocks = [np.arange(n)] if sampling.blocks is None else sampling.rows_by_block
        sums = [np.zeros(())] * len(blocks)
        squares = np.zeros(())
        for number, block in enumerate(blocks):
            for rows in np.array_split(block, math.ceil(len(block) / _ROWS_AT_ONCE)):
                influences = row_weights[rows] * influences_of(rows)
                sums[number] = sums[number] + regressors[rows].T @ influences
                squares = squares + np.einsum("nd,nd->d", influences, influences)
        # The regressors are white, so their Gram matrix is n times the identity.
        corrections = np.sum(sums, axis=0) / n
        if sampling.blocks is None:
            return cls(*axes, corrections, np.sqrt(squares / n / (n - len(corrections))))

        variances = np.zeros_like(corrections)
        for rows, own in zip(blocks, sums):  # the jackknife
            gram = (row_weights[rows] * regressors[rows]).T @ regressors[rows]
            others = n * (1 + _JACKKNIFE_RIDGE) * np.eye(len(gram)) - gram
            variances += np.linalg.solve(others, own - gram @ corrections) ** 2
        return cls(*axes, corrections, np.sqrt(variances * (1 - 1 / len(blocks))), len(blocks) - 1.0)

    def limits(self, weights: np.ndarray, estimates: np.ndarray, level: float) -> np.ndarray:
        """(2, n, d) lower and upper limits, given the samples' mixing weights and their (n, d) parameters."""
        regressors = Axes(self.center, self.axes).regressors(weights)
        corrected = estimates + regressors @ self.corrections
        standard_errors = np.sqrt(regressors**2 @ np.broadcast_to(self.errors**2, self.corrections.shape))
        half_widths = special.stdtrit(self.degrees, (1 + level) / 2) * standard_errors
        return np.array([corrected - half_widths, corrected + half_widths])


def edge_intervals(networks: SampleNetworks, z: np.ndarray, sampling: Sampling) -> Intervals:
    """Fit intervals of the edges above the diagonal.

    Args:
        networks: those of n rows.
        z: their (n, p) standard scores.
        sampling: their weights and groups.
    """
    pairwise = networks.network_class.pairwise
    pairs = np.triu_indices(z.shape[1], 1)
    sources, targets = pairs
    values = z if pairwise else networks.joint_errors(z)
    values = values / sampling.deviations(values)

    def influences_of(rows: np.ndarray) -> np.ndarray:
        mixed = networks.archetypes.mix(networks.weights[rows])
        edges = (mixed[:, sources, targets] + mixed[:, targets, sources]) / 2
        # A partial correlation is minus the errors' correlation. But the errors were made with the estimate
        # itself, which turns the sign of the influence back, so the correction is positive for both kinds.
        return edge_influences(values[rows], edges if pairwise else -edges, pairs)

    axes = main_axes(networks.weights, embedding_axes(networks.archetypes), sampling.weights)
    return Intervals.fit(axes, networks.weights, influences_of, sampling)


def edge_limits(intervals: Intervals, networks: SampleNetworks, level: float) -> np.ndarray:
    """(2, n, p, p) lower and upper limits for `networks.edges()`."""
    edges = networks.edges()
    sources, targets = np.triu_indices(edges.shape[-1], 1)
    limits = np.ones((2, *edges.shape), np.float32)
    above = intervals.limits(networks.weights, edges[:, sources, targets], level).clip(-1, 1)
    limits[..., sources, targets] = limits[..., targets, sources] = above
    return limits
