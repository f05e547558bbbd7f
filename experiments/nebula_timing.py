"""The Nebula paper's Table 1: whole fits, compilation included, to three simulated groups."""

import itertools
import time

import pandas as pd

import ctxnet
from ctxnet.cohort.simulated import timing_cohort
from experiments.common import Experiment
from nebula_jax import Nebula

run, rows = Experiment.from_command_line(__doc__, needs_data=False), {}
for n, p in [(100, 100)] if run.quick else itertools.product((1000, 5000), (1000, 10_000, 100_000)):
    tables, truth = timing_cohort(n, p)
    for name, model in {"published": Nebula.paper(random_state=0), "default": Nebula(random_state=0)}.items():
        start = time.perf_counter()
        row = {
            "ARI": ctxnet.agreement(model.fit_predict(tables), truth)["ari"],
            "seconds": time.perf_counter() - start,
        }
        rows.setdefault((n, p), {}).update({(name, key): value for key, value in row.items()})
run.table("nebula_table_1", pd.DataFrame(rows).T)
