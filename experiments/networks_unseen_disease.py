"""The networks paper's Figure 3B: Markov networks for a disease that training left out."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd

import ctxnet
from experiments.common import Experiment


def held_out_errors(run: Experiment, disease: str) -> pd.DataFrame:
    C, X, _ = run.tumours()
    held, models = C["cancer_type"] == disease, ctxnet.baselines() | run.networks()
    return pd.DataFrame(
        {name: model.fit(C[~held], X[~held]).measure_mses(C[held], X[held]) for name, model in models.items()}
    )


if __name__ == "__main__":
    run = Experiment.from_command_line(__doc__)
    diseases = run.tumours()[0]["cancer_type"]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share any GPU
    # Each disease leaves another shape to compile, which one process would do on one core.
    with ProcessPoolExecutor(max(1, (os.cpu_count() or 1) // 3), multiprocessing.get_context("spawn")) as pool:
        errors = pd.concat(pool.map(partial(held_out_errors, run), diseases.unique()[: 1 if run.quick else None]))
    means = errors.groupby(diseases).mean()
    run.table(
        "networks_figure_3b",
        pd.DataFrame(
            {
                "mean over diseases": means.mean(),
                "diseases better than population": means.lt(means["population"], axis=0).sum(),
            }
        ),
    )
    axes = run.panels(1, size=(10, 4))
    ctxnet.plots.errors_by_disease(errors, diseases, relative_to="population", ax=axes[0])
    run.picture("networks_figure_3b", axes)
