"""Score tests of all edges at once, in tiles of matrix products: which few stand out from the rest."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ctxnet.statistics.sampling import Sampling

_TILE = 512  # genes at a time, which bounds memory
_RATE = 0.1  # of false discoveries. A false edge costs about what a missed one does.
_EDGES_PER_GENE = 10  # at most, on average: a denser network is left to the components
_EDGES_FOR_NULL = 20_000  # which fix the median to 2%
_FEWEST_FOR_NULL = 100  # among fewer edges, true ones could move the median


class Edges(NamedTuple):
    """Some pairs of genes, with `sources < targets`, the most significant first."""

    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, p: int) -> Edges:
        """From `source * p + target`."""
        return cls(*np.divmod(codes, p))

    def codes(self, p: int) -> np.ndarray:
        return self.sources * p + self.targets


def _statistics(first: np.ndarray, second: np.ndarray, functions: np.ndarray, pooled: bool) -> np.ndarray:
    """Chi-squared statistics of the products of two sets of columns, on (n, k) white functions."""
    n = len(first)
    # A product of two rare values that never meet has next to no variance, which is no evidence.
    variances = np.maximum(np.square(first).T @ np.square(second), n)
    if pooled:
        return np.square(first.T @ second) / variances
    return sum(np.square((first.T * function) @ second) for function in functions.T) / variances


def discoveries(statistics: np.ndarray, degrees: int, n_tests: int) -> np.ndarray:
    """Flags of the largest chi-squared statistics of `n_tests` that Benjamini and Hochberg's rule accepts."""
    p_values = special.chdtrc(degrees, statistics.astype(float))
    ordered = np.sort(p_values)
    passes = ordered <= _RATE * np.arange(1, len(ordered) + 1) / n_tests
    return p_values <= ordered[passes].max(initial=-1)


def scan(z: np.ndarray, sampling: Sampling, functions: np.ndarray | None = None, n_scans: int = 1) -> Edges:
    """The edges whose correlation is not zero or, with (n, k) `functions`, depends on those.

    The null is widened to the statistics' median. That allows for groups, and for what moves all edges a little.

    Args:
        z: (n, p) standard scores.
        sampling: of the rows.
        functions: of the context, centred and white.
        n_scans: how many share the rate of false discoveries.
    """
    n, p = z.shape
    z = sampling.weighted(z)
    pooled = functions is None
    functions = np.ones((n, 1), z.dtype) if functions is None else functions.astype(z.dtype)
    degrees, most, n_edges = functions.shape[1], _EDGES_PER_GENE * p, p * (p - 1) // 2
    best, codes, typical = np.empty(0, z.dtype), np.empty(0, int), []
    for start in range(0, p - 1, _TILE):
        tile = _statistics(z[:, start : start + _TILE], z[:, start:], functions, pooled)
        sources, targets = np.triu_indices(len(tile), 1, tile.shape[1])
        values = tile[sources, targets]
        typical.append(values[:: 1 + n_edges // _EDGES_FOR_NULL])
        top = np.argpartition(-values, min(most, len(values) - 1))[:most]
        best = np.r_[best, values[top]]
        codes = np.r_[codes, (start + sources[top]) * p + start + targets[top]]
    width = np.median(np.concatenate(typical)) / stats.chi2.median(degrees) if n_edges >= _FEWEST_FOR_NULL else 1
    order = np.argsort(-best, kind="stable")[:most]
    return Edges.of(codes[order][discoveries(best[order] / max(width, 1), degrees, n_edges * n_scans)], p)
