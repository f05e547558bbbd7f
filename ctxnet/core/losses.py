"""One-sample losses of the three network classes (Ellington et al. 2025, Materials and Methods).

`coefficients[i, j]` is gene i's coefficient for predicting gene j. Use `jax.vmap` for a batch.
"""

import chex
import jax
import jax.numpy as jnp


def without_diagonal(matrix: jax.Array) -> jax.Array:
    """Zero the diagonal of a (p, p) matrix, so that no gene predicts itself."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)


def symmetric_without_diagonal(matrix: jax.Array) -> jax.Array:
    """Project a (p, p) matrix onto Markov networks. The paper's gamma is half of `matrix`."""
    return without_diagonal(matrix + matrix.T) / 2


def joint_errors(coefficients: jax.Array, intercepts: jax.Array, x: jax.Array) -> jax.Array:
    """(p,) errors of predicting each gene from all others, given (p, p) coefficients, (p,) intercepts."""
    chex.assert_shape([intercepts, x], (len(coefficients),))
    return x - x @ coefficients - intercepts


def pairwise_errors(coefficients: jax.Array, intercepts: jax.Array, x: jax.Array) -> jax.Array:
    """(p, p) errors of predicting gene j from gene i alone, given (p, p) coefficients and intercepts."""
    chex.assert_shape([coefficients, intercepts], (len(x), len(x)))
    return without_diagonal(x[None, :] - coefficients * x[:, None] - intercepts)


def penalized_squares(errors: jax.Array, coefficients: jax.Array, l1: chex.Numeric | None) -> jax.Array:
    """`sum(errors ** 2) + l1 * sum(abs(coefficients))`. With `l1=None` the penalty is never computed."""
    squares = jnp.sum(errors**2)
    return squares if l1 is None else squares + l1 * jnp.sum(jnp.abs(coefficients))


def neighborhood_loss(
    network: jax.Array, intercepts: jax.Array, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_NN: a lasso regression of each gene on the others. Shapes (p, p), (p,), (p,)."""
    coefficients = without_diagonal(network)
    return penalized_squares(joint_errors(coefficients, intercepts, x), coefficients, l1)


def markov_loss(
    network: jax.Array, intercepts: jax.Array, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_MN: `neighborhood_loss` of the symmetric part. Shapes (p, p), (p,), (p,)."""
    coefficients = symmetric_without_diagonal(network)
    return penalized_squares(joint_errors(coefficients, intercepts, x), coefficients, l1)


def correlation_loss(
    network: jax.Array, intercepts: jax.Array, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_CN: a regression for every ordered pair of genes. Shapes (p, p), (p, p), (p,)."""
    coefficients = without_diagonal(network)
    return penalized_squares(pairwise_errors(coefficients, intercepts, x), coefficients, l1)


def cox_loss(
    risk: jax.Array, log_hazards: jax.Array, time: jax.Array, event: jax.Array, edges: jax.Array
) -> jax.Array:
    """One sample's negative log-likelihood under Cox's model, with a stepwise baseline hazard.

    `log_hazards` (B,) hold from each of the ascending (B,) `edges`, the first of which is zero, to the next.
    As the steps get finer, profiling them out gives Breslow's partial likelihood, which is not one-sample.
    """
    exposures = jnp.clip(time - edges, 0, jnp.diff(edges, append=jnp.inf))
    return exposures @ jnp.exp(log_hazards + risk) - event * (log_hazards[jnp.sum(edges[1:] < time)] + risk)
