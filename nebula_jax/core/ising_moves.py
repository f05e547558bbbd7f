"""Exact MCMC moves for (H, P) indicators g with density `exp(evidence . g)` times the Ising prior.

A set's coupling is a square in its weighted sum of spins `2 g - 1`, so one Gaussian "tie" per set
replaces it (Hubbard and Stratonovich). Given the ties, all indicators are independent.
"""

import jax
import jax.numpy as jnp

from nebula_jax.core.ising import Ising

# How many steps through the graph a block of features reaches: a set, its neighbours, a component.
_REACHES = (1, 1, 2, 8)


def draw_ties(key: jax.Array, ising: Ising, selected: jax.Array) -> jax.Array:
    """(S, H) ties given the indicators: `N(couplings * summed spins, 2 * couplings)`."""
    means = ising.couplings[:, None] * ising.set_sums(2 * selected - 1)
    return means + jnp.sqrt(2 * ising.couplings[:, None]) * jax.random.normal(key, means.shape, means.dtype)


def prior_logits(ising: Ising, ties: jax.Array) -> jax.Array:
    """(H, P) log-odds of selection given the ties, before any evidence."""
    return ising.to_members(ties).T * ising.weights - ising.sparsity


def _bernoulli(key: jax.Array, logits: jax.Array) -> jax.Array:
    return (jax.random.uniform(key, logits.shape, logits.dtype) < jax.nn.sigmoid(logits)).astype(logits.dtype)


def _set_maxima(ising: Ising, values: jax.Array) -> jax.Array:
    return jax.ops.segment_max(values[ising.members], ising.sets, len(ising.couplings), indices_are_sorted=True)


def _spread(ising: Ising, ranks: jax.Array) -> jax.Array:
    """Each feature takes the highest rank among itself and its neighbours."""
    return ranks.at[ising.members].max(_set_maxima(ising, ranks)[ising.sets])


def flip_blocks(
    key: jax.Array, ising: Ising, evidence: jax.Array, ties: jax.Array, selected: jax.Array, blocks: jax.Array
) -> jax.Array:
    """Flip each block of features or leave it, by its conditional probability. `blocks` are (P,) numbers.

    The ties of sets inside a block flip with it, so their couplings drop out however strong they are.
    """
    crossing = _set_maxima(ising, blocks) != -_set_maxima(ising, -blocks)
    gains = (1 - 2 * selected) * (evidence + prior_logits(ising, ties * crossing[:, None]))
    flips = _bernoulli(key, jax.ops.segment_sum(gains.T, blocks, len(blocks)))[blocks].T
    return jnp.abs(selected - flips)


def redraw_apart(
    key: jax.Array, ising: Ising, evidence: jax.Array, selected: jax.Array, apart: jax.Array
) -> jax.Array:
    """Redraw the features marked `apart`, no two of which are neighbours, given all others and no ties."""
    return jnp.where(apart, _bernoulli(key, evidence - ising.sparsity + ising.couple(2 * selected - 1)), selected)


def draw_selected(key: jax.Array, ising: Ising, evidence: jax.Array, ties: jax.Array) -> jax.Array:
    """Indicators given the ties, then moves that ties would hold back: of whole blocks, and of lone features."""
    keys = jax.random.split(key, 5)
    selected = _bernoulli(keys[0], evidence + prior_logits(ising, ties))
    if not len(ising.members):
        return selected
    ranks = jax.random.permutation(keys[1], len(ising.sparsity))
    nearby, reach = _spread(ising, ranks), jax.random.choice(keys[2], jnp.array(_REACHES))
    blocks = jax.lax.fori_loop(1, reach, lambda _, ranks: _spread(ising, ranks), nearby)
    selected = flip_blocks(keys[3], ising, evidence, ties, selected, blocks)
    return redraw_apart(keys[4], ising, evidence, selected, nearby == ranks)


def draw_from_prior(key: jax.Array, ising: Ising, count: int, sweeps: int = 200) -> jax.Array:
    """(count, P) indicators: exact without a graph, and otherwise the ends of that many Markov chains."""
    nothing = jnp.zeros((count, len(ising.sparsity)), ising.sparsity.dtype)

    def sweep(selected: jax.Array, keys: jax.Array) -> tuple[jax.Array, None]:
        return draw_selected(keys[0], ising, nothing, draw_ties(keys[1], ising, selected)), None

    return jax.lax.scan(sweep, nothing, jax.random.split(key, (sweeps if len(ising.members) else 1, 2)))[0]
