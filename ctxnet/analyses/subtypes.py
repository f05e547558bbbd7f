"""What the networks of subtypes differ in."""

from itertools import batched

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import TableLike, annotate, sample_names
from ctxnet.estimators.interface import NetworkEstimator


def subtype_edges(
    model: NetworkEstimator, C: TableLike, labels: ArrayLike, n_edges: int | None = 20
) -> pd.DataFrame:
    """The edges in which each subtype differs most from the rest.

    They describe the model. For evidence, run `rewiring_test` on the subtypes of rows that it did not see.

    Args:
        model: a fitted network estimator.
        C: (n, m) contexts.
        labels: (n,) subtypes, matched by sample name. Samples without one are left out.
        n_edges: for each subtype, or `None` for all. Default 20.

    Returns:
        A row for each subtype's edges, largest first: subtype, source, target, inside, outside and difference.
    """
    subtypes = annotate(labels, "labels", sample_names(C), np.shape(C)[0]).iloc[:, 0].reset_index(drop=True)
    if subtypes.nunique() < 2:
        raise InputError("There must be at least two subtypes to compare.")
    insides, labelled = subtypes.groupby(subtypes, observed=True).indices, np.flatnonzero(subtypes.notna())
    sides = [rows for inside in insides.values() for rows in (inside, np.setdiff1d(labelled, inside))]
    pairs = zip(insides, batched(model._mean_networks(C, sides), 2, strict=True))
    tables = {subtype: model._difference_table(first, second, n_edges) for subtype, (first, second) in pairs}
    table = pd.concat(tables, names=["subtype"]).reset_index(0).reset_index(drop=True)
    return table.rename(columns={"first": "inside", "second": "outside"})
