"""Placing samples and jobs on devices. A mesh may have an axis "samples", an axis "jobs", or both."""

import math
from typing import Any

import jax
import numpy as np
from chex import ArrayTree
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike
from scipy import sparse

from ctxnet.cohort.errors import InputError

SAMPLES = "samples"
JOBS = "jobs"


def make_mesh(*, samples: int = 1, jobs: int = 1) -> Mesh:
    """Arrange devices for an estimator's `mesh`.

    Args:
        samples: over how many devices the rows are spread. Default 1.
        jobs: over how many the bootstraps, chains or settings are spread. Default 1.

    Returns:
        A mesh of `samples * jobs` devices, with the axes "jobs" and "samples".
    """
    if not 0 < samples * jobs <= jax.device_count():
        raise InputError(f"This mesh needs {samples * jobs} devices, and JAX sees {jax.device_count()}.")
    # `jax.make_mesh` refuses devices of several slices, and each GPU node is one.
    devices = sorted(jax.devices(), key=lambda device: device.process_index)[: samples * jobs]
    return Mesh(np.reshape(devices, (jobs, samples)), (JOBS, SAMPLES))


def check_mesh(mesh: object) -> None:
    """Raise unless an estimator can use this as its `mesh`."""
    if mesh is None:
        return
    if not (isinstance(mesh, Mesh) and set(mesh.axis_names) <= {SAMPLES, JOBS}):
        raise InputError(f"mesh must be a jax.sharding.Mesh with axes {SAMPLES!r} or {JOBS!r}; see make_mesh.")
    if mesh.is_multi_process:
        raise InputError("Estimators use the devices of one host. Across hosts, use the core with `own_rows`.")


def axis_size(mesh: Mesh | None, axis: str) -> int:
    """How many ways the mesh divides this axis."""
    return 1 if mesh is None else mesh.shape.get(axis, 1)


def padded_length(length: int, mesh: Mesh | None, axis: str) -> int:
    """The least length from this one that the axis divides."""
    size = axis_size(mesh, axis)
    return size * math.ceil(length / size)


def along(mesh: Mesh | None, axis: str) -> NamedSharding | None:
    """The sharding of a first dimension over this axis. Axes are automatic, since rows get gathered."""
    return None if mesh is None else _sharding(mesh, axis)


def _sharding(mesh: Mesh, axis: str) -> NamedSharding:
    return NamedSharding(Mesh(mesh.devices, mesh.axis_names), PartitionSpec(axis if axis in mesh.shape else None))


def shard[Tree](tree: Tree, mesh: Mesh | None, axis: str) -> Tree:
    """Arrays on the devices, with their last row repeated until the axis divides them.

    On a mesh a SciPy sparse matrix becomes dense, one shard at a time.
    """
    if mesh is None:
        return jax.device_put(tree, may_alias=False)

    def place(array: np.ndarray | sparse.csr_array) -> jax.Array:
        rows = np.arange(padded_length(array.shape[0], mesh, axis)).clip(max=array.shape[0] - 1)

        def part(index: tuple[slice, ...] | None) -> np.ndarray:
            assert index is not None
            block = array[rows[index[0]]]
            return sparse.csr_array(block).toarray() if sparse.issparse(block) else block

        return jax.make_array_from_callback((len(rows), *array.shape[1:]), _sharding(mesh, axis), part)

    return jax.tree.map(place, tree)


def own_rows(tree: ArrayTree, mesh: Mesh) -> tuple[ArrayTree, jax.Array]:
    """Join each host's rows into one cohort, for the core. All hosts must call it together.

    Hosts may hold different numbers of rows. Each pads its rows with zeros to the same number.

    Args:
        tree: this host's arrays, all with samples on their first axis.
        mesh: of all hosts' devices, from `make_mesh`.

    Returns:
        The same tree of (n, ...) global arrays, and their (n,) weights: one, or zero for padding.
    """
    n = len(jax.tree.leaves(tree)[0])
    most_rows = int(multihost_utils.process_allgather(n).max())
    length = padded_length(most_rows, mesh.local_mesh, SAMPLES)

    def place(rows: np.ndarray) -> jax.Array:
        return jax.make_array_from_process_local_data(_sharding(mesh, SAMPLES), pad_rows(rows, length))

    return jax.tree.map(place, (tree, np.ones(n, np.float32)))


def pad_rows(rows: np.ndarray | jax.Array, length: int, value: float = 0) -> np.ndarray:
    """An array made so long with a constant."""
    return np.pad(rows, [(0, length - len(rows))] + [(0, 0)] * (np.ndim(rows) - 1), constant_values=value)


def gather[Tree](tree: Tree) -> Tree:
    """Whole NumPy arrays on every host. All hosts must call it together."""

    def whole(leaf: ArrayLike) -> ArrayLike:
        spread = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
        return multihost_utils.process_allgather(leaf, tiled=True) if spread else jax.device_get(leaf)

    return jax.tree.map(whole, tree)


def stack(trees: list[Any]) -> Any:
    """Like pytrees as one, with a new first axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: Any) -> list[Any]:
    """The inverse of `stack`."""
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [jax.tree.unflatten(structure, job_leaves) for job_leaves in zip(*leaves)]
