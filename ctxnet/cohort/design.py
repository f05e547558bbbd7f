"""Annotations as users bring them (numbers, strings, gaps) turned into a numeric design matrix."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctxnet.cohort.checks import some
from ctxnet.cohort.tables import as_table, check_unique, column_order

_FEW_LEVELS = 20
_MOST_LEVELS = 2000
_TRUTHS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_IDENTIFIER = r"(?i)(^|[\W_]|patient|sample|subject|case|donor)(id|barcode)$"


def as_frame(annotations: Any, name: str) -> pd.DataFrame:
    """A DataFrame from a DataFrame, Series or array. A vector is one column."""
    if sparse.issparse(annotations):
        annotations = annotations.toarray()
    if not isinstance(annotations, pd.DataFrame | pd.Series):
        annotations = np.asarray(annotations, dtype=None if hasattr(annotations, "dtype") else object)
    if annotations.ndim not in (1, 2) or 0 in annotations.shape:
        raise ValueError(f"{name} must be a table of samples by columns; got shape {annotations.shape}.")
    frame = pd.DataFrame(annotations)
    check_unique(frame.columns, "column", name)
    return frame


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds only numbers or booleans, whatever its dtype."""
    kind = pd.api.types.infer_dtype(column)
    return kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def as_text(column: pd.Series) -> pd.Series:
    """Categories compare as text, and 1.0 as "1", so that a change of dtype changes no match."""

    def text(value: Any) -> str:
        return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)

    return column.astype(object).map(text, na_action="ignore")


def level_codes(levels: Any, column: pd.Series) -> np.ndarray:
    """Each value's position among `levels`, or -1.

    A value that is not there may match in another spelling: a later file can differ in letter case, or hold
    only the "yes" and "no", or only the "01" and "02", that a reader takes for numbers.
    """

    def loosely(text: str) -> str:
        return _TRUTHS.get(text.casefold(), re.sub(r"^0+(?=\d+$)|(?<=^[01]):.*", "", text.casefold()))

    exact = {level: number for number, level in enumerate(levels)}
    loose = {loosely(level): number for level, number in reversed(exact.items())}
    codes, values = pd.factorize(column)
    return np.array([*(exact.get(text, loose.get(loosely(text), -1)) for text in as_text(pd.Series(values))), -1])[
        codes
    ]


def _levels(column: pd.Series, name: str) -> list[str]:
    present = column.dropna()
    levels = sorted(as_text(present.drop_duplicates()).unique())
    if len(levels) <= _FEW_LEVELS:
        return levels
    words = present[pd.to_numeric(present.astype(object), errors="coerce").isna()]
    if 0 < words.nunique() < len(levels) / 10:
        raise ValueError(
            f"Column {column.name!r} of {name} is numeric but for {some(words.unique())} "
            f"(first for sample {some(words.index[:1])}). Correct those values or leave them empty."
        )
    if len(levels) > min(len(present) / 2, _MOST_LEVELS):
        raise ValueError(
            f"Column {column.name!r} of {name} has {len(levels)} different values in {len(present)} samples, "
            "so it looks like an identifier. Drop it, or make it numeric if it is a measurement."
        )
    return levels


@dataclass(frozen=True)
class Design:
    """The recipe, learned from training rows, for a matrix with no strings and no gaps.

    A column of strings or categories becomes one indicator per level, and a column with gaps gains an
    indicator of them. A gap, or a level not seen in training, takes the training mean.

    Attributes:
        columns: the original columns; `named` says whether the user named them.
        levels: each original column's levels, or `None` if it is numeric.
        has_gaps: whether each original column had missing values.
        means, scales: of the matrix's columns in training.
    """

    name: str
    columns: pd.Index
    named: bool
    levels: list[list[str] | None]
    has_gaps: np.ndarray
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, frame: pd.DataFrame, name: str, named: bool) -> "Design":
        """Learn levels, means and scales. `name` is what messages call the table."""
        for label, column in frame.items():
            if (
                re.search(_IDENTIFIER, str(label))
                and is_numeric(column)
                and column.nunique() > max(_FEW_LEVELS, len(column) / 2)
            ):
                raise ValueError(
                    f"Column {label!r} of {name} looks like an identifier. Drop it, or rename it if it is not."
                )
        levels = [None if is_numeric(column) else _levels(column, name) for _, column in frame.items()]
        known = (name, frame.columns, named, levels, frame.isna().any().to_numpy())
        raw = np.ma.masked_invalid(cls(*known, np.empty(0), np.empty(0))._expand(frame))
        varies = (raw.max(0) > raw.min(0)).filled(False)
        return cls(*known, raw.mean(0).filled(0), np.where(varies, raw.std(0).filled(0), np.inf))

    @property
    def sources(self) -> np.ndarray:
        """For each column of the matrix, the position of the original column that it comes from."""
        widths = [1 if levels is None else len(levels) for levels in self.levels]
        return np.r_[np.repeat(np.arange(len(widths)), widths), np.flatnonzero(self.has_gaps)]

    @property
    def labels(self) -> list[str]:
        """A name for each column of the matrix."""
        values = [
            f"{column}" if level is None else f"{column}={level}"
            for column, levels in zip(self.columns, self.levels)
            for level in ([None] if levels is None else levels)
        ]
        return values + [f"{column} missing" for column in self.columns[self.has_gaps]]

    def select(self, annotations: Any) -> pd.DataFrame:
        """The training columns of `annotations`, in their training order."""
        frame = as_frame(annotations, self.name)
        names = frame.columns if isinstance(annotations, pd.DataFrame) else None
        wanted = self.columns if self.named else None
        return frame.iloc[:, column_order(names, frame.shape[1], wanted, len(self.columns), self.name)]

    def _expand(self, frame: pd.DataFrame) -> np.ndarray:
        """Values and indicators, with NaN where the training mean is to stand in."""
        sources, n_values = self.sources, len(self.sources) - self.has_gaps.sum()
        matrix = np.empty((len(frame), len(sources)))
        numeric = np.array([levels is None for levels in self.levels])
        if numeric.any():
            matrix[:, np.flatnonzero(numeric[sources[:n_values]])] = as_table(
                frame.iloc[:, numeric], self.name
            ).dense()
        for position, levels in enumerate(self.levels):
            if levels is not None:
                codes = level_codes(levels, frame.iloc[:, position])[:, None]
                indicators = np.where(codes < 0, np.nan, codes == np.arange(len(levels)))
                matrix[:, np.flatnonzero(sources[:n_values] == position)] = indicators
        matrix[:, n_values:] = frame.iloc[:, self.has_gaps].isna()
        return matrix

    def transform(self, annotations: Any, standardize: bool = True) -> np.ndarray:
        """The (n, m) float32 matrix. Standardised, a column that was constant in training is zero."""
        matrix = self._expand(self.select(annotations))
        np.copyto(matrix, self.means, where=np.isnan(matrix))
        if standardize:
            matrix -= self.means
            matrix /= self.scales
        return matrix.astype(np.float32)

    def has_new_level(self, annotations: Any) -> np.ndarray:
        """(n,) flags of the samples with a category that training did not have."""
        frame = self.select(annotations)
        flags = np.zeros(len(frame), bool)
        for (_, column), levels in zip(frame.items(), self.levels):
            if levels is not None:
                flags |= column.notna().to_numpy() & (level_codes(levels, column) < 0)
        return flags
