"""Ward clustering of any embedding, overall or within each disease."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from sklearn.base import BaseEstimator
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin, silhouette_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.checks import check_count, random_generator, some
from ctxnet.cohort.saving import Saveable
from ctxnet.cohort.tables import Table, annotate, as_table, column_order

_MOST_CLUSTERED = 10_000
_SILHOUETTE_ROWS = 2000
_MOST_SUBTYPES = 10
ALL = "all"


def _by_size(labels: np.ndarray) -> np.ndarray:
    return pd.Series(labels).value_counts().index.get_indexer(labels)


def _read(points: Any) -> tuple[Table, np.ndarray, pd.Index]:
    table = as_table(points, "points")
    if np.isnan(values := table.dense()).any():
        raise ValueError("points has missing values (NaN).")
    return table, values, pd.RangeIndex(len(values)) if table.samples is None else table.samples


def _categories(given: Any, table: Table) -> pd.Series:
    """Each row's category, by position. Without any, all rows share one."""
    n = table.shape[0]
    column = [ALL] * n if given is None else annotate(given, "by", table.samples, n).iloc[:, 0]
    return pd.Series(np.asarray(column, object))


class Subtypes(Saveable, BaseEstimator):
    """Subtypes of points such as `model.transform(C)`. A new sample takes that of its nearest neighbour.

    Args:
        n_subtypes: how many, in each disease. `None` matches the number in `reference` where that has
            two or more, and otherwise takes the best silhouette from 2 to 10.
        random_state: picks the 2,000 rows that silhouettes use, and the 10,000 that a larger cohort's
            tree is built on.

    Attributes:
        labels_: a Series of numbers from 1, largest subtype first; with `by`, of names such as "THCA 2".
        silhouettes_: by disease and number of subtypes, for the numbers that were tried.
        trees_: by disease, the positions of the clustered rows and SciPy's linkage matrix.
    """

    def __init__(self, n_subtypes: int | None = None, *, random_state: Any = 0) -> None:
        self.n_subtypes = n_subtypes
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _cut(self, values: np.ndarray, wanted: int | None, rng: np.random.Generator) -> tuple[Any, Any, dict]:
        distinct = len(np.unique(values, axis=0))
        if distinct == 1:
            return np.zeros(len(values), int), np.empty((0, 4)), {}
        tree = hierarchy.ward(values)
        counts = (
            [min(wanted, distinct)]
            if wanted
            else range(2, max(2, min(_MOST_SUBTYPES, distinct, len(values) - 1)) + 1)
        )
        cuts = {count: hierarchy.fcluster(tree, count, "maxclust") for count in counts}
        rows = rng.permutation(len(values))[:_SILHOUETTE_ROWS]
        distances = pairwise_distances(values[rows].astype(float))
        scores = {
            count: silhouette_score(distances, cut[rows], metric="precomputed")
            if 1 < len(set(cut[rows])) < len(rows)
            else 0.0
            for count, cut in cuts.items()
        }
        return _by_size(cuts[max(scores, key=scores.__getitem__)]), tree, scores

    def fit(self, points: Any, y: None = None, *, by: Any = None, reference: Any = None) -> Self:
        """Cluster (n, d) points. `by` gives each sample's disease; `reference` is only counted."""
        check_count("n_subtypes", self.n_subtypes, optional=True)
        (table, values, index), rng = _read(points), random_generator(self.random_state)
        diseases, known = _categories(by, table), _categories(reference, table)
        self.trees_, self.members_, silhouettes = {}, {}, {}
        for disease, rows in diseases.groupby(diseases).indices.items():
            matched = known[rows].nunique()
            rows = np.sort(rng.permutation(rows)[:_MOST_CLUSTERED])
            labels, tree, silhouettes[disease] = self._cut(
                values[rows], self.n_subtypes or (matched if matched > 1 else None), rng
            )
            self.trees_[disease], self.members_[disease] = (rows, tree), (values[rows], labels + 1)
        self.by_disease_, self.silhouettes_ = by is not None, pd.DataFrame(silhouettes).T.sort_index(axis=1)
        self.columns_, self.n_features_in_ = table.features, values.shape[1]
        self.labels_ = self._assign(values, index, diseases)
        return self

    def _assign(self, values: np.ndarray, index: pd.Index, diseases: pd.Series) -> pd.Series:
        if strangers := set(diseases.dropna()) - set(self.members_):
            raise ValueError(f"Subtypes were found for by={some(self.members_)}, and not for {some(strangers)}.")
        labels = np.full(len(values), None)
        for disease, rows in diseases.groupby(diseases).indices.items():
            members, numbers = self.members_[disease]
            found = numbers[pairwise_distances_argmin(values[rows].astype(float), members.astype(float))]
            labels[rows] = [f"{disease} {number}" for number in found] if self.by_disease_ else found
        return pd.Series(labels, index, name="subtype").infer_objects()

    def predict(self, points: Any, *, by: Any = None) -> pd.Series:
        """The subtypes of new points. A sample without a disease has none."""
        check_is_fitted(self)
        table, values, index = _read(points)
        diseases = _categories(by, table)
        order = column_order(table.features, values.shape[1], self.columns_, self.n_features_in_, "points")
        return self._assign(values[:, order], index, diseases)
