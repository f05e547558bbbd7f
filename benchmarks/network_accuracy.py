"""The accuracy of the default network fit beside the published recipe and every baseline."""

import warnings

import numpy as np
import pandas as pd
from scipy import stats

import ctxnet
from benchmarks.cohorts import HARD_COHORTS, as_context, rewired_cohort, varied_cohort, wide_cohort
from benchmarks.report import data_folder, in_new_process, peak_gigabytes, run_parts, show, timed
from ctxnet.cohort.simulated import N_TRAIN, network_cohort, network_error
from ctxnet.estimators.contextualized import ESTIMATORS
from experiments import data as real

STRONG = {"means": "context", "shrink": True}


def simulation() -> None:
    errors, coverage = [], []
    for seed in range(5):
        context, expression, _, precisions = network_cohort(seed=seed)
        models = {f"default {name}": ESTIMATORS[name](random_state=seed) for name in ("markov", "neighborhood")}
        models |= {"published markov": ESTIMATORS["markov"].paper(random_state=seed)}
        C, truth = context[N_TRAIN:], -precisions[N_TRAIN:]
        found = {
            name: model.fit(context[:N_TRAIN], expression[:N_TRAIN]).predict_partial_correlations(C)
            for name, model in (models | ctxnet.baselines("markov", list(range(25)), 25)).items()
        }
        found["LIONESS"] = ctxnet.lioness(expression[:N_TRAIN], expression[N_TRAIN:], kind="partial")
        errors.append({name: network_error(networks, truth) for name, networks in found.items()})
        low, high = models["default markov"].predict_intervals(C)
        covered, edges = (low <= truth) & (truth <= high), ~np.eye(50, dtype=bool)
        strong = edges & (np.abs(truth) > 0.1)
        coverage.append({"all edges": covered[:, edges].mean(), "edges above 0.1": covered[strong].mean()})
    show("network_error on network_cohort, seeds 0 to 4:", pd.DataFrame(errors).agg(["mean", "max"]).T)
    show("Coverage of 95% intervals:", pd.DataFrame(coverage).mean())


def tumours() -> None:
    if not (folder := data_folder()):
        return
    (C, X, train), errors = real.tcga_networks(folder), {}
    for network, kind in ESTIMATORS.items():
        models = {"default": kind(random_state=0), "published": kind.paper(random_state=0)}
        errors[network] = {
            name: -model.fit(C[train], X[train]).score(C[~train], X[~train])
            for name, model in (models | ctxnet.baselines(network, "cancer_type", 26)).items()
        }
        gains = ctxnet.split_gain(models["default"], C[train], X[train], C[~train], X[~train])
        show(f"Where the default {network} fit's gain comes from:", gains)
    show("Test MSE on tcga_networks:", pd.DataFrame(errors))


def hard() -> None:
    rows = []
    for name, settings in HARD_COHORTS.items():
        n = settings.get("n", 3000)
        for seed in range(3):
            cohort = varied_cohort(seed, **settings | {"n": n + 3000})
            C, X = as_context(cohort), cohort.expression
            for network, kind in ESTIMATORS.items():
                models = {"default": kind(random_state=seed)} | ctxnet.baselines(network, "disease", 5)
                default, *others = (-model.fit(C[:n], X[:n]).score(C[n:], X[n:]) for model in models.values())
                rows.append({"cohort": name, "network": network, "ratio": default / min(others)})
    table = pd.DataFrame(rows).pivot_table("ratio", "cohort", "network", ["mean", "max"], sort=False)
    show("Held-out MSE of the default over that of the best baseline, 3 seeds:", table)


def _at_gene_scale(name: str) -> dict[str, float]:
    if name == "simulated":
        C, X = wide_cohort(10_000, 5000)
    else:
        folder = data_folder() / "tcga_pancancer"
        scores = real.table(folder, "expression_zscores")
        C = real.table(folder, "clinical").loc[scores.index, ["cancer_type", "age", "sex", "stage", "purity"]]
        X = stats.norm.ppf(scores.groupby(C["cancer_type"]).transform(lambda gene: gene.rank() / (len(gene) + 1)))
    train = np.random.default_rng(0).permutation(len(X)) < 0.8 * len(X)
    seconds, model = timed(ctxnet.ContextualizedMarkovNetworks(random_state=0).fit, C[train], X[train])
    test = C[~train], X[~train]
    row = {"genes": X.shape[1], "fit s": seconds, "mse": -model.score(*test)}
    model.top_edges(C), model.hubs(C), model.difference(C[train], C[~train]), model.transform(C)
    row["peak GB"] = peak_gigabytes()
    return row | {"one network mse": -ctxnet.PopulationNetworks(**STRONG).fit(C[train], X[train]).score(*test)}


def gene_scale() -> None:
    names = ["simulated"] + (["expression_zscores"] if data_folder() else [])
    show("Low-rank fits:", pd.DataFrame({name: in_new_process(_at_gene_scale, name) for name in names}).T)


def _sparse_rewiring(method: str) -> dict[str, float]:
    C, X, truth = rewired_cohort(2000, 2000)
    diseases = C.groupby("disease").head(1).sort_values("disease")
    models = {"default": ctxnet.ContextualizedMarkovNetworks(random_state=0)} | ctxnet.baselines(
        "markov", "disease"
    )
    seconds, model = timed(models[method].fit, C, X)
    row = {"network_error": network_error(model.predict_partial_correlations(diseases), truth), "fit s": seconds}
    if method == "default":
        lower, upper = model.predict_intervals(diseases)
        row["coverage of edges"] = ((lower <= truth) & (truth <= upper))[np.abs(truth) > 0.1].mean()
    return row | {"peak GB": peak_gigabytes()}


def sparse_rewiring() -> None:
    methods = "default", "context's means, one network", "context's means, cohorts shrunk"
    show(
        "2,000 genes by 2,000 samples:",
        pd.DataFrame({name: in_new_process(_sparse_rewiring, name) for name in methods}).T,
    )


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    run_parts(__doc__, simulation, tumours, hard, gene_scale, sparse_rewiring)
