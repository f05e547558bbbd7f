"""One level of a fit, as a report describes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ctxnet.cohort.page.parts import Grouping
from ctxnet.cohort.statistics.log_rank import in_words
from ctxnet.cohort.tables.design import as_text
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.inputs.modalities import Modality

MARKERS_OF_CHOSEN = 24
MARKERS_OF_OTHERS = 8
PATHWAYS = 5


def _in_own_words(modality: Modality, values: pd.Series, is_member: np.ndarray, direction: str) -> str:
    """How a cluster differs in a feature: high or low, or how often it has the value that sets it apart."""
    if modality.likelihood not in ("bernoulli", "categorical"):
        return "high" if direction == "up" else "low"
    inside, outside = (values[rows].value_counts(normalize=True) for rows in (is_member, ~is_member))
    code = 1 if modality.categories is None else inside.sub(outside, fill_value=0).idxmax()
    value = "present"
    if modality.categories is not None:
        value = "= " + as_text(modality.categories.to_series()).iloc[int(code)]
    return f"{value} in {inside.get(code, 0):.0%}, against {outside.get(code, 0):.0%} of the rest"


@dataclass(frozen=True)
class ShownLevel:
    """A model at one level, and the name under which a reader picks it."""

    model: Nebula
    name: str
    n_markers: int

    @classmethod
    def all_of(cls, model: Nebula) -> list[ShownLevel]:
        """The fit's own level, and then the others."""
        numbers = model.levels_.query("not chosen").index if hasattr(model, "levels_") else []
        others = [cls(model.at_level(k), f"{k} clusters", MARKERS_OF_OTHERS) for k in numbers if k > 1]
        return [cls(model, "cluster", MARKERS_OF_CHOSEN), *others]

    @cached_property
    def markers(self) -> pd.DataFrame:
        return self.model.markers().query(f"rank <= {self.n_markers}")

    def _split(self) -> str:
        """The evidence for the newest split."""
        if not hasattr(self.model, "levels_") or self.model.n_clusters_ == 1:
            return ""
        row = self.model.levels_.query("chosen").iloc[0]
        kind = "they are distinct" if row["kind"] == "discrete" else "they may be two parts of a continuum"
        return (
            f"With {row.name} clusters, the newest split parts {row['first']} from {row['second']}. They lie "
            f"{row['separation']:.1f} standard deviations apart, and the test for a gap between them gives "
            f"{in_words(row['p_value'])}: {kind}."
        )

    def grouping(self) -> Grouping:
        labels, probs = np.asarray(self.model.labels_), np.array(self.model.responsibilities_)
        is_own = labels[:, None] == np.arange(probs.shape[1])
        details = pd.DataFrame({"probability": probs[is_own]})
        if probs.shape[1] > 1:
            others = np.where(is_own, -1, probs)
            details["runner-up"], details["its probability"] = others.argmax(1).astype(str), others.max(1)
        return Grouping(self.name, pd.Series(labels), note=self._split(), details=details.round(3))

    def described_markers(self, values: pd.DataFrame) -> pd.DataFrame:
        """With their `feature_values` in the words of their modalities."""
        labels = np.asarray(self.model.labels_)
        modalities = {modality.name: modality for modality in self.model.modalities_}
        words = [
            _in_own_words(
                modalities[row.modality], values[row.modality, row.feature], labels == row.cluster, row.direction
            )
            for row in self.markers.itertuples()
        ]
        table = self.markers.assign(**{"is": pd.array(words, str)})
        return table.filter(["cluster", "feature", "modality", "is", "effect", "probability", "q_value"])

    def clusters(self, described: pd.DataFrame) -> pd.DataFrame:
        """A row for each, with its first three of the `described_markers`."""
        table = pd.DataFrame({"size": np.bincount(self.model.labels_)}).rename_axis("cluster")
        if hasattr(self.model, "stability_"):
            stability = self.model.stability_
            table["probability"], table["overlap"] = stability["probability"], stability["jaccard"]
            table["fragile"] = np.where(stability["fragile"], "yes", "no")
        top = described.groupby("cluster").head(3)
        modality = " (" + top["modality"].astype(str) + ")" if len(self.model.modalities_) > 1 else ""
        phrases = top["feature"].astype(str) + modality + " " + top["is"]
        return table.assign(**{"top markers": phrases.groupby(top["cluster"]).agg("; ".join)}).reset_index()

    def pathways(self) -> pd.DataFrame:
        if not self.model.graph_.gene_sets or self.model.n_clusters_ == 1:
            return pd.DataFrame()
        table = self.model.pathways().groupby("cluster").head(PATHWAYS)
        return table[["cluster", "pathway", "modality", "n_features", "effect", "q_value"]]
