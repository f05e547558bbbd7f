"""Model files: a zip of one JSON document and NumPy arrays. docs/files.md describes the format.

Opening one builds only the classes that the caller lists, and runs no code from the file.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.files import check_new, staged

FORMAT_VERSION = 1
_MANIFEST = "model.json"
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
# These describe the run that made the model, and mean nothing on another machine.
_LOCAL = (np.random.RandomState, np.random.Generator, jax.sharding.Mesh)


@dataclasses.dataclass(frozen=True)
class UnknownFunction:
    """Stands in for a user's function, such as an optimizer, that was not passed to `load`."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        raise ValueError(f"This needs your function {self.name!r}. Pass it as load(path, types=[{self.name}]).")


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseEstimator):
        return vars(value)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.init and field.name != "parent"]
        return {name: getattr(value, name) for name in names}
    return value._asdict() if hasattr(value, "_asdict") else None


def _encode(value: Any, archive: zipfile.ZipFile) -> Any:
    """JSON's own values stay as they are. Anything else becomes a list that starts with its kind."""

    def each(values: Iterable[Any]) -> list[Any]:
        return [_encode(item, archive) for item in values]

    if isinstance(value, np.generic):
        return ["scalar", *each([np.asarray(value)])]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, (*_LOCAL, PathLike)) or value is pd.NA:
        return str(value) if isinstance(value, PathLike) else None
    if isinstance(value, np.ndarray | jax.Array):
        if value.dtype == object:
            return ["objects", *each([value.shape, value.ravel().tolist()])]
        with archive.open(name := f"{len(archive.filelist)}.npy", "w", force_zip64=True) as file:
            np.save(file, value, allow_pickle=False)
        return ["array", name]
    if isinstance(value, pd.MultiIndex):
        return ["levels", *each([value.to_frame(index=False), list(value.names)])]
    if isinstance(value, pd.Index):
        return ["index", *each([np.asarray(value), value.name])]
    if isinstance(value, pd.Series):
        return ["series", *each([value.to_numpy(), value.index, value.name])]
    if isinstance(value, pd.DataFrame):
        alike = value.dtypes.nunique() == 1
        cells = value.to_numpy() if alike else dict(enumerate(column.to_numpy() for _, column in value.items()))
        return ["frame", *each([cells, value.index, value.columns])]
    if callable(value) and hasattr(value, "__name__"):
        return ["function", value.__name__]
    if (fields := _fields(value)) is not None:
        return ["object", type(value).__name__, *each([dict(fields)])]
    if isinstance(value, Mapping):
        return ["dict", *each(value.items())]
    if type(value).__name__ in _CONTAINERS:
        return [type(value).__name__, *each(value)]
    if callable(value):
        return ["function", type(value).__name__]
    raise ValueError(f"A model that holds a {type(value).__name__} cannot be saved.")


class _UnknownClassError(Exception):
    pass


def _build(name: str, fields: dict[str, Any], known: Mapping[str, Any]) -> Any:
    kind = known.get(name)
    if not isinstance(kind, type):
        raise _UnknownClassError(name)
    if not issubclass(kind, BaseEstimator):
        return kind(**fields)
    estimator: Any = object.__new__(kind)
    vars(estimator).update(fields)
    return estimator


def _decode(node: Any, archive: zipfile.ZipFile, known: Mapping[str, Any]) -> Any:
    if not isinstance(node, list):
        return node
    kind, *parts = node[0], *(_decode(part, archive, known) for part in node[1:])
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](parts)
    builders: dict[str, Any] = {
        "scalar": lambda array: array[()],
        "array": lambda name: np.lib.format.read_array(archive.open(name), allow_pickle=False),
        "objects": lambda shape, items: np.fromiter(items, object).reshape(shape),
        "levels": lambda frame, names: pd.MultiIndex.from_frame(frame, names=names),
        "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
        "series": lambda values, index, name: pd.Series(values, index, name=name),
        "frame": lambda cells, index, columns: pd.DataFrame(cells, index).set_axis(columns, axis=1),
        "function": lambda name: known.get(name, UnknownFunction(name)),
        "object": lambda name, fields: _build(name, fields, known),
        "dict": lambda *pairs: dict(pairs),
    }
    return builders[kind](*parts)


class Saveable:
    """Gives an estimator `save`."""

    _package = "ctxnet"

    def save(self, path: str | PathLike, overwrite: bool = False) -> None:
        """Write the fitted model to one file, which the package's `load` opens.

        The file holds the training samples' names and results, and for Nebula their latent factors.
        """
        check_is_fitted(self)
        check_new(path := Path(path), overwrite)
        with staged(path.parent) as staging, zipfile.ZipFile(staging / path.name, "w") as archive:
            manifest = {"package": self._package, "version": FORMAT_VERSION, "model": _encode(self, archive)}
            archive.writestr(_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)


def load_model(path: str | PathLike, package: str, types: Iterable[Any]) -> Any:
    """The model in a file of this package, built from these classes and functions."""
    known = {kind.__name__: kind for kind in (UnknownFunction, *types)}
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["package"] != package:
                problem = f"is a model of {manifest['package']}. Open it with that package"
            elif manifest["version"] > FORMAT_VERSION:
                problem = (
                    f"has format {manifest['version']}, and this release reads up to {FORMAT_VERSION}. Upgrade"
                )
            else:
                return _decode(manifest["model"], archive, known)
    except _UnknownClassError as error:
        problem = f"uses the class {error}. If it is yours, pass it as load(path, types=[{error}])"
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, NotImplementedError):
        problem = f"is not a saved {package} model, or it is truncated or damaged"
    raise ValueError(f"{path} {problem}.")
