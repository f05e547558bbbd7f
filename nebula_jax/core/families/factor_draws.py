"""Gibbs conditionals of `FactorGaussian`: those of `factor_updates`, given draws in place of expectations."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import multigammaln
from numpyro import distributions as dist

from nebula_jax.core import gamma
from nebula_jax.core.families import factor_updates as updates
from nebula_jax.core.families.base import Collapsed, Data, Variables
from nebula_jax.core.matrices import cholesky, invert


class Hyperparameters(NamedTuple):
    """The constants of a `FactorGaussian` that stay fixed while sampling.

    Attributes:
        n_factors: K, all of them in use.
        shift_variance: of the Gaussian prior on selected shifts.
        noise: (p,) variances.
        relevances: scalar or (K,), the prior precisions of the loadings, relative to the noise.
        center_count: how many samples the prior of a cluster's centre is worth.
        wishart_degrees: of the prior on factor precisions.
        spread: (K, K) the inverse of that prior's mean.
        tail_degrees: of the Student-t.
    """

    n_factors: int
    shift_variance: chex.Numeric
    noise: jax.Array
    relevances: chex.Numeric
    center_count: chex.Numeric
    wishart_degrees: chex.Numeric
    spread: jax.Array
    tail_degrees: chex.Numeric


class ClusterConditionals(NamedTuple):
    """The conditionals of the parameters of m groups, were they clusters.

    Attributes:
        shift_means: (m, p) of the Gaussian shifts, if selected.
        shift_variances: (m, p) of the same.
        factors: of the centres and precisions of the factors.
    """

    shift_means: jax.Array
    shift_variances: jax.Array
    factors: updates.NormalWishart


def moments(data: Data, variables: Variables, members: jax.Array) -> updates.Moments:
    """The sums over the (n, m) groups, of the drawn weights and factors."""
    n_groups = members.shape[1]
    factors = variables.get("factors", members[:, :0])
    n, k = factors.shape
    local = updates.Locals(
        means=jnp.broadcast_to(factors, (n_groups, n, k)),
        covariances=jnp.zeros((n_groups, 1, k, k), members.dtype),
        distances=jnp.zeros_like(members),  # not used
    )
    return updates.moments(data, members, variables["weights"][:, None], local)


def _loadings(variables: Variables) -> jax.Array:
    """(p, K) loadings. Without factors there is no such site, and K is zero."""
    return variables.get("loadings", variables["shifts"].T[:, :0])


@jax.default_matmul_precision("highest")
def collapse(prior: Hyperparameters, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
    """Shifts, centres and precisions integrated out, given loadings, factors and weights."""
    k = prior.n_factors
    sums = moments(data, variables, members)
    means, variances, evidence = updates.effects_given(
        sums, _loadings(variables), prior.noise, prior.shift_variance
    )

    factors = updates.clusters_given(
        sums, prior.center_count, prior.wishart_degrees, prior.spread, jnp.ones(k, bool)
    )
    common = (factors.degrees * factors.log_determinants - k * jnp.log(factors.counts)) / 2
    common += multigammaln(factors.degrees / 2, k) if k else 0
    return Collapsed(evidence, common, ClusterConditionals(means, variances, factors))


def sample_shifts(means: jax.Array, variances: jax.Array, selected: jax.Array, prior: chex.Numeric) -> jax.Array:
    """The site of the (H, p) shifts. One that is not selected has mean zero and the `prior` variance."""
    deviations = jnp.sqrt(jnp.where(selected, variances, prior))
    return jnp.asarray(numpyro.sample("shifts", dist.Normal(selected * means, deviations).to_event(2)))


def sample_clusters(given: updates.NormalWishart) -> tuple[jax.Array, jax.Array]:
    """The sites of the (H, K, K) precisions and the (H, K) centres of the clusters' factors."""
    wishart = dist.Wishart(given.degrees, scale_tril=cholesky(given.scales))
    precisions = jnp.asarray(numpyro.sample("precisions", wishart.to_event(1)))
    scale_tril = cholesky(invert(precisions)[0]) / given.counts[:, None, None] ** 0.5
    centers = numpyro.sample("centers", dist.MultivariateNormal(given.centers, scale_tril=scale_tril).to_event(1))
    return precisions, jnp.asarray(centers)


@jax.default_matmul_precision("highest")
def draw_parameters(
    prior: Hyperparameters,
    data: Data,
    variables: Variables,
    conditionals: ClusterConditionals,
    members: jax.Array,
    selected: jax.Array,
) -> Variables:
    """Shifts, precisions, centres, and then loadings."""
    shifts = sample_shifts(conditionals.shift_means, conditionals.shift_variances, selected, prior.shift_variance)
    k = prior.n_factors
    if not k:
        return {"shifts": shifts}

    precisions, centers = sample_clusters(conditionals.factors)

    means, covariances, _ = updates.loadings_given(
        moments(data, variables, members),
        shifts=selected * shifts,
        relevances=jnp.broadcast_to(prior.relevances, k),
        active=jnp.ones(k, bool),
    )
    scale_tril = cholesky(covariances) * jnp.sqrt(prior.noise)[:, None, None]
    loadings = numpyro.sample("loadings", dist.MultivariateNormal(means, scale_tril=scale_tril).to_event(1))
    return {"shifts": shifts, "precisions": precisions, "centers": centers, "loadings": loadings}


@jax.default_matmul_precision("highest")
def log_likelihoods(
    prior: Hyperparameters, data: Data, variables: Variables, selected: jax.Array
) -> tuple[jax.Array, updates.Locals]:
    """Student-t densities: each sample's factors and weight are integrated out."""
    k = prior.n_factors
    shifts = selected * variables["shifts"]
    zeros = jnp.zeros((1, k, k), shifts.dtype)
    precisions = variables.get("precisions", zeros)
    _, log_determinants = invert(precisions)
    shared = updates.Globals(
        shifts=shifts,
        shift_squares=shifts**2,
        loadings=_loadings(variables),
        loading_covariances=zeros,
        precisions=precisions,
        log_determinants=log_determinants,
        centers=variables.get("centers", 0.0),
    )
    return updates.log_densities(data, shared, prior.noise, jnp.ones(k, bool), prior.tail_degrees)


@jax.default_matmul_precision("highest")
def draw_locals(
    prior: Hyperparameters, data: Data, variables: Variables, local: updates.Locals, assignments: jax.Array
) -> Variables:
    """Weights, then factors. A sample without the modality draws both from their priors."""
    samples = jnp.arange(len(assignments))
    present = updates.presence(data.observed)
    counts = updates.n_observed(data)[:, 0]
    shape = (prior.tail_degrees + present * counts) / 2
    rate = (prior.tail_degrees + present * local.distances[samples, assignments]) / 2
    weights = numpyro.sample("weights", gamma.Gamma(shape, rate).to_event(1))
    if not prior.n_factors:
        return {"weights": weights}

    if updates.has_gaps(data.observed):
        scale_tril = cholesky(local.covariances[assignments, local.covariance_rows])
    else:
        # Each cluster has only two covariances: for absent samples, and for whole ones.
        prior_covariances, _ = invert(variables["precisions"])
        by_presence = jnp.stack([prior_covariances, local.covariances[:, 0]])
        scale_tril = cholesky(by_presence)[present.astype(int), assignments]
    scale_tril /= weights[:, None, None] ** 0.5
    means = jnp.where(present[:, None] > 0, local.means[assignments, samples], variables["centers"][assignments])
    factors = numpyro.sample("factors", dist.MultivariateNormal(means, scale_tril=scale_tril).to_event(1))
    return {"weights": weights, "factors": factors}
