"""Leading principal components of a modality, in units of each feature's own noise."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from nebula_jax.core.observations import PRECISION, Statistics

_ITERATIONS = 8
_SMALLEST_NOISE = 1e-4
_TAIL_DEGREES = 8


class Components(NamedTuple):
    """(n, k) scores, the (k,) variances that they have where noise has one, and (n,) outlier weights."""

    scores: jax.Array
    variances: jax.Array
    weights: jax.Array


def noise_edge(n: jax.Array | float, p: int) -> jax.Array:
    """The largest variance that pure noise gives a component (Marchenko and Pastur)."""
    return (1 + jnp.sqrt(p / n)) ** 2


@partial(jax.jit, static_argnames="count")
def leading_components(statistics: Statistics, present: jax.Array, count: int) -> Components:
    """Subspace iteration on the statistics (z, z**2) of standardised data, with (n,) rows `present`.

    Between steps, features are weighted by their unexplained variance, as in factor analysis, and
    samples by their own, as under a Student-t.
    """
    n, dtype = present.sum(), present.dtype
    p = statistics.sums((present[:, None],))[0].shape[1]
    count = min(count, p, len(present))

    def iterate(_step: int, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        scores, _variances, row_weights, precisions = carry
        roots = jnp.sqrt(row_weights)[:, None]
        basis = jnp.linalg.qr(roots * scores)[0]
        projected, squares = statistics.sums((roots * basis, row_weights[:, None]))
        directions, singular, _ = jnp.linalg.svd((projected * jnp.sqrt(precisions)).T, full_matrices=False)
        variances = singular**2 / n
        # Removing more than a third of the dimensions would leave too little to measure noise by.
        signal = (variances > noise_edge(n, p)) & (jnp.arange(count) < p // 3)
        scores, energies = statistics.scores((directions.T * jnp.sqrt(precisions), precisions[None]))
        leftover = jnp.maximum(energies[:, 0] - jnp.sum(signal * scores**2, axis=1), 0)
        explained = jnp.matmul(directions**2, signal * (variances - 1), precision=PRECISION) / precisions
        noise = jnp.maximum(squares[0] / n - explained, _SMALLEST_NOISE)
        typical = leftover @ present / n
        row_weights = present * (_TAIL_DEGREES + p) / (_TAIL_DEGREES + p * leftover / (typical + 1e-12))
        row_weights = jnp.minimum(row_weights * n / row_weights.sum(), 2)
        return scores, variances, row_weights, jnp.where(squares[0] > 0, 1 / noise, 1)

    start = jax.random.normal(jax.random.key(0, impl="rbg"), (len(present), count))  # any start will do
    first = (start.astype(dtype), jnp.zeros(count, dtype), present, jnp.ones(p, dtype))
    return Components(*jax.lax.fori_loop(0, _ITERATIONS, iterate, first)[:3])
