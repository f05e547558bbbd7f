"""False-positive rate, power and per-edge false-discovery rate of `rewiring_test`."""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cohorts import as_context, curved, varied_cohort
from benchmarks.report import show
from ctxnet import rewiring_test
from ctxnet.cohort.simulated import network_cohort
from ctxnet.statistics.covariance import standard_form

SIZE = {"n": 500, "p": 10, "n_continuous": 4, "density": 0.3}
NULLS: dict[str, dict[str, Any]] = {
    "nothing": {"mean_size": 0.0},
    "linear means": {},
    "curved and interacting means": {"mean_effects": curved},
    "variances": {"mean_size": 0.0, "log_spread": 0.4},
    "nothing, heavy tails": {"mean_size": 0.0, "tail_degrees": 3.5},
    "all of them, heavy tails": {"mean_effects": curved, "log_spread": 0.4, "tail_degrees": 3.5},
}
ALTERNATIVES: dict[str, dict[str, Any]] = {
    "monotone": {"drivers": lambda context: np.tanh(context[:, :1])},
    "U-shaped": {"drivers": lambda context: np.tanh(curved(context)[:, :1])},
    "wave": {"drivers": lambda context: np.tanh(curved(context)[:, 1:2])},
}


def rejection_rate(cohorts: int, **settings: Any) -> float:
    drawn = (varied_cohort(seed, **SIZE | settings) for seed in range(cohorts))
    return float(
        np.mean([rewiring_test(as_context(c), c.expression, random_state=0).p_value < 0.05 for c in drawn])
    )


def edge_rates(cohort: Any, context: Any, kind: str) -> dict[str, float]:
    """The realised false-discovery proportion and the power at q = 0.1."""
    edges = rewiring_test(context, cohort.expression, kind=kind, random_state=0).edges
    truth = cohort.precisions if kind == "partial" else standard_form(np.linalg.inv(cohort.precisions), True)[0]
    varies, found = truth.std(0)[edges.source, edges.target] > 1e-9, edges.q_value.to_numpy() <= 0.1
    return {
        "false discoveries": (found & ~varies).sum() / max(found.sum(), 1),
        "power": found[varies].sum() / max(varies.sum(), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000, help="for each null; a tenth as many for the rest")
    count = parser.parse_args().cohorts
    few = max(count // 10, 1)

    nulls = {name: rejection_rate(count, rewiring=0.0, **settings) for name, settings in NULLS.items()}
    show(f"Rejections at 5% in {count} cohorts where context changes:", pd.Series(nulls))
    power = {
        name: rejection_rate(few, n=1500, by_disease=0.0, **settings) for name, settings in ALTERNATIVES.items()
    }
    show(f"Rejections at 5% in {few} cohorts of 1,500 where one column rewires:", pd.Series(power))

    rates = {}
    for kind, density in (("partial", 0.1), ("marginal", 0.02)):
        drawn = (varied_cohort(seed, n=2000, p=15, density=density, n_continuous=4) for seed in range(few))
        rates[kind] = pd.DataFrame(edge_rates(cohort, as_context(cohort), kind) for cohort in drawn).mean()
    cohort = network_cohort()
    rates["partial, network_cohort"] = pd.Series(edge_rates(cohort, cohort.context, "partial"))
    show("Edges at q = 0.1:", pd.DataFrame(rates).T)
    columns = rewiring_test(cohort.context, cohort.expression, random_state=0).columns
    show(
        "Continuous columns of network_cohort at q = 0.05; 25 to 27 drive it:",
        columns.query("index >= 25 and q_value <= 0.05"),
    )


if __name__ == "__main__":
    main()
