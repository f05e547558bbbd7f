"""Train many fits side by side, in the way that suits the device."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np
from joblib import cpu_count
from tqdm.auto import tqdm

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


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


# These run once, and optimising their random-number code takes LLVM longer than a small fit.
_jit_quickly = partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})
_init = _jit_quickly(init)
_init_ensemble = _jit_quickly(jax.vmap(init, (None, 0, None, 0, 0)))


def _train_stacked(jobs: list[Job], samples: Any, bar: tqdm) -> list[TrainState]:
    """All members in one vmapped program, which is what fills an accelerator."""
    trainer = jobs[0].trainer
    keys, splits, settings = jax.device_put(_stack([job[1:] for job in jobs]))
    states, finished = _init_ensemble(trainer, keys, samples, splits, settings), 0
    while finished < len(jobs):
        states = run_ensemble(trainer, states, samples, splits, settings, _chunk_epochs(jobs[0]))
        newly_finished = int(np.sum(jax.device_get(states.done))) - finished
        bar.update(newly_finished)
        finished += newly_finished
    states = jax.device_get(states._replace(params=None, optimizer_state=None))
    return [jax.tree.map(lambda leaf, member=member: leaf[member], states) for member in range(len(jobs))]


def _train_threaded(jobs: list[Job], samples: Any, bar: tqdm) -> list[TrainState]:
    """One member per core: its weights then stay in cache, and it stops without waiting for the rest."""
    abandoned = False

    def train_one(job: Job) -> TrainState:
        split, settings = jax.device_put((job.split, job.settings))
        state = _init(job.trainer, job.key, samples, split, settings)
        while not (state.done or abandoned):
            state = run(job.trainer, state, samples, split, settings, _chunk_epochs(job))
        bar.update()
        return jax.device_get(state._replace(params=None, optimizer_state=None))

    with ThreadPoolExecutor(cpu_count()) as pool:
        try:
            return list(pool.map(train_one, jobs))
        finally:
            abandoned = True  # lets an interrupt end the workers at their next chunk


def train(jobs: list[Job], samples: Any, bar: tqdm, stacked: bool | None = None) -> list[TrainState]:
    """Run every job to its end on `samples`. Jobs are `stacked` by default except on a CPU."""
    by_trainer: dict[Trainer, list[int]] = {}
    for number, job in enumerate(jobs):
        by_trainer.setdefault(job.trainer, []).append(number)
    if jax.default_backend() != "cpu" if stacked is None else stacked:
        order = [number for numbers in by_trainer.values() for number in numbers]
        with ThreadPoolExecutor() as pool:  # so that the programs compile at the same time
            groups = [[jobs[number] for number in numbers] for numbers in by_trainer.values()]
            states = sum(pool.map(lambda group: _train_stacked(group, samples, bar), groups), [])
    else:
        # Taking the trainers in turn lets their programs compile at the same time; the last are the largest.
        order = [
            number for turn in zip_longest(*reversed(by_trainer.values())) for number in turn if number is not None
        ]
        states = _train_threaded([jobs[number] for number in order], samples, bar)
    return [states[position] for position in np.argsort(order)]


def check_converged(state: TrainState, x: np.ndarray, pairwise: bool) -> None:
    """Raise if training blew up: a loss is not finite, or far above that of predicting zero."""
    empty_loss = np.einsum("np,np->", x, x, dtype=float) / len(x) * (x.shape[1] if pairwise else 1)
    if state.diverged or state.train_losses[: state.epoch].min() > _BLOW_UP * empty_loss:
        raise FloatingPointError(
            f"Training diverged by epoch {state.epoch}. "
            "Lower learning_rate, or pass standardize=True if the columns are on large scales."
        )
