"""Coordinate-ascent variational Bayes: `init`, then a pure `step` or `run`.

An iteration costs O(n p H + M H) for M graph memberships, and nothing of size n x p x H exists.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import entr
from numpyro import distributions as dist

from nebula_jax.core.families.base import Data, Family, Posterior, included
from nebula_jax.core.ising import entropy, mean_field
from nebula_jax.core.model import Prior, by_modality, scopes
from nebula_jax.core.observations import Observations
from nebula_jax.core.sticks import LogitBeta, Sticks


class Settings(NamedTuple):
    """When to stop.

    Attributes:
        tolerance: a fit has converged once an iteration moves no probability further than this.
        least_gain: it has also converged once an iteration raises the ELBO by less than this.
        max_sweeps: the most sweeps of the Ising prior's mean field in one iteration.
        min_iterations: how many to run before either criterion counts. With one cluster no probability
            moves while factors are learned.
        keep_empty: whether clusters without samples stay so. Otherwise single outliers can open them.
    """

    tolerance: chex.Numeric = 1e-4
    least_gain: chex.Numeric = -jnp.inf
    max_sweeps: chex.Numeric = 100
    min_iterations: chex.Numeric = 4
    keep_empty: chex.Numeric = False


class State(NamedTuple):
    """The variational posterior, with an entry of each tuple for every modality.

    Attributes:
        families: the likelihoods, with any constants that VB fits.
        posteriors: q(parameters), in each family's own form.
        sticks: q(sticks).
        selection: (H, p) probabilities that a cluster selects a feature, the paper's q(gamma).
        responsibilities: (n, H) probabilities that a sample is in a cluster, the paper's q(z).
        iteration: how many iterations have run.
        elbos: (max_iterations,) the bound after each, less the summed `Data.baseline` that would drown
            its changes in float32. Like the model, it leaves out the Ising prior's H log Z.
        change: the largest move of a probability in the last iteration.
    """

    families: tuple[Family, ...]
    posteriors: tuple[Posterior, ...]
    sticks: Sticks
    selection: tuple[jax.Array, ...]
    responsibilities: jax.Array
    iteration: jax.Array
    elbos: jax.Array
    change: jax.Array

    @property
    def last_elbo(self) -> jax.Array:
        """The entry of `elbos` for the latest iteration."""
        return self.elbos[self.iteration - 1]


@partial(jax.jit, static_argnames=("max_iterations", "factorized"))
def init(
    families: Sequence[Family],
    data: Sequence[Data],
    prior: Prior,
    responsibilities: jax.Array,
    max_iterations: int = 1000,
    factorized: bool = True,
) -> State:
    """Start from given responsibilities, with every selection probability at one half.

    Args:
        families: the likelihood of each modality.
        data: each modality, from `Family.prepare`.
        prior: the concentration and the Ising prior.
        responsibilities: (n, H) first probabilities of the clusters. Their width sets the truncation H.
        max_iterations: the length of `State.elbos`, past which `run` does not go.
        factorized: whether q(parameters) is independent of selection, as published. Otherwise it is
            conditional on selection, which gives a tighter bound and makes the selection logit a Bayes factor.

    Returns:
        The state before any iteration.
    """
    dtype = responsibilities.dtype
    n_clusters = responsibilities.shape[1]
    responsibilities = responsibilities * included(data)[:, None]
    started = [family.init(modality, responsibilities, factorized) for family, modality in zip(families, data)]
    return State(
        families=tuple(family for family, _ in started),
        posteriors=tuple(posterior for _, posterior in started),
        sticks=Sticks.given(responsibilities.sum(0), prior.concentration),
        selection=tuple(jnp.full((n_clusters, modality.n_features), 0.5, dtype) for modality in data),
        responsibilities=responsibilities,
        iteration=jnp.zeros((), jnp.int32),
        elbos=jnp.zeros(max_iterations, dtype),
        change=jnp.asarray(jnp.inf, dtype),
    )


def update_sticks(state: State, prior: Prior) -> State:
    """`q(v_h) = Beta(1 + n_h, alpha + sum_{l>h} n_l)`, for expected cluster sizes n.

    Args:
        state: the variational posterior.
        prior: gives the concentration alpha.

    Returns:
        The state with new `sticks`.
    """
    return state._replace(sticks=Sticks.given(state.responsibilities.sum(0), prior.concentration))


def update_parameters(state: State, data: Sequence[Data]) -> tuple[State, tuple[jax.Array, ...]]:
    """`log q(parameters) = E log p(x, parameters | z, selected) + constant`, by each `Family.update`.

    Args:
        state: the variational posterior.
        data: each modality, from `Family.prepare`.

    Returns:
        The state with new `posteriors` and `families`, and each modality's (H, p) evidence for selection.
    """
    modalities = zip(state.families, data, state.posteriors, state.selection)
    updated = [
        family.update(modality, posterior, state.responsibilities, selection)
        for family, modality, posterior, selection in modalities
    ]
    families, posteriors, evidence = zip(*updated)
    return state._replace(families=families, posteriors=posteriors), evidence


def update_selection(state: State, evidence: Sequence[jax.Array], prior: Prior, settings: Settings) -> State:
    """Move toward `logit q_hj = evidence_hj - sparsity_j + sum_k J_jk (2 q_hk - 1)`.

    All modalities move together, since the graph joins them.

    Args:
        state: the variational posterior.
        evidence: (H, p) for each modality, from `update_parameters`.
        prior: gives the Ising prior.
        settings: the mean field stops after `max_sweeps`, or at a tenth of `tolerance`.

    Returns:
        The state with new `selection`.
    """
    selection = mean_field(
        prior.ising,
        evidence=jnp.hstack(evidence),
        selection=jnp.hstack(state.selection),
        max_sweeps=settings.max_sweeps,
        tolerance=settings.tolerance / 10,
    )
    widths = [modality.shape[1] for modality in evidence]
    return state._replace(selection=tuple(by_modality(selection, widths)))


def expected_log_joint(state: State, data: Sequence[Data]) -> tuple[State, jax.Array]:
    """`E log p(x_i, z_i = h)`, whose softmax over h is the update of the responsibilities.

    Args:
        state: the variational posterior.
        data: each modality, from `Family.prepare`. The samples may be new.

    Returns:
        The state with any per-sample variables updated, and the (n, H) expectations less the baselines.
    """
    log_joint = state.sticks.expected_log_weights()[None]
    posteriors = []
    for family, modality, posterior, selection in zip(state.families, data, state.posteriors, state.selection):
        updated, log_likelihoods = family.expect(modality, posterior, selection)
        log_joint = log_joint + log_likelihoods
        posteriors.append(updated)
    return state._replace(posteriors=tuple(posteriors)), log_joint


def _global_terms(state: State, prior: Prior) -> jax.Array:
    """The part of the ELBO that belongs to no sample: minus the KL of selection, parameters and sticks."""
    modalities = zip(state.families, state.posteriors, state.selection)
    parameter_divergence = sum(
        family.divergence(posterior, selection) for family, posterior, selection in modalities
    )
    selection = jnp.hstack(state.selection)
    selection_terms = prior.ising.log_potential(selection).sum() + entropy(selection).sum()
    return selection_terms - parameter_divergence - state.sticks.divergence(prior.concentration)


def elbo(state: State, data: Sequence[Data], prior: Prior) -> jax.Array:
    """The evidence lower bound `E log p(x, latents) - E log q(latents)`: the paper's equation 6.

    Args:
        state: a variational posterior whose parameters have been updated at least once.
        data: each modality, from `Family.prepare`.
        prior: the concentration and the Ising prior.

    Returns:
        The scalar bound, plus the Ising prior's intractable H log Z. Unlike `State.elbos` it has the baselines.
    """
    state, log_joint = expected_log_joint(state, data)
    sample_terms = jnp.sum(state.responsibilities * log_joint + entr(state.responsibilities))
    baselines = sum(modality.baseline.sum() for modality in data)
    return sample_terms + _global_terms(state, prior) + baselines


def _largest_change(old: State, new: State) -> jax.Array:
    """The furthest that a responsibility or a selection probability moved."""
    selection_change = jnp.abs(jnp.hstack(new.selection) - jnp.hstack(old.selection)).max()
    # Selection logits are differences of sums over all samples, so rounding alone keeps them moving this far.
    rounding = 8 * jnp.finfo(selection_change.dtype).eps * new.responsibilities.sum()
    selection_change *= selection_change > rounding
    return jnp.maximum(selection_change, jnp.abs(new.responsibilities - old.responsibilities).max())


def step(state: State, data: Sequence[Data], prior: Prior, settings: Settings) -> State:
    """One iteration of coordinate ascent: sticks, parameters, selection, then responsibilities.

    Args:
        state: the variational posterior.
        data: each modality, from `Family.prepare`.
        prior: the concentration and the Ising prior.
        settings: for the mean field, and `keep_empty`.

    Returns:
        The next state, with its bound recorded in `elbos`.
    """
    new = update_sticks(state, prior)
    new, evidence = update_parameters(new, data)
    new = update_selection(new, evidence, prior, settings)
    new, log_joint = expected_log_joint(new, data)

    stays_empty = jnp.logical_and(settings.keep_empty, state.responsibilities.sum(0) == 0)
    log_joint = jnp.where(stays_empty, -jnp.inf, log_joint)
    counted = included(data)
    new = new._replace(responsibilities=jax.nn.softmax(log_joint) * counted[:, None])

    # At these responsibilities, a sample's expected log joint and entropy add up to a log-sum-exp.
    bound = jnp.sum(jax.nn.logsumexp(log_joint, axis=1) * counted) + _global_terms(new, prior)
    return new._replace(
        iteration=state.iteration + 1,
        elbos=state.elbos.at[state.iteration].set(bound),
        change=_largest_change(state, new),
    )


def converged(state: State, settings: Settings) -> jax.Array:
    """Whether the last iteration met `tolerance` or `least_gain`, with `min_iterations` done.

    Args:
        state: the variational posterior.
        settings: the criteria.

    Returns:
        A boolean scalar.
    """
    gain = state.last_elbo - state.elbos[(state.iteration - 2) % len(state.elbos)]
    small_change = state.change <= settings.tolerance
    small_gain = (state.iteration > 1) & (gain < settings.least_gain)
    return (small_change | small_gain) & (state.iteration >= settings.min_iterations)


def unfinished(state: State, settings: Settings) -> jax.Array:
    """Whether `run` would go on: the state holds no NaN, has not converged and is below its cap.

    Args:
        state: the variational posterior.
        settings: the criteria of convergence.

    Returns:
        A boolean scalar.
    """
    free_of_nan = state.change >= 0
    below_cap = state.iteration < len(state.elbos)
    return free_of_nan & ~converged(state, settings) & below_cap


@jax.jit
def run(state: State, data: Sequence[Data], prior: Prior, settings: Settings, steps: chex.Numeric) -> State:
    """Repeat `step` while the state is `unfinished`. Several short runs equal one long run.

    Args:
        state: from `init`, or from an earlier run.
        data: each modality, from `Family.prepare`.
        prior: the concentration and the Ising prior.
        settings: when to stop.
        steps: the most iterations to add. It is traced, so a new number compiles nothing.

    Returns:
        The state after the last iteration.
    """
    last_iteration = state.iteration + steps
    return jax.lax.while_loop(
        lambda state: unfinished(state, settings) & (state.iteration < last_iteration),
        lambda state: step(state, data, prior, settings),
        state,
    )


@partial(jax.jit, static_argnames=("max_iterations", "factorized"))
def fit(
    families: Sequence[Family],
    observations: Sequence[Observations],
    prior: Prior,
    responsibilities: jax.Array,
    settings: Settings = Settings(),  # noqa: B008
    max_iterations: int = 1000,
    factorized: bool = True,
) -> State:
    """A whole fit: `Family.prepare`, `init` and `run`. Every array can be vmapped over.

    Rows that no modality observed are left out, so folds of any size share one compiled program.

    Args:
        families: the likelihood of each modality. Nulls are used as they are; see `Family.fit_null`.
        observations: the data of each modality.
        prior: the concentration and the Ising prior.
        responsibilities: (n, H) first probabilities of the clusters. Their width sets the truncation H.
        settings: when to stop.
        max_iterations: the most iterations to run.
        factorized: whether q(parameters) is independent of selection, as published. See `init`.

    Returns:
        The last state, at a local maximum of the ELBO if it has `converged`.

    Examples:
        Two groups that differ in all eight features, from a start that misplaces two samples:

        >>> import jax
        >>> import jax.numpy as jnp
        >>> from nebula_jax.core import Bernoulli, Ising, Observations, Prior, vb
        >>> labels = jnp.arange(12) // 6
        >>> rows = Observations.complete(jnp.tile(labels[:, None], 8))
        >>> prior = Prior(concentration=1.0, ising=Ising.independent(jnp.ones(8)))
        >>> start = jax.nn.one_hot(jnp.roll(labels, 1), 2)
        >>> state = vb.fit([Bernoulli()], [rows], prior, start)
        >>> state.responsibilities.argmax(1).tolist()
        [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    """
    data = [family.prepare(rows) for family, rows in zip(families, observations)]
    first = init(families, data, prior, responsibilities, max_iterations, factorized)
    return run(first, data, prior, settings, max_iterations)


class Outcome(NamedTuple):
    """What `sweep` keeps of its m fits.

    Attributes:
        labels: (m, n) each sample's most probable cluster.
        elbo: (m,) the `State.last_elbo`.
        iterations: (m,) how many iterations ran.
        converged: (m,) whether the fit converged.
    """

    labels: jax.Array
    elbo: jax.Array
    iterations: jax.Array
    converged: jax.Array


@partial(jax.jit, static_argnames="batch_size")
def sweep(
    state: State, data: Sequence[Data], priors: Prior, settings: Settings, batch_size: int | None = None
) -> Outcome:
    """Run one first state to its end under each of m priors.

    Args:
        state: where every fit starts.
        data: each modality, from `Family.prepare`.
        priors: with (m,) concentrations, (m, P) sparsities and (m, S) couplings. The graph is shared.
        settings: when to stop.
        batch_size: how many fits to vectorise at a time. By default they go one by one.

    Returns:
        The m outcomes, stacked along a first axis.
    """

    def fit_one(hyperparameters: tuple[jax.Array, jax.Array, jax.Array]) -> Outcome:
        concentration, sparsity, couplings = hyperparameters
        prior = Prior(concentration, priors.ising._replace(sparsity=sparsity, couplings=couplings))
        end = run(state, data, prior, settings, len(state.elbos))
        return Outcome(end.responsibilities.argmax(1), end.last_elbo, end.iteration, converged(end, settings))

    hyperparameters = (priors.concentration, priors.ising.sparsity, priors.ising.couplings)
    return jax.lax.map(fit_one, hyperparameters, batch_size=batch_size)


def guide(state: State, names: Sequence[str] | None = None) -> None:
    """The variational posterior as a NumPyro guide for `model(state.families, ...)`.

    Args:
        state: a fit, after `compact`.
        names: of the modalities, as given to `model`. By default their positions.
    """
    numpyro.sample("sticks", LogitBeta(*state.sticks).to_event(1))
    assignments = numpyro.sample("assignments", dist.Categorical(probs=state.responsibilities).to_event(1))
    selected = numpyro.sample("selected", dist.Bernoulli(probs=jnp.hstack(state.selection)).to_event(2))

    widths = [selection.shape[1] for selection in state.selection]
    modalities = zip(scopes(len(widths), names), state.families, state.posteriors, by_modality(selected, widths))
    for scope, family, posterior, modality_selected in modalities:
        with scope:
            family.guide(posterior, modality_selected, assignments)


def compact(state: State) -> State:
    """Drop unused factors. Shapes then depend on values, so this is not for use under `jit`.

    Args:
        state: a fit.

    Returns:
        The same posterior, as `guide`, `model` and `gibbs.init` expect it.
    """
    compacted = [family.compact(posterior) for family, posterior in zip(state.families, state.posteriors)]
    families, posteriors = zip(*compacted)
    return state._replace(families=families, posteriors=posteriors)


def without_samples(state: State) -> State:
    """Drop what belongs to the training samples, which is most of a large fit.

    Args:
        state: a fit.

    Returns:
        A state that `expected_log_joint` takes, for any samples. `guide` and `run` do not.
    """
    posteriors = (family.without_samples(posterior) for family, posterior in zip(state.families, state.posteriors))
    return state._replace(posteriors=tuple(posteriors), responsibilities=state.responsibilities[:0].copy())
