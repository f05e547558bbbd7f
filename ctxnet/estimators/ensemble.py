"""Train many fits side by side, in the way that suits the device."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np
from joblib import cpu_count
from tqdm.auto import tqdm

from ctxnet import core
from ctxnet.cohort.checkpoints import Checkpoints
from ctxnet.cohort.devices import JOBS, SAMPLES, along, check_mesh, make_room_for_programs, shard, stack, unstack
from ctxnet.core import Settings, Split, Trainer, TrainState, init, run, run_ensemble

_STEPS_PER_CHUNK = 1000
_BLOW_UP = 100


class Job(NamedTuple):
    """One fit to run. `key` is a raw (2,) uint32 key."""

    trainer: Trainer
    key: np.ndarray
    split: Split
    settings: Settings


def _chunk_epochs(job: Job) -> int:
    return -(-_STEPS_PER_CHUNK * job.trainer.batch_size // len(job.split.train.numbers))


# These run once, and optimising their random-number code takes LLVM longer than a small fit.
_jit_quickly = partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})
_init = _jit_quickly(init)
_init_ensemble = _jit_quickly(jax.vmap(init, (None, 0, None, 0, 0)))


@dataclass(frozen=True)
class Workshop:
    """Trains jobs on one set of samples. On a mesh or an accelerator they are stacked, and otherwise threaded."""

    samples: Any
    bar: tqdm
    checkpoints: Checkpoints
    mesh: jax.sharding.Mesh | None

    @classmethod
    def of(cls, estimator: Any, samples: Any, bar: tqdm) -> "Workshop":
        """With the estimator's `mesh` and `checkpoint`. No job ever names a row that pads a shard."""
        check_mesh(estimator.mesh)
        make_room_for_programs()
        return cls(
            shard(samples, estimator.mesh, SAMPLES), bar, Checkpoints.of(estimator, samples), estimator.mesh
        )

    def _program(self, job: Job) -> str:
        """For checkpoints: a user's encoder, loss or optimizer can change and keep its name."""
        if self.checkpoints.folder is None:
            return ""
        arguments = self.samples, job.split, job.settings
        return core.run.lower(
            job.trainer, _init.eval_shape(job.trainer, job.key, *arguments), *arguments, 1
        ).as_text()

    def _train_stacked(self, jobs: list[Job]) -> list[TrainState]:
        """All members in one vmapped program, which is what fills an accelerator."""
        trainer = replace(jobs[0].trainer, batch_sharding=along(self.mesh, SAMPLES))
        stacked = stack([job[1:] for job in jobs])
        keys, splits, settings = shard(stacked, self.mesh, JOBS)

        def advance(states: TrainState) -> TrainState:
            later = run_ensemble(trainer, states, self.samples, splits, settings, _chunk_epochs(jobs[0]))
            self.bar.update(np.count_nonzero((np.asarray(later.done) & ~np.asarray(states.done))[: len(jobs)]))
            return later

        first = _init_ensemble(trainer, keys, self.samples, splits, settings)
        states = self.checkpoints.run(
            (stacked, keys.shape, self._program(jobs[0])),
            first,
            advance,
            lambda states: np.asarray(states.done).all(),
        )
        return unstack(states._replace(params=None, optimizer_state=None))[: len(jobs)]

    def _train_threaded(self, jobs: list[Job]) -> list[TrainState]:
        """One member per core: its weights then stay in cache, and it stops without waiting for the rest."""
        abandoned = False

        def train_one(job: Job) -> TrainState:
            arguments = self.samples, *jax.device_put((job.split, job.settings))
            state = self.checkpoints.run(
                (job[1:], self._program(job)),
                _init(job.trainer, job.key, *arguments),
                lambda state: run(job.trainer, state, *arguments, _chunk_epochs(job)),
                lambda state: abandoned or state.done,
            )
            self.bar.update()
            return jax.device_get(state._replace(params=None, optimizer_state=None))

        with ThreadPoolExecutor(cpu_count()) as pool:
            try:
                return list(pool.map(train_one, jobs))
            finally:
                abandoned = True  # lets an interrupt end the workers at their next chunk

    def train(self, jobs: list[Job]) -> list[TrainState]:
        """Run every job to its end."""
        self.bar.total = self.bar.n + len(jobs)
        by_trainer: dict[Trainer, list[int]] = {}
        for number, job in enumerate(jobs):
            by_trainer.setdefault(job.trainer, []).append(number)
        if self.mesh is not None or jax.default_backend() != "cpu":
            order = list(chain(*by_trainer.values()))
            groups = [[jobs[number] for number in numbers] for numbers in by_trainer.values()]
            # Threads let the programs compile at the same time, but would interleave a mesh's collectives.
            with ThreadPoolExecutor(None if self.mesh is None else 1) as pool:
                states = list(chain(*pool.map(self._train_stacked, groups)))
        else:
            # Taking the trainers in turn lets their programs compile at the same time; the last are the largest.
            order = [
                number for number in chain(*zip_longest(*reversed(by_trainer.values()))) if number is not None
            ]
            states = self._train_threaded([jobs[number] for number in order])
        return [states[position] for position in np.argsort(order)]


def check_converged(state: TrainState, empty_loss: float = np.inf) -> None:
    """Raise if training blew up: a loss is not finite, or far above that of an empty model."""
    if state.diverged or state.train_losses[: state.epoch].min() > _BLOW_UP * empty_loss:
        raise FloatingPointError(
            f"Training diverged by epoch {state.epoch}. "
            "Lower learning_rate, or pass standardize=True if the columns are on large scales."
        )
