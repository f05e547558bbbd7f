"""Which functions of the context matter to a set of targets: score tests, then relevance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.basis import ALONE, Basis, product_terms
from ctxnet.statistics.limits import MOST_TARGETS, TINY
from ctxnet.statistics.regression import fit_ridge, relevances
from ctxnet.statistics.sampling import Sampling

_MOST_PER_ROUND = 300  # relevance costs the cube of the terms
_INTERACTING_COLUMNS = 50  # which make 1,225 products
_TERMS_AT_ONCE = 2000  # which bounds memory
_FEWEST_ROWS_PER_TERM = 3  # fewer give its score no variance
_ROWS_PER_NEW_TERM = 4  # so that a small cohort is not fitted exactly
_ROWS_FOR_DIMENSION = 500  # whose pairs are plenty for a ratio of traces
# False-discovery rates. A term let in by mistake costs little, since its relevance then shrinks or drops it.
_RATE = 0.05
_LIKELY_RATE = 0.5


@saved_as("features")
@dataclass(frozen=True, eq=False)
class Features(Record):
    """Chosen terms of a basis, standardised, with the prior variance of each one's effect."""

    basis: Basis
    terms: np.ndarray
    centers: np.ndarray
    scales: np.ndarray
    variances: np.ndarray

    @classmethod
    def none(cls, basis: Basis) -> Features:
        """Without any term."""
        nothing = np.empty(0, np.float32)
        return cls(basis, np.empty((0, 3), int), nothing, nothing, nothing)

    def __call__(self, context: np.ndarray) -> np.ndarray:
        """(n, F) features of a standardised (n, m) context."""
        return (self.basis.evaluate(context, self.terms) - self.centers) / self.scales

    @property
    def columns(self) -> np.ndarray:
        """The context columns that some term uses."""
        return np.setdiff1d(self.terms[:, [0, 2]], ALONE)

    def take(self, positions: np.ndarray) -> Features:
        """Some of the terms."""
        parts = self.terms, self.centers, self.scales, self.variances
        return Features(self.basis, *(part[positions] for part in parts))

    def strongest(self, count: int) -> Features:
        """At most so many terms, by falling prior variance."""
        return self.take(np.argsort(-self.variances, kind="stable")[:count])

    def joined(self, other: Features) -> Features:
        """With any new terms of another screening of the same rows."""
        parts = (
            (getattr(self, name), getattr(other, name)) for name in ("terms", "centers", "scales", "variances")
        )
        both = Features(self.basis, *map(np.concatenate, parts))
        return both.take(np.unique(both.terms, axis=0, return_index=True)[1])


def effective_dimension(targets: np.ndarray) -> float:
    """`tr(S)**2 / tr(S @ S)` for the covariance S of centred targets, from products of distinct rows."""
    rows = targets[:: math.ceil(len(targets) / _ROWS_FOR_DIMENSION)]
    products = (rows @ rows.T).astype(float)
    squared_norms = np.diag(products).copy()
    np.fill_diagonal(products, 0)
    squared_trace = squared_norms.sum() ** 2 - squared_norms @ squared_norms
    trace_of_square = max((products**2).sum(), TINY)
    return float(np.clip(squared_trace / trace_of_square, 1, targets.shape[1]))


def score_p_values(runs: Iterable[np.ndarray], errors: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Score tests of the columns of (n, k) runs against all (n, d) errors at once, allowing for unequal noise.

    The scores' variance is that of whole groups, so a label on donors is judged by the number of donors.
    """
    weights = sampling.weights.astype(errors.dtype)
    squared_norms = np.einsum("nd,nd->n", errors, errors) * weights**2
    dimension = effective_dimension(sampling.weighted(errors))
    if sampling.blocks is not None:
        totals = np.array([weights[rows] @ errors[rows] for rows in sampling.blocks])
        dimension = min(dimension, effective_dimension(totals))

    def scores_and_variances(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if sampling.blocks is None:
            return (values.T * weights) @ errors, squared_norms @ np.square(values, out=values)
        scores, variances = np.zeros((values.shape[1], errors.shape[1]), errors.dtype), np.zeros(values.shape[1])
        for rows in sampling.blocks:
            own = (values[rows].T * weights[rows]) @ errors[rows]
            scores += own
            # Centring has taken a block's share of the mean out of its errors.
            variances += np.einsum("fd,fd->f", own, own) / (1 - weights[rows].sum() / len(weights) + TINY)
        return scores, variances

    p_values = [np.empty(0)]
    for values in runs:
        testable = np.count_nonzero(values, axis=0) >= _FEWEST_ROWS_PER_TERM
        values -= sampling.means(values)
        scores, expected = scores_and_variances(values)
        ratios = np.einsum("fd,fd->f", scores, scores) / np.maximum(expected, TINY)
        p_values.append(special.chdtrc(dimension, dimension * ratios * testable))
    return np.concatenate(p_values)


def _score_p_values(
    basis: Basis, context: np.ndarray, terms: np.ndarray, errors: np.ndarray, sampling: Sampling
) -> np.ndarray:
    runs = (terms[start : start + _TERMS_AT_ONCE] for start in range(0, len(terms), _TERMS_AT_ONCE))
    return score_p_values((basis.evaluate(context, run) for run in runs), errors, sampling)


def _discoveries(p_values: np.ndarray, rate: float, limit: int) -> np.ndarray:
    """The positions that Benjamini and Hochberg's rule accepts, best first."""
    n_accepted = np.count_nonzero(stats.false_discovery_control(p_values) <= rate)
    return np.argsort(p_values, kind="stable")[: min(n_accepted, limit)]


def _interacting_columns(
    features: Features, context: np.ndarray, errors: np.ndarray, sampling: Sampling
) -> np.ndarray:
    """The most relevant columns, then those that the errors' size depends on, as in a pure product."""
    mains = features.basis.main_terms(1)
    sizes = sampling.standardize(np.linalg.norm(errors, axis=1, keepdims=True))
    priority = np.full(context.shape[1], -np.inf)
    np.maximum.at(priority, mains[:, 0], -_score_p_values(features.basis, context, mains, sizes, sampling))
    alone = features.terms[:, 2] == ALONE
    np.maximum.at(priority, features.terms[alone, 0], features.variances[alone])
    best = np.argsort(-priority, kind="stable")[:_INTERACTING_COLUMNS]
    return best[np.isfinite(priority[best])]


def screen(
    basis: Basis,
    context: np.ndarray,
    targets: np.ndarray,
    sampling: Sampling,
    most_curves: int,
    rounds: int,
    likely: ArrayLike = (),
) -> Features:
    """Grow a set of terms that explain (n, d) targets: lines first, then curves and products.

    Each round adds the terms that correlate with what is still unexplained, and drops those that the
    others make redundant. Columns that are `likely`, having mattered to something else, face a laxer test.
    """
    step = math.ceil(targets.shape[1] / MOST_TARGETS)
    targets = sampling.standardize(targets[:, ::step])
    features = Features.none(basis)
    errors = targets
    lines = basis.main_terms(0)
    favoured = np.isin(lines[:, 0], likely)
    limit = min(_MOST_PER_ROUND, round(sampling.counts.sum()) // _ROWS_PER_NEW_TERM)
    for round_number in range(rounds):
        families = [(lines[favoured], _LIKELY_RATE), (lines[~favoured], _RATE)]
        if round_number > 0:
            mains = basis.main_terms(most_curves)
            curves = mains[mains[:, 1] > 0]
            products = product_terms(_interacting_columns(features, context, errors, sampling))
            families += [(curves, _RATE), (products, _RATE)]
        found = [
            terms[_discoveries(_score_p_values(basis, context, terms, errors, sampling), rate, limit)]
            for terms, rate in families
        ]
        terms = np.unique(np.concatenate([features.terms, *found]), axis=0)
        if len(terms) == len(features.terms):
            if round_number > 0:
                break
            continue
        values = basis.evaluate(context, terms)
        scaling = sampling.scaling(values)
        standardized = scaling(values)
        variances = relevances(standardized, targets, sampling)
        kept = variances > 0
        centers = scaling.means[kept].astype(np.float32)
        scales = scaling.scales[kept].astype(np.float32)
        features = Features(basis, terms[kept], centers, scales, variances[kept])
        if round_number < rounds - 1:
            ridge = fit_ridge(standardized[:, kept], targets, features.variances, sampling)
            errors = sampling.standardize(targets - ridge.held_out)
    return features
