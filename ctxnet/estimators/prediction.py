"""Regression and classification with coefficients that depend on context."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from ctxnet.cohort.checks import random_generator
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import SampleOrder, TableLike, column_order, shape_of
from ctxnet.cohort.tables.columns import Columns
from ctxnet.estimators.composed import ComposedEstimator, samples_of
from ctxnet.estimators.inputs import column_roles, loss_data, sample_weights, split_by_roles, training_table
from ctxnet.fitting import predictors as fitting
from ctxnet.fitting.loss_records import Context
from ctxnet.fitting.predictors import ClassLabels, FittedPredictor, Task

type Labelled = np.ndarray | pd.Series | pd.DataFrame


def _arguments(X: TableLike | None, y: TableLike | None) -> tuple[TableLike | None, TableLike]:
    """The predictors and the targets. scikit-learn passes one table, and then y in the place of X."""
    if X is None and y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    return (None, X) if y is None else (X, y)


@dataclass(kw_only=True, eq=False, repr=False)
class _Predictor(ComposedEstimator[FittedPredictor]):
    """A linear predictor whose coefficients and intercepts depend on context.

    Args:
        context: for `fit(table, y)`, as scikit-learn calls it: the table's columns that are context. The others
            are predictors. By default all columns are context, and the numeric ones predictors too.

    Attributes:
        predictors_: the predictors' names as `features`, with their training `means` and `scales`.
    """

    offset: BaseEstimator | None = None
    context: Sequence[Hashable] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.target_tags.multi_output = True
        return tags

    def _task(self, y: TableLike, samples: SampleOrder, sample_weight: ArrayLike | None) -> Task:
        raise NotImplementedError

    def fit(
        self,
        C: Context,
        X: TableLike | None = None,
        y: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn how the coefficients depend on the context: `fit(C, X, y)`, or `fit(table, y)`.

        Args:
            C: (n, m) contexts, or one table of contexts and predictors that `context` divides.
            X: (n, p) predictors. A gap takes its column's training mean.
            y: (n,) or (n, q) targets or labels, which may have gaps.
            sample_weight: (n,) non-negative weights.
            groups: (n,) labels, such as patients. A group never straddles a split or a resample.

        Returns:
            This estimator, fitted.
        """
        inputs = C, X, y, sample_weight, groups
        X, y = _arguments(X, y)
        roles = None
        if X is None:
            roles = column_roles(C, self.context)
            C, X = split_by_roles(C, roles)
        elif self.context is not None:
            raise InputError("context= divides one table, as in fit(table, y). Leave it out for fit(C, X, y).")
        samples = samples_of(C, X, y, sample_weight, groups)
        columns, values = training_table(X, "X", samples, sample_weight)
        predictors = np.nan_to_num(columns.standard_scores(values))
        task = self._task(y, samples, sample_weight)
        loss, x = fitting.predictor_loss(task, predictors)
        data = loss_data(C, x, samples, ~np.isnan(task.plain).all(axis=1), sample_weight, groups)
        offsets: list[BaseEstimator] = []
        shares = np.ones(task.y.shape[1])
        if self.offset is not None:
            data, offsets, shares = fitting.with_offsets(
                self.offset, task, data, random_generator(self.random_state)
            )
        parameters = self._fit_loss(inputs, loss, data)
        single = len(shape_of(y)) == 1
        self.fitted_ = FittedPredictor(parameters, columns, task.targets, offsets, single, roles, shares)
        return self

    @property
    def predictors_(self) -> Columns:
        return self._record.predictors

    def _input_columns(self) -> pd.Index:
        return super()._input_columns() if self._record.roles is None else self._record.roles.columns

    def _context(self, C: Context) -> Context:
        """After a fit to one table, either such a table or its context columns alone."""
        roles = self._record.roles
        if roles is None or isinstance(C, pd.DataFrame) or shape_of(C)[1:] != roles.columns.shape:
            return C
        return split_by_roles(C, roles)[0]

    def _weights(self, C: Context) -> np.ndarray:
        return super()._weights(self._context(C))

    def _linear_predictor(self, C: Context, X: TableLike | None) -> np.ndarray:
        if X is None:
            if self._record.roles is None:
                raise InputError("The model was fitted to C and X apart, so it needs both.")
            C, X = split_by_roles(C, self._record.roles)
        predictors = np.nan_to_num(self.predictors_.standardized(X, samples_of(C, X)))
        return self._record.linear_predictor(self._context(C), predictors)


@saved_as("regressor")
class ContextualizedRegressor(RegressorMixin, _Predictor):
    """`y = intercepts(C) + coefficients(C) @ X`, for one target or several. Any of them may have gaps.

    Args:
        offset: a scikit-learn regressor. A copy is fitted to standardised X, and the context then adjusts its
            predictions, cross-fitted and shrunk as far as that helps.
            Coefficients and intercepts are those of the adjustment.

    Examples:
        >>> from ctxnet.cohort.simulated import varying_slopes
        >>> C, X, _, y = varying_slopes(1000)
        >>> model = ContextualizedRegressor(random_state=0).fit(C[:800], X[:800], y[:800])
        >>> model.predict_coefficients(C[800:]).shape, model.score(C[800:], X[800:], y[800:]) > 0.9
        ((200, 5), True)
    """

    def _task(self, y: TableLike, samples: SampleOrder, sample_weight: ArrayLike | None) -> Task:
        targets, values = training_table(y, "y", samples, sample_weight)
        return fitting.regression_task(targets, targets.standard_scores(values))

    @property
    def _targets(self) -> Columns:
        return cast(Columns, self._record.targets)

    def _label_targets(self, values: np.ndarray, samples: SampleOrder) -> Labelled:
        names = self._targets.features
        return samples.label(values[:, 0], names[0]) if self._record.single else samples.label(values, names)

    def predict(self, C: Context, X: TableLike | None = None) -> Labelled:
        """Predict the targets.

        Args:
            C: (n, m) contexts, or the one table of a fit to one.
            X: (n, p) predictors.

        Returns:
            (n,) or (n, q) values in the units of y, under the samples' names if they have any.
        """
        values = self._targets.restored(self._linear_predictor(C, X))
        return self._label_targets(values, samples_of(C, X))

    def predict_coefficients(self, C: Context) -> np.ndarray | pd.DataFrame:
        """Each sample's slopes, in the units of X and y.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p) slopes, as a DataFrame if `C` names its samples; or (n, q, p) for several targets.
        """
        coefficients, _ = self._record.in_units_of_predictors(self._context(C))
        slopes = coefficients * self._targets.scales[:, None]
        return samples_of(C).label(slopes[:, 0], self.predictors_.features) if self._record.single else slopes

    def predict_intercepts(self, C: Context) -> Labelled:
        """Each sample's predictions where X is zero.

        Args:
            C: (n, m) contexts.

        Returns:
            (n,) or (n, q) values in the units of y, under the samples' names if they have any.
        """
        _, intercepts = self._record.in_units_of_predictors(self._context(C))
        return self._label_targets(self._targets.restored(intercepts), samples_of(C))

    def score(
        self,
        C: Context,
        X: TableLike | None = None,
        y: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """How well the model predicts these samples: `score(C, X, y)`, or `score(table, y)`.

        Args:
            C: (n, m) contexts, or the one table of a fit to one.
            X: (n, p) predictors.
            y: (n,) or (n, q) targets, which may have gaps.
            sample_weight: (n,) non-negative weights.

        Returns:
            R squared on the observed values, averaged over the targets.
        """
        X, y = _arguments(X, y)
        samples = samples_of(C, X, y, sample_weight)
        predicted = np.asarray(self.predict(C, X)).reshape(samples.n, -1)
        weights, scores = sample_weights(sample_weight, samples), []
        for true, found in zip(self._targets.read(y, samples).T, predicted.T):
            known = ~np.isnan(true)
            scores.append(r2_score(true[known], found[known], sample_weight=weights[known]))
        return float(np.mean(scores))


@saved_as("classifier")
class ContextualizedClassifier(ClassifierMixin, _Predictor):
    """Softmax regression whose coefficients depend on context, for one column of labels or several.

    With several, per-class results are lists with an entry for each column, as in scikit-learn.

    Args:
        offset: a scikit-learn classifier. A copy is fitted to standardised X, and the context then adjusts its
            log-probabilities, cross-fitted and shrunk as far as that helps.

    Attributes:
        classes_: the sorted labels, in the order of the probabilities.

    Examples:
        >>> from ctxnet.cohort.simulated import varying_slopes
        >>> C, X, _, signal = varying_slopes(1000)
        >>> ContextualizedClassifier(random_state=0).fit(C, X, signal > 0).predict_proba(C, X).shape
        (1000, 2)
    """

    def _task(self, y: TableLike, samples: SampleOrder, sample_weight: ArrayLike | None) -> Task:
        return fitting.classification_task(pd.DataFrame(y).iloc[samples.order_of(y, "C and y")])

    @property
    def _labels(self) -> ClassLabels:
        return cast(ClassLabels, self._record.targets)

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        return self._labels.levels[0] if self._record.single else self._labels.levels

    def _per_output(self, values: np.ndarray, samples: SampleOrder) -> Labelled | list[Labelled]:
        """From (n, q, k, ...) values, in which outputs with fewer classes are padded."""
        each = [
            samples.label(values[:, output, : len(levels)], levels)
            for output, levels in enumerate(self._labels.levels)
        ]
        return each[0] if self._record.single else each

    def predict_proba(self, C: Context, X: TableLike | None = None) -> Labelled | list[Labelled]:
        """The probability of each class.

        Args:
            C: (n, m) contexts, or the one table of a fit to one.
            X: (n, p) predictors.

        Returns:
            (n, k) probabilities of `classes_`: a DataFrame if the samples have names. From one table it is
            always an array, which is what scikit-learn's scorers need.
        """
        samples = samples_of(C, X)
        probabilities = special.softmax(self._linear_predictor(C, X), axis=-1)
        return self._per_output(probabilities, samples._replace(names=None) if X is None else samples)

    def predict(self, C: Context, X: TableLike | None = None) -> Labelled:
        """The most probable labels.

        Args:
            C: (n, m) contexts, or the one table of a fit to one.
            X: (n, p) predictors.

        Returns:
            (n,) or (n, q) labels, under the samples' names if they have any.
        """
        best, samples, names = self._linear_predictor(C, X).argmax(-1), samples_of(C, X), self._labels.names
        columns = {output: levels[best[:, output]] for output, levels in enumerate(self._labels.levels)}
        if self._record.single:
            return samples.label(columns[0], names[0])
        return samples.label(pd.DataFrame(columns).to_numpy(), names)

    def predict_coefficients(self, C: Context) -> np.ndarray | list[np.ndarray]:
        """Each sample's slopes of every class's log-odds against the first class.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, k, p) slopes, in the units of X.
        """
        coefficients, _ = self._record.in_units_of_predictors(self._context(C))
        return self._per_output(coefficients - coefficients[:, :, :1], samples_of(C))

    def predict_intercepts(self, C: Context) -> Labelled | list[Labelled]:
        """Each sample's log-odds of every class against the first, where X is zero.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, k) log-odds: a DataFrame if `C` names its samples.
        """
        _, intercepts = self._record.in_units_of_predictors(self._context(C))
        return self._per_output(intercepts - intercepts[:, :, :1], samples_of(C))

    def score(
        self,
        C: Context,
        X: TableLike | None = None,
        y: TableLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """How well the model predicts these samples: `score(C, X, y)`, or `score(table, y)`.

        Args:
            C: (n, m) contexts, or the one table of a fit to one.
            X: (n, p) predictors.
            y: (n,) or (n, q) labels, which may be missing.
            sample_weight: (n,) non-negative weights.

        Returns:
            The share of the known labels that are predicted.
        """
        X, y = _arguments(X, y)
        samples, frame, names = samples_of(C, X, y, sample_weight), pd.DataFrame(y), self._labels.names
        is_named = isinstance(y, pd.DataFrame) and not self._record.single
        columns = column_order(frame.columns if is_named else None, frame.shape[1], names, len(names), "y")
        labels = frame.iloc[samples.order_of(y, "C and y"), columns].to_numpy(object)
        known = pd.notna(labels)
        predicted = np.reshape(np.asarray(self.predict(C, X)), labels.shape)
        weights = np.broadcast_to(sample_weights(sample_weight, samples)[:, None], labels.shape)
        return float(np.average(predicted[known] == labels[known], weights=weights[known]))
