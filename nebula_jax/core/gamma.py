"""Gamma, Beta and Dirichlet distributions that draw large arrays many times faster than JAX's own."""

import chex
import jax
import jax.numpy as jnp
from numpyro import distributions as dist

_GROUP_SIZE = 16


def _attempt(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """One try of Marsaglia and Tsang's method for each log Gamma variable, and NaN where it is rejected.

    It draws for a shape larger by one. The uniform of an accepted try, over its threshold, is uniform
    again, and brings the shape back down.
    """
    edge = 1 - jnp.finfo(shapes.dtype).epsneg
    uniforms = jax.random.uniform(key, (2, *shapes.shape), shapes.dtype, -edge, 1)  # one call is cheaper than two
    normal = 2**0.5 * jax.lax.erf_inv(uniforms[0])
    center = shapes + 2 / 3  # their d, for the larger shape
    step = normal * jax.lax.rsqrt(9 * center)
    log_cube = 3 * jnp.log1p(step)
    cube_less_one = step * (3 + step * (3 + step))
    log_threshold = normal**2 / 2 + center * (log_cube - cube_less_one)
    log_uniform = jnp.log((1 - uniforms[1]) / 2) - log_threshold
    log_draws = jnp.log(center) + log_cube + log_uniform / shapes
    return jnp.where(log_uniform <= 0, log_draws, jnp.nan)


def log_gamma(key: jax.Array, shapes: jax.Array) -> jax.Array:
    """Logarithms of exact Gamma(shapes, 1) draws. They have no useful gradient."""
    flat = jnp.ravel(jax.lax.stop_gradient(shapes)).astype(jnp.result_type(shapes, float))
    padding = -flat.size % _GROUP_SIZE
    grouped = jnp.pad(flat, (0, padding), constant_values=1).reshape(-1, _GROUP_SIZE)
    valid = jnp.isfinite(grouped) & (grouped > 0)

    def any_rejected(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        _, draws = carry
        return (jnp.isnan(draws) & valid).any()

    def retry(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """Few tries fail, so each group of variables gets one more and gives it to its first failure."""
        key, draws = carry
        key, retry_key = jax.random.split(key)
        rejected = jnp.isnan(draws) & valid
        first_rejected = rejected.argmax(1, keepdims=True)
        redrawn = _attempt(retry_key, jnp.take_along_axis(grouped, first_rejected, axis=1))
        replaced = rejected & (jnp.arange(_GROUP_SIZE) == first_rejected)
        return key, jnp.where(replaced, redrawn, draws)

    key, first_key = jax.random.split(key)
    _, draws = jax.lax.while_loop(any_rejected, retry, (key, _attempt(first_key, grouped)))
    return draws.ravel()[: flat.size].reshape(jnp.shape(shapes))


def log_gamma_ratio(key: jax.Array, a: chex.Numeric, b: chex.Numeric, shape: tuple[int, ...]) -> jax.Array:
    """Logits of Beta(a, b) draws, as `log Gamma(a) - log Gamma(b)`."""
    shapes = jnp.stack([jnp.broadcast_to(a, shape), jnp.broadcast_to(b, shape)])
    log_numerator, log_denominator = log_gamma(key, shapes)
    return log_numerator - log_denominator


def _clip_to_support(draws: jax.Array, upper: float) -> jax.Array:
    """Rounding would put some draws on the edge of their support, where logarithms are infinite."""
    limits = jnp.finfo(draws.dtype)
    return jnp.clip(draws, limits.tiny**0.25, upper * (1 - limits.eps))


class Gamma(dist.Gamma):
    """NumPyro's Gamma distribution, drawn with `log_gamma`."""

    def sample(self, key: jax.Array | None, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        assert key is not None
        shapes = jnp.broadcast_to(self.concentration, sample_shape + self.batch_shape)
        return _clip_to_support(jnp.exp(log_gamma(key, shapes)), jnp.inf) / self.rate


class Beta(dist.Beta):
    """NumPyro's Beta distribution, drawn with `log_gamma`."""

    def sample(self, key: jax.Array | None, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        assert key is not None
        logits = log_gamma_ratio(key, self.concentration1, self.concentration0, sample_shape + self.batch_shape)
        return _clip_to_support(jax.nn.sigmoid(logits), 1)


class Dirichlet(dist.Dirichlet):
    """NumPyro's Dirichlet distribution, drawn with `log_gamma`."""

    def sample(self, key: jax.Array | None, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        assert key is not None
        shapes = jnp.broadcast_to(self.concentration, self.shape(sample_shape))
        return _clip_to_support(jax.nn.softmax(log_gamma(key, shapes)), 1)
