"""Families whose features are independent given the cluster, and whose prior is conjugate.

Such a family states its statistics, its natural parameters and one integral. Variational updates
follow from those by differentiation, and Gibbs needs nothing more.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpyro
from flax import struct
from numpyro import distributions as dist

from nebula_jax.core.families.base import Collapsed, Data, Family, Variables, standard_differences
from nebula_jax.core.observations import Observations

Sums = tuple[jax.Array, ...]


@struct.dataclass
class ConjugatePosterior:
    """q(parameters) is the prior updated with `exposure * sums`.

    Attributes:
        responsibilities: (n, H) the weights of the last update.
        sums: each statistic's (H, p) sum under those weights.
        exposure: (H, p) the selection probabilities if `factorized`. Otherwise one, and q is conditional
            on selection, with the prior in its place for a feature that is not selected.
        gains: for each statistic, the (H, p) expected natural parameter minus the null's.
        divergences: (H, p) KL to the prior.
        factorized: whether q(parameters) is independent of selection, as published.
    """

    responsibilities: jax.Array
    sums: Sums
    exposure: jax.Array
    gains: Sums
    divergences: jax.Array
    factorized: bool = struct.field(pytree_node=False)


def _dot(sums: Sums, naturals: Sums) -> jax.Array:
    first, *others = (total * natural for total, natural in zip(sums, naturals))
    return sum(others, first)


def _scaled(factor: jax.Array, sums: Sums) -> Sums:
    return tuple(factor * total for total in sums)


def _scores(data: Data, coefficients: Sums) -> jax.Array:
    """(n, H) `sum_j statistics_ij . coefficients_hj`."""
    first, *others = data.statistics.scores(coefficients)
    return sum(others, first)


class Conjugate(Family):
    """`log p(x | parameters) = statistics(x) . natural(parameters)`, plus a term in x alone.

    A subclass gives `fit_null`, `null`, `likelihood`, `statistics`, `natural`, `posterior` and
    `log_normalizer`. VB and Gibbs follow from those.
    """

    @property
    @abstractmethod
    def null(self) -> jax.Array:
        """The parameters of unselected features."""

    @abstractmethod
    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        """`p(x | parameters)`.

        Args:
            parameters: the null's, or those of each sample and feature.
            rows: dense observations, for their covariates and size factors.

        Returns:
            A distribution that broadcasts against the (n, p) values.
        """

    @abstractmethod
    def natural(self, parameters: jax.Array) -> Sums:
        """The natural parameters.

        Args:
            parameters: the null's, or those of each cluster and feature.

        Returns:
            The coefficient of each statistic in the log-likelihood, each broadcasting to (H, p).
        """

    @abstractmethod
    def posterior(self, sums: Sums) -> dist.Distribution:
        """The distribution proportional to `p(parameters) exp(sums . natural(parameters))`.

        Args:
            sums: each statistic's (H, p) sum over a cluster. Zeros give the prior.

        Returns:
            A distribution of batch shape (H, p).
        """

    @abstractmethod
    def log_normalizer(self, sums: Sums) -> jax.Array:
        """`log E exp(sums . natural(parameters))` under the prior, up to a constant.

        Args:
            sums: each statistic's (H, p) sum over a cluster.

        Returns:
            (H, p) values. VB differentiates them with respect to `sums`.
        """

    def log_bayes_factors(self, sums: Sums) -> jax.Array:
        """`log_normalizer(sums) - log_normalizer(0) - sums . natural(null)`.

        Args:
            sums: each statistic's (H, p) sum over a cluster.

        Returns:
            (H, p) log marginal likelihoods of selected features, over the null's.
        """
        return self._log_evidence(sums) - _dot(sums, self.natural(self.null))

    def _log_evidence(self, sums: Sums) -> jax.Array:
        no_data = tuple(jnp.zeros_like(total[:1]) for total in sums)
        return self.log_normalizer(sums) - self.log_normalizer(no_data)

    def baseline(self, rows: Observations) -> jax.Array:
        null = self.likelihood(self.null, rows)
        return jnp.sum(null.log_prob(rows.values) * rows.observed, axis=1)

    def standardized(self, rows: Observations) -> jax.Array:
        null = self.likelihood(self.null, rows)
        return (rows.values - null.mean) * jax.lax.rsqrt(null.variance) * rows.observed

    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        zeros = tuple(jnp.zeros(selected.shape, rows.sizes.dtype) for _ in self.natural(self.null))
        prior = self.posterior(zeros)
        parameters = numpyro.sample("parameters", prior.to_event(2))
        is_selected = selected.reshape(selected.shape + (1,) * prior.event_dim)
        by_cluster = jnp.where(is_selected, parameters, self.null)
        return self.likelihood(by_cluster[assignments], rows)

    def guide(self, posterior: ConjugatePosterior, selected: jax.Array, assignments: jax.Array) -> None:
        exposure = posterior.exposure if posterior.factorized else selected
        numpyro.sample("parameters", self.posterior(_scaled(exposure, posterior.sums)).to_event(2))

    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, ConjugatePosterior]:
        sums = jax.tree.map(jnp.zeros_like, jax.eval_shape(data.statistics.sums, responsibilities))
        zeros = jnp.zeros(jnp.broadcast_shapes(*(total.shape for total in sums)), responsibilities.dtype)
        posterior = ConjugatePosterior(
            responsibilities=jnp.zeros_like(responsibilities),
            sums=sums,
            exposure=zeros,
            gains=(zeros,) * len(sums),
            divergences=zeros,
            factorized=factorized,
        )
        return self, posterior

    def update(
        self, data: Data, posterior: ConjugatePosterior, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, ConjugatePosterior, jax.Array]:
        # With many features responsibilities are soon exactly 0 or 1, and this pass over the data is spared.
        unchanged = jnp.array_equal(responsibilities, posterior.responsibilities)
        sums = jax.lax.cond(unchanged, lambda: posterior.sums, lambda: data.statistics.sums(responsibilities))
        exposure = selection if posterior.factorized else jnp.ones_like(selection)
        exposed_sums = _scaled(exposure, sums)

        # The gradient of a log normaliser is the posterior mean of the natural parameters.
        log_evidence, pullback = jax.vjp(self._log_evidence, exposed_sums)
        (expected_naturals,) = pullback(jnp.ones_like(log_evidence))
        gains = self._over_null(expected_naturals)
        divergences = _dot(exposed_sums, expected_naturals) - log_evidence

        evidence = _dot(sums, gains) if posterior.factorized else self.log_bayes_factors(sums)
        updated = ConjugatePosterior(responsibilities, sums, exposure, gains, divergences, posterior.factorized)
        return self, updated, evidence

    def _over_null(self, naturals: Sums) -> Sums:
        """Natural parameters minus the null's."""
        return tuple(natural - null for natural, null in zip(naturals, self.natural(self.null)))

    def expect(
        self, data: Data, posterior: ConjugatePosterior, selection: jax.Array
    ) -> tuple[ConjugatePosterior, jax.Array]:
        return posterior, _scores(data, _scaled(selection, posterior.gains))

    def divergence(self, posterior: ConjugatePosterior, selection: jax.Array) -> jax.Array:
        if posterior.factorized:
            return jnp.sum(posterior.divergences)
        return jnp.sum(posterior.divergences * selection)

    def _first_features(self, p: int) -> Self:
        return jax.tree.map(lambda field: field[..., :p] if jnp.ndim(field) else field, self)

    def cropped(self, posterior: ConjugatePosterior, n: int, p: int) -> tuple[Self, ConjugatePosterior]:
        by_feature = jax.tree.map(lambda array: array[:, :p], posterior)
        return self._first_features(p), replace(by_feature, responsibilities=posterior.responsibilities[:n])

    def collapse(self, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
        sums = data.statistics.sums(members)
        return Collapsed(evidence=self.log_bayes_factors(sums), common=jnp.zeros_like(members[0]), sums=sums)

    def draw_parameters(
        self, data: Data, variables: Variables, sums: Sums, members: jax.Array, selected: jax.Array
    ) -> Variables:
        conditional = self.posterior(_scaled(selected, sums))
        return {"parameters": numpyro.sample("parameters", conditional.to_event(2))}

    def log_likelihoods(self, data: Data, variables: Variables, selected: jax.Array) -> tuple[jax.Array, None]:
        gains = self._over_null(self.natural(variables["parameters"]))
        return _scores(data, tuple(jnp.where(selected, gain, 0) for gain in gains)), None

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        sums = data.statistics.sums(responsibilities)
        # Unless a subclass overrides this, its first statistic is the value and its last the amount observed.
        values = sums[0]
        amounts = sums[-1]
        variances = self.unit_variances(tuple(total.sum(0) for total in sums))
        return standard_differences(values, amounts, variances)

    def unit_variances(self, totals: Sums) -> jax.Array:
        """The variance of one observation, which scales `effects`. By default its mean, as for a Poisson.

        Args:
            totals: each statistic's (p,) sum over all samples.

        Returns:
            (p,) variances.
        """
        return jnp.abs(totals[0]) / (totals[-1] + 1e-9)
