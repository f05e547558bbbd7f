"""The files of a cohort, read, joined and checked so that messages name them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.design import Design
from ctxnet.cohort.runs import Run, columns_of
from ctxnet.cohort.tables import ABSENT, as_table, check_unique, dense_frame, shared_samples
from ctxnet.estimators.metagenes import Metagenes
from ctxnet.estimators.preparation import Preparation


class Cohort(NamedTuple):
    """Joined tables. `others` are any further ones, by source, with all their samples."""

    context: pd.DataFrame
    expression: pd.DataFrame
    train: np.ndarray
    groups: Any
    preparation: Preparation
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


def _preparation(run: Run, tables: dict[Any, Any], genes: pd.DataFrame) -> Preparation:
    """Learned from the training rows' genes."""
    mutations = [gene for source in run.arguments.context if is_maf(tables[source]) for gene in tables[source]]
    plain, count = Preparation(run.arguments.log, None, tuple(mutations)), run.arguments.metagenes
    return (
        plain
        if count is None
        else replace(plain, metagenes=Metagenes(count, pseudocount=None).fit(plain.expression(genes)))
    )


def is_maf(table: Any) -> bool:
    """Whether a table was read from a list of mutations."""
    return ABSENT in getattr(table, "attrs", {})


def _is_training(split: pd.DataFrame, source: str) -> np.ndarray:
    sets = split.iloc[:, 0].astype(str).str.lower()
    if others := sorted(set(sets) - {"train", "test"}):
        raise ValueError(f"The second column of {source} must say 'train' or 'test'; it has {some(others)}.")
    return (sets == "train").to_numpy()


def read_cohort(run: Run, *others: Any, preparation: Preparation | None = None) -> Cohort:
    """The cohort that the arguments of `fit` or `test` describe."""
    arguments, split = run.arguments, getattr(run.arguments, "split", None)
    sources, named = (*arguments.context, arguments.expression, split), " with ".join(arguments.context)
    tables = run.read(*sources, *others)
    joined = join(tables, *sources)
    context = context_of(joined, arguments.context)
    expression = as_table(joined[arguments.expression], arguments.expression).frame()
    train = _is_training(joined[split], split) if split else np.ones(len(context), bool)
    apart = columns_of(context, [*arguments.drop, *filter(None, [arguments.groups])], named)
    context, groups = context.drop(columns=apart.columns), context[arguments.groups] if arguments.groups else None
    try:
        Design.fit(context[train], named, named=True)
    except ValueError as error:
        raise ValueError(f"{error} (--drop leaves a column out.)") from None
    if (constant := ~(expression[train].max() > expression[train].min())).any():
        print(f"{constant.sum():,} genes do not vary, and are left out: {some(expression.columns[constant])}.")
    genes = expression.loc[:, ~constant]
    preparation = preparation or _preparation(run, tables, genes[train])
    return Cohort(context, preparation.expression(genes), train, groups, preparation, tables)
