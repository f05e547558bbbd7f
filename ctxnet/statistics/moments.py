"""What context does to each gene's mean and standard deviation, apart from any network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.basis import MOST_CURVES
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import fill_gaps, shrunk_covariance
from ctxnet.statistics.regression import fit_ridge
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.screening import Features

_FILLING_ROUNDS = 8  # of stochastic EM, each of which shrinks the error by the share of gaps
_DEVIATION_ITERATIONS = 4  # of scoring, which converges quickly under a log link
_LARGEST_RELATIVE_SIZE = 8.0  # an outlying residual is clipped to so many times its gene's mean size
_ROUNDS_PER_MEAN_FIT = 3  # the means settle much sooner than the covariance does, and cost more
MEAN_SCREENING_ROUNDS = 4  # lines, then curves and products of what each round has found
_DEVIATION_SCREENING_ROUNDS = 3  # variances are known less well than means


@saved_as("context_regression")
@dataclass(frozen=True, eq=False)
class ContextRegression(Record):
    """A (p,) function of the context: `features(context) @ slopes + intercepts`, or a constant."""

    features: Features | None
    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    def constant(cls, values: np.ndarray) -> ContextRegression:
        """The regression that is `values` in every context."""
        return cls(None, np.empty((0, len(values)), np.float32), values)

    def times(self, factors: np.ndarray) -> ContextRegression:
        """The regression in other units: its values times the (p,) factors."""
        factors = factors.astype(np.float32)
        return ContextRegression(self.features, self.slopes * factors, self.intercepts * factors)

    def __call__(self, context: np.ndarray) -> np.ndarray:
        features = context[:, :0] if self.features is None else self.features(context)
        return features @ self.slopes + self.intercepts


class Residuals(NamedTuple):
    """A fitted regression, and (n, p) training rows with its effect removed as for unseen rows."""

    regression: ContextRegression
    values: np.ndarray


def _remove_complete_means(cohort: Cohort, x: np.ndarray, contextual: bool) -> Residuals:
    if not contextual:
        means = (cohort.weights @ x / len(x)).astype(np.float32)
        return Residuals(ContextRegression.constant(means), x - means)
    features = cohort.screen(x[cohort.judged], MOST_CURVES, MEAN_SCREENING_ROUNDS)
    ridge = fit_ridge(features(cohort.context), x, features.variances, cohort.sampling)
    return Residuals(ContextRegression(features, ridge.slopes, ridge.intercepts), x - ridge.held_out)


def remove_means(cohort: Cohort, x: np.ndarray, contextual: bool, rng: np.random.Generator) -> Residuals:
    """Fit the means of (n, p) `x`, and fill its missing values by stochastic EM under one shared covariance."""
    missing = np.isnan(x)
    if not missing.any():
        return _remove_complete_means(cohort, x, contextual)
    filled = np.where(missing, np.nanmean(x, axis=0), x)
    for round_number in range(_FILLING_ROUNDS):
        if round_number % _ROUNDS_PER_MEAN_FIT == 0:
            residuals = _remove_complete_means(cohort, filled, contextual).values
            means = filled - residuals
        scales = cohort.sampling.deviations(residuals)
        standardized = residuals / scales
        precision = shrunk_covariance(cohort.sampling.weighted(standardized), cohort.groups).power(-1)
        fill_gaps(standardized, missing, precision, rng)
        residuals = standardized * scales
        filled = np.where(missing, means + residuals, x)
    return _remove_complete_means(cohort, filled, contextual)


def _relative_sizes(residuals: np.ndarray, sampling: Sampling) -> np.ndarray:
    sizes = np.abs(residuals)
    sizes /= sampling.means(sizes)
    return np.minimum(sizes, _LARGEST_RELATIVE_SIZE, out=sizes)


def screen_deviations(cohort: Cohort, residuals: np.ndarray, most_curves: int = 6) -> Features:
    """The features that the size of the judged rows' residuals depends on."""
    sizes = _relative_sizes(residuals, cohort.judged_sampling)
    return cohort.screen(sizes, most_curves, _DEVIATION_SCREENING_ROUNDS)


def remove_deviations(cohort: Cohort, residuals: np.ndarray) -> Residuals:
    """Fit log standard deviations, and divide them out.

    This is a Gamma regression of absolute residuals, which heavy tails disturb less than squares.
    """
    features = screen_deviations(cohort, residuals[cohort.judged])
    values = features(cohort.context)
    log_deviations = np.zeros_like(residuals)
    for _ in range(_DEVIATION_ITERATIONS):
        working = log_deviations + _relative_sizes(residuals * np.exp(-log_deviations), cohort.sampling) - 1
        ridge = fit_ridge(values, working, 2 * features.variances, cohort.sampling)
        log_deviations = values @ ridge.slopes
    standardized = residuals * np.exp(ridge.intercepts - ridge.held_out)
    scales = cohort.sampling.deviations(standardized)
    standardized /= scales
    return Residuals(ContextRegression(features, ridge.slopes, np.log(scales)), standardized)
