"""Users' contexts, expression, weights and groups, checked and converted once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.design import Design, as_frame
from ctxnet.cohort.tables import as_table, column_order, per_sample, row_order, sample_names
from ctxnet.statistics.cohort import Cohort

_FEWEST_GROUPS = 5


@dataclass(frozen=True)
class TrainingData:
    """The rows that a fit uses: those with a positive weight and at least one measured gene.

    Attributes:
        frame: the context as the user gave it.
        x: (n, p) float32 expression, less `centers` and over `scales`.
    """

    design: Design
    frame: pd.DataFrame
    cohort: Cohort
    genes: pd.Index
    x: np.ndarray
    centers: np.ndarray
    scales: np.ndarray


def _weights(sample_weight: Any, samples: pd.Index | None, n: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n)
    weights = per_sample(sample_weight, "sample_weight", samples, n).astype(float)
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def weighted_mean(values: Any, sample_weight: Any) -> float:
    """Of per-sample values, with weights matched by name."""
    return float(np.average(values, weights=_weights(sample_weight, sample_names(values), len(values))))


def group_labels(groups: Any, samples: pd.Index | None, n: int) -> np.ndarray:
    """(n,) labels, one for each sample if `groups` is `None`."""
    labels = np.arange(n) if groups is None else per_sample(groups, "groups", samples, n)
    if pd.isna(labels).any():
        raise ValueError("groups has missing values. Give each such sample a label of its own.")
    return labels


def training_rows(
    samples: pd.Index | None, measured: np.ndarray, sample_weight: Any, groups: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (n,) mask of `measured` rows with a positive weight, and those rows' weights and group numbers."""
    weights, labels = _weights(sample_weight, samples, len(measured)), group_labels(groups, samples, len(measured))
    used = (weights > 0) & measured
    numbers, distinct = pd.factorize(labels[used])
    if len(distinct) < _FEWEST_GROUPS:
        raise ValueError(
            f"A fit needs {_FEWEST_GROUPS} independent samples of nonzero weight; got {len(distinct)} sample(s)."
        )
    return used, weights[used] / weights[used].mean(), numbers


def training_data(C: Any, X: Any, sample_weight: Any = None, groups: Any = None) -> TrainingData:
    """Match the arguments of `fit` by sample, check them, and standardise."""
    frame, table, samples = as_frame(C, "C"), as_table(X, "X"), sample_names(C)
    x = table.dense()[row_order(table.samples, table.values.shape[0], samples, len(frame), "C and X")]
    samples = table.samples if samples is None else samples
    used, weights, numbers = training_rows(samples, ~np.isnan(x).all(1), sample_weight, groups)
    if not used.all():
        frame, x = frame[used], x[used]
    if x.shape[1] < 2:
        raise ValueError(f"A network needs at least 2 genes; got {x.shape[1]} feature(s).")
    constant = ~(np.fmax.reduce(x) > np.fmin.reduce(x))
    if constant.any():
        raise ValueError(
            f"These genes of X do not vary, so they have no correlations: {some(table.feature_names[constant])}. "
            "Drop them."
        )
    centers = np.nanmean(x, axis=0, dtype=float)
    centred = x - centers.astype(x.dtype)
    scales = np.sqrt(np.nanmean(np.square(centred), axis=0, dtype=float))
    centred /= scales.astype(x.dtype)

    design = Design.fit(frame, "C", named=isinstance(C, pd.DataFrame))
    cohort = Cohort(design.transform(frame), weights, numbers)
    standardized = np.ascontiguousarray(centred, np.float32)
    return TrainingData(design, frame, cohort, table.feature_names, standardized, centers, scales)


def prior_matrix(prior_network: Any, genes: pd.Index) -> np.ndarray | None:
    """A user's (p, p) prior network in the order of `genes`, with a zero diagonal."""
    if prior_network is None:
        return None
    table, p = as_table(prior_network, "prior_network"), len(genes)
    if table.samples is None and table.values.shape != (p, p):
        raise ValueError(f"prior_network must have shape {(p, p)}; got {table.values.shape}.")
    rows = column_order(table.samples, p, genes, p, "prior_network")
    prior = np.nan_to_num(table.dense()[rows][:, column_order(table.features, p, genes, p, "prior_network")])
    np.fill_diagonal(prior, 0)
    if np.abs(prior).max() > 1:
        raise ValueError("prior_network must hold correlations or partial correlations, between -1 and 1.")
    return prior
