"""Tables from delimited text, as programs write them and as people save them."""

import csv
import re
from collections import Counter
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.tables import check_unique

_SEPARATORS = ("\t", ";", ",", "|")
_LINES_SNIFFED = 60
_MISSING = ["", "NA", "N/A", "#N/A", "NaN", "NULL", "[Not Available]", "[Not Applicable]"]
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+([eE][-+]?\d+)?")


class _Layout(NamedTuple):
    separator: str
    decimal: str
    header_line: int
    names: list[str]


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells among rows that have any, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(row))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _layout(path: str | PathLike) -> _Layout:
    whole_lines = {"sep": "\x1f", "quoting": csv.QUOTE_NONE, "skip_blank_lines": False, "na_filter": False}
    lines = pd.read_csv(path, names=["line"], dtype=str, nrows=_LINES_SNIFFED, **whole_lines)["line"]
    split = {
        separator: [
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
        for separator in _SEPARATORS
    }
    # Commas also occur in decimals and in text, so a tie goes to the rarer characters.
    agreeing = {
        separator: count for separator, rows in split.items() for width, count in [_usual_width(rows)] if width > 1
    }
    if not agreeing:
        raise ValueError(f"{path} is not a table: it needs columns between commas, tabs or semicolons.")
    separator = max(agreeing, key=agreeing.__getitem__)
    rows = split[separator]
    width = _usual_width(rows)[0]
    used = max(
        len(np.trim_zeros(np.array([bool(cell) for cell in row], bool), "b")) for row in rows if len(row) == width
    )

    def is_header(row: list[str]) -> bool:
        is_note = not row or (row[0].startswith("#") and len(row) != width)
        return (
            not is_note and len(row) >= width - 1 and 2 * sum(map(bool, row[1:])) >= max(used - 1, 1) + (used > 2)
        )

    line = next((number for number, row in enumerate(rows) if is_header(row)), None)
    if line is None or any(_DECIMAL.fullmatch(cell) for cell in rows[line][1:]):
        raise ValueError(f"{path} has no header. Its first row must name the columns.")
    marks = {match[1] for row in rows[line + 1 :] for cell in row[1:] if (match := _DECIMAL.fullmatch(cell))}
    names = [""] * (width - len(rows[line])) + rows[line]  # R leaves out the corner cell
    return _Layout(separator, "," if marks == {","} and separator != "," else ".", line, names)


def _tidy(column: pd.Series) -> pd.Series:
    """Text without stray spaces or differences of case, as numbers if that is what it holds."""
    text = column.astype("string").str.strip()
    folded = text.str.casefold()
    folded = folded.mask(folded.isin([marker.casefold() for marker in _MISSING]))
    for numbers in (pd.to_numeric(folded, errors="coerce"), folded.map(_TRUTHS)):
        if numbers.notna().equals(folded.notna()):
            return numbers.astype(float)
    return text.groupby(folded).transform("first").astype(object).where(folded.notna(), np.nan)


def _read(path: str | PathLike, all_text: bool) -> pd.DataFrame:
    try:
        separator, decimal, line, names = _layout(path)
        positions = range(len(names))
        text = positions if all_text else [0]
        table = pd.read_csv(
            path,
            sep=separator,
            decimal=decimal,
            skiprows=line + 1,
            names=positions,
            dtype=dict.fromkeys(text, str),
            na_values={position: [""] if position in text else _MISSING for position in positions},
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (pd.errors.ParserError, csv.Error, EOFError) as error:
        raise ValueError(f"{path} could not be read as a table: {str(error).strip()}") from None
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError(f"{path} has more cells in its first row than its header has names.")
    for position in text:
        table[position] = table[position].str.strip().replace("", None)
    unused = [position for position in positions if not names[position] and table[position].isna().all()]
    table = table.drop(columns=unused)
    # A row with nothing after its first cell is empty or a note.
    table = table.dropna(how="all", subset=table.columns[1:])
    if table.empty:
        raise ValueError(f"{path} has no rows of data.")
    return table.set_axis([names[position] for position in table.columns], axis=1)


def read_text_table(path: str | PathLike) -> pd.DataFrame:
    """A table whose cells all stay text, such as a list of edges."""
    return _read(path, all_text=True)


def read_table(path: str | PathLike) -> pd.DataFrame:
    """A table, perhaps compressed, with a header and with the samples' names in its first column.

    The separator and decimal mark are detected, and titles, empty rows and stray spaces are dropped.
    Names stay text. TRUE/FALSE and yes/no become 1 and 0.
    """
    table = _read(path, all_text=False)
    samples, table = pd.Index(table.iloc[:, 0], name="sample"), table.iloc[:, 1:]
    if samples.hasnans or "" in table.columns:
        raise ValueError(f"{path} has a row or a column with values but no name.")
    if samples.str.fullmatch(_DECIMAL).all():
        raise ValueError(f"The first column of {path} must name the samples, but it holds {some(samples[:3])}.")
    check_unique(samples, "sample", str(path))
    check_unique(table.columns, "column", str(path))
    tidied = {name: _tidy(table[name]) for name, dtype in table.dtypes.items() if dtype.kind not in "iuf"}
    return table.assign(**tidied).set_axis(samples)
