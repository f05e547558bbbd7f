"""Coordinate-ascent variational Bayes: `init`, then a pure `step` or `run`.

An iteration costs O(n p H + M H) for M graph memberships, and nothing of size n x p x H exists.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import entr
from numpyro import distributions as dist

from nebula_jax.core.families.base import Data, Family, included
from nebula_jax.core.ising import entropy, mean_field
from nebula_jax.core.model import Prior, by_modality, scopes
from nebula_jax.core.observations import Observations
from nebula_jax.core.sticks import LogitBeta, Sticks


class Settings(NamedTuple):
    """When to stop.

    Attributes:
        tolerance: a fit has converged once an iteration moves no probability further than this.
        least_gain: or once an iteration raises the ELBO by less than this.
        max_sweeps: of the Ising prior's mean field in one iteration.
        min_iterations: before either counts. With one cluster no probability moves while factors are learned.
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
        families: with any constants that VB fits.
        selection: (H, p) probabilities that a cluster selects a feature.
        responsibilities: (n, H) probabilities that a sample is in a cluster.
        iteration: how many iterations have run.
        elbos: (max_iterations,) the bound after each, less the summed `Data.baseline` that would drown
            its changes in float32. Like the model, it leaves out the Ising prior's H log Z.
        change: the largest move of a probability in the last iteration.
    """

    families: tuple[Family, ...]
    posteriors: tuple[Any, ...]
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
    """Start from (n, H) responsibilities, with every selection probability at one half.

    With `factorized`, q(parameters) is independent of selection, as published. Otherwise it is
    conditional on selection, which gives a tighter bound and makes the selection logit a Bayes factor.
    """
    dtype, responsibilities = responsibilities.dtype, responsibilities * included(data)[:, None]
    started = [family.init(part, responsibilities, factorized) for family, part in zip(families, data)]
    return State(
        families=tuple(family for family, _ in started),
        posteriors=tuple(posterior for _, posterior in started),
        sticks=Sticks.given(responsibilities.sum(0), prior.concentration),
        selection=tuple(jnp.full((responsibilities.shape[1], part.n_features), 0.5, dtype) for part in data),
        responsibilities=responsibilities,
        iteration=jnp.zeros((), jnp.int32),
        elbos=jnp.zeros(max_iterations, dtype),
        change=jnp.asarray(jnp.inf, dtype),
    )


def update_sticks(state: State, prior: Prior) -> State:
    """q(sticks) given the responsibilities."""
    return state._replace(sticks=Sticks.given(state.responsibilities.sum(0), prior.concentration))


def update_parameters(state: State, data: Sequence[Data]) -> tuple[State, tuple[jax.Array, ...]]:
    """q(parameters) of every modality. Also each one's (H, p) evidence for selection."""
    families, posteriors, evidence = zip(
        *(
            family.update(part, posterior, state.responsibilities, selection)
            for family, part, posterior, selection in zip(state.families, data, state.posteriors, state.selection)
        )
    )
    return state._replace(families=families, posteriors=posteriors), evidence


def update_selection(state: State, evidence: Sequence[jax.Array], prior: Prior, settings: Settings) -> State:
    """q(selected) of all modalities together, since the graph joins them."""
    joined = jnp.hstack(evidence), jnp.hstack(state.selection)
    selection = mean_field(prior.ising, *joined, settings.max_sweeps, settings.tolerance / 10)
    return state._replace(selection=tuple(by_modality(selection, [part.shape[1] for part in evidence])))


def expected_log_joint(state: State, data: Sequence[Data]) -> tuple[State, jax.Array]:
    """(n, H) E log p(sample, cluster), less the baselines. The data may be new samples."""
    posteriors, log_likelihoods = zip(
        *(
            family.expect(part, posterior, selection)
            for family, part, posterior, selection in zip(state.families, data, state.posteriors, state.selection)
        )
    )
    return state._replace(posteriors=posteriors), sum(log_likelihoods, state.sticks.expected_log_weights()[None])


def _shared_terms(state: State, prior: Prior) -> jax.Array:
    """The part of the ELBO that belongs to no sample."""
    selection = jnp.hstack(state.selection)
    parts = zip(state.families, state.posteriors, state.selection)
    divergence = sum(family.divergence(posterior, part) for family, posterior, part in parts)
    selected = prior.ising.log_potential(selection).sum() + entropy(selection).sum()
    return selected - divergence - state.sticks.divergence(prior.concentration)


def elbo(state: State, data: Sequence[Data], prior: Prior) -> jax.Array:
    """The whole evidence lower bound of a state that has been updated at least once, plus H log Z."""
    state, log_joint = expected_log_joint(state, data)
    samples = jnp.sum(state.responsibilities * log_joint + entr(state.responsibilities))
    return samples + _shared_terms(state, prior) + sum(part.baseline.sum() for part in data)


def step(state: State, data: Sequence[Data], prior: Prior, settings: Settings) -> State:
    """One iteration: sticks, parameters, selection, then responsibilities."""
    new, evidence = update_parameters(update_sticks(state, prior), data)
    new, log_joint = expected_log_joint(update_selection(new, evidence, prior, settings), data)
    closed = jnp.logical_and(settings.keep_empty, state.responsibilities.sum(0) == 0)
    log_joint = jnp.where(closed, -jnp.inf, log_joint)
    responsibilities = jax.nn.softmax(log_joint) * included(data)[:, None]
    bound = jnp.sum(jax.nn.logsumexp(log_joint, axis=1) * included(data)) + _shared_terms(new, prior)
    moved = jnp.abs(jnp.hstack(new.selection) - jnp.hstack(state.selection)).max()
    # Selection logits are differences of sums over all samples, so rounding alone keeps them moving this far.
    moved *= moved > 8 * jnp.finfo(moved.dtype).eps * len(responsibilities)
    return new._replace(
        responsibilities=responsibilities,
        iteration=state.iteration + 1,
        elbos=state.elbos.at[state.iteration].set(bound),
        change=jnp.maximum(moved, jnp.abs(responsibilities - state.responsibilities).max()),
    )


def converged(state: State, settings: Settings) -> jax.Array:
    """Whether the last iteration met either criterion of `settings`."""
    gain = state.last_elbo - state.elbos[state.iteration - 2]
    met = (state.change <= settings.tolerance) | ((state.iteration > 1) & (gain < settings.least_gain))
    return met & (state.iteration >= settings.min_iterations)


def unfinished(state: State, settings: Settings) -> jax.Array:
    """Whether `run` would go on: the state holds no NaN, has not converged and is below its cap."""
    return (state.change >= 0) & ~converged(state, settings) & (state.iteration < len(state.elbos))


@jax.jit
def run(state: State, data: Sequence[Data], prior: Prior, settings: Settings, steps: chex.Numeric) -> State:
    """Up to `steps` more iterations. Several short runs equal one long run."""
    last = state.iteration + steps
    return jax.lax.while_loop(
        lambda state: unfinished(state, settings) & (state.iteration < last),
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
    """A whole fit from (n, H) responsibilities. Every array can be vmapped over.

    Rows that no modality observed are left out, so folds of any size share one compiled program.
    """
    data = [family.prepare(rows) for family, rows in zip(families, observations)]
    first = init(families, data, prior, responsibilities, max_iterations, factorized)
    return run(first, data, prior, settings, max_iterations)


class Outcome(NamedTuple):
    """What a sweep keeps of each fit: the (n,) most probable clusters and how the run ended."""

    labels: jax.Array
    elbo: jax.Array
    iterations: jax.Array
    converged: jax.Array


@partial(jax.jit, static_argnames="batch_size")
def sweep(
    state: State, data: Sequence[Data], priors: Prior, settings: Settings, batch_size: int | None = None
) -> Outcome:
    """Run one first state to its end under many priors, `batch_size` at a time or else one by one.

    `priors` stacks the concentrations, sparsities and couplings along a first axis; the graph is shared.
    """

    def fit(varied: tuple[jax.Array, ...]) -> Outcome:
        prior = Prior(varied[0], priors.ising._replace(sparsity=varied[1], couplings=varied[2]))
        end = run(state, data, prior, settings, len(state.elbos))
        return Outcome(end.responsibilities.argmax(1), end.last_elbo, end.iteration, converged(end, settings))

    return jax.lax.map(
        fit, (priors.concentration, priors.ising.sparsity, priors.ising.couplings), batch_size=batch_size
    )


def guide(state: State, names: Sequence[str] | None = None) -> None:
    """The variational posterior as a NumPyro guide for `model(state.families, ...)`."""
    numpyro.sample("sticks", LogitBeta(*state.sticks).to_event(1))
    assignments = numpyro.sample("assignments", dist.Categorical(probs=state.responsibilities).to_event(1))
    selected = numpyro.sample("selected", dist.Bernoulli(probs=jnp.hstack(state.selection)).to_event(2))
    parts = by_modality(selected, [part.shape[1] for part in state.selection])
    for scope, family, posterior, part in zip(scopes(len(parts), names), state.families, state.posteriors, parts):
        with scope:
            family.guide(posterior, part, assignments)


def compact(state: State) -> State:
    """The state without unused factors, as `guide` and `model` expect it. Not for use under `jit`."""
    families, posteriors = zip(*(family.compact(part) for family, part in zip(state.families, state.posteriors)))
    return state._replace(families=families, posteriors=posteriors)
