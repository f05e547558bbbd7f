"""The groupings and tables of a page, and the plain data that its script reads of them."""

import base64
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.statistics.log_rank import in_words, log_rank
from ctxnet.cohort.statistics.survival import Survival, kaplan_meier
from ctxnet.cohort.tables.design import as_text, is_numeric

_MOST_LEVELS = 60


def is_grouping(column: pd.Series) -> bool:
    """Whether a reader could pick one of this column's categories."""
    return not is_numeric(column) and 2 <= column.nunique() <= _MOST_LEVELS


def numbers(values: ArrayLike) -> list[float | int | None]:
    """To four digits, but whole numbers in full."""

    def brief(value: float) -> float | int:
        return int(value) if value.is_integer() else float(f"{value:.4g}")

    return [brief(value) if np.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def packed(array: np.ndarray) -> str:
    """Its bytes, as text."""
    return base64.b64encode(np.ascontiguousarray(array).tobytes()).decode()


def column_data(name: Hashable, column: pd.Series) -> dict[str, Any]:
    """Numbers; or levels in natural order, with each sample's code or -1."""
    if is_numeric(column):
        return {"name": str(name), "values": numbers(column.to_numpy(float, na_value=np.nan))}
    codes, levels = pd.factorize(as_text(column))
    order = levels.str.replace(r"\d+", lambda digits: digits[0].zfill(9), regex=True).argsort()
    return {
        "name": str(name),
        "levels": levels[order].tolist(),
        "values": np.r_[order.argsort(), -1][codes].tolist(),
    }


def _comparison(codes: pd.Series, outcomes: np.ndarray, among: str) -> dict[str, Any]:
    """The curves of the groups with these codes, and their test."""
    curves = {}
    for code, curve in kaplan_meier(codes.to_numpy(), outcomes).groupby("group"):
        steps = curve[curve["survival"].diff().ne(0) | (curve.index == curve.index[-1])]
        curves[str(int(code))] = {"x": numbers(steps["time"]), "y": numbers(steps["survival"])}
    if len(curves) == 1:
        return {"curves": curves, "test": f"There is only one group{among}."}
    test = log_rank(codes.to_numpy(), outcomes)
    words = f"Log-rank test of equal survival{among}: {in_words(test.p_value)}."
    return {
        "curves": curves,
        "test": words + f" {test.n_left_out:,} samples lack an outcome." * bool(test.n_left_out),
    }


@dataclass(frozen=True)
class Grouping:
    """One way to divide the samples.

    Attributes:
        name: as a reader picks it.
        labels: (n,) categories.
        within: (n,) strata, if survival is compared only within each.
        note: shown while it is picked.
        details: (n, k) further columns for the table of samples.
    """

    name: str
    labels: pd.Series
    within: pd.Series | None = None
    note: str = ""
    details: pd.DataFrame | None = None

    def data(self, survival: Survival | None) -> dict[str, Any]:
        data: dict[str, Any] = column_data(self.name, as_text(self.labels))
        data["note"], data["comparisons"] = self.note, []
        data["details"] = [] if self.details is None else [column_data(*pair) for pair in self.details.items()]
        if survival is None:
            return data
        codes = pd.Series(data["values"])
        strata = np.full(len(codes), "") if self.within is None else (" within " + as_text(self.within)).to_numpy()
        outcomes = np.c_[np.where(survival.usable, survival.times, np.nan), survival.events]
        for among, own in codes[codes >= 0].groupby(strata[codes >= 0]):
            if survival.usable[own.index].any():
                data["comparisons"].append(_comparison(own, outcomes[own.index], str(among)))
        return data


@dataclass(frozen=True)
class Listing:
    """A table that follows the reader's choice.

    Attributes:
        title: its heading.
        note: what its columns mean, and any limit on its rows.
        tables: by the name of a grouping, the table to show with it. Other groupings get the first, whole.
        keys: by the name of a grouping, the column that holds each row's group.
    """

    title: str
    note: str
    tables: dict[str, pd.DataFrame]
    keys: dict[str, str]

    @classmethod
    def fixed(cls, title: str, note: str, table: pd.DataFrame) -> Listing:
        """One that no choice changes."""
        return cls(title, note, {"": table}, {})

    @property
    def is_empty(self) -> bool:
        return all(table.empty for table in self.tables.values())

    def data(self) -> dict[str, Any]:
        def cells(name: Hashable, column: pd.Series) -> list:
            if is_numeric(column) and column.dtype != bool and name not in self.keys.values():
                return numbers(column.to_numpy(float, na_value=np.nan))
            return as_text(column).astype(object).fillna("").tolist()

        views = [
            {
                "grouping": grouping,
                "columns": list(map(str, table.columns)),
                "rows": list(zip(*(cells(*pair) for pair in table.items()))),
            }
            for grouping, table in self.tables.items()
        ]
        return {"title": self.title, "note": self.note, "views": views, "keys": self.keys}
