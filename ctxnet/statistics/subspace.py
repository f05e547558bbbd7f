"""Networks of many genes: a shared one, a few edges that context moves, and the components that it moves too."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ctxnet.cohort.statistics.splits import bootstrap
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import Spectrum, rescaling_helps, shrunk_covariance
from ctxnet.statistics.lone_edges import screen_lone_edges
from ctxnet.statistics.moments import ContextRegression, remove_deviations
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.scan import Edges, scan
from ctxnet.statistics.sparse_edges import Support, find_support, without_programmes

_MOST_FUNCTIONS = 16  # of the context, for single edges; each costs a product of the data with itself
_SMALLEST_SHARE = 1e-3  # of the largest variance, for a function not to repeat the others
_SHRINKING = 0.9  # of the sparse edges, until they are a precision
_SMALLEST_EIGENVALUE = 0.02


@saved_as("moving_edges")
@dataclass(frozen=True, eq=False)
class MovingEdges(Record):
    """Single entries of the precision or covariance, which are `functions(context) @ slopes`.

    Attributes:
        functions: k white functions of the context.
        pairs: (2, edges) the genes.
        slopes: (k, edges).
    """

    functions: ContextRegression
    pairs: np.ndarray
    slopes: np.ndarray


@saved_as("subspace")
@dataclass(frozen=True, eq=False)
class Subspace(Record):
    """The (p, p) matrix that all samples share, and the (p, r) loadings of the components that context moves.

    Attributes:
        edges: any that context moves alone.
        resampled: the same from each bootstrap of the rows.
    """

    shared: np.ndarray
    loadings: np.ndarray
    is_covariance: bool
    edges: MovingEdges | None = None
    resampled: list[Subspace] | None = None


def _white_functions(cohort: Cohort, z: np.ndarray, likely: ArrayLike) -> ContextRegression:
    features = screen_lone_edges(cohort, z, likely)
    weighted = cohort.judged_sampling.weighted(features(cohort.context[cohort.judged])).astype(float)
    emphasis = np.sqrt(features.variances)
    variances, axes = np.linalg.eigh((weighted * emphasis).T @ (weighted * emphasis) / len(weighted))
    kept = np.flatnonzero(variances > _SMALLEST_SHARE * variances.max(initial=0))[::-1][:_MOST_FUNCTIONS]
    slopes = emphasis[:, None] * axes[:, kept] / np.sqrt(variances[kept])
    return ContextRegression(features, slopes.astype(np.float32), np.zeros(len(kept), np.float32))


def _root_of_precision(pairs: Edges, partial_correlations: np.ndarray, p: int) -> np.ndarray:
    """(p, p) Cholesky's factor of the identity less these edges, shrunk if need be."""
    precision = np.eye(p, dtype=np.float32)
    while True:
        precision[pairs] = precision[pairs[::-1]] = -partial_correlations
        if not linalg.lapack.spotrf(precision - _SMALLEST_EIGENVALUE * np.eye(p, dtype=np.float32))[1]:
            return linalg.cholesky(precision, lower=True, check_finite=False)
        partial_correlations = _SHRINKING * partial_correlations


class _Estimate(NamedTuple):
    """In the units of z.

    Attributes:
        whitening: (p, p) a root of the sparse precision.
        spectrum: of the data after that.
        slopes: (k, edges) of the entries that move.
    """

    whitening: np.ndarray
    spectrum: Spectrum
    slopes: np.ndarray

    def factor(self, is_covariance: bool) -> np.ndarray:
        """(p, p) F, such that the covariance or the precision is `F @ F.T`. The leading components are last."""
        variances, directions = self.spectrum
        if is_covariance:
            return linalg.solve_triangular(self.whitening, directions * variances**0.5, trans="T", lower=True)
        return self.whitening @ (directions * variances**-0.5)


@dataclass(frozen=True)
class _Rows:
    """The judged rows: (n, p) standard scores, the same without programmes, and (n, k) functions of the context."""

    z: np.ndarray
    specific: np.ndarray
    functions: np.ndarray
    sampling: Sampling

    def take(self, rows: np.ndarray) -> _Rows:
        return _Rows(self.z[rows], self.specific[rows], self.functions[rows], self.sampling.take(rows))

    def estimate(self, support: Support, marginal: Edges | None) -> _Estimate:
        """The sparse precision is a target, and what it leaves is shrunk in its spectrum."""
        sampling, p = self.sampling, self.z.shape[1]
        scales = sampling.deviations(self.specific)
        fitted = support.regress(self.specific / scales, self.functions, sampling)
        deviations = scales * sampling.deviations(fitted.errors)
        pairs = Edges.of(support.codes, p)
        whitening = _root_of_precision(pairs, fitted.coefficients[:, 0], p) / deviations[:, None]
        spectrum = shrunk_covariance(sampling.weighted(self.z @ whitening), sampling.groups)
        if marginal is None:
            slopes = -fitted.coefficients[:, 1:].T / (deviations[pairs.sources] * deviations[pairs.targets])
            return _Estimate(whitening, spectrum, slopes[:, support.varies])
        products = self.specific[:, marginal.sources] * self.specific[:, marginal.targets]
        weighted = self.functions.T * sampling.weights.astype(np.float32)
        return _Estimate(whitening, spectrum, weighted @ (products - sampling.means(products)) / len(products))


def fit_subspace(
    cohort: Cohort,
    residuals: np.ndarray,
    is_covariance: bool,
    rank: int,
    likely: ArrayLike,
    prior: np.ndarray | None,
    resamples: list[np.random.Generator],
) -> tuple[Subspace, np.ndarray, ContextRegression]:
    """The subspace, its (n, r) whitened components, and the log standard deviations that it is relative to.

    If the components' covariance moves while genes given components stay as they are, the genes'
    covariance and precision both move by a term of that rank.

    Args:
        cohort: the rows.
        residuals: (n, p) without their means.
        is_covariance: whether the edges are marginal.
        rank: how many components.
        likely: the columns of the context that have mattered so far.
        prior: (p, p) edges to shrink toward.
        resamples: a generator for each bootstrap.
    """
    log_deviations, z = remove_deviations(cohort, residuals)
    if not is_covariance and not rescaling_helps(residuals, z, cohort.sampling):
        deviations = cohort.sampling.deviations(residuals)
        log_deviations = ContextRegression.constant(np.log(deviations))
        z = residuals / deviations

    sampling, p = cohort.judged_sampling, z.shape[1]
    judged = z[cohort.judged]
    specific = without_programmes(judged, sampling, rank)
    standardized = sampling.standardize(specific)
    functions = _white_functions(cohort, standardized, likely)
    rows = _Rows(judged, specific, functions(cohort.context[cohort.judged]), sampling)
    support = find_support(standardized, rows.functions, sampling, prior)
    moving, marginal = Edges.of(support.codes[support.varies], p), None
    if is_covariance:
        moving = marginal = scan(standardized, sampling, rows.functions) if rows.functions.size else moving
    del standardized

    estimate = rows.estimate(support, marginal)
    factor = estimate.factor(is_covariance)
    roots = np.linalg.norm(factor, axis=1)
    loadings = factor[:, -rank:] / roots[:, None]

    def subspace_of(estimate: _Estimate, factor: np.ndarray) -> Subspace:
        own_roots = np.linalg.norm(factor, axis=1)
        factor = factor / own_roots[:, None]
        slopes = (estimate.slopes / (own_roots[moving.sources] * own_roots[moving.targets])).astype(np.float32)
        edges = MovingEdges(functions, np.array(moving), slopes) if slopes.size else None
        return Subspace(factor @ factor.T, loadings, is_covariance, edges)

    others = (
        rows.take(bootstrap(np.arange(len(judged)), sampling.groups, rng)).estimate(support, marginal)
        for rng in resamples
    )
    resampled = [subspace_of(other, other.factor(is_covariance)) for other in others]
    subspace = replace(subspace_of(estimate, factor), resampled=resampled or None)
    components = z @ (estimate.whitening @ estimate.spectrum.directions[:, -rank:])
    components /= cohort.sampling.deviations(components)  # more than the spectrum's, since these rows chose them
    intercepts = log_deviations.intercepts + (1 if is_covariance else -1) * np.log(roots)
    return subspace, components, replace(log_deviations, intercepts=intercepts)
