"""Times and events, from survival tables as they are usually coded."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import as_table
from ctxnet.cohort.tables.spelling import (
    CODED_STATUS,
    HEADS_NO_EVENT,
    TRUTHS,
    event_in_words,
    heads_censoring,
    letters,
)

_ANSWERS = TRUTHS | {"y": 1.0, "n": 0.0}
_UNKNOWN = ("unknown", "notreported", "notavailable")


class _Codes(NamedTuple):
    """A column read as events: (n,) ones, zeros and NaN. The lower `doubt`, the surer that it is one."""

    values: np.ndarray
    doubt: int
    is_worded: bool = False


def _as_number(cell: object) -> object:
    """A yes or a no, or the code before an unfamiliar word."""
    if status := CODED_STATUS.fullmatch(str(cell)):
        return float(status[1])
    return _ANSWERS.get(str(cell).lower(), cell)


def _codes(column: pd.Series) -> _Codes | None:
    column = column.astype(object)
    column = column.mask(column.isin([cell for cell in column.unique() if letters(cell) in _UNKNOWN]))
    words = {word: event_in_words(str(word)) for word in column.dropna().unique()}
    if words and None not in words.values():
        return _Codes(column.map(words).to_numpy(float, na_value=np.nan), 0, is_worded=True)
    numbers = pd.to_numeric(column.map(_as_number), errors="coerce").to_numpy(float, na_value=np.nan)
    present = set(numbers[column.notna()])
    if present <= {0, 1}:
        return _Codes(numbers, 1)
    return _Codes(numbers - 1, 2) if present <= {1, 2} else None  # as R's Surv reads 1 and 2


def _events(column: pd.Series, codes: _Codes) -> np.ndarray:
    header = letters(column.name)
    if codes.is_worded or not heads_censoring(header):
        return codes.values
    if (
        HEADS_NO_EVENT.search(header)
        and codes.doubt == 1
        and not re.search("event|dead|death|died|deceased", header)
    ):
        return 1 - codes.values
    raise InputError(
        f"In survival, the column {column.name!r} could mark the events or the censored times. Call it 'event' "
        "if its higher value is an event, or 'censored' if a 1 is a censored time and a 0 an event."
    )


def time_unit(survival: pd.DataFrame) -> str:
    """The one that a column's name gives, in words that follow "time, in"."""
    found = re.search(r"(day|week|month|year)(s|\b|_)", " ".join(map(str, survival.columns)).lower())
    return f"{found[1]}s" if found else "the units of the survival table"


def times_and_events(survival: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """(n,) times, and (n,) events as 1, 0 or NaN, from two columns in either order.

    If both columns could be events, and neither more surely, the times come first.
    """
    if survival.shape[1] != 2:
        raise InputError(f"survival needs two columns, times and events; got {some(survival.columns)}.")
    coded = {k: codes for k in (1, 0) if (codes := _codes(survival.iloc[:, k])) is not None}
    if not coded:
        fewest = survival.iloc[:, int(np.argmin(survival.nunique()))]
        raise InputError(
            "survival needs a column of events: 0 and 1, 1 and 2, or words such as Alive and Dead. "
            f"Its column {fewest.name!r} has {some(fewest.dropna().unique())}."
        )
    position = min(coded, key=lambda k: coded[k].doubt)
    times = as_table(survival.iloc[:, [1 - position]], "survival").dense()[:, 0].astype(float)
    return times, _events(survival.iloc[:, position], coded[position])
