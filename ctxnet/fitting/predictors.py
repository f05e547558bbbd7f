"""Regression and classification with coefficients that depend on context."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from ctxnet import core
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.statistics.splits import group_folds
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables.columns import Columns
from ctxnet.fitting.loss_records import ComposedRecord, Context
from ctxnet.fitting.losses import LossData
from ctxnet.statistics.limits import FOLDS

_IMPOSSIBLE = -1e4  # a logit that gives a probability of zero, and no NaN
_SMALLEST_PROBABILITY = 1e-4  # of an offset's class, so that the context can overrule it
_MOST_CLASSES = 200  # more are surely measurements
Tables = dict[str, Any]


def with_gaps(values: np.ndarray, fill: np.ndarray | float = 0) -> core.Gappy:
    """The core's form of a table with NaN."""
    observed = ~np.isnan(values)
    return core.Gappy(np.where(observed, values, fill).astype(np.float32), observed)  # type: ignore[arg-type]


@saved_as("class_labels")
@dataclass(frozen=True, eq=False)
class ClassLabels(Record):
    """The sorted classes of each of a classifier's outputs, and those outputs' names."""

    levels: list[np.ndarray]
    names: pd.Index


@saved_as("column_roles")
class ColumnRoles(NamedTuple):
    """Of a fit to one table: its columns, whether the user named them, and the positions of each kind."""

    columns: pd.Index
    named: bool
    context: np.ndarray
    predictors: np.ndarray


class Task(NamedTuple):
    """Regression or classification of q outputs.

    Attributes:
        loss: a function of `core.family`.
        y: (n, q) or (n, q, k), as that loss sees it.
        plain: (n, q) for an offset's models to learn, with NaN for gaps.
    """

    targets: Columns | ClassLabels
    loss: Callable
    y: np.ndarray
    plain: np.ndarray


def regression_task(targets: Columns, standardized: np.ndarray) -> Task:
    """For (n, q) standardised targets."""
    return Task(targets, core.family.squared_errors, standardized, standardized)


def classification_task(labels: pd.DataFrame) -> Task:
    """For (n, q) labels. A missing one is a row of zeros, which adds nothing to the loss."""
    codes, levels = zip(*(pd.factorize(column, sort=True) for _, column in labels.items()))
    counts = list(map(len, levels))
    if min(counts) < 2 or max(counts) > _MOST_CLASSES:
        raise InputError(f"Each column of y needs 2 to {_MOST_CLASSES} classes; got {counts}.")
    numbers = np.transpose(codes)
    one_hot = (numbers[..., None] == np.arange(max(counts))).astype(np.float32)
    targets = ClassLabels(list(map(np.asarray, levels)), labels.columns)
    return Task(targets, core.family.deviances, one_hot, np.where(numbers < 0, np.nan, numbers))


def _fit_offsets(offset: BaseEstimator, x: Tables, weights: np.ndarray, rows: np.ndarray) -> list[BaseEstimator]:
    """A copy of the population model for each output, fitted to those of the rows where that is observed."""
    is_weighted = np.ptp(weights) > 0 and has_fit_parameter(offset, "sample_weight")
    models = []
    for y in x["plain"].T:
        seen = rows[~np.isnan(y[rows])]
        options = {"sample_weight": weights[seen]} if is_weighted else {}
        models.append(clone(offset).fit(x["predictors"][seen], y[seen], **options))
    return models


def offset_values(
    targets: Columns | ClassLabels, offsets: list[BaseEstimator], predictors: np.ndarray
) -> np.ndarray:
    """(n, q) predictions or (n, q, k) log-probabilities, which rule out the classes that an output lacks."""
    if isinstance(targets, Columns):
        predictions = [model.predict(predictors) for model in offsets]
        return np.transpose(predictions) if offsets else np.zeros((len(predictors), len(targets.features)))
    counts = np.array(list(map(len, targets.levels)))
    possible = np.arange(counts.max()) < counts[:, None]
    values = np.tile(np.where(possible, 0.0, _IMPOSSIBLE), (len(predictors), 1, 1))
    for output, model in enumerate(offsets):
        probs = np.zeros((len(predictors), counts[output]))
        probs[:, model.classes_.astype(int)] = model.predict_proba(predictors)  # a fold may lack a rare class
        values[:, output, : counts[output]] = np.log(probs.clip(_SMALLEST_PROBABILITY))
    return values


def _shrunk(values: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """Offsets times each output's share. Impossible classes stay so."""
    return np.where(values == _IMPOSSIBLE, values, (values.T * np.reshape(shares, (-1, 1))).T)


def _best_share(held_out: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """How much of one output's held-out offsets, from none to all, predicts its observed y best."""

    def loss(share: float) -> float:
        if y.ndim == 1:
            return np.cov(y - share * held_out, aweights=weights).item()
        log_frequencies = np.log(np.average(y, axis=0, weights=weights).clip(_SMALLEST_PROBABILITY))
        logits = share * held_out + (1 - share) * log_frequencies
        return -weights @ np.sum(y * special.log_softmax(logits, axis=1), axis=1)

    return optimize.minimize_scalar(loss, bounds=(0, 1)).x


def with_offsets(
    offset: BaseEstimator, task: Task, data: LossData, rng: np.random.Generator
) -> tuple[LossData, list[BaseEstimator], np.ndarray]:
    """The data with each row's offset from models that never saw its group; the models of all rows; their shares.

    On its own rows a flexible model leaves nothing to explain. On others it adds noise, and so is shrunk.
    """
    x, weights = cast(Tables, data.x), data.cohort.weights
    held_out = np.zeros_like(x["offsets"])
    groups = data.cohort.groups
    for train, rest in group_folds(rng.permutation(groups.max() + 1)[groups], FOLDS):
        held_out[rest] = offset_values(
            task.targets, _fit_offsets(offset, x, weights, train), x["predictors"][rest]
        )
    shares = np.array(
        [
            _best_share(held_out[seen, output], x["y"].values[seen, output], weights[seen])
            for output, seen in enumerate(~np.isnan(x["plain"].T))
        ]
    )
    data = data._replace(x=x | {"offsets": _shrunk(held_out, shares).astype(np.float32)})
    return data, _fit_offsets(offset, x, weights, np.arange(len(weights))), shares


def predictor_loss(task: Task, predictors: np.ndarray) -> tuple[core.Loss, Tables]:
    """The loss, and the tables that it and `with_offsets` read."""
    outputs = task.y.shape[1:]
    shapes = {"coefficients": (*outputs, predictors.shape[1]), "intercepts": outputs}
    values = offset_values(task.targets, [], predictors).astype(np.float32)
    tables = {"y": with_gaps(task.y), "plain": task.plain, "predictors": predictors, "offsets": values}
    return core.Loss(task.loss, shapes, reads="y", given=("predictors", "offsets")), tables


@saved_as("fitted_predictor")
@dataclass(frozen=True, eq=False)
class FittedPredictor(ComposedRecord):
    """A regressor or a classifier.

    Attributes:
        offsets: the fitted population model of each output, or none.
        single: whether y was a vector.
        roles: which columns are context and which predictors, if they came as one table.
        offset_shares: (q,) how much of the offsets' predictions counts.
    """

    predictors: Columns
    targets: Columns | ClassLabels
    offsets: list[BaseEstimator]
    single: bool
    roles: ColumnRoles | None
    offset_shares: np.ndarray | float = 1.0

    def linear_predictor(self, C: Context, predictors: np.ndarray) -> np.ndarray:
        """(n, q) standardised predictions or (n, q, k) logits, from (n, p) standardised predictors."""
        weights, archetypes = self.parameters.weights(C), self.ensemble.archetypes
        slopes = np.einsum("nk,np,k...p->n...", weights, predictors, archetypes["coefficients"], optimize=True)
        intercepts = np.tensordot(weights, archetypes["intercepts"], 1)
        return (
            slopes
            + intercepts
            + _shrunk(offset_values(self.targets, self.offsets, predictors), self.offset_shares)
        )

    def in_units_of_predictors(self, C: Context) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's coefficients and intercepts for predictors as the user has them."""
        parameters = self.parameters.parameters(C)
        coefficients = parameters["coefficients"] / self.predictors.scales
        return coefficients, parameters["intercepts"] - coefficients @ self.predictors.means
