"""Regression and classification with coefficients that depend on context."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from ctxnet import core
from ctxnet.cohort.columns import Columns
from ctxnet.cohort.tables import labelled, row_order, sample_names
from ctxnet.estimators.composed import ComposedEstimator, samples_of, with_gaps

_IMPOSSIBLE = -1e4
_MOST_CLASSES = 200


@dataclass(kw_only=True, eq=False, repr=False)
class _Predictor(ComposedEstimator):
    offset: Any = None

    def _predictors(self, C: Any, X: Any) -> np.ndarray:
        """Standardised, with the training mean in gaps."""
        return np.nan_to_num(self.predictors_.standardized(X, *samples_of(C)))

    def _offsets(self, predictors: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit_targets(
        self, C: Any, X: Any, y: np.ndarray, plain: np.ndarray, function: Any, sample_weight: Any, groups: Any
    ) -> Self:
        """`y` is as the loss sees it, and `plain` has a column for each of the offset's models to learn."""
        self.predictors_ = Columns.fit(X, "X")
        predictors, targets = self._predictors(C, X), with_gaps(y)
        self.offsets_ = [
            clone(self.offset).fit(predictors[~np.isnan(column)], column[~np.isnan(column)])
            for column in (() if self.offset is None else plain.T)
        ]
        shapes = {"coefficients": (*y.shape[1:], predictors.shape[1]), "intercepts": y.shape[1:]}
        loss = core.Loss(function, shapes, reads="y", given=("predictors", "offsets"))
        x = {"y": targets, "predictors": predictors, "offsets": self._offsets(predictors).astype(np.float32)}
        return self._fit(C, x, loss, samples_of(C, X)[0], ~np.isnan(plain).all(1), sample_weight, groups)

    def _linear(self, C: Any, X: Any) -> np.ndarray:
        weights, predictors = np.asarray(self.mixing_weights(C)), self._predictors(C, X)
        slopes = np.einsum(
            "nk,np,k...p->n...", weights, predictors, self.archetypes_["coefficients"], optimize=True
        )
        return slopes + np.tensordot(weights, self.archetypes_["intercepts"], 1) + self._offsets(predictors)

    def _in_units(self, C: Any) -> tuple[np.ndarray, np.ndarray]:
        parameters = self.predict_parameters(C)
        coefficients = parameters["coefficients"] / self.predictors_.scales
        return coefficients, parameters["intercepts"] - coefficients @ self.predictors_.means


class ContextualizedRegressor(_Predictor):
    """`y = intercepts(C) + coefficients(C) @ X`, for one target or several. Any of them may have gaps.

    Args:
        offset: a scikit-learn regressor. A copy is fitted to standardised X, and the context then adjusts its
            predictions. Coefficients and intercepts are those of the adjustment.

    `ComposedEstimator` describes the other arguments.
    """

    def _offsets(self, predictors: np.ndarray) -> np.ndarray:
        own = [model.predict(predictors) for model in self.offsets_]
        return np.transpose(own) if own else np.zeros((len(predictors), len(self.targets_.features)))

    def fit(self, C: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts, (n, p) predictors and (n,) or (n, q) targets."""
        self.targets_, self.single_ = Columns.fit(y, "y"), np.ndim(y) == 1
        targets = self.targets_.standardized(y, *samples_of(C, X))
        return self._fit_targets(C, X, targets, targets, core.family.squared_errors, sample_weight, groups)

    def predict(self, C: Any, X: Any) -> Any:
        """Predictions in the shape and units of y."""
        values, names = self._linear(C, X) * self.targets_.scales + self.targets_.means, self.targets_.features
        return labelled(values[:, 0], C, names[0]) if self.single_ else labelled(values, C, names)

    def predict_coefficients(self, C: Any) -> np.ndarray:
        """(n, p) slopes in the units of X and y, or (n, q, p) for several targets."""
        slopes = self._in_units(C)[0] * self.targets_.scales[:, None]
        return slopes[:, 0] if self.single_ else slopes

    def predict_intercepts(self, C: Any) -> np.ndarray:
        """(n,) or (n, q) predictions where X is zero."""
        intercepts = self._in_units(C)[1] * self.targets_.scales + self.targets_.means
        return intercepts[:, 0] if self.single_ else intercepts

    def score(self, C: Any, X: Any, y: Any) -> float:
        """R squared on the observed values, averaged over targets."""
        predicted = np.asarray(self.predict(C, X)).reshape(samples_of(C)[1], -1)
        pairs = zip(self.targets_.read(y, *samples_of(C, X)).T, predicted.T)
        return float(np.mean([r2_score(true[~np.isnan(true)], own[~np.isnan(true)]) for true, own in pairs]))


class ContextualizedClassifier(_Predictor):
    """Softmax regression whose coefficients depend on context, for one column of labels or several.

    With several, per-class results are lists with an entry for each column, as in scikit-learn.

    Args:
        offset: a scikit-learn classifier. A copy is fitted to standardised X, and the context then adjusts its
            log-probabilities.

    `ComposedEstimator` describes the other arguments.
    """

    def _labels(self, C: Any, X: Any, y: Any) -> pd.DataFrame:
        frame = pd.DataFrame(y)
        return frame.iloc[row_order(sample_names(y), len(frame), *samples_of(C, X), "C and y")]

    def _offsets(self, predictors: np.ndarray) -> np.ndarray:
        counts = np.array(list(map(len, self.levels_)))
        offsets = np.where(np.arange(counts.max()) < counts[:, None], 0.0, _IMPOSSIBLE)[None].repeat(
            len(predictors), 0
        )
        for number, model in enumerate(self.offsets_):
            offsets[:, number, : counts[number]] = np.log(model.predict_proba(predictors).clip(1e-4))
        return offsets

    def _per_column(self, values: np.ndarray) -> Any:
        each = [values[:, number, : len(levels)] for number, levels in enumerate(self.levels_)]
        return each[0] if self.single_ else each

    @property
    def classes_(self) -> Any:
        """The labels, in the order of the probabilities."""
        return self.levels_[0] if self.single_ else self.levels_

    def fit(self, C: Any, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts, (n, p) predictors and (n,) or (n, q) labels, which may be missing."""
        labels = self._labels(C, X, y)
        codes, levels = zip(*(pd.factorize(column, sort=True) for _, column in labels.items()))
        if not all(2 <= len(own) <= _MOST_CLASSES for own in levels):
            raise ValueError(f"Each column of y needs 2 to {_MOST_CLASSES} classes; got {list(map(len, levels))}.")
        self.levels_, self.outputs_, self.single_ = list(map(np.asarray, levels)), labels.columns, np.ndim(y) == 1
        numbers = np.transpose(codes)
        one_hot = (numbers[..., None] == np.arange(max(map(len, levels)))).astype(np.float32)
        return self._fit_targets(
            C, X, one_hot, np.where(numbers < 0, np.nan, numbers), core.family.deviances, sample_weight, groups
        )

    def predict_proba(self, C: Any, X: Any) -> Any:
        """(n, k) probabilities of `classes_`."""
        return self._per_column(special.softmax(self._linear(C, X), axis=-1))

    def predict(self, C: Any, X: Any) -> Any:
        """The most probable labels, in the shape of y."""
        check_is_fitted(self, "members_")
        best = self._linear(C, X).argmax(-1)
        table = pd.DataFrame(
            {number: levels[best[:, number]] for number, levels in enumerate(self.levels_)}
        ).to_numpy()
        return labelled(table[:, 0], C, self.outputs_[0]) if self.single_ else labelled(table, C, self.outputs_)

    def _over_first_class(self, values: np.ndarray) -> Any:
        return self._per_column(values - values[:, :, :1])

    def predict_coefficients(self, C: Any) -> Any:
        """(n, k, p) slopes of each class's log-odds against the first class, in the units of X."""
        return self._over_first_class(self._in_units(C)[0])

    def predict_intercepts(self, C: Any) -> Any:
        """(n, k) those log-odds where X is zero."""
        return self._over_first_class(self._in_units(C)[1])

    def score(self, C: Any, X: Any, y: Any) -> float:
        """The share of the known labels that are predicted."""
        labels = self._labels(C, X, y)
        labels = (labels if self.single_ or not isinstance(y, pd.DataFrame) else labels[self.outputs_]).to_numpy(
            object
        )
        known = pd.notna(labels)
        return float(np.mean(np.reshape(np.asarray(self.predict(C, X)), labels.shape)[known] == labels[known]))
