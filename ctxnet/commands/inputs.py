"""The files of a cohort, read, joined and checked so that messages name them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.design import Design
from ctxnet.cohort.runs import Run, columns_of
from ctxnet.cohort.tables import as_table, check_unique, dense_frame, shared_samples


class Cohort(NamedTuple):
    """Joined tables. `others` are any further ones, by source, with all their samples."""

    context: pd.DataFrame
    expression: pd.DataFrame
    train: np.ndarray
    groups: Any
    others: dict[Any, Any]


def join(tables: dict[Any, Any], *sources: Any) -> dict[Any, pd.DataFrame]:
    """The tables of the sources that are not `None`, cut down to the samples that they share."""
    joined = shared_samples({source: tables[source] for source in filter(None, sources)})
    print(f"{joined[sources[0]].shape[0]:,} samples are in every table, and are kept.")
    return {source: dense_frame(table) for source, table in joined.items()}


def context_of(joined: dict[Any, pd.DataFrame], sources: list[str]) -> pd.DataFrame:
    """The context files side by side."""
    context = pd.concat([joined[source] for source in sources], axis=1)
    check_unique(context.columns, "column", " with ".join(sources))
    return context


def expression_of(joined: dict[Any, pd.DataFrame], source: str, log: bool) -> pd.DataFrame:
    """Numbers, on the scale that was asked for."""
    expression = as_table(joined[source], source).frame()
    if log and (expression < 0).any(axis=None):
        raise ValueError(f"{source} has negative values, so it is on a log scale already. Leave out --log.")
    return np.log1p(expression) if log else expression


def _is_training(split: pd.DataFrame, source: str) -> np.ndarray:
    sets = split.iloc[:, 0].astype(str).str.lower()
    if others := sorted(set(sets) - {"train", "test"}):
        raise ValueError(f"The second column of {source} must say 'train' or 'test'; it has {some(others)}.")
    return (sets == "train").to_numpy()


def read_cohort(run: Run, *others: Any) -> Cohort:
    """The cohort that the arguments of `fit` or `test` describe."""
    arguments, split = run.arguments, getattr(run.arguments, "split", None)
    sources, named = (*arguments.context, arguments.expression, split), " with ".join(arguments.context)
    tables = run.read(*sources, *others)
    joined = join(tables, *sources)
    context, expression = (
        context_of(joined, arguments.context),
        expression_of(joined, arguments.expression, arguments.log),
    )
    train = _is_training(joined[split], split) if split else np.ones(len(context), bool)
    apart = columns_of(context, [*arguments.drop, *filter(None, [arguments.groups])], named)
    context, groups = context.drop(columns=apart.columns), context[arguments.groups] if arguments.groups else None
    try:
        Design.fit(context[train], named, named=True)
    except ValueError as error:
        raise ValueError(f"{error} (--drop leaves a column out.)") from None
    if (constant := ~(expression[train].max() > expression[train].min())).any():
        print(f"{constant.sum():,} genes do not vary, and are left out: {some(expression.columns[constant])}.")
    return Cohort(context, expression.loc[:, ~constant], train, groups, tables)
