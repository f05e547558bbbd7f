"""Networks of real cohorts beside the baselines, and which edges exist."""

import warnings

import numpy as np
import pandas as pd
from sklearn.covariance import GraphicalLassoCV
from sklearn.metrics import roc_auc_score

import ctxnet
from benchmarks.report import data_folder, run_parts, show, timed
from benchmarks.subtypes import show_with_mean
from ctxnet.cohort.simulated import N_TRAIN, network_cohort, sliding_edges_cohort
from experiments import data as real


def tasks() -> dict[str, real.NetworkTask]:
    return real.network_tasks(folder) if (folder := data_folder()) else {}


def markov() -> ctxnet.ContextualizedMarkovNetworks:
    return ctxnet.ContextualizedMarkovNetworks(random_state=0)


def errors() -> None:
    rows = {}
    for name, (C, X, cohort) in tasks().items():
        rng = np.random.default_rng(0)
        test = rng.random(len(X)) < 0.2
        seconds, model = timed(markov().fit, C[~test], X[~test])
        baselines = [own.fit(C[~test], X[~test]) for own in ctxnet.baselines("markov", cohort).values()]
        ours, *others = (-own.score(C[test], X[test]) for own in (model, *baselines))
        shuffled = (
            X.iloc[:, :200]
            .groupby(C[cohort].fillna("none"))
            .transform(lambda gene, rng=rng: rng.permutation(gene.to_numpy()))
        )
        null = ctxnet.rewiring_test(C[[cohort]], shuffled, random_state=0)
        found = (null.edges["q_value"] < 0.1).sum()
        rows[name] = {
            "over best baseline": ours / min(others),
            "cold seconds": seconds,
            "null p": null.p_value,
            "null edges": found,
        }
    show_with_mean("Held-out MSE, and the rewiring test on genes shuffled within cohorts:", rows)


def _graph_rates(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    absent = ~truth & ~np.eye(truth.shape[-1], dtype=bool)
    false_shares = (found & absent).sum((1, 2)) / np.maximum(found.sum((1, 2)), 1)
    return {
        "sensitivity": found[truth].mean(),
        "specificity": 1 - found[absent].mean(),
        "false share": false_shares.mean(),
    }


def graphs(n_cohorts: int = 30) -> None:
    rates = []
    for seed in range(100, 100 + n_cohorts):
        C, X, truth = sliding_edges_cohort(10, seed)
        model = markov().fit(C, X)
        rates += [{"rate": rate} | _graph_rates(model.predict_graphs(C, rate) != 0, truth) for rate in (0.1, 0.15)]
    show(f"predict_graphs on {n_cohorts} of sliding_edges_cohort(10):", pd.DataFrame(rates).groupby("rate").mean())
    context, expression, _, precisions = network_cohort()
    found = markov().fit(context[:N_TRAIN], expression[:N_TRAIN]).predict_graphs(context[N_TRAIN:]) != 0
    truth = (precisions[N_TRAIN:] != 0) & ~np.eye(50, dtype=bool)
    show("On network_cohort, at the default rate of 0.1:", pd.Series(_graph_rates(found, truth)))


def known_edges() -> None:
    """Of the pairs that the reference covers: all in sachs, and elsewhere those with one of its regulators."""
    rows = {}
    for name, (C, X, _) in tasks().items():
        if not (path := data_folder() / "network_cohorts" / name / "truth.csv").exists():
            continue
        arcs = pd.read_csv(path)
        truth = pd.crosstab(arcs["source"], arcs["target"]).reindex(
            index=X.columns, columns=X.columns, fill_value=0
        )
        is_regulator = X.columns.isin(arcs["source"]) | (name == "sachs")
        covered = np.triu(is_regulator[:, None] | is_regulator, 1)
        is_true = (truth + truth.T).to_numpy()[covered] > 0
        model = markov().fit(C, X)
        lasso = GraphicalLassoCV().fit((X - X.mean()) / X.std()).precision_
        strengths = {
            "ctxnet": np.abs(model.predict_partial_correlations(C[::10])).mean(0),
            "graphical lasso": np.abs(lasso) / np.sqrt(np.outer(np.diag(lasso), np.diag(lasso))),
            "correlation": X.corr().abs().to_numpy(),
        }
        listed = (model.predict_graphs(C[::10]) != 0).any(0)[covered]
        rows[name] = {method: roc_auc_score(is_true, own[covered]) for method, own in strengths.items()} | {
            "share known": is_true.mean(),
            "listed": listed.sum(),
            "of those, known": is_true[listed].mean(),
        }
    show("AUROC for the known edges, and the edges that predict_graphs gives any sample:", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, errors, graphs, known_edges)
