"""Folders of result tables."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def claim_folder(folder: Path, overwrite: bool) -> None:
    """Make sure, before any work is done, that results can go here without replacing others unasked."""
    folder.mkdir(parents=True, exist_ok=True)
    if not overwrite and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Choose another --out, or pass --overwrite.")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each table as `<name>.csv`, with its index if that is named. None appears until all are whole."""
    with TemporaryDirectory(dir=folder, prefix=".writing") as staging:
        for name, table in tables.items():
            table = table.reset_index(allow_duplicates=True) if table.index.name else table.copy()
            for position, dtype in enumerate(table.dtypes):
                if dtype.kind not in "biuf":
                    table.isetitem(position, table.iloc[:, position].map(_as_text))
            table.rename(columns=_as_text).to_csv(Path(staging, f"{name}.csv"), index=False, float_format="%.7g")
        for path in Path(staging).iterdir():
            path.replace(folder / path.name)
