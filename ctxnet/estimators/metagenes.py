"""The paper's compression of genes into metagenes, and the way back."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.checks import check_between, check_count, check_memory
from ctxnet.cohort.saving import Saveable
from ctxnet.cohort.tables import Table, as_table, column_order, sample_names


class Metagenes(Saveable, TransformerMixin, BaseEstimator):
    """`log(x + pseudocount)`, then principal components of unit variance. Fit it on training rows only.

    Args:
        n_metagenes: how many components.
        pseudocount: `None` for data that are already on a log scale.
        standardize: whether genes are scaled to unit variance before the components are found.

    Attributes:
        loadings_: genes by metagenes: the change of each log gene per unit of each metagene.
        explained_variance_ratio_: of each metagene.
    """

    def __init__(
        self, n_metagenes: int = 50, *, pseudocount: float | None = 1e-3, standardize: bool = False
    ) -> None:
        self.n_metagenes = n_metagenes
        self.pseudocount = pseudocount
        self.standardize = standardize

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _logarithms(self, table: Table) -> np.ndarray:
        if self.pseudocount is None:
            return table.dense()
        check_between("pseudocount", self.pseudocount)
        if (table.dense() < 0).any():
            raise ValueError("X has negative values, so it is on a log scale already. Pass pseudocount=None.")
        return np.log(table.dense() + self.pseudocount)

    def _centred(self, logarithms: np.ndarray) -> np.ndarray:
        return np.nan_to_num((logarithms - self.means_) / self.scales_)

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the components. Here and in `transform`, a missing value takes its gene's training mean."""
        check_count("n_metagenes", self.n_metagenes)
        table = as_table(X, "X")
        logarithms, self.genes_, self.n_features_in_ = (
            self._logarithms(table),
            table.features,
            table.values.shape[1],
        )
        masked = np.ma.masked_invalid(logarithms)
        self.means_, spreads = masked.mean(0).filled(0), masked.std(0).filled(0)
        self.scales_ = np.where((spreads > 0) & self.standardize, spreads, 1)
        pca = PCA(self.n_metagenes, random_state=0).fit(self._centred(logarithms))
        roots = np.sqrt(pca.explained_variance_)
        if roots[-1] <= 1e-5 * roots[0]:
            raise ValueError(f"X varies in fewer than {self.n_metagenes} directions. Lower n_metagenes.")
        names = [f"metagene_{number + 1}" for number in range(self.n_metagenes)]
        self.projection_, self.explained_variance_ratio_ = pca.components_.T / roots, pca.explained_variance_ratio_
        self.loadings_ = pd.DataFrame(
            pca.components_.T * roots * self.scales_[:, None], table.feature_names, names
        )
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The metagenes' names."""
        return self.loadings_.columns.to_numpy()

    def transform(self, X: Any) -> Any:
        """(n, n_metagenes) scores: a DataFrame if `X` is one."""
        check_is_fitted(self)
        table = as_table(X, "X")
        genes = column_order(table.features, table.values.shape[1], self.genes_, self.n_features_in_, "X")
        scores = self._centred(self._logarithms(table)[:, genes]) @ self.projection_
        return scores if table.samples is None else pd.DataFrame(scores, table.samples, self.loadings_.columns)

    def inverse_transform(self, scores: Any) -> Any:
        """The genes that these scores stand for, in the units of X."""
        check_is_fitted(self)
        logarithms = as_table(scores, "scores").dense() @ self.loadings_.to_numpy().T + self.means_
        x = logarithms if self.pseudocount is None else np.maximum(np.exp(logarithms) - self.pseudocount, 0)
        return x if sample_names(scores) is None else pd.DataFrame(x, scores.index, self.loadings_.index)

    def gene_network(self, network: Any, genes: Any = None) -> pd.DataFrame:
        """A network among metagenes as one among all genes, or those named.

        Edge (a, b) is how much log gene b is predicted to change with log gene a, by way of the
        metagenes. Since a metagene's own sign is arbitrary, this is the form to read biology from.
        """
        check_is_fitted(self)
        entering = pd.DataFrame(self.projection_ / self.scales_[:, None], self.loadings_.index)
        names = self.loadings_.index if genes is None else pd.Index(genes)
        check_memory(8 * len(names) ** 2, f"A network of {len(names):,} genes", "Name fewer with genes=.")
        edges = entering.loc[names].to_numpy() @ np.asarray(network) @ self.loadings_.loc[names].to_numpy().T
        return pd.DataFrame(edges, names, names)
