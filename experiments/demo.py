"""Both methods on simulated cohorts whose truth is known, and a report on each."""

import numpy as np
import pandas as pd

import ctxnet
import nebula_jax
from ctxnet.cohort import simulated
from experiments.common import Experiment

run = Experiment.from_command_line(__doc__, needs_data=False)
rng, n = np.random.default_rng(0), 300 if run.quick else 4000


def survival(risk: np.ndarray) -> np.ndarray:
    times, censored = rng.exponential(1000 * np.exp(-risk)), rng.exponential(2000, len(risk))
    return np.c_[np.minimum(times, censored), times < censored]


cohort, train = simulated.network_cohort(n, m=32, p=6 if run.quick else 20), np.arange(n) < 0.8 * n
C = (
    pd.DataFrame(cohort.context[:, 25:])
    .add_prefix("measure ")
    .assign(disease=[f"type {k + 1}" for k in cohort.disease])
)
X = pd.DataFrame(cohort.expression).add_prefix("gene ")
networks = (run.networks()["default"] if run.quick else ctxnet.ContextualizedMarkovNetworks(random_state=0)).fit(
    C[train], X[train]
)
print("ctxnet: error of each test sample's network. An empty network scores 1.")
for name, model in {
    "contextualized": networks,
    "one per disease": ctxnet.CohortNetworks("disease", shrink=True).fit(C[train], X[train]),
}.items():
    error = simulated.network_error(model.predict_partial_correlations(C[~train]), -cohort.precisions[~train])
    print(f"  {name}: {error:.2f}")
outcomes = survival(cohort.context[:, 25])
ctxnet.write_report(
    networks, C, X, run.out / "networks.html", train=train, by="disease", survival=outcomes, overwrite=True
)

values, truth, pathways = simulated.pathway_cohort(0.6)
data = pd.DataFrame(values).add_prefix("gene ")
graph = nebula_jax.Graph.from_gene_sets({name: data.columns[genes] for name, genes in pathways.items()})
clusters = nebula_jax.Nebula(random_state=0).fit(data, graph=graph)
differing, others = np.split((clusters.selection_probs_["data"] > 0.5).any(axis=1).to_numpy(), [140])
index = ctxnet.agreement(clusters.labels_, truth)["ari"]
print(f"nebula_jax: {clusters.n_clusters_} clusters where there are 3; adjusted Rand index {index:.2f}.")
print(f"  It selected {differing.mean():.0%} of the genes that differ, and {others.mean():.1%} of the rest.")
extras = {"annotations": pd.DataFrame({"truth": truth.astype(str)}), "survival": survival(0.7 * truth)}
nebula_jax.write_report(
    clusters, data, run.out / "clusters.html", n_resamples=0 if run.quick else 3, overwrite=True, **extras
)
print(f"Open {run.out / 'networks.html'} and {run.out / 'clusters.html'}.")
