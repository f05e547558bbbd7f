"""Networks of many genes: a shared one, a few edges that context moves, and the components that it moves too."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse, special

from ctxnet.cohort.statistics.splits import bootstrap
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import Spectrum, rescaling_helps, shrunk_covariance
from ctxnet.statistics.lone_edges import screen_lone_edges
from ctxnet.statistics.moments import ContextRegression, remove_deviations
from ctxnet.statistics.necessity import Screened
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.scan import Edges, scan
from ctxnet.statistics.screening import Features
from ctxnet.statistics.sparse_edges import Support, find_support, without_programmes

_MOST_FUNCTIONS = 16  # of the context, for single edges; each costs a product of the data with itself
_SMALLEST_SHARE = 1e-3  # of the largest variance, for a function not to repeat the others
_SHRINKING = 0.9  # of the sparse edges, until they are a precision
_SMALLEST_EIGENVALUE = 0.02  # of that precision, which allows an edge of 0.98
_ROOT_TERMS = 6  # of the series for a square root; enough for an edge of 0.9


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


def _white_functions(cohort: Cohort, features: Features) -> ContextRegression:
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


def _without_moving(z: np.ndarray, functions: np.ndarray, pairs: Edges, slopes: np.ndarray) -> np.ndarray:
    """Each of the (n, p) rows times the root of I - S, where S are its own edges `functions @ slopes`."""
    shape = (z.shape[1],) * 2
    halves = [sparse.csr_array((own, pairs), shape=shape, dtype=z.dtype) for own in slopes]
    total, power = z.copy(), z
    for order in range(1, _ROOT_TERMS if slopes.size else 0):
        power = np.asarray(sum(own[:, None] * (power @ (half + half.T)) for own, half in zip(functions.T, halves)))
        total += (-1) ** order * float(special.binom(0.5, order)) * power
    return total


class _Estimate(NamedTuple):
    """The parts of the network.

    Attributes:
        deviations: (p,) of the genes, given their neighbours and the programmes.
        root: (p, p) of the sparse precision of the genes in those units.
        moving, moves: the partial correlations that follow the context, and their (k, edges) slopes.
        spectrum: of the data once all that is divided out.
    """

    deviations: np.ndarray
    root: np.ndarray
    moving: Edges
    moves: np.ndarray
    spectrum: Spectrum | None = None

    def whitened(self, z: np.ndarray, functions: np.ndarray) -> np.ndarray:
        """(n, p) what the sparse edges leave unexplained."""
        return _without_moving(z / self.deviations, functions, self.moving, self.moves) @ self.root

    def factor(self, is_covariance: bool) -> np.ndarray:
        """(p, p) F, such that the covariance or the precision is `F @ F.T`, with the leading components last."""
        assert self.spectrum is not None
        variances, directions = self.spectrum
        whitening = self.root / self.deviations[:, None]
        if is_covariance:
            return linalg.solve_triangular(whitening, directions * variances**0.5, trans="T", lower=True)
        return whitening @ (directions * variances**-0.5)


@dataclass(frozen=True)
class _Rows:
    """The judged rows' (n, p) standard scores, the same without programmes, and (n, k) functions of context."""

    z: np.ndarray
    specific: np.ndarray
    functions: np.ndarray
    sampling: Sampling

    def take(self, rows: np.ndarray) -> _Rows:
        return _Rows(self.z[rows], self.specific[rows], self.functions[rows], self.sampling.take(rows))

    def estimate(self, support: Support) -> _Estimate:
        """The sparse precision is a target, and what it leaves is shrunk in its spectrum."""
        sampling, p = self.sampling, self.z.shape[1]
        scales = sampling.deviations(self.specific)
        coefficients, _, errors = support.regress(self.specific / scales, self.functions, sampling)
        sparse_part = _Estimate(
            deviations=scales * sampling.deviations(errors),
            root=_root_of_precision(Edges.of(support.codes, p), coefficients[:, 0], p),
            moving=Edges.of(support.codes[support.varies], p),
            moves=coefficients[support.varies, 1:].T,
        )
        whitened = sparse_part.whitened(self.z, self.functions)
        return sparse_part._replace(spectrum=shrunk_covariance(sampling.weighted(whitened), sampling.groups))

    def slopes(self, estimate: _Estimate, marginal: Edges | None) -> np.ndarray:
        """(k, edges) of the precision's moving entries, or else of these `marginal` ones of the covariance."""
        if marginal is None:
            return -estimate.moves / np.prod(estimate.deviations[np.array(estimate.moving)], axis=0)
        products = self.specific[:, marginal.sources] * self.specific[:, marginal.targets]
        weighted = self.functions.T * self.sampling.weights.astype(np.float32)
        return weighted @ (products - self.sampling.means(products)) / len(products)


class FittedSubspace(NamedTuple):
    """A subspace, and the training rows in it.

    Attributes:
        log_deviations: the log standard deviations that it is relative to.
        components: (n, r) the leading ones of what the sparse edges leave unexplained, at variance one.
        screened: what the single edges depend on.
    """

    subspace: Subspace
    log_deviations: ContextRegression
    components: np.ndarray
    screened: Screened


def fit_subspace(
    cohort: Cohort,
    residuals: np.ndarray,
    is_covariance: bool,
    rank: int,
    likely: ArrayLike,
    prior: np.ndarray | None,
    resamples: list[np.random.Generator],
) -> FittedSubspace:
    """The shared network, the single edges that move, and the components.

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
    screened = screen_lone_edges(cohort, standardized, likely)
    functions = _white_functions(cohort, screened.features)
    rows = _Rows(judged, specific, functions(cohort.context[cohort.judged]), sampling)
    support = find_support(standardized, rows.functions, sampling, prior)
    moving, marginal = Edges.of(support.codes[support.varies], p), None
    if is_covariance:
        moving = marginal = scan(standardized, sampling, rows.functions) if rows.functions.size else moving
    del standardized

    def fit(rows: _Rows) -> tuple[Subspace, _Estimate, np.ndarray]:
        """With the (p,) roots of the diagonal that the subspace's matrices are divided by."""
        estimate = rows.estimate(support)
        factor = estimate.factor(is_covariance)
        roots = np.linalg.norm(factor, axis=1)
        factor /= roots[:, None]
        slopes = rows.slopes(estimate, marginal) / (roots[moving.sources] * roots[moving.targets])
        edges = MovingEdges(functions, np.array(moving), slopes.astype(np.float32)) if slopes.size else None
        return Subspace(factor @ factor.T, factor[:, -rank:].copy(), is_covariance, edges), estimate, roots

    subspace, estimate, roots = fit(rows)
    assert estimate.spectrum is not None
    variances, directions = estimate.spectrum
    whitened = estimate.whitened(z, functions(cohort.context))
    components = whitened @ directions[:, -rank:]
    own_deviations = cohort.sampling.deviations(components)
    components /= own_deviations
    if (is_new := cohort.weights == 0).any():  # their smaller variances would be all that a search compares
        components[is_new] /= np.sqrt(np.mean(components[is_new] ** 2, axis=0)) + 1e-12
    # These rows chose the components, so new ones lie less far along them, and have less of what is learned there.
    loadings = subspace.loadings * np.minimum(variances[-rank:] / own_deviations**2, 1)
    draws = (bootstrap(np.arange(len(judged)), sampling.groups, rng) for rng in resamples)
    resampled = [replace(fit(rows.take(drawn))[0], loadings=loadings) for drawn in draws]
    subspace = replace(subspace, loadings=loadings, resampled=resampled or None)
    intercepts = log_deviations.intercepts + (1 if is_covariance else -1) * np.log(roots)
    return FittedSubspace(subspace, replace(log_deviations, intercepts=intercepts), components, screened)
