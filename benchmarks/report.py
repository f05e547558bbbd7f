"""Timing and printing, shared by the benchmarks."""

import time
from collections.abc import Callable
from typing import Any

import jax
import pandas as pd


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
