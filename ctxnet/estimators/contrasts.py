"""Contexts that differ in one column alone, and the columns in which two groups differ."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import check_present, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables.design import Design, level_codes

# Of two groups' means, in standard deviations. Cohen calls this small; and it must also exceed so many errors.
_NOTABLE = 0.2
_STANDARD_ERRORS = 3.5


class ConfoundingWarning(UserWarning):
    """Two groups differ in several columns of the context, all of which may part their networks."""


def compared_values(design: Design, frame: pd.DataFrame, column: Hashable, values: Sequence | None) -> Sequence:
    """Two checked values of a column. By default its only two, or its mean plus and minus a deviation."""
    check_present("The model", "context column", column, design.columns)
    position = design.columns.get_loc(column)
    levels = design.levels[position]
    if values is not None:
        if isinstance(values, str) or len(values) != 2:
            raise InputError(f"values must be two values of {column!r}; got {values!r}.")
        if levels is not None and (level_codes(levels, pd.Series(values, dtype=object)) < 0).any():
            raise InputError(f"values must be among the levels of {column!r}: {some(levels)}.")
        return values
    if levels is not None:
        if len(levels) != 2:
            raise InputError(f"Give two values of {column!r} to compare. It has {some(levels)}.")
        return levels[::-1]
    first = np.flatnonzero(design.sources == position)[0]
    mean, scale = design.means[first], np.nan_to_num(design.scales[first], posinf=0)
    observed = np.unique(frame.iloc[:, position].dropna().to_numpy(float))
    for low, high in ([observed.tolist()] if len(observed) == 2 else []) + [(0, 1)]:
        if np.isclose(scale**2, (high - mean) * (mean - low), rtol=1e-3):  # so training had just those two
            return high, low
    return mean + scale, mean - scale


def differing_columns(design: Design, first: np.ndarray, second: np.ndarray) -> pd.Series:
    """How far the means of two groups' standardised contexts lie apart, for the columns where that is clear."""
    distances = np.abs(first.mean(0) - second.mean(0))
    errors = np.sqrt(first.var(0) / len(first) + second.var(0) / len(second))
    is_clear = distances > np.maximum(_NOTABLE, _STANDARD_ERRORS * errors)
    clear = pd.Series(distances, design.columns[design.sources])[is_clear]
    return clear.groupby(level=0, sort=False).max().sort_values(ascending=False)
