"""Gaussian features that vary together within a cluster, through latent factors."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpyro
from flax import struct
from jax.scipy.special import digamma, gammaln
from numpyro import distributions as dist

from nebula_jax.core.components import Components, leading_components
from nebula_jax.core.families import factor_draws
from nebula_jax.core.families import factor_updates as updates
from nebula_jax.core.families.base import Data, Family, offsets, standard_differences
from nebula_jax.core.families.gaussian import fit_moments
from nebula_jax.core.matrices import cholesky, invert
from nebula_jax.core.observations import Observations

SPARE_COMPONENTS = 10
_SMALLEST_NOISE = 1e-4
_TAIL_CHOICES = (3, 10, 30, 100, 1000)


class FactorPosterior(NamedTuple):
    """q(shifts | selected) q(loadings) q(factor precisions) q(factors, weight | cluster).

    Attributes:
        effects, effect_variances: (H, p) of the shifts, if selected.
        degrees: (H,) of the Wishart distributions whose means are `shared.precisions`.
        active: (K,) which factors are in use; the rest keep shapes fixed and are inert.
        counts: (n, 1) observed features per sample.
        age: how many updates there have been.
    """

    effects: jax.Array
    effect_variances: jax.Array
    shared: updates.Globals
    degrees: jax.Array
    local: updates.Locals
    active: jax.Array
    counts: jax.Array
    age: jax.Array


def _within_clusters(
    components: Components, responsibilities: jax.Array, n_factors: int, p: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """First (n, K) factor means and (K,) variances, from the components' spread within clusters.

    A factor is active if its variance passes the threshold at which variational PCA keeps one
    (Nakajima et al. 2013). With few features all are, and each cluster has a free covariance.
    """
    weights = responsibilities * components.weights[:, None]
    centers = weights.T @ components.scores / (weights.sum(0)[:, None] + 1e-6)
    residuals, n = components.scores - responsibilities @ centers, weights.sum()
    variances, directions = jnp.linalg.eigh((residuals.T * components.weights) @ residuals / n)
    variances, directions = variances[::-1][:n_factors], directions[:, ::-1][:, :n_factors]
    if n_factors == p:
        noise, active = jnp.maximum(variances[-1] / 2, _SMALLEST_NOISE), jnp.ones(n_factors, bool)
    else:
        spike = 2.5129 * jnp.sqrt(p / n)
        noise, active = jnp.ones((), variances.dtype), variances > (1 + spike) * (1 + p / n / spike)
    ratios = jnp.where(active, jnp.maximum(variances / noise, 1.5), 1)
    return residuals @ directions * jnp.sqrt((ratios - 1) / noise) / ratios, 1 / ratios, active


def _sum_over_factors(function: Callable, degrees: chex.Numeric, active: jax.Array) -> jax.Array:
    """`sum_k function((degrees - k) / 2)`, as in the multivariate gamma function. Active factors come first."""
    halves = (jnp.asarray(degrees)[..., None] - jnp.arange(len(active), dtype=jnp.result_type(degrees))) / 2
    return jnp.sum(function(jnp.where(active, halves, 1)) * active, axis=-1)


@struct.dataclass
class FactorGaussian(Family):
    """`(x - mean) / scale = selected * shift[cluster] + loadings @ factors + noise`.

    Factors have mean zero and a covariance of their own in every cluster. Each sample's factors and
    noise share a Gamma weight, which makes the clusters Student-t. VB fits the fields from `noise` on.

    Attributes:
        mean, scale, slopes: the pooled null.
        shift_variance: of the Gaussian prior on selected shifts.
        learning_steps: how many VB iterations update the loadings, noise and spreads. They start from the
            variation within clusters, and if left free would creep toward imitating the shifts between them.
        noise: (p,) variances.
        relevances: (K,) prior precisions of each factor's loadings, relative to the noise.
        spread_degrees: of the Wishart prior on factor precisions, whose mean is the identity.
        tail_degrees: of the Student-t.
    """

    local_sites: ClassVar = ("weights", "factors")
    max_factors: int = struct.field(pytree_node=False, default=30)
    mean: chex.Numeric = 0.0
    scale: chex.Numeric = 1.0
    slopes: jax.Array | None = None
    shift_variance: chex.Numeric = 1.0
    learning_steps: chex.Numeric = 3
    noise: chex.Numeric = 1.0
    relevances: chex.Numeric = 1.0
    spread_degrees: chex.Numeric = 62.0
    tail_degrees: chex.Numeric = 30.0

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        means, variances, slopes = fit_moments(observations, groups)
        return replace(self, mean=means, scale=jnp.sqrt(variances), slopes=slopes)

    def standardized(self, rows: Observations) -> jax.Array:
        return (rows.values - self.mean - offsets(rows, self.slopes)) / self.scale * rows.observed

    def statistics(self, rows: Observations) -> tuple[jax.Array, ...]:
        standardized = self.standardized(rows)
        return standardized, standardized**2

    def baseline(self, rows: Observations) -> jax.Array:
        half = updates.n_observed(rows.observed, rows.values.shape[1])[:, 0] / 2
        jacobian = jnp.sum(jnp.broadcast_to(rows.observed, rows.values.shape) * jnp.log(self.scale), axis=1)
        return (gammaln(half) - half * jnp.log(2 * jnp.pi * half)) * updates.presence(rows.observed) - jacobian

    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        (n_clusters, p), k, half = selected.shape, self.max_factors, self.tail_degrees / 2
        shifts = numpyro.sample(
            "shifts", dist.Normal(0, self.shift_variance**0.5).expand(selected.shape).to_event(2)
        )
        weights = numpyro.sample("weights", dist.Gamma(half, half).expand(assignments.shape).to_event(1))
        means, noise = (selected * shifts)[assignments], jnp.broadcast_to(self.noise, p)
        if k:
            spreads = jnp.sqrt(noise[:, None] / jnp.broadcast_to(self.relevances, k))
            loadings = numpyro.sample("loadings", dist.Normal(0, spreads).to_event(2))
            prior = dist.Wishart(self.spread_degrees, jnp.eye(k, dtype=noise.dtype) / self.spread_degrees)
            precisions = numpyro.sample("precisions", prior.expand([n_clusters]).to_event(1))
            own = precisions[assignments] * weights[:, None, None]
            factors = numpyro.sample("factors", dist.MultivariateNormal(0.0, precision_matrix=own).to_event(1))
            means += jnp.matmul(factors, loadings.T, precision="highest")
        location = self.mean + offsets(rows, self.slopes) + self.scale * means
        return dist.Normal(location, self.scale * jnp.sqrt(noise / weights[:, None]))

    def guide(self, posterior: FactorPosterior, selected: jax.Array, assignments: jax.Array) -> None:
        shared, local, samples = posterior.shared, posterior.local, jnp.arange(len(assignments))
        spreads = jnp.sqrt(jnp.where(selected, posterior.effect_variances, self.shift_variance))
        numpyro.sample("shifts", dist.Normal(selected * posterior.effects, spreads).to_event(2))
        shape, rate = (
            self.tail_degrees + value for value in (posterior.counts[:, 0], local.distances[samples, assignments])
        )
        weights = numpyro.sample("weights", dist.Gamma(shape / 2, rate / 2).to_event(1))
        if self.max_factors:
            covariances = shared.loading_covariances * jnp.asarray(self.noise)[:, None, None]
            numpyro.sample(
                "loadings", dist.MultivariateNormal(shared.loadings, scale_tril=cholesky(covariances)).to_event(1)
            )
            scales = shared.precisions / posterior.degrees[:, None, None]
            numpyro.sample("precisions", dist.Wishart(posterior.degrees, scale_tril=cholesky(scales)).to_event(1))
            own = local.covariances[assignments, samples % local.covariances.shape[1]] / weights[:, None, None]
            numpyro.sample(
                "factors",
                dist.MultivariateNormal(local.means[assignments, samples], scale_tril=cholesky(own)).to_event(1),
            )

    @jax.default_matmul_precision("highest")
    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, FactorPosterior]:
        (n, n_clusters), dtype, present = (
            responsibilities.shape,
            responsibilities.dtype,
            updates.presence(data.observed),
        )
        components = data.components or leading_components(
            data.statistics, present, self.max_factors + SPARE_COMPONENTS
        )
        weights = responsibilities * components.weights[:, None]
        (sums,) = data.statistics.sums((weights,))
        shifts, p = sums / (weights.T @ data.observed + 1e-6), sums.shape[1]
        k = min(self.max_factors, components.scores.shape[1])
        means, variances, active = _within_clusters(components, responsibilities, k, p)

        rows, features = (n, p) if updates.has_gaps(data.observed) else (1, 1)
        counts, zeros = updates.n_observed(data.observed, p), jnp.zeros(n_clusters, dtype)
        local = updates.Locals(
            jnp.broadcast_to(means, (n_clusters, n, k)),
            jnp.broadcast_to(jnp.diag(variances), (n_clusters, rows, k, k)),
            jnp.broadcast_to(counts / jnp.maximum(components.weights, 1e-6)[:, None], (n, n_clusters)),
        )
        covariances, precisions = (jnp.zeros((count, k, k), dtype) for count in (features, n_clusters))
        shared = updates.Globals(shifts, shifts**2, jnp.zeros((p, k), dtype), covariances, precisions, zeros)
        family = replace(
            self,
            noise=jnp.ones(p, dtype),
            relevances=jnp.minimum(p * variances, 1e6) / jnp.maximum(1 - variances, 0.1),
            spread_degrees=2 * active.sum(dtype=dtype) + 2,
            tail_degrees=jnp.asarray(self.tail_degrees, dtype),
        )
        return family, FactorPosterior(shifts, shifts**2, shared, zeros, local, active, counts, jnp.zeros((), int))

    @jax.default_matmul_precision("highest")
    def update(
        self, data: Data, posterior: FactorPosterior, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, FactorPosterior, jax.Array]:
        counts, distances = posterior.counts, posterior.local.distances
        choices = jnp.array(_TAIL_CHOICES, selection.dtype)
        weights = responsibilities * updates.presence(data.observed)[:, None]
        fits = jnp.tensordot(updates.log_tail(distances, counts, choices[:, None, None]), weights)
        tail = choices[fits.argmax()]
        sums = updates.moments(data, responsibilities, (tail + counts) / (tail + distances), posterior.local)
        family, posterior = jax.lax.cond(
            posterior.age < self.learning_steps,
            lambda: self._learn_covariance(sums, posterior, data.observed.sum(0)),
            lambda: (self, posterior),
        )
        effects, variances, evidence = updates.effects_given(
            sums, posterior.shared.loadings, jnp.asarray(family.noise), self.shift_variance
        )
        posterior = posterior._replace(effects=effects, effect_variances=variances, age=posterior.age + 1)
        return replace(family, tail_degrees=tail), posterior, evidence

    def _learn_covariance(
        self, sums: updates.Moments, posterior: FactorPosterior, n_seen: jax.Array
    ) -> tuple[Self, FactorPosterior]:
        """Update the loadings, the noise and each cluster's spread."""
        shared, active, relevances = posterior.shared, posterior.active, jnp.asarray(self.relevances)
        loadings, covariances, explained = updates.loadings_given(sums, shared.shifts, relevances, active)
        shifted = jnp.sum(sums.weights.T * shared.shift_squares - 2 * sums.values * shared.shifts, axis=0)
        noise = jnp.maximum((sums.squares + shifted - explained) / jnp.maximum(n_seen, 1), _SMALLEST_NOISE)
        # A feature that never varies would otherwise claim the floor, and with it a huge density.
        noise = jnp.where(sums.squares > 0, noise, 1)
        sizes = jnp.mean(loadings**2 / noise[:, None] + jnp.diagonal(covariances, axis1=1, axis2=2), axis=0)

        degrees = self.spread_degrees + sums.sizes
        scatter = sums.cluster_scatter + self.spread_degrees * jnp.eye(len(active), dtype=noise.dtype)
        scales, log_determinants = invert(updates.pad_inactive(scatter / 2, active))
        shared = shared._replace(
            loadings=loadings,
            loading_covariances=covariances,
            precisions=updates.pad_inactive(scales * degrees[:, None, None] / 2, active),
            log_determinants=_sum_over_factors(digamma, degrees, active) - log_determinants,
        )
        return replace(self, noise=noise, relevances=1 / sizes), posterior._replace(shared=shared, degrees=degrees)

    @jax.default_matmul_precision("highest")
    def expect(
        self, data: Data, posterior: FactorPosterior, selection: jax.Array
    ) -> tuple[FactorPosterior, jax.Array]:
        squares = posterior.effects**2 + posterior.effect_variances
        shared = posterior.shared._replace(shifts=selection * posterior.effects, shift_squares=selection * squares)
        noise, counts = jnp.asarray(self.noise), updates.n_observed(data.observed, selection.shape[1])
        densities, local = updates.log_densities(data, shared, noise, posterior.active, self.tail_degrees)
        return posterior._replace(shared=shared, local=local, counts=counts), densities

    def divergence(self, posterior: FactorPosterior, selection: jax.Array) -> jax.Array:
        shared, active, degrees, prior = posterior.shared, posterior.active, posterior.degrees, self.spread_degrees
        ratios = posterior.effect_variances / self.shift_variance
        shifts = jnp.sum(selection * (posterior.effects**2 / self.shift_variance + ratios - 1 - jnp.log(ratios)))

        variances = jnp.diagonal(shared.loading_covariances, axis1=1, axis2=2)
        squares = jnp.mean(shared.loadings**2 / jnp.asarray(self.noise)[:, None] + variances, axis=0)
        each = jnp.sum(active * (self.relevances * squares - 1 - jnp.log(self.relevances)))
        loadings = selection.shape[1] * (each - invert(shared.loading_covariances)[1].mean())

        k, digammas = active.sum(dtype=degrees.dtype), _sum_over_factors(digamma, degrees, active)
        trace = jnp.sum(active * jnp.diagonal(shared.precisions, axis1=1, axis2=2), axis=1)
        gammas = _sum_over_factors(gammaln, prior, active) - _sum_over_factors(gammaln, degrees, active)
        spreads = (
            degrees * (digammas - k)
            + prior * (trace - shared.log_determinants - k * jnp.log(prior / 2))
            + 2 * gammas
        )
        return (shifts + loadings + spreads.sum()) / 2

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        (sums, squares), amounts = data.statistics.sums(responsibilities), responsibilities.T @ data.observed
        return standard_differences(sums, amounts, squares.sum(0) / (amounts.sum(0) + 1e-9))

    collapse = factor_draws.collapse
    draw_parameters = factor_draws.draw_parameters
    log_likelihoods = factor_draws.log_likelihoods
    draw_locals = factor_draws.draw_locals

    def compact(self, posterior: FactorPosterior) -> tuple[Self, FactorPosterior]:
        k, shared, local = int(posterior.active.sum()), posterior.shared, posterior.local
        shared = shared._replace(
            loadings=shared.loadings[:, :k],
            loading_covariances=shared.loading_covariances[:, :k, :k],
            precisions=shared.precisions[:, :k, :k],
        )
        local = local._replace(means=local.means[..., :k], covariances=local.covariances[..., :k, :k])
        family = replace(self, max_factors=k, relevances=self.relevances[:k])  # type: ignore[index]
        return family, posterior._replace(shared=shared, local=local, active=posterior.active[:k])
