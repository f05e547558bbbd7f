"""Which way round tables are, from the names in them."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import pandas as pd

from ctxnet.cohort.checks import check_choice
from ctxnet.cohort.reading.sources import Sheet, read_sheet
from ctxnet.cohort.tables import Table, check_unique

_SAMPLE_NAMES = r"(?i)(TCGA|TARGET|GTEX)[-._]|(GSM|SRR|ERR)\d|.*[ACGT]{14}"
_GENE_NAMES = r"ENS[A-Z]*[GT]\d{6}|\d+_(._)?at$|(?i:(TP53|ACTB|GAPDH|A1BG|EGFR|KRAS|MYC|PTEN|CD3E|BRCA1)$)"
_SAMPLE_CORNERS = ("sample", "patient", "barcode", "cell", "case", "subject", "donor", "bcr")
_OTHER = {"rows": "columns", "columns": "rows"}


def _names(table: Any, axis: str) -> pd.Index:
    if isinstance(table, Table):
        return table.samples if axis == "rows" else table.features
    return table.index if axis == "rows" else table.columns


def _by_own_names(sheet: Sheet) -> str | None:
    """Barcodes and accessions name samples; well-known genes and probes do not."""
    for pattern, least, samples_in in ((_SAMPLE_NAMES, 0.5, str), (_GENE_NAMES, 0, _OTHER.get)):
        axes = [axis for axis in _OTHER if _names(sheet.table, axis).str.match(pattern).mean() > least]
        if len(axes) == 1:
            return samples_in(axes[0])
    return None


def _by_shared_names(sheet: Sheet, others: list[tuple[Sheet, str | None]]) -> str | None:
    """The one axis that shares names with the others' samples, or with any names of the undecided."""
    known = [_names(other.table, axis) for other, axis in others if axis]
    pools = known or [_names(other.table, axis) for other, _ in others for axis in _OTHER]
    axes = [axis for axis in _OTHER if any(_names(sheet.table, axis).isin(names).any() for names in pools)]
    return axes[0] if len(axes) == 1 else None


def _by_contents(sheet: Sheet) -> str | None:
    """This comes last, since Xena's corner says "sample" above its genes."""
    kinds = {dtype.kind in "biuf" for dtype in sheet.table.dtypes}
    return (
        "rows" if len(kinds) > 1 or sheet.table.shape[1] == 1 or sheet.corner.startswith(_SAMPLE_CORNERS) else None
    )


def _numbers_where_possible(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.count() == column.count() else column


def _oriented(table: Any, samples_in: str, name: str) -> Any:
    if samples_in == "columns":
        table = table.T
        table = table.apply(_numbers_where_possible) if (table.dtypes == "O").any() else table
    check_unique(_names(table, "rows"), "sample", name)
    check_unique(_names(table, "columns"), "feature", name)
    if isinstance(table, pd.DataFrame):
        table.index.name, table.columns.name = "sample", None
    return table


def read_tables(sources: Iterable[str | PathLike], samples_in: str | None = None) -> list[Any]:
    """A DataFrame of samples by features for each file, or a `Table` if it is sparse.

    Args:
        sources: paths. `file#part` picks a sheet, a layer, a modality or `obs`.
        samples_in: "rows" or "columns", for files whose names do not show which way round they are.
    """
    check_choice("samples_in", samples_in, [None, *_OTHER])
    names = list(map(str, sources))
    sheets = list(map(read_sheet, names))
    axes = [sheet.samples_in or _by_own_names(sheet) for sheet in sheets]
    for last_resort in (lambda _: None, lambda sheet: samples_in or _by_contents(sheet), lambda _: None):
        for number, sheet in enumerate(sheets):
            others = [pair for k, pair in enumerate(zip(sheets, axes)) if k != number]
            axes[number] = axes[number] or _by_shared_names(sheet, others) or last_resort(sheet)
    if None in axes:
        table = sheets[axes.index(None)].table
        raise ValueError(
            f"Are the samples of {names[axes.index(None)]} its rows ({table.index[0]!r}, ...) or its columns "
            f"({table.columns[0]!r}, ...)? Say which with --samples-in, or samples_in= in Python."
        )
    return [_oriented(sheet.table, str(axis), name) for sheet, axis, name in zip(sheets, axes, names)]


def read_table(source: str | PathLike, samples_in: str | None = None) -> Any:
    """One file, as `read_tables` reads it."""
    return read_tables([source], samples_in)[0]
