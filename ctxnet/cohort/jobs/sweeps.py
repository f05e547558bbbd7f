"""A pure function over a grid of settings, compiled once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd

from ctxnet.cohort.checks import check_count
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.checkpoints import Checkpoints, describe_program
from ctxnet.cohort.jobs.devices import check_mesh
from ctxnet.cohort.jobs.progress import progress_bar
from ctxnet.cohort.jobs.runner import Runner


@partial(jax.jit, static_argnums=0)
def _traced_once(function: Callable, setting: Mapping[str, jax.Array], shared: tuple) -> Mapping[str, jax.Array]:
    return function(*shared, **setting)


@dataclass(frozen=True)
class _WithKeywords:
    """`function(*shared, **setting)` as the runner calls it. Equal functions share a compiled program."""

    function: Callable[..., Mapping[str, jax.Array]]

    def __call__(self, setting: Mapping[str, jax.Array], *shared: Any) -> Mapping[str, jax.Array]:
        return _traced_once(self.function, setting, shared)


def _as_table(grid: Mapping[str, Sequence[float]] | pd.DataFrame) -> pd.DataFrame:
    if not isinstance(grid, pd.DataFrame):
        grid = pd.MultiIndex.from_product(list(map(list, grid.values())), names=list(grid)).to_frame(index=False)
    if grid.empty or any(dtype.kind not in "biuf" for dtype in grid.dtypes):
        raise InputError("grid must hold numbers. To vary a data set or a fold, sweep over its position.")
    return grid


def sweep(
    function: Callable[..., Mapping[str, Any]],
    grid: Mapping[str, Sequence[float]] | pd.DataFrame,
    *shared: Any,
    chunk_size: int = 32,
    mesh: jax.sharding.Mesh | None = None,
    checkpoint: str | PathLike | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """A row for each setting, with the results of `function(*shared, **setting)` as further columns.

    Args:
        function: pure, and returning a mapping of names to arrays. A result that is no scalar fills one cell.
        grid: lists of numbers, whose every combination is tried; or a table with a setting in each row.
        shared: pytrees that all settings use, such as the data.
        chunk_size: how many settings are vmapped at once, which bounds memory. A CPU runs a chunk per core.
        mesh: spreads each chunk over its "jobs" axis.
        checkpoint: a folder from which the same sweep goes on after a kill.
        progress: whether to show a bar. `None` shows one for long sweeps in a terminal or notebook.

    Returns:
        A DataFrame with a row for each setting: its numbers, and then the function's results.

    Examples:
        >>> sweep(lambda x, power: {"sum": (x**power).sum()}, {"power": [1, 2]}, np.arange(4))["sum"].tolist()
        [6, 14]
    """
    check_count("chunk_size", chunk_size)
    check_mesh(mesh)
    table, runner, call = _as_table(grid), Runner(mesh), _WithKeywords(function)
    n = len(table)
    shared = jax.device_put(shared)
    columns = {name: column.to_numpy() for name, column in table.items()}
    first = {name: values[0] for name, values in columns.items()}
    n_chunks = 1 if runner.stacks_jobs else runner.n_threads
    size = min(chunk_size, math.ceil(n / n_chunks))

    def advance(state: tuple[dict[str, np.ndarray], int]) -> tuple[dict[str, np.ndarray], int]:
        results, done = state
        rows = np.arange(done, done + n_chunks * size).clip(max=n - 1)
        chunks = [{name: values[part] for name, values in columns.items()} for part in np.split(rows, n_chunks)]
        for part, found in zip(np.split(rows, n_chunks), runner.map_stacks(call, chunks, *shared)):
            for name, values in found.items():
                results[name][part] = values
        bar.update(min(len(rows), n - done))
        return results, done + len(rows)

    shapes = jax.eval_shape(call, first, *shared)
    empty = {name: np.zeros((n, *like.shape), like.dtype) for name, like in shapes.items()}
    checkpoints = Checkpoints()
    if checkpoint:
        checkpoints = Checkpoints.at(checkpoint, (describe_program(call, first, *shared), shared, table))
    with progress_bar(n, "sweep", "setting", progress) as bar:
        results, _ = checkpoints.run("sweep", (empty, 0), advance, lambda state: state[1] >= n)
    return table.assign(**{name: values if values.ndim == 1 else list(values) for name, values in results.items()})
