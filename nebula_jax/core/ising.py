"""The Ising prior on which features a cluster selects: equation 5 of Zhao et al. 2021."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import entr


class Ising(NamedTuple):
    """`log p(g) = -sum_j sparsity_j g_j + sum_{j<k} J_jk [g_j = g_k] - log Z` over P features.

    The graph is a list of sets, each a clique; an edge is a set of two. `J_jk` is `weight_j * weight_k`
    times the summed couplings of the sets that hold both features. Only the M memberships are stored.

    Attributes:
        sparsity: (P,) the paper's eta, over all modalities in order.
        members, sets: (M,) the feature and the set of each membership, in ascending order of set.
        couplings: (S,) the paper's nu for each set; not negative.
        weights: (P,) all one in the paper.
    """

    sparsity: jax.Array
    members: jax.Array
    sets: jax.Array
    couplings: jax.Array
    weights: jax.Array

    @classmethod
    def independent(cls, sparsity: jax.Array) -> "Ising":
        """The prior without a graph."""
        none = jnp.zeros(0, jnp.int32)
        return cls(sparsity, none, none, sparsity[:0], jnp.ones_like(sparsity))

    def set_sums(self, values: jax.Array) -> jax.Array:
        """(S, H) weighted sums of (H, P) values over each set."""
        weighted = (values * self.weights).T
        return jax.ops.segment_sum(weighted[self.members], self.sets, len(self.couplings), indices_are_sorted=True)

    def to_members(self, per_set: jax.Array) -> jax.Array:
        """(P, ...) sums of (S, ...) values over the sets that hold each feature."""
        return jax.ops.segment_sum(per_set[self.sets], self.members, len(self.sparsity))

    def couple(self, values: jax.Array) -> jax.Array:
        """`values @ J` for (H, P) values, in O(H (M + P))."""
        if not len(self.members):
            return jnp.zeros_like(values)
        own = self.to_members(self.couplings) * self.weights * values
        return (self.to_members(self.couplings[:, None] * self.set_sums(values)).T - own) * self.weights

    def total_couplings(self) -> jax.Array:
        """(P,) row sums of J."""
        return self.couple(jnp.ones_like(self.sparsity)[None])[0]

    def log_potential(self, selection: jax.Array) -> jax.Array:
        """(H,) `log p + log Z` of (H, P) indicators, or its mean given their independent probabilities."""
        spins = 2 * selection - 1
        agreement = (spins * self.couple(spins) + self.total_couplings()) / 4
        return jnp.sum(agreement - self.sparsity * selection, axis=-1)


def entropy(selection: jax.Array) -> jax.Array:
    """The entropy of each Bernoulli probability."""
    return entr(selection) + entr(1 - selection)


def mean_field(
    ising: Ising, evidence: jax.Array, selection: jax.Array, max_sweeps: chex.Numeric, tolerance: chex.Numeric
) -> jax.Array:
    """Move (H, P) selection probabilities uphill on `evidence . g + log_potential(g) + entropy(g)`.

    A sweep sends every feature toward its optimum given the others, all at once. Along that line the
    objective gains at least `t * gain + t**2 * curvature`, because entropy is concave, so the step t
    that maximises this bound never descends, as a plain simultaneous update can.
    """
    logits = evidence - ising.sparsity
    if not len(ising.members):
        return jax.nn.sigmoid(logits)
    linked = ising.total_couplings() > 0

    def sweep(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        selection, field, _, count = carry
        optimum = jax.nn.sigmoid(logits + field)
        move = optimum - selection
        pull = ising.couple(move)
        gains = (logits + field) * move + entropy(optimum) - entropy(selection)
        # Each gain is a KL divergence, so Pinsker's bound can stand in where rounding has eaten it.
        gain, curvature = jnp.maximum(gains, 2 * move**2).sum(1), (move * pull).sum(1)
        step = jnp.where(2 * curvature < -gain, gain / (-2 * curvature), 1)[:, None]
        return jnp.clip(selection + step * move, 0, 1), field + 2 * step * pull, jnp.abs(move).max(), count + 1

    selection = jnp.where(linked, selection, jax.nn.sigmoid(logits))
    start: Any = (
        selection,
        ising.couple(2 * selection - 1),
        jnp.asarray(jnp.inf, selection.dtype),
        jnp.zeros((), int),
    )
    return jax.lax.while_loop(lambda carry: (carry[2] > tolerance) & (carry[3] < max_sweeps), sweep, start)[0]
