"""What every estimator of undirected networks offers, contextualized or baseline."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.estimators import Estimator
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.cohort.tables import SampleOrder, TableLike
from ctxnet.cohort.tables.design import Design
from ctxnet.core import NetworkClass
from ctxnet.estimators.inputs import read_size_factors, weighted_mean
from ctxnet.estimators.summaries import NetworkSummaries
from ctxnet.fitting.baselines import FittedBaseline
from ctxnet.fitting.network_records import FittedNetworks
from ctxnet.statistics.archetypes import Archetypes, embedding_axes
from ctxnet.statistics.counts import of_counts
from ctxnet.statistics.sample_networks import SampleNetworks, signed_root

_if_pairwise = available_if(lambda estimator: estimator.network_class.pairwise)
_if_conditional = available_if(lambda estimator: not estimator.network_class.pairwise)
_if_symmetric = available_if(lambda estimator: estimator.network_class.symmetric)


class NetworkEstimator[Fitted: (FittedNetworks, FittedBaseline)](NetworkSummaries, Estimator[Fitted]):
    """Predicts a network from each context. `C` and `X` are arrays or DataFrames, with samples in rows.

    DataFrames are matched by name, in rows and in columns. Per-sample results carry the samples' names.

    Attributes:
        archetypes_: the standardised networks that samples mix, in the order of `mixing_weights`.
        design_: how the columns of C become numbers.
        of_counts_: whether the model was fitted to raw counts, with size factors.
    """

    @property
    def network_class(self) -> NetworkClass:
        """Which kind of network this estimator fits."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    @property
    def genes_(self) -> pd.Index:
        return self._record.genes.features

    @property
    def directed_(self) -> bool:
        return False

    @property
    def archetypes_(self) -> Archetypes:
        return self._record.archetypes

    @property
    def design_(self) -> Design:
        return self._record.design

    def _input_columns(self) -> pd.Index:
        return self.design_.columns

    def _weights(self, C: TableLike) -> np.ndarray:
        return self.sample_networks(C).weights

    def _expressed(self, C: TableLike) -> np.ndarray | None:
        return self.sample_networks(C).expressed

    def _designs(self) -> dict[str, Design]:
        return {"C": self.design_}

    def _embedding_axes(self) -> np.ndarray:
        return embedding_axes(self.archetypes_)

    def _network_archetypes(self) -> Archetypes:
        return self.archetypes_

    def _edges(self, weights: np.ndarray, genes: np.ndarray | None) -> np.ndarray:
        return signed_root(super()._edges(weights, genes))

    def sample_networks(self, C: TableLike) -> SampleNetworks:
        """The samples' networks in compact form.

        Args:
            C: (n, m) contexts.

        Returns:
            Their (n, K) mixing `weights`, the `archetypes`, and the genes' (n, p) `means` and standard
            deviations, `spreads`.
        """
        return self._record.sample_networks(C)

    def expression(self, C: TableLike, X: TableLike, allow_empty: bool = False) -> np.ndarray:
        """Match expression to contexts and to the model's genes.

        Args:
            C: (n, m) contexts.
            X: expression of the same samples, with at least the genes of `genes_`.
            allow_empty: whether a sample may have no value at all.

        Returns:
            (n, p) values, with rows in the order of `C` and columns in that of `genes_`.
        """
        samples = SampleOrder.of(C, X)
        x = self._record.genes.read(X, samples)
        empty = np.flatnonzero(np.isnan(x).all(1))
        if len(empty) and not allow_empty:
            shown = empty if samples.names is None else samples.names[empty]
            raise InputError(f"X has no value for the samples {some(shown)}, so they cannot be scored.")
        return x

    def _stack(
        self,
        C: TableLike,
        read: Callable[..., np.ndarray],
        dtype: type,
        copies: int = 1,
        also: Sequence[np.ndarray] = (),
    ) -> np.ndarray:
        """(copies, n, p, p) of what `read` gives, a few samples at a time. It gets their rows of `also` too."""
        networks = self.sample_networks(C)
        n, p = networks.means.shape
        check_memory(
            copies * n * p * p * np.dtype(dtype).itemsize,
            f"An array of {n:,} networks of {p:,} genes",
            "Pass fewer rows at a time, or use mean_network, top_edges, hubs, difference or transform.",
        )
        stacked: np.ndarray = np.empty((copies, n, p, p), dtype)
        for rows in networks.chunks():
            stacked[:, rows] = read(networks[rows], *(table[rows] for table in also))
        return stacked

    @property
    def of_counts_(self) -> bool:
        return False

    def _scored(
        self,
        C: TableLike,
        X: TableLike,
        size_factors: ArrayLike | None,
        score: Callable[[SampleNetworks, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """What `score` gives for each sample's network and its row of X."""
        networks, x = self.sample_networks(C), self.expression(C, X)
        if (size_factors is not None) != self.of_counts_:
            raise InputError(
                "The model is of counts, which cannot be scored without their size_factors."
                if self.of_counts_
                else "The model was fitted without size_factors, so it takes none."
            )
        if size_factors is None:
            return score(networks, x)
        sizes = read_size_factors(size_factors, x, SampleOrder.of(C, X))
        return np.concatenate([score(part, x[rows]) for rows, part in of_counts(networks, sizes)])

    def predict_networks(self, C: TableLike) -> np.ndarray:
        """Each sample's regression coefficients.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, p), where `[s, i, j]` is gene i's coefficient for predicting gene j, in the units of X.
        """
        return self._stack(C, SampleNetworks.coefficients, np.float32)[0]

    @_if_conditional
    def predict_partial_correlations(self, C: TableLike) -> np.ndarray:
        """Each sample's correlations of two genes given all others. For Markov and neighborhood networks.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, p) symmetric values in [-1, 1], with ones on the diagonal.
        """
        return self._stack(C, SampleNetworks.edges, np.float32)[0]

    @_if_pairwise
    def predict_correlation(self, C: TableLike) -> np.ndarray:
        """Each sample's signed correlations. For correlation networks.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, p) symmetric values in [-1, 1], with ones on the diagonal.
        """
        return self._stack(C, SampleNetworks.edges, np.float32)[0]

    @_if_symmetric
    def predict_precisions(self, C: TableLike) -> np.ndarray:
        """Each sample's inverse covariance. For Markov networks.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, p) symmetric, positive definite matrices, in the units of X.
        """
        return self._stack(C, SampleNetworks.precisions, np.float64)[0]

    @_if_conditional
    def predict_expression(
        self, C: TableLike, X: TableLike, *, size_factors: ArrayLike | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Predict each gene from the sample's other observed genes, which imputes the missing ones.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.
            size_factors: (n,) for a model of counts.

        Returns:
            (n, p) predictions in the units of X: a DataFrame if the samples have names.
        """
        predictions = self._scored(C, X, size_factors, SampleNetworks.predictions)
        return SampleOrder.of(C, X).label(predictions, self.genes_)

    def measure_mses(
        self, C: TableLike, X: TableLike, *, size_factors: ArrayLike | None = None
    ) -> np.ndarray | pd.Series:
        """Each sample's mean squared error, over its observed genes or, for correlation, over all pairs of them.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.
            size_factors: (n,) for a model of counts.

        Returns:
            (n,) errors in the squared units of X: a Series if the samples have names.
        """
        errors = self._scored(C, X, size_factors, SampleNetworks.mean_squared_errors)
        return SampleOrder.of(C, X).label(errors, "mse")

    @_if_symmetric
    def log_likelihood(
        self, C: TableLike, X: TableLike, *, size_factors: ArrayLike | None = None
    ) -> np.ndarray | pd.Series:
        """The Gaussian log-density of each sample's observed genes. For Markov networks.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.
            size_factors: (n,) for a model of counts.

        Returns:
            (n,) log-densities: a Series if the samples have names.
        """
        densities = self._scored(C, X, size_factors, SampleNetworks.log_likelihoods)
        return SampleOrder.of(C, X).label(densities, "log_likelihood")

    def score(
        self,
        C: TableLike,
        X: TableLike,
        *,
        size_factors: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """How well the networks predict these samples.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.
            size_factors: (n,) for a model of counts.
            sample_weight: (n,) non-negative weights.

        Returns:
            Minus the mean of `measure_mses`, so that higher is better.
        """
        return -weighted_mean(self.measure_mses(C, X, size_factors=size_factors), sample_weight)
