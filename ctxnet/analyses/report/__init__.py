"""A page that explains a fitted network model."""

from collections.abc import Hashable
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.analyses.report import evidence
from ctxnet.analyses.report.edges import network_view
from ctxnet.analyses.report.subtypes import subtypes
from ctxnet.cohort.checks import check_present
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.page import Page
from ctxnet.cohort.page.parts import Grouping, is_grouping
from ctxnet.cohort.statistics.survival import Survival
from ctxnet.cohort.storage.files import check_new
from ctxnet.cohort.tables import SampleOrder, TableLike, take_rows
from ctxnet.estimators.contextualized import ContextualizedNetworks
from ctxnet.estimators.inputs import group_labels

_MOST_GROUPINGS = 6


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
    time_unit: str | None = None,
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
        by: the column of C that names the disease. Tests are adjusted for it, and subtypes are found within it. By
            default the categorical column that explains most, which tests and baselines use in any case.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.
        time_unit: that of survival, such as "months". By default it is read from the name of the column.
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
    scored = evidence.Measured(take_rows(context, measured), take_rows(x, measured), numbers)
    outcomes = None if survival is None else Survival.of(survival, *samples, time_unit)
    likeliest = evidence.likeliest_disease(scored.context, scored.x)
    diseases = [name for name in dict.fromkeys([by, likeliest]) if name is not None]

    numbered = context.reset_index(drop=True)
    points = pd.DataFrame(np.asarray(model.transform(numbered)))
    by_subtype, described = subtypes(model, numbered, points, next(iter(diseases), None), outcomes)
    findings = {
        "Does context rewire the network?": evidence.rewiring(scored, diseases, model.network_class.pairwise),
        "Does the model beat simpler ones?": evidence.comparison(model, scored, fitted[measured], diseases),
        "Which subtypes do the networks form?": described,
    }
    shown = context[list(dict.fromkeys([*diseases, *model.relevant_context_, *context]))]
    groupings = [Grouping(str(name), own) for name, own in shown.items() if name == by or is_grouping(own)]
    groupings = groupings[:_MOST_GROUPINGS]
    groupings.insert(1 if diseases else 0, by_subtype)
    page = Page(
        title=f"{model.network_class.name.capitalize()} networks of {n:,} samples and {len(model.genes_):,} genes",
        answers=[(question, finding.answer) for question, finding in findings.items()],
        listings=[listing for finding in findings.values() for listing in finding.listings],
        points=points.to_numpy(),
        groupings=groupings,
        context=shown,
        view="network",
        view_data=network_view(model, numbered, groupings),
        survival=outcomes,
    )
    page.write(path, overwrite)
