"""Metropolis-Hastings moves of whole clusters, with sticks, indicators and parameters integrated out."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import DTypeLike

_TWO_MEANS_ROUNDS = 4
# Sharp allocations find a real split. Vague ones make a spurious split likely enough to be merged.
_INVERSE_TEMPERATURES = (0.0, 0.3, 1.0, 1.0)
_LARGEST_LOGIT = 12


class Chance(NamedTuple):
    """Uniform numbers for all the choices of one round of moves. On small data, each call for more is costly.

    Attributes:
        anchors, places: (2,) for the samples that a split or merge starts from, and for the clusters to swap.
        sides: (n,) for the samples' sides of a split.
    """

    empty_cluster: jax.Array
    temperature: jax.Array
    jump: jax.Array
    swap: jax.Array
    anchors: jax.Array
    places: jax.Array
    sides: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, n: int, dtype: DTypeLike) -> Chance:
        scalars, *vectors = jnp.split(jax.random.uniform(key, (8 + n,), dtype), [4, 6, 8])
        return cls(*scalars, *vectors)


def _below(uniform: jax.Array, limit: chex.Numeric) -> jax.Array:
    """Whole numbers from zero up to the limit, which is left out."""
    return jnp.minimum((uniform * limit).astype(jnp.int32), limit - 1)


class Proposal(NamedTuple):
    """A split or a merge.

    Attributes:
        assignments: (n,) the proposed clusters.
        clusters: (2,) the two clusters that change.
        log_ratio: log q(reverse move) - log q(this move).
    """

    assignments: jax.Array
    clusters: jax.Array
    log_ratio: jax.Array


def _allocation_logits(points: jax.Array, pooled: jax.Array, anchors: jax.Array) -> jax.Array:
    """(n,) log-odds of going with the second anchor, from two-means among the `pooled` samples.

    They depend on no assignment within the pool, so a split and its reverse merge see the same odds.
    """
    weights = pooled.astype(points.dtype)

    def project(centers: jax.Array) -> jax.Array:
        """Onto the line between the centres, with zero halfway."""
        return (points - centers.mean(0)) @ (centers[1] - centers[0])

    def recenter(_: int, centers: jax.Array) -> jax.Array:
        projections = project(centers)
        sides = weights * jnp.stack([projections <= 0, projections > 0])
        return (sides @ points + points[anchors]) / (sides.sum(1, keepdims=True) + 1)

    centers = jax.lax.fori_loop(0, _TWO_MEANS_ROUNDS, recenter, points[anchors])
    projections = project(centers)
    # The log-odds between two Gaussians of equal variance, whose means project to +-separation / 2.
    separation = jnp.sum((centers[1] - centers[0]) ** 2)
    residuals = jnp.abs(projections) - separation / 2
    variance = (weights @ residuals**2 + separation**2 / 4) / weights.sum() + 1e-20
    return jnp.clip(projections * separation / variance, -_LARGEST_LOGIT, _LARGEST_LOGIT)


def propose(chance: Chance, assignments: jax.Array, points: jax.Array, n_clusters: int) -> Proposal:
    """Pick two samples. Split their cluster into an empty one if they share it, or else merge the two."""
    n = len(assignments)
    first, offset = _below(chance.anchors, jnp.array([n, n - 1]))
    anchors = jnp.stack([first, (first + 1 + offset) % n])
    is_first, is_second = jnp.arange(n) == anchors[:, None]
    first_cluster, second_cluster = assignments[anchors]
    splitting = first_cluster == second_cluster
    pooled = (assignments == first_cluster) | (assignments == second_cluster)

    empty = jnp.all(assignments != jnp.arange(n_clusters)[:, None], axis=1)
    empty_cluster = jnp.argmax(jnp.cumsum(empty) > _below(chance.empty_cluster, empty.sum()))
    second_cluster = jnp.where(splitting, empty_cluster, second_cluster)

    # The split is the one proposed, or else the one that would undo the merge.
    inverse_temperatures = jnp.array(_INVERSE_TEMPERATURES, points.dtype)
    inverse_temperature = inverse_temperatures[_below(chance.temperature, len(inverse_temperatures))]
    logits = inverse_temperature * _allocation_logits(points, pooled, anchors)
    drawn = (chance.sides < jax.nn.sigmoid(logits)) & ~is_first | is_second
    in_second = jnp.where(splitting, drawn, assignments == second_cluster)

    log_allocations = jax.nn.log_sigmoid(jnp.where(in_second, logits, -logits))
    allocated = pooled & ~is_first & ~is_second
    n_empty_when_merged = empty.sum() + ~splitting
    log_split = jnp.sum(log_allocations, where=allocated) - jnp.log(jnp.maximum(n_empty_when_merged, 1))
    log_ratio_of_split = jnp.where(empty.any(), -log_split, -jnp.inf)

    within_pool = jnp.where(splitting & in_second, second_cluster, first_cluster)
    return Proposal(
        assignments=jnp.where(pooled, within_pool, assignments).astype(assignments.dtype),
        clusters=jnp.stack([first_cluster, second_cluster]),
        log_ratio=jnp.where(splitting, log_ratio_of_split, log_split),
    )


def _log_prior_gain(sizes: jax.Array, proposed: jax.Array, concentration: chex.Numeric) -> jax.Array:
    """How log p(assignments) changes with the clusters' (H,) sizes. The sticks' Beta functions telescope."""
    both = jnp.stack([sizes, proposed])
    is_last = jnp.arange(len(sizes)) == len(sizes) - 1
    from_here_on = jax.lax.cumsum(both, axis=1, reverse=True)
    before, after = gammaln(both + jnp.where(is_last, concentration, 1)) - ~is_last * jnp.log(
        concentration + from_here_on
    )
    return jnp.sum(after - before)


def log_acceptance(
    proposal: Proposal,
    sizes: jax.Array,
    evidence: jax.Array,
    common: jax.Array,
    prior_logits: jax.Array,
    concentration: chex.Numeric,
) -> jax.Array:
    """The log Metropolis-Hastings ratio. Summing an indicator out leaves `softplus(evidence + prior logit)`.

    Args:
        proposal: the split or merge.
        sizes: (H + 2,) of the current clusters, then of the two proposed ones.
        evidence: (H + 2, P) `Collapsed.evidence` of the same groups.
        common: (H + 2,) their `Collapsed.common`, summed over modalities.
        prior_logits: (H, P) log-odds of selection given the auxiliary variables.
        concentration: the Dirichlet process's alpha.

    Returns:
        A scalar.
    """
    changed = proposal.clusters
    logits = prior_logits[changed]
    selection_gains = jax.nn.softplus(evidence[-2:] + logits) - jax.nn.softplus(evidence[changed] + logits)
    common_gains = common[-2:] - common[changed]

    current_sizes = sizes[:-2]
    proposed_sizes = current_sizes.at[changed].set(sizes[-2:])
    prior_gain = _log_prior_gain(current_sizes, proposed_sizes, concentration)
    return selection_gains.sum() + common_gains.sum() + prior_gain + proposal.log_ratio


def accepts(uniform: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis-Hastings decision."""
    return jnp.log1p(-uniform) < log_ratio


def swap(chance: Chance, sizes: jax.Array, concentration: chex.Numeric) -> tuple[jax.Array, jax.Array]:
    """An (H,) order that exchanges two clusters' places on the stick, and its log ratio. It is its own inverse."""
    first, second = _below(chance.places, len(sizes))
    places = jnp.arange(len(sizes))
    order = jnp.where(places == first, second, jnp.where(places == second, first, places))
    return order, _log_prior_gain(sizes, sizes[order], concentration)
