"""Score tests of whether edges depend on the context.

Each row's influence on each edge has mean zero under the null. The tests ask whether those influences
correlate with functions of the context.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats

from ctxnet.statistics.basis import ALONE, MOST_CURVES, Basis, product_terms
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.counts import count_influences, fit_count_moments
from ctxnet.statistics.covariance import fill_gaps, shrunk_covariance
from ctxnet.statistics.influence import edge_influences, tempered
from ctxnet.statistics.limits import TINY
from ctxnet.statistics.moments import ContextRegression, remove_deviations, remove_means
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.values import at_floor, dithered, fit_detection, is_expressed

type Pairs = tuple[np.ndarray, ...]

PRODUCTS = -1
# The weight of a column's line and of its first curves. Smooth dependence is the likeliest.
_CURVE_WEIGHTS = np.array([1.0, 0.7, 0.4, 0.25, 0.15])
_MULTIPLIED_COLUMNS = 12  # whose pairs are tested too; more would dilute the rest
_DRAWING_ROUNDS = 6  # of stochastic EM, for silent values
_LEAST_VARIANCE = 0.7  # of the influences under any function, over that of all rows
_FEWEST_DIFFERENT_ROWS = 6  # three in each half
# Below these shares, a function that is adjusted for, or one that is tested, repeats the others.
_FIXED_TOLERANCE = 1e-5
_TESTED_TOLERANCE = 1e-3


class Functions(NamedTuple):
    """(n, F) functions of the context, orthonormal within each source and to those adjusted for.

    Attributes:
        sources: (F,) the column of C that each belongs to, or `PRODUCTS`.
        weights: (F,) how much each counts.
        fixed: (n, a) the functions that are adjusted for, a constant among them.
    """

    values: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    fixed: np.ndarray


def _project_out(values: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The residuals of regressing each column of `values` on those of `fixed`."""
    basis = linalg.orth(fixed, rcond=_FIXED_TOLERANCE).astype(values.dtype)
    return values - basis @ (basis.T @ values)


def context_functions(cohort: Cohort, sources: np.ndarray, adjusted: np.ndarray) -> Functions:
    """The functions to test, given each matrix column's source, and the sources to adjust for."""
    terms = cohort.basis.main_terms(MOST_CURVES)
    is_adjusted = np.isin(sources, adjusted)
    fixed = cohort.basis.evaluate(cohort.context, terms[is_adjusted.take(terms[:, 0])])
    fixed = np.c_[np.ones(len(fixed)), fixed]
    # Ranks keep the weight off extreme contexts, where the means are fitted worst.
    context = (stats.rankdata(cohort.context, axis=0) / len(fixed) - 0.5).astype(np.float32)
    basis = Basis.fit(context)
    terms = basis.main_terms(len(_CURVE_WEIGHTS) - 1)
    terms = terms[~is_adjusted.take(terms[:, 0])]
    products = product_terms(np.unique(terms[:, 0])[:_MULTIPLIED_COLUMNS])
    term_sources = sources[terms[:, 0]]
    term_sources = np.append(term_sources, np.full(len(products), PRODUCTS))
    terms = np.r_[terms, products]

    raw = basis.evaluate(context, terms)
    kept = np.count_nonzero(raw, axis=0) >= _FEWEST_DIFFERENT_ROWS
    sizes = np.linalg.norm(raw, axis=0)
    values = np.ascontiguousarray(_project_out(raw, fixed).T)
    for number in np.flatnonzero(kept):  # Gram-Schmidt, which keeps the line ahead of the curves
        earlier = values[:number][kept[:number] & (term_sources[:number] == term_sources[number])]
        values[number] -= (earlier @ values[number]) @ earlier
        size = np.linalg.norm(values[number])
        kept[number] = size > _TESTED_TOLERANCE * sizes[number]
        values[number] /= max(size, TINY)
    return Functions(values[kept].T, term_sources[kept], _CURVE_WEIGHTS[terms[kept, 1]], fixed)


class Rows(NamedTuple):
    """The cohort, its (n, p) standardised expression or counts, and the counts' (n,) size factors."""

    cohort: Cohort
    x: np.ndarray
    size_factors: np.ndarray | None


class Half(NamedTuple):
    """One half of the cohort, with means, standard deviations and correlations estimated from it alone.

    It holds one run of edges, so that memory does not grow with their number.

    Attributes:
        functions: (n, F) functions of the context, free of what is adjusted for.
        influences: (n, edges) each row's influence on each edge, likewise.
        scores: (F, edges) `functions.T @ influences`.
        sampling: the rows' groups.
    """

    functions: np.ndarray
    influences: np.ndarray
    scores: np.ndarray
    sampling: Sampling


def _trust(means: ContextRegression, context: np.ndarray) -> np.ndarray:
    """(n, 1) weights that fall where curved means are least sure, since their misfit mimics rewiring."""
    assert means.features is not None
    terms = means.features.terms
    is_nonlinear = (terms[:, 1] > 0) | (terms[:, 2] != ALONE)
    curves = means.features(context)[:, is_nonlinear]
    leverages = 1 + np.square(curves).sum(1, keepdims=True)
    return np.minimum(leverages.mean() / leverages, 1)


def _with_silent_drawn(
    z: np.ndarray, silent: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Standard scores whose silent ones are drawn as under the null, so that the other genes' edges stay alike."""
    for _ in range(_DRAWING_ROUNDS if silent.any() else 0):
        fill_gaps(z, silent, shrunk_covariance(z, groups).power(-1), rng)
    return z


def _influences(
    cohort: Cohort, x: np.ndarray, is_partial: bool, rng: np.random.Generator
) -> tuple[Callable[[Pairs], np.ndarray], ContextRegression]:
    """What gives the rows' (n, edges) influences, which are zero where a gene is silent; and the fitted means."""
    floored = at_floor(x)
    means = remove_means(cohort, dithered(x, floored, rng), True, rng)
    detection = fit_detection(cohort, means.regression.features, x, floored)
    expressed = np.ones(x.shape, bool) if detection is None else is_expressed(detection, cohort.context)
    z = _with_silent_drawn(remove_deviations(cohort, means.values).values, ~expressed, cohort.groups, rng)
    precision = shrunk_covariance(z, cohort.groups).power(-1)
    # Tempered by their Mahalanobis size, elliptical rows keep their correlations whatever their tails.
    z = tempered(z, np.einsum("np,np->n", z @ precision, z))
    values = z @ precision if is_partial else z
    values /= values.std(0)
    correlations = values.T @ values / len(values)

    def influences_on(pairs: Pairs) -> np.ndarray:
        influences = edge_influences(values, correlations[pairs], pairs)
        if detection is not None:
            counted = expressed[:, pairs[0]] & expressed[:, pairs[1]]
            influences -= influences.sum(0, where=counted) / np.maximum(counted.sum(0), 1)
            influences *= counted
        return influences

    return influences_on, means.regression


def half(
    data: Rows, functions: Functions, rows: np.ndarray, is_partial: bool, rng: np.random.Generator
) -> Callable[[Pairs], Half]:
    """Standardise these rows by their own fit. The result scores their influences on any edges."""
    cohort, x, size_factors = data
    sampling = cohort.sampling.take(rows)
    cohort = Cohort(cohort.context[rows], sampling.weights, sampling.groups)
    if size_factors is None:
        influences_on, means = _influences(cohort, x[rows], is_partial, rng)
    else:
        means, _, counts = fit_count_moments(cohort, x[rows], size_factors[rows])
        influences_on = partial(count_influences, counts, cohort.weights)
    trust = _trust(means, cohort.context)
    fixed = trust * functions.fixed[rows]
    tested = _project_out(trust * functions.values[rows], fixed)

    def scored(pairs: Pairs) -> Half:
        influences = influences_on(pairs)
        influences *= trust
        influences = _project_out(influences / (influences.std(0) + TINY), fixed)
        return Half(tested, influences, tested.T @ influences, sampling)

    return scored


def simes(p_values: np.ndarray) -> np.ndarray:
    """Simes's combination along the first axis, which is the least of Benjamini and Hochberg's q-values."""
    return stats.false_discovery_control(p_values, axis=0).min(axis=0)


def _membership(functions: Functions) -> np.ndarray:
    """(F, sources) indicators of the source that each function belongs to."""
    return (functions.sources[:, None] == np.unique(functions.sources)).astype(np.float32)


def _one_sided(evidence: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Upper-tail p-values of the sums of the rows' terms: self-normalised, or with groups by Student's t."""
    total = evidence.sum(0, dtype=float)
    if sampling.blocks is None:
        return special.ndtr(-total / (np.linalg.norm(evidence, axis=0) + TINY))
    sums = np.array([evidence[rows].sum(0, dtype=float) for rows in sampling.blocks])
    degrees = len(sums) - 2  # a label on groups has cost a mean and a slope
    return special.stdtr(degrees, -total / (len(sums) * sums.std(0) / np.sqrt(degrees) + TINY))


def column_p_values(functions: Functions, runs: Iterable[tuple[Half, ...]]) -> tuple[float, np.ndarray]:
    """The overall p-value, and one for each source in ascending order, from both halves of all runs of edges.

    One half proposes a pattern of rewiring and the other tests it. Given the first half, the evidence
    is a sum over independent groups, so a self-normalised sum is Gaussian however many edges there are.
    Sharing one fit of the means would bias every edge a little, which thousands of edges add up.
    """
    agreements: list[np.ndarray | float] = [0.0, 0.0]
    for halves in runs:
        for number, (testing, proposing) in enumerate((halves, halves[::-1])):
            agreements[number] += testing.functions * (testing.influences @ proposing.scores.T)
    by_source, together = [], []
    for testing, agreement in zip(halves, agreements):
        evidence = agreement @ (functions.weights[:, None] * _membership(functions))
        by_source.append(_one_sided(evidence, testing.sampling))
        together.append(_one_sided(evidence.sum(1), testing.sampling))
    columns = simes(np.array(by_source))
    any_source = simes(columns)
    all_sources = simes(np.array(together))
    return float(simes(np.array([any_source, all_sources]))), columns


def _squared_scores(halves: tuple[Half, ...], mixing: np.ndarray | None = None) -> np.ndarray:
    """(F, edges) squared scores over their sandwich variances, of the functions or of mixtures of them."""
    scores = squares = least = np.zeros((), halves[0].scores.dtype)
    n_blocks = 0
    for part in halves:
        values = part.functions if mixing is None else part.functions @ mixing
        scores = scores + (part.scores if mixing is None else mixing.T @ part.scores)
        # A product of two rare values that never meet has next to no variance, which is no evidence.
        least = least + _LEAST_VARIANCE * np.sum(values**2, axis=0)[:, None]
        if part.sampling.blocks is None:
            squares = squares + np.square(values).T @ np.square(part.influences)
        for rows in part.sampling.blocks or []:
            squares = squares + np.square(values[rows].T @ part.influences[rows])
            n_blocks += 1
    if any(part.sampling.blocks is None for part in halves):
        return np.square(scores) / (np.maximum(squares, least) + TINY)
    degrees = n_blocks - 1 - len(halves)
    variances = np.maximum((squares - np.square(scores) / n_blocks) * n_blocks / degrees, least)
    return (degrees - 0.5) * np.log1p(np.square(scores) / (variances + TINY) / degrees)  # Student's t, made normal


def edge_p_values(functions: Functions, halves: tuple[Half, ...], drivers: np.ndarray) -> np.ndarray:
    """Each edge's p-value against any one source moving it, or the sources in `drivers` doing so together."""
    membership = _membership(functions)
    degrees_of_freedom = membership.sum(0)[:, None]
    chi_squares = (membership.T @ _squared_scores(halves)).astype(float)
    alone = simes(special.chdtrc(degrees_of_freedom, chi_squares))
    driving = np.isin(functions.sources, drivers)
    if not driving.any():
        return alone
    drivers_values = functions.values[:, driving]
    variances, directions = np.linalg.eigh(drivers_values.T @ drivers_values)
    distinct = variances > _TESTED_TOLERANCE
    mixing = np.zeros((len(driving), np.count_nonzero(distinct)), np.float32)
    mixing[driving] = directions[:, distinct]
    jointly = special.chdtrc(mixing.shape[1], _squared_scores(halves, mixing).sum(0, dtype=float))
    return simes(np.array([alone, jointly]))
