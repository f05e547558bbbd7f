"""Whether Nebula's probabilities come true: in simulations, and in real cohorts fitted without the sample."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.report import data_folder, run_parts, show
from benchmarks.subtypes import cohorts, show_with_mean
from benchmarks.unsure_cohorts import KINDS
from experiments import data as real
from nebula_jax import Nebula

BINS = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
FOUND = 0.75  # of samples rightly placed
SURE = 0.9
FOLDS = 5


def _claims(probs: np.ndarray, truth: np.ndarray, meaning: np.ndarray) -> dict[str, np.ndarray]:
    return {"claimed": probs.max(1), "true": meaning[probs.argmax(1)] == truth}


def _simulated_claims(seeds: range, **settings: object) -> Iterator[pd.DataFrame]:
    for kind, (draw, strengths) in KINDS.items():
        for strength in strengths:
            for seed in seeds:
                values, truth, means = draw(strength, np.random.default_rng(seed))
                known, new = np.split(np.arange(len(truth)), 2)
                model = Nebula(n_clusters=len(means), random_state=0, **settings).fit(values[known])
                shared = np.eye(len(means))[model.labels_].T @ np.eye(len(means))[truth[known]]
                meaning = linear_sum_assignment(shared, maximize=True)[1]
                shifted = means[meaning[: model.n_clusters_]] != 0
                found = {
                    "responsibilities_": _claims(model.responsibilities_, truth[known], meaning),
                    "predict_proba": _claims(model.predict_proba(values[new]), truth[new], meaning),
                    "markers": {"claimed": np.ravel(model.selection_probs_["data"].T), "true": shifted.ravel()},
                }
                if found["responsibilities_"]["true"].mean() > FOUND:
                    found["markers of found clusters"] = found["markers"]
                for result, claims in found.items():
                    yield pd.DataFrame(claims).assign(result=result, kind=kind, strength=strength)


def _show_reliability(claims: pd.DataFrame) -> None:
    bins = pd.cut(claims["claimed"].clip(0, 1), BINS, include_lowest=True).rename("bin")
    by_bin = claims.groupby(["result", bins], observed=True)
    show("By bin:", by_bin[["claimed", "true"]].mean().assign(count=by_bin.size()))
    samples = claims[~claims["result"].str.startswith("markers")].groupby(
        ["kind", "strength", "result"], sort=False
    )
    show("By cohort:", samples[["claimed", "true"]].mean().unstack())


def simulations() -> None:
    """Told the number of clusters, so that each is paired with a true one even where none can be found."""
    _show_reliability(pd.concat(_simulated_claims(range(4)), ignore_index=True))


def sampled() -> None:
    _show_reliability(pd.concat(_simulated_claims(range(1), method="gibbs", n_chains=2), ignore_index=True))


def _rows(data: dict[str, pd.DataFrame], samples: pd.Index) -> dict[str, pd.DataFrame]:
    return {name: table[table.index.isin(samples)] for name, table in data.items()}


def _held_out(data: dict[str, pd.DataFrame], labels: pd.Series) -> Iterator[pd.DataFrame]:
    """A refit may have another level, so a cluster is kept if most of it or most of the new one is shared."""
    order = labels.sample(frac=1, random_state=0).index
    for rest in np.reshape(order[: len(order) // FOLDS * FOLDS], (FOLDS, -1)):
        refit = Nebula(random_state=0).fit(_rows(data, order.difference(rest)))
        shared = pd.crosstab(refit.labels_.rename("refit"), labels)
        placed = refit.predict(_rows(data, rest))
        own = labels[placed.index]
        kept = shared.idxmax(axis=1)[placed].to_numpy() == own
        merged = shared.idxmax().reindex(own).to_numpy() == placed
        flags = refit.flag_unfamiliar(_rows(data, rest))
        yield pd.DataFrame({"kept": kept, "kept or merged": kept | merged, "flagged": flags})


def refits() -> None:
    rows = {}
    for name, cohort in cohorts().items():
        model = Nebula(random_state=0).fit(cohort.prepared)
        found = pd.concat(_held_out(cohort.prepared, model.labels_))
        sure = model.responsibilities_.max(axis=1)[found.index] > SURE
        rows[name] = {
            "sure": sure.mean(),
            "sure, kept": found["kept"][sure].mean(),
            "sure, kept or merged": found["kept or merged"][sure].mean(),
            "others, kept": found["kept"][~sure].mean(),
            "flagged": found["flagged"].mean(),
            "fragile clusters": model.stability_["fragile"].mean(),
        }
    show_with_mean(f"Samples above {SURE}, and their cluster in a fit to 80% without them:", rows)


def unseen_types() -> None:
    if not (folder := data_folder()):
        return
    data, references, _ = real.pbmc_facs(folder)
    types = references.iloc[:, 0]
    rows = {}
    for unseen in types.unique():
        known = types.index[types != unseen][::2]
        model = Nebula(random_state=0).fit(_rows(data, known))
        flags = model.flag_unfamiliar(_rows(data, types.index.difference(known)))
        rows[unseen] = flags.groupby(types[flags.index] == unseen).mean().set_axis(["other types", "that type"])
    show("Shares of new cells flagged, when a type is left out of pbmc_facs:", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, simulations, sampled, refits, unseen_types)
