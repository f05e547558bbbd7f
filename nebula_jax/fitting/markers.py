"""Tables of what defines each cluster."""

import jax
import numpy as np
import pandas as pd
from scipy import special, stats

from ctxnet.cohort.jobs.programs import program
from nebula_jax.core import Data, Family
from nebula_jax.fitting.records import ByModality
from nebula_jax.inputs.graph import text_names


@program()
def _effects(family: Family, data: Data, responsibilities: jax.Array) -> jax.Array:
    return family.effects(data, responsibilities)


def effects(family: Family, data: Data, responsibilities: np.ndarray) -> np.ndarray:
    """`family.effects`, compiled."""
    padded = np.pad(responsibilities, ((0, len(data.baseline) - len(responsibilities)), (0, 0)))
    return np.asarray(_effects(family, data, padded))


def marker_table(
    probs: ByModality, effects: ByModality, q_values: ByModality | None, least: float, most_q: float
) -> pd.DataFrame:
    """A row for each feature that a cluster selects with at least one probability, and at most one q-value."""
    tables = []
    for modality, table in probs.items():
        passes = True if q_values is None else q_values[modality].to_numpy() <= most_q
        features, clusters = np.nonzero((table.to_numpy() >= least) & passes)
        effect = effects[modality].to_numpy()[features, clusters]
        columns = {
            "cluster": clusters,
            "modality": modality,
            "feature": table.index[features],
            "probability": table.to_numpy()[features, clusters],
            "direction": np.where(effect < 0, "down", "up"),
            "effect": effect,
        }
        if q_values is not None:
            columns["q_value"] = q_values[modality].to_numpy()[features, clusters]
        tables.append(pd.DataFrame(columns))
    markers = pd.concat(tables, ignore_index=True)
    order = np.lexsort((-markers["probability"] * markers["effect"].abs(), markers["cluster"]))
    markers = markers.iloc[order].reset_index(drop=True)
    markers.insert(1, "rank", markers.groupby("cluster").cumcount() + 1)
    return markers


def pathway_table(probs: ByModality, effects: ByModality, gene_sets: dict[str, list[str]]) -> pd.DataFrame:
    """A row for each cluster, modality and gene set with members there, lowest p-value first.

    The test is Wilcoxon's, of the members' absolute effects against the other features'. Effects owe nothing to
    the graph, which may be made of these very sets, and ranks let no set of a few genes score high.
    """
    records = []
    for modality, table in probs.items():
        names = {name: position for position, name in enumerate(text_names(table.index))}
        values = table.to_numpy()
        shifts = effects[modality].to_numpy()
        background = values.mean(0)
        ranks = stats.rankdata(np.abs(shifts) * (values.shape[1] > 1), axis=0)
        rank_scores = (ranks - ranks.mean(0)) / (ranks.std(0) + 1e-12)
        for pathway, genes in gene_sets.items():
            members = [names[gene] for gene in genes if gene in names]
            if not members:
                continue
            variance = len(members) * max(len(names) - len(members), 1) / max(len(names) - 1, 1)
            p_values = special.ndtr(-rank_scores[members].sum(0) / np.sqrt(variance))
            selected = values[members].mean(0)
            enrichment = (selected - background) / np.sqrt((background * (1 - background) + 1e-6) / len(members))
            by_cluster = zip(selected, background, enrichment, shifts[members].mean(0), p_values)
            head = modality, pathway, len(set(genes)), len(members)
            records += [(cluster, *head, *row) for cluster, row in enumerate(by_cluster)]
    of_set = ["cluster", "modality", "pathway", "set_size", "n_features"]
    pathways = pd.DataFrame(
        records, columns=[*of_set, "selected", "background", "enrichment", "effect", "p_value"]
    )
    pathways["q_value"] = stats.false_discovery_control(pathways["p_value"].astype(float))
    return pathways.sort_values(
        ["cluster", "p_value", "enrichment"], ascending=[True, True, False], ignore_index=True
    )
