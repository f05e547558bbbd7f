"""Regressions with a log link, for all genes at once."""

from collections.abc import Callable

import numpy as np

from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.limits import LARGEST_LOG
from ctxnet.statistics.moments import ContextRegression
from ctxnet.statistics.screening import Features

MOST_FEATURES = 100  # each gene has a Hessian of its own
_MOST_STEPS = 25  # a gene that is off would fall for ever
_TOLERANCE = 0.01  # in any row's logarithm: 1%
_LARGEST_STEP = 2.0  # likewise, within which scoring does not overshoot
_ENTRIES_AT_ONCE = 2**23  # of the Hessians' terms, which bounds memory
Derivatives = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def fit_log_linear(
    cohort: Cohort, features: Features, derivatives: Derivatives, usual: np.ndarray, spread: float
) -> ContextRegression:
    """The logarithm of each gene's positive parameter, by Fisher scoring on the judged rows.

    Args:
        cohort: the rows.
        features: of the context.
        derivatives: from the rows' (n, p) parameters, the log-likelihood's slopes in their logarithms, and the
            information on those.
        usual: (p,) prior means of the intercepts, whose prior standard deviation is twice `spread`.
        spread: the prior standard deviation of a slope.
    """
    design = np.c_[np.ones(len(cohort.judged), np.float32), features(cohort.context[cohort.judged])]
    n, k = design.shape
    weighted = design * cohort.judged_sampling.counts[:, None]
    precisions = np.r_[0.25, np.ones(k - 1)] / spread**2
    prior_means = np.pad(usual[None], ((0, k - 1), (0, 0)))
    coefficients = prior_means.astype(np.float32)
    chunks = np.array_split(np.arange(n), 1 + n * k * k // _ENTRIES_AT_ONCE)
    for _ in range(_MOST_STEPS):
        slopes, information = derivatives(np.exp((design @ coefficients).clip(-LARGEST_LOG, LARGEST_LOG)))
        gradients = weighted.T @ slopes - precisions[:, None] * (coefficients - prior_means)
        hessians = np.tile(np.diag(precisions).ravel(), (len(usual), 1))
        for rows in chunks:
            hessians += information[rows].T @ (weighted[rows, :, None] * design[rows, None]).reshape(len(rows), -1)
        hessians = hessians.reshape(-1, k, k) * (1 + 1e-5 * np.eye(k))  # indicators of all levels are collinear
        step = np.linalg.solve(hessians, gradients.T[..., None])[..., 0].T.astype(np.float32)
        moves = np.abs(design @ step).max(0)
        coefficients += step / np.maximum(moves / _LARGEST_STEP, 1)
        if moves.max() < _TOLERANCE:
            break
    return ContextRegression(features, coefficients[1:], coefficients[0])


def fit_rates(cohort: Cohort, features: Features, counts: np.ndarray, sizes: np.ndarray) -> ContextRegression:
    """Poisson regressions of the judged rows' (n, p) counts, which may have gaps, over their (n,) sizes."""
    exposures = sizes[:, None].astype(np.float32) * ~np.isnan(counts)
    counts = np.nan_to_num(counts)

    def derivatives(rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = exposures * rates
        return counts - expected, expected

    # A gene that is off in a context may fall as far as it likes.
    return fit_log_linear(
        cohort, features, derivatives, np.log((counts.sum(0) + 0.5) / exposures.sum(0)), spread=2.0
    )
