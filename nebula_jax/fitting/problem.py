"""One data set on the device, and the ways of fitting it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from ctxnet.cohort.jobs.devices import JOBS, SAMPLES, axis_size, pad_rows, padded_length, shard, stack
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.programs import Program, bucket, program
from nebula_jax.core import Data, Family, Observations, Prior, vb
from nebula_jax.core.families.base import GapPatterns
from nebula_jax.core.observations import Statistics
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.embedding import View, components, residual_statistics
from nebula_jax.fitting.padding import Padding

_ITERATIONS_PER_CHUNK = 20
_HELD_ITERATIONS = 4
_SWEEP_BYTES = 2**30
_LARGE_BYTES = 2**26
_SETTINGS_PER_CHUNK = 12
_FEW_ENTRIES = 2**20
_FEWEST_PATTERNS = 32


@program(n_static=1)
def _fitted(fit_null: bool, family: Family, observations: Observations, groups: jax.Array) -> Family:
    return family.fit_null(observations, groups) if fit_null else family.anchored(observations)


@program()
def _prepare(family: Family, observations: Observations, features: jax.Array | None) -> Data:
    return family.prepare(observations) if features is None else family.prepare(observations, features)


@program(n_static=2)
def _init(max_iterations: int, factorized: bool, *arguments: Any) -> vb.State:
    return vb.init(*arguments, max_iterations=max_iterations, factorized=factorized)


_run = Program(vb.run)


@program()
def _baseline(family: Family, observations: Observations) -> jax.Array:
    return family.prepare(observations).baseline


@partial(jax.jit, donate_argnums=1)
def _statistics_in_place(family: Family, values: jax.Array, rest: Observations) -> Statistics:
    return family.prepare(rest._replace(values=values)).statistics


def _prepare_in_place(family: Family, observations: Observations) -> Data:
    """`family.prepare`, which spends the memory of large values on the first statistic."""
    values = observations.values
    if not (isinstance(values, jax.Array) and values.nbytes > _LARGE_BYTES):
        return _prepare(family, observations, None)
    baseline = jax.block_until_ready(_baseline(family, observations))
    statistics = _statistics_in_place(family, values, observations._replace(values=None))
    return Data(statistics, baseline, observations.observed)


@dataclass(frozen=True)
class Problem:
    """What every VB run on one data set shares.

    Attributes:
        prior: of the true features, where the families, the data and the states have the `padding`.
        residuals: each modality's from its null, to judge markers by; `None` if the model's selection serves.
    """

    families: tuple[Family, ...]
    data: tuple[Data, ...]
    prior: Prior
    settings: vb.Settings
    max_clusters: int
    max_iterations: int
    factorized: bool
    residuals: tuple[Statistics, ...] | None
    padding: Padding
    mesh: jax.sharding.Mesh | None

    @property
    def n(self) -> int:
        return self.padding.n

    @cached_property
    def _padded_prior(self) -> Prior:
        return jax.device_put(self._padded(self.prior))

    def _padded(self, prior: Prior) -> Prior:
        return prior._replace(ising=self.padding.ising(prior.ising))

    @property
    def baseline(self) -> float:
        """What the core leaves out of its ELBOs and log-likelihoods."""
        return float(sum(np.asarray(part.baseline, float).sum() for part in self.data))

    def start(self, responsibilities: np.ndarray) -> vb.State:
        """The first state, from (n, H) responsibilities or (n,) labels."""
        if responsibilities.ndim == 1:
            responsibilities = np.eye(self.max_clusters)[responsibilities]
        baseline = self.data[0].baseline
        first = shard(pad_rows(responsibilities.astype(baseline.dtype), len(baseline)), self.mesh, SAMPLES)
        return _init(self.max_iterations, self.factorized, self.families, self.data, self._padded_prior, first)

    def advance(self, state: vb.State, steps: int) -> vb.State:
        """Up to `steps` more iterations."""
        return _run(state, self.data, self._padded_prior, self.settings, steps)

    def finish(self, state: vb.State, bar: tqdm) -> vb.State:
        """Run to convergence or to the cap."""
        while self._is_unfinished(state):
            state = self.advance(state, _ITERATIONS_PER_CHUNK)
            bar.update()
        return state

    def finish_level(self, labels: np.ndarray, least: int, steps: int | None, bar: tqdm) -> vb.State:
        """Run from a partition, for some `steps` or to the end.

        If that halves a cluster or takes it below `least` samples, the partition is fitted as it stands.
        """
        first = self.start(labels)
        state = self.finish(first, bar) if steps is None else self.advance(first, steps)
        before = np.bincount(labels)
        after = np.bincount(np.asarray(state.responsibilities)[: self.n].argmax(1), minlength=len(before))
        if (after >= np.maximum(before / 2, np.minimum(least, before))).all():
            return state
        state = first
        for _ in range(_HELD_ITERATIONS):
            state = self.advance(state, 1)._replace(responsibilities=first.responsibilities)
        return state._replace(change=jax.device_put(np.zeros_like(state.change)))

    def _is_unfinished(self, state: vb.State) -> bool:
        return bool(vb.unfinished(jax.device_get(state._replace(families=(), posteriors=())), self.settings))

    def finish_best(self, starts: list[np.ndarray], execution: Execution) -> vb.State:
        """The end with the highest ELBO. The starts run side by side if the mesh has room for jobs."""
        if len(starts) == 1 or axis_size(self.mesh, JOBS) == 1:
            return max((self.finish(self.start(start), execution.bar) for start in starts), key=_last_elbo)
        states = [self.start(start) for start in starts]
        while any(map(self._is_unfinished, states)):
            states = execution.runner.map(
                _run, states, self.data, self._padded_prior, self.settings, _ITERATIONS_PER_CHUNK
            )
            execution.bar.update()
        return max(states, key=_last_elbo)

    def sweep(self, number: int, start: np.ndarray, priors: list[Prior], execution: Execution) -> vb.Outcome:
        """The outcome of start `number` under each prior. They differ in their numbers, and not in their graph."""
        jobs = [
            (prior.concentration, prior.ising.sparsity, prior.ising.couplings)
            for prior in map(self._padded, priors)
        ]
        state = self.start(start)
        count = len(priors)
        runner = execution.runner
        size = _SETTINGS_PER_CHUNK
        if runner.stacks_jobs:
            affordable = _SWEEP_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(state))
            size = padded_length(int(np.clip(affordable, 1, count)), self.mesh, JOBS)

        def advance(progress: tuple[vb.Outcome, int]) -> tuple[vb.Outcome, int]:
            outcomes, done = progress
            due = np.arange(done, min(done + size, count))
            if runner.stacks_jobs:  # a smaller stack would be a new program
                due = np.resize(due, size)
            found = runner.map(
                _outcome, [jobs[k] for k in due], state, self.data, self._padded_prior, self.settings
            )
            for store, values in zip(outcomes, stack(found)):
                store[due] = values[:, 0]
            execution.bar.update(len(due))
            return outcomes, done + size

        labels = np.zeros((count, len(state.responsibilities)), np.int16)
        empty = vb.Outcome(*(labels, np.zeros(count), np.zeros(count, int), np.zeros(count, bool)))  # type: ignore[arg-type]
        outcomes, _ = execution.checkpoints.run(
            ("grid", number),
            (empty, 0),
            advance,
            lambda progress: progress[1] >= count,
            premise=np.asarray(state.responsibilities).mean(axis=0),
        )
        return outcomes


def _last_elbo(state: vb.State) -> float:
    return np.nan_to_num(jax.device_get(state.elbos)[int(state.iteration) - 1], nan=-np.inf)


@program()
def _outcome(
    numbers: tuple[jax.Array, ...], state: vb.State, data: tuple[Data, ...], prior: Prior, settings: vb.Settings
) -> vb.Outcome:
    """A sweep of one prior, whose concentration, sparsities and couplings are these."""
    concentration, sparsity, couplings = (values[None] for values in numbers)
    ising = prior.ising._replace(sparsity=sparsity, couplings=couplings)
    return vb.sweep(state, data, Prior(concentration, ising), settings)


class Prepared(NamedTuple):
    """One modality on the device. `residuals` and `view` are `None` unless they were asked for."""

    family: Family
    data: Data
    residuals: Statistics | None
    view: View | None


def _gap_patterns(observed: np.ndarray) -> GapPatterns | None:
    """Unless there are no gaps, or nearly as many patterns as samples."""
    if observed.shape[1] == 1:
        return None
    _, firsts, numbers = np.unique(
        np.packbits(observed > 0, axis=1), return_index=True, return_inverse=True, axis=0
    )
    room = bucket(len(firsts), _FEWEST_PATTERNS)
    if 2 * room > len(observed):
        return None
    return jax.device_put(GapPatterns(pad_rows(observed[firsts], room), numbers.astype(np.int32)))  # type: ignore[arg-type]


def prepare_modality(
    family: Family,
    observations: Observations,
    features: np.ndarray | None,
    mask: np.ndarray | None,
    groups: np.ndarray,
    fit_null: bool,
    embed: bool,
    constants: Constants,
) -> Prepared:
    """Fit the null within the (n, G) `groups`, and compute the statistics. Factors are those of the (p,) `mask`.

    Without a mask the modality has no say in the clusters, and so the model gets no factors of it.
    `features` flags the p true columns, if there may be others.
    """
    padded_groups = pad_rows(groups, len(observations.sizes)).astype(observations.sizes.dtype)
    family = _fitted(fit_null, family, observations, padded_groups)
    if not (embed or fit_null or family.has_factors):
        return Prepared(family, jax.block_until_ready(_prepare_in_place(family, observations)), None, None)
    data = _prepare(family, observations, None if features is None else features.astype(padded_groups.dtype))
    residuals = residual_statistics(family, observations, data)
    width = observations.values.shape[1]
    everything = np.ones(width, bool) if features is None else features
    found = components(family, residuals, data, everything if mask is None else pad_rows(mask, width), constants)
    if family.has_factors:
        data = data._replace(
            components=found
            if mask is not None
            else jax.tree.map(np.zeros_like, found)._replace(weights=found.weights)
        )
        data = data._replace(patterns=_gap_patterns(np.asarray(data.observed)))
    view = View.of(found, len(groups))
    if constants.shares_discrete and family.likelihood_name in ("bernoulli", "categorical"):
        view = view.shared(residuals, len(padded_groups), width)
    # Where room for every factor costs little, cohorts of any rank share programs.
    is_small = data.observed.shape[1] == 1 and len(padded_groups) * width <= _FEW_ENTRIES
    return Prepared(family if is_small and features is not None else family.sized_for(data), data, residuals, view)
