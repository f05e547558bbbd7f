"""The test of single edges, and the sizes of their changes."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from ctxnet.statistics.differential.contrasts import Contrast, fitted
from ctxnet.statistics.differential.genes import Genes
from ctxnet.statistics.differential.saddlepoint import two_sided
from ctxnet.statistics.differential.screen import (
    LARGEST_CORRELATION,
    FisherTest,
    checked_fisher_test,
    fisher_variance,
    fisher_z,
)
from ctxnet.statistics.limits import TINY
from ctxnet.statistics.scan import Edges

_ENTRIES_AT_ONCE = 2**17  # so that the many passes over them stay in a processor's cache


class Comparison(NamedTuple):
    """Of m edges on the two sides of a contrast.

    Attributes:
        p_values: (m,).
        transformed: (m, 2) Fisher's z of their correlations; NaN on a side where nothing is known.
        errors: (m,) standard errors of the differences of those.
    """

    p_values: np.ndarray
    transformed: np.ndarray
    errors: np.ndarray


class _Pairs(NamedTuple):
    """(m, n) products of two genes, the means of their squares, and (1 or m, n) how much of each is known."""

    products: np.ndarray
    squares: np.ndarray
    presence: np.ndarray

    @classmethod
    def of(cls, first: Genes, second: Genes) -> _Pairs:
        products = first.values * second.values
        if first.presence is None or second.presence is None:
            return cls(products, (first.squares + second.squares) / 2, np.ones_like(products[:1]))
        squares = (first.squares * second.presence + first.presence * second.squares) / 2
        return cls(products, squares, first.presence * second.presence)

    def influences(self, correlations: np.ndarray) -> np.ndarray:
        """(m, n) terms whose mean is zero at these (m,) correlations."""
        return self.products - correlations[:, None] * self.squares


def _p_values(pairs: _Pairs, correlations: np.ndarray, contrast: Contrast) -> np.ndarray:
    """How seldom a redrawn variable would part the (m, 2) correlations as far.

    Near its observed value, the difference of Fisher's z is a sum of influences at one correlation, which lies
    nearer to that of the smaller side.
    """
    pulls = 1 / (contrast.sizes * (1 - correlations**2))
    influences = pairs.influences(np.vecdot(pulls, correlations) / pulls.sum(1))
    variances, residuals = contrast.variances, contrast.residuals
    influences -= pairs.presence * fitted(influences * variances, pairs.presence * variances, contrast.basis)
    # If more is known of the rows on the smaller side, those also vary more than redrawn ones would.
    evenness = (pairs.presence @ variances * (residuals @ residuals) / variances.sum() + TINY) / (
        pairs.presence @ residuals**2 + TINY
    )
    shrinkage = np.sqrt(contrast.freedom * np.minimum(evenness, 1))
    terms, totals = contrast.by_group(influences * residuals), contrast.by_group(residuals)
    return two_sided(terms, totals, contrast.chances, shrinkage)


def _sandwich(pairs: _Pairs, correlations: np.ndarray, sizes: np.ndarray, contrast: Contrast) -> np.ndarray:
    """(m,) variances of the differences of Fisher's z."""
    slopes = 1 / (sizes * (1 - correlations**2))
    above, below = (
        pairs.influences(correlations[:, side]) * contrast.sides[side] * slopes[:, [side]] for side in (0, 1)
    )
    return np.square(contrast.by_group(above - below), dtype=float).sum(1) / contrast.freedom


def _pearson(first: Genes, second: Genes, pairs: _Pairs, sides: np.ndarray) -> np.ndarray:
    """(m, 2) correlations on each side, about its own means."""
    if first.presence is None or second.presence is None:
        means = first.values @ sides.T, second.values @ sides.T
        variances = (first.squares @ sides.T - means[0] ** 2) * (second.squares @ sides.T - means[1] ** 2)
        covariances = pairs.products @ sides.T - means[0] * means[1]
    else:
        variances = ((first.squares * second.presence) @ sides.T) * ((first.presence * second.squares) @ sides.T)
        covariances = pairs.products @ sides.T
    return np.where(variances > TINY, covariances / np.sqrt(np.maximum(variances, TINY)), np.nan)


def _compare(genes: Genes, edges: Edges, contrast: Contrast, fisher: FisherTest | None) -> Comparison:
    first, second = genes.take(edges.sources), genes.take(edges.targets)
    pairs = _Pairs.of(first, second)
    sizes = pairs.squares @ contrast.sides.T + TINY
    correlations = (pairs.products @ contrast.sides.T / sizes).clip(-LARGEST_CORRELATION, LARGEST_CORRELATION)
    transformed = fisher_z(_pearson(first, second, pairs, contrast.sides))
    if genes.partial is not None:
        # Each gene's error was found given the other gene too. Putting that back shifts Fisher's z by a constant.
        transformed += 2 * fisher_z(genes.partial[edges])[:, None]
    gaussian = fisher_variance(contrast.sizes * (pairs.presence @ contrast.sides.T)).sum(1)
    p_values = _p_values(pairs, correlations, contrast)
    if fisher is not None:
        by_fisher = 2 * fisher.null.sf(np.abs(transformed @ [1.0, -1.0]) / np.sqrt(gaussian))
        p_values = np.maximum(by_fisher, np.minimum(p_values, fisher.reach))
    errors = np.sqrt(np.maximum(_sandwich(pairs, correlations, sizes, contrast), gaussian))
    return Comparison(np.where(np.isnan(transformed).any(1), 1, p_values), transformed, errors)


def compare(genes: Genes, edges: Edges, contrast: Contrast) -> Comparison:
    """Test these edges, and measure them on both sides."""
    size, fisher = max(16, _ENTRIES_AT_ONCE // len(contrast.residuals)), checked_fisher_test(genes, contrast)
    runs = (slice(start, start + size) for start in range(0, len(edges.sources), size))
    parts = [_compare(genes, Edges(edges.sources[run], edges.targets[run]), contrast, fisher) for run in runs]
    return Comparison(*map(np.concatenate, zip(*parts)))


def limits(transformed: np.ndarray, errors: np.ndarray, contrast: Contrast, miss: float) -> np.ndarray:
    """(2, m) limits of the differences of correlations, which so many `miss`. The less certain side moves more."""
    reach = stats.t.isf(miss / 2, max(contrast.n_groups * contrast.freedom - 1, 1)) * errors
    shares = np.array([1, -1]) * contrast.sizes[::-1] / contrast.sizes.sum()
    return np.array([np.tanh(transformed + sign * reach[:, None] * shares) @ [1, -1] for sign in (-1, 1)])
