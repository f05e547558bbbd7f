"""A pure function over a grid of settings, compiled once."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import PathLike
from typing import Any

import jax
import numpy as np
import pandas as pd
from joblib import cpu_count

from ctxnet.cohort.checkpoints import Checkpoints
from ctxnet.cohort.checks import check_count
from ctxnet.cohort.devices import JOBS, check_mesh, make_room_for_programs, padded_length, shard
from ctxnet.cohort.progress import progress_bar


@partial(jax.jit, static_argnums=0)
def _mapped(function: Callable[..., Any], shared: tuple, settings: dict[str, jax.Array]) -> Any:
    return jax.vmap(lambda own: function(*shared, **own))(settings)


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
    """
    check_count("chunk_size", chunk_size)
    check_mesh(mesh)
    if not isinstance(grid, pd.DataFrame):
        grid = pd.MultiIndex.from_product(list(map(list, grid.values())), names=list(grid)).to_frame(index=False)
    if grid.empty or any(dtype.kind not in "biuf" for dtype in grid.dtypes):
        raise ValueError("grid must hold numbers. To vary a data set or a fold, sweep over its position.")
    n, x64, shared = len(grid), jax.enable_x64.value, jax.device_put(shared)
    threads = cpu_count() if mesh is None and jax.default_backend() == "cpu" else 1
    size = padded_length(min(chunk_size, -(-n // threads)), mesh, JOBS)

    def chunk(start: int) -> dict[str, jax.Array]:
        rows = np.arange(start, start + size).clip(max=n - 1)
        return shard({name: column.to_numpy()[rows] for name, column in grid.items()}, mesh, JOBS)

    make_room_for_programs()
    lowered = _mapped.lower(function, shared, chunk(0))
    compiled = lowered.compile()

    def run(start: int) -> Any:
        with jax.enable_x64(x64):  # a thread does not inherit it
            return jax.device_get(compiled(shared, chunk(start)))

    def advance(state: tuple[dict[str, np.ndarray], int]) -> tuple[dict[str, np.ndarray], int]:
        starts = range(state[1], n, size)[:threads]
        for start, results in zip(starts, pool.map(run, starts)):
            for name, values in results.items():
                state[0][name][start : start + size] = values[: n - start]
            bar.update(min(size, n - start))
        return state[0], starts[-1] + size

    empty = {name: np.zeros((n, *like.shape[1:]), like.dtype) for name, like in lowered.out_info.items()}
    checkpoints = (
        Checkpoints.at(checkpoint, (lowered.as_text(), shared, grid.to_numpy())) if checkpoint else Checkpoints()
    )
    with ThreadPoolExecutor(threads) as pool, progress_bar(n, "sweep", "setting", progress) as bar:
        found = checkpoints.run("sweep", (empty, 0), advance, lambda state: state[1] >= n)[0]
    return grid.assign(**{name: values if values.ndim == 1 else list(values) for name, values in found.items()})
