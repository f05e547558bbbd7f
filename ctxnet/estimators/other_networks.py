"""Directed acyclic networks, and correlations between two sets of variables."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.checks import check_between, random_generator
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import SampleOrder, Table, TableLike
from ctxnet.cohort.tables.columns import Columns
from ctxnet.estimators.composed import ComposedEstimator
from ctxnet.estimators.inputs import training_data, training_table, weighted_mean
from ctxnet.estimators.summaries import NetworkSummaries
from ctxnet.fitting.residual_models import (
    FittedResidualModel,
    cut_cycles,
    fit_bayesian_networks,
    fit_cross_correlation,
)
from ctxnet.statistics.archetypes import DenseArchetypes


def _side_by_side(columns: list[Columns], tables: list[np.ndarray], samples: SampleOrder) -> Table:
    """Training tables as one, standardised."""
    values = np.hstack([known.standard_scores(table) for known, table in zip(columns, tables)])
    names = [f"{name} of {known.name}" for known in columns for name in known.features]
    return Table(values, samples.names, columns[0].features if len(columns) == 1 else pd.Index(names))


@saved_as("bayesian_networks")
@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedBayesianNetworks(ComposedEstimator[FittedResidualModel], NetworkSummaries):
    """A directed acyclic network for every sample.

    Directions are identified only if all genes have equal noise variances, so genes share one scale and
    their units matter. On observational data an arrow is no proof of cause.

    Args:
        acyclicity: the weight of the differentiable penalty on cycles. What cycles remain are cut. Default 30.

    Attributes:
        logged_: whether X was on a linear scale, so that the coefficients are those of its logarithm.

    Examples:
        >>> from ctxnet.cohort.simulated import varying_dags
        >>> C, X, _ = varying_dags(500)
        >>> list(ContextualizedBayesianNetworks(random_state=0).fit(C, X).top_edges(C, 3))
        ['source', 'target', 'weight']
    """

    acyclicity: float = 30.0

    def fit(
        self,
        C: TableLike,
        X: TableLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn how the network depends on the context, once that has been removed from the means.

        Args:
            C: (n, m) contexts: numbers, strings or categories, which may have gaps.
            X: (n, p) expression, which may have gaps.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.

        Returns:
            This estimator, fitted.
        """
        check_between("acyclicity", self.acyclicity)
        samples = SampleOrder.of(C, X, sample_weight, groups)
        genes, x = training_table(X, "X", samples, sample_weight, rescale=True)
        genes = genes.on_one_scale()
        data = training_data(C, _side_by_side([genes], [x], samples), sample_weight, groups)
        fit_loss = partial(self._fit_loss, (C, X, sample_weight, groups))
        self.fitted_ = fit_bayesian_networks(
            data, genes, self.acyclicity, random_generator(self.random_state), fit_loss
        )
        return self

    @property
    def genes_(self) -> pd.Index:
        return self._record.tables[0].features

    @property
    def directed_(self) -> bool:
        return True

    @property
    def logged_(self) -> bool:
        return self._record.tables[0].logarithm is not None

    def _expressed(self, C: TableLike) -> np.ndarray | None:
        return self._record.expressed(C)

    def _network_archetypes(self) -> DenseArchetypes:
        return DenseArchetypes(self.archetypes_["network"]).without_loops()

    def _edges(self, weights: np.ndarray, genes: np.ndarray | None) -> np.ndarray:
        networks = cut_cycles(super()._edges(weights, None))  # which edges are cut depends on all genes
        return networks if genes is None else networks[:, genes[:, None], genes]

    def predict_networks(self, C: TableLike) -> np.ndarray:
        """Each sample's acyclic network.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, p), where `[s, i, j]` is parent i's coefficient for gene j.
        """
        return self._record.networks(C)

    def measure_mses(self, C: TableLike, X: TableLike) -> np.ndarray | pd.Series:
        """Each sample's mean squared error in predicting its observed genes from their parents.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.

        Returns:
            (n,) errors in the squared units of X: a Series if the samples have names.
        """
        samples = SampleOrder.of(C, X)
        (genes,) = self._record.tables
        predicted = self._record.from_parents(C, genes.standardized(X, samples))
        errors = genes.read(X, samples) - predicted
        return samples.label(np.mean(errors**2, axis=1, where=~np.isnan(errors)), "mse")

    def score(self, C: TableLike, X: TableLike, *, sample_weight: ArrayLike | None = None) -> float:
        """How well the networks predict these samples.

        Args:
            C: (n, m) contexts.
            X: (n, p) expression, which may have gaps.
            sample_weight: (n,) non-negative weights.

        Returns:
            Minus the mean of `measure_mses`, so that higher is better.
        """
        return -weighted_mean(self.measure_mses(C, X), sample_weight, skip_gaps=True)


@saved_as("cross_correlation")
class ContextualizedCrossCorrelation(ComposedEstimator[FittedResidualModel]):
    """Each sample's correlations between two sets of variables, such as RNA and protein.

    Context's effects on means and variances are removed first.

    Attributes:
        x_features_: the columns of X, in the order of the results.
        y_features_: likewise those of Y.
        logged_: for X and for Y, whether it was on a linear scale, so that its logarithm is correlated.

    Examples:
        >>> C, X, Y = np.split(np.random.default_rng(0).normal(size=(200, 6)), [1, 4], axis=1)
        >>> ContextualizedCrossCorrelation(random_state=0).fit(C, X, Y).predict_correlation(C).shape
        (200, 3, 2)
    """

    def fit(
        self,
        C: TableLike,
        X: TableLike,
        Y: TableLike,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn how the correlations depend on the context.

        Args:
            C: (n, m) contexts: numbers, strings or categories, which may have gaps.
            X: (n, p) values, which may have gaps.
            Y: (n, q) values, likewise.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.

        Returns:
            This estimator, fitted.
        """
        samples = SampleOrder.of(C, X, Y, sample_weight, groups)
        first, x = training_table(X, "X", samples, sample_weight, rescale=True)
        second, y = training_table(Y, "Y", samples, sample_weight, rescale=True)
        columns = [first, second]
        data = training_data(C, _side_by_side(columns, [x, y], samples), sample_weight, groups)
        fit_loss = partial(self._fit_loss, (C, X, Y, sample_weight, groups))
        self.fitted_ = fit_cross_correlation(data, columns, random_generator(self.random_state), fit_loss)
        return self

    @property
    def x_features_(self) -> pd.Index:
        return self._record.tables[0].features

    @property
    def y_features_(self) -> pd.Index:
        return self._record.tables[1].features

    @property
    def logged_(self) -> tuple[bool, ...]:
        return tuple(table.logarithm is not None for table in self._record.tables)

    def predict_correlation(self, C: TableLike) -> np.ndarray:
        """Each sample's correlation of every column of X with every column of Y.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p, q) values in [-1, 1].
        """
        return self._record.correlations(C)

    def measure_mses(self, C: TableLike, X: TableLike, Y: TableLike) -> np.ndarray | pd.Series:
        """Each sample's mean squared error in predicting each column of Y from each column of X alone.

        Args:
            C: (n, m) contexts.
            X: (n, p) values, which may have gaps.
            Y: (n, q) values, likewise.

        Returns:
            (n,) errors in the squared units of Y: a Series if the samples have names.
        """
        samples = SampleOrder.of(C, X, Y)
        first, second = self._record.tables
        errors = second.read(Y, samples)[:, None] - self._record.from_each(C, first.standardized(X, samples))
        return samples.label(np.nanmean(errors**2, axis=(1, 2)), "mse")

    def score(self, C: TableLike, X: TableLike, Y: TableLike, *, sample_weight: ArrayLike | None = None) -> float:
        """How well the correlations predict these samples.

        Args:
            C: (n, m) contexts.
            X: (n, p) values, which may have gaps.
            Y: (n, q) values, likewise.
            sample_weight: (n,) non-negative weights.

        Returns:
            Minus the mean of `measure_mses`, so that higher is better.
        """
        return -weighted_mean(self.measure_mses(C, X, Y), sample_weight, skip_gaps=True)
