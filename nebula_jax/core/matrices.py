"""Batches of small positive definite (..., K, K) matrices.

On a CPU, JAX's batched LAPACK calls wait for helpers from the thread pool that they occupy, and two at
once can hang for good. So there the matrices go one by one, under `vmap` too.
"""

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap


def _together(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    roots = jnp.linalg.cholesky(matrices)
    identity = jnp.broadcast_to(jnp.eye(roots.shape[-1], dtype=roots.dtype), roots.shape)
    return roots, jax.scipy.linalg.solve_triangular(roots, identity, lower=True)


def _one_by_one(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.vectorize(sequential_vmap(_together), signature="(k,k)->(k,k),(k,k)")(matrices)


def _roots_and_inverses(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    if not matrices.size:
        return matrices, matrices
    return jax.lax.platform_dependent(matrices, cpu=_one_by_one, default=_together)


def cholesky(matrices: jax.Array) -> jax.Array:
    """Lower triangular L with `L @ L.T == matrices`."""
    return _roots_and_inverses(matrices)[0]


def invert(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverses, and the log-determinants of the originals."""
    roots, inverse_roots = _roots_and_inverses(matrices)
    inverses = jnp.matmul(inverse_roots.mT, inverse_roots, precision="highest")
    return inverses, 2 * jnp.log(jnp.diagonal(roots, axis1=-2, axis2=-1)).sum(-1)
