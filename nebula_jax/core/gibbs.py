"""A blocked Gibbs sampler for `model`: `init`, then a pure `sweep` or `run`.

Like a VB iteration, a sweep sees the data through two matrix products. docs/nebula-model.md lists its steps.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro import handlers

from nebula_jax.core import ising_moves, split_merge, vb
from nebula_jax.core.families.base import Collapsed, Data, Family, Variables, included
from nebula_jax.core.model import Prior, by_modality
from nebula_jax.core.sticks import LogitBeta, Sticks, log_weights


class Target(NamedTuple):
    """The posterior to sample from.

    Attributes:
        points: (n, d) any fixed picture of the samples, such as principal components. Splits are proposed
            in it, so it affects how fast chains mix and not what they converge to.
    """

    families: tuple[Family, ...]
    data: tuple[Data, ...]
    prior: Prior
    points: jax.Array


class Sites(NamedTuple):
    """A value of every site of `model`. `variables` has those of each modality, by name."""

    sticks: jax.Array
    assignments: jax.Array
    selected: jax.Array
    variables: tuple[Variables, ...]


class Draw(NamedTuple):
    """What is kept of a sweep. All but `assignments` are free of the clusters' labels.

    Attributes:
        log_likelihood: of the mixture, less the summed `Data.baseline`.
        n_selected: features that the average sample's cluster selects.
        largest_share: of the samples, in one cluster.
        jumped: whether a split or a merge was accepted.
    """

    assignments: jax.Array
    log_likelihood: jax.Array
    n_clusters: jax.Array
    n_selected: jax.Array
    largest_share: jax.Array
    jumped: jax.Array


def sites(state: Sites, names: Sequence[str] | None = None) -> dict[str, jax.Array]:
    """The state by the site names of `model`."""
    own = zip(names or range(len(state.variables)), state.variables)
    shared = {"sticks": state.sticks, "assignments": state.assignments, "selected": state.selected}
    return shared | {f"{prefix}/{name}": value for prefix, variables in own for name, value in variables.items()}


def from_sites(values: dict[str, jax.Array], n_modalities: int) -> Sites:
    """The state in a trace of `model` or `vb.guide` whose modalities go by position."""
    own: list[Any] = [(*name.split("/", 1), value) for name, value in values.items() if "/" in name]
    variables = tuple(
        {name: value for prefix, name, value in own if prefix == str(number) and name != "values"}
        for number in range(n_modalities)
    )
    sticks = values["sticks"]
    return Sites(
        sticks, values["assignments"].astype(jnp.int32), values["selected"].astype(sticks.dtype), variables
    )


@jax.jit
def init(key: jax.Array, fitted: vb.State, assignments: jax.Array | None = None) -> Sites:
    """A draw from a compacted VB fit. Other (n,) `assignments`, such as random ones, disperse the start."""
    trace = handlers.trace(handlers.seed(vb.guide, key)).get_trace(fitted)
    given = {} if assignments is None else {"assignments": assignments}
    return from_sites({name: site["value"] for name, site in trace.items()} | given, len(fitted.families))


def _parts(selected: jax.Array, data: Sequence[Data]) -> list[jax.Array]:
    return by_modality(selected, [part.n_features for part in data])


def _move_clusters(
    key: jax.Array, state: Sites, target: Target, ties: jax.Array
) -> tuple[jax.Array, list[Collapsed], jax.Array, jax.Array]:
    """A split or merge, then a swap. Returns the assignments, their clusters' summaries and ties, and `jumped`."""
    keys, (_, ising), n_clusters = jax.random.split(key, 3), target.prior, len(state.selected)
    proposal = split_merge.propose(keys[0], state.assignments, target.points, n_clusters)
    # The proposed clusters ride along in the one pass over the data.
    current = state.assignments[:, None] == jnp.arange(n_clusters)
    members = jnp.hstack([current, proposal.assignments[:, None] == proposal.clusters]).astype(state.sticks.dtype)
    collapsed = [
        family.collapse(part, variables, members)
        for family, part, variables in zip(target.families, target.data, state.variables)
    ]
    evidence, common = (
        jnp.hstack([part.evidence for part in collapsed]),
        jnp.stack([part.common for part in collapsed]),
    )
    sizes, logits, concentration = (
        members.sum(0),
        ising_moves.prior_logits(ising, ties),
        target.prior.concentration,
    )
    log_ratio = split_merge.log_acceptance(proposal, sizes, evidence, common.sum(0), logits, concentration)
    jumped, rows = split_merge.accepts(keys[1], log_ratio), jnp.arange(n_clusters)
    rows = jnp.where(jumped, rows.at[proposal.clusters].set(n_clusters + jnp.arange(2)), rows)
    order = split_merge.swap(keys[2], sizes[rows], concentration)
    assignments = order[jnp.where(jumped, proposal.assignments, state.assignments)]
    return assignments, jax.tree.map(lambda array: array[rows[order]], collapsed), ties[:, order], jumped


def log_joint(state: Sites, families: Sequence[Family], data: Sequence[Data]) -> tuple[jax.Array, Sequence[Any]]:
    """(n, H) log p(sample, cluster | the state's shared sites), less the baselines. The data may be new."""
    parts: Any = zip(families, data, state.variables, _parts(state.selected, data))
    densities, given = zip(*(family.log_likelihoods(*arguments) for family, *arguments in parts))
    return sum(densities, log_weights(state.sticks)[None]), given


def sweep(key: jax.Array, state: Sites, target: Target) -> tuple[Sites, Draw]:
    """Update every site once."""
    keys, (concentration, ising) = jax.random.split(key, 7), target.prior
    ties = ising_moves.draw_ties(keys[0], ising, state.selected)
    assignments, collapsed, ties, jumped = _move_clusters(keys[1], state, target, ties)
    selected = ising_moves.draw_selected(keys[2], ising, jnp.hstack([part.evidence for part in collapsed]), ties)
    members = jax.nn.one_hot(assignments, len(selected), dtype=selected.dtype)
    sticks = LogitBeta(*Sticks.given(members.sum(0), concentration)).sample(keys[3])
    parts = zip(target.families, target.data, state.variables, collapsed, _parts(selected, target.data))
    with handlers.seed(rng_seed=keys[4]):
        shared = [
            family.draw_parameters(data, old, part.sums, members, own) for family, data, old, part, own in parts
        ]

    joint, given = log_joint(Sites(sticks, assignments, selected, tuple(shared)), target.families, target.data)
    assignments = jax.random.categorical(keys[5], joint - joint.max(1, keepdims=True)).astype(jnp.int32)
    with handlers.seed(rng_seed=keys[6]):
        variables = tuple(
            own | family.draw_locals(data, own, local, assignments)
            for family, data, own, local in zip(target.families, target.data, shared, given)
        )
    counted = included(target.data)
    shares = jnp.bincount(assignments, counted, length=len(selected)) / counted.sum()
    summaries = jnp.count_nonzero(shares), jnp.sum(shares * selected.sum(1)), shares.max()
    draw = Draw(assignments, jnp.sum(jax.nn.logsumexp(joint, axis=1) * counted), *summaries, jumped)
    return Sites(sticks, assignments, selected, variables), draw


class Chain(NamedTuple):
    """A state with its random key, which is all that resuming needs."""

    state: Sites
    key: jax.Array


def advance(chain: Chain, target: Target) -> tuple[Chain, Draw]:
    """One sweep of a chain."""
    key, sweep_key = jax.random.split(chain.key)
    state, draw = sweep(sweep_key, chain.state, target)
    return Chain(state, key), draw


@partial(jax.jit, static_argnames="sweeps")
def run(
    chain: Chain, target: Target, sweeps: int, reference: jax.Array | None = None
) -> tuple[Chain, Draw, jax.Array]:
    """Several sweeps, their stacked draws, and mean selection. Several short runs equal one long run.

    The (H, P) mean is, for each cluster of the (n,) `reference` partition, how often a member's own
    cluster selects each feature. It does not depend on how the chain labels its clusters.
    """
    n_clusters, dtype = len(chain.state.selected), chain.state.selected.dtype
    groups = jax.nn.one_hot(chain.state.assignments if reference is None else reference, n_clusters, dtype=dtype).T
    groups /= jnp.maximum(groups.sum(1, keepdims=True), 1)

    def step(carry: tuple[Chain, jax.Array], _: None) -> tuple[tuple[Chain, jax.Array], Draw]:
        chain, draw = advance(carry[0], target)
        with jax.default_matmul_precision("highest"):
            selection = groups @ jax.nn.one_hot(draw.assignments, n_clusters, dtype=dtype) @ chain.state.selected
        return (chain, carry[1] + selection), draw

    (chain, total), draws = jax.lax.scan(step, (chain, jnp.zeros_like(chain.state.selected)), length=sweeps)
    return chain, draws, total / sweeps
