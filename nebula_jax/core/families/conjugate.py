"""Families whose features are independent given the cluster, and whose prior is conjugate.

Such a family states its statistics, its natural parameters and one integral. Variational updates
follow from those by differentiation, and Gibbs needs nothing more.
"""

from abc import abstractmethod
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
        responsibilities, sums: the (n, H) weights, and each statistic's (H, p) sum under them.
        exposure: (H, p) the selection probabilities if `factorized`. Otherwise one, and q is conditional
            on selection, with the prior in its place for a feature that is not selected.
        gains: E natural parameters minus the null's.
        divergences: (H, p) KL to the prior.
    """

    responsibilities: jax.Array
    sums: Sums
    exposure: jax.Array
    gains: Sums
    divergences: jax.Array
    factorized: bool = struct.field(pytree_node=False)


def _dot(sums: Sums, naturals: Sums) -> jax.Array:
    return sum((total * natural for total, natural in zip(sums[1:], naturals[1:])), sums[0] * naturals[0])


def _times(factor: jax.Array, sums: Sums) -> Sums:
    return tuple(factor * total for total in sums)


def _scores(data: Data, coefficients: Sums) -> jax.Array:
    first, *others = data.statistics.scores(coefficients)
    return sum(others, first)


class Conjugate(Family):
    """`log p(x | parameters) = statistics(x) . natural(parameters)`, plus a term in x alone."""

    @property
    @abstractmethod
    def null(self) -> jax.Array:
        """The parameters of unselected features."""

    @abstractmethod
    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        """The distribution of the values given parameters that broadcast against them."""

    @abstractmethod
    def natural(self, parameters: jax.Array) -> Sums:
        """The coefficient of each statistic."""

    @abstractmethod
    def posterior(self, sums: Sums) -> dist.Distribution:
        """The parameters given (H, p) sums of the statistics. Zero sums give the prior."""

    @abstractmethod
    def log_normalizer(self, sums: Sums) -> jax.Array:
        """`log E exp(sums . natural)` under the prior, up to a constant."""

    def log_bayes_factors(self, sums: Sums) -> jax.Array:
        """(H, p) log marginal likelihoods of selected features, over the null's."""
        return self._log_evidence(sums) - _dot(sums, self.natural(self.null))

    def _log_evidence(self, sums: Sums) -> jax.Array:
        return self.log_normalizer(sums) - self.log_normalizer(tuple(jnp.zeros_like(total[:1]) for total in sums))

    def baseline(self, rows: Observations) -> jax.Array:
        return jnp.sum(self.likelihood(self.null, rows).log_prob(rows.values) * rows.observed, axis=1)

    def standardized(self, rows: Observations) -> jax.Array:
        null = self.likelihood(self.null, rows)
        return (rows.values - null.mean) * jax.lax.rsqrt(null.variance) * rows.observed

    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        zeros = tuple(jnp.zeros(selected.shape, rows.sizes.dtype) for _ in self.natural(self.null))
        prior = self.posterior(zeros)
        parameters = numpyro.sample("parameters", prior.to_event(2))
        chosen = jnp.where(selected.reshape(selected.shape + (1,) * prior.event_dim), parameters, self.null)
        return self.likelihood(chosen[assignments], rows)

    def guide(self, posterior: ConjugatePosterior, selected: jax.Array, assignments: jax.Array) -> None:
        exposure = posterior.exposure if posterior.factorized else selected
        numpyro.sample("parameters", self.posterior(_times(exposure, posterior.sums)).to_event(2))

    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, ConjugatePosterior]:
        shapes = jax.eval_shape(data.statistics.sums, responsibilities)
        zero = jnp.zeros(jnp.broadcast_shapes(*(total.shape for total in shapes)), responsibilities.dtype)
        sums, gains = jax.tree.map(jnp.zeros_like, shapes), (zero,) * len(shapes)
        return self, ConjugatePosterior(jnp.zeros_like(responsibilities), sums, zero, gains, zero, factorized)

    def update(
        self, data: Data, posterior: ConjugatePosterior, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, ConjugatePosterior, jax.Array]:
        # With many features responsibilities are soon exactly 0 or 1, and this pass over the data is spared.
        unchanged = jnp.array_equal(responsibilities, posterior.responsibilities)
        sums = jax.lax.cond(unchanged, lambda: posterior.sums, lambda: data.statistics.sums(responsibilities))
        exposure = selection if posterior.factorized else jnp.ones_like(selection)
        exposed = _times(exposure, sums)
        log_evidence, pullback = jax.vjp(self._log_evidence, exposed)
        (naturals,) = pullback(jnp.ones_like(log_evidence))
        gains = tuple(map(jnp.subtract, naturals, self.natural(self.null)))
        divergences = _dot(exposed, naturals) - log_evidence
        evidence = _dot(sums, gains) if posterior.factorized else self.log_bayes_factors(sums)
        return (
            self,
            ConjugatePosterior(responsibilities, sums, exposure, gains, divergences, posterior.factorized),
            evidence,
        )

    def expect(
        self, data: Data, posterior: ConjugatePosterior, selection: jax.Array
    ) -> tuple[ConjugatePosterior, jax.Array]:
        return posterior, _scores(data, _times(selection, posterior.gains))

    def divergence(self, posterior: ConjugatePosterior, selection: jax.Array) -> jax.Array:
        return jnp.sum(posterior.divergences * (1 if posterior.factorized else selection))

    def collapse(self, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
        sums = data.statistics.sums(members)
        return Collapsed(self.log_bayes_factors(sums), jnp.zeros_like(members[0]), sums)

    def draw_parameters(
        self, data: Data, variables: Variables, sums: Sums, members: jax.Array, selected: jax.Array
    ) -> Variables:
        return {"parameters": numpyro.sample("parameters", self.posterior(_times(selected, sums)).to_event(2))}

    def log_likelihoods(self, data: Data, variables: Variables, selected: jax.Array) -> tuple[jax.Array, None]:
        gains = map(jnp.subtract, self.natural(variables["parameters"]), self.natural(self.null))
        return _scores(data, tuple(jnp.where(selected, gain, 0) for gain in gains)), None

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        """Takes the first statistic for the values, and the last for how much was observed."""
        sums = data.statistics.sums(responsibilities)
        return standard_differences(sums[0], sums[-1], self.unit_variances(tuple(total.sum(0) for total in sums)))

    def unit_variances(self, totals: Sums) -> jax.Array:
        """(p,) variances of one observation, given the statistics' totals. Their means, unless overridden."""
        return jnp.abs(totals[0]) / (totals[-1] + 1e-9)
