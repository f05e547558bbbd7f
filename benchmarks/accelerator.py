"""The two largest jobs, with the data on whatever device JAX has."""

import jax
import jax.numpy as jnp
import pandas as pd

from benchmarks import mcmc, network_speed
from benchmarks.nebula_speed import iteration_seconds
from benchmarks.report import median_seconds, run_parts, show, timed
from ctxnet.cohort.simulated import timing_cohort
from nebula_jax import core
from nebula_jax.core import vb


def variational() -> None:
    tables = jax.device_put(timing_cohort(5000, 100_000)[0])
    rows = [core.Observations.complete(tables[name]) for name in ("continuous", "binary")]
    start = jax.nn.softmax(0.01 * jax.random.normal(jax.random.key(0), (5000, 10)))
    families = core.Gaussian().anchored(rows[0]), core.Bernoulli()
    arguments = families, rows, core.Prior(1.0, core.Ising.independent(jnp.ones(100_000))), start
    row = {
        "whole fit, cold s": timed(vb.fit, *arguments)[0],
        "whole fit, warm s": median_seconds(vb.fit, *arguments, repeats=3),
    }
    show("The published VB fit at 5,000 x 100,000:", pd.Series(row | iteration_seconds(tables)))


if __name__ == "__main__":
    run_parts(__doc__, variational, network_speed.bootstraps, mcmc.sweeps)
