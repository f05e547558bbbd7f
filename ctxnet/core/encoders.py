"""Flax modules that map (..., m) contexts to (..., K) mixing weights or their logits."""

import jax
from flax import linen as nn

# Uniform within 1 / sqrt(fan in), the start that the published recipe was tuned with.
_kernel_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class LinearEncoder(nn.Module):
    """An affine map of the context."""

    n_outputs: int

    @nn.compact
    def __call__(self, context: jax.Array) -> jax.Array:
        return nn.Dense(self.n_outputs, kernel_init=_kernel_init)(context)


class MLPEncoder(nn.Module):
    """`depth` ReLU layers of `width` units, then an affine map."""

    n_outputs: int
    width: int = 200
    depth: int = 3

    @nn.compact
    def __call__(self, context: jax.Array) -> jax.Array:
        for _ in range(self.depth):
            context = nn.relu(nn.Dense(self.width, kernel_init=_kernel_init)(context))
        return nn.Dense(self.n_outputs, kernel_init=_kernel_init)(context)


class AdditiveEncoder(nn.Module):
    """A sum of one small MLP per context column, so that columns do not interact."""

    n_outputs: int
    width: int = 16
    depth: int = 1

    @nn.compact
    def __call__(self, context: jax.Array) -> jax.Array:
        per_column = nn.vmap(
            MLPEncoder, in_axes=-2, out_axes=-2, variable_axes={"params": 0}, split_rngs={"params": True}
        )
        effects = per_column(self.n_outputs, self.width, self.depth)(context[..., None])
        # Keeps the first outputs of order one however many columns there are.
        return effects.sum(axis=-2) / context.shape[-1] ** 0.5
