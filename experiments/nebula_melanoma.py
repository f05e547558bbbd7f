"""The Nebula paper's Figure 4: melanoma subtypes and survival."""

import numpy as np
import pandas as pd

import ctxnet
import nebula_jax
from experiments import data
from experiments.common import Experiment
from nebula_jax import Nebula

run = Experiment.from_command_line(__doc__)
tables, clinical, graph = data.pancancer(run.data)
samples, survival = clinical.index[clinical["cancer_type"] == "SKCM"], data.survival(run.data)
tables = {name: table.loc[samples] for name, table in tables.items()}
grid = {"concentration": [10.0, 100.0]} if run.quick else nebula_jax.paper_grid("rna", "dna")


def chosen(known: pd.Index) -> pd.Series:
    """All samples' clusters, under the setting that best splits the survival of the `known` ones."""
    found = nebula_jax.select(
        Nebula.paper(random_state=0), tables, grid, survival=survival.reindex(known), graph=graph
    )
    return pd.Series(found.model.labels_, samples)


first = samples[np.random.default_rng(0).permutation(len(samples)) < len(samples) / 2]
second = samples.difference(first)
labels = {
    "published, chosen on these rows": chosen(samples),
    "default": pd.Series(Nebula(6 if run.quick else 20, random_state=0).fit_predict(tables, graph=graph), samples),
    "TCGA expression subtypes": data.table(run.data / "tcga_pancancer", "subtypes")["mrna"].reindex(samples),
    "published, scored on the second half": chosen(first)[second],
    "published, scored on the first half": chosen(second)[first],
}
tests = {
    name: ctxnet.log_rank(own, survival, n_permutations=19 if run.quick else None) for name, own in labels.items()
}
rows = {
    name: {"samples": test.groups["size"].sum(), "groups": len(test.groups), "p": test.p_value}
    for name, test in tests.items()
}
run.table("nebula_figure_4", pd.DataFrame(rows).T)
axes = run.panels(3, size=(4.8, 4.8))
for ax, (name, own) in zip(axes, labels.items()):
    nebula_jax.plots.survival_curves(own, survival, ax=ax).set(title=name, xlabel="days")
run.picture("nebula_figure_4", axes)
