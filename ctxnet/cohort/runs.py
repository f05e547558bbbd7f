"""One run of a command: the files that it reads, and the folder of results that it writes."""

import hashlib
import json
import os
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import platformdirs

from ctxnet.cohort.checks import some
from ctxnet.cohort.files import staged
from ctxnet.cohort.reading import read_tables, split_source

RECORD, MODEL = "run.json", "model.zip"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_PACKAGES = ("ctxnet", "jax", "jaxlib", "flax", "optax", "numpyro", "numpy", "scipy", "pandas", "scikit-learn")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """With the index, if that is named."""
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table.copy()
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biuf":
            table.isetitem(position, table.iloc[:, position].map(_as_text))
    table.rename(columns=_as_text).to_csv(path, index=False, float_format="%.7g")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def columns_of(table: pd.DataFrame, names: Iterable[str], source: Any) -> pd.DataFrame:
    """The columns that an option names."""
    if absent := [name for name in names if name not in table]:
        raise ValueError(f"{source} has no column {some(absent)}. It has {some(table.columns)}.")
    return table[list(names)]


def model_path(given: Path) -> Path:
    """The model in a folder of results, or the file itself."""
    return given / MODEL if given.is_dir() else given


class Run:
    """Reads inputs and notes their checksums, then writes all results or none."""

    def __init__(self, arguments: Namespace, directory: Path | None = None) -> None:
        self.arguments, self.directory = arguments, directory
        self.checksums: dict[str, str] = {}
        self.expected: dict[str, str] = {}
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("ctxnet"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    @classmethod
    def start(cls, arguments: Namespace) -> "Run":
        """Make sure, before any work is done, that results can be written without replacing others unasked."""
        arguments.out.mkdir(parents=True, exist_ok=True)
        if not arguments.overwrite and any(not path.name.startswith(".") for path in arguments.out.iterdir()):
            raise FileExistsError(f"{arguments.out} is not empty. Choose another --out, or pass --overwrite.")
        return cls(arguments)

    @classmethod
    def recall(cls, folder: Path, commands: tuple[str, ...], program: str) -> "Run":
        """The finished run that wrote a folder, ready to read the same inputs again."""
        if not (folder / RECORD).is_file():
            raise FileNotFoundError(f"{folder} has no {RECORD}. Give the folder that `{program} fit` wrote.")
        record = json.loads((folder / RECORD).read_text())
        if record["arguments"]["command"] not in commands:
            raise ValueError(f"{folder} holds no fit. Give the folder that `{program} fit` wrote.")
        run = cls(Namespace(**record["arguments"]), (folder / record["directory"]).resolve())
        run.expected = record["inputs"]
        return run

    @property
    def checkpoints(self) -> Path:
        """Where a rerun after a kill finds this run's progress."""
        return self.arguments.out / ".checkpoints"

    def source(self, given: Any) -> str:
        """An input's path, once its checksum is noted."""
        source = os.path.join(self.directory or "", os.path.expanduser(given))
        path = split_source(source)[0]
        checksum = self.checksums[str(given)] = _checksum(path)
        if self.expected.get(str(given), checksum) != checksum:
            raise ValueError(f"{path} has changed since the fit. Restore it, or fit again.")
        return source

    def read(self, *given: Any) -> dict[Any, Any]:
        """The table of each source that is not `None`, oriented together."""
        named = list(dict.fromkeys(filter(None, given)))
        tables = dict(zip(named, read_tables(map(self.source, named), self.arguments.samples_in)))
        for name, table in tables.items():
            print(f"{name}: {table.shape[0]:,} samples, {table.shape[1]:,} columns")
        return tables

    def finish(self, results: Mapping[str, pd.DataFrame | Callable[[Path], Any]], model: Any = None) -> None:
        """Write tables, files that a function writes, and the record. They replace an earlier run's."""
        folder, settings = self.arguments.out, {} if model is None else model.get_params()
        earlier = (
            json.loads((folder / RECORD).read_text()).get("outputs", []) if (folder / RECORD).exists() else []
        )
        inputs = {split_source(source)[0].resolve() for source in self.checksums}
        if clashes := [name for name in (*results, *earlier) if (folder / name).resolve() in inputs]:
            raise FileExistsError(
                f"Results in {folder} would replace the input {some(clashes)}. Choose another --out."
            )
        record = {
            "arguments": vars(self.arguments),
            "settings": settings | {"checkpoint": None} if settings else {},
            "directory": os.path.relpath(Path.cwd(), folder.resolve()),
            "inputs": self.checksums,
            "outputs": list(results),
            "versions": {name: version(name) for name in _PACKAGES},
            "device": jax.devices()[0].device_kind,
        }
        with staged(folder) as staging:
            for name, result in results.items():
                write_csv(result, staging / name) if isinstance(result, pd.DataFrame) else result(staging / name)
            (staging / RECORD).write_text(json.dumps(_plain(record), indent=2))
        for name in {*earlier, *(["report.html"] if earlier else [])} - set(results):
            (folder / Path(name).name).unlink(missing_ok=True)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        print(f"Results are in {folder}.")


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return (
        value
        if isinstance(value, bool | int | float | None)
        else str(value if isinstance(value, Path) else getattr(value, "__name__", value))
    )


def survival_table(table: Any, arguments: Namespace) -> pd.DataFrame | None:
    """The two columns that `--survival` and `--survival-columns` name."""
    names = arguments.survival_columns
    if table is not None and not names and table.shape[1] != 2:
        raise ValueError(
            f"Name two columns of {arguments.survival} with --survival-columns: {some(table.columns)}."
        )
    return table if table is None or not names else columns_of(table, names, arguments.survival)
