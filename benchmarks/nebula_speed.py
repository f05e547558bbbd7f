"""The speed of Nebula's VB beside the R package, scikit-learn and the time to read the data."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

import nebula_jax
from benchmarks.peers import r_nebula
from benchmarks.report import data_folder, in_new_process, median_seconds, peak_gigabytes, run_parts, show, timed
from ctxnet.cohort.simulated import timing_cohort
from experiments import data as real
from nebula_jax import Graph, Nebula, core, paper_grid
from nebula_jax.core import vb

NEVER = vb.Settings(tolerance=-1.0)


def published(tables: dict[str, Any], ising: core.Ising | None = None) -> tuple[vb.State, Any, core.Prior]:
    """The first state, data and prior of the published model on `timing_cohort`, with H = 10."""
    observations = [core.Observations.complete(tables[name]) for name in ("continuous", "binary")]
    families = [family.anchored(rows) for family, rows in zip((core.Gaussian(), core.Bernoulli()), observations)]
    data = [jax.jit(core.Family.prepare)(*pair) for pair in zip(families, observations)]
    prior = core.Prior(1.0, ising or core.Ising.independent(jnp.ones(sum(t.shape[1] for t in tables.values()))))
    start = jax.nn.softmax(0.01 * jax.random.normal(jax.random.key(0), (len(observations[0].values), 10)))
    return vb.init(families, data, prior, start), data, prior


def iteration_seconds(tables: dict[str, Any]) -> dict[str, float]:
    """The first iteration reads the data twice; once responsibilities are exactly 0 or 1, once."""
    state, *problem = published(tables)
    cold = timed(vb.run, state, *problem, NEVER, 1)[0]
    end = vb.run(state, *problem, vb.Settings(), 1000)
    count = int(end.iteration)
    first = median_seconds(vb.run, state, *problem, NEVER, 1)
    whole = median_seconds(vb.run, state, *problem, vb.Settings(), 1000, repeats=3)
    return {"compile s": cold - first, "first s": first, "mean s": whole / count, "iterations": count}


def mixture(max_iter: int, count: int) -> BayesianGaussianMixture:
    return BayesianGaussianMixture(n_components=count, covariance_type="diag", max_iter=max_iter, random_state=0)


def iterations() -> None:
    small, large = timing_cohort(1000, 10_000)[0], timing_cohort(5000, 10_000)[0]
    rows = {"1,000, beside R": iteration_seconds(small), "5,000, beside scikit-learn": iteration_seconds(large)}
    peer = r_nebula(list(small.values()), 10)
    rows["1,000, beside R"]["peer s"] = peer["seconds"] / peer["iterations"] if peer else np.nan
    short, long = (
        timed(mixture(steps, 10).set_params(tol=0).fit, np.hstack([*large.values()]))[0] for steps in (1, 11)
    )
    rows["5,000, beside scikit-learn"]["peer s"] = (long - short) / 10
    table = pd.DataFrame(rows).T
    show("An iteration at 10,000 features:", table.assign(times_faster=table["peer s"] / table["mean s"]))


def _fit_cell(n: int, p: int) -> dict[str, float]:
    tables, truth = timing_cohort(n, p)
    cold, model = timed(Nebula.paper(random_state=0).fit, tables)
    row = {"ARI": adjusted_rand_score(truth, model.labels_), "cold s": cold}
    row |= {"peak / data": peak_gigabytes() / (4e-9 * n * p), "warm s": timed(model.fit, tables)[0]}
    return row | {"ARI, 3 starts": adjusted_rand_score(truth, model.set_params(n_starts=3).fit_predict(tables))}


def _time_cell(n: int, p: int) -> dict[str, float]:
    tables = jax.device_put(timing_cohort(n, p)[0])
    read = jax.jit(lambda tables: [table @ jnp.ones(p // 2) for table in tables.values()])
    floor, row = median_seconds(read, tables, repeats=9), iteration_seconds(tables)
    return row | {"first / read": row["first s"] / floor, "mean / read": row["mean s"] / floor}


def table_1() -> None:
    cells = [(n, p) for n in (1000, 5000) for p in (1000, 10_000, 100_000)]
    rows = {cell: in_new_process(_fit_cell, *cell) | in_new_process(_time_cell, *cell) for cell in cells}
    show("The paper's Table 1, by samples and features:", pd.DataFrame(rows).T)


def default() -> None:
    tables, model = timing_cohort(5000, 10_000)[0], Nebula(random_state=0)
    row = {"cold s": timed(model.fit, tables)[0], "warm s": median_seconds(model.fit, tables, repeats=3)}
    row["peer s"] = timed(mixture(100, 20).fit, np.hstack([*tables.values()], dtype=float))[0]
    show("The default fit at 5,000 x 10,000, beside BayesianGaussianMixture:", pd.Series(row))


def reactome() -> None:
    if not (folder := data_folder()):
        return
    cells, rows = np.log1p(real.counts(folder / "pbmc_facs" / "pbmc_facs.h5ad")), {}
    for name, graph in (("no graph", None), ("Reactome", Graph.from_gene_sets(folder / "gene_sets/reactome.gmt"))):
        model = Nebula(random_state=0).fit(cells, graph=graph)
        data = [
            jax.jit(core.Family.prepare)(model.state_.families[0], core.Observations.complete(cells.to_numpy()))
        ]
        state = vb.init(model.state_.families, data, model.prior_, model.state_.responsibilities, factorized=False)
        rows[name] = median_seconds(vb.run, state, data, model.prior_, NEVER._replace(max_sweeps=3), 5) / 5
    show("Seconds for a default iteration on all 16,791 genes of pbmc_facs:", pd.Series(rows))


def grid() -> None:
    if not (folder := data_folder()):
        return
    data, _, graph = real.tcga_colon(folder)
    settings = paper_grid(*data)
    burden = data["alterations"].sum(axis=1)
    model = Nebula.paper(random_state=0)
    row = {
        "216 settings, cold s": timed(nebula_jax.select, model, data, settings, annotations=burden, graph=graph)[0]
    }
    edges = real.colon_edges(folder)
    if all(
        peers := [r_nebula([table.to_numpy() for table in data.values()], 10, edges, seed) for seed in range(3)]
    ):
        row["three R fits s"] = sum(peer["seconds"] for peer in peers)
    show("Model selection on tcga_colon:", pd.Series(row))


warnings.simplefilter("ignore", UserWarning)
if __name__ == "__main__":
    run_parts(__doc__, iterations, table_1, default, reactome, grid)
