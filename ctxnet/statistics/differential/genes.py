"""Genes in standard units, free of what the variable and the adjustments do to their means and variances."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.counts import fit_count_moments
from ctxnet.statistics.covariance import fill_gaps, shrunk_covariance, standard_form
from ctxnet.statistics.differential.contrasts import Contrast, fitted, orthonormal
from ctxnet.statistics.limits import TINY
from ctxnet.statistics.values import at_floor, fit_detection, is_expressed

_LIMIT = 3.0  # standard deviations at which values are held, which costs a Gaussian correlation 0.2% of its size
_SMALLEST_SCALE = 0.2  # of a gene's mean one. Where it hardly varies, dividing by less would blow up rounding.
_SPREADS = 3.0  # so many robust deviations above the median, a row's size is an outlier's
_CHANCE_MARGIN = 2.0  # dividing by a size that a few genes or one programme make would shrink their edges
_ROWS_FOR_DIMENSION = 200  # whose 20,000 pairs tell how many independent genes there are in effect
_FILLING_ROUNDS = 5
_GENES_AT_ONCE = 1000


class Genes(NamedTuple):
    """What the tests read of (p, n) genes, whose products estimate their correlations.

    Attributes:
        values: standard scores, which are zero where nothing is known.
        squares: what stands for their squares.
        presence: how much of each value is known, from zero to one; or `None` if all is.
        partial: (p, p) pooled partial correlations, if the values are each gene's errors given the others.
    """

    values: np.ndarray
    squares: np.ndarray
    presence: np.ndarray | None
    partial: np.ndarray | None = None

    def take(self, genes: np.ndarray | slice) -> Genes:
        """Some genes, without their pooled partial correlations."""
        return Genes(
            self.values[genes], self.squares[genes], None if self.presence is None else self.presence[genes]
        )


def _deviations(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(m, 1) of centred (m, n) values that are zero where they are not known."""
    variances = np.vecdot(values, values) / np.maximum(known.sum(1), 1)
    return np.sqrt(np.maximum(variances, TINY))[:, None]


def _standardized(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    return values / _deviations(values, known)


def _clipped(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Held at the limit twice, since the extreme values had widened it."""
    for _ in range(2):
        limits = _LIMIT * _deviations(values, known)
        values = values.clip(-limits, limits)
    return values


def _held(values: np.ndarray, known: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Standard residuals, of which the extreme ones are held at a limit."""
    values = _standardized(values, known).clip(-_LIMIT, _LIMIT)
    return _standardized(values - known * fitted(values, known, basis), known)


def _shown_effects(values: np.ndarray, known: np.ndarray, basis: np.ndarray, wider: np.ndarray) -> np.ndarray:
    """What a wider basis adds to the fits of (m, n) values, as far as it stands out from each row's noise.

    Noise that is left in belongs to the null, and a rare variable's few rows would be fitted too closely.
    """
    narrow = known * fitted(values, known, basis)
    effects = known * fitted(values, known, wider) - narrow
    degrees = wider.shape[1] - basis.shape[1]
    noise = np.square(values - narrow).sum(1) / np.maximum(known.sum(1) - basis.shape[1], 1)
    usual = noise * (degrees + np.sqrt(2 * degrees))  # one standard deviation above the mean of chi-squared
    return effects * (1 - usual / np.maximum(np.vecdot(effects, effects), usual + TINY))[:, None]


def _robust_effects(
    values: np.ndarray, start: np.ndarray, known: np.ndarray, basis: np.ndarray, wider: np.ndarray
) -> np.ndarray:
    """`_shown_effects`, with the values held near a first fit to those of `start`.

    An extreme value that was fitted as an effect would be passed on to the few rows that share its variable.
    """
    rough = _shown_effects(start, known, basis, wider)
    return _shown_effects(rough + _clipped(values - rough, known), known, basis, wider)


def _over_scales(values: np.ndarray, relative_sizes: np.ndarray) -> np.ndarray:
    return values / np.maximum(relative_sizes, _SMALLEST_SCALE)


def _relative_sizes(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return sizes * (known.sum(1) / np.maximum(sizes.sum(1), TINY))[:, None]


def _scores(x: np.ndarray, known: np.ndarray, bases: list[np.ndarray]) -> np.ndarray:
    """(m, n) standard scores, from nested bases: of the adjustments, of the variable too, and of products too."""
    adjusted, with_variable, with_products = bases
    values = x - known * fitted(x, known, adjusted)
    values = _over_scales(values, fitted(_relative_sizes(values, known), known, adjusted))
    values -= _robust_effects(values, values, known, adjusted, with_variable)
    values -= _robust_effects(values, _clipped(values, known), known, with_variable, with_products)
    changes = _shown_effects(_relative_sizes(_clipped(values, known), known), known, adjusted, with_variable)
    values = _over_scales(values, 1 + changes)
    return _held(_held(values, known, adjusted), known, adjusted)


def _known(cohort: Cohort, x: np.ndarray) -> np.ndarray:
    """(n, p) flags of the values that are neither gaps nor those of a silent gene."""
    known, floored = ~np.isnan(x), at_floor(x)
    if (genes := np.flatnonzero(floored.any(0))).size:
        features = cohort.screen(floored[np.ix_(cohort.judged, genes)].astype(np.float32), 0, 2)
        if (detection := fit_detection(cohort, features, x, floored)) is not None:
            known &= is_expressed(detection, cohort.context)
    return known


def _gaussian_variance(values: np.ndarray, known: np.ndarray) -> float:
    """That of the rows' log sizes, if these (p, n) values were Gaussian with the correlations that they have."""
    rows = spaced_rows(values.shape[1], _ROWS_FOR_DIMENSION)
    some, flags = values[:, rows], known[:, rows].astype(np.float32)
    products = (some.T @ some / np.maximum(flags.T @ flags, 1))[np.triu_indices(len(rows), 1)]
    degrees = np.square(some).sum() ** 2 / flags.sum() ** 2 / (np.square(products).mean() + TINY)
    return float(special.polygamma(1, degrees / 2) / 4)


def _evened_rows(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(p, n) values without the scale that each sample's genes share, as far as it stands out from chance.

    Otherwise a few noisy samples would decide every edge.
    """
    sizes = np.sqrt(np.square(values).sum(0) / np.maximum(known.sum(0), 1))
    lower, median, upper = np.quantile(sizes[sizes > 0], special.ndtr([-1, 0, 1]))
    variance = np.log(upper / lower) ** 2 / 4
    share = max(1 - _CHANCE_MARGIN * _gaussian_variance(values, known) / (variance + TINY), 0)
    scales = np.maximum(sizes / median, _SMALLEST_SCALE) ** float(share)
    return _without_outlying_rows(values / scales.astype(np.float32), sizes / scales)


def _without_outlying_rows(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(p, n) values in which a sample whose (n,) size is extreme counts for less."""
    median, upper = np.quantile(sizes, special.ndtr([0, 1]))
    return values / np.maximum(sizes / (median + _SPREADS * (upper - median) + TINY), 1)


def _errors(values: np.ndarray, known: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(p, n) standardised errors of each gene given the others, and the (p, p) partial correlations."""
    rows, gaps, rng = values.T.copy(), ~known.T, np.random.default_rng(0)
    precision = shrunk_covariance(rows, groups).power(-1)
    for _ in range(_FILLING_ROUNDS if gaps.any() else 0):
        fill_gaps(rows, gaps, precision, rng)
        precision = shrunk_covariance(rows, groups).power(-1)
    fill_gaps(rows, gaps, precision, None)
    return _standardized(known * (precision @ rows.T), known), standard_form(precision, is_covariance=False)[0]


def of_expression(
    cohort: Cohort, x: np.ndarray, contrasts: list[Contrast], curves: np.ndarray, partial: bool
) -> Genes:
    """From (n, p) expression with gaps. The means may also follow these (n, c) `curves` of the variable."""
    adjusted, residuals = contrasts[0].basis, np.transpose([contrast.residuals for contrast in contrasts])
    with_variable = orthonormal(np.c_[adjusted, residuals / np.linalg.norm(residuals, axis=0)])
    products = (adjusted[:, None] * residuals[..., None]).reshape(len(x), -1)
    if products.shape[1] > len(x) // 4:  # they would leave too little of the genes
        products = products[:, :0]
    bases = [adjusted, with_variable, orthonormal(np.c_[with_variable, products, curves / len(x) ** 0.5])]

    known = np.ascontiguousarray(_known(cohort, x).T)
    values = np.empty(known.shape, np.float32)
    for start in range(0, len(values), _GENES_AT_ONCE):
        genes = slice(start, start + _GENES_AT_ONCE)
        weights = (known[genes][:1] if known[genes].all() else known[genes]).astype(np.float32)
        values[genes] = _scores(np.where(known[genes], x.T[genes], 0), weights, bases)
    values, pooled = _standardized(_evened_rows(values, known), known).astype(np.float32), None
    if partial:
        values, pooled = _errors(values, known, cohort.groups)
    values = values.astype(np.float32)
    return Genes(values, values**2, None if known.all() else known.astype(np.float32), pooled)


def of_counts(cohort: Cohort, x: np.ndarray, size_factors: np.ndarray) -> Genes:
    """From (n, p) raw counts. Their squares hold Poisson noise, so the expected squares stand for them."""
    counts = fit_count_moments(cohort, x, size_factors).counts
    values, reliabilities = (
        np.ascontiguousarray(part.T, np.float32) for part in (counts.scores, counts.reliabilities)
    )
    return Genes(values, reliabilities, reliabilities)
