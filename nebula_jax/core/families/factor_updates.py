"""The conditional distributions of `FactorGaussian`, in the standardised units y of its features.

With w a sample's weight and u its factors: `y = shift[cluster] + loadings @ u + noise / sqrt(w)`.
Each function takes expectations for VB, and draws for Gibbs. docs/nebula-model.md has the derivations.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import betaln

from nebula_jax.core.families.base import Data
from nebula_jax.core.matrices import invert


class Locals(NamedTuple):
    """What is known of each sample's u and w, were it in each cluster: `u | w ~ N(means, covariances / w)`.

    Attributes:
        means: (H, n, K).
        covariances: (H, 1, K, K), or (H, n, K, K) if samples miss different features.
        distances: (n, H) squared Mahalanobis distances, which determine w.
    """

    means: jax.Array
    covariances: jax.Array
    distances: jax.Array


class Moments(NamedTuple):
    """Sums over the samples that observed each feature. A leading 1 stands for all features alike.

    Attributes:
        weights: (1 | p, H) of w.
        values: (H, p) of w y.
        squares: (p,) of w y**2.
        factors: (1 | p, H, K) of w u.
        products: (p, K) of w y u.
        scatter: (1 | p, K, K) of w u u'.
        cluster_scatter: (H, K, K) of w u u', over whole samples.
        sizes: (H,) of 1, over whole samples.
    """

    weights: jax.Array
    values: jax.Array
    squares: jax.Array
    factors: jax.Array
    products: jax.Array
    scatter: jax.Array
    cluster_scatter: jax.Array
    sizes: jax.Array


def has_gaps(observed: jax.Array) -> bool:
    """Whether samples can miss single features, and not just the whole modality."""
    return observed.shape[1] > 1


def presence(observed: jax.Array) -> jax.Array:
    """(n,) ones for the samples that have any of the modality."""
    return observed.max(1)


def pad_inactive(matrices: jax.Array, active: jax.Array) -> jax.Array:
    """(..., K, K) matrices with the identity in the rows and columns of unused factors."""
    return jnp.where(active & active[:, None], matrices, jnp.eye(len(active), dtype=matrices.dtype))


def moments(data: Data, responsibilities: jax.Array, sample_weights: jax.Array, local: Locals) -> Moments:
    """One pass over the data, given (n, H) responsibilities and expected w."""
    responsibilities = responsibilities * presence(data.observed)[:, None]
    weights, n_clusters = responsibilities * sample_weights, responsibilities.shape[1]
    # XLA's CPU reduction over a leading axis is ten times slower than this product with ones.
    weighted = jax.lax.optimization_barrier(local.means * weights.T[..., None])
    factor_sums = jnp.tensordot(jnp.ones(n_clusters, weights.dtype), weighted, 1)
    sums, squares = data.statistics.sums((jnp.hstack([weights, factor_sums]), weights.sum(1, keepdims=True)))
    sizes, cluster_scatter = responsibilities.sum(0), weighted.mT @ local.means
    if has_gaps(data.observed):
        cluster_scatter += jnp.einsum("nh,hnkl->hkl", responsibilities, local.covariances)
        own = jnp.einsum("hnk,hnl->nkl", weighted, local.means)
        own += jnp.einsum("nh,hnkl->nkl", responsibilities, local.covariances)
        per_sample = (weights, weighted.swapaxes(0, 1), own)
        total, factors, scatter = (jnp.tensordot(data.observed.T, values, 1) for values in per_sample)
    else:
        cluster_scatter += sizes[:, None, None] * local.covariances[:, 0]
        total, factors, scatter = weights.sum(0)[None], weighted.sum(1)[None], cluster_scatter.sum(0)[None]
    return Moments(
        total, sums[:n_clusters], squares[0], factors, sums[n_clusters:].T, scatter, cluster_scatter, sizes
    )


def loadings_given(
    sums: Moments, shifts: jax.Array, relevances: jax.Array, active: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each feature's loadings are N(means, noise * covariances). Also the sum of squares that they explain."""
    products = (sums.products - jnp.einsum("hj,jhk->jk", shifts, sums.factors)) * active
    covariances, _ = invert(pad_inactive(sums.scatter + jnp.diag(relevances), active))
    means = jnp.einsum("jk,jkl->jl", products, covariances)
    return means, covariances, jnp.sum(means * products, axis=1)


def effects_given(
    sums: Moments, loadings: jax.Array, noise: jax.Array, prior_variance: chex.Numeric
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """(H, p) means and variances of the shifts if selected, and the log Bayes factors for selection."""
    precisions = sums.weights.T / noise + 1 / prior_variance
    means = (sums.values - jnp.einsum("jhk,jk->hj", sums.factors, loadings)) / noise / precisions
    return means, 1 / precisions, (means**2 * precisions - jnp.log(precisions * prior_variance)) / 2


class Globals(NamedTuple):
    """First and second moments of what samples share. For draws, the squares are of the draws.

    Attributes:
        shifts, shift_squares: (H, p), zero where not selected.
        loadings, loading_covariances: (p, K) and (1 | p, K, K), as from `loadings_given`.
        precisions, log_determinants: (H, K, K) and (H,), of each cluster's factors.
    """

    shifts: jax.Array
    shift_squares: jax.Array
    loadings: jax.Array
    loading_covariances: jax.Array
    precisions: jax.Array
    log_determinants: jax.Array


def locals_given(data: Data, shared: Globals, noise: jax.Array, active: jax.Array) -> tuple[Locals, jax.Array]:
    """One pass over the data. Also the (n, H) log volume that integrating u out leaves."""
    n_clusters, p = shared.shifts.shape
    mask = data.observed if has_gaps(data.observed) else jnp.ones((1, p), noise.dtype)
    scaled = shared.loadings / noise[:, None]
    scores, squares = data.statistics.scores((jnp.vstack([shared.shifts / noise, scaled.T]), 1 / noise[None]))
    gram = jnp.einsum("nj,jk,jl->nkl", mask, scaled, shared.loadings)
    gram += jnp.einsum("nj,jkl->nkl", mask, shared.loading_covariances)
    covariances, log_determinants = invert(pad_inactive(shared.precisions[:, None] + gram, active))
    pulls = scores[None, :, n_clusters:] - jnp.einsum("nj,hj,jk->hnk", mask, shared.shifts, scaled)
    means = jnp.einsum("hnk,hnkl->hnl", pulls, covariances)
    distances = squares - 2 * scores[:, :n_clusters] + mask @ (shared.shift_squares / noise).T
    distances = jnp.maximum(distances - jnp.sum(pulls * means, axis=-1).T, 0)
    volumes = (shared.log_determinants - log_determinants.T - (mask @ jnp.log(noise))[:, None]) / 2
    return Locals(means, covariances, distances), volumes


def n_observed(observed: jax.Array, p: int) -> jax.Array:
    """(n, 1) features per sample, and at least one so that absent samples stay finite."""
    return jnp.maximum(observed.sum(1, keepdims=True) * (1 if has_gaps(observed) else p), 1)


def log_tail(distances: jax.Array, counts: jax.Array, degrees: chex.Numeric) -> jax.Array:
    """The Student-t log-density at these distances, less the part that `FactorGaussian.baseline` holds."""
    far = degrees * jnp.log1p(distances / degrees) + counts * jnp.log((degrees + distances) / counts)
    return -far / 2 - betaln(degrees / 2, counts / 2)


def log_densities(
    data: Data, shared: Globals, noise: jax.Array, active: jax.Array, degrees: chex.Numeric
) -> tuple[jax.Array, Locals]:
    """(n, H) log-densities over baseline with u and w integrated out, and what is then known of those."""
    local, volumes = locals_given(data, shared, noise, active)
    densities = volumes + log_tail(local.distances, n_observed(data.observed, len(noise)), degrees)
    return densities * presence(data.observed)[:, None], local
