"""Follow-up times and events matched to samples, and the survival curves of groups."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.statistics.outcomes import time_unit, times_and_events
from ctxnet.cohort.tables import TableLike, annotate, sample_names
from ctxnet.cohort.tables.matching import label_vector


@dataclass(frozen=True)
class Survival:
    """Right-censored outcomes.

    Attributes:
        times: (n,) times of the event or of censoring.
        events: (n,) whether the event was seen.
        usable: (n,) false where the time or the event is missing, or the time is negative.
        unit: of the times, in words.
    """

    times: np.ndarray
    events: np.ndarray
    usable: np.ndarray
    unit: str

    @classmethod
    def of(cls, survival: TableLike, samples: pd.Index | None, n: int, unit: str | None = None) -> Survival:
        """From a table of times and events, matched by name."""
        table = annotate(survival, "survival", samples, n)
        times, events = times_and_events(table)
        return cls(times, events == 1, (times >= 0) & ~np.isnan(events), unit or time_unit(table))


def survival_by_group(labels: ArrayLike, survival: TableLike) -> tuple[Survival, np.ndarray, pd.Index]:
    """The labelled samples' outcomes, their (n,) group codes, or -1 if unusable, and the groups' sorted names."""
    vector = label_vector(labels).astype(object)
    outcomes = Survival.of(survival, sample_names(labels), len(vector))
    codes, names = pd.factorize(pd.Series(vector).where(outcomes.usable), sort=True)
    if not len(names):
        raise InputError("No sample has a label, an event and a time of zero or more.")
    return outcomes, codes, pd.Index(names.tolist(), name="group")


def _curve(times: np.ndarray, events: np.ndarray) -> pd.DataFrame:
    """One group's survival at time zero and at each of its times, with Greenwood's limits on the log-log scale."""
    estimate = stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf
    with warnings.catch_warnings(action="ignore"):  # SciPy warns that a survival of 0 or 1 has no limits
        limits = estimate.confidence_interval(method="log-log")
    steps = np.union1d(0.0, times)
    survival = pd.Series(estimate.evaluate(steps))
    return pd.DataFrame(
        {
            "time": steps,
            "survival": survival,
            "lower": survival.where(survival.isin([0, 1]), limits.low.evaluate(steps)),
            "upper": survival.where(survival.isin([0, 1]), limits.high.evaluate(steps)),
            "at_risk": len(times) - np.searchsorted(np.sort(times), steps),
        }
    )


def kaplan_meier(labels: ArrayLike, survival: TableLike) -> pd.DataFrame:
    """Estimate each group's survival curve.

    Args:
        labels: (n,) each sample's group.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.

    Returns:
        A row for each group and time: group, time, survival, its 95% limits lower and upper, and at_risk.
        `attrs["n_left_out"]` counts the samples without a label, an event or a time of zero or more.
    """
    outcomes, codes, names = survival_by_group(labels, survival)
    curves = []
    for code, name in enumerate(names):
        members = codes == code
        curve = _curve(outcomes.times[members], outcomes.events[members])
        curve.insert(0, "group", name)
        curves.append(curve)
    table = pd.concat(curves, ignore_index=True)
    table.attrs["n_left_out"] = int((codes < 0).sum())
    return table
