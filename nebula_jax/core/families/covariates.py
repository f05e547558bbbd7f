"""Covariates' effects on every feature at once, by Newton's method."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from nebula_jax.core.matrices import invert
from nebula_jax.core.observations import Observations, over_rows

_LOG_LINK_STEPS = 25


def fit_slopes(
    observations: Observations,
    groups: jax.Array,
    misfit: Callable[[Observations, jax.Array], tuple[jax.Array, jax.Array]],
    width: int,
    linear: bool = False,
) -> jax.Array | None:
    """(c, width) slopes of a generalised linear model that also has an intercept for each group.

    Args:
        misfit: from dense rows and their (n, width) linear predictor, the log-likelihood's first
            derivative and a bound on minus its second, both zero where unobserved.
        linear: whether the model is least squares, which one step solves.
    """
    n_covariates = observations.covariates.shape[1]
    if not n_covariates:
        return None
    # Strong enough to tame a level whose counts are all zero, and negligible for least squares.
    ridge = 1e-3 if linear else 1.0

    def newton(_: int, coefficients: jax.Array) -> jax.Array:
        def derivatives(rows: Observations, groups: jax.Array) -> tuple[None, tuple[jax.Array, jax.Array]]:
            design = jnp.hstack([rows.covariates, groups])
            first, second = misfit(rows, design @ coefficients)
            return None, (design.T @ first, jnp.einsum("nj,na,nb->jab", second, design, design))

        gradient, hessians = over_rows(derivatives, observations, groups)[1]
        regular = hessians + (ridge + 1e-6 * jnp.einsum("jaa->j", hessians)[:, None, None]) * jnp.eye(
            len(gradient)
        )
        step = jnp.einsum("jab,bj->aj", invert(regular)[0], gradient - ridge * coefficients)
        return coefficients + (step if linear else step / jnp.maximum(1, jnp.abs(step).max(0)))

    start = jnp.zeros((n_covariates + groups.shape[1], width), groups.dtype)
    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(0, 2 if linear else _LOG_LINK_STEPS, newton, start)[:n_covariates]
