"""Do the edges that change with TP53 and PIK3CA in one half of the patients come back in the other half?"""

import numpy as np
import pandas as pd

import ctxnet
from experiments.common import Experiment
from experiments.data import mutations_and

RATE = 0.05


def two_halves(C: pd.DataFrame, X: pd.DataFrame, gene: str) -> pd.DataFrame:
    """The first half's discoveries, up to the best 1,000, beside the same edges in the second half."""
    is_first = np.random.default_rng(0).random(len(C)) < 0.5
    first = ctxnet.differential_edges(C[is_first], X[is_first], gene, "cancer_type", "marginal")
    first = first[first["q_value"] <= RATE]
    # A result lists only the best of very many edges, so the second half tests a few genes at a time.
    seconds = []
    for start in range(0, min(len(first), 1000), 200):
        run = first[start : start + 200]
        genes = X.columns[X.columns.isin(run["source"]) | X.columns.isin(run["target"])]
        second = ctxnet.differential_edges(C[~is_first], X.loc[~is_first, genes], gene, "cancer_type", "marginal")
        seconds.append(run.merge(second, on=["source", "target"], suffixes=("", "_second")))
    both = pd.concat(seconds) if seconds else first.assign(effect_second=0.0, p_value_second=1.0)
    return both.assign(n_found=len(first))


def summary(both: pd.DataFrame) -> dict[str, float]:
    agrees = both["effect"] * both["effect_second"] > 0
    return {
        "found": both["n_found"].max() if len(both) else 0,
        "same sign": agrees.mean(),
        "and p < 0.05": (agrees & (both["p_value_second"] < 0.05)).mean(),
    }


if __name__ == "__main__":
    run = Experiment.from_command_line(__doc__)
    axes, rows = run.panels(2), {}
    for ax, table in zip(axes, ("protein_rppa", "expression_zscores")):
        C, X = mutations_and(run.data, table)
        X = X.iloc[:, : 10 if run.quick else None]
        for gene in ("TP53", "PIK3CA"):
            both = two_halves(C, X, gene)
            rows[table, gene] = summary(both)
            ax.scatter(both["effect"], both["effect_second"], s=8, alpha=0.6, label=gene)
        ax.axline((0, 0), slope=1, color="grey", lw=0.8)
        ax.axhline(0, color="grey", lw=0.4)
        ax.set(title=table, xlabel="effect in the half that found it", ylabel="effect in the other half")
        ax.legend()
    run.table("networks_mutations", pd.DataFrame(rows).T)
    run.picture("networks_mutations", axes)
