"""The KL divergences of `FactorGaussian`'s variational posterior from its priors."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln

from nebula_jax.core.families.factor_updates import Globals, mean_over_features, pad_inactive, true_features
from nebula_jax.core.matrices import invert


def sum_over_factors(
    function: Callable[[jax.Array], jax.Array], degrees: chex.Numeric, active: jax.Array
) -> jax.Array:
    """`sum_k function((degrees - k) / 2)`, as in the multivariate gamma function. Active factors come first."""
    positions = jnp.arange(len(active), dtype=jnp.result_type(degrees))
    halves = (jnp.asarray(degrees)[..., None] - positions) / 2
    return jnp.sum(function(jnp.where(active, halves, 1)) * active, axis=-1)


def mean_square_loadings(
    loadings: jax.Array, covariances: jax.Array, noise: jax.Array, features: jax.Array | None
) -> jax.Array:
    """(K,) means over features of `E loading**2 / noise`."""
    variances = jnp.diagonal(covariances, axis1=1, axis2=2)
    return mean_over_features(loadings**2 / noise[:, None] + variances, features)


def of_shifts(
    means: jax.Array, variances: jax.Array, selection: jax.Array, prior_variance: chex.Numeric
) -> jax.Array:
    """`sum_hj selection_hj KL(N(means_hj, variances_hj) || N(0, prior_variance))`."""
    ratios = variances / prior_variance
    return jnp.sum(selection * (means**2 / prior_variance + ratios - 1 - jnp.log(ratios))) / 2


def of_loadings(
    shared: Globals, noise: jax.Array, relevances: chex.Numeric, active: jax.Array, features: jax.Array | None
) -> jax.Array:
    """`sum_j KL(N(loadings_j, noise_j * covariances_j) || N(0, noise_j / relevances))`."""
    p = true_features(features, noise).sum()
    squares = mean_square_loadings(shared.loadings, shared.loading_covariances, noise, features)
    prior_terms = jnp.sum(active * (relevances * squares - 1 - jnp.log(relevances)))
    _, log_determinants = invert(shared.loading_covariances)
    return p * (prior_terms - mean_over_features(log_determinants, features)) / 2


def of_precisions(
    shared: Globals, degrees: jax.Array, prior_degrees: chex.Numeric, spread: jax.Array, active: jax.Array
) -> jax.Array:
    """`sum_h KL(Wishart(degrees_h) of mean precisions_h || Wishart(prior_degrees) of mean inverse(spread))`."""
    k = active.sum(dtype=degrees.dtype)
    digammas = sum_over_factors(digamma, degrees, active)
    traces = jnp.sum(shared.precisions * spread * (active & active[:, None]), axis=(1, 2))
    log_determinants = shared.log_determinants + invert(pad_inactive(spread, active))[1]
    log_gammas = sum_over_factors(gammaln, prior_degrees, active) - sum_over_factors(gammaln, degrees, active)
    posterior_terms = degrees * (digammas - k)
    prior_terms = prior_degrees * (traces - log_determinants - k * jnp.log(prior_degrees / 2))
    return jnp.sum(posterior_terms + prior_terms + 2 * log_gammas) / 2


def of_centers(shared: Globals, prior_count: chex.Numeric, active: jax.Array) -> jax.Array:
    """`sum_h E KL(N(centers_h, inverse(count_h * precision_h)) || N(0, inverse(prior_count * precision_h)))`."""
    k = active.sum(dtype=shared.precisions.dtype)
    ratios = jnp.where(k > 0, prior_count * shared.center_distances / jnp.maximum(k, 1), 1)
    squares = jnp.sum(shared.precisions * jnp.einsum("hk,hl->hkl", shared.centers, shared.centers), axis=(1, 2))
    return jnp.sum(k * (ratios - 1 - jnp.log(ratios)) + prior_count * squares) / 2
