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
_Others = list[tuple[Sheet, str | None]]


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


def _links(sheet: Sheet, other: Sheet, axes: Iterable[str]) -> set[tuple[str, str]]:
    """The (own, other's) axes that have a name in common."""
    return {
        (own, theirs)
        for own in _OTHER
        for theirs in axes
        if _names(sheet.table, own).isin(_names(other.table, theirs)).any()
    }


def _by_known_samples(sheet: Sheet, others: _Others, samples_in: str | None) -> str | None:
    axes = {own for other, axis in others if axis for own, _ in _links(sheet, other, [axis])}
    return axes.pop() if len(axes) == 1 else None


def _by_mixed_types(sheet: Sheet, others: _Others, samples_in: str | None) -> str | None:
    """Words beside numbers are annotations of samples in rows, unless the user says otherwise of a lone table."""
    mixed = len({dtype.kind in "biuf" for dtype in sheet.table.dtypes}) > 1 or sheet.table.shape[1] == 1
    return "rows" if mixed and (others or not samples_in) else None


def _by_weaker_signs(sheet: Sheet, others: _Others, samples_in: str | None) -> str | None:
    """Names shared on the same axis could be genes, and Xena's corner says "sample" above its genes."""
    if known := _by_known_samples(sheet, others, samples_in):
        return known
    links = {link for other, axis in others if not axis for link in _links(sheet, other, _OTHER)}
    if len(links) == 1 and len(set(*links)) == 2:
        return links.pop()[0]
    signs = {own for own, _ in links} if len(links) == 1 else set()
    signs |= {"rows"} if sheet.corner.startswith(_SAMPLE_CORNERS) else set()
    return samples_in or (signs.pop() if len(signs) == 1 else None)


def _numbers_where_possible(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.count() == column.count() else column


def _oriented(table: Any, samples_in: str, name: str) -> Any:
    if samples_in == "columns":
        table = table.T
        table = table.apply(_numbers_where_possible) if (table.dtypes == "O").any() else table
    check_unique(_names(table, "rows"), "sample", name)
    check_unique(_names(table, "columns"), "feature", name)
    _names(table, "rows").name, _names(table, "columns").name = "sample", None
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
    for evidence in (_by_known_samples, _by_mixed_types, _by_weaker_signs, _by_known_samples):
        for number, sheet in enumerate(sheets):
            others = [pair for k, pair in enumerate(zip(sheets, axes)) if k != number]
            axes[number] = axes[number] or evidence(sheet, others, samples_in)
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
