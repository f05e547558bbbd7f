"""One run of a command: the files that it reads, and the record of them that goes with its results."""

import os
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from sklearn.base import BaseEstimator

from ctxnet.cohort.checks import some
from ctxnet.cohort.commandline import folders
from ctxnet.cohort.commandline.folders import MODEL, RECORD, REPORT, Result, ResultsFolder
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.checkpoints import remove_checkpoints
from ctxnet.cohort.reading import Known, files_of, orient, read_sheet
from ctxnet.cohort.storage.files import check_new
from ctxnet.cohort.tables import Table

Tables = dict[Any, Any]  # by source, which may be None for an absent option: DataFrames or sparse Tables
_PACKAGES = ("ctxnet", "jax", "jaxlib", "flax", "optax", "numpyro", "numpy", "scipy", "pandas", "scikit-learn")


def columns_of(table: pd.DataFrame, names: Iterable[str], source: str) -> pd.DataFrame:
    """The columns that an option names."""
    if absent := [name for name in names if name not in table]:
        raise InputError(f"{source} has no column {some(absent)}. It has {some(table.columns)}.")
    return table[list(names)]


def survival_table(table: pd.DataFrame | None, arguments: Namespace) -> pd.DataFrame | None:
    """The two columns that `--survival` and `--survival-columns` name."""
    names = arguments.survival_columns
    if table is not None and not names and table.shape[1] != 2:
        raise InputError(
            f"Name two columns of {arguments.survival} with --survival-columns: {some(table.columns)}."
        )
    return table if table is None or not names else columns_of(table, names, arguments.survival)


def absolute(source: str | None) -> str | None:
    """A source that is given to `report`, which reads all others from where the fit was run."""
    return source and os.path.abspath(os.path.expanduser(source))


def model_path(given: Path) -> Path:
    """The model in a folder of results, or the file itself."""
    return given / MODEL if given.is_dir() else given


def _as_json(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, bool | int | float | None):
        return value
    return str(getattr(value, "__name__", value))


class Run:
    """Reads inputs and notes their checksums, then writes all results or none.

    Attributes:
        known: the names of a fitted model, which tell which way round the inputs are.
    """

    def __init__(self, arguments: Namespace, results: ResultsFolder | None, directory: Path | None = None) -> None:
        self.arguments, self.results, self.directory = arguments, results, directory
        self.checksums: dict[str, str] = {}
        self.expected: dict[str, str] = {}
        self.known = Known()

    @classmethod
    @contextmanager
    def start(cls, arguments: Namespace, outputs: Collection[str]) -> Iterator[Run]:
        """A run that holds its `--out`, where it may write the files `outputs`."""
        if arguments.out.is_file():
            raise FileExistsError(f"{arguments.out} is a file. --out names a folder for the results.")
        arguments.out.mkdir(parents=True, exist_ok=True)
        with folders.held(arguments.out):
            yield cls(arguments, ResultsFolder(arguments.out, outputs, arguments.overwrite))

    @classmethod
    @contextmanager
    def for_report(cls, arguments: Namespace, commands: tuple[str, ...], program: str) -> Iterator[Run]:
        """The finished run that wrote a folder, ready to read the same inputs again. It holds that folder."""
        folder, advice = arguments.results, f"Give the folder that `{program} fit` wrote."
        if not (folder / RECORD).is_file():
            raise FileNotFoundError(f"{folder} has no {RECORD}. {advice}")
        with folders.held(folder):
            record = folders.read_record(folder)
            if record is None or record["arguments"]["command"] not in commands:
                raise InputError(f"{folder} holds no fit. {advice}")
            check_new(folder / REPORT, arguments.overwrite)
            if (folder / REPORT).exists() and REPORT not in folders.our_files(folder):
                raise FileExistsError(f"{folder / REPORT} is not a report of ours, or was edited. Move it first.")
            reading = {
                name: vars(arguments)[name] or record["arguments"].get(name) for name in ("samples_in", "decimal")
            }
            run = cls(Namespace(**record["arguments"] | reading), None, (folder / record["directory"]).resolve())
            run.expected = record["inputs"]
            yield run
            folders.note_report(folder)

    @property
    def checkpoints(self) -> Path:
        """Where a rerun after a kill finds this run's progress."""
        return self.arguments.out / ".checkpoints" / self.arguments.command

    def source(self, given: str | Path) -> str:
        """An input's path, once its checksum is noted."""
        source = os.path.join(self.directory or "", os.path.expanduser(given))
        files = files_of(source)
        if self.results is not None:
            self.results.check_spares(files[0])
        checksum = self.checksums[str(given)] = folders.checksum(*files)
        if self.expected.get(str(given), checksum) != checksum:
            raise InputError(f"{files[0]} has changed since the fit. Restore it, or fit again.")
        return source

    def read(self, *given: str | None, annotations: Sequence[str | None] = ()) -> Tables:
        """The table of each source that is not `None`, oriented together. `annotations` are never sparse."""
        named = dict.fromkeys(filter(None, (*given, *annotations)))
        sheets = {name: read_sheet(self.source(name), self.arguments.decimal) for name in named}
        sheets = orient(sheets, self.arguments.samples_in, self.known)
        for name, sheet in sheets.items():
            if name in annotations and isinstance(sheet.table, Table):
                raise InputError(f"{name} is a sparse matrix, where a table that describes the samples is needed.")
            n, p = sheet.table.shape
            left_out = f"; left out: {'; '.join(sheet.left_out)}" if sheet.left_out else ""
            print(f"{name} ({sheet.kind}): {n:,} samples, {p:,} columns{left_out}")
        return {name: sheet.table for name, sheet in sheets.items()}

    def finish(self, results: Mapping[str, Result], model: BaseEstimator | None = None) -> None:
        """Write the results and their record in the place of an earlier run's."""

        def record(folder: Path) -> dict[str, Any]:
            return {
                "arguments": _as_json(vars(self.arguments)),
                "settings": {} if model is None else _as_json(model.get_params() | {"checkpoint": None}),
                "directory": os.path.relpath(Path.cwd(), folder.resolve()),
                "inputs": self.checksums,
                "versions": {name: version(name) for name in _PACKAGES},
                "device": jax.devices()[0].device_kind,
            }

        assert self.results is not None
        folder = self.results.write(results, record)
        remove_checkpoints(self.checkpoints)
        with suppress(OSError):  # it may be absent, or hold another command's progress
            self.checkpoints.parent.rmdir()
        if folder != self.results.path:
            print(f"Files of the same names have appeared in {self.results.path}, and were left as they are.")
        print(f"Results are in {folder}.")
