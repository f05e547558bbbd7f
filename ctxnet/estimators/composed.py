"""Estimators for any one-sample loss."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import chex
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet import core
from ctxnet.cohort.checks import check_between, check_choice, random_generator, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import SampleOrder, TableLike
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design
from ctxnet.estimators.embedding import Embedder
from ctxnet.estimators.inputs import loss_data, training_table, weighted_mean
from ctxnet.estimators.settings import ENCODERS, TrainingSettings
from ctxnet.estimators.summaries import NetworkSummaries
from ctxnet.fitting.loss_records import ComposedRecord, Context, FittedLoss, views_of
from ctxnet.fitting.losses import LossData, LossSettings, fit_loss
from ctxnet.fitting.own_loss import MOST_PARAMETERS_WITH_INTERVALS, FittedModel, loss_intervals
from ctxnet.fitting.predictors import with_gaps
from ctxnet.statistics.archetypes import DenseArchetypes

type Tables = TableLike | Mapping[str, TableLike]
type Parameters = dict[str, np.ndarray | pd.Series | pd.DataFrame]


def samples_of(C: Context, *others: object) -> SampleOrder:
    """The order of the first that names its samples, among the views of C and the other arguments."""
    return SampleOrder.of(*views_of(C).values(), *others)


@dataclass(kw_only=True, eq=False, repr=False)
class ComposedEstimator[Fitted: ComposedRecord](TrainingSettings[Fitted], Embedder):
    """Parameters for every sample: a shared base, plus archetypes mixed by an encoder of the context.

    `C` is a table, or a mapping of names to several views, which an encoder of your own receives as a mapping.

    Args:
        encoder: by default, "auto", linear in the lines, curves and products of context that score tests pick.
            Otherwise "linear", "mlp", "additive", or a function from the number of archetypes to a Flax module.
        mixing: "unconstrained" (the default) or "convex" weights.
        ridge: on archetypes and encoder, in units of sampling noise. By default, "auto", validation rows choose
            it, and may shrink to one model for everyone.

    Attributes:
        archetypes_: by name, each mixed parameter's (K, ...) archetypes, in the order of `mixing_weights`.
        shared_: by name, the parameters that all samples share.
    """

    mixing: str = "unconstrained"
    ridge: float | str = "auto"

    def _fit_loss(self, inputs: object, loss: core.SampleModel, data: LossData) -> FittedLoss:
        """`inputs` are the arguments of `fit`, by which checkpoints are filed."""
        check_choice("mixing", self.mixing, ["unconstrained", "convex"])
        check_between("ridge", 0 if self.ridge == "auto" else self.ridge, closed=True)
        recipe = self._recipe({"auto": core.LinearEncoder} | ENCODERS)
        settings = LossSettings(
            convex=self.mixing == "convex",
            ridge=self.ridge,
            screen_context=self.encoder == "auto",
            keeps_views=callable(self.encoder) and list(data.views) != ["C"],
        )
        with Execution.of(self, inputs, type(self).__name__, "fit") as execution:
            return fit_loss(loss, data, settings, recipe, random_generator(self.random_state), execution)

    @property
    def archetypes_(self) -> dict[str, np.ndarray]:
        return dict(self._record.ensemble.archetypes)

    @property
    def shared_(self) -> dict[str, np.ndarray]:
        return self._record.ensemble.shared

    def _input_columns(self) -> pd.Index:
        return self._record.parameters.columns

    def _designs(self) -> dict[str, Design]:
        return self._record.parameters.context.designs

    def _weights(self, C: Context) -> np.ndarray:
        return self._record.parameters.weights(C)

    def _embedding_axes(self) -> np.ndarray:
        return self._record.parameters.embedding_axes()

    def _parameter_columns(self, name: str) -> pd.Index | None:
        """The names along a parameter that is a vector for each sample."""
        return None

    def _label_parameters(self, C: Context, parameters: dict[str, np.ndarray]) -> Parameters:
        samples = samples_of(C)
        return {
            name: samples.label(values, name if values.ndim == 1 else self._parameter_columns(name))
            for name, values in parameters.items()
        }

    def predict_parameters(self, C: Context) -> Parameters:
        """Each sample's mixed parameters, as the loss sees them.

        Args:
            C: (n, m) contexts.

        Returns:
            By name, (n, ...) values. If `C` names its samples, a scalar parameter is a Series and a vector one
            a DataFrame.
        """
        return self._label_parameters(C, self._record.parameters.parameters(C))


@saved_as("contextualized_model")
@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedModel(ComposedEstimator[FittedModel], NetworkSummaries):
    """Contextualizes a one-sample loss of your own.

    Values reach the loss as they are, so put them on a scale near one; only stray ones, such as -999, are pulled
    in for training. A gap reaches it as its column's training mean.

    A mixed parameter of shape ("p", "p") is a network to `top_edges`, `hubs` and the plots.

    Args:
        loss: a `core.Loss`, a sum of them, or any `core.SampleModel`.

    Attributes:
        genes_: the columns of the table that the loss's network is among, or else of the first table.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> C = rng.normal(size=(500, 1))
        >>> X = pd.DataFrame(C * [1, 0] + rng.normal(size=(500, 2)), columns=["TP53", "MYC"])
        >>> loss = core.Loss(lambda parameters, x: (x - parameters["means"]) ** 2, mixed={"means": ("p",)})
        >>> model = ContextualizedModel(loss, random_state=0).fit(C, X)
        >>> means = model.predict_parameters(pd.DataFrame([[1.0]], ["patient"]))["means"]
        >>> means.loc["patient"].round().abs().to_dict()
        {'TP53': 1.0, 'MYC': 0.0}
    """

    loss: core.SampleModel = field(kw_only=False)

    @staticmethod
    def _read(columns: dict[str, Columns], X: Tables, samples: SampleOrder) -> chex.ArrayTree:
        given = _by_name(X)
        if not columns.keys() <= given.keys():
            raise InputError(f"X must be a mapping with the tables {list(columns)}; got {list(given)}.")
        return _for_the_loss(
            columns, {name: known.read(given[name], samples) for name, known in columns.items()}, X
        )

    def fit(
        self, C: Context, X: Tables, *, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn how the loss's mixed parameters depend on the context.

        Args:
            C: (n, m) contexts, or a mapping of names to several views of them.
            X: (n, p) values, or a mapping of names to the tables that the loss reads. They may have gaps.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.

        Returns:
            This estimator, fitted.
        """
        tables = _by_name(X)
        samples = samples_of(C, *tables.values(), sample_weight, groups)
        columns, values = {}, {}
        for name, table in tables.items():
            columns[name], values[name] = training_table(table, name, samples, sample_weight)
        measured = np.any([~np.isnan(own).all(axis=1) for own in values.values()], axis=0)
        x = _for_the_loss(columns, values, X)
        data = loss_data(C, x, samples, measured, sample_weight, groups)
        parameters = self._fit_loss((C, X, sample_weight, groups), self.loss, data)
        self.fitted_ = FittedModel(parameters, columns, loss_intervals(parameters, data))
        return self

    def _table_behind(self, name: str) -> Columns | None:
        """The table whose columns a parameter's "p" counts."""
        tables, loss = self._record.tables, self._record.parameters.loss
        for part in getattr(loss, "parts", ()):
            if name in dict(part.mixed):
                return tables[part.reads or "X"] if "p" in dict(part.mixed)[name] else None
        first = next(iter(tables.values()))
        return first if len(first.features) in self.archetypes_[name].shape[1:] else None

    def _parameter_columns(self, name: str) -> pd.Index | None:
        table = self._table_behind(name)
        return None if table is None else table.features

    def _network_name(self) -> str | None:
        """That of the first (p, p) parameter, or "network" if it is one."""
        for name in sorted(self.archetypes_, key=lambda name: name != "network"):
            table = self._table_behind(name)
            if table is not None and self.archetypes_[name].shape[1:] == 2 * table.features.shape:
                return name
        return None

    def _network_archetypes(self) -> DenseArchetypes:
        name = self._network_name()
        if name is None:
            raise InputError(f'None of the parameters {some(self.archetypes_)} is a network, of shape ("p", "p").')
        return DenseArchetypes(self.archetypes_[name]).without_loops()

    @property
    def genes_(self) -> pd.Index:
        name = self._network_name()
        table = name and self._table_behind(name)
        return (table or next(iter(self._record.tables.values()))).features

    @property
    def directed_(self) -> bool:
        return self._network_name() is not None and not self._network_archetypes().is_symmetric()

    def predict_intervals(self, C: Context, level: float = 0.95) -> tuple[Parameters, Parameters]:
        """Confidence limits for each sample's mixed parameters, from the loss's gradients and its Hessian.

        They are centred on an estimate freed of shrinkage. Where the loss determines only a combination of
        entries, as of an edge and its reverse, they are those of the smallest solution. An entry that the loss
        ignores has an interval of no width, and one in which it has no curvature an infinite one.

        Args:
            C: (n, m) contexts.
            level: the share of true values that the intervals should cover.

        Returns:
            The lower limits and the upper ones, each in the form of `predict_parameters`.
        """
        check_between("level", level, 0, 1)
        if self._record.intervals is None:
            raise InputError(
                f"Intervals need a whole ensemble, at most {MOST_PARAMETERS_WITH_INTERVALS:,} parameters and a "
                "loss with second derivatives. A file of format 1 has none. Fit again, or use n_bootstraps."
            )
        lower, upper = self._record.limits(C, level)
        return self._label_parameters(C, lower), self._label_parameters(C, upper)

    def measure_losses(self, C: Context, X: Tables) -> np.ndarray | pd.Series:
        """Each sample's loss under its own parameters.

        Args:
            C: (n, m) contexts.
            X: as for `fit`.

        Returns:
            (n,) losses: a Series if the samples have names.
        """
        samples = samples_of(C, *_by_name(X).values())
        return samples.label(
            self._record.parameters.losses(C, self._read(self._record.tables, X, samples)), "loss"
        )

    def score(self, C: Context, X: Tables, *, sample_weight: ArrayLike | None = None) -> float:
        """How well the model fits these samples.

        Args:
            C: (n, m) contexts.
            X: as for `fit`.
            sample_weight: (n,) non-negative weights.

        Returns:
            Minus the mean of `measure_losses`, so that higher is better.
        """
        return -weighted_mean(self.measure_losses(C, X), sample_weight)


def _by_name(X: Tables) -> dict[str, TableLike]:
    return dict(X) if isinstance(X, Mapping) else {"X": X}


def _for_the_loss(columns: dict[str, Columns], values: dict[str, np.ndarray], X: Tables) -> chex.ArrayTree:
    """The values with their gaps marked, as one table or a mapping, like X."""
    tables = {name: with_gaps(values[name], known.means) for name, known in columns.items()}
    return tables if isinstance(X, Mapping) else tables["X"]
