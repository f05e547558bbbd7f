"""Network subtypes within each disease, and what sets each apart from the rest of its disease."""

from collections.abc import Hashable

import pandas as pd

from ctxnet.analyses.report.evidence import Finding
from ctxnet.analyses.subtypes import subtype_edges
from ctxnet.cohort.page.parts import Grouping, Listing
from ctxnet.cohort.statistics.association import drivers
from ctxnet.cohort.statistics.log_rank import log_rank
from ctxnet.cohort.statistics.subtypes import Subtypes
from ctxnet.cohort.statistics.survival import Survival
from ctxnet.cohort.tables.design import as_text
from ctxnet.estimators.contextualized import ContextualizedNetworks

NAME = "network subtype"
_LISTED = 5


def _survival_row(labels: pd.Series, survival: Survival, rows: pd.Index) -> dict[str, float]:
    known = rows[survival.usable[rows]]
    if labels[known].nunique() < 2:
        return {}
    outcomes = pd.DataFrame({"time": survival.times, "event": survival.events}).loc[known]
    return {"events": outcomes["event"].sum(), "p_value": log_rank(labels[known], outcomes).p_value}


def subtypes(
    model: ContextualizedNetworks,
    context: pd.DataFrame,
    points: pd.DataFrame,
    disease: Hashable | None,
    survival: Survival | None,
) -> tuple[Grouping, Finding]:
    """Of samples with these contexts and embedded networks, which are numbered from zero."""
    diseases = None if disease is None else as_text(context[disease])
    labels = as_text(Subtypes().fit(points, by=diseases).labels_)
    strata = {"all": context.index} if diseases is None else diseases.groupby(diseases).groups
    ranked, edges, overview = {}, {}, {}
    for name, rows in strata.items():
        own = labels[rows]
        overview[name] = {"samples": len(rows), "subtypes": own.nunique()}
        if own.nunique() > 1:
            best = drivers(own, context.loc[rows]).groupby("group").head(_LISTED)
            ranked[name] = best[["group", "feature", "effect"]].rename(columns={"group": "subtype"})
            edges[name] = subtype_edges(model, context.loc[rows], own, _LISTED)
            overview[name] |= {} if survival is None else _survival_row(own, survival, rows)
    grouping = Grouping(NAME, labels, diseases)
    within = "" if disease is None else f" within each {disease}"
    if not ranked:
        return grouping, Finding(f"None: the model gives every sample{within} the same network.", [])

    def listing(title: str, note: str, tables: dict[str, pd.DataFrame]) -> Listing:
        table = pd.concat(tables, names=["within"]).reset_index(0)
        if disease is None:
            return Listing(title, note, {NAME: table.drop(columns="within")}, {NAME: "subtype"})
        return Listing(title, note, {NAME: table, str(disease): table}, {NAME: "subtype", str(disease): "within"})

    rest = "the rest" + ("" if disease is None else f" of its {disease}")
    summary = pd.DataFrame(overview).T.rename_axis("within").reset_index()
    about_survival = (
        " The p-value is the log-rank test's of equal survival among them, uncorrected for the number of rows."
    )
    listings = [
        Listing(
            "Subtypes",
            f"How many there are{within}.{about_survival * ('p_value' in summary)}",
            {str(disease): summary},
            {str(disease): "within"},
        ),
        listing(
            "Context of subtypes",
            f"The {_LISTED} columns that best set each apart from {rest}, with the difference in standard "
            "deviations. Subtypes are computed from context, so this is a ranking and no evidence.",
            ranked,
        ),
        listing("Edges of subtypes", f"The {_LISTED} edges that differ most between each and {rest}.", edges),
    ]
    counts = summary["subtypes"].astype(int)
    how_many = f"{counts.min()} to {counts.max()}" if counts.nunique() > 1 else counts.max()
    answer = f"Ward's clustering of the networks gives {how_many}{within}. It cuts a continuum too."
    return grouping, Finding(answer, listings)
