"""Metropolis-Hastings moves of whole clusters, with sticks, indicators and parameters integrated out."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from nebula_jax.core.sticks import Sticks

_LAUNCH_ROUNDS = 4
# Sharp allocations find a real split. Vague ones make a spurious split likely enough to be merged.
_SHARPNESSES = (0.0, 0.3, 1.0, 1.0)


class Proposal(NamedTuple):
    """New (n,) assignments that change two (2,) `clusters`, and log q(back) - log q(forth)."""

    assignments: jax.Array
    clusters: jax.Array
    log_ratio: jax.Array


def _allocation_logits(key: jax.Array, points: jax.Array, pooled: jax.Array, anchors: jax.Array) -> jax.Array:
    """(n,) log-odds of going with the second anchor, from two-means among the `pooled` samples.

    They depend on no assignment within the pool, so a split and its reverse merge see the same odds.
    """
    weights = pooled.astype(points.dtype)

    def gaps(centers: jax.Array) -> jax.Array:
        return (points - centers.mean(0)) @ (centers[1] - centers[0])

    def recenter(_: int, centers: jax.Array) -> jax.Array:
        sides = weights * jnp.stack([gaps(centers) <= 0, gaps(centers) > 0])
        return (sides @ points + points[anchors]) / (sides.sum(1, keepdims=True) + 1)

    centers = jax.lax.fori_loop(0, _LAUNCH_ROUNDS, recenter, points[anchors])
    gap, width = gaps(centers), jnp.sum((centers[1] - centers[0]) ** 2)
    variance = (weights @ (jnp.abs(gap) - width / 2) ** 2 + width**2 / 4) / weights.sum() + 1e-20
    return jax.random.choice(key, jnp.array(_SHARPNESSES, points.dtype)) * jnp.clip(
        gap * width / variance, -12, 12
    )


def propose(key: jax.Array, assignments: jax.Array, points: jax.Array, n_clusters: int) -> Proposal:
    """Pick two samples. Split their cluster into an empty one if they share it, or else merge the two."""
    keys, n = jax.random.split(key, 4), len(assignments)
    first, offset = jax.random.randint(keys[0], (2,), jnp.array([0, 1]), n)
    anchors = jnp.stack([first, (first + offset) % n])
    kept, other = assignments[anchors]
    splitting, pooled = kept == other, (assignments == kept) | (assignments == other)
    empty = jnp.bincount(assignments, length=n_clusters) == 0
    other = jnp.where(splitting, jax.random.categorical(keys[1], jnp.where(empty, 0, -jnp.inf)), other)

    logits = _allocation_logits(keys[2], points, pooled, anchors)
    drawn = jax.random.bernoulli(keys[3], jax.nn.sigmoid(logits)).at[anchors].set(jnp.array([False, True]))
    leaves = jnp.where(splitting, drawn, assignments == other)
    log_split = jnp.sum(
        jax.nn.log_sigmoid(jnp.where(leaves, logits, -logits)), where=pooled.at[anchors].set(False)
    )
    log_split -= jnp.log(jnp.maximum(empty.sum() + ~splitting, 1))
    log_ratio = jnp.where(splitting, jnp.where(empty.any(), -log_split, -jnp.inf), log_split)
    proposed = jnp.where(pooled, jnp.where(splitting & leaves, other, kept), assignments)
    return Proposal(proposed.astype(assignments.dtype), jnp.stack([kept, other]), log_ratio)


def _log_prior(sizes: jax.Array, concentration: chex.Numeric) -> jax.Array:
    return Sticks.given(sizes, concentration).log_evidence(concentration)


def log_acceptance(
    proposal: Proposal,
    sizes: jax.Array,
    evidence: jax.Array,
    common: jax.Array,
    prior_logits: jax.Array,
    concentration: chex.Numeric,
) -> jax.Array:
    """`sizes`, `evidence` and `common` have a row for each of H clusters, then two for the proposed ones."""
    old, logits = proposal.clusters, prior_logits[proposal.clusters]
    features = jax.nn.softplus(evidence[-2:] + logits) - jax.nn.softplus(evidence[old] + logits)
    sticks = _log_prior(sizes[:-2].at[old].set(sizes[-2:]), concentration) - _log_prior(sizes[:-2], concentration)
    return features.sum() + jnp.sum(common[-2:] - common[old]) + sticks + proposal.log_ratio


def accepts(key: jax.Array, log_ratio: jax.Array) -> jax.Array:
    """The Metropolis-Hastings decision."""
    return -jax.random.exponential(key, dtype=log_ratio.dtype) < log_ratio


def swap(key: jax.Array, sizes: jax.Array, concentration: chex.Numeric) -> jax.Array:
    """An (H,) order that exchanges two clusters' places on the stick, or none. It is its own inverse."""
    pair_key, accept_key = jax.random.split(key)
    pair, same = jax.random.randint(pair_key, (2,), 0, len(sizes)), jnp.arange(len(sizes))
    order = same.at[pair].set(pair[::-1])
    gain = _log_prior(sizes[order], concentration) - _log_prior(sizes, concentration)
    return jnp.where(accepts(accept_key, gain), order, same)
