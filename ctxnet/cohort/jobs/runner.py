"""Many jobs side by side, in the way that suits the device: threads on a CPU, and `vmap` anywhere else."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest
from threading import current_thread, main_thread
from typing import Any

import jax
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from ctxnet.cohort.jobs.devices import JOBS, shard, stack, unstack
from ctxnet.cohort.jobs.programs import default_device, program


def on_accelerator() -> bool:
    """Whether `default_device` is anything but a CPU."""
    return default_device().platform != "cpu"


def _in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """`map` under the caller's JAX settings. An interrupt waits only for the items that have begun."""
    if min(n_threads, len(items)) <= 1:
        return list(map(function, items))
    # JAX keeps these for each thread, and a new thread starts from the global ones.
    device = jax.default_device.value
    precision = jax.default_matmul_precision.value
    x64 = jax.enable_x64.value

    def call(item: Item) -> Result:
        with jax.default_device(device), jax.default_matmul_precision(precision), jax.enable_x64(x64):
            return function(item)

    pool = ThreadPoolExecutor(n_threads)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def on_cores[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` for NumPy's work on arrays too small for BLAS to spread. Calls from within it stay on their core."""
    if current_thread() is not main_thread():
        return list(map(function, items))
    with _blas().limit(limits=1):
        return _in_threads(function, items, cpu_count())


def _by_structure(jobs: Sequence[Any]) -> list[list[int]]:
    """The numbers of the jobs that share each compiled program."""
    alike: dict[object, list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        alike[jax.tree.structure(job)].append(number)
    return list(alike.values())


def _in_first_order[Result](results: list[Result], numbers: list[int]) -> list[Result]:
    by_number = dict(zip(numbers, results))
    return [by_number[number] for number in range(len(results))]


@program(n_static=1)
def _vmapped(function: Callable[..., Any], jobs: Any, *shared: Any) -> Any:
    return jax.vmap(lambda job: function(job, *shared))(jobs)


@dataclass(frozen=True)
class Runner:
    """Maps a pure function over jobs. A job is a pytree, and those of one structure share a compiled program.

    On a CPU each job takes a core, which keeps its arrays in cache and lets it stop without waiting for the
    rest. On an accelerator or a mesh the jobs are stacked and vmapped, which is what fills the devices.
    """

    mesh: jax.sharding.Mesh | None = None

    @property
    def stacks_jobs(self) -> bool:
        """Whether jobs are vmapped. Then a different number of them is a new program to compile."""
        return self.mesh is not None or on_accelerator()

    @property
    def n_threads(self) -> int:
        """How many jobs, or stacks of them, run at once. Threads would interleave a mesh's collectives."""
        return cpu_count() if self.mesh is None else 1

    def map_singly[Result](
        self, function: Callable[..., Result], jobs: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """`[function(job, *shared) for job in jobs]` as NumPy arrays, with no `vmap` on any device."""
        # Taking the structures in turn lets their programs compile at the same time. The last are the largest.
        turns = chain(*zip_longest(*reversed(_by_structure(jobs))))
        order = [number for number in turns if number is not None]
        results = _in_threads(
            lambda number: jax.device_get(function(jobs[number], *shared)), order, self.n_threads
        )
        return _in_first_order(results, order)

    def map_stacks[Result](
        self, function: Callable[..., Result], stacks: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """For each pytree of jobs that are stacked along its first axis, their stacked results."""

        def run(jobs: Any) -> Result:
            count = len(jax.tree.leaves(jobs)[0])
            results = _vmapped(function, shard(jobs, self.mesh, JOBS), *shared)
            return jax.tree.map(lambda rows: rows[:count], jax.device_get(results))

        return _in_threads(run, stacks, self.n_threads)

    def map[Result](self, function: Callable[..., Result], jobs: Sequence[Any], *shared: Any) -> list[Result]:
        """`[function(job, *shared) for job in jobs]`, as NumPy arrays. Keep calls short: Ctrl-C waits for one."""
        if not self.stacks_jobs:
            return self.map_singly(function, jobs, *shared)
        alike = _by_structure(jobs)
        stacks = [stack([jobs[number] for number in numbers]) for numbers in alike]
        results = chain(*map(unstack, self.map_stacks(function, stacks, *shared)))
        return _in_first_order(list(results), list(chain(*alike)))
