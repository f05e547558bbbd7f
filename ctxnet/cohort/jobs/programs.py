"""The fits' compiled programs: shared by nearby shapes, kept between processes, and bounded in number."""

import math
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper
from secrets import token_hex
from threading import Lock
from typing import Any

import jax
import numpy as np

from ctxnet.cohort.jobs import program_files

# Each holds hundreds of memory mappings, and the compiler aborts a process that reaches Linux's limit of 65,530.
_MOST_IN_MEMORY = 48
_FINER_FROM = 1024
_STEPS_PER_DOUBLING = 4


def bucket(size: int, least: int = 128) -> int:
    """A length to pad to: a power of two while compiling costs more than padding, then up to a quarter more."""
    if size <= least:
        return least
    ceiling = 2 ** math.ceil(math.log2(size))
    step = ceiling if size <= _FINER_FROM else ceiling // (2 * _STEPS_PER_DOUBLING)
    return step * math.ceil(size / step)


def with_spare_rows[Tree](tree: Tree) -> Tree:
    """Arrays with their last row repeated up to a `bucket`, since a user's code may be undefined at zeros."""
    return jax.tree.map(lambda rows: rows[np.arange(bucket(len(rows))).clip(max=len(rows) - 1)], tree)


def default_device() -> jax.Device:
    """Where this thread's computations run, which `jax.default_device` may have changed."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


class _Slot:
    """Threads that need one program wait for the first to make it."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.compiled: jax.stages.Compiled | None = None


_SLOTS_LOCK = Lock()


@lru_cache(_MOST_IN_MEMORY)
def _slot(identity: tuple, device: jax.Device) -> _Slot:
    return _Slot()


def _placement(leaf: object) -> jax.sharding.Sharding | None:
    return leaf.sharding if isinstance(leaf, jax.Array) and leaf.committed else None


class Program[Result]:
    """As `jax.jit(function)`, whose first `n_static` arguments are static. All arguments are positional.

    The function must be one of ours, at the top level of its module, since it is known by its name.
    """

    def __init__(self, function: Callable[..., Result], n_static: int = 0, options: dict | None = None) -> None:
        update_wrapper(self, function)
        self._function = function
        self._n_static = n_static
        self._options = options
        packages = "ctxnet", function.__module__.partition(".")[0]
        self._source = function.__module__, function.__qualname__, *map(program_files.source_stamp, packages)

    def __call__(self, *arguments: Any) -> Result:
        static, traced = arguments[: self._n_static], arguments[self._n_static :]
        leaves, structure = jax.tree.flatten(traced)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._function(*arguments)
        types = tuple((own.shape, str(own.dtype), own.weak_type) for own in map(jax.typeof, leaves))
        placements = tuple(map(_placement, leaves))
        identity = self._source, static, structure, types, placements, repr(jax.config.values)
        device = default_device()
        with _SLOTS_LOCK:
            slot = _slot(identity, device)
        with slot.lock:
            if slot.compiled is None:
                slot.compiled = self._make(identity, device, static, traced)
        return slot.compiled(*traced)

    def _make(self, identity: tuple, device: jax.Device, static: tuple, traced: tuple) -> jax.stages.Compiled:
        path = program_files.path_of(identity, device)
        if path is not None and (saved := program_files.load(path, device)) is not None:
            return saved

        def bound(*traced: Any) -> Result:
            """JAX's caches keep a program only as long as its function lives, and this one ends with the slot."""
            return self._function(*static, *traced)

        # A program that came from JAX's own cache is saved without its kernels, so it must not be found there.
        bound.__name__ = self._function.__name__ + ("" if path is None else f"_{token_hex(4)}")
        compiled = jax.jit(bound).lower(*traced).compile(self._options)
        if path is not None:
            program_files.save(path, compiled)
        return compiled


def program[Result](
    n_static: int = 0, runs_briefly: bool = False
) -> Callable[[Callable[..., Result]], Program[Result]]:
    """Make a function a `Program`. Optimising one that `runs_briefly` would take longer than running it."""
    return partial(
        Program, n_static=n_static, options={"xla_backend_optimization_level": 0} if runs_briefly else None
    )
