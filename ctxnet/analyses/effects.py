"""What context does to predictions and to coefficients."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ctxnet.cohort.checks import check_choice, check_present
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.design import Design, as_frame, is_numeric
from ctxnet.estimators.composed import samples_of
from ctxnet.estimators.inputs import training_table
from ctxnet.estimators.prediction import ContextualizedClassifier, ContextualizedRegressor
from ctxnet.statistics.basis import Basis
from ctxnet.statistics.effects import context_blocks, wald_tests

_GRID = np.linspace(0.02, 0.98, 25)
_ROWS_AVERAGED = 400
_ROWS_PER_TERM = 10
_ROWS_PER_SLOPE = 6
_FEW_VALUES = 20
ANY = "(average)"

Predictor = ContextualizedRegressor | ContextualizedClassifier


def _grid(column: pd.Series) -> ArrayLike:
    """All the values that a column takes, or some quantiles if it is a measurement."""
    present = column.dropna()
    if is_numeric(present) and present.nunique() > len(_GRID):
        return present.astype(float).quantile(_GRID, interpolation="nearest").unique()
    return sorted(present.unique())


def _responses(model: Predictor, C: pd.DataFrame, x: np.ndarray | None, output: int) -> np.ndarray:
    """(n, k) predictions or probabilities of one target or, without predictors, its coefficients."""
    classifies = isinstance(model, ContextualizedClassifier)
    if x is None:
        responses = model.predict_coefficients(C)
    elif isinstance(model, ContextualizedClassifier):
        responses = model.predict_proba(C, x)
    else:
        responses = model.predict(C, x)
    if not model.fitted_.single:
        n_targets = len(responses) if classifies else np.shape(responses)[1]
        if not -n_targets <= output < n_targets:
            raise InputError(f"output must be the position of one of the {n_targets} targets; got {output}.")
        responses = responses[output] if classifies else np.asarray(responses)[:, output]
    values = np.asarray(responses)
    if classifies and x is None:
        return values[:, -1]
    return values.reshape(len(C), -1)


def _response_names(model: Predictor, has_predictors: bool, output: int) -> pd.Index:
    if not has_predictors:
        return model.predictors_.features.rename("coefficient")
    if isinstance(model, ContextualizedClassifier):
        return pd.Index(model.classes_ if model.fitted_.single else model.classes_[output], name="probability")
    return pd.Index(["prediction"], name="prediction")


def context_effects(
    model: ContextualizedRegressor | ContextualizedClassifier,
    C: TableLike,
    column: Hashable,
    X: TableLike | None = None,
    *,
    output: int = 0,
) -> pd.DataFrame:
    """The partial dependence of a model on one context column, averaged over up to 400 rows of the rest.

    Args:
        model: a fitted regressor or classifier.
        C: (n, m) contexts.
        column: the one to vary.
        X: (n, p) predictors, to follow the predictions. By default the coefficients are followed.
        output: the position of the target, if there are several. Default 0.

    Returns:
        A row for each value of the column, or for 25 of its quantiles. With `X` the columns are the prediction
        or the classes' probabilities. Without it they are the coefficients: for a classifier, of its last class.
    """
    frame = as_frame(C, "C")
    check_present("C", "column", column, frame.columns)
    rows = slice(None, None, math.ceil(len(frame) / _ROWS_AVERAGED))
    x = None if X is None else model.predictors_.read(X, samples_of(C))[rows]
    grid = pd.Index(_grid(frame[column]), name=column)
    averages = []
    for value in grid:
        changed = frame.iloc[rows].copy()
        changed[column] = value
        averages.append(_responses(model, changed, x, output).mean(0))
    return pd.DataFrame(averages, grid, _response_names(model, X is not None, output))


def _without_rare_values(column: pd.Series, least: int) -> pd.Series:
    """A few samples with slopes of their own are fitted exactly, and then look certain. They join the rest."""
    if column.isna().all():
        return column
    if is_numeric(column) and column.nunique() > _FEW_VALUES:
        return column.fillna(column.median()) if column.isna().sum() < least else column
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    counts = np.bincount(codes)[codes]
    rows = np.where(counts < least, counts.argmax(), np.arange(len(column)))
    return column.iloc[rows].set_axis(column.index)


def _outcome(y: pd.Series, link: str) -> tuple[np.ndarray, bool]:
    """The outcome as numbers, and whether its model is logistic."""
    binary = y.nunique() == 2
    if binary:
        return pd.factorize(y, sort=True)[0], link != "identity"
    if link == "logit" or not is_numeric(y):
        raise InputError("y must be a measurement or have two classes. Test other classes one against the rest.")
    return y.to_numpy(float), False


def _affordable_blocks(frame: pd.DataFrame, n_slopes: int, information: int) -> dict[Hashable, np.ndarray]:
    """A constant, and each column's functions: with curves if `information`, an effective size, allows them."""
    design = Design.fit(frame, "C", named=True)
    context = design.transform(frame)
    basis = Basis.fit(context)
    for n_curves in (2, 0):
        blocks: dict[Hashable, np.ndarray] = {ANY: np.ones((len(frame), 1))}
        for source, block in context_blocks(basis, context, design.sources, n_curves).items():
            blocks[design.columns[source]] = block
        n_effects = n_slopes * sum(block.shape[1] for block in blocks.values())
        if n_effects * _ROWS_PER_TERM <= information:
            return blocks
    raise InputError(f"{len(frame):,} complete samples are too few for {n_effects:,} effects. Test fewer columns.")


def effect_tests(C: TableLike, X: TableLike, y: ArrayLike, *, link: str = "auto") -> pd.DataFrame:
    """Test each context column's effect on the outcome and on each coefficient, and each average coefficient.

    One generalised linear model holds all the products of predictors with context's lines, and its curves if
    there are rows enough. Wald tests use a jackknife covariance, so noise may be unequal and heavy-tailed.
    Levels with under 6 samples for each slope join the commonest, so a rare mutation is not tested.

    Args:
        C: (n, m) contexts.
        X: (n, p) predictors. Samples with a gap here or in `y` are left out.
        y: (n,) one outcome: a measurement, or two classes.
        link: "identity" or "logit". The default, "auto", is "logit" if `y` has two values.

    Returns:
        Rows of context, predictor, degrees, p_value and q_value. "(average)" as the predictor marks the
        column's effect at average X, and as the context a predictor's average coefficient.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> C = pd.DataFrame(rng.normal(size=(300, 2)), columns=["age", "weight"])
        >>> X = pd.DataFrame({"dose": rng.normal(size=300)})
        >>> y = C["age"] * X["dose"] + rng.normal(size=300)
        >>> effect_tests(C, X, y).loc[0, ["context", "predictor"]].tolist()
        ['age', 'dose']
    """
    check_choice("link", link, ["auto", "identity", "logit"])
    frame = as_frame(C, "C")
    samples = samples_of(C, X)
    predictors, x = training_table(X, "X", samples, None)
    outcome = pd.Series(samples.vector(y, "y"))
    x = predictors.standard_scores(x)
    complete = outcome.notna().to_numpy() & ~np.isnan(x).any(1)
    values, logistic = _outcome(outcome[complete], link)
    x = np.c_[np.ones(len(values)), x[complete]]

    n_slopes = x.shape[1]
    least_rows = _ROWS_PER_SLOPE * n_slopes * (2 if logistic else 1)
    frame = frame[complete].apply(_without_rare_values, least=least_rows)
    information = 2 * int(np.bincount(values).min()) if logistic else len(values)
    blocks = _affordable_blocks(frame, n_slopes, information)
    products = [block * column[:, None] for block in blocks.values() for column in x.T]
    degrees, p_values = wald_tests(products, values, logistic)

    names = pd.MultiIndex.from_product([blocks, [ANY, *predictors.features]], names=["context", "predictor"])
    table = pd.DataFrame({"degrees": degrees, "p_value": p_values}, names)
    table = table.iloc[1:].reset_index()  # the first row is the intercept
    table["q_value"] = stats.false_discovery_control(table["p_value"])
    return table.sort_values("p_value", ignore_index=True)
