"""What users wait for besides the arithmetic: compiling, new processes, and gaps."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import ctxnet
from benchmarks.cohorts import as_context, varied_cohort
from benchmarks.report import data_folder, run_parts, show, timed
from nebula_jax import Nebula


def clusters(seed: int) -> Callable[[], Any]:
    """A fit to 60 to 80 samples by 900 to 1,100 features."""
    rng = np.random.default_rng(seed)
    n, p = rng.integers(60, 81), rng.integers(900, 1101)
    shifts = rng.normal(size=(3, p)) * (rng.random(p) < 0.1)
    X = rng.normal(size=(n, p)) + shifts[np.arange(n) % 3] + rng.normal(size=(n, 4)) @ rng.normal(0, 0.3, (4, p))
    return lambda: Nebula(random_state=0).fit(X)


def networks(seed: int) -> Callable[[], Any]:
    """A fit to 350 to 450 samples of 12 genes."""
    cohort = varied_cohort(seed, n=int(np.random.default_rng(seed).integers(350, 451)), p=12, n_continuous=4)
    return lambda: ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(as_context(cohort), cohort.expression)


def _process_seconds(code: str) -> float:
    return timed(subprocess.run, [sys.executable, "-W", "ignore", "-c", code], check=True)[0]


def compiling(n_shapes: int = 6) -> None:
    """The first process has no saved program, and each later fit has those of the ones before."""
    rows = {}
    for method in (clusters, networks):
        code = f"from benchmarks.waiting import *; {method.__name__}(0)()"
        row = {"first process s": _process_seconds(code), "second process s": _process_seconds(code)}
        row["importing the three s"] = _process_seconds("import jax, pandas, sklearn")
        method(0)()
        new, repeated = np.mean([[timed(method(seed))[0] for _ in range(2)] for seed in range(1, 1 + n_shapes)], 0)
        rows[method.__name__] = row | {"warm s": repeated, "new shapes over repeated": new / repeated}
    show("Small cohorts:", pd.DataFrame(rows))


def gaps() -> None:
    if not (folder := data_folder()):
        return
    given = pd.read_csv(folder / "clustering_cohorts" / "mice_protein" / "protein.csv.gz", index_col=0)
    filled = given.fillna(given.mean())
    tables = {"filled": filled, "as given": given}
    tables["30% at random"] = filled.mask(np.random.default_rng(0).random(filled.shape) < 0.3)
    seconds = pd.Series({name: min(timed(Nebula().fit, X)[0] for _ in range(2)) for name, X in tables.items()})
    show("Warm fits to mice_protein:", pd.DataFrame({"seconds": seconds, "ratio": seconds / seconds["filled"]}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, compiling, gaps)
