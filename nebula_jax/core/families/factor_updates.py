"""The conditional distributions of `FactorGaussian`, in the standardised units y of its features.

With w a sample's weight and u its factors: `y = shift[cluster] + loadings @ u + noise / sqrt(w)`,
where u has a centre and a precision in each cluster.
Each function takes expectations for VB, and draws for Gibbs. docs/nebula-model.md has the derivations.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import betaln

from nebula_jax.core.families.base import Data
from nebula_jax.core.matrices import invert, invert_sums

_ROWS_AT_ONCE = 16  # whose covariances stay in a processor's cache


class Locals(NamedTuple):
    """The conditionals of each sample's u and w, were it in each cluster: `u | w ~ N(means, covariances / w)`.

    Attributes:
        means: (H, n, K) of the factors u.
        covariances: (H, m, K, K): one for all samples or, if they miss different features, one for each pattern.
        distances: (n, H) squared Mahalanobis distances, which determine w.
        patterns: (n,) which of the m each sample has. Without them m is 1 or n.
    """

    means: jax.Array
    covariances: jax.Array
    distances: jax.Array
    patterns: jax.Array | None = None

    @property
    def covariance_rows(self) -> jax.Array:
        """(n,) where each sample's covariances are."""
        if self.patterns is None:
            return jnp.arange(len(self.distances)) % self.covariances.shape[1]
        return self.patterns


class Moments(NamedTuple):
    """Sums over the samples that observed each feature. A leading 1 stands for all features alike.

    Attributes:
        weights: (1 | p, H) of w.
        values: (H, p) of w y.
        squares: (p,) of w y**2.
        factors: (1 | p, H, K) of w u.
        products: (p, K) of w y u.
        scatter: (1 | p, K, K) of w u u'.
        cluster_weights: (H,) of w, over whole samples.
        cluster_factors: (H, K) of w u, over whole samples.
        cluster_scatter: (H, K, K) of w u u', over whole samples.
        sizes: (H,) of 1, over whole samples.
    """

    weights: jax.Array
    values: jax.Array
    squares: jax.Array
    factors: jax.Array
    products: jax.Array
    scatter: jax.Array
    cluster_weights: jax.Array
    cluster_factors: jax.Array
    cluster_scatter: jax.Array
    sizes: jax.Array


def has_gaps(observed: jax.Array) -> bool:
    """Whether samples can miss single features, and not just the whole modality."""
    return observed.shape[1] > 1


def presence(observed: jax.Array) -> jax.Array:
    """(n,) ones for the samples that have any of the modality."""
    return observed.max(1)


def true_features(features: jax.Array | None, noise: jax.Array) -> jax.Array:
    """(p,) ones, and zeros for any columns that only pad."""
    return jnp.ones_like(noise) if features is None else features


def mean_over_features(values: jax.Array, features: jax.Array | None) -> jax.Array:
    """Of (1 | p, ...) values, without any columns that only pad."""
    if features is None or len(values) == 1:
        return values.mean(0)
    return jnp.tensordot(features / features.sum(), values, 1)


def pad_inactive(matrices: jax.Array, active: jax.Array) -> jax.Array:
    """(..., K, K) matrices with the identity in the rows and columns of unused factors."""
    return jnp.where(active & active[:, None], matrices, jnp.eye(len(active), dtype=matrices.dtype))


def moments(data: Data, responsibilities: jax.Array, sample_weights: jax.Array, local: Locals) -> Moments:
    """One pass over the data, given (n, H) responsibilities and expected w."""
    n_clusters = responsibilities.shape[1]
    responsibilities = responsibilities * presence(data.observed)[:, None]
    sizes = responsibilities.sum(0)
    weights = responsibilities * sample_weights
    # XLA's CPU reduction over a leading axis is ten times slower than this product with ones.
    weighted_means = jax.lax.optimization_barrier(local.means * weights.T[..., None])
    sample_factors = jnp.tensordot(jnp.ones(n_clusters, weights.dtype), weighted_means, 1)
    sums, squares = data.statistics.sums((jnp.hstack([weights, sample_factors]), weights.sum(1, keepdims=True)))

    cluster_scatter = weighted_means.mT @ local.means
    if has_gaps(data.observed):
        by_pattern = jax.ops.segment_sum(responsibilities, local.covariance_rows, local.covariances.shape[1])
        cluster_scatter += jnp.einsum("mh,hmkl->hkl", by_pattern, local.covariances)
        sample_scatter = jnp.einsum("hnk,hnl->nkl", weighted_means, local.means)
        sample_scatter += jnp.einsum("nh,hnkl->nkl", responsibilities, local.covariances[:, local.covariance_rows])
        weight_sums = jnp.tensordot(data.observed.T, weights, 1)
        factor_sums = jnp.tensordot(data.observed.T, weighted_means.swapaxes(0, 1), 1)
        scatter = jnp.tensordot(data.observed.T, sample_scatter, 1)
    else:
        cluster_scatter += sizes[:, None, None] * local.covariances[:, 0]
        weight_sums = weights.sum(0)[None]
        factor_sums = weighted_means.sum(1)[None]
        scatter = cluster_scatter.sum(0)[None]
    return Moments(
        weights=weight_sums,
        values=sums[:n_clusters],
        squares=squares[0],
        factors=factor_sums,
        products=sums[n_clusters:].T,
        scatter=scatter,
        cluster_weights=weights.sum(0),
        cluster_factors=weighted_means.sum(1),
        cluster_scatter=cluster_scatter,
        sizes=sizes,
    )


def loadings_given(
    sums: Moments, shifts: jax.Array, relevances: jax.Array, active: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The ridge regression of each feature, less its shifts, on the factors.

    Args:
        sums: from `moments`.
        shifts: (H, p), zero where not selected.
        relevances: (K,) the ridge penalties.
        active: (K,) which factors are in use.

    Returns:
        (p, K) means and (1 | p, K, K) covariances, such that loadings are `N(means, noise * covariances)`,
        and the (p,) sums of squares that they explain.
    """
    products = (sums.products - jnp.einsum("hj,jhk->jk", shifts, sums.factors)) * active
    covariances, _ = invert(pad_inactive(sums.scatter + jnp.diag(relevances), active))
    means = jnp.einsum("jk,jkl->jl", products, covariances)
    explained = jnp.sum(means * products, axis=1)
    return means, covariances, explained


def effects_given(
    sums: Moments, loadings: jax.Array, noise: jax.Array, prior_variance: chex.Numeric
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The Gaussian conditionals of the shifts, were they selected.

    Args:
        sums: from `moments`.
        loadings: (p, K).
        noise: (p,) variances.
        prior_variance: of a selected shift.

    Returns:
        (H, p) means, variances, and log Bayes factors for selection.
    """
    precisions = sums.weights.T / noise + 1 / prior_variance
    residual_sums = sums.values - jnp.einsum("jhk,jk->hj", sums.factors, loadings)
    means = residual_sums / noise / precisions
    log_bayes_factors = (means**2 * precisions - jnp.log(precisions * prior_variance)) / 2
    return means, 1 / precisions, log_bayes_factors


class NormalWishart(NamedTuple):
    """Of each cluster's factors.

    `precision ~ Wishart(degrees, scales)`, `centre ~ N(centers, inverse(counts * precision))`.

    Attributes:
        centers: (H, K).
        counts: (H,).
        degrees: (H,).
        scales: (H, K, K).
        log_determinants: (H,) of the scales.
    """

    centers: jax.Array
    counts: jax.Array
    degrees: jax.Array
    scales: jax.Array
    log_determinants: jax.Array


def clusters_given(
    sums: Moments, count: chex.Numeric, degrees: chex.Numeric, spread: jax.Array, active: jax.Array
) -> NormalWishart:
    """The conditionals of the clusters' centres and precisions.

    Args:
        sums: from `moments`.
        count: how many samples the prior of a centre, at zero, is worth.
        degrees: of the Wishart prior.
        spread: (K, K) the inverse of that prior's mean.
        active: (K,) which factors are in use.
    """
    counts = count + sums.cluster_weights
    centers = sums.cluster_factors * active / counts[:, None]
    about_centers = sums.cluster_scatter - counts[:, None, None] * centers[:, :, None] * centers[:, None]
    scales, log_determinants = invert(pad_inactive(about_centers + degrees * spread, active))
    return NormalWishart(centers, counts, degrees + sums.sizes, scales, -log_determinants)


class Globals(NamedTuple):
    """First and second moments of what samples share. For draws, the squares are of the draws.

    Attributes:
        shifts: (H, p), zero where not selected.
        shift_squares: (H, p) their second moments.
        loadings: (p, K).
        loading_covariances: (1 | p, K, K) over each feature's noise, as from `loadings_given`.
        precisions: (H, K, K) of each cluster's factors.
        log_determinants: (H,) of those precisions.
        centers: (H, K) of each cluster's factors.
        center_distances: (H,) the expected squared distance of a centre from that, under its precision.
    """

    shifts: jax.Array
    shift_squares: jax.Array
    loadings: jax.Array
    loading_covariances: jax.Array
    precisions: jax.Array
    log_determinants: jax.Array
    centers: chex.Numeric = 0.0
    center_distances: chex.Numeric = 0.0


def _times_own_matrices(vectors: jax.Array, matrices: jax.Array, patterns: jax.Array) -> jax.Array:
    """(H, n, K) vectors times the symmetric (H, m, K, K) matrices of their patterns, a few rows at a time."""

    def of_row(row: tuple[jax.Array, jax.Array]) -> jax.Array:
        own_vectors, pattern = row
        return jnp.sum(matrices[:, pattern] * own_vectors[:, None], axis=-1)

    return jax.lax.map(of_row, (vectors.swapaxes(0, 1), patterns), batch_size=_ROWS_AT_ONCE).swapaxes(0, 1)


def locals_given(data: Data, shared: Globals, noise: jax.Array, active: jax.Array) -> tuple[Locals, jax.Array]:
    """One pass over the data. Also the (n, H) log-determinant terms that integrating u out leaves."""
    n_clusters = len(shared.shifts)
    mask = data.observed if has_gaps(data.observed) else true_features(data.features, noise)[None]
    scaled_loadings = shared.loadings / noise[:, None]
    coefficients = jnp.vstack([shared.shifts / noise, scaled_loadings.T])
    scores, squares = data.statistics.scores((coefficients, 1 / noise[None]))
    shift_scores = scores[:, :n_clusters]
    factor_scores = scores[:, n_clusters:]

    patterns = None if data.patterns is None else data.patterns.numbers
    if has_gaps(data.observed):
        by_feature = scaled_loadings[:, :, None] * shared.loadings[:, None] + shared.loading_covariances
        gram = jnp.tensordot(mask if data.patterns is None else data.patterns.masks, by_feature, 1)
        precisions = pad_inactive(shared.precisions, active)
        covariances, log_determinants = invert_sums(precisions, gram * (active & active[:, None]))
    else:
        gram = scaled_loadings.T @ shared.loadings + jnp.einsum("nj,jkl->nkl", mask, shared.loading_covariances)
        covariances, log_determinants = invert(pad_inactive(shared.precisions[:, None] + gram, active))
    projections = factor_scores[None] - jnp.einsum("nj,hj,jk->hnk", mask, shared.shifts, scaled_loadings)
    centers = jnp.broadcast_to(shared.centers, (n_clusters, len(active)))
    pulls = jnp.einsum("hkl,hl->hk", shared.precisions, centers)
    projections += pulls[:, None]
    if patterns is None:
        means = jnp.einsum("hnk,hnkl->hnl", projections, covariances)
    else:
        means = _times_own_matrices(projections, covariances, patterns)
        log_determinants = log_determinants[:, patterns]

    # By Woodbury's identity: the distance if the factors were zero, less what they explain.
    noise_distances = squares - 2 * shift_scores + mask @ (shared.shift_squares / noise).T
    prior_distances = jnp.sum(pulls * centers, axis=1) + shared.center_distances
    distances = jnp.maximum(noise_distances + prior_distances - jnp.sum(projections * means, axis=-1).T, 0)
    noise_log_determinants = (mask @ jnp.log(noise))[:, None]
    log_normalizers = (shared.log_determinants - log_determinants.T - noise_log_determinants) / 2
    return Locals(means, covariances, distances, patterns), log_normalizers


def n_observed(data: Data) -> jax.Array:
    """(n, 1) features per sample, and at least one so that absent samples stay finite."""
    return jnp.maximum(data.n_values, 1)[:, None]


def log_tail(distances: jax.Array, counts: jax.Array, degrees: chex.Numeric) -> jax.Array:
    """The Student-t log-density at these distances, less the part that `FactorGaussian.baseline` holds."""
    deviance = degrees * jnp.log1p(distances / degrees) + counts * jnp.log((degrees + distances) / counts)
    return -deviance / 2 - betaln(degrees / 2, counts / 2)


def log_densities(
    data: Data, shared: Globals, noise: jax.Array, active: jax.Array, degrees: chex.Numeric
) -> tuple[jax.Array, Locals]:
    """(n, H) log-densities over baseline with u and w integrated out, and the conditionals of those."""
    local, log_normalizers = locals_given(data, shared, noise, active)
    densities = log_normalizers + log_tail(local.distances, n_observed(data), degrees)
    return densities * presence(data.observed)[:, None], local
