"""The Nebula paper's Figures 2 and 3: tumours of all types, clustered with a pathway and immune graph."""

import pandas as pd

import ctxnet
import nebula_jax
from experiments import data
from experiments.common import Experiment
from nebula_jax import Nebula, plots

run = Experiment.from_command_line(__doc__)
tables, clinical, graph = data.pancancer(run.data)
clinical = run.rows(clinical)
tables = {name: table.loc[clinical.index] for name, table in tables.items()}
activity = clinical[["leukocyte_fraction", "stemness_rna"]].join(
    data.table(run.data / "tcga_pancancer", "pathway_alterations")
)

grid = {"concentration": [10.0, 100.0]} if run.quick else nebula_jax.paper_grid("rna", "dna")
chosen = nebula_jax.select(
    Nebula.paper(max_clusters=30, random_state=0), tables, grid, annotations=activity, graph=graph
)
print(chosen.table.iloc[0].to_string())
default = Nebula(6 if run.quick else 40, random_state=0)
models = {"published": chosen.model, "default": default.fit(tables, graph=graph)}
if not run.quick:
    models["default, tissue removed"] = Nebula(random_state=0).fit(
        tables, graph=graph, covariates=clinical[["cancer_type"]]
    )

rows = {}
for name, model in models.items():
    tissues = pd.crosstab(model.labels_, clinical["cancer_type"].to_numpy())
    mixed = tissues.max(axis=1) < tissues.sum(axis=1) / 2
    explained = activity.groupby(model.labels_).transform("mean").where(activity.notna()).var() / activity.var()
    rows[name] = {
        "clusters": model.n_clusters_,
        "AMI with tissue": ctxnet.agreement(model.labels_, clinical["cancer_type"])["ami"],
        "samples in mixed clusters": tissues[mixed].sum().sum() / len(clinical),
        **{f"R2 {column}": explained[column] for column in activity.columns[:2]},
        "R2 pathways": explained.iloc[2:].mean(),
    }
run.table("nebula_figure_2", pd.DataFrame(rows).T)

shown = clinical.sample(min(len(clinical), 60 if run.quick else 3000), random_state=0).index
points, axes = plots.map_coordinates(tables["rna"].loc[shown]), run.panels(3, 2, (5, 3.9))
colours = {"tissue": clinical["cancer_type"]} | {
    name: pd.Series(model.labels_, model.samples_) for name, model in models.items()
}
for ax, (name, labels) in zip(axes, (colours | dict(activity.iloc[:, :2].items())).items()):
    plots.sample_map(points, labels, ax=ax).set_title(name)
run.picture("nebula_figure_2", axes)
