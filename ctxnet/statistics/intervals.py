"""Confidence intervals for each sample's parameters, from the training rows' influences."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.limits import ROWS_AT_ONCE, SMALLEST_SHARE
from ctxnet.statistics.sampling import Sampling

_MOST_AXES = 30  # each widens every interval
_ROWS_PER_AXIS = 20  # so that the regression on them is not overfitted
_SMALLEST_VARIANCE = 1e-10  # of an axis, to be more than rounding error
Influences = Callable[[np.ndarray], np.ndarray]  # from some rows to their (rows, d) influences


class Axes(NamedTuple):
    """`(weights - center) @ directions` turns (n, K) mixing weights into regressors that are white in training."""

    center: np.ndarray
    directions: np.ndarray

    def regressors(self, weights: np.ndarray) -> np.ndarray:
        """(n, 1 + axes) regressors: a constant, then the samples' coordinates along the axes."""
        return np.c_[np.ones(len(weights)), (weights[:, : len(self.center)] - self.center) @ self.directions]


def main_axes(
    weights: np.ndarray, embedding: np.ndarray, sample_weights: np.ndarray, most: int = _MOST_AXES
) -> Axes:
    """The principal axes of the training rows' parameters.

    Args:
        weights: (n, K) mixing weights.
        embedding: as `embedding_axes` gives it.
        sample_weights: (n,) with a mean of one.
        most: how many to keep.
    """
    n = len(weights)
    center = sample_weights @ weights / n
    embedded = (weights - center) @ embedding
    variances, directions = np.linalg.eigh((sample_weights * embedded.T) @ embedded / n)
    largest_first = np.flatnonzero(variances > SMALLEST_SHARE * variances[-1] + _SMALLEST_VARIANCE)[::-1]
    kept = largest_first[: min(most, _MOST_AXES, n // _ROWS_PER_AXIS)]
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
        q_values: (d,) of the tests that each parameter is zero in every context, if they were made.
    """

    center: np.ndarray
    axes: np.ndarray
    corrections: np.ndarray
    errors: np.ndarray
    degrees: float = np.inf
    q_values: np.ndarray | None = None

    @classmethod
    def fit(cls, axes: Axes, weights: np.ndarray, influences_of: Influences, sampling: Sampling) -> Intervals:
        """Regress the influences of n rows on their (n, K) mixing weights, some rows at a time."""
        n = len(weights)
        regressors = axes.regressors(weights).astype(np.float32)
        row_weights = sampling.weights.astype(np.float32)[:, None]
        blocks = sampling.blocks or [np.arange(n)]
        sums = [np.zeros(())] * len(blocks)
        squares = np.zeros(())
        for number, block in enumerate(blocks):
            for rows in np.array_split(block, math.ceil(len(block) / ROWS_AT_ONCE)):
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
            others = n * (1 + SMALLEST_SHARE) * np.eye(len(gram)) - gram  # one block may span an axis
            variances += np.linalg.solve(others, own - gram @ corrections) ** 2
        return cls(*axes, corrections, np.sqrt(variances * (1 - 1 / len(blocks))), len(blocks) - 1.0)

    def of_some(self, positions: np.ndarray) -> Intervals:
        """Those of some parameters."""
        return Intervals(
            self.center, self.axes, self.corrections[:, positions], self.errors[..., positions], self.degrees
        )

    def corrected(self, weights: np.ndarray, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (n, d) parameters without their shrinkage and their standard errors, given the samples' weights."""
        regressors = Axes(self.center, self.axes).regressors(weights)
        variances = regressors**2 @ np.broadcast_to(self.errors**2, self.corrections.shape)
        return estimates + regressors @ self.corrections, np.sqrt(variances)

    def limits(self, weights: np.ndarray, estimates: np.ndarray, level: float) -> np.ndarray:
        """(2, n, d) lower and upper limits, given the samples' mixing weights and their (n, d) parameters."""
        corrected, standard_errors = self.corrected(weights, estimates)
        half_widths = special.stdtrit(self.degrees, (1 + level) / 2) * standard_errors
        return np.array([corrected - half_widths, corrected + half_widths])
