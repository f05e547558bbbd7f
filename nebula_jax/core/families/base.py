"""What inference asks of a likelihood family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from numpyro import distributions as dist

from nebula_jax.core.components import Components
from nebula_jax.core.observations import Observations, Statistics, per_row

# The values of a family's NumPyro sites, by name.
type Variables = dict[str, jax.Array]
# Pytrees whose form each family chooses. Inference only hands them back to it.
type Posterior = Any
type GroupSums = Any
type LocalConditionals = Any

_DEFAULT_COMPONENTS = 20


class GapPatterns(NamedTuple):
    """The (m, p) `masks` of what samples have observed, and the (n,) `numbers` of each sample's among them."""

    masks: jax.Array
    numbers: jax.Array


class Data(NamedTuple):
    """A modality made ready for inference, by `Family.prepare`.

    Attributes:
        statistics: the family's sufficient statistics, zero where nothing was observed.
        baseline: (n,) the part of each log-likelihood that no cluster or parameter changes.
        observed: (n, 1) or (n, p) ones and zeros, as in `Observations`.
        components: the leading principal components, from which families with factors start. Without
            them, such a family computes its own.
        features: (p,) ones, and zeros for columns that only pad. By default none does.
        patterns: the distinct rows of an (n, p) `observed`. They spare time and memory, and change nothing.
    """

    statistics: Statistics
    baseline: jax.Array
    observed: jax.Array
    components: Components | None = None
    features: jax.Array | None = None
    patterns: GapPatterns | None = None

    @property
    def n_features(self) -> int:
        """The modality's p."""
        (sums,) = jax.eval_shape(self.statistics.sums, (self.observed[:, :1],))
        return sums.shape[1]

    @property
    def n_values(self) -> jax.Array:
        """(n,) how many features each sample has."""
        if self.observed.shape[1] > 1:
            return self.observed.sum(1)
        return self.observed[:, 0] * (self.n_features if self.features is None else self.features.sum())


def included(data: Sequence[Data]) -> jax.Array:
    """(n,) ones, and zeros for rows that no modality observed. Those are padding, or held out."""
    return jnp.stack([modality.observed.max(1) for modality in data]).max(0)


class Collapsed(NamedTuple):
    """The marginal likelihoods of m groups of samples, each taken as a cluster with its parameters integrated out.

    Attributes:
        evidence: (m, p) log Bayes factors for selection.
        common: (m,) any log marginal likelihood that selection does not change.
        sums: arrays with m rows, which the family will need to draw those parameters.
    """

    evidence: jax.Array
    common: jax.Array
    sums: GroupSums


class Family(ABC):
    """The likelihood of one modality, with its priors and its null. Subclasses are pytrees.

    Feature j follows a cluster's own parameters where that cluster selects it, and the null elsewhere:
    the paper's equation 2. To add a family without per-sample latent variables, subclass `Conjugate`.

    Attributes:
        local_sites: the names of the sites that have a value for each sample.
        has_factors: whether features covary within a cluster, through latent factors. Such a family starts
            from `Data.components`, and its `statistics` are its `standardized` rows and their squares.
    """

    local_sites: ClassVar[tuple[str, ...]] = ()
    has_factors: ClassVar[bool] = False

    @property
    def likelihood_name(self) -> str:
        """The name that the likelihood goes by in options and messages. By default that of the class."""
        return type(self).__name__

    @property
    def n_components(self) -> int:
        """How many leading principal components the family's start and the search's proposals use."""
        return _DEFAULT_COMPONENTS

    @property
    def spreads(self) -> chex.Numeric:
        """The null's standard deviations, if features share a unit: the most variable count most in the search."""
        return 1.0

    def sized_for(self, data: Data) -> Self:
        """Shrink any fixed shapes to what these data could need. Not for use under `jit`.

        Args:
            data: the modality, with its `components` if the family `has_factors`.

        Returns:
            The family to fit. By default this one.
        """
        return self

    @abstractmethod
    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        """Fit each feature's null to all samples, and centre the priors on it.

        Args:
            observations: the modality.
            groups: (n, G) indicators of groups within which the covariates' effects are measured, so that
                they absorb no clusters. One column of ones pools all samples.

        Returns:
            The family with a null for each of the p features.
        """

    def anchored(self, observations: Observations) -> Self:
        """Make any choice that only affects rounding suit these data. The model stays the same.

        Args:
            observations: the modality.

        Returns:
            An equivalent family. By default this one.
        """
        return self

    @abstractmethod
    def statistics(self, rows: Observations) -> tuple[jax.Array, ...]:
        """The sufficient statistics, in which log-likelihoods are linear.

        Args:
            rows: dense observations.

        Returns:
            Arrays that are (n, p), or (n, 1) if the same for all features. The first must be (n, p).
        """

    @abstractmethod
    def baseline(self, rows: Observations) -> jax.Array:
        """The part of each sample's log-likelihood that no cluster or parameter changes.

        Args:
            rows: dense observations.

        Returns:
            (n,) the values of `Data.baseline`.
        """

    @abstractmethod
    def standardized(self, rows: Observations) -> jax.Array:
        """Pearson residuals from the null, `(x - mean) / standard deviation`.

        Args:
            rows: dense observations.

        Returns:
            (n, p) residuals, zero where unobserved. A feature of C > 2 categories gives C columns.
        """

    def prepare(self, observations: Observations, features: jax.Array | None = None) -> Data:
        """Compute once what every iteration needs.

        Args:
            observations: the modality, dense or sparse.
            features: (p,) ones, and zeros for columns of zeros that only pad. The prior must never select those.

        Returns:
            Its statistics and baseline.
        """
        statistics = Statistics.of(Partial(_observed_statistics, self), observations)
        baseline = per_row(lambda rows: self.baseline(among(rows, features)), observations)
        return Data(statistics, baseline, observations.observed, features=features)

    @abstractmethod
    def model(self, rows: Observations, selected: jax.Array, assignments: jax.Array) -> dist.Distribution:
        """Draw the family's NumPyro sites from their priors.

        Args:
            rows: dense observations, for their covariates and size factors.
            selected: (H, p) indicators.
            assignments: (n,) clusters.

        Returns:
            The distribution of the (n, p) values given those sites.
        """

    @abstractmethod
    def guide(self, posterior: Posterior, selected: jax.Array, assignments: jax.Array) -> None:
        """Draw the sites of `model` from the variational posterior.

        Args:
            posterior: after `compact`.
            selected: (H, p) indicators.
            assignments: (n,) clusters.
        """

    @abstractmethod
    def init(self, data: Data, responsibilities: jax.Array, factorized: bool) -> tuple[Self, Posterior]:
        """For VB: start the posterior, in the shapes and dtypes that `update` keeps.

        Args:
            data: from `prepare`.
            responsibilities: (n, H) first probabilities of the clusters.
            factorized: asks for `q(parameters) q(selected)`, as published, and not
                `q(parameters | selected) q(selected)`.

        Returns:
            The family with first values of any constants that VB fits, and a first posterior.
        """

    @abstractmethod
    def update(
        self, data: Data, posterior: Posterior, responsibilities: jax.Array, selection: jax.Array
    ) -> tuple[Self, Posterior, jax.Array]:
        """For VB: raise the ELBO over q(parameters) and any fitted constants.

        Args:
            data: from `prepare`.
            posterior: the current one.
            responsibilities: (n, H) probabilities of the clusters.
            selection: (H, p) probabilities of selection.

        Returns:
            The family, the posterior, and the (H, p) evidence for selection. That is the derivative, with
            respect to `selection`, of the expected log-likelihood less `divergence`.
        """

    @abstractmethod
    def expect(self, data: Data, posterior: Posterior, selection: jax.Array) -> tuple[Posterior, jax.Array]:
        """For VB: `E log p(x_i | z_i = h)`, after updating q of any per-sample variables.

        Args:
            data: from `prepare`. The samples may be new.
            posterior: from `update`.
            selection: (H, p) probabilities of selection.

        Returns:
            The posterior, and the (n, H) expected log-likelihoods less the baseline.
        """

    def misfits(
        self, data: Data, posterior: Posterior, log_likelihoods: jax.Array, labels: jax.Array, learned: bool
    ) -> jax.Array:
        """How ill each sample fits its cluster, by one or more measures that are about Gaussian among members.

        Args:
            data: from `prepare`.
            posterior: from `expect` on these data.
            log_likelihoods: (n, H) from the same.
            labels: (n,) the samples' clusters.
            learned: whether the posterior was fitted to these samples, and so flatters them.

        Returns:
            (n, S) measures. By default one: minus the log-likelihood per observed value.
        """
        own = jnp.take_along_axis(log_likelihoods, labels[:, None], 1)
        return -(own + data.baseline[:, None]) / jnp.maximum(data.n_values, 1)[:, None]

    @abstractmethod
    def divergence(self, posterior: Posterior, selection: jax.Array) -> jax.Array:
        """For VB: `KL(q(parameters) || p(parameters))`, averaged over selection if q depends on it.

        Args:
            posterior: from `update`.
            selection: (H, p) probabilities of selection.

        Returns:
            A scalar, summed over clusters and features.
        """

    @abstractmethod
    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        """Effect sizes, `(cluster's mean - cohort's mean) / standard deviation`, less any covariates.

        Args:
            data: from `prepare`.
            responsibilities: (n, H) probabilities of the clusters.

        Returns:
            (H, p) signed effects.
        """

    @abstractmethod
    def collapse(self, data: Data, variables: Variables, members: jax.Array) -> Collapsed:
        """For Gibbs: `log p(x of a group | selected)`, with a cluster's own parameters integrated out.

        Args:
            data: from `prepare`.
            variables: the current values of the family's sites.
            members: (n, m) indicators of m groups, which may overlap.

        Returns:
            The groups' marginal likelihoods, and their sums for `draw_parameters`.
        """

    @abstractmethod
    def draw_parameters(
        self, data: Data, variables: Variables, sums: GroupSums, members: jax.Array, selected: jax.Array
    ) -> Variables:
        """For Gibbs: `numpyro.sample` from `p(parameters | x, z, selected)` and any per-sample sites.

        Args:
            data: from `prepare`.
            variables: the current values of the family's sites.
            sums: the `Collapsed.sums` of the H clusters.
            members: (n, H) indicators of the clusters.
            selected: (H, p) indicators.

        Returns:
            New values of the sites that belong to no sample.
        """

    @abstractmethod
    def log_likelihoods(
        self, data: Data, variables: Variables, selected: jax.Array
    ) -> tuple[jax.Array, LocalConditionals]:
        """For Gibbs: `log p(x_i | z_i = h, parameters, selected)`, with per-sample sites integrated out.

        Args:
            data: from `prepare`. The samples may be new.
            variables: from `draw_parameters`.
            selected: (H, p) indicators.

        Returns:
            (n, H) log-likelihoods less the baseline, and what `draw_locals` needs.
        """

    def draw_locals(
        self, data: Data, variables: Variables, given: LocalConditionals, assignments: jax.Array
    ) -> Variables:
        """For Gibbs: `numpyro.sample` from `p(per-sample sites | x, z, parameters, selected)`.

        Args:
            data: from `prepare`.
            variables: from `draw_parameters`.
            given: the second result of `log_likelihoods`.
            assignments: (n,) clusters.

        Returns:
            New values of the `local_sites`. By default there are none.
        """
        return {}

    def compact(self, posterior: Posterior) -> tuple[Self, Posterior]:
        """Drop the padding that kept shapes fixed during the fit. Not for use under `jit`.

        Args:
            posterior: a fitted one.

        Returns:
            The family and the posterior, without padding.
        """
        return self, posterior

    def cropped(self, posterior: Posterior, n: int, p: int) -> tuple[Self, Posterior]:
        """Drop rows and columns that only pad. Estimators add those for the built-in families alone.

        Args:
            posterior: a fitted one.
            n: how many samples to keep.
            p: how many features to keep.

        Returns:
            The family and the posterior of the first n samples and p features.
        """
        raise NotImplementedError

    def without_samples(self, posterior: Posterior) -> Posterior:
        """Drop what belongs to the training samples. `expect` computes it again.

        Args:
            posterior: a fitted one.

        Returns:
            A posterior that serves for prediction. By default the same.
        """
        return posterior


def among(rows: Observations, features: jax.Array | None) -> Observations:
    """Dense rows in which nothing is observed of the columns that only pad."""
    return rows if features is None else rows._replace(observed=rows.observed * features)


def _observed_statistics(family: Family, rows: Observations) -> tuple[jax.Array, ...]:
    return tuple(statistic * rows.observed for statistic in family.statistics(rows))


def standard_differences(sums: jax.Array, amounts: jax.Array, variances: jax.Array) -> jax.Array:
    """(H, p) each cluster's mean `sums / amounts` minus that of all, over the root of the (p,) `variances`."""
    overall_means = sums.sum(0) / (amounts.sum(0) + 1e-9)
    differences = (sums - overall_means * amounts) / (amounts + 1e-9)
    return differences * jax.lax.rsqrt(jnp.maximum(variances, 1e-30))


def offsets(rows: Observations, slopes: jax.Array | None) -> jax.Array:
    """The (n, p) effect of the covariates, or an (n, 1) zero without any."""
    if slopes is None:
        return jnp.zeros_like(rows.sizes)
    return jnp.matmul(rows.covariates, slopes, precision="highest")
