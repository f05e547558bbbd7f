"""The networks paper's Table 1 and Figure 3A: held-out error of three network classes, and by disease."""

import numpy as np
import pandas as pd

import ctxnet
from experiments.common import Experiment

run = Experiment.from_command_line(__doc__)
C, X, train = run.tumours()
fitted, test, summary, gains = (C[train], X[train]), (C[~train], X[~train]), {}, {}
for network in ["markov"] if run.quick else ["markov", "neighborhood", "correlation"]:
    models = ctxnet.baselines(network, "cancer_type", C["cancer_type"].nunique()) | run.networks(network)
    errors = pd.DataFrame({name: model.fit(*fitted).measure_mses(*test) for name, model in models.items()})
    summary[network, "mse"] = errors.mean()
    spreads = {
        name: np.std([member.score(*test) for member in models[name].members()])
        for name in ("published", "default")
    }
    summary[network, "sd"] = pd.Series(spreads)
    gains[network] = ctxnet.split_gain(models["default"], *fitted, *test)
    if network == "markov":
        shown = errors[["cohorts", "context clusters", "context's means, cohorts shrunk", "published", "default"]]
        by_disease = errors.groupby(C["cancer_type"]).mean()
        run.table(
            "networks_figure_3a",
            pd.DataFrame(
                {f"diseases that {name} wins": by_disease.gt(by_disease[name], axis=0).sum() for name in spreads}
            ),
        )
        axes = run.panels(1, size=(10, 4))
        ctxnet.plots.errors_by_disease(shown, C["cancer_type"], relative_to="cohorts", ax=axes[0])
        run.picture("networks_figure_3a", axes)
run.table("networks_table_1", pd.DataFrame(summary).loc[errors.columns])
run.table("networks_gain", pd.concat(gains))
