"""Expression that is not Gaussian: linear scales, wild values, and genes that lie at a floor."""

from dataclasses import replace

import numpy as np

from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.log_linear import MOST_FEATURES, fit_rates
from ctxnet.statistics.moments import ContextRegression
from ctxnet.statistics.screening import Features

_FAR = 10  # times the others' range: beyond most long tails, but not the codes that stand for a gap
_FEWEST_TIES = 10  # at the lowest value, which rounding alone seldom gives
_SILENT_SHARE = 0.02  # of a context's samples above the floor: too few to show any edge
_DITHER = 0.25  # of a gene's standard deviation, which costs an edge at most 6% of its size


def rescaled(x: np.ndarray) -> tuple[np.ndarray, Rescaling | None]:
    """(n, p) values with wild ones pulled in to the others' range and any logarithm taken; and that logarithm."""
    tame = Rescaling.fit(x, logarithms=False).pulled_in(x)
    rescaling = Rescaling.fit(tame, logarithms=np.nanmin(tame) >= 0)
    if rescaling.floors is None:
        return tame, None
    logarithm = replace(rescaling, lowest=None, highest=None)
    logs = logarithm.apply(x)
    return Rescaling.fit(logs, logarithms=False).pulled_in(logs), logarithm


def without_stray_values(x: np.ndarray) -> np.ndarray:
    """(n, p) values whose scale must stay as it is, skewed or not: only those far out are pulled in."""
    return Rescaling.fit(x, logarithms=False, wild=_FAR).pulled_in(x)


def at_floor(x: np.ndarray) -> np.ndarray:
    """(n, p) flags of the values that are their gene's lowest, where many are: zeros, or a detection limit."""
    is_lowest = x == np.fmin.reduce(x)
    return is_lowest & (is_lowest.sum(0) >= _FEWEST_TIES)


def dithered(x: np.ndarray, floored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standardised values with a little independent noise at the floor.

    Without it, all that varies in a silent gene is the error of its fitted mean, which other silent genes share.
    """
    if not floored.any():
        return x
    x = x.copy()
    x[floored] += _DITHER * rng.standard_normal(np.count_nonzero(floored), np.float32)
    return x


def fit_detection(
    cohort: Cohort, features: Features | None, x: np.ndarray, floored: np.ndarray
) -> ContextRegression | None:
    """The log of each gene's share of samples above its floor, or `None` if no gene is ever silent."""
    genes, rows = np.flatnonzero(floored.any(0)), cohort.judged
    if features is None or not len(genes):
        return None
    detected = np.where(np.isnan(x), np.nan, ~floored)[np.ix_(rows, genes)].astype(np.float32)
    fitted = fit_rates(cohort, features.strongest(MOST_FEATURES), detected, np.ones(len(rows)))
    coefficients = np.zeros((1 + len(fitted.slopes), x.shape[1]), np.float32)
    coefficients[:, genes] = np.vstack([fitted.intercepts, fitted.slopes])
    detection = ContextRegression(fitted.features, coefficients[1:], coefficients[0])
    return None if is_expressed(detection, cohort.context[rows]).all() else detection


def is_expressed(detection: ContextRegression, context: np.ndarray) -> np.ndarray:
    """(n, p) flags of the genes that are not silent in these standardised contexts."""
    return detection(context) > np.log(_SILENT_SHARE)
