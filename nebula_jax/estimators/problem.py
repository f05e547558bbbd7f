"""One data set on the device, and the ways of fitting it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ctxnet.cohort.checkpoints import Checkpoints
from ctxnet.cohort.devices import JOBS, SAMPLES, axis_size, pad_rows, padded_length, shard, stack, unstack
from nebula_jax.core import Data, FactorGaussian, Family, Observations, Prior, vb
from nebula_jax.core.components import noise_edge
from nebula_jax.estimators.embedding import Embedding, components

_ITERATIONS_PER_CHUNK = 20
_FACTOR_BUCKET = 4
_SWEEP_BYTES = 2**30
_LARGE_BYTES = 2**26
_SETTINGS_PER_CHUNK = 12
_run_stacked = jax.jit(jax.vmap(vb.run, (0, None, None, None, None)))


@partial(jax.jit, static_argnames="fit_null")
def _fitted(family: Family, observations: Observations, groups: jax.Array, fit_null: bool) -> Family:
    return family.fit_null(observations, groups) if fit_null else family.anchored(observations)


@jax.jit
def _prepare(family: Family, observations: Observations) -> Data:
    return family.prepare(observations)


@jax.jit
def _baseline(family: Family, observations: Observations) -> jax.Array:
    return family.prepare(observations).baseline


@partial(jax.jit, donate_argnums=1)
def _statistics_in_place(family: Family, values: jax.Array, rest: Observations) -> Any:
    return family.prepare(rest._replace(values=values)).statistics


def prepare(family: Family, observations: Observations, in_place: bool = False) -> Data:
    """`family.prepare`, compiled. `in_place` spends the memory of large values on the first statistic."""
    values = observations.values
    if not (in_place and isinstance(values, jax.Array) and values.nbytes > _LARGE_BYTES):
        return _prepare(family, observations)
    baseline = jax.block_until_ready(_baseline(family, observations))
    return Data(
        _statistics_in_place(family, values, observations._replace(values=None)), baseline, observations.observed
    )


def _with_room_for_its_factors(family: FactorGaussian, data: Data, p: int) -> FactorGaussian:
    """Fewer factor slots, where the spectrum shows that no partition could use them all."""
    assert data.components is not None
    edge = np.asarray(noise_edge(float(np.asarray(data.observed).max(1).sum()), p))
    rank = p if p <= family.max_factors else np.count_nonzero(np.asarray(data.components.variances) > edge)
    return replace(family, max_factors=min(family.max_factors, _FACTOR_BUCKET * (int(rank) // _FACTOR_BUCKET + 1)))


@dataclass(frozen=True)
class Problem:
    """What every VB run on one data set shares. Any rows after the first `n` only pad the mesh's shards."""

    families: tuple[Family, ...]
    data: tuple[Data, ...]
    prior: Prior
    settings: vb.Settings
    max_clusters: int
    max_iterations: int
    factorized: bool
    embedding: Embedding | None
    n: int
    mesh: jax.sharding.Mesh | None

    @property
    def baseline(self) -> float:
        """What the core leaves out of its ELBOs and log-likelihoods."""
        return float(sum(np.asarray(part.baseline, float).sum() for part in self.data))

    def start(self, responsibilities: np.ndarray, coarse: np.ndarray | None = None) -> vb.State:
        """The first state, from (n, H) responsibilities or (n,) labels.

        Given the labels of a `coarse` partition, the families start as if that were all they knew.
        """
        dtype = self.data[0].baseline.dtype
        if responsibilities.ndim == 1:
            responsibilities = np.eye(self.max_clusters)[responsibilities]
        first = known = responsibilities.astype(dtype)
        if coarse is not None:
            known = np.array([first[coarse == label].mean(0) for label in range(coarse.max() + 1)])[coarse]
        n_rows = len(self.data[0].baseline)
        first, known = shard((pad_rows(first, n_rows), pad_rows(known, n_rows)), self.mesh, SAMPLES)
        state = vb.init(self.families, self.data, self.prior, known, self.max_iterations, self.factorized)
        return state._replace(responsibilities=first)

    def advance(self, state: vb.State, steps: int) -> vb.State:
        """Up to `steps` more iterations."""
        return vb.run(state, self.data, self.prior, self.settings, steps)

    def finish(self, state: vb.State, bar: tqdm) -> vb.State:
        """Run to convergence or to the cap."""
        while vb.unfinished(jax.device_get(state._replace(families=(), posteriors=())), self.settings):
            state = self.advance(state, _ITERATIONS_PER_CHUNK)
            bar.update()
        return state

    def finish_best(self, starts: list[np.ndarray], bar: tqdm) -> vb.State:
        """The end with the highest ELBO. The starts run side by side if the mesh has room for jobs."""
        states: Any = (self.finish(self.start(start), bar) for start in starts)
        if len(starts) > 1 and axis_size(self.mesh, JOBS) > 1:
            firsts = shard(stack([self.start(start) for start in starts]), self.mesh, JOBS)
            states = unstack(_run_stacked(firsts, self.data, self.prior, self.settings, self.max_iterations))
        return max(
            states,
            key=lambda state: np.nan_to_num(jax.device_get(state.elbos)[int(state.iteration) - 1], nan=-np.inf),
        )

    def sweep(self, start: np.ndarray, priors: list[Prior], checkpoints: Checkpoints, bar: tqdm) -> vb.Outcome:
        """The outcome of one start under each prior. They differ in their numbers, and not in their graph."""
        varied = stack([(prior.concentration, prior.ising.sparsity, prior.ising.couplings) for prior in priors])
        state, count, on_cpu = self.start(start), len(priors), jax.default_backend() == "cpu" and self.mesh is None
        fitting = _SWEEP_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        size = padded_length(int(np.clip(_SETTINGS_PER_CHUNK if on_cpu else fitting, 1, count)), self.mesh, JOBS)

        def advance(progress: tuple[vb.Outcome, int]) -> tuple[vb.Outcome, int]:
            outcomes, done = progress
            numbers = np.arange(done, done + size).clip(max=count - 1)
            concentrations, sparsities, couplings = shard([values[numbers] for values in varied], self.mesh, JOBS)
            chunk = Prior(concentrations, self.prior.ising._replace(sparsity=sparsities, couplings=couplings))
            # A batch waits for its slowest fit, which only pays where there are idle lanes to fill.
            for store, values in zip(
                outcomes, vb.sweep(state, self.data, chunk, self.settings, None if on_cpu else size)
            ):
                store[numbers] = values
            bar.update(size)
            return outcomes, done + size

        empty: Any = (
            np.zeros((count, len(state.responsibilities)), np.int16),
            *(np.zeros(count, kind) for kind in (float, int, bool)),
        )
        return checkpoints.run(
            (start, varied, empty[0].shape), (vb.Outcome(*empty), 0), advance, lambda state: state[1] >= count
        )[0]


def prepare_modalities(
    modalities: Iterable[tuple[Family, Callable[[], Observations], np.ndarray]],
    groups: np.ndarray,
    fit_null: bool,
    embed: bool,
) -> tuple[tuple[Family, ...], tuple[Data, ...], Embedding | None]:
    """Fit nulls and compute statistics, one modality at a time so that raw values can be freed.

    Each modality comes as its family, a function that loads it, and the features that starts may use.
    """
    families, data, parts = [], [], []
    for family, load, mask in modalities:
        observations = load()
        family = _fitted(
            family,
            observations,
            pad_rows(groups, len(observations.sizes)).astype(observations.sizes.dtype),
            fit_null,
        )
        part = prepare(family, observations, in_place=not embed)
        if isinstance(family, FactorGaussian):
            part = part._replace(components=components(family, observations, part, np.ones_like(mask)))
        if embed and mask.any():
            found = part.components if mask.all() else None
            found = found or components(family, observations, part, mask)
            found = found._replace(scores=jax.device_get(found.scores)[: len(groups)])
            parts.append((family, found, int(mask.sum()), np.asarray(part.observed).max(1)[: len(groups)]))
        families.append(
            _with_room_for_its_factors(family, part, len(mask)) if isinstance(family, FactorGaussian) else family
        )
        data.append(jax.block_until_ready(part))
        del observations
    return tuple(families), tuple(data), Embedding.join(parts) if embed else None
