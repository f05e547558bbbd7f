"""A page that explains fitted clusters."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import check_count, some
from ctxnet.cohort.page import Page
from ctxnet.cohort.page.parts import Grouping, Listing, is_grouping, packed
from ctxnet.cohort.statistics.survival import Survival
from ctxnet.cohort.storage.files import check_new
from ctxnet.cohort.tables import TableLike, annotate, first_names
from nebula_jax.analyses.marker_values import feature_values, standardized
from nebula_jax.analyses.report_levels import MARKERS_OF_CHOSEN, MARKERS_OF_OTHERS, PATHWAYS, ShownLevel
from nebula_jax.analyses.stability import stability
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.inputs.cohort import Modalities, SizeFactors

_MOST_GROUPINGS = 6
_CLUSTERS_DESCRIBED = 6
_GAP = -128
_STEP = 4 / 127  # standard deviations
_NOTES = {
    "Clusters": (
        "The probability is the members' mean chance of belonging. The overlap is the share of members that a "
        "cluster keeps in common with its best match in subsamples; it is fragile if either is below 0.6."
    ),
    "Markers": (
        f"Up to {MARKERS_OF_CHOSEN} for each cluster, or {MARKERS_OF_OTHERS} at other levels. The effect is its "
        "distance from the cohort's mean, in standard deviations; the probability, that of a shift of its own. "
        "A q-value is the share of false markers to expect among those as strong."
    ),
    "Pathways": (
        f"The {PATHWAYS} gene sets whose genes stand out most in each cluster, with their mean effect in standard "
        "deviations. A q-value is the share of false findings to expect among those as strong."
    ),
    "Levels": (
        "Each row adds one cluster. Evidence is the gain in log-likelihood over one cluster, and stability the "
        "agreement with subsamples, up to 1. The newest split parts the first from the second; separation is "
        "their distance in standard deviations, and the p-value tests for a gap between them."
    ),
}


def _how_many(model: Nebula) -> str:
    if model.n_clusters_ > 1:
        sizes = ", ".join(f"{size:,}" for size in np.bincount(model.labels_))
        words = f"{model.n_clusters_}, of {sizes} samples."
    else:
        words = "One: the samples show no groups."
    if model.method == "gibbs":
        probs = model.n_clusters_probs_
        words += f" The likeliest number, counting the smallest, is {probs.idxmax()} ({probs.max():.0%})."
    if model.reached_max_clusters_:
        words += " That is all that max_clusters allowed, so there may be more."
    if model.grid_ is not None:
        words += " The priors were chosen to match annotations or survival, so p-values for those are no evidence."
    return words if model.converged_ else words + " The fit had not converged."


def _how_stable(model: Nebula, refits: pd.DataFrame | None) -> str:
    sentences = []
    if hasattr(model, "stability_") and model.n_clusters_ > 1:
        fragile = model.stability_.query("fragile").index
        sentences.append(
            f"{len(fragile)} of {model.n_clusters_} are fragile, and may not come back: {some(fragile)}."
            if len(fragile)
            else "None is fragile: each comes back when the search is repeated on 80% of the samples."
        )
    if refits is not None:
        sentences.append(
            f"In {len(refits.attrs['ari'])} refits to 80% of the samples, {(refits['jaccard'] > 0.75).sum()} of "
            f"{len(refits)} came back with a mean overlap above 0.75. The adjusted Rand index, which is 1 for the "
            f"same clusters and 0 by chance, was {np.mean(refits.attrs['ari']):.2f}."
        )
    return " ".join(sentences) or ("There is only one." if model.n_clusters_ == 1 else "That was not measured.")


def _what_defines(clusters: pd.DataFrame) -> str:
    phrases = clusters.set_index("cluster")["top markers"].dropna()
    sentences = [f"Cluster {cluster}: {words}." for cluster, words in phrases.iloc[:_CLUSTERS_DESCRIBED].items()]
    if len(phrases) > _CLUSTERS_DESCRIBED:
        sentences.append("The table has the rest.")
    return " ".join(sentences) or "No feature was selected."


def _marker_view(levels: list[ShownLevel], pairs: pd.Index, scores: pd.DataFrame) -> dict[str, Any]:
    """What markers.js draws, from the standardised values of these (modality, feature) pairs."""

    def positions(level: ShownLevel) -> list[list[int]]:
        found = pairs.get_indexer(pd.MultiIndex.from_frame(level.markers[["modality", "feature"]]))
        return [found[level.markers["cluster"] == k].tolist() for k in range(level.model.n_clusters_)]

    return {
        "features": scores.columns.tolist(),
        "values": packed(np.nan_to_num(np.rint(scores.to_numpy(float) / _STEP), nan=_GAP).astype(np.int8)),
        "step": _STEP,
        "gap": _GAP,
        "markers": {level.name: positions(level) for level in levels},
    }


def _levels_table(model: Nebula) -> pd.DataFrame:
    if not hasattr(model, "levels_"):
        return pd.DataFrame()
    table = model.levels_.rename_axis("clusters").reset_index()
    table["chosen"] = np.where(table["chosen"], "yes", "")
    columns = ["clusters", "chosen", "evidence", "stability", "first", "second", "separation", "p_value", "kind"]
    return table.filter(columns).round({"evidence": 0})


def write_report(
    model: Nebula,
    data: Modalities,
    path: str | PathLike,
    *,
    annotations: TableLike | None = None,
    survival: TableLike | None = None,
    covariates: TableLike | None = None,
    size_factors: SizeFactors = None,
    time_unit: str | None = None,
    n_resamples: int | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page that works offline. It holds every sample's name, annotations and survival.

    Args:
        model: a fitted `Nebula`.
        data: those of the fit, matched by sample name.
        path: of the file to write.
        annotations: (n, k) diseases or other context to show, matched by sample name.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.
        covariates: (n, c) those of the fit, if it had any.
        size_factors: those of the fit, if it had any.
        time_unit: that of survival, such as "months". By default it is read from the name of the column.
        n_resamples: whole VB refits to 80% of the samples, a harder test of stability that takes most of the time.
            By default none if the model has its own `stability_`, and otherwise 3.
        overwrite: whether to replace a file at `path`. Default `False`.
    """
    check_new(Path(path), overwrite)
    check_count("n_resamples", n_resamples, least=0, optional=True)
    levels = ShownLevel.all_of(model)
    values = feature_values(model, data, pd.concat([level.markers for level in levels]))
    n = len(values)
    samples = first_names(survival, annotations) if model.samples_ is None else model.samples_
    outcomes = None if survival is None else Survival.of(survival, samples, n, time_unit)
    markers = {level.name: level.described_markers(values) for level in levels}
    clusters = {level.name: level.clusters(markers[level.name]) for level in levels}
    refits = None
    if count := 3 * (not hasattr(model, "stability_")) if n_resamples is None else n_resamples:
        refits = stability(
            model, data, n_resamples=count, covariates=covariates, size_factors=size_factors, random_state=0
        )
        clusters["cluster"]["overlap in refits"] = refits["jaccard"]
    tables = {
        "Clusters": clusters,
        "Markers": markers,
        "Pathways": {level.name: level.pathways() for level in levels},
    }
    listings = [Listing(title, _NOTES[title], own, dict.fromkeys(own, "cluster")) for title, own in tables.items()]

    groupings = [level.grouping() for level in levels]
    context = pd.DataFrame(index=values.index)
    if annotations is not None:
        context = annotate(annotations, "annotations", samples, n).set_axis(values.index)
        context = context.rename(columns={level.name: f"{level.name} (given)" for level in levels})
    given = [Grouping(str(name), column) for name, column in context.items() if is_grouping(column)]
    scores = standardized(model, values)
    own_markers = values.columns.isin(pd.MultiIndex.from_frame(levels[0].markers[["modality", "feature"]]))
    page = Page(
        title=f"Clusters of {n:,} samples",
        answers=[
            ("How many clusters?", _how_many(model)),
            ("How stable are they?", _how_stable(model, refits)),
            ("What defines them?", _what_defines(clusters["cluster"])),
        ],
        listings=[*listings, Listing.fixed("Levels", _NOTES["Levels"], _levels_table(model))],
        points=scores.fillna(0).to_numpy()[:, own_markers | (not own_markers.any())],
        groupings=[groupings[0], *given[:_MOST_GROUPINGS], *groupings[1:]],
        context=context,
        view="markers",
        view_data=_marker_view(levels, values.columns, scores),
        survival=outcomes,
    )
    page.write(path, overwrite)
