"""How nodes that a user adds to the model act back on the assignments."""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from nebula_jax.core.split_merge import accepts


class Feedback(NamedTuple):
    """The density of further nodes as a function of the assignments, at fixed values of their own parameters.

    Attributes:
        log_densities: from (n,) assignments to a list of log-densities, of any shapes, whose entries all add up.
            Those with n rows are taken to belong to the samples. That guess only shapes proposals, so the sampler
            is exact whatever they are. By default there are no nodes.
    """

    log_densities: Callable[[jax.Array], list[jax.Array]] | None = None

    def gain(self, current: jax.Array, proposed: jax.Array) -> chex.Numeric:
        """What a move of the assignments adds to the nodes' log-density.

        Args:
            current: (n,) clusters.
            proposed: (n,) others.

        Returns:
            A scalar.
        """
        if self.log_densities is None:
            return 0.0
        pairs = zip(self.log_densities(proposed), self.log_densities(current))
        return sum(jnp.sum(after - before) for after, before in pairs)

    def draw_assignments(self, key: jax.Array, log_joint: jax.Array, current: jax.Array) -> jax.Array:
        """New clusters for all samples at once.

        Where each sample's nodes depend on its own cluster alone, this is a draw from the conditional. Otherwise
        it is a Metropolis-Hastings step.

        Args:
            key: a random key.
            log_joint: (n, H) log-densities of the samples in each cluster, without the nodes.
            current: (n,) clusters.

        Returns:
            (n,) clusters.
        """
        logits = log_joint - log_joint.max(1, keepdims=True)
        if (log_densities := self.log_densities) is None:
            return jax.random.categorical(key, logits).astype(jnp.int32)
        n, n_clusters = log_joint.shape

        def all_in(cluster: jax.Array) -> jax.Array:
            terms = log_densities(jnp.full(n, cluster))
            by_sample = (term.reshape(n, -1).sum(1) for term in terms if term.shape[:1] == (n,))
            return sum(by_sample, jnp.zeros(n, logits.dtype))

        draw_key, accept_key = jax.random.split(key)
        tilts = jax.vmap(all_in, out_axes=1)(jnp.arange(n_clusters, dtype=jnp.int32))
        tilts = jnp.where(jnp.isnan(tilts), 0, tilts)
        proposed = jax.random.categorical(draw_key, logits + tilts).astype(jnp.int32)
        samples = jnp.arange(n)
        foreseen = jnp.sum(tilts[samples, proposed] - tilts[samples, current])
        uniform = jax.random.uniform(accept_key, dtype=logits.dtype)
        return jnp.where(accepts(uniform, self.gain(current, proposed) - foreseen), proposed, current)
