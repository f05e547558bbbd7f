"""Exact MCMC moves for (H, P) indicators g with density `exp(evidence . g)` times the Ising prior.

A set's coupling is a square in its weighted sum of spins `2 g - 1`, so one Gaussian auxiliary variable per
set replaces it (Hubbard and Stratonovich). Given the auxiliary variables, all indicators are independent.
"""

import jax
import jax.numpy as jnp

from nebula_jax.core.ising import Ising

# How many steps through the graph a block of features reaches: a set, its neighbours, a component.
_BLOCK_RADII = (1, 1, 2, 8)


def draw_auxiliary(key: jax.Array, ising: Ising, selected: jax.Array) -> jax.Array:
    """(S, H) auxiliary variables given the indicators: `N(couplings * summed spins, 2 * couplings)`."""
    couplings = ising.couplings[:, None]
    means = couplings * ising.set_sums(2 * selected - 1)
    return means + jnp.sqrt(2 * couplings) * jax.random.normal(key, means.shape, means.dtype)


def prior_logits(ising: Ising, auxiliary: jax.Array) -> jax.Array:
    """(H, P) log-odds of selection given the auxiliary variables, before any evidence."""
    return ising.to_members(auxiliary).T * ising.weights - ising.sparsity


def _bernoulli(key: jax.Array, logits: jax.Array) -> jax.Array:
    uniform = jax.random.uniform(key, logits.shape, logits.dtype)
    return (uniform < jax.nn.sigmoid(logits)).astype(logits.dtype)


def _set_maxima(ising: Ising, values: jax.Array) -> jax.Array:
    """(S,) the largest of the (P,) values in each set."""
    return jax.ops.segment_max(values[ising.members], ising.sets, len(ising.couplings), indices_are_sorted=True)


def _neighbourhood_maxima(ising: Ising, ranks: jax.Array) -> jax.Array:
    """(P,) the highest rank among each feature and its neighbours."""
    return ranks.at[ising.members].max(_set_maxima(ising, ranks)[ising.sets])


def flip_blocks(
    key: jax.Array, ising: Ising, evidence: jax.Array, auxiliary: jax.Array, selected: jax.Array, blocks: jax.Array
) -> jax.Array:
    """Flip each block of features or leave it, by its conditional probability. `blocks` are (P,) labels.

    The auxiliary variables of sets inside a block change sign with it, so their couplings drop out however
    strong they are.
    """
    highest_block = _set_maxima(ising, blocks)
    lowest_block = -_set_maxima(ising, -blocks)
    spans_blocks = highest_block != lowest_block
    logits = evidence + prior_logits(ising, auxiliary * spans_blocks[:, None])
    flip_gains = (1 - 2 * selected) * logits
    block_flips = _bernoulli(key, jax.ops.segment_sum(flip_gains.T, blocks, len(blocks)))
    return jnp.abs(selected - block_flips[blocks].T)


def redraw_independent_set(
    key: jax.Array, ising: Ising, evidence: jax.Array, selected: jax.Array, independent: jax.Array
) -> jax.Array:
    """Redraw the features marked `independent`, no two of which are neighbours, given all the others.

    The auxiliary variables are integrated out: the log-odds are `evidence - sparsity + (2 g - 1) @ J`.
    """
    logits = evidence - ising.sparsity + ising.couple(2 * selected - 1)
    return jnp.where(independent, _bernoulli(key, logits), selected)


def draw_selected(key: jax.Array, ising: Ising, evidence: jax.Array, auxiliary: jax.Array) -> jax.Array:
    """Indicators given the auxiliary variables, then the moves that those hold back: blocks and lone features."""
    logits = evidence + prior_logits(ising, auxiliary)
    if not len(ising.members):
        return _bernoulli(key, logits)
    draw_key, rank_key, radius_key, flip_key, redraw_key = jax.random.split(key, 5)
    selected = _bernoulli(draw_key, logits)

    # Under a random ranking, features that see the same highest rank within the radius form a block,
    # and those that outrank all their neighbours form an independent set.
    ranks = jax.random.permutation(rank_key, len(ising.sparsity))
    highest_nearby = _neighbourhood_maxima(ising, ranks)
    radius = jax.random.choice(radius_key, jnp.array(_BLOCK_RADII))
    blocks = jax.lax.fori_loop(1, radius, lambda _, labels: _neighbourhood_maxima(ising, labels), highest_nearby)
    selected = flip_blocks(flip_key, ising, evidence, auxiliary, selected, blocks)
    return redraw_independent_set(redraw_key, ising, evidence, selected, highest_nearby == ranks)


def draw_from_prior(key: jax.Array, ising: Ising, count: int, sweeps: int = 200) -> jax.Array:
    """(count, P) indicators: exact without a graph, and otherwise the ends of that many Markov chains."""
    no_evidence = jnp.zeros((count, len(ising.sparsity)), ising.sparsity.dtype)

    def sweep(selected: jax.Array, keys: jax.Array) -> tuple[jax.Array, None]:
        selection_key, auxiliary_key = keys
        auxiliary = draw_auxiliary(auxiliary_key, ising, selected)
        return draw_selected(selection_key, ising, no_evidence, auxiliary), None

    n_sweeps = sweeps if len(ising.members) else 1
    selected, _ = jax.lax.scan(sweep, jnp.zeros_like(no_evidence), jax.random.split(key, (n_sweeps, 2)))
    return selected
