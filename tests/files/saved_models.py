"""The small models in `fixtures/`. `python -m tests.files.saved_models` adds any that are absent.

Those that exist must never be rewritten: they show that files of earlier releases still open.
"""

from pathlib import Path

import numpy as np

import ctxnet
from ctxnet import core
from nebula_jax import Graph, Nebula
from tests.cohorts import draw_cohort, draw_tumours

FOLDER = Path(__file__).parent / "fixtures"
(C, X, _), DATA = draw_tumours(0, 200), {name: table.iloc[:60, :12] for name, table in draw_cohort(0)[0].items()}
SEED, REST, GRAPH = (
    {"random_state": 0},
    X.drop(columns="A"),
    Graph.same_gene() | Graph.from_gene_sets({"set": ["g0", "g1"]}),
)
KINDS = {
    "markov": (
        lambda: ctxnet.ContextualizedMarkovNetworks(**SEED).fit(C, X),
        lambda m: m.predict_intervals(C[:3]),
    ),
    "low_rank": (
        lambda: ctxnet.ContextualizedNeighborhoodNetworks(rank=3, **SEED).fit(C, X),
        lambda m: m.measure_mses(C, X),
    ),
    "correlation": (
        lambda: ctxnet.ContextualizedCorrelationNetworks.paper(encoder="additive", n_archetypes=2, **SEED).fit(
            C, X
        ),
        lambda m: m.measure_mses(C, X),
    ),
    "cohorts": (lambda: ctxnet.CohortNetworks("tissue").fit(C, X), lambda m: m.measure_mses(C, X)),
    "metagenes": (lambda: ctxnet.Metagenes(2, pseudocount=None).fit(X), lambda m: m.transform(X)),
    "subtypes": (lambda: ctxnet.Subtypes().fit(X), lambda m: m.predict(X)),
    "regressor": (
        lambda: ctxnet.ContextualizedRegressor(**SEED).fit(C, REST, X["A"]),
        lambda m: m.predict(C, REST),
    ),
    "classifier": (
        lambda: ctxnet.ContextualizedClassifier(**SEED).fit(C, REST, X["A"] > 7),
        lambda m: m.predict_proba(C, REST),
    ),
    "bayesian": (lambda: ctxnet.ContextualizedBayesianNetworks(**SEED).fit(C, X), lambda m: m.measure_mses(C, X)),
    "cross": (
        lambda: ctxnet.ContextualizedCrossCorrelation(**SEED).fit(C, REST, X["A"]),
        lambda m: m.measure_mses(C, REST, X["A"]),
    ),
    "composed": (
        lambda: ctxnet.ContextualizedModel(
            core.Loss(core.family.structural_errors, {"network": ("p", "p")}), **SEED
        ).fit(C, X - 7),
        lambda m: m.measure_losses(C, X - 7),
    ),
    "nebula": (
        lambda: Nebula(4, **SEED).fit(DATA, graph=GRAPH, covariates=C[:60]["flag"]),
        lambda m: m.score_samples(DATA, covariates=C[:60]["flag"]),
    ),
    "nebula_paper": (lambda: Nebula.paper(max_clusters=4, **SEED).fit(DATA), lambda m: m.score_samples(DATA)),
    "nebula_gibbs": (
        lambda: Nebula(3, method="gibbs", max_factors=2, n_chains=1, n_draws=20, **SEED).fit(DATA),
        lambda m: m.score_samples(DATA),
    ),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, (fit, predict) in KINDS.items():
        if not (FOLDER / f"{name}.zip").exists():
            (model := fit()).save(FOLDER / f"{name}.zip")
            np.save(FOLDER / f"{name}.npy", np.asarray(predict(model)))
