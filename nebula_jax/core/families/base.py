"""What inference asks of a likelihood family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from numpyro import distributions as dist

from nebula_jax.core.components import Components
from nebula_jax.core.observations import Observations, Statistics, per_row


class Data(NamedTuple):
    """A modality made ready for inference.

    Attributes:
        baseline: (n,) the part of each log-likelihood that no cluster or parameter changes.
        observed: as in `Observations`.
        components: a start for families with factors.
    """

    statistics: Statistics
    baseline: jax.Array
    observed: jax.Array
    components: Components | None = None

    @property
    def n_features(self) -> int:
        """The modality's p."""
        return jax.eval_shape(self.statistics.sums, (self.observed[:, :1],))[0].shape[1]


def included(data: Sequence[Data]) -> jax.Array:
    """(n,) ones, and zeros for rows that no modality observed. Those are padding, or held out."""
    return jnp.stack([part.observed.max(1) for part in data]).max(0)


class Collapsed(NamedTuple):
    """What groups of samples say once a cluster's own parameters are integrated out, for m groups.

    Attributes:
        evidence: (m, p) log Bayes factors for selection.
        common: (m,) any log marginal likelihood that selection does not change.
        sums: arrays with m rows, which the family will need to draw those parameters.
    """

    evidence: jax.Array
    common: jax.Array
    sums: Any


Variables = dict[str, jax.Array]


class Family(ABC):
    """The likelihood of one modality, with its priors and its null. Subclasses are pytrees.

    Feature j follows a cluster's own parameters where that cluster selects it, and the null elsewhere.
    Arrays are (n, H) over samples and clusters, and (H, p) over clusters and features.
    """

    local_sites: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        """The family with each feature's null, and the priors around it, fitted to all samples.

        Covariates' effects are measured within the (n, G) `groups`, so that they absorb no clusters.
        """

    def anchored(self, observations: Observations) -> Self:
        """The same family, with any choice that only affects rounding made to suit these data."""
        return self

    @abstractmethod
    def statistics(self, rows: Observations) -> tuple[jax.Array, ...]:
        """Functions of dense rows, each (n, p) or (n, 1), in which log-likelihoods are linear."""

    @abstractmethod
    def baseline(self, rows: Observations) -> jax.Array:
        """`Data.baseline` of dense rows."""

    @abstractmethod
    def standardized(self, rows: Observations) -> jax.Array:
        """Dense rows as residuals from the null, of about unit variance and zero where unobserved."""

    def prepare(self, observations: Observations) -> Data:
        """Compute once what every iteration needs."""
        statistics = Statistics.of(Partial(_observed_statistics, self), observations)
        return Data(statistics, per_row(self.baseline, observations), observations.observed)

    @abstractmethod
    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        """Draw the family's NumPyro sites, and return the (n, p) distribution of the values."""

    @abstractmethod
    def guide(self, posterior: Any, selected: jax.Array, assignments: jax.Array) -> None:
        """Draw the same sites from the variational posterior."""

    @abstractmethod
    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, Any]:
        """A first variational posterior. `factorized` asks for q(parameters) q(selected), as published."""

    @abstractmethod
    def update(
        self, data: Data, posterior: Any, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, Any, jax.Array]:
        """Update q(parameters) and any fitted constants. Also returns d ELBO / d selection, (H, p)."""

    @abstractmethod
    def expect(self, data: Data, posterior: Any, selection: jax.Array) -> tuple[Any, jax.Array]:
        """Update any per-sample variables, and return the (n, H) expected log-likelihoods over baseline."""

    @abstractmethod
    def divergence(self, posterior: Any, selection: jax.Array) -> jax.Array:
        """KL from q(parameters) to their prior."""

    @abstractmethod
    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        """(H, p) each cluster's mean minus the cohort's, in standard deviations, less any covariates."""

    @abstractmethod
    def collapse(self, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
        """For Gibbs: the groups in the columns of (n, m) `members`, given the values of the family's sites."""

    @abstractmethod
    def draw_parameters(
        self, data: Data, variables: Variables, sums: Any, members: jax.Array, selected: jax.Array
    ) -> Variables:
        """For Gibbs: `numpyro.sample` the sites that belong to no sample, from their conditionals."""

    @abstractmethod
    def log_likelihoods(self, data: Data, variables: Variables, selected: jax.Array) -> tuple[jax.Array, Any]:
        """For Gibbs: (n, H) values over baseline, without per-sample sites; and what `draw_locals` needs."""

    def draw_locals(self, data: Data, variables: Variables, given: Any, assignments: jax.Array) -> Variables:
        """For Gibbs: `numpyro.sample` any per-sample sites from their conditionals."""
        return {}

    def compact(self, posterior: Any) -> tuple[Self, Any]:
        """Drop the padding that kept shapes fixed during the fit. Not for use under `jit`."""
        return self, posterior


def _observed_statistics(family: Family, rows: Observations) -> tuple[jax.Array, ...]:
    return tuple(statistic * rows.observed for statistic in family.statistics(rows))


def standard_differences(sums: jax.Array, amounts: jax.Array, variances: jax.Array) -> jax.Array:
    """(H, p) each cluster's `sums / amounts` minus that of all, over the root of `variances`."""
    overall = sums.sum(0) / (amounts.sum(0) + 1e-9)
    return (sums - overall * amounts) / (amounts + 1e-9) * jax.lax.rsqrt(jnp.maximum(variances, 1e-30))


def offsets(rows: Observations, slopes: jax.Array | None) -> jax.Array:
    """The (n, p) effect of the covariates, or an (n, 1) zero without any."""
    if slopes is None:
        return jnp.zeros_like(rows.sizes)
    return jnp.matmul(rows.covariates, slopes, precision="highest")
