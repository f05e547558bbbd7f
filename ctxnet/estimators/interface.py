"""What every network estimator offers, contextualized or baseline."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.checks import check_count, check_memory, some
from ctxnet.cohort.columns import Columns
from ctxnet.cohort.saving import Saveable
from ctxnet.cohort.tables import labelled, sample_names
from ctxnet.core import NetworkClass
from ctxnet.estimators.inputs import TrainingData, training_data, weighted_mean
from ctxnet.statistics.archetypes import Archetypes, embedding_axes
from ctxnet.statistics.sample_networks import SampleNetworks, signed_root


def _only_for(*names: str) -> Callable[[Any], Any]:
    return available_if(lambda estimator: estimator.network_class.name in names)


class NetworkEstimator(Saveable, BaseEstimator):
    """Predicts a network from each context. `C` and `X` are arrays or DataFrames, samples in rows.

    DataFrames are matched by name, in rows and in columns. Per-sample results carry the names of `C`.

    Attributes:
        genes_: the genes' names, or their positions.
    """

    archetypes_: Archetypes

    @property
    def network_class(self) -> NetworkClass:
        """Which kind of network this estimator fits."""
        raise NotImplementedError

    def _fit(self, data: TrainingData) -> None:
        raise NotImplementedError

    def _networks(self, C: Any) -> SampleNetworks:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, C: Any, X: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts and (n, p) expression. Both may have missing values.

        Args:
            C: numbers, strings or categories.
            X: numbers.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.
        """
        data = training_data(C, X, sample_weight, groups)
        self._fit(data)
        self.design_, self.genes_ = data.design, data.genes
        self.columns_ = Columns("X", data.genes, sample_names(X) is not None, data.centers, data.scales)
        self.n_features_in_ = len(data.design.columns)
        return self

    def sample_networks(self, C: Any) -> SampleNetworks:
        """The networks of `C` in compact form: mixing weights, archetypes, means and spreads."""
        check_is_fitted(self, "genes_")
        return self._networks(C)

    def expression(self, C: Any, X: Any, allow_empty: bool = False) -> np.ndarray:
        """`X` as an (n, p) array, with its rows in the order of `C` and its columns in that of `genes_`."""
        x = self.columns_.read(X, sample_names(C), np.shape(C)[0])
        empty = np.flatnonzero(np.isnan(x).all(1))
        if len(empty) and not allow_empty:
            raise ValueError(
                f"X has no value for the samples at positions {some(empty)}, so they cannot be scored."
            )
        return x

    def _stack(self, C: Any, read: Callable[[SampleNetworks], np.ndarray], dtype: type, copies: int = 1) -> Any:
        networks = self.sample_networks(C)
        n, p = networks.means.shape
        check_memory(
            copies * n * p * p * np.dtype(dtype).itemsize,
            f"An array of {n:,} networks of {p:,} genes",
            "Pass fewer rows at a time, or use mean_network, top_edges, hubs, difference or transform.",
        )
        stacked: np.ndarray = np.empty((copies, n, p, p), dtype)
        for rows in networks.chunks():
            stacked[:, rows] = read(networks[rows])
        return stacked[0] if copies == 1 else tuple(stacked)

    def predict_networks(self, C: Any) -> np.ndarray:
        """(n, p, p): `[s, i, j]` is gene i's coefficient for predicting gene j, in the units of X."""
        return self._stack(C, SampleNetworks.coefficients, np.float32)

    @_only_for("markov", "neighborhood")
    def predict_partial_correlations(self, C: Any) -> np.ndarray:
        """(n, p, p) symmetric partial correlations in [-1, 1], with ones on the diagonal."""
        return self._stack(C, SampleNetworks.edges, np.float32)

    @_only_for("correlation")
    def predict_correlation(self, C: Any) -> np.ndarray:
        """(n, p, p) symmetric, signed correlations in [-1, 1], with ones on the diagonal."""
        return self._stack(C, SampleNetworks.edges, np.float32)

    @_only_for("markov")
    def predict_precisions(self, C: Any) -> np.ndarray:
        """(n, p, p) symmetric, positive definite inverse covariances, in the units of X."""
        return self._stack(C, SampleNetworks.precisions, np.float64)

    @_only_for("markov", "neighborhood")
    def predict_expression(self, C: Any, X: Any) -> Any:
        """(n, p) each gene predicted from the sample's other observed genes. That imputes the missing ones."""
        return labelled(self.sample_networks(C).predictions(self.expression(C, X)), C, self.genes_)

    def measure_mses(self, C: Any, X: Any) -> Any:
        """(n,) mean squared errors in the units of X, over genes or, for correlation, all p x p pairs."""
        return labelled(self.sample_networks(C).mean_squared_errors(self.expression(C, X)), C, "mse")

    @_only_for("markov")
    def log_likelihood(self, C: Any, X: Any) -> Any:
        """(n,) Gaussian log-densities of the observed genes under each sample's mean and precision."""
        densities = self.sample_networks(C).log_likelihoods(self.expression(C, X))
        return labelled(densities, C, "log_likelihood")

    def score(self, C: Any, X: Any, sample_weight: Any = None) -> float:
        """Minus the mean squared error: higher is better."""
        return -weighted_mean(self.measure_mses(C, X), sample_weight)

    def mixing_weights(self, C: Any) -> Any:
        """(n, K) weights with which each sample mixes `archetypes_`."""
        return labelled(self.sample_networks(C).weights, C)

    def transform(self, C: Any) -> Any:
        """(n, d) points whose distances are the Frobenius distances between standardised networks."""
        return labelled(self.sample_networks(C).weights @ embedding_axes(self.archetypes_), C)

    def mean_network(self, C: Any) -> pd.DataFrame:
        """The (p, p) average network of these samples, as correlations or partial correlations."""
        weights = self.sample_networks(C).weights.mean(0, keepdims=True)
        network = self.archetypes_.mix(weights)[0]
        return pd.DataFrame(signed_root(network), self.genes_, self.genes_)

    def _edge_table(self, matrices: dict[str, np.ndarray], ranked_by: str, n_edges: int | None) -> pd.DataFrame:
        check_count("n_edges", n_edges, optional=True)
        p = len(self.genes_)
        sizes = np.where(np.tri(p, dtype=bool), 1, -np.abs(matrices[ranked_by])).ravel()
        count = min(n_edges or p * p, p * (p - 1) // 2)
        best = np.argpartition(sizes, count)[:count]
        sources, targets = np.divmod(best[np.lexsort((best, sizes[best]))], p)
        columns = {name: matrix[sources, targets] for name, matrix in matrices.items()}
        return pd.DataFrame({"source": self.genes_[sources], "target": self.genes_[targets], **columns})

    def top_edges(self, C: Any, n_edges: int | None = 100) -> pd.DataFrame:
        """The strongest edges of `mean_network(C)`, or all of them: source, target, weight."""
        return self._edge_table({"weight": self.mean_network(C).to_numpy()}, "weight", n_edges)

    def hubs(self, C: Any) -> pd.Series:
        """Each gene's summed squared edges in `mean_network(C)`, largest first."""
        return (self.mean_network(C) ** 2).sum().sort_values(ascending=False).rename("strength")

    def difference(self, C_first: Any, C_second: Any, n_edges: int | None = 100) -> pd.DataFrame:
        """The edges that differ most between two groups: source, target, first, second, difference."""
        first, second = (self.mean_network(C).to_numpy() for C in (C_first, C_second))
        return self._edge_table(
            {"first": first, "second": second, "difference": first - second}, "difference", n_edges
        )
