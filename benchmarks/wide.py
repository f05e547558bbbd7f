"""Every public operation on a small and a large input, cold and warm, and both fits on a million samples."""

import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import ctxnet
import nebula_jax
from benchmarks.cohorts import as_context, varied_cohort
from benchmarks.report import in_new_process, median_seconds, run_parts, show, timed
from nebula_jax import Nebula

SIZES = {"small": (400, 12, 300), "large": (8000, 40, 3000)}


def watched(work: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and the peak gigabytes of this process meanwhile."""
    process, done, peaks = psutil.Process(), threading.Event(), []

    def watch() -> None:
        while not done.wait(0.02 * bool(peaks)):
            peaks.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    seconds = timed(work)[0]
    done.set()
    watcher.join()
    return seconds, max(peaks, default=process.memory_info().rss) / 1e9


def _inputs(n: int, p: int, width: int) -> tuple[pd.DataFrame, ...]:
    cohort, rng = varied_cohort(7, n, p), np.random.default_rng(7)
    cells = (rng.normal(size=(5, width)) * (rng.random((5, width)) < 0.2))[cohort.disease]
    cells += rng.normal(size=(n, width)) + 0.5 * rng.normal(size=(n, 3)) @ rng.normal(size=(3, width))
    survival = {"days": rng.exponential(1 + cohort.disease), "died": rng.integers(2, size=n)}
    tables = (
        as_context(cohort).astype({"disease": str}),
        pd.DataFrame(cohort.expression),
        pd.DataFrame(cells, dtype="f4"),
        pd.DataFrame(survival),
    )
    return tuple(
        table.rename(index="s{}".format, columns="x{}".format if k in (1, 2) else str).rename_axis("sample")
        for k, table in enumerate(tables)
    )


def _operations(size: str) -> dict[str, tuple[float, ...]]:
    (C, X, cells, survival), folder = _inputs(*SIZES[size]), Path((kept := TemporaryDirectory()).name)
    model, clusters, subtypes = (
        ctxnet.ContextualizedMarkovNetworks(random_state=0),
        Nebula(random_state=0),
        ctxnet.Subtypes(),
    )
    regressor, train, rest = (
        ctxnet.ContextualizedRegressor(random_state=0),
        np.arange(len(C)) % 5 > 0,
        X.iloc[:, 1:],
    )
    cells.to_csv(folder / "cells.csv", float_format="%.4f")
    work: dict[str, Callable[[], Any]] = {
        "Markov fit": partial(model.fit, C[train], X[train]),
        "neighborhood fit": partial(ctxnet.ContextualizedNeighborhoodNetworks(random_state=0).fit, C, X),
        "correlation fit": partial(ctxnet.ContextualizedCorrelationNetworks(random_state=0).fit, C, X),
        "cohort baseline fit": partial(ctxnet.CohortNetworks("disease", shrink=True).fit, C, X),
        "regressor fit": partial(regressor.fit, C, rest, X["x0"]),
        "classifier fit": partial(ctxnet.ContextualizedClassifier(random_state=0).fit, C, rest, X["x0"] > 0),
        "Bayesian network fit": partial(
            ctxnet.ContextualizedBayesianNetworks(random_state=0).fit, C, X.iloc[:, :20]
        ),
        "cross-correlation fit": partial(
            ctxnet.ContextualizedCrossCorrelation(random_state=0).fit, C, X.iloc[:, 4:], X.iloc[:, :4]
        ),
        "predict_networks": partial(model.predict_networks, C),
        "predict_precisions": partial(model.predict_precisions, C),
        "predict_intervals": partial(model.predict_intervals, C),
        "measure_mses": partial(model.measure_mses, C, X),
        "log_likelihood": partial(model.log_likelihood, C, X),
        "transform": partial(model.transform, C),
        "regressor predict": partial(regressor.predict, C, rest),
        "rewiring_test": partial(ctxnet.rewiring_test, C, X),
        "effect_tests": partial(ctxnet.effect_tests, C.iloc[:, 1:4], rest.iloc[:, :5], X["x0"]),
        "Subtypes": lambda: subtypes.fit(model.transform(C)),
        "drivers": lambda: ctxnet.drivers(subtypes.labels_, C),
        "log_rank": partial(ctxnet.log_rank, C["disease"], survival),
        "kaplan_meier": partial(ctxnet.kaplan_meier, C["disease"], survival),
        "cox_concordance": partial(ctxnet.cox_concordance, X, survival),
        "network report": partial(
            ctxnet.write_report,
            model,
            C,
            X,
            folder / "a.html",
            train=train,
            by="disease",
            survival=survival,
            overwrite=True,
        ),
        "Nebula fit": partial(clusters.fit, cells),
        "Nebula.paper fit": partial(Nebula.paper(random_state=0).fit, cells),
        "Nebula predict": partial(clusters.predict, cells),
        "markers": clusters.markers,
        "Nebula report": partial(
            nebula_jax.write_report, clusters, cells, folder / "b.html", survival=survival, overwrite=True
        ),
        "save and load, networks": lambda: (model.save(folder / "a.zip", True), ctxnet.load(folder / "a.zip")),
        "save and load, Nebula": lambda: (
            clusters.save(folder / "b.zip", True),
            nebula_jax.load(folder / "b.zip"),
        ),
        "read_table": partial(ctxnet.read_table, folder / "cells.csv"),
        "pandas.read_csv": partial(pd.read_csv, folder / "cells.csv"),
    }
    with kept:
        return {name: (timed(own)[0], *watched(own)) for name, own in work.items()}


def operations() -> None:
    tables = {
        size: pd.DataFrame(in_new_process(_operations, size), ["cold s", "warm s", "peak GB"]).T for size in SIZES
    }
    show(f"By (samples, genes in a network, features to cluster): {SIZES}", pd.concat(tables, axis=1))


def commands() -> None:
    lines = {
        "ctxnet --help": "ctxnet --help",
        "nebula-jax --help": "nebula-jax --help",
        "ctxnet fit": "ctxnet fit --context C.csv --expression X.csv --out a --overwrite",
        "ctxnet predict": "ctxnet predict a --context C.csv --out b --overwrite",
        "ctxnet test": "ctxnet test --context C.csv --expression X.csv --out c --overwrite",
        "ctxnet report": "ctxnet report a --overwrite",
        "nebula-jax fit": "nebula-jax fit cells.csv --out d --overwrite",
        "nebula-jax predict": "nebula-jax predict d cells.csv --out e --overwrite",
        "nebula-jax select": "nebula-jax select cells.csv --sparsity 2 4 --survival S.csv --out f --overwrite",
        "nebula-jax report": "nebula-jax report d --overwrite",
    }
    rows = {}
    with TemporaryDirectory() as folder:
        for name, table in zip(("C", "X", "cells", "S"), _inputs(*SIZES["small"])):
            table.to_csv(Path(folder, f"{name}.csv"))
        options: dict[str, Any] = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        options["env"] = os.environ | {"CTXNET_CACHE": f"{folder}/cache"}
        for name, line in lines.items():
            program, *arguments = line.split()
            rows[name] = [
                timed(subprocess.run, [Path(sys.executable).with_name(program), *arguments], **options)[0]
                for _ in range(2)
            ]
    show("Whole processes on the small input:", pd.DataFrame(rows, ["first s", "second s"]).T)


def floors() -> None:
    square, long = jnp.ones((2048, 2048)), jnp.ones((20_000, 10_000))
    product = 2e-9 * 2048**3 / median_seconds(jax.jit(jnp.matmul), square, square)
    read = 1e-9 * long.nbytes / median_seconds(jax.jit(jnp.matmul), long, jnp.ones(10_000))
    show("This machine:", pd.Series({"matrix product, GFLOP/s": product, "reading, GB/s": read}))


def _many_cells(n: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    rates, truth = 0.03 + 0.6 * (rng.random((9, 2000)) < 0.08), rng.integers(8, size=n)
    truth[rng.choice(n, 50, replace=False)] = 8
    # Drawing every cell's own counts would take longer than the fit, so cells recur among 40,000.
    pool = sparse.vstack([sparse.csr_array(rng.poisson(own, (5000, 2000)).astype("f4")) for own in rates], "csr")
    counts, model = pool[5000 * truth + rng.integers(5000, size=n)], Nebula(random_state=0)
    seconds, peak = watched(partial(model.fit, counts))
    size = (counts.data.nbytes + counts.indices.nbytes) / 1e9
    return {
        "seconds": seconds,
        "input GB": size,
        "peak GB": peak,
        "ARI": adjusted_rand_score(truth, model.labels_),
        "of 50 rare cells, in their own cluster": np.sum(model.labels_[truth == 8] == 8),
    }


def _many_samples(n: int) -> dict[str, float]:
    rng = np.random.default_rng(0)
    C, X = rng.standard_normal((n, 30), "f4"), rng.standard_normal((n, 50), "f4")
    X[:, :10] += 0.6 * np.tanh(C[:, :10]) * X[:, 10:20] + C[:, 10:20]
    seconds, peak = watched(partial(ctxnet.ContextualizedMarkovNetworks(random_state=0).fit, C, X))
    return {"seconds": seconds, "input GB": (C.nbytes + X.nbytes) / 1e9, "peak GB": peak}


def millions() -> None:
    works = {"Nebula, 2,000 sparse genes": _many_cells, "ctxnet, 30 contexts and 50 genes": _many_samples}
    rows = {(name, n): in_new_process(work, n) for name, work in works.items() for n in (10**5, 10**6)}
    show("Default fits, cold:", pd.DataFrame(rows).T)


warnings.simplefilter("ignore", UserWarning)
if __name__ == "__main__":
    run_parts(__doc__, floors, operations, commands, millions)
