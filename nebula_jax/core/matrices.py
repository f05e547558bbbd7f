"""Batches of small positive definite (..., K, K) matrices.

On a CPU, JAX's batched LAPACK calls wait for helpers from the thread pool that they occupy, and two at
once can hang for good. So there the matrices go one by one, under `vmap` too.
"""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap

type Inverses = tuple[jax.Array, jax.Array]  # and the log-determinants of the originals


def _batched(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    lower = jnp.linalg.cholesky(matrices)
    identity = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return lower, jax.scipy.linalg.solve_triangular(lower, identity, lower=True)


def _one_by_one(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.vectorize(sequential_vmap(_batched), signature="(k,k)->(k,k),(k,k)")(matrices)


def _cholesky_and_inverse(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    if not matrices.size:
        return matrices, matrices
    return jax.lax.platform_dependent(matrices, cpu=_one_by_one, default=_batched)


def cholesky(matrices: jax.Array) -> jax.Array:
    """Lower triangular L with `L @ L.T == matrices`."""
    lower, _ = _cholesky_and_inverse(matrices)
    return lower


def invert(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverses, and the log-determinants of the originals."""
    lower, inverse_lower = _cholesky_and_inverse(matrices)
    inverses = jnp.matmul(inverse_lower.mT, inverse_lower, precision="highest")
    log_determinants = 2 * jnp.log(jnp.diagonal(lower, axis1=-2, axis2=-1)).sum(-1)
    return inverses, log_determinants


def invert_sums(firsts: jax.Array, seconds: jax.Array) -> Inverses:
    """`invert` of the (H, m, K, K) sums of each of H matrices with each of m.

    One of the H that equals the one before it, as an empty cluster's does, costs a CPU nothing.
    """

    def step(last: Inverses, matrix: tuple[jax.Array, jax.Array]) -> tuple[Inverses, Inverses]:
        is_new, first = matrix
        found = jax.lax.cond(is_new, lambda: invert(first + seconds), lambda: last)
        return found, found

    def sparing() -> Inverses:
        are_new = jnp.any(firsts != jnp.roll(firsts, 1, axis=0), axis=(1, 2)).at[0].set(True)
        return jax.lax.scan(step, (seconds, seconds.sum((1, 2))), (are_new, firsts))[1]

    return jax.lax.platform_dependent(cpu=sparing, default=lambda: invert(firsts[:, None] + seconds))
