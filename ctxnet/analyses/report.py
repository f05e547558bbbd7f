"""A page that explains a fitted network model."""

from collections.abc import Hashable
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from ctxnet.analyses.gain import baselines
from ctxnet.analyses.rewiring import FEWEST_GROUPS, FEWEST_ROWS, rewiring_test
from ctxnet.analyses.subtypes import subtype_edges
from ctxnet.cohort.checks import check_present, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.page import Page, in_words, is_grouping
from ctxnet.cohort.statistics.association import drivers
from ctxnet.cohort.statistics.splits import hold_out
from ctxnet.cohort.statistics.subtypes import Subtypes
from ctxnet.cohort.statistics.survival import Survival
from ctxnet.cohort.storage.files import check_new
from ctxnet.cohort.tables import SampleOrder, TableLike, take_rows
from ctxnet.cohort.tables.design import as_text
from ctxnet.estimators.baselines import PopulationNetworks
from ctxnet.estimators.contextualized import ContextualizedNetworks
from ctxnet.estimators.inputs import group_labels
from ctxnet.estimators.metagenes import Metagenes

_GENES_DRAWN = 50
_EDGES_KEPT = 300
_GENES_TESTED = 100


def _edges(model: ContextualizedNetworks, C: pd.DataFrame) -> pd.DataFrame:
    """Every sample's value of the edges that are strongest somewhere, among the largest hubs."""
    genes = np.sort(model.genes_.get_indexer(model.hubs(C).index[:_GENES_DRAWN]))
    pairs = np.triu_indices(len(genes), 1)
    values = model.edges_among(C, model.genes_[genes])[:, *pairs]
    kept = np.sort(np.argsort(-np.square(values).mean(0))[:_EDGES_KEPT])
    names = pd.MultiIndex.from_arrays([model.genes_[genes[side[kept]]] for side in pairs])
    return pd.DataFrame(values[:, kept], columns=names)


def _rewiring(C: pd.DataFrame, x: pd.DataFrame, groups: np.ndarray) -> tuple[str, pd.DataFrame]:
    if len(groups) < FEWEST_ROWS or groups.max() + 1 < FEWEST_GROUPS:
        return (
            f"That cannot be tested on fewer than {FEWEST_ROWS} samples in {FEWEST_GROUPS} groups.",
            pd.DataFrame(),
        )
    subject = "genes"
    if x.shape[1] > _GENES_TESTED:
        count = min(_GENES_DRAWN, len(x) // 8)
        x = Metagenes(count, pseudocount=None, standardize=True).fit_transform(x)
        subject = f"the genes' {count} leading components"
    result = rewiring_test(C, x, groups=groups, random_state=0)
    table = result.columns.rename_axis("column").reset_index()
    n_varying = (result.edges["q_value"] <= 0.05).sum()
    if result.p_value >= 0.05:
        return f"There is no evidence that it does ({in_words(result.p_value)}).", table[:20]
    found = table.loc[table["q_value"] <= 0.05, "column"]
    columns = f"the columns {some(found)}" if len(found) else "no single column"
    return (
        f"Yes: correlations between {subject} depend on context, beyond any change of means or variances "
        f"({in_words(result.p_value)}). At a false-discovery rate of 5%, {n_varying:,} of {len(result.edges):,} "
        f"edges vary, and tests of each column alone point to {columns}."
    ), table[:20]


def _verdict(gain: float, error: float) -> str:
    if gain > 2 * error:
        return "clearly better"
    return "worse" if gain < -2 * error else "no better, within noise"


def _comparison(
    model: ContextualizedNetworks,
    C: pd.DataFrame,
    x: pd.DataFrame,
    train: np.ndarray,
    groups: np.ndarray,
    by: Hashable | None,
) -> tuple[str, pd.DataFrame]:
    held = "test samples"
    if train.all():
        (fold,) = hold_out(groups, 0.2, 1, np.random.default_rng(0))
        train = np.isin(np.arange(len(train)), fold.train)
        held = "samples held out from a second fit"
        model = clone(model).fit(C[train], x[train], groups=groups[train])
    model_errors = model.measure_mses(C[~train], x[~train])
    rows = {}
    most_clusters = min(25, len(C[train].drop_duplicates()))
    n_clusters = int(np.clip(train.sum() // (5 * x.shape[1]), 1, most_clusters))
    for name, rival in baselines(model.network_class, by, n_clusters).items():
        if x.shape[1] <= _GENES_TESTED or (isinstance(rival, PopulationNetworks) and rival.shrink):
            errors = rival.fit(C[train], x[train], groups=groups[train]).measure_mses(C[~train], x[~train])
            gains = 100 * pd.Series(errors - model_errors) / errors.mean()
            rows[name] = errors.mean(), gains.mean(), gains.sem()
    table = pd.DataFrame(rows, ["its error", "model's gain, %", "standard error"]).T.sort_values("its error")
    _, gain, error = table.iloc[0]
    side = "below" if gain > 0 else "above"
    answer = (
        f"On {len(model_errors):,} {held} its mean squared error is {model_errors.mean():.3g}. "
        f"That is {_verdict(gain, error)}: {abs(gain):.1f}% {side} the best baseline ({table.index[0]}), "
        f"give or take {error:.1f}%."
    )
    return answer, table.rename_axis("baseline").reset_index()


def _subtypes(
    model: ContextualizedNetworks, context: pd.DataFrame, subtypes: pd.Series
) -> tuple[str, dict[str, pd.DataFrame]]:
    if subtypes.nunique() < 2:
        return "None: the model gives every sample the same network.", {}
    ranked = drivers(subtypes, context).groupby("group").head(5)[["group", "feature", "effect"]]
    tables = {
        "Context that sets each subtype apart": ranked.rename(columns={"group": "subtype"}),
        "Edges that set each subtype apart": subtype_edges(model, context, subtypes, 5),
    }
    sizes = ", ".join(f"{size:,}" for size in subtypes.value_counts())
    answer = (
        f"Ward's method gives {subtypes.nunique()}, of {sizes} samples. It also cuts a continuum: see the map."
    )
    return answer, tables


def _most_relevant_first(
    model: ContextualizedNetworks, context: pd.DataFrame, by: Hashable | None
) -> pd.DataFrame:
    leading = [] if by is None else [by]
    return context[list(dict.fromkeys([*leading, *model.relevant_context_, *context]))]


def _groupings(subtypes: pd.Series, context: pd.DataFrame, by: Hashable | None) -> pd.DataFrame:
    categories = {name: as_text(column) for name, column in context.items() if name == by or is_grouping(column)}
    return pd.DataFrame({"network subtype": subtypes} | categories).iloc[:, :6]


def write_report(
    model: ContextualizedNetworks,
    C: TableLike,
    X: TableLike,
    path: str | PathLike,
    *,
    train: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    by: Hashable | None = None,
    survival: TableLike | None = None,
    overwrite: bool = False,
) -> None:
    """Write one HTML page that works offline. It holds every sample's name, context and survival.

    Args:
        model: a fitted correlation, Markov or neighborhood model.
        C: (n, m) contexts.
        X: (n, p) expression, matched by sample name.
        path: of the file to write.
        train: (n,) flags of the rows that `model` was fitted on. If that is all of them, as by default, the
            comparison with baselines refits it on four fifths.
        groups: as for `fit`.
        by: the column of C that names the disease.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.
        overwrite: whether to replace a file at `path`. Default `False`.
    """
    check_new(Path(path), overwrite)
    if model.of_counts_:
        raise InputError("A model of counts has no report. Read its edges.csv, or call top_edges.")
    samples = SampleOrder.of(C, X, train, groups)
    context = model.design_.select(C).set_axis(model.design_.columns, axis=1)
    context = context if samples.names is None else context.set_axis(samples.names)
    if by is not None:
        check_present("The context", "column", by, context.columns)
    context = context.infer_objects()
    n = len(context)
    fitted = np.ones(n, bool) if train is None else samples.vector(train, "train").astype(bool)
    x = pd.DataFrame(model.expression(C, X, allow_empty=True), context.index, model.genes_)
    measured = np.flatnonzero(x.notna().any(axis=1))
    numbers = pd.factorize(group_labels(groups, samples)[measured])[0]
    scored = take_rows(context, measured), take_rows(x, measured)
    outcomes = None if survival is None else Survival.of(survival, *samples)
    rewiring, columns = _rewiring(*scored, numbers)
    comparison, rivals = _comparison(model, *scored, fitted[measured], numbers, by)

    points = model.transform(context)
    subtypes = Subtypes().fit(points).labels_
    described, subtype_tables = _subtypes(model, context, subtypes)
    shown = _most_relevant_first(model, context, by)
    page = Page(
        title=f"{model.network_class.name.capitalize()} networks of {n:,} samples and {len(model.genes_):,} genes",
        answers=[
            ("Does context rewire the network?", rewiring),
            ("Does the model beat simpler ones?", comparison),
            ("Which subtypes do the networks form?", described),
        ],
        tables={
            "Held-out error of each baseline": rivals,
            "Evidence of rewiring by context column": columns,
            **subtype_tables,
        },
        points=points,
        groupings=_groupings(subtypes, shown, by),
        context=shown,
        features=_edges(model, context),
        survival=outcomes,
    )
    page.write(path, overwrite)
