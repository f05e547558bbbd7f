"""Gaussian features that vary together within a cluster, through latent factors."""

import math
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
from nebula_jax.core.families import factor_divergences as divergences
from nebula_jax.core.families import factor_draws as draws
from nebula_jax.core.families import factor_updates as updates
from nebula_jax.core.families.base import Collapsed, Data, Family, Variables, offsets, standard_differences
from nebula_jax.core.families.gaussian import fit_moments
from nebula_jax.core.matrices import cholesky, invert
from nebula_jax.core.observations import Observations

# Components beyond the factors, with which subspace iteration finds those sooner.
SPARE_COMPONENTS = 10
# Room for factors is this times a power of two, so that similar data share compiled programs.
_LEAST_ROOM = 8
_SMALLEST_NOISE = 1e-4
_LARGEST_LEVERAGE = 0.7
_TAIL_CHOICES = (3, 10, 30, 100, 1000)


class FactorPosterior(NamedTuple):
    """q(shifts | selected) q(loadings) q(centres, precisions) q(factors, weight | cluster).

    Attributes:
        effects: (H, p) means of the shifts, if selected.
        effect_variances: (H, p) variances of the same.
        shared: moments of the shifts, the loadings, and the centres and precisions of the factors.
        degrees: (H,) of the Wishart distributions whose means are `shared.precisions`.
        local: each sample's factors and weight, were it in each cluster.
        active: (K,) which factors are in use; the rest keep shapes fixed and are inert.
        counts: (n, 1) observed features per sample.
        features: those of the `Data`, while they are padded.
    """

    effects: jax.Array
    effect_variances: jax.Array
    shared: updates.Globals
    degrees: jax.Array
    local: updates.Locals
    active: jax.Array
    counts: jax.Array
    features: jax.Array | None = None


def _first_factors(components: Components, n_factors: int, p: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Probabilistic PCA: the factors' (n, K) means, (K,) variances and (K,) flags of those in use.

    With few features all are in use, so that each cluster has a free covariance.
    """
    variances = components.variances[:n_factors]
    noise = jnp.ones((), variances.dtype)
    active = jnp.arange(n_factors) < components.rank
    if n_factors == p:
        active = (variances > _SMALLEST_NOISE * variances[0]) & (jnp.arange(p) < components.weights.sum() / 3)
        noise = jnp.min(jnp.where(active, variances, variances[0] + 1)) / 2
    ratios = jnp.where(active, jnp.maximum(variances / noise, 1.5), 1)
    return components.scores[:, :n_factors] * jnp.sqrt((ratios - 1) / noise) / ratios, 1 / ratios, active


def _regression_on_factors(
    sums: updates.Moments, samples_per_feature: jax.Array, active: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The (p, K) loadings, their (1 | p, K, K) covariances and the (p,) noise, under a unit ridge."""
    no_shifts = jnp.zeros_like(sums.values)
    loadings, covariances, explained = updates.loadings_given(
        sums, no_shifts, jnp.ones_like(active, no_shifts.dtype), active
    )
    freedom = jnp.maximum(samples_per_feature - active.sum(), 1)
    noise = jnp.maximum((sums.squares - explained) / freedom, _SMALLEST_NOISE)
    # A feature that never varies would otherwise claim the floor, and with it a huge density.
    return loadings, covariances, jnp.where(sums.squares > 0, noise, 1)


def _within_clusters(factors: jax.Array, weights: jax.Array) -> jax.Array:
    """The (K, K) covariance of (n, K) factors about their clusters' means, under (n, H) weights."""
    sizes = weights.sum(0)
    centers = weights.T @ factors / (sizes[:, None] + 1e-6)
    scatter = (factors.T * weights.sum(1)) @ factors - (centers.T * sizes) @ centers
    # One more sample with the cohort's unit covariance keeps that positive definite.
    return (scatter + jnp.eye(factors.shape[1], dtype=factors.dtype)) / (sizes.sum() + 1)


def _best_tail_degrees(data: Data, posterior: FactorPosterior, responsibilities: jax.Array) -> jax.Array:
    """The Student-t's degrees of freedom, among `_TAIL_CHOICES`, that give the highest bound."""
    choices = jnp.array(_TAIL_CHOICES, responsibilities.dtype)
    weights = responsibilities * updates.presence(data.observed)[:, None]
    log_densities = updates.log_tail(posterior.local.distances, posterior.counts, choices[:, None, None])
    return choices[jnp.tensordot(log_densities, weights).argmax()]


@struct.dataclass
class FactorGaussian(Family):
    """Continuous features that covary: `(x - mean) / scale = loadings @ u + selected * shift[cluster] + e`.

    ```
    u ~ N(centre[cluster], inverse(w * precision[cluster]))     e ~ N(0, noise / w)     w ~ Gamma(d / 2, d / 2)
    centre ~ N(0, inverse(center_count * precision))            precision ~ Wishart with mean inverse(spread)
    shift ~ N(0, shift_variance)                                loading_jk ~ N(0, noise_j / relevance_k)
    ```

    Clusters differ along the factors u, and in selected features beyond those. A sample's factors and noise
    share the weight w, which makes the clusters Student-t. This family is not in the paper. Its q(shifts) is
    always conditional on selection, whatever `factorized` says.

    `init` fits q(loadings) and the noise without looking at the clusters, and VB leaves them so. They then cost
    every partition the same. It also sets the relevances, the spread and its degrees; VB fits `tail_degrees`.

    Attributes:
        max_factors: the most factors K to use.
        mean: scalar or (p,), the null's mean.
        scale: scalar or (p,), the null's standard deviation.
        slopes: (c, p) effects of the covariates on the mean, or `None`.
        shift_variance: of the prior on selected shifts. The factors take large differences, so it is small.
        center_count: how many samples the prior of a cluster's centre is worth.
        noise: (p,) variances.
        relevances: (K,) prior precisions of each factor's loadings, relative to the noise.
        spread_degrees: degrees of freedom of the Wishart prior on factor precisions.
        tail_degrees: degrees of freedom d of the Student-t.
        spread: (K, K) the covariance of the factors in a typical cluster, or a multiple of the identity.
    """

    local_sites: ClassVar[tuple[str, ...]] = ("weights", "factors")
    has_factors: ClassVar[bool] = True

    max_factors: int = struct.field(pytree_node=False, default=30)
    mean: chex.Numeric = 0.0
    scale: chex.Numeric = 1.0
    slopes: jax.Array | None = None
    shift_variance: chex.Numeric = 0.1
    center_count: chex.Numeric = 0.1
    noise: chex.Numeric = 1.0
    relevances: chex.Numeric = 1.0
    spread_degrees: chex.Numeric = 62.0
    tail_degrees: chex.Numeric = 30.0
    spread: chex.Numeric = 1.0

    @property
    def likelihood_name(self) -> str:
        return "gaussian"

    @property
    def n_components(self) -> int:
        return self.max_factors + SPARE_COMPONENTS

    @property
    def spreads(self) -> chex.Numeric:
        return self.scale

    @property
    def _spread_matrix(self) -> jax.Array:
        spread = jnp.asarray(self.spread)
        return spread if spread.ndim else spread * jnp.eye(self.max_factors, dtype=spread.dtype)

    def sized_for(self, data: Data) -> Self:
        """Lower `max_factors`, where fewer components rise above noise.

        Args:
            data: the modality, with its `components`.

        Returns:
            The family with room for a few more factors than rise above noise, and no more than it had.

        Raises:
            ValueError: if the data have no components.
        """
        if data.components is None:
            raise ValueError(
                "sized_for needs data.components, but got None. Set them from "
                "nebula_jax.core.components.leading_components."
            )
        p = data.n_features
        rank = p if p <= self.max_factors else int(data.components.rank)
        room = max(_LEAST_ROOM, 2 ** rank.bit_length())
        return replace(self, max_factors=min(self.max_factors, room))

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        means, variances, slopes = fit_moments(observations, groups)
        return replace(self, mean=means, scale=jnp.sqrt(variances), slopes=slopes)

    def standardized(self, rows: Observations) -> jax.Array:
        return (rows.values - self.mean - offsets(rows, self.slopes)) / self.scale * rows.observed

    def statistics(self, rows: Observations) -> tuple[jax.Array, ...]:
        standardized = self.standardized(rows)
        return standardized, standardized**2

    def baseline(self, rows: Observations) -> jax.Array:
        observed = jnp.broadcast_to(rows.observed, rows.values.shape)
        half_counts = jnp.maximum(observed.sum(1), 1) / 2
        student_constant = gammaln(half_counts) - half_counts * jnp.log(2 * jnp.pi * half_counts)
        log_scales = jnp.sum(observed * jnp.log(self.scale), axis=1)
        return student_constant * updates.presence(rows.observed) - log_scales

    def _cluster_prior(self, n_clusters: int) -> updates.NormalWishart:
        scales, log_determinant = invert(self.spread_degrees * self._spread_matrix)
        prior = scales[0] * 0, self.center_count, self.spread_degrees, scales, -log_determinant
        return updates.NormalWishart(*(jnp.broadcast_to(part, (n_clusters, *jnp.shape(part))) for part in prior))

    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        n_clusters, p = selected.shape
        k = self.max_factors
        noise = jnp.broadcast_to(self.noise, p)
        shift_prior = dist.Normal(0, self.shift_variance**0.5)
        shifts = numpyro.sample("shifts", shift_prior.expand(selected.shape).to_event(2))
        weight_prior = dist.Gamma(self.tail_degrees / 2, self.tail_degrees / 2)
        weights = numpyro.sample("weights", weight_prior.expand(assignments.shape).to_event(1))
        means = (selected * shifts)[assignments]
        if k:
            loading_stds = jnp.sqrt(noise[:, None] / jnp.broadcast_to(self.relevances, k))
            loadings = numpyro.sample("loadings", dist.Normal(0, loading_stds).to_event(2))
            precisions, centers = draws.sample_clusters(self._cluster_prior(n_clusters))
            sample_precisions = precisions[assignments] * weights[:, None, None]
            factor_prior = dist.MultivariateNormal(centers[assignments], precision_matrix=sample_precisions)
            factors = numpyro.sample("factors", factor_prior.to_event(1))
            means += jnp.matmul(factors, loadings.T, precision="highest")
        location = self.mean + offsets(rows, self.slopes) + self.scale * means
        return dist.Normal(location, self.scale * jnp.sqrt(noise / weights[:, None]))

    def guide(self, posterior: FactorPosterior, selected: jax.Array, assignments: jax.Array) -> None:
        shared = posterior.shared
        local = posterior.local
        samples = jnp.arange(len(assignments))

        draws.sample_shifts(posterior.effects, posterior.effect_variances, selected, self.shift_variance)

        shape = (self.tail_degrees + posterior.counts[:, 0]) / 2
        rate = (self.tail_degrees + local.distances[samples, assignments]) / 2
        weights = numpyro.sample("weights", dist.Gamma(shape, rate).to_event(1))
        if not self.max_factors:
            return

        loading_tril = cholesky(shared.loading_covariances * jnp.asarray(self.noise)[:, None, None])
        numpyro.sample("loadings", dist.MultivariateNormal(shared.loadings, scale_tril=loading_tril).to_event(1))

        scales = shared.precisions / posterior.degrees[:, None, None]
        counts = self.max_factors / jnp.asarray(shared.center_distances)
        centers = jnp.asarray(shared.centers)
        draws.sample_clusters(updates.NormalWishart(centers, counts, posterior.degrees, scales, invert(scales)[1]))

        factor_tril = cholesky(local.covariances[assignments, local.covariance_rows] / weights[:, None, None])
        factor_means = local.means[assignments, samples]
        numpyro.sample("factors", dist.MultivariateNormal(factor_means, scale_tril=factor_tril).to_event(1))

    @jax.default_matmul_precision("highest")
    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, FactorPosterior]:
        n, n_clusters = responsibilities.shape
        p = data.n_features
        dtype = responsibilities.dtype
        present = updates.presence(data.observed)
        components = data.components
        if components is None:
            components = leading_components(data.statistics, present, self.n_components, self.scale)
        k = min(self.max_factors, components.scores.shape[1])
        means, variances, active = _first_factors(components, k, p)
        counts = updates.n_observed(data)

        # Covariances differ between samples, and between features, only if single values are missing.
        n_covariances, patterns = n if updates.has_gaps(data.observed) else 1, None
        if data.patterns is not None:
            n_covariances, patterns = len(data.patterns.masks), data.patterns.numbers
        pooled = updates.Locals(
            means=means[None],
            covariances=jnp.broadcast_to(jnp.diag(variances), (1, n_covariances, k, k)),
            distances=counts / jnp.maximum(components.weights, 1e-6)[:, None],
            patterns=patterns,
        )
        sums = updates.moments(data, jnp.ones((n, 1), dtype), components.weights[:, None], pooled)
        loadings, covariances, noise = _regression_on_factors(sums, data.observed.sum(0), active)

        zeros = jnp.zeros((n_clusters, p), dtype)
        shared = updates.Globals(
            shifts=zeros,
            shift_squares=zeros,
            loadings=loadings,
            loading_covariances=covariances,
            precisions=jnp.zeros((n_clusters, k, k), dtype),
            log_determinants=zeros[:, 0],
            centers=jnp.zeros((n_clusters, k), dtype),
            center_distances=zeros[:, 0],
        )
        local = updates.Locals(
            means=jnp.broadcast_to(means, (n_clusters, n, k)),
            covariances=jnp.broadcast_to(pooled.covariances, (n_clusters, n_covariances, k, k)),
            distances=jnp.broadcast_to(pooled.distances, (n, n_clusters)),
            patterns=patterns,
        )
        family = replace(
            self,
            max_factors=k,
            noise=noise,
            relevances=1 / divergences.mean_square_loadings(loadings, covariances, noise, data.features),
            spread=_within_clusters(means, responsibilities * components.weights[:, None]) + jnp.diag(variances),
            spread_degrees=2 * active.sum(dtype=dtype) + 2,
            tail_degrees=jnp.asarray(self.tail_degrees, dtype),
        )
        return family, FactorPosterior(zeros, zeros, shared, zeros[:, 0], local, active, counts, data.features)

    @jax.default_matmul_precision("highest")
    def update(
        self, data: Data, posterior: FactorPosterior, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, FactorPosterior, jax.Array]:
        active = posterior.active
        tail_degrees = _best_tail_degrees(data, posterior, responsibilities).astype(selection.dtype)
        expected_weights = (tail_degrees + posterior.counts) / (tail_degrees + posterior.local.distances)
        sums = updates.moments(data, responsibilities, expected_weights, posterior.local)

        clusters = updates.clusters_given(
            sums, self.center_count, self.spread_degrees, self._spread_matrix, active
        )
        k = active.sum(dtype=selection.dtype)
        digammas = divergences.sum_over_factors(digamma, clusters.degrees, active)
        shared = posterior.shared._replace(
            precisions=updates.pad_inactive(clusters.scales * clusters.degrees[:, None, None], active),
            log_determinants=digammas + k * math.log(2) + clusters.log_determinants,
            centers=clusters.centers,
            center_distances=k / clusters.counts,
        )
        effects, variances, evidence = updates.effects_given(
            sums, shared.loadings, jnp.asarray(self.noise), self.shift_variance
        )
        posterior = posterior._replace(
            effects=effects, effect_variances=variances, shared=shared, degrees=clusters.degrees
        )
        return replace(self, tail_degrees=tail_degrees), posterior, evidence

    @jax.default_matmul_precision("highest")
    def expect(
        self, data: Data, posterior: FactorPosterior, selection: jax.Array
    ) -> tuple[FactorPosterior, jax.Array]:
        squares = posterior.effects**2 + posterior.effect_variances
        shared = posterior.shared._replace(shifts=selection * posterior.effects, shift_squares=selection * squares)
        noise = jnp.asarray(self.noise)
        densities, local = updates.log_densities(data, shared, noise, posterior.active, self.tail_degrees)
        counts = updates.n_observed(data)
        return posterior._replace(shared=shared, local=local, counts=counts), densities

    @jax.default_matmul_precision("highest")
    def misfits(
        self, data: Data, posterior: FactorPosterior, log_likelihoods: jax.Array, labels: jax.Array, learned: bool
    ) -> jax.Array:
        shared = posterior.shared
        samples = jnp.arange(len(labels))
        factors = posterior.local.means[labels, samples] * posterior.active
        deviations = factors - jnp.broadcast_to(shared.centers, shared.precisions.shape[:2])[labels]
        among_factors = jnp.einsum("nk,nkl,nl->n", deviations, shared.precisions[labels], deviations)
        covariance = updates.mean_over_features(shared.loading_covariances, posterior.features)
        leverages = jnp.einsum("nk,kl,nl->n", factors, covariance, factors)
        beyond = (posterior.local.distances[samples, labels] - among_factors) / posterior.counts[:, 0] - leverages
        if learned and data.components is not None:  # as if the sample had been left out of the loadings
            own_share = data.components.weights * (leverages + 1 / updates.presence(data.observed).sum())
            beyond /= (1 - jnp.minimum(own_share, _LARGEST_LEVERAGE)) ** 2
        return jnp.log(jnp.stack([jnp.maximum(beyond, 0) + 1 / posterior.counts[:, 0], 1 + among_factors], axis=1))

    def divergence(self, posterior: FactorPosterior, selection: jax.Array) -> jax.Array:
        shared = posterior.shared
        active = posterior.active
        return (
            divergences.of_shifts(posterior.effects, posterior.effect_variances, selection, self.shift_variance)
            + divergences.of_loadings(shared, jnp.asarray(self.noise), self.relevances, active, posterior.features)
            + divergences.of_precisions(
                shared, posterior.degrees, self.spread_degrees, self._spread_matrix, active
            )
            + divergences.of_centers(shared, self.center_count, active)
        )

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        sums, squares = data.statistics.sums(responsibilities)
        amounts = responsibilities.T @ data.observed
        variances = squares.sum(0) / (amounts.sum(0) + 1e-9)
        return standard_differences(sums, amounts, variances)

    def _hyperparameters(self, variables: Variables) -> draws.Hyperparameters:
        p = variables["shifts"].shape[1]
        return draws.Hyperparameters(
            n_factors=self.max_factors,
            shift_variance=self.shift_variance,
            noise=jnp.broadcast_to(self.noise, p),
            relevances=self.relevances,
            center_count=self.center_count,
            wishart_degrees=self.spread_degrees,
            spread=self._spread_matrix,
            tail_degrees=self.tail_degrees,
        )

    def collapse(self, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
        return draws.collapse(self._hyperparameters(variables), data, variables, members)

    def draw_parameters(
        self,
        data: Data,
        variables: Variables,
        sums: draws.ClusterConditionals,
        members: jax.Array,
        selected: jax.Array,
    ) -> Variables:
        return draws.draw_parameters(self._hyperparameters(variables), data, variables, sums, members, selected)

    def log_likelihoods(
        self, data: Data, variables: Variables, selected: jax.Array
    ) -> tuple[jax.Array, updates.Locals]:
        return draws.log_likelihoods(self._hyperparameters(variables), data, variables, selected)

    def draw_locals(
        self, data: Data, variables: Variables, given: updates.Locals, assignments: jax.Array
    ) -> Variables:
        return draws.draw_locals(self._hyperparameters(variables), data, variables, given, assignments)

    def compact(self, posterior: FactorPosterior) -> tuple[Self, FactorPosterior]:
        k = int(posterior.active.sum())
        shared = posterior.shared._replace(
            loadings=posterior.shared.loadings[:, :k],
            loading_covariances=posterior.shared.loading_covariances[:, :k, :k],
            precisions=posterior.shared.precisions[:, :k, :k],
            centers=posterior.shared.centers[:, :k],  # type: ignore[index]
        )
        local = posterior.local._replace(
            means=posterior.local.means[..., :k],
            covariances=posterior.local.covariances[..., :k, :k],
        )
        family = replace(self, max_factors=k, relevances=self.relevances[:k], spread=self.spread[:k, :k])  # type: ignore[index]
        return family, posterior._replace(shared=shared, local=local, active=posterior.active[:k])

    def cropped(self, posterior: FactorPosterior, n: int, p: int) -> tuple[Self, FactorPosterior]:
        shared, (means, covariances, distances, patterns) = posterior.shared, posterior.local
        shared = shared._replace(
            shifts=shared.shifts[:, :p],
            shift_squares=shared.shift_squares[:, :p],
            loadings=shared.loadings[:p],
            loading_covariances=shared.loading_covariances[:p],
        )
        by_feature = {name: getattr(self, name) for name in ("mean", "scale", "slopes", "noise")}
        family = replace(
            self, **jax.tree.map(lambda field: field[..., :p] if jnp.ndim(field) else field, by_feature)
        )
        return family, posterior._replace(
            effects=posterior.effects[:, :p],
            effect_variances=posterior.effect_variances[:, :p],
            shared=shared,
            local=updates.Locals(
                means[:, :n],
                covariances[:, :n] if patterns is None else covariances,
                distances[:n],
                None if patterns is None else patterns[:n],
            ),
            counts=posterior.counts[:n],
            features=None,
        )

    def without_samples(self, posterior: FactorPosterior) -> FactorPosterior:
        means, covariances, distances, _ = posterior.local
        local = updates.Locals(means[:, :0].copy(), covariances[:, :0].copy(), distances[:0].copy())
        return posterior._replace(local=local, counts=posterior.counts[:0].copy())
