"""Fisher's z statistics of all edges, from matrix products: quick, and good enough to rank them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.statistics.differential.contrasts import Contrast
from ctxnet.statistics.differential.genes import Genes
from ctxnet.statistics.limits import TINY
from ctxnet.statistics.scan import Edges

LARGEST_CORRELATION = 0.995
_TILE = 512
# Fisher's test is checked in so many draws, at the level that so many of their edges should pass.
_DRAWS = 200
_EXPECTED = 100
_PLENTY = 150  # rows on each side, from which the exact test has nearly all of Fisher's power
_RATE = 0.2  # of false discoveries, lax enough that an exact test finds nothing that this one drops


def _unit_rows(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = (values - (values @ weights)[:, None]) * np.sqrt(weights)
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + TINY)


def _side(first: Genes, second: Genes, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Between two sets of genes: their correlations under (n,) weights, and the share of those that is known."""
    rows = np.flatnonzero(weights)
    weights = weights[rows]
    if first.presence is None or second.presence is None:
        return _unit_rows(first.values[:, rows], weights) @ _unit_rows(second.values[:, rows], weights).T, 1.0

    def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left[:, rows] * weights) @ right[:, rows].T

    sizes = np.sqrt(products(first.squares, second.presence) * products(first.presence, second.squares))
    return products(first.values, second.values) / (sizes + TINY), products(first.presence, second.presence)


def fisher_z(correlations: np.ndarray) -> np.ndarray:
    """Finite even at a correlation of one."""
    return np.arctanh(correlations.clip(-LARGEST_CORRELATION, LARGEST_CORRELATION))


def fisher_variance(n_rows: np.ndarray | float) -> np.ndarray:
    """Of `fisher_z`, in so many independent Gaussian rows; vast in three or fewer."""
    return 1 / np.maximum(np.asarray(n_rows) - 3, 1e-3)


def fisher_null(contrast: Contrast) -> Any:
    """The law of Fisher's statistic: a Student's t of unit variance, since z has a kurtosis of 2 / (n - 1)."""
    variances = fisher_variance(contrast.sizes)
    kurtosis = np.square(variances / variances.sum()) @ (2 / (contrast.sizes - 1))
    degrees = 4 + 6 / kurtosis
    return stats.t(degrees, scale=np.sqrt(1 - 2 / degrees))


def squared_statistics(first: Genes, second: Genes, contrast: Contrast) -> np.ndarray:
    """(a, b) for the edges between two sets of genes."""
    (above, known_above), (below, known_below) = (_side(first, second, weights) for weights in contrast.sides)
    variances = fisher_variance(contrast.sizes[0] * known_above) + fisher_variance(contrast.sizes[1] * known_below)
    return np.square(fisher_z(above) - fisher_z(below)) / variances


class FisherTest(NamedTuple):
    """The law of Fisher's statistic, and the p-value down to which it holds."""

    null: Any
    reach: float


def checked_fisher_test(genes: Genes, contrast: Contrast) -> FisherTest | None:
    """Fisher's test, if it holds on these genes when the variable is redrawn.

    Where it holds it has more power than the exact test, which cannot take an edge's shape for known.
    """
    if contrast.sizes.min() > _PLENTY:
        return None
    some, rng = genes.take(spaced_rows(len(genes.values), _TILE)), np.random.default_rng(0)
    n_tests = _DRAWS * math.comb(len(some.values), 2)
    level = min(_EXPECTED / n_tests, 0.05)
    found, expected = 0, level * n_tests
    null = fisher_null(contrast)
    threshold = null.isf(level / 2) ** 2
    for _ in range(_DRAWS):
        statistics = squared_statistics(some, some, contrast.redrawn(rng))
        found += int(np.count_nonzero(np.triu(statistics > threshold, 1)))
        if found > expected + 3 * expected**0.5:
            return None
    return FisherTest(null, level / 10) if found > expected / 2 else None


def tiles(p: int) -> Iterator[slice]:
    """Runs of genes."""
    return (slice(start, start + _TILE) for start in range(0, p, _TILE))


def _all_statistics(genes: Genes, contrasts: list[Contrast]) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each tile's first source and target, and its edges' largest statistics; zero where they are repeated."""
    p = len(genes.values)
    for rows in tiles(p):
        for start in range(rows.start, p, 4 * _TILE):
            first, second = genes.take(rows), genes.take(slice(start, start + 4 * _TILE))
            largest = np.max([squared_statistics(first, second, contrast) for contrast in contrasts], axis=0)
            yield rows.start, start, np.triu(largest, 1) if start == rows.start else largest


def promising_edges(genes: Genes, contrasts: list[Contrast], fewest: int, most: int) -> Edges:
    """The `fewest` best edges, and up to `most` if so many might be discoveries."""
    p = len(genes.values)
    n_edges = p * (p - 1) // 2
    if n_edges <= fewest:
        return Edges(*np.triu_indices(p, 1))
    best, codes, least = np.empty(0, np.float32), np.empty(0, int), 0.0
    for first_source, first_target, statistics in _all_statistics(genes, contrasts):
        sources, targets = np.nonzero(statistics > least)
        best = np.r_[best, statistics[sources, targets]]
        codes = np.r_[codes, (first_source + sources) * p + first_target + targets]
        if len(best) > 2 * most:
            kept = np.argpartition(-best, most)[:most]
            best, codes, least = best[kept], codes[kept], float(best[kept].min())
    order = np.argsort(-best, kind="stable")[:most]
    p_values = len(contrasts) * special.erfc(np.sqrt(best[order].astype(float) / 2))
    passing = np.flatnonzero(p_values <= _RATE * np.arange(1, len(order) + 1) / n_edges)
    return Edges.of(np.sort(codes[order[: max(fewest, passing.max(initial=0) + 1)]]), p)
