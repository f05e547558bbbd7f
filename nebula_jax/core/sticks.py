"""Truncated stick-breaking weights. Sticks are kept as logits, since float32 rounds many to one."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, digamma
from numpyro import distributions as dist
from numpyro.distributions.util import promote_shapes

from nebula_jax.core.gamma import log_gamma_ratio


class LogitBeta(dist.Distribution):
    """The logit of a Beta(taken, left) variable."""

    arg_constraints = {"taken": dist.constraints.positive, "left": dist.constraints.positive}  # noqa: RUF012
    support = dist.constraints.real

    def __init__(self, taken: chex.Numeric, left: chex.Numeric) -> None:
        self.taken, self.left = promote_shapes(taken, left)
        super().__init__(jnp.broadcast_shapes(jnp.shape(taken), jnp.shape(left)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return log_gamma_ratio(key, self.taken, self.left, sample_shape + self.batch_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        log_sigmoid = jax.nn.log_sigmoid
        return self.taken * log_sigmoid(value) + self.left * log_sigmoid(-value) - betaln(self.taken, self.left)


def _break(log_taken: jax.Array, log_left: jax.Array) -> jax.Array:
    """The last cluster takes whatever is left."""
    return jnp.pad(log_taken, (0, 1)) + jnp.pad(jnp.cumsum(log_left), (1, 0))


def log_weights(logits: jax.Array) -> jax.Array:
    """(H,) log cluster weights from the (H - 1,) sticks' logits: equation 3 of Zhao et al. 2021."""
    return _break(jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits))


class Sticks(NamedTuple):
    """Beta(taken, left) distributions of the H - 1 sticks: the paper's f and g."""

    taken: jax.Array
    left: jax.Array

    @classmethod
    def given(cls, counts: jax.Array, concentration: chex.Numeric) -> "Sticks":
        """p(sticks | the (H,) cluster sizes), which is also VB's update from expected sizes."""
        return cls(1 + counts[:-1], concentration + jax.lax.cumsum(counts[1:], reverse=True))

    def _expected_logs(self) -> tuple[jax.Array, jax.Array]:
        total = digamma(self.taken + self.left)
        return digamma(self.taken) - total, digamma(self.left) - total

    def expected_log_weights(self) -> jax.Array:
        """(H,) E log weight."""
        return _break(*self._expected_logs())

    def log_evidence(self, concentration: chex.Numeric) -> jax.Array:
        """log p(assignments) with the sticks integrated out, if these are the sticks `given` them."""
        return jnp.sum(betaln(self.taken, self.left) + jnp.log(concentration))

    def divergence(self, concentration: chex.Numeric) -> jax.Array:
        """KL from the Beta(1, concentration) prior."""
        log_taken, log_left = self._expected_logs()
        tilt = (self.taken - 1) * log_taken + (self.left - concentration) * log_left
        return tilt.sum() - self.log_evidence(concentration)
