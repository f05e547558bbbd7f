"""Users' contexts, expression, weights and groups, checked and converted once."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import chex
import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.checks import check_choice, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.statistics.scaling import Scaling
from ctxnet.cohort.tables import SampleOrder, TableLike, as_table, column_order
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design, as_frame, is_numeric
from ctxnet.fitting.data import TrainingData
from ctxnet.fitting.loss_records import Context, read_views, views_of
from ctxnet.fitting.losses import LossData
from ctxnet.fitting.predictors import ColumnRoles
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.limits import TELLING_COLUMNS
from ctxnet.statistics.repeats import canonical_order, with_copies_joined
from ctxnet.statistics.values import rescaled, without_stray_values

type Names = Hashable | Sequence[Hashable] | None

_FEWEST_GROUPS = 5  # one for each fold
_NEGLIGIBLE = 1e-3  # of the usual weight


def sample_weights(sample_weight: ArrayLike | None, samples: SampleOrder) -> np.ndarray:
    """(n,) checked weights, which are ones if `sample_weight` is `None`."""
    if sample_weight is None:
        return np.ones(samples.n)
    weights = samples.vector(sample_weight, "sample_weight").astype(float)
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise InputError("sample_weight must be finite and not negative.")
    return weights


def weighted_mean(
    values: np.ndarray | pd.Series, sample_weight: ArrayLike | None, skip_gaps: bool = False
) -> float:
    """Of per-sample values, with weights matched by name. With `skip_gaps`, NaN is a sample that has no value."""
    weights = sample_weights(sample_weight, SampleOrder.of(values))
    values = np.asarray(values)
    counted = ~np.isnan(values) if skip_gaps else np.ones(len(values), bool)
    if not weights[counted].any():
        raise InputError("No sample has both a value and a positive weight, so there is nothing to score.")
    return float(np.average(values[counted], weights=weights[counted]))


def group_labels(groups: ArrayLike | None, samples: SampleOrder) -> np.ndarray:
    """(n,) labels, one for each sample if `groups` is `None`."""
    labels = np.arange(samples.n) if groups is None else samples.vector(groups, "groups")
    if pd.isna(labels).any():
        raise InputError("groups has missing values. Give each such sample a label of its own.")
    return labels


def _without_negligible(weights: np.ndarray) -> np.ndarray:
    """Zeros for the weights that are tiny, singly and together. Such rows would still shape splits and scales."""
    is_tiny = weights * weights.sum() < _NEGLIGIBLE * (weights @ weights)
    return np.where(is_tiny, 0, weights) if weights[is_tiny].sum() < _NEGLIGIBLE * weights.sum() else weights


def _training_rows(
    samples: SampleOrder,
    frames: list[pd.DataFrame],
    values: np.ndarray,
    measured: np.ndarray,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `measured` rows that have a weight, and their weights and group numbers.

    Their order follows from their (n, p) `values` and their contexts, so the order that they came in changes
    nothing. Rows that are copies in their values share a group.
    """
    weights = _without_negligible(sample_weights(sample_weight, samples) * measured)
    labels = group_labels(groups, samples)
    rows = np.flatnonzero(weights)
    if len(rows) >= _FEWEST_GROUPS:
        values = values if len(rows) == samples.n else values[rows]
        numbers = with_copies_joined(pd.factorize(labels[rows])[0], values)
        ties = [frame.iloc[rows] for frame in frames] if pd.Series(values[:, 0]).duplicated().any() else []
        others = sum(
            (pd.util.hash_pandas_object(frame, index=False).to_numpy() for frame in ties),
            np.zeros(len(rows), np.uint64),
        )
        order = canonical_order(values, others)
        rows, labels = rows[order], numbers[order]
    numbers, distinct = pd.factorize(labels[: len(rows)])
    if len(distinct) < _FEWEST_GROUPS:
        raise InputError(
            f"A fit needs {_FEWEST_GROUPS} independent samples of nonzero weight; got {len(distinct)} sample(s)."
        )
    return rows, weights[rows] / weights[rows].mean(), numbers


def training_table(
    data: TableLike, name: str, samples: SampleOrder, sample_weight: ArrayLike | None, rescale: bool = False
) -> tuple[Columns, np.ndarray]:
    """A table's columns, and its (n, p) values as a fit reads them. Rows without a weight are gaps.

    Stray values are pulled in. With `rescale` so are wild ones, and values on a linear scale are logged.
    """
    columns = Columns.fit(data, name)
    values = columns.read(data, samples)
    counted = _without_negligible(sample_weights(sample_weight, samples)) > 0
    if not counted.any():
        raise InputError("sample_weight is zero for every sample.")
    kept = values if counted.all() else values[counted]
    kept, logarithm = rescaled(kept) if rescale else (without_stray_values(kept), None)
    scaling = Scaling.of(kept)
    values = np.full(values.shape, np.nan, np.result_type(kept, np.float32))
    values[counted] = kept
    return replace(columns, means=scaling.means, scales=scaling.scales, logarithm=logarithm), values


def read_size_factors(size_factors: ArrayLike, counts: np.ndarray, samples: SampleOrder) -> np.ndarray:
    """(n,) checked size factors for these (n, p) counts."""
    sizes = samples.vector(size_factors, "size_factors").astype(float)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError("size_factors must be positive, such as each cell's total count. Drop any empty cells.")
    if np.nanmin(counts) < 0:
        raise InputError("With size_factors X must be raw counts, but it has negative values.")
    return sizes


def training_data(
    C: TableLike,
    X: TableLike,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    size_factors: ArrayLike | None = None,
    rescale: bool = False,
    drop_constant: bool = False,
) -> TrainingData:
    """Match the arguments of a network's `fit` by sample, check them, and standardise.

    With `rescale`, values on a linear scale are logged and wild ones pulled in. Counts stay as they are.
    Genes that do not vary are refused, unless `drop_constant`.
    """
    frame, table = as_frame(C, "C"), as_table(X, "X")
    samples = SampleOrder.of(C, table, sample_weight, groups, size_factors)
    x = table.dense()[samples.order_of(table, "C and X")]
    if x.shape[1] < 2:
        raise InputError(f"A network needs at least 2 genes; got {x.shape[1]} feature(s).")
    rows, weights, numbers = _training_rows(samples, [frame], x, ~np.isnan(x).all(1), sample_weight, groups)
    sizes = None if size_factors is None else read_size_factors(size_factors, x, samples)[rows]
    frame, x, logarithm = frame.iloc[rows], x[rows], None
    if rescale and sizes is None:
        x, logarithm = rescaled(x)
    scaling, names = Scaling.of(x), table.feature_names
    if drop_constant and 2 <= scaling.varies.sum() < len(names):
        x, names = x[:, scaling.varies], names[scaling.varies]
        scaling = Scaling.of(x)
    if not scaling.varies.all():
        constant = some(names[~scaling.varies])
        raise InputError(f"These genes of X do not vary, so they have no correlations: {constant}. Drop them.")
    genes = Columns("X", names, table.features is not None, scaling.means, scaling.scales)
    design = Design.fit(frame, "C", named=isinstance(C, pd.DataFrame))
    cohort = Cohort(design.transform(frame), weights, numbers)
    x = np.ascontiguousarray(scaling(x) if sizes is None else x, np.float32)
    return TrainingData(design, frame, cohort, genes, x, logarithm, sizes)


def loss_data(
    C: Context,
    x: chex.ArrayTree,
    samples: SampleOrder,
    measured: np.ndarray,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
) -> LossData:
    """Likewise for any loss. The pytree x is in the order of `samples`, and only its `measured` rows count."""
    designs = {
        name: Design.fit(as_frame(view, name), name, named=isinstance(view, pd.DataFrame))
        for name, view in views_of(C).items()
    }
    views = read_views(designs, C)
    # The widest table first, since that has the fewest ties; and of each, enough to tell rows apart.
    leaves = sorted(
        (np.reshape(leaf, (samples.n, -1)) for leaf in jax.tree.leaves(x)), key=lambda leaf: -leaf.size
    )
    values = np.hstack([leaf[:, :TELLING_COLUMNS] for leaf in leaves], dtype=np.float32)
    frames = list(map(pd.DataFrame, views.values()))
    rows, weights, numbers = _training_rows(samples, frames, values, measured, sample_weight, groups)
    views = {name: view[rows] for name, view in views.items()}
    cohort = Cohort(np.hstack(list(views.values())), weights, numbers)
    return LossData(designs, views, cohort, jax.tree.map(lambda table: table[rows], x))


def edge_kind(kind: str | None, size_factors: ArrayLike | None) -> str:
    """The checked kind of edges, by default partial. Counts have only marginal ones."""
    kinds = ["partial", "marginal"] if size_factors is None else ["marginal"]
    kind = kinds[0] if kind is None else kind
    check_choice("kind", kind, kinds)
    return kind


def named_columns(names: Names, columns: pd.Index, argument: str) -> pd.Index:
    """None, one or several of the columns of C."""
    named = pd.Index(names if pd.api.types.is_list_like(names) else [names]).dropna()
    if len(absent := named.difference(columns, sort=False)):
        raise InputError(f"{argument} names {some(absent)}, which C lacks. It has {some(columns)}.")
    return named.unique()


def column_roles(table: TableLike, context: Sequence[Hashable] | None) -> ColumnRoles:
    """Which columns of one table are context, and which predictors."""
    frame, named = as_frame(table, "The table"), isinstance(table, pd.DataFrame)
    if context is None:
        in_context = np.ones(frame.shape[1], bool)
        predicts = np.array([is_numeric(column) for _, column in frame.items()])
    else:
        wanted = pd.Index([context] if isinstance(context, str) else context)
        if len(absent := wanted.difference(frame.columns)):
            raise InputError(f"context names {some(absent)}, but the table's columns are {some(frame.columns)}.")
        in_context = frame.columns.isin(wanted)
        predicts = ~in_context
    if not (in_context.any() and predicts.any()):
        raise InputError("One table needs columns of context and numeric predictors. Otherwise call fit(C, X, y).")
    return ColumnRoles(frame.columns, named, np.flatnonzero(in_context), np.flatnonzero(predicts))


def split_by_roles(table: TableLike, roles: ColumnRoles) -> tuple[TableLike, TableLike]:
    """The context and the predictors of one table."""
    frame, named = as_frame(table, "The table"), isinstance(table, pd.DataFrame)
    wanted = roles.columns if roles.named else None
    order = column_order(frame.columns if named else None, frame.shape[1], wanted, len(roles.columns), "The table")
    frame = frame.iloc[:, order]
    context, predictors = frame.iloc[:, roles.context], frame.iloc[:, roles.predictors]
    return (context, predictors) if named else (context.to_numpy(), predictors.to_numpy())


def prior_matrix(prior_network: TableLike | None, genes: pd.Index) -> np.ndarray | None:
    """A user's prior network in the order of `genes`: (p, p), with zeros on the diagonal and for absent genes."""
    if prior_network is None:
        return None
    table = as_table(prior_network, "prior_network")
    columns = genes if table.features is None else table.features
    rows = columns if table.samples is None else table.samples
    if table.values.shape != (len(rows), len(columns)):
        raise InputError(f"prior_network must have shape {(len(columns),) * 2}; got {table.values.shape}.")
    if len(unpaired := rows.symmetric_difference(columns, sort=False)):
        raise InputError(f"prior_network must have the same genes on both axes, but one lacks {some(unpaired)}.")
    if genes.isin(rows).sum() < 2:
        raise InputError(f"prior_network has under two of the genes {some(genes)}. It has {some(rows)}.")
    frame = pd.DataFrame(table.dense(), rows, columns)
    prior = np.nan_to_num(frame.reindex(index=genes, columns=genes).to_numpy())
    np.fill_diagonal(prior, 0)
    if np.abs(prior).max() > 1:
        raise InputError("prior_network must hold correlations or partial correlations, between -1 and 1.")
    return prior
