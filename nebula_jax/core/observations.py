"""One modality's data, dense or sparse, and the two matrix products through which inference sees it."""

from collections.abc import Callable
from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.tree_util import Partial

# Statistics and likelihoods are large sums, which TF32 or bfloat16 products would spoil.
PRECISION = jax.lax.Precision.HIGHEST
_LANES = 8
_ENTRIES_AT_ONCE = 2**22


@struct.dataclass
class SparseBlocks:
    """A sparse matrix in blocks of `block_rows` rows, each made dense only while it is used.

    Attributes:
        entries, positions: (blocks, width) values and their flat, ascending places within the block.
            Padding has places past the block's end.
    """

    entries: jax.Array
    positions: jax.Array
    shape: tuple[int, int] = struct.field(pytree_node=False)
    block_rows: int = struct.field(pytree_node=False)

    @property
    def dtype(self) -> Any:
        return self.entries.dtype


class Observations(NamedTuple):
    """The data of one modality.

    Attributes:
        values: (n, p), with zeros where nothing was observed.
        observed: ones and zeros; (n, 1) if samples are either whole or absent, otherwise (n, p).
        covariates: (n, c), centred.
        sizes: (n, 1) size factors, which count families multiply their rates by.
    """

    values: Any
    observed: jax.Array
    covariates: jax.Array
    sizes: jax.Array

    @classmethod
    def complete(cls, values: Any) -> "Observations":
        """Observations with no gaps, covariates or size factors."""
        values = jnp.asarray(values)
        values = values.astype(jnp.result_type(values, float))
        ones = jnp.ones((len(values), 1), values.dtype)
        return cls(values, ones, ones[:, :0], ones)


def over_rows(function: Callable[..., tuple[Any, Any]], observations: Observations, extra: Any = None) -> Any:
    """Apply `function(dense observations, extra) -> (per-row results, totals)` to all rows.

    `extra` is a pytree with a row per sample. Sparse data go block by block, and their totals are summed.
    """
    sparse = observations.values
    if not isinstance(sparse, SparseBlocks):
        return function(observations, extra)
    (n, p), n_blocks, size = sparse.shape, len(sparse.entries), sparse.block_rows

    def blocked(rows: jax.Array, mode: str = "constant") -> jax.Array:
        padded = jnp.pad(rows, [(0, n_blocks * size - n)] + [(0, 0)] * (rows.ndim - 1), mode)
        return padded.reshape(n_blocks, size, *rows.shape[1:])

    def apply(block: Any) -> tuple[Any, Any]:
        entries, positions, *side, extra = block
        dense = (
            jnp.zeros(size * p, entries.dtype)
            .at[positions]
            .set(entries, mode="drop", indices_are_sorted=True, unique_indices=True)
        )
        return function(Observations(dense.reshape(size, p), *side), extra)

    def step(totals: Any, block: Any) -> tuple[Any, Any]:
        rows, more = apply(block)
        return jax.tree.map(jnp.add, totals, more), rows

    side = blocked(observations.observed), blocked(observations.covariates), blocked(observations.sizes, "edge")
    blocks = (sparse.entries, sparse.positions, *side, jax.tree.map(blocked, extra))
    _, like_totals = jax.eval_shape(apply, jax.tree.map(lambda stack: stack[0], blocks))
    totals, rows = jax.lax.scan(step, jax.tree.map(jnp.zeros_like, like_totals), blocks)
    return jax.tree.map(lambda stack: stack.reshape(n_blocks * size, *stack.shape[2:])[:n], rows), totals


def per_row(function: Callable[[Observations], jax.Array], observations: Observations) -> jax.Array:
    """The (n,) values of a function of dense rows. Large data go block by block, to spare temporaries."""
    (n, p), dtype = observations.values.shape, observations.sizes.dtype
    size = max(1, _ENTRIES_AT_ONCE // p)
    if isinstance(observations.values, SparseBlocks) or n <= size:
        return over_rows(lambda rows, _: (function(rows), None), observations)[0]

    def fill(block: jax.Array, values: jax.Array) -> jax.Array:
        rows = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, block * size, size), observations)
        return jax.lax.dynamic_update_slice_in_dim(values, function(rows), block * size, 0)

    return jax.lax.fori_loop(0, -(-n // size), fill, jnp.zeros(n, dtype))


def totals(function: Callable[[Observations], Any], observations: Observations) -> Any:
    """The (p,) sums over observed entries of every (n, p) array that `function` returns."""

    def column_sums(rows: Observations, _: None) -> tuple[None, Any]:
        mask = jnp.broadcast_to(rows.observed, rows.values.shape)
        return None, jax.tree.map(lambda array: jnp.sum(array * mask, axis=-2), function(rows))

    return over_rows(column_sums, observations)[1]


def _sums(weights: jax.Array, statistic: jax.Array) -> jax.Array:
    # Without the barrier XLA may transpose the data instead of the weights, at five times the cost.
    return jnp.matmul(jax.lax.optimization_barrier(weights.T), statistic, precision=PRECISION)


def _scores(statistic: jax.Array, coefficients: jax.Array) -> jax.Array:
    if statistic.shape[1] == 1:
        return statistic * coefficients.sum(1)
    count = len(coefficients)
    # CPU kernels are fastest with the data on the left and a whole number of vector lanes on the right.
    padded = jnp.pad(coefficients, ((0, 0 if count == 1 else -count % _LANES), (0, 0)))
    return jnp.matmul(statistic, jax.lax.optimization_barrier(padded).T, precision=PRECISION)[:, :count]


class Statistics(NamedTuple):
    """A tuple of (n, p) functions of the data. One that is the same for all features may be (n, 1).

    They are stored for dense data, and recomputed block by block from sparse `source`.
    """

    source: Any
    function: Partial | None

    @classmethod
    def of(cls, function: Partial, observations: Observations) -> "Statistics":
        """The statistics `function(observations)`."""
        sparse = isinstance(observations.values, SparseBlocks)
        return cls(observations, function) if sparse else cls(function(observations), None)

    def _apply(self, function: Callable[..., tuple[Any, Any]], extra: Any = None) -> Any:
        compute = self.function
        if compute is None:
            return function(self.source, extra)
        return over_rows(lambda rows, extra: function(compute(rows), extra), self.source, extra)

    def sums(self, weights: Any) -> tuple[jax.Array, ...]:
        """`weights.T @ statistic`, for one (n, m) array or a tuple with one for each leading statistic."""

        def products(statistics: tuple[jax.Array, ...], weights: Any) -> tuple[None, Any]:
            return None, tuple(map(_sums, weights if isinstance(weights, tuple) else repeat(weights), statistics))

        return self._apply(products, weights)[1]

    def scores(self, coefficients: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        """`statistic @ coefficients.T`, given an (m, p) array for each leading statistic."""
        return self._apply(lambda statistics, _: (tuple(map(_scores, statistics, coefficients)), None))[0]
