"""Each kind of file as a table with named rows and columns, whichever of them are the samples."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import optional, some
from ctxnet.cohort.files import open_text
from ctxnet.cohort.reading.delimited import read_rows
from ctxnet.cohort.reading.layout import Layout, find_layout
from ctxnet.cohort.tables import ABSENT, Table, as_table

_EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
_LARGEST_WORKBOOK = 200 * 2**20
_SAMPLE_COLUMNS = ("sampleid", "sample", "samplename", "samplebarcode")
_GENE_COLUMNS = ("hugosymbol", "gene", "genes", "geneid", "genesymbol", "genename", "symbol", "idref", "probe")
_GENE_NOTES = ("entrezgeneid", "description", "cytoband", "locusid", "genetype", *_GENE_COLUMNS)
_NAMING = r"^(patient|subject|case|donor|cell|gene|)(id|name|barcode|symbol|)$"
_MAF_COLUMNS = ("tumorsamplebarcode", "hugosymbol", "variantclassification")
_HARMLESS = r"(?i)silent|intron|igr|rna$|[35]'|splice_region|targeted_region"
_SPREADSHEET_DATE = r"\d{1,2}-(Mar|Sep|Oct|Dec)|\d{4}-\d\d-\d\d 00:00:00"


class Sheet(NamedTuple):
    """A table, and whether its format or its corner says that samples are in "rows" or "columns"."""

    table: Any
    samples_in: str | None = None
    corner: str = ""


def plain(name: str) -> str:
    """A header without its letter case and punctuation."""
    return re.sub(r"[\W_]", "", name).lower()


def split_source(source: str | PathLike) -> tuple[Path, str | None]:
    """The file, and the part after a # that names a sheet, a layer, a modality or `obs`."""
    file, mark, part = str(source).rpartition("#")
    return (Path(file), part) if mark and not Path(source).exists() else (Path(source), None)


def _choose(options: Any, part: str | None, path: Path, what: str) -> Any:
    if part not in options and (part or len(options) != 1):
        raise ValueError(f"Name one of the {what} of {path}, as in {path}#NAME. It has {some(options)}.")
    return options[part or next(iter(options))]


@contextmanager
def _failures_named(source: str | PathLike) -> Iterator[None]:
    """Libraries each have their own errors for damaged files, and none says which file."""
    try:
        yield
    except (FileNotFoundError, PermissionError, IsADirectoryError, MemoryError, ImportError):
        raise
    except Exception as error:
        if str(split_source(source)[0]) in str(error) and isinstance(error, ValueError):
            raise
        raise ValueError(f"{source} could not be read; it may be damaged or of another format: {error}") from error


def _as_text(source: str | PathLike) -> TextIO:
    """A text file, perhaps compressed, or a spreadsheet as if it had been saved as one."""
    path, part = split_source(source)
    if path.suffix.lower() in _EXCEL:
        if path.stat().st_size > _LARGEST_WORKBOOK:
            raise ValueError(f"{path} is over the limit of 200 MB for spreadsheets. Save it as CSV.")
        optional("python_calamine", "excel")
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
        sheet = _choose(
            {name: cells for name, cells in sheets.items() if cells.shape[1] > 1 or part}, part, path, "sheets"
        )
        return io.StringIO(sheet.to_csv(sep="\t", header=False, index=False, quoting=csv.QUOTE_NONNUMERIC))

    return open_text(path)


def _mutations(stream: TextIO, layout: Layout, columns: list[int], name: str) -> pd.DataFrame:
    """A MAF as samples by genes: 1 where a mutation changes the protein."""
    calls = read_rows(stream, layout, columns, [], name)[0]
    samples, genes, *kinds = (column for _, column in calls[calls.iloc[:, :2].ne("").all(axis=1)].items())
    (rows, sample_names), counted = pd.factorize(samples), genes != "Unknown"
    counted &= ~kinds[0].str.match(_HARMLESS) if kinds else True
    positions, gene_names = pd.factorize(genes[counted], sort=True)
    altered = np.zeros((len(sample_names), len(gene_names)), np.float32)
    altered[rows[counted], positions] = 1
    table = pd.DataFrame(altered, sample_names, gene_names)
    table.attrs[ABSENT] = 0.0  # a gene that the file does not list is mutated in no sample
    return table


def _row_names(names: pd.DataFrame) -> pd.Series:
    """The first column. Where a gene's symbol is absent or repeated, its other name stands in or joins it."""
    first, second = names.iloc[:, 0], names.iloc[:, :2].iloc[:, -1]
    if names.shape[1] == 1:
        return first
    first = first.mask(first.isin(["", "NA"]), second)
    return first.mask(first.duplicated(keep=False) & (first != second), first + "|" + second)


def _name_column(layout: Layout, leading: list[str]) -> int:
    """Which column names the rows, given the `plain` headers of the first ones."""

    def is_distinct(position: int) -> bool:
        return len(set(cells := layout.sample_of(position))) == len(cells)

    first = next((k for k, header in enumerate(leading) if header or any(layout.sample_of(k))), 0)
    own = layout.sample_of(first)
    numbered = not leading[first] and own[:1] in (["0"], ["1"]) and all(map(str.isdigit, own))  # by R or pandas
    for position in (leading.index(header) for header in _SAMPLE_COLUMNS if header in leading):
        if numbered or is_distinct(position) or not is_distinct(first):
            return position
    if "hugosymbol" in leading:
        return leading.index("hugosymbol")
    if numbered and first + 1 < len(leading):
        words = is_distinct(first + 1) and all(
            re.search("[a-df-zA-DF-Z]", cell) for cell in layout.sample_of(first + 1)
        )
        return first + (words or bool(re.search(_NAMING, leading[first + 1])))
    return first


def _delimited(source: str | PathLike) -> Sheet:
    with _as_text(source) as stream:
        layout, name = find_layout(stream, str(source)), str(source)
        leading = [plain(column) for column in layout.names[:200]]
        if set(_MAF_COLUMNS[:2]) <= set(leading):
            columns = [leading.index(column) for column in _MAF_COLUMNS if column in leading]
            return Sheet(_mutations(stream, layout, columns, name), "rows")
        key = _name_column(layout, leading)
        notes = [k for k, column in enumerate(leading) if column in _GENE_NOTES and k != key]
        of_genes = leading[key] in _GENE_COLUMNS or (leading[key] == "name" and bool(notes))
        text = [key, *notes] if of_genes else [key]
        values = [k for k, column in enumerate(layout.names) if k not in text and (column or k > key)]
        if not values:
            raise ValueError(f"{source} has names but no columns of values.")
        names, table = read_rows(stream, layout, text, values, name)
    table.index, table.columns = _row_names(names), [layout.names[k] for k in values]
    return Sheet(_without_blanks(table, name), "columns" if of_genes else None, leading[key])


def _without_blanks(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Without the rows and columns that a spreadsheet left empty, and without notes or a total."""
    doubtful = np.flatnonzero(table.iloc[:, 0].isna())
    empty = doubtful[table.iloc[doubtful].isna().all(axis=1)]
    empty = [row for row in empty if re.search(r"^$|^[#!]|\s", table.index[row])]
    empty += [len(table) - 1] * (len(table) > 1 and plain(table.index[-1]) in ("total", "totals", "grandtotal"))
    unused = [k for k in np.flatnonzero(table.columns == "") if table.iloc[:, k].isna().all()]
    if empty or unused:
        table = table.iloc[np.delete(np.arange(len(table)), empty), np.delete(np.arange(table.shape[1]), unused)]
    for what, names in (("row", table.index), ("column", table.columns)):
        if "" in names:
            raise ValueError(f"In {name}, {what} {names.tolist().index('') + 1} of the values has no name.")
        if (dates := names.str.fullmatch(_SPREADSHEET_DATE)).any() and not dates.all():
            raise ValueError(
                f"In {name}, a spreadsheet has made dates of names: {some(names[dates])}. Restore them."
            )
    if table.index.str.fullmatch(r"[-+]?\d*[.,]\d+").all():
        raise ValueError(f"The first column of {name} must hold names, but it has {some(table.index[:3])}.")
    return table


def _parquet(path: Path) -> Sheet:
    table = pd.read_parquet(path)
    if isinstance(table.index, pd.RangeIndex):
        if table.dtypes.iloc[0].kind == "f":
            raise ValueError(f"{path} names no rows. Save it with an index, or with names in its first column.")
        table = table.set_index(table.columns[0])
    corner = plain(str(table.index.name or ""))
    table.index, table.columns = table.index.astype(str), table.columns.astype(str)
    return Sheet(table, "columns" if corner in _GENE_COLUMNS else None, corner)


def modalities_in(source: str | PathLike) -> list[str]:
    """The modalities of a whole MuData file, and nothing for any other source."""
    path, part = split_source(source)
    if path.suffix.lower() != ".h5mu" or part:
        return []
    with _failures_named(source), optional("h5py", "anndata").File(path) as file:
        return list(file["mod"].attrs.get("mod-order", file["mod"]))


def _annotated(path: Path, part: str | None) -> pd.DataFrame | Table:
    """Only the part that is asked for is read. A MuData's modalities are stored as AnnData are."""
    read = optional("anndata", "anndata").io.read_elem
    with optional("h5py", "anndata").File(path) as group:
        if "mod" in group and part != "obs":
            modality, _, part = (part or "").partition("/")
            group = _choose(group["mod"], modality or None, path, "modalities")
        if part == "obs":
            return read(group["obs"])
        parts = {name: group[name] for name in ("X", "obs") if name in group} | dict(group.get("layers", {}))
        values = read(_choose(parts, part or "X", path, "layers"))
        table = Table(as_table(values, str(path)).values, read(group["obs"]).index, read(group["var"]).index)
    return table.frame() if isinstance(table.values, np.ndarray) else table


def read_sheet(source: str | PathLike) -> Sheet:
    """The table in a file of any supported format."""
    path, part = split_source(source)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with _failures_named(source):
        if path.suffix.lower() in (".h5ad", ".h5mu"):
            return Sheet(_annotated(path, part), "rows")
        return _parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _delimited(source)


def read_text_table(source: str | PathLike) -> pd.DataFrame:
    """A table whose cells all stay text, such as a list of edges. Empty cells are missing."""
    with _failures_named(source), _as_text(source) as stream:
        layout = find_layout(stream, str(source))
        named = [position for position, name in enumerate(layout.names) if name]
        table = read_rows(stream, layout, named, [], str(source))[0]
    table = table.mask(table == "").dropna(thresh=2, ignore_index=True)
    return table.set_axis([layout.names[position] for position in named], axis=1)
