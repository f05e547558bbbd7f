"""Timing and printing, shared by the benchmarks."""

import argparse
import os
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import jax
import pandas as pd


def run_parts(description: str | None, *parts: Callable[[], None]) -> None:
    """Run the parts of a benchmark that the command line names, or all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)}; by default all")
    names = parser.parse_args().parts or by_name
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}")
    with TemporaryDirectory() as folder, saved_programs(folder):
        for name in names:
            by_name[name]()


def data_folder() -> Path | None:
    """The folder of real cohorts, if the user has one."""
    return Path(os.environ["CTXNET_DATA"]) if os.environ.get("CTXNET_DATA") else None


def saved_programs(folder: str) -> AbstractContextManager:
    """Keep compiled programs there, or with "" nowhere, so that no earlier run makes a cold one quick."""
    return patch.dict(os.environ, CTXNET_CACHE=folder)


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result of some work in a process that has compiled nothing and holds nothing."""
    with saved_programs(""), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def peak_gigabytes() -> float:
    """The most memory that this process has held, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    """The seconds that some work takes until its arrays are ready, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work(*arguments, **keywords))
    return time.perf_counter() - start, result


def median_seconds(work: Callable[..., Any], *arguments: Any, repeats: int = 5) -> float:
    """The median of several timings."""
    return float(pd.Series(timed(work, *arguments)[0] for _ in range(repeats)).median())


def show(title: str, table: pd.DataFrame | pd.Series) -> None:
    """Print a table at once, so that a long run can be watched."""
    print(f"\n{title}\n{table.to_string(float_format=lambda value: f'{value:.4g}', na_rep='')}", flush=True)
