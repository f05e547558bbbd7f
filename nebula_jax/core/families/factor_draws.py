"""Gibbs conditionals of `FactorGaussian`: those of `factor_updates`, given draws in place of expectations."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import multigammaln
from numpyro import distributions as dist

from nebula_jax.core import gamma
from nebula_jax.core.families import factor_updates as updates
from nebula_jax.core.families.base import Collapsed, Data, Variables
from nebula_jax.core.matrices import cholesky, invert

if TYPE_CHECKING:
    from nebula_jax.core.families.factor import FactorGaussian


def _moments(data: Data, variables: Variables, members: jax.Array) -> updates.Moments:
    m, factors = members.shape[1], variables.get("factors", members[:, :0])
    certain = jnp.zeros((m, 1, factors.shape[1], factors.shape[1]), members.dtype)
    local = updates.Locals(jnp.broadcast_to(factors, (m, *factors.shape)), certain, members)
    return updates.moments(data, members, variables["weights"][:, None], local)


def _loadings(variables: Variables) -> jax.Array:
    return variables.get("loadings", variables["shifts"].T[:, :0])


def _noise(family: "FactorGaussian", variables: Variables) -> jax.Array:
    return jnp.broadcast_to(family.noise, variables["shifts"].shape[1])


@jax.default_matmul_precision("highest")
def collapse(family: "FactorGaussian", data: Data, variables: Variables, members: jax.Array) -> Collapsed:
    """Shifts and factor precisions integrated out, given loadings, factors and weights."""
    sums, k, prior = _moments(data, variables, members), family.max_factors, family.spread_degrees
    *shifts, evidence = updates.effects_given(
        sums, _loadings(variables), _noise(family, variables), family.shift_variance
    )
    degrees = prior + sums.sizes
    scales, log_determinants = invert(sums.cluster_scatter + prior * jnp.eye(k, dtype=members.dtype))
    common = multigammaln(degrees / 2, k) - degrees / 2 * log_determinants if k else jnp.zeros_like(degrees)
    return Collapsed(evidence, common, (*shifts, degrees, scales))


@jax.default_matmul_precision("highest")
def draw_parameters(
    family: "FactorGaussian",
    data: Data,
    variables: Variables,
    sums: tuple,
    members: jax.Array,
    selected: jax.Array,
) -> Variables:
    """Shifts, factor precisions, and then loadings."""
    means, variances, degrees, scales = sums
    spreads = jnp.sqrt(jnp.where(selected, variances, family.shift_variance))
    drawn = {"shifts": numpyro.sample("shifts", dist.Normal(selected * means, spreads).to_event(2))}
    if k := family.max_factors:
        drawn["precisions"] = numpyro.sample(
            "precisions", dist.Wishart(degrees, scale_tril=cholesky(scales)).to_event(1)
        )
        means, covariances, _ = updates.loadings_given(
            _moments(data, variables, members),
            selected * drawn["shifts"],
            jnp.broadcast_to(family.relevances, k),
            jnp.ones(k, bool),
        )
        roots = cholesky(covariances) * jnp.sqrt(_noise(family, variables))[:, None, None]
        drawn["loadings"] = numpyro.sample(
            "loadings", dist.MultivariateNormal(means, scale_tril=roots).to_event(1)
        )
    return drawn


@jax.default_matmul_precision("highest")
def log_likelihoods(
    family: "FactorGaussian", data: Data, variables: Variables, selected: jax.Array
) -> tuple[jax.Array, updates.Locals]:
    """Student-t densities: each sample's factors and weight are integrated out."""
    shifts, k = selected * variables["shifts"], family.max_factors
    certain = jnp.zeros((1, k, k), shifts.dtype)
    precisions = variables.get("precisions", certain)
    shared = updates.Globals(shifts, shifts**2, _loadings(variables), certain, precisions, invert(precisions)[1])
    return updates.log_densities(data, shared, _noise(family, variables), jnp.ones(k, bool), family.tail_degrees)


@jax.default_matmul_precision("highest")
def draw_locals(
    family: "FactorGaussian", data: Data, variables: Variables, local: updates.Locals, assignments: jax.Array
) -> Variables:
    """Weights, then factors. A sample without the modality draws both from their priors."""
    samples, present = jnp.arange(len(assignments)), updates.presence(data.observed)
    counts = updates.n_observed(data.observed, variables["shifts"].shape[1])[:, 0]
    shape, rate = (
        family.tail_degrees + present * value for value in (counts, local.distances[samples, assignments])
    )
    drawn = {"weights": numpyro.sample("weights", gamma.Gamma(shape / 2, rate / 2).to_event(1))}
    if family.max_factors:
        if updates.has_gaps(data.observed):
            roots = cholesky(local.covariances[assignments, samples])
        else:
            both = jnp.stack([invert(variables["precisions"])[0], local.covariances[:, 0]])
            roots = cholesky(both)[present.astype(int), assignments]
        means, roots = (
            local.means[assignments, samples] * present[:, None],
            roots / drawn["weights"][:, None, None] ** 0.5,
        )
        drawn["factors"] = numpyro.sample("factors", dist.MultivariateNormal(means, scale_tril=roots).to_event(1))
    return drawn
