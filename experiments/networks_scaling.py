"""The networks paper's Figure 2: error against the numbers of contexts and of samples in each."""

import itertools

import numpy as np
import pandas as pd

import ctxnet
from ctxnet.cohort.simulated import sliding_correlation
from experiments.common import Experiment

run = Experiment.from_command_line(__doc__, needs_data=False)
cells = [(10, 10, 0)] if run.quick else itertools.product((10, 100, 1000), (1, 10, 50), range(5))
rows = []
for contexts, each, seed in cells:
    C, X = sliding_correlation(contexts, each, seed)
    models = {"population": ctxnet.PopulationNetworks(), "grouped": ctxnet.CohortNetworks(0)}
    for name, model in (models | run.networks(n_bootstraps=1, seed=seed)).items():
        if name != "grouped" or each > 1:
            error = np.mean((model.fit(C, X).predict_partial_correlations(C)[:, 0, 1] - C[:, 0]) ** 2)
            rows.append({"model": name, "contexts": contexts, "samples in each": each, "error": error})
table = pd.DataFrame(rows).pivot_table("error", ["samples in each", "contexts"], "model", sort=False).sort_index()
run.table("networks_figure_2", table)

axes = run.panels(len(table.index.levels[0]), size=(3.6, 3.2))
for ax, (each, errors) in zip(axes, table.groupby("samples in each")):
    ctxnet.plots.effect(errors.droplevel(0).rename_axis(columns="squared error of the edge"), ax=ax)
    ax.set(xscale="log", yscale="log", ylim=(2e-5, 1), title=f"{each} per context")
    ax.get_legend().set_visible(ax is axes[-1])
run.picture("networks_figure_2", axes)
