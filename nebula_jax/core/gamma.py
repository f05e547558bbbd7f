"""Gamma, Beta and Dirichlet distributions that draw large arrays many times faster than JAX's own."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro import distributions as dist

_GROUP = 16


def _attempt(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """One try of Marsaglia and Tsang's method for each log Gamma variable, and NaN where it is rejected.

    It draws for a shape larger by one. The uniform of an accepted try, over its threshold, is uniform
    again, and brings the shape back down.
    """
    normal_key, uniform_key = jax.random.split(key)
    normal, mode = jax.random.normal(normal_key, shapes.shape, shapes.dtype), shapes + 2 / 3
    step = normal * jax.lax.rsqrt(9 * mode)
    log_cube = 3 * jnp.log1p(step)
    log_threshold = normal**2 / 2 + mode * (log_cube - step * (3 + step * (3 + step)))
    log_uniform = -jax.random.exponential(uniform_key, shapes.shape, shapes.dtype) - log_threshold
    return jnp.where(log_uniform <= 0, jnp.log(mode) + log_cube + log_uniform / shapes, jnp.nan)


def log_gamma(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """Logarithms of exact Gamma(shapes, 1) draws. They have no useful gradient."""
    flat = jnp.ravel(jax.lax.stop_gradient(shapes)).astype(jnp.result_type(shapes, float))
    grouped = jnp.pad(flat, (0, -flat.size % _GROUP), constant_values=1).reshape(-1, _GROUP)
    valid = jnp.isfinite(grouped) & (grouped > 0)

    def retry(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Few tries fail, so each group of variables gets one more and gives it to its first failure."""
        key, retry_key = jax.random.split(carry[0])
        failed = jnp.isnan(carry[1]) & valid
        first = failed.argmax(1, keepdims=True)
        again = _attempt(retry_key, jnp.take_along_axis(grouped, first, axis=1))
        return key, jnp.where(failed & (jnp.arange(_GROUP) == first), again, carry[1])

    key, first_key = jax.random.split(key)
    start = key, _attempt(first_key, grouped)
    draws = jax.lax.while_loop(lambda carry: (jnp.isnan(carry[1]) & valid).any(), retry, start)[1]
    return draws.ravel()[: flat.size].reshape(jnp.shape(shapes))


def _inside(draws: jax.Array, high: float) -> jax.Array:
    """Rounding would put some draws on the edge of their support, where logarithms are infinite."""
    limits = jnp.finfo(draws.dtype)
    return jnp.clip(draws, limits.tiny**0.25, high * (1 - limits.eps))


def log_gamma_ratio(key: jax.Array, first: Any, second: Any, shape: tuple[int, ...]) -> jax.Array:
    """Logits of Beta(first, second) draws."""
    return jnp.subtract(
        *log_gamma(key, jnp.stack([jnp.broadcast_to(first, shape), jnp.broadcast_to(second, shape)]))
    )


class Gamma(dist.Gamma):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shapes = jnp.broadcast_to(self.concentration, sample_shape + self.batch_shape)
        return _inside(jnp.exp(log_gamma(key, shapes)), jnp.inf) / self.rate


class Beta(dist.Beta):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        logits = log_gamma_ratio(key, self.concentration1, self.concentration0, sample_shape + self.batch_shape)
        return _inside(jax.nn.sigmoid(logits), 1)


class Dirichlet(dist.Dirichlet):
    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return _inside(
            jax.nn.softmax(log_gamma(key, jnp.broadcast_to(self.concentration, self.shape(sample_shape)))), 1
        )
