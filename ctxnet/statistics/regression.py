"""Ridge regression of many targets on shared features, with a prior variance for each feature."""

from typing import NamedTuple

import numpy as np

from ctxnet.statistics.limits import SMALLEST_SHARE, TINY
from ctxnet.statistics.sampling import Sampling

_RELEVANCE_ITERATIONS = 10  # by then useless features have fallen below the limit
# A feature whose prior allows less than this share of its sampling variance changes nothing.
_NEGLIGIBLE = 0.02
# Priors start at so many sampling variances, which hardly shrinks.
_FIRST_VARIANCE = 10
# Floors for a row that is fitted exactly, and for a feature that the data say nothing of.
_LEAST_UNEXPLAINED_LEVERAGE = 1e-3
_LEAST_DETERMINED = 1e-9


class Ridge(NamedTuple):
    """A fitted ridge regression. `held_out` predicts each training row from the rows of other groups."""

    slopes: np.ndarray
    intercepts: np.ndarray
    held_out: np.ndarray


def fit_ridge(features: np.ndarray, targets: np.ndarray, variances: np.ndarray, sampling: Sampling) -> Ridge:
    """Regress (n, d) targets on (n, F) features. `variances` are relative to the noise's."""
    design = np.c_[np.ones(len(features), np.float32), features]
    weighted = design * sampling.counts[:, None]
    prior_precision = np.diag(np.r_[0, 1 / variances])  # the intercept is not shrunk
    precision = weighted.T.astype(float) @ design + prior_precision
    products = weighted.T @ targets
    inverse = np.linalg.inv(precision)
    coefficients = (inverse @ products).astype(np.float32)
    if sampling.blocks is not None:
        held_out = np.empty_like(targets, np.float32)
        for rows in sampling.blocks:
            smoother = np.linalg.solve(precision - weighted[rows].T.astype(float) @ design[rows], design[rows].T)
            held_out[rows] = smoother.T @ (products - weighted[rows].T @ targets[rows])
        return Ridge(coefficients[1:], coefficients[0], held_out)
    leverages = np.einsum("nf,nf->n", design @ inverse.astype(np.float32), weighted)
    # Leaving a row out divides its error by one minus its leverage. In place, since targets may be large.
    held_out = design @ coefficients
    held_out -= targets
    held_out /= np.maximum(1 - leverages, _LEAST_UNEXPLAINED_LEVERAGE)[:, None]
    held_out += targets
    return Ridge(coefficients[1:], coefficients[0], held_out)


def relevances(features: np.ndarray, targets: np.ndarray, sampling: Sampling) -> np.ndarray:
    """The prior variances that maximise the evidence (MacKay's updates); zero for useless features.

    Features and targets are centred. All targets share the variances, so each is well estimated even
    where a single target could not tell a weak effect from noise.
    """
    counts = sampling.counts
    weighted = features * counts[:, None]
    gram = (weighted.T @ features).astype(float)
    products = (weighted.T @ targets).astype(float)
    totals = np.einsum("n,nd,nd->d", counts, targets, targets, dtype=float)
    variances = _FIRST_VARIANCE / np.diag(gram)
    for _ in range(_RELEVANCE_ITERATIONS):
        kept = np.flatnonzero(variances)
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)] + np.diag(1 / variances[kept]))
        slopes = inverse @ products[kept]
        unexplained = totals - (slopes * products[kept]).sum(0)
        noise = np.maximum(unexplained, SMALLEST_SHARE * totals + TINY) / counts.sum()
        determined = 1 - np.diag(inverse) / variances[kept]
        variances[kept] = (slopes**2 / noise).mean(1) / np.maximum(determined, _LEAST_DETERMINED)
        variances[variances * np.diag(gram) < _NEGLIGIBLE] = 0
    return variances
