"""Tests of many edges together, those of a gene or of a set of genes, against redrawn variables."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.statistics.differential.contrasts import Contrast
from ctxnet.statistics.differential.genes import Genes
from ctxnet.statistics.differential.screen import squared_statistics, tiles
from ctxnet.statistics.limits import TINY

_MOST_PARTNERS = 2000  # evenly spaced genes stand for the rest, so that time is linear in the genes


def gene_sums(genes: Genes, contrast: Contrast) -> np.ndarray:
    """(p,) the mean squared statistic of each gene's edges."""
    p = len(genes.values)
    partners = genes.take(spaced_rows(p, _MOST_PARTNERS))
    return np.concatenate([squared_statistics(genes.take(rows), partners, contrast).mean(1) for rows in tiles(p)])


def set_sums(genes: Genes, sets: list[np.ndarray], contrast: Contrast) -> np.ndarray:
    """(sets,) the mean squared statistic of the edges within each set of genes."""
    if len(genes.values) ** 2 <= sum(len(own) ** 2 for own in sets):  # sets that overlap share their edges
        statistics = squared_statistics(genes, genes, contrast)
        return np.array([statistics[np.ix_(own, own)].mean() for own in sets])
    return np.array([squared_statistics(own, own, contrast).mean() for own in map(genes.take, sets)])


def pooled_test(
    sums: Callable[[Contrast], np.ndarray], contrasts: list[Contrast], n_draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(m,) how many times each sum exceeds its mean over draws from the null, and its p-value.

    Each sum is standardised among its own draws, and then ranked among the draws of all. So p-values get as small
    as q-values need them to, without a guess at their tails.
    """
    scores, ratios = [], []
    for contrast in contrasts:
        drawn = np.array([sums(contrast), *(sums(contrast.redrawn(rng)) for _ in range(n_draws))], float)
        ratios.append(drawn[0] / (drawn[1:].mean(0) + TINY))
        logs = np.log(drawn + TINY)
        scores.append((logs - logs.mean(0)) / (logs.std(0) + 1e-6))
    largest = np.max(scores, axis=0)
    p_values = stats.rankdata(-largest, "max").reshape(largest.shape)[0] / largest.size
    return np.max(ratios, axis=0), p_values
