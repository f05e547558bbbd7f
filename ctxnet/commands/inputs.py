"""The files of a cohort, read, joined and checked so that messages name them."""

from argparse import Namespace
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.commandline.runs import Run, Tables, columns_of
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import ABSENT, Table, as_table, check_unique, dense_frame, shared_samples
from ctxnet.cohort.tables.design import Design, as_frame
from ctxnet.estimators.metagenes import Metagenes
from ctxnet.estimators.preparation import Preparation


class Cohort(NamedTuple):
    """Joined tables. `others` are any further ones, by source, with all their samples."""

    context: pd.DataFrame
    expression: pd.DataFrame
    train: np.ndarray
    groups: pd.Series | None
    size_factors: pd.Series | None
    preparation: Preparation
    others: Tables


def join(tables: Tables, *sources: str | None) -> Tables:
    """The tables of the sources that are not `None`, cut down to the samples that they share."""
    joined = shared_samples({source: tables[source] for source in filter(None, sources)})
    print(f"{next(iter(joined.values())).shape[0]:,} samples are in every table, and are kept.")
    return joined


def context_of(joined: Tables, sources: list[str]) -> pd.DataFrame:
    """The context files side by side."""
    context = pd.concat([dense_frame(joined[source]) for source in sources], axis=1)
    check_unique(context.columns, "column", " with ".join(sources))
    return context


def _preparation(run: Run, tables: Tables, genes: Table) -> Preparation:
    """Learned from the training rows' genes."""
    mafs = [tables[source] for source in run.arguments.context if is_maf(tables[source])]
    if run.arguments.size_factors and (run.arguments.log or run.arguments.metagenes):
        raise InputError("--size-factors models raw counts, so it goes with neither --log nor --metagenes.")
    mutations = tuple(gene for maf in mafs for gene in maf)
    preparation = Preparation(run.arguments.log, None, mutations, run.arguments.size_factors)
    if run.arguments.metagenes is None:
        return preparation
    metagenes = Metagenes(run.arguments.metagenes, pseudocount=None).fit(preparation.logged(genes))
    return replace(preparation, metagenes=metagenes)


def size_factors_of(context: pd.DataFrame, preparation: Preparation, sources: list[str]) -> pd.Series | None:
    """The column that holds them, for a model of counts."""
    name = preparation.size_factors
    return None if name is None else columns_of(context, [name], " with ".join(sources)).iloc[:, 0]


def is_maf(table: pd.DataFrame | Table) -> bool:
    """Whether a table was read from a list of mutations."""
    return ABSENT in getattr(table, "attrs", {})


def _is_training(split: pd.DataFrame, source: str) -> np.ndarray:
    sets = split.iloc[:, 0].astype(str).str.lower()
    if others := sorted(set(sets) - {"train", "test"}):
        raise InputError(f"The second column of {source} must say 'train' or 'test'; it has {some(others)}.")
    if "train" not in set(sets):
        raise InputError(f"{source} puts no sample in 'train'.")
    return (sets == "train").to_numpy()


def _checked_context(context: pd.DataFrame, train: np.ndarray, arguments: Namespace) -> pd.DataFrame:
    """Without the columns that the options set apart. A column that no fit could use is reported by its file."""
    files = " with ".join(arguments.context)
    apart = columns_of(
        context, [*arguments.drop, *filter(None, [arguments.groups, vars(arguments).get("size_factors")])], files
    )
    context = context.drop(columns=apart.columns)
    if variable := vars(arguments).get("variable"):
        context = columns_of(context, dict.fromkeys([variable, *(arguments.adjust_for or [])]), files)
    try:
        Design.fit(as_frame(context[train], files), files, named=True)
    except InputError as error:
        raise InputError(f"{error} (--drop leaves a column out.)") from None
    return context


def read_cohort(run: Run, *others: str | None, preparation: Preparation | None = None) -> Cohort:
    """The cohort that the arguments of `fit` or `test` describe."""
    arguments = run.arguments
    split = getattr(arguments, "split", None)
    sources = (*arguments.context, arguments.expression, split)
    tables = run.read(*arguments.context, arguments.expression, annotations=[split, *others])
    joined = join(tables, *sources)
    context = context_of(joined, arguments.context)
    train = _is_training(joined[split], split) if split else np.ones(len(context), bool)
    usable_context = _checked_context(context, train, arguments)
    groups = context[arguments.groups] if arguments.groups else None

    def training(table: Table) -> Table:
        return table if train.all() else table.rows(np.flatnonzero(train))

    genes = as_table(joined[arguments.expression], arguments.expression)
    varying = training(genes).varying_columns()
    if not varying.any():
        raise InputError(f"No gene of {arguments.expression} varies among the training samples.")
    if not varying.all():
        print(f"{(~varying).sum():,} genes do not vary, and are left out: {some(genes.feature_names[~varying])}.")
        genes = genes.columns(np.flatnonzero(varying))
    preparation = preparation or _preparation(run, tables, training(genes))
    size_factors = size_factors_of(context, preparation, arguments.context)
    return Cohort(usable_context, preparation.expression(genes), train, groups, size_factors, preparation, tables)
