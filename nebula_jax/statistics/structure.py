"""Is there anything to cluster: do features depend on each other, and do samples clump more than a Gaussian?"""

from functools import lru_cache

import numpy as np
from scipy import stats
from scipy.cluster.hierarchy import linkage

from ctxnet.cohort.statistics.splits import spaced_rows
from nebula_jax.statistics.geometry import principal_scores

_WILDEST = 4  # standard deviations
_NARROW = 30
_CLUMPING_ROWS = 400
_CLUMPING_DIMENSIONS = (1, 3, 8)
_CLUMPING_CUTS = np.array([2, 3, 4, 6, 8])
_GAUSSIAN_DRAWS = 40


def _unit_residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Columns less their fit on an orthonormal basis, at variance one, or zero if nothing is left."""
    residuals = values - basis @ (basis.T @ values)
    deviations = residuals.std(0)
    return residuals / np.where(deviations > 1e-4 * values.std(0) + 1e-20, deviations, np.inf)


def dependence_p_value(values: np.ndarray, nuisance: np.ndarray) -> float:
    """Test that (n, p) features are independent, whatever their distributions, given (n, c) nuisances.

    The statistic is the sum of squared correlations, less each sample's own terms, so that neither a rare value
    nor a noisy sample counts (after Chen, Zhang and Zhong 2010). Few features are joined by their squares, since
    clusters in a plane need not be correlated. Gaps are NaN.
    """
    present = ~np.isnan(values).all(1)
    values = values[present]
    n = len(values)
    design, sizes, _ = np.linalg.svd(np.c_[np.ones(n), nuisance[present]], full_matrices=False)
    basis = design[:, sizes > 1e-6 * sizes.max(initial=0)].astype(np.float32)
    freedom = n - basis.shape[1]
    if freedom < 2:
        return 1.0
    means = np.nansum(values, axis=0, dtype=float) / np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    scores = _unit_residuals(np.nan_to_num(values - means).astype(np.float32), basis)
    scores = _unit_residuals(scores.clip(-_WILDEST, _WILDEST), basis)
    scores = scores[:, scores.any(0)]
    p = scores.shape[1]
    if p < 2:
        return 1.0
    n_pairs = p * (p - 1) / 2
    if p <= _NARROW:
        bends = scores**2 - scores * np.mean(scores**3, axis=0)
        curved = _unit_residuals(bends, basis) * (bends.std(0) > 1e-2)  # a binary feature has none
        scores = np.hstack([scores, curved])
        widths = 1 + curved.any(0)
        n_pairs = (widths.sum() ** 2 - np.sum(widths**2)) / 2
    gram = scores @ scores.T if n < scores.shape[1] else scores.T @ scores
    squares = scores**2
    by_feature = squares.reshape(n, -1, p).sum(1)
    products = np.sum(gram**2, dtype=float) - np.sum(squares.sum(0, dtype=float) ** 2)
    own_terms = np.sum(by_feature.sum(1, dtype=float) ** 2) - np.sum(by_feature**2, dtype=float)
    return float(stats.chi2.sf(n_pairs * products * freedom / (n * own_terms + 1e-12), n_pairs))


def _ward_gains(points: np.ndarray) -> np.ndarray:
    """How much variance Ward's first few clusters explain, on a log scale, in a few leading whitened axes."""
    scores = principal_scores(points, points.shape[1])
    scores /= scores.std(0)
    gains = []
    for d in np.unique(np.minimum(_CLUMPING_DIMENSIONS, scores.shape[1])):
        within = np.cumsum(linkage(scores[:, :d], "ward")[:, 2] ** 2) + 1e-9
        gains.append(-np.log(within[-_CLUMPING_CUTS[len(points) >= 2 * _CLUMPING_CUTS]] / within[-1]).mean())
    return np.array(gains)


@lru_cache(maxsize=256)
def _gaussian_gains(n: int, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations of `_ward_gains` for a Gaussian. Whitened, all Gaussians are alike."""
    gains = list(map(_ward_gains, np.random.default_rng(0).normal(size=(_GAUSSIAN_DRAWS, n, d))))
    return np.mean(gains, axis=0), np.std(gains, axis=0, ddof=1)


def clumping(points: np.ndarray) -> float:
    """By how many standard errors the leading components of (n, d) points cluster better than a Gaussian's."""
    n = len(points)
    leading = principal_scores(points, int(np.clip(n // 5, 1, max(_CLUMPING_DIMENSIONS))))
    leading = principal_scores(leading[spaced_rows(n, _CLUMPING_ROWS)].astype(float), leading.shape[1])
    if n < 4 or not leading.any():
        return 0.0
    means, deviations = _gaussian_gains(*leading.shape)
    return float(np.max((_ward_gains(leading) - means) / deviations))
