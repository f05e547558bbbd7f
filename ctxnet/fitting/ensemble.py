"""The one training procedure, for our networks and for anyone's loss: search, choose members, train them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import NamedTuple

import chex
import jax
import numpy as np
import optax
import pandas as pd
from flax import linen as nn

from ctxnet import core
from ctxnet.cohort.errors import DivergenceError
from ctxnet.cohort.jobs.checkpoints import describe_program
from ctxnet.cohort.jobs.devices import SAMPLES, along, shard
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.programs import bucket, program
from ctxnet.cohort.statistics.splits import Fold
from ctxnet.core.model import Parameters
from ctxnet.fitting.candidates import Candidate, RidgeUnits
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.fitting.members import Ensemble, Member
from ctxnet.fitting.padding import Padding
from ctxnet.fitting.resampling import member_fold, padded_splits, search_folds
from ctxnet.fitting.stacking import Trial, choose_members
from ctxnet.statistics.cohort import Cohort

# Progress, checkpoints and Ctrl-C happen between chunks of steps. Quick chunks are made longer.
_STEPS_PER_CHUNK = 1000
_SECONDS_PER_CHUNK = 1.0
_EPOCHS_OF_HISTORY = 1024  # more than any default fit has, so that all share programs


@dataclass(frozen=True)
class Recipe:
    """The user's settings for training. `TrainingSettings` describes them."""

    encoder: Callable[[int], nn.Module]
    n_archetypes: int | None
    l1: float
    n_bootstraps: int
    optimizer: Callable[[chex.Numeric], optax.GradientTransformation]
    learning_rate: float
    batch_size: int
    max_epochs: int | None
    patience: int | None
    validation_fraction: float


class Problem(NamedTuple):
    """A loss, its data, and the candidates for fitting it.

    Attributes:
        searches: whether validation rows choose among the candidates. Otherwise there is just one.
        units: of the candidates' ridges, or `None` to train without their penalties and without a base.
        steps: about how many steps each fit gets.
        n_averaged: how many fits a search chooses. Bootstraps take turns among those.
        origin: what a candidate starts from and shrinks toward, given the rows that it may look at.
        empty_loss: the mean loss of a model that explains nothing, if that is known.
        from_rows: the problem in the same shapes, as these rows alone would pose it, if rows have any say.
    """

    loss: core.SampleModel
    samples: core.Samples
    candidates: Sequence[Candidate]
    searches: bool
    units: RidgeUnits | None
    steps: int
    n_averaged: int
    origin: Callable[[Candidate, np.ndarray], Parameters | None] = lambda candidate, rows: None
    empty_loss: float = np.inf
    from_rows: Callable[[np.ndarray], Problem] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Job:
    """One fit. Jobs with equal trainers share a compiled program."""

    trainer: core.Trainer = field(metadata={"static": True})
    key: np.ndarray
    split: core.Split
    settings: core.Settings


class _Trained(NamedTuple):
    """Finished jobs, and their samples. All are padded."""

    members: list[Member]
    states: list[core.TrainState]
    samples: core.Samples


def fit_ensemble(
    problem: Problem, cohort: Cohort, recipe: Recipe, rng: np.random.Generator, execution: Execution
) -> Ensemble:
    """Stages 4 and 5 of docs/networks-model.md."""
    resampled = recipe.n_bootstraps > 1
    n_members = problem.n_averaged if problem.searches and not resampled else recipe.n_bootstraps
    held_out = None if recipe.patience is None else recipe.validation_fraction
    folds = [member_fold(cohort.groups, held_out, resampled, rng) for _ in range(n_members)]
    if problem.searches:
        folds += search_folds(cohort.groups, recipe.validation_fraction, rng)
    splits = padded_splits(folds, cohort.weights)
    member_splits, search_splits = splits[:n_members], splits[n_members:]

    n_train_rows = max(len(fold.train) for fold in folds)
    n_epochs = _n_epochs(len(cohort.groups), problem.steps, recipe)
    padding = _padding(problem, recipe)

    def train(own: Problem, fits: list[tuple[Candidate, core.Split]]) -> _Trained:
        samples = padding.samples(own.samples)
        on_devices = shard(samples, execution.mesh, SAMPLES)
        models = [_model(own, recipe, candidate, padding) for candidate, _ in fits]
        penalties = [_penalties(own, cohort, recipe, *fit) for fit in fits]
        jobs = [
            _job(*padding.objective(model, given), recipe, split, n_epochs, n_train_rows, rng)
            for model, given, (_, split) in zip(models, penalties, fits)
        ]
        drawn = execution.runner.map_singly(_start, jobs, on_devices)
        states = [padding.first_state(state, candidate) for state, (candidate, _) in zip(drawn, fits)]
        name = [repr(candidate) for candidate, _ in fits]
        states = _train(jobs, states, on_devices, execution, name, premise=own.samples)
        members = [
            Member.of(model, given.origin, state.kept_params)
            for model, given, state in zip(models, penalties, states)
        ]
        return _Trained(members, states, samples)

    def compare(fold: Fold, split: core.Split) -> tuple[Trial, list[core.TrainState]]:
        """Screened on the validation rows too, features of pure noise would predict those."""
        own = problem if problem.from_rows is None else problem.from_rows(fold.train)
        candidates, states, samples = train(own, list(product(problem.candidates, [split])))
        return Trial.of(candidates, samples, split.validation), states

    chosen, search = np.zeros(n_members, int), None
    if problem.searches:
        trials, by_fold = zip(*map(compare, folds[n_members:], search_splits))
        chosen, losses = _choose(trials, by_fold, problem.n_averaged)
        chosen = np.resize(chosen, n_members)
        search = pd.DataFrame(map(asdict, problem.candidates))
        search = search.assign(validation_loss=losses, members=np.bincount(chosen, minlength=len(search)))

    fits = [(problem.candidates[number], split) for number, split in zip(chosen, member_splits)]
    members, states, _ = train(problem, fits)
    members = [padding.cropped(member, candidate.n_archetypes) for member, (candidate, _) in zip(members, fits)]
    for state in states:
        _check_converged(state, problem.empty_loss)
    return Ensemble.of(members, _history(states, validated=held_out is not None), search)


def _n_epochs(n: int, steps: int, recipe: Recipe) -> int:
    """About so many steps. A large cohort gets 3 epochs while that stays within 3 times as many."""
    if recipe.max_epochs:
        return recipe.max_epochs
    n_batches = math.ceil(n / recipe.batch_size)
    fewest = min(3, math.ceil(3 * steps / n_batches))
    return max(fewest, round(steps / n_batches))


def _effective_size(cohort: Cohort, rows: np.ndarray) -> float:
    """Kish's effective number of independent groups among these rows."""
    distinct = np.unique(rows)
    weights = np.bincount(cohort.groups[distinct], cohort.weights[distinct])
    return weights.sum() ** 2 / (weights @ weights)


def _padding(problem: Problem, recipe: Recipe) -> Padding:
    """Nothing is known of what zeros would do to another encoder or optimizer."""
    is_plain = recipe.encoder is core.LinearEncoder and recipe.optimizer is optax.adam
    if not (is_plain and isinstance(problem.samples.context, np.ndarray)):
        return Padding()
    counts = None if problem.units is None else [candidate.n_archetypes for candidate in problem.candidates]
    return Padding.for_linear_encoder(problem.loss, problem.samples, counts)


def _model(problem: Problem, recipe: Recipe, candidate: Candidate, padding: Padding) -> core.Contextualized:
    encoder = recipe.encoder(room) if (room := padding.room(candidate)) else None
    has_base = problem.units is not None or encoder is None
    return core.Contextualized(problem.loss, encoder, candidate.convex, has_base)


def _penalties(
    problem: Problem, cohort: Cohort, recipe: Recipe, candidate: Candidate, split: core.Split
) -> core.Penalties:
    rows = np.asarray(split.train.numbers)[np.asarray(split.train.weights) > 0]
    penalties = core.Penalties()
    if problem.units is not None:
        penalties = candidate.penalties(_effective_size(cohort, rows), problem.units)
    penalties = penalties._replace(l1=recipe.l1 or None, origin=problem.origin(candidate, rows))
    return jax.tree.map(lambda number: np.asarray(number, np.float32), penalties)


def _job(
    objective: core.Objective,
    penalties: chex.ArrayTree,
    recipe: Recipe,
    split: core.Split,
    n_epochs: int,
    n_train_rows: int,
    rng: np.random.Generator,
) -> _Job:
    stops_early = recipe.patience is not None
    trainer = core.Trainer(
        objective,
        recipe.batch_size,
        bucket(n_epochs, _EPOCHS_OF_HISTORY),
        recipe.optimizer,
        early_stopping=stops_early,
        cosine_decay=not stops_early,
    )
    counts = map(np.int32, (recipe.patience or 0, n_epochs, n_train_rows))
    settings = core.Settings(penalties, np.float32(recipe.learning_rate), *counts)
    return _Job(trainer, rng.integers(2**32, size=2, dtype=np.uint32), split, settings)


@program(runs_briefly=True)
def _start(job: _Job, samples: core.Samples) -> core.TrainState:
    return core.init(job.trainer, job.key, samples, job.split, job.settings)


@program()
def _advance(running: tuple[_Job, core.TrainState], samples: core.Samples, epochs: int) -> core.TrainState:
    job, state = running
    return core.run(job.trainer, state, samples, job.split, job.settings, epochs)


def _train(
    jobs: list[_Job],
    first_states: list[core.TrainState],
    samples: core.Samples,
    execution: Execution,
    name: list[str],
    premise: core.Samples,
) -> list[core.TrainState]:
    """Run every job to its end, side by side. `name` and `premise` are for checkpoints."""
    runner, bar = execution.runner, execution.bar
    bar.total = bar.n + len(jobs)
    programs = []
    if execution.checkpoints.folder is not None:
        one_of_each = {job.trainer: (job, state) for job, state in zip(jobs, first_states)}
        programs = [describe_program(_advance, running, samples, 1) for running in one_of_each.values()]
    batch_sharding = along(execution.mesh, SAMPLES)
    jobs = [replace(job, trainer=replace(job.trainer, batch_sharding=batch_sharding)) for job in jobs]
    epochs = math.ceil(_STEPS_PER_CHUNK * jobs[0].trainer.batch_size / np.asarray(jobs[0].settings.n_train_rows))

    def advance(states: list[core.TrainState]) -> list[core.TrainState]:
        nonlocal epochs
        started = time.monotonic()
        # A stack keeps its finished jobs, which do nothing, since a smaller one would be a new program.
        due = [number for number, state in enumerate(states) if runner.stacks_jobs or not state.done]
        later = dict(zip(due, runner.map(_advance, [(jobs[k], states[k]) for k in due], samples, epochs)))
        bar.update(sum(bool(state.done and not states[number].done) for number, state in later.items()))
        if time.monotonic() - started < _SECONDS_PER_CHUNK:
            epochs = min(2 * epochs, jobs[0].trainer.max_epochs)
        return [later.get(number, state) for number, state in enumerate(states)]

    return execution.checkpoints.run(
        (name, programs, [job.key for job in jobs]),
        first_states,
        advance,
        finished=lambda states: all(state.done for state in states),
        premise=premise,
    )


def _choose(
    trials: Sequence[Trial], states: Sequence[list[core.TrainState]], n_members: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which candidate each member is; and the candidates' own validation losses, infinite if they diverged."""
    by_fold = [[np.inf if state.diverged else float(state.validation_loss) for state in own] for own in states]
    losses = np.mean(by_fold, axis=0)
    sound = np.flatnonzero(np.isfinite(losses))
    if len(sound) < 2:  # any divergence is reported when the candidate is trained again
        return np.full(n_members, np.argmin(losses)), losses
    trials = [trial._replace(candidates=[trial.candidates[number] for number in sound]) for trial in trials]

    def blended_losses(shares: np.ndarray) -> np.ndarray:
        return np.sum([trial.losses(shares) for trial in trials], axis=0)

    return sound[choose_members(blended_losses, len(sound), n_members)], losses


def _check_converged(state: core.TrainState, empty_loss: float) -> None:
    if state.diverged or state.train_losses[: state.epoch].min() > CONSTANTS.blow_up * empty_loss:
        raise DivergenceError(
            f"Training diverged by epoch {state.epoch}. "
            "Lower learning_rate, or pass standardize=True if the columns are on large scales."
        )


def _history(states: list[core.TrainState], validated: bool) -> pd.DataFrame:
    """Every member's losses by epoch, and which epoch it kept."""
    tables = []
    for member, state in enumerate(states):
        epochs = np.arange(1, int(state.epoch) + 1)
        table = pd.DataFrame({"member": member, "epoch": epochs, "train_loss": state.train_losses[epochs - 1]})
        if validated:
            table["validation_loss"] = state.validation_losses[epochs - 1]
        tables.append(table.assign(kept=epochs == state.kept_epoch))
    return pd.concat(tables, ignore_index=True)
