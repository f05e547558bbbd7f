"""Tests of groups against annotations. P-values are logarithms, since thousands of samples underflow them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from ctxnet.cohort.design import is_numeric

_UNDERFLOW = -600


def log_chi2_tail(statistic: float, degrees: float) -> float:
    """log P(chi-squared > statistic)."""
    plain, shape, half = stats.chi2.logsf(statistic, degrees), degrees / 2, statistic / 2
    if plain > _UNDERFLOW:
        return float(plain)
    series = 1 + np.cumprod((shape - np.arange(1, 60)) / half).sum()
    return float((shape - 1) * np.log(half) - half - special.gammaln(shape) + np.log(series))


def log_f_tail(statistic: float, between: float, within: float) -> float:
    """log P(F > statistic), from the incomplete beta function's series where that underflows."""
    plain, a, b = stats.f.logsf(statistic, between, within), within / 2, between / 2
    if plain > _UNDERFLOW:
        return float(plain)
    x, steps = within / (within + between * statistic), np.arange(100_000)
    series = 1 + np.cumprod((a + b + steps) / (a + 1 + steps) * x).sum()
    return float(a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b) + np.log(series))


def log_p_value(labels: np.ndarray, annotation: pd.Series) -> float:
    """An F test for a measurement; a chi-squared test for categories or two values. Gaps are left out."""
    known = annotation.notna().to_numpy()
    groups, (codes, values) = np.unique(labels[known], return_inverse=True)[1], pd.factorize(annotation[known])
    sizes = np.bincount(groups)
    if len(sizes) < 2 or len(values) < 2 or len(sizes) == len(groups):
        return 0.0
    if len(values) == 2 or not is_numeric(annotation):
        test = stats.chi2_contingency(stats.contingency.crosstab(groups, codes).count, correction=False)
        return log_chi2_tail(test.statistic, test.dof)
    x = annotation[known].to_numpy(float)
    means, between, within = np.bincount(groups, x) / sizes, len(sizes) - 1, len(x) - len(sizes)
    explained = sizes @ (means - x.mean()) ** 2
    unexplained = max(np.sum((x - means[groups]) ** 2), 1e-15 * explained)
    return log_f_tail(explained / between / (unexplained / within), between, within)


def fisher_combination(log_p_values: Any) -> float:
    """The log p-value of Fisher's method."""
    return log_chi2_tail(-2 * float(np.sum(log_p_values)), 2 * len(log_p_values))


def log_rank_log_p_value(labels: np.ndarray, times: np.ndarray, events: np.ndarray) -> float:
    """The multivariate log-rank test, without the samples whose time is missing or negative."""
    try:
        from lifelines.statistics import multivariate_logrank_test
    except ImportError:
        raise ImportError('Log-rank tests need lifelines: install the "survival" extra.') from None
    known = (times >= 0) & ~np.isnan(events)
    n_groups = len(np.unique(labels[known]))
    if n_groups < 2 or not events[known].any():
        return 0.0
    return log_chi2_tail(
        multivariate_logrank_test(times[known], labels[known], events[known]).test_statistic, n_groups - 1
    )
