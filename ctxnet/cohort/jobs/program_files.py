"""Compiled programs on disk, so that a new process need neither trace nor compile them."""

import copyreg
import hashlib
import os
import pickle
import stat
import sys
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.experimental.topologies import TopologyDescription

from ctxnet.cohort.storage.files import staged

FOLDER_VARIABLE = "CTXNET_CACHE"
_MOST_BYTES = 2**29
_SUFFIX = ".program"
_LIBRARIES = ("chex", "flax", "jax", "jaxlib", "numpy", "numpyro", "optax")
_OURS = ("ctxnet", "nebula_jax")


class _UnknownCodeError(Exception):
    """A user's code can change and keep its name, so a program with any in it is never saved."""


@cache
def source_stamp(package: str) -> str:
    """Changes with any edit to the package."""
    paths = sorted(
        path for folder in getattr(sys.modules[package], "__path__", []) for path in Path(folder).rglob("*.py")
    )
    return hashlib.sha256(repr([(str(path), path.stat().st_mtime_ns) for path in paths]).encode()).hexdigest()


@cache
def _installation(device: jax.Device) -> str:
    """Nodes that share a home folder may have different processors, which the topology names."""
    machine = device.id, device.client.platform_version, TopologyDescription([device]).serialize()
    return repr([sys.version, machine, *map(version, _LIBRARIES)])


def _describe(value: Any) -> object:
    """What a static value is, in terms that are the same in every process."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (tuple, list):
        return list(map(_describe, value))
    if isinstance(value, jax.tree_util.PyTreeDef):
        return _describe([value.node_data(), value.children()])
    if is_dataclass(value) and not isinstance(value, type):
        return _describe([type(value), *(getattr(value, field.name) for field in fields(value))])
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    package = module.partition(".")[0]
    if package in ("builtins", *_OURS, *_LIBRARIES) and getattr(sys.modules[module], name, None) is value:
        return module, name, package in _OURS and source_stamp(package)
    if value is type(None):
        return "NoneType"
    raise _UnknownCodeError


def _is_private(status: os.stat_result) -> bool:
    """Loading a program runs it, so nobody else may have been able to write it."""
    return os.name != "posix" or (
        status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )


def path_of(identity: tuple, device: jax.Device) -> Path | None:
    """Where the program with these static values belongs, or `None` if it cannot be kept."""
    folder = os.environ.get(FOLDER_VARIABLE, platformdirs.user_cache_dir("ctxnet"))
    if not folder:
        return None
    try:
        text = repr([_describe(identity), os.environ.get("XLA_FLAGS"), _installation(device)])
        programs = Path(folder) / "programs"
        programs.mkdir(0o700, parents=True, exist_ok=True)
        return (
            programs / (hashlib.sha256(text.encode()).hexdigest() + _SUFFIX)
            if _is_private(programs.stat())
            else None
        )
    except _UnknownCodeError, OSError, jax.errors.JaxRuntimeError:
        return None


@cache
def _link_lapack() -> None:
    """JAX finds LAPACK only when it first lowers a call to it, and a loaded program would crash without."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def load(path: Path, device: jax.Device) -> jax.stages.Compiled | None:
    """The saved program, or `None` if there is none that can be trusted and read."""
    with suppress(Exception), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            _link_lapack()
            executable, in_tree, out_tree = pickle.load(file)
            compiled = deserialize_and_load(executable, in_tree, out_tree, device.client, [device])
            path.touch()
            return compiled
    return None


def _automatic_layout() -> object:
    """JAX tells this by its identity, which pickling would lose."""
    return jax.typeof(0).layout


def save(path: Path, compiled: jax.stages.Compiled) -> None:
    """Keep a program if that is possible, and drop those that were used longest ago."""
    with suppress(Exception):
        copyreg.pickle(type(_automatic_layout()), lambda _: (_automatic_layout, ()))
        with staged(path.parent) as staging:
            (staging / path.name).touch(0o600)
            (staging / path.name).write_bytes(pickle.dumps(serialize(compiled)))
        statuses = {other: other.stat() for other in path.parent.glob("*" + _SUFFIX)}
        total = 0
        for other in sorted(statuses, key=lambda other: -statuses[other].st_mtime):
            total += statuses[other].st_size
            if total > _MOST_BYTES:
                other.unlink()
