"""The Nebula paper's Figure 5: sorted blood cells, clustered with a graph of immune markers."""

import pandas as pd
from sklearn.metrics import adjusted_rand_score, rand_score

from experiments import data
from experiments.common import Experiment
from nebula_jax import Graph, Nebula, plots

run = Experiment.from_command_line(__doc__)
graph = Graph.from_gene_sets(run.data / "gene_sets/immune_cell_markers.gmt")
markers = [gene for genes in graph.gene_sets.values() for gene in genes]
tables, labels, _ = data.pbmc_facs(run.data, n_genes=300 if run.quick else 2000, also=markers)
cells = run.rows(tables["rna"])
truth = labels.loc[cells.index, "cell_type"]
models = {
    "published": Nebula.paper(random_state=0).fit(cells, graph=graph),
    "default, no graph": Nebula(random_state=0).fit(cells),
    "default": Nebula(random_state=0).fit(cells, graph=graph),
}
rows = {
    name: {
        "clusters": model.n_clusters_,
        "Rand index": rand_score(truth, model.labels_),
        "ARI": adjusted_rand_score(truth, model.labels_),
        "share selected": (model.selection_probs_["data"] > 0.5).mean(axis=None),
    }
    for name, model in models.items()
}
run.table("nebula_figure_5", pd.DataFrame(rows).T)

points, axes = plots.map_coordinates(cells, "pca" if run.quick else "tsne"), run.panels(3, size=(4.6, 3.8))
for ax, (name, own) in zip(
    axes, {"sorted type": truth, **{key: models[key].labels_ for key in ("published", "default")}}.items()
):
    plots.sample_map(points, own, ax=ax).set_title(name)
run.picture("nebula_figure_5", axes)
axes = run.panels(2, size=(5.5, 4.6))
plots.sample_map(points, models["default"].labels_, ax=axes[0]).set_title("Blood cells by cluster")
plots.markers(models["default"], cells, per_cluster=4, ax=axes[1]).set_title("Their markers")
run.picture("nebula", axes)
