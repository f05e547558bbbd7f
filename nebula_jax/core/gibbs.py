"""A blocked Gibbs sampler for `model`: `init`, then a pure `sweep` or `run`.

Like a VB iteration, a sweep sees the data through two matrix products. docs/nebula-model.md lists its steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro import handlers

from nebula_jax.core import ising_moves, split_merge, vb
from nebula_jax.core.families.base import Collapsed, Data, Family, LocalConditionals, Variables, included
from nebula_jax.core.feedback import Feedback
from nebula_jax.core.model import Prior, by_modality
from nebula_jax.core.sticks import LogitBeta, Sticks, log_weights


class Target(NamedTuple):
    """The posterior to sample from.

    Attributes:
        families: the likelihood of each modality, as a compacted VB fit holds them.
        data: each modality, from `Family.prepare`.
        prior: the concentration and the Ising prior.
        points: (n, d) any fixed embedding of the samples, such as principal components. Splits are proposed
            in it, so it affects how fast chains mix and not what they converge to.
    """

    families: tuple[Family, ...]
    data: tuple[Data, ...]
    prior: Prior
    points: jax.Array


class Sites(NamedTuple):
    """A value of every latent site of `model`.

    Attributes:
        sticks: (H - 1,) logits of the stick-breaking fractions, the paper's w.
        assignments: (n,) each sample's cluster, the paper's z.
        selected: (H, P) ones where a cluster selects a feature, the paper's gamma.
        variables: for each modality, its family's sites by name.
    """

    sticks: jax.Array
    assignments: jax.Array
    selected: jax.Array
    variables: tuple[Variables, ...]


class Draw(NamedTuple):
    """What is kept of a sweep. All but `assignments` are scalars, and free of the clusters' labels.

    Attributes:
        assignments: (n,) each sample's cluster.
        log_likelihood: of the mixture, less the summed `Data.baseline`.
        n_clusters: how many clusters have a sample.
        n_selected: how many features the average sample's cluster selects.
        largest_share: the fraction of samples in the largest cluster.
        jumped: whether a split or a merge was accepted.
    """

    assignments: jax.Array
    log_likelihood: jax.Array
    n_clusters: jax.Array
    n_selected: jax.Array
    largest_share: jax.Array
    jumped: jax.Array


class Chain(NamedTuple):
    """All that resuming a chain needs.

    Attributes:
        state: the value of every site.
        key: the random key of the sweeps to come.
    """

    state: Sites
    key: jax.Array


def sites(state: Sites, names: Sequence[str] | None = None) -> dict[str, jax.Array]:
    """Flatten a state, as NumPyro's `log_density` and `substitute` take it.

    Args:
        state: the value of every site.
        names: of the modalities, as given to `model`. By default their positions.

    Returns:
        The same arrays, by the site names of `model`.
    """
    values = {"sticks": state.sticks, "assignments": state.assignments, "selected": state.selected}
    prefixes = names or range(len(state.variables))
    for prefix, variables in zip(prefixes, state.variables):
        values |= {f"{prefix}/{name}": value for name, value in variables.items()}
    return values


def _modality_variables(values: dict[str, jax.Array], position: int) -> Variables:
    prefix = f"{position}/"
    return {
        name.removeprefix(prefix): value
        for name, value in values.items()
        if name.startswith(prefix) and name != f"{prefix}values"
    }


def from_sites(values: dict[str, jax.Array], n_modalities: int) -> Sites:
    """The inverse of `sites`.

    Args:
        values: the sites of `model` or `vb.guide`, with modalities named by position. Data are ignored.
        n_modalities: how many modalities there are.

    Returns:
        The state, in the dtypes that `sweep` keeps.
    """
    sticks = values["sticks"]
    return Sites(
        sticks=sticks,
        assignments=values["assignments"].astype(jnp.int32),
        selected=values["selected"].astype(sticks.dtype),
        variables=tuple(_modality_variables(values, position) for position in range(n_modalities)),
    )


@jax.jit
def init(key: jax.Array, fitted: vb.State, assignments: jax.Array | None = None) -> Sites:
    """Draw a first state from the variational posterior.

    Args:
        key: a random key.
        fitted: a VB fit, after `vb.compact`.
        assignments: (n,) clusters to use in place of the drawn ones. Random ones disperse the start.

    Returns:
        A value of every site.
    """
    trace = handlers.trace(handlers.seed(vb.guide, key)).get_trace(fitted)
    values = {name: site["value"] for name, site in trace.items()}
    if assignments is not None:
        values["assignments"] = assignments
    return from_sites(values, len(fitted.families))


def _selected_by_modality(selected: jax.Array, data: Sequence[Data]) -> list[jax.Array]:
    return by_modality(selected, [modality.n_features for modality in data])


def log_joint(
    state: Sites, families: Sequence[Family], data: Sequence[Data]
) -> tuple[jax.Array, Sequence[LocalConditionals]]:
    """`log p(x_i, z_i = h | sticks, selected, parameters)`, with any per-sample sites integrated out.

    Args:
        state: its assignments and per-sample sites are not used.
        families: the likelihood of each modality.
        data: each modality, from `Family.prepare`. The samples may be new.

    Returns:
        (n, H) log-densities less the baselines, and what each family's `draw_locals` needs.
    """
    joint = log_weights(state.sticks)[None]
    conditionals = []
    modalities = zip(families, data, state.variables, _selected_by_modality(state.selected, data))
    for family, modality, variables, selected in modalities:
        log_likelihoods, conditional = family.log_likelihoods(modality, variables, selected)
        joint = joint + log_likelihoods
        conditionals.append(conditional)
    return joint, tuple(conditionals)


class _Partition(NamedTuple):
    """The (n,) assignments after the moves of whole clusters, with what belongs to each cluster in its order."""

    assignments: jax.Array
    collapsed: list[Collapsed]
    auxiliary: jax.Array
    jumped: jax.Array


def _move_clusters(
    key: jax.Array, state: Sites, target: Target, auxiliary: jax.Array, feedback: Feedback
) -> _Partition:
    """Propose a split or a merge, and then a swap of two clusters' places."""
    chance = split_merge.Chance.draw(key, len(state.assignments), state.sticks.dtype)
    concentration = target.prior.concentration
    n_clusters = len(state.selected)
    proposal = split_merge.propose(chance, state.assignments, target.points, n_clusters)

    # One pass over the data serves H + 2 groups: the current clusters, then the two proposed ones.
    in_current = state.assignments[:, None] == jnp.arange(n_clusters)
    in_proposed = proposal.assignments[:, None] == proposal.clusters
    members = jnp.hstack([in_current, in_proposed]).astype(state.sticks.dtype)
    sizes = members.sum(0)
    collapsed = [
        family.collapse(modality, variables, members)
        for family, modality, variables in zip(target.families, target.data, state.variables)
    ]

    evidence = jnp.hstack([modality.evidence for modality in collapsed])
    common = jnp.stack([modality.common for modality in collapsed]).sum(0)
    prior_logits = ising_moves.prior_logits(target.prior.ising, auxiliary)
    log_ratio = split_merge.log_acceptance(proposal, sizes, evidence, common, prior_logits, concentration)
    jumped = split_merge.accepts(chance.jump, log_ratio + feedback.gain(state.assignments, proposal.assignments))
    assignments = jnp.where(jumped, proposal.assignments, state.assignments)

    current_groups = jnp.arange(n_clusters)
    proposed_groups = current_groups.at[proposal.clusters].set(n_clusters + jnp.arange(2))
    groups = jnp.where(jumped, proposed_groups, current_groups)
    order, log_ratio = split_merge.swap(chance, sizes[groups], concentration)
    swapped = split_merge.accepts(chance.swap, log_ratio + feedback.gain(assignments, order[assignments]))
    order = jnp.where(swapped, order, current_groups)
    return _Partition(
        assignments=order[assignments].astype(assignments.dtype),
        collapsed=jax.tree.map(lambda by_group: by_group[groups[order]], collapsed),
        auxiliary=auxiliary[:, order],
        jumped=jumped,
    )


def _draw_parameters(
    key: jax.Array,
    target: Target,
    previous: Sequence[Variables],
    collapsed: Sequence[Collapsed],
    members: jax.Array,
    selected: jax.Array,
) -> tuple[Variables, ...]:
    """Every modality's sites that belong to no sample, given the (n, H) members and (H, P) indicators."""
    selections = _selected_by_modality(selected, target.data)
    modalities = zip(target.families, target.data, previous, collapsed, selections)
    with handlers.seed(rng_seed=key):
        return tuple(
            family.draw_parameters(modality, variables, groups.sums, members, selection)
            for family, modality, variables, groups, selection in modalities
        )


def _with_locals(
    key: jax.Array,
    target: Target,
    parameters: Sequence[Variables],
    conditionals: Sequence[LocalConditionals],
    assignments: jax.Array,
) -> tuple[Variables, ...]:
    """Every modality's parameters, joined by new draws of its per-sample sites."""
    modalities = zip(target.families, target.data, parameters, conditionals)
    with handlers.seed(rng_seed=key):
        return tuple(
            variables | family.draw_locals(modality, variables, conditional, assignments)
            for family, modality, variables, conditional in modalities
        )


def _summarize(state: Sites, joint: jax.Array, data: Sequence[Data], jumped: jax.Array) -> Draw:
    counted = included(data)
    shares = jnp.bincount(state.assignments, counted, length=len(state.selected)) / counted.sum()
    return Draw(
        assignments=state.assignments,
        log_likelihood=jnp.sum(jax.nn.logsumexp(joint, axis=1) * counted),
        n_clusters=jnp.count_nonzero(shares),
        n_selected=jnp.sum(shares * state.selected.sum(1)),
        largest_share=shares.max(),
        jumped=jumped,
    )


def sweep(key: jax.Array, state: Sites, target: Target, feedback: Feedback = Feedback()) -> tuple[Sites, Draw]:  # noqa: B008
    """Update every site once, leaving the posterior of `model` invariant.

    In order: the Ising prior's auxiliary variables; a split or merge, and a swap; the indicators, with
    parameters integrated out; the sticks; the parameters; the assignments; and any per-sample sites.

    Args:
        key: a random key.
        state: the value of every site.
        target: the posterior.
        feedback: the density of any further nodes, which multiplies that posterior.

    Returns:
        The next state, and its summary.
    """
    keys = jax.random.split(key, 7)
    auxiliary_key, move_key, selection_key, stick_key, parameter_key, assignment_key, local_key = keys
    concentration, ising = target.prior

    auxiliary = ising_moves.draw_auxiliary(auxiliary_key, ising, state.selected)
    partition = _move_clusters(move_key, state, target, auxiliary, feedback)
    evidence = jnp.hstack([modality.evidence for modality in partition.collapsed])
    selected = ising_moves.draw_selected(selection_key, ising, evidence, partition.auxiliary)

    members = jax.nn.one_hot(partition.assignments, len(selected), dtype=selected.dtype)
    sticks = LogitBeta(*Sticks.given(members.sum(0), concentration)).sample(stick_key)
    parameters = _draw_parameters(parameter_key, target, state.variables, partition.collapsed, members, selected)
    state = Sites(sticks, partition.assignments, selected, parameters)

    joint, conditionals = log_joint(state, target.families, target.data)
    assignments = feedback.draw_assignments(assignment_key, joint, state.assignments)
    variables = _with_locals(local_key, target, parameters, conditionals, assignments)
    state = state._replace(assignments=assignments, variables=variables)
    return state, _summarize(state, joint, target.data, partition.jumped)


def advance(chain: Chain, target: Target, feedback: Feedback = Feedback()) -> tuple[Chain, Draw]:  # noqa: B008
    """One `sweep`, with a key split from the chain's.

    Args:
        chain: a state and its key.
        target: the posterior.
        feedback: the density of any further nodes.

    Returns:
        The chain one sweep later, and that sweep's summary.
    """
    next_key, sweep_key = jax.random.split(chain.key)
    state, draw = sweep(sweep_key, chain.state, target, feedback)
    return Chain(state, next_key), draw


@partial(jax.jit, static_argnames="sweeps")
def run(
    chain: Chain, target: Target, sweeps: int, reference: jax.Array | None = None
) -> tuple[Chain, Draw, jax.Array]:
    """Several sweeps. Several short runs equal one long run.

    Args:
        chain: a state and its key.
        target: the posterior.
        sweeps: how many to make. Each new number compiles anew.
        reference: (n,) the partition to report selection for. By default the chain's first assignments.

    Returns:
        The chain at its end, the draws stacked along a first axis of length `sweeps`, and the (H, P) mean
        selection. That is, for each cluster of `reference`, how often a member's current cluster selects each
        feature, which does not depend on how the chain labels its clusters.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from nebula_jax.core import Bernoulli, Ising, Observations, Prior, gibbs, vb
        >>> labels = jnp.arange(20) // 10
        >>> rows = Observations.complete(jnp.tile(labels[:, None], 8))
        >>> family = Bernoulli()
        >>> prior = Prior(concentration=1.0, ising=Ising.independent(jnp.ones(8)))
        >>> fitted = vb.compact(vb.fit([family], [rows], prior, jax.nn.one_hot(labels, 3)))
        >>> start_key, chain_key = jax.random.split(jax.random.key(0))
        >>> chain = gibbs.Chain(gibbs.init(start_key, fitted), chain_key)
        >>> target = gibbs.Target(fitted.families, (family.prepare(rows),), prior, points=rows.values)
        >>> chain, draws, selection = gibbs.run(chain, target, sweeps=5)
        >>> draws.assignments.shape, selection.shape
        ((5, 20), (3, 8))
    """
    return repeat(partial(advance, target=target), chain, sweeps, reference)


def repeat[AnyChain: Any, AnyDraw](
    step: Callable[[AnyChain], tuple[AnyChain, AnyDraw]], chain: AnyChain, sweeps: int, reference: jax.Array | None
) -> tuple[AnyChain, AnyDraw, jax.Array]:
    """`run`, for any step that holds a sweep.

    Args:
        step: from a chain to the next and a draw.
        chain: a pytree whose `state` is `Sites`.
        sweeps: how many steps to make.
        reference: as for `run`.

    Returns:
        The chain at its end, the stacked draws, and the (H, P) mean selection.
    """
    n_clusters = len(chain.state.selected)
    dtype = chain.state.selected.dtype
    if reference is None:
        reference = chain.state.assignments
    reference_members = jax.nn.one_hot(reference, n_clusters, dtype=dtype).T
    average_over_members = reference_members / jnp.maximum(reference_members.sum(1, keepdims=True), 1)

    def add_one(carry: tuple[AnyChain, jax.Array], _: None) -> tuple[tuple[AnyChain, jax.Array], AnyDraw]:
        chain, total = carry
        chain, draw = step(chain)
        members = jax.nn.one_hot(chain.state.assignments, n_clusters, dtype=dtype)
        with jax.default_matmul_precision("highest"):
            selection = average_over_members @ members @ chain.state.selected
        return (chain, total + selection), draw

    (chain, total), draws = jax.lax.scan(add_one, (chain, jnp.zeros_like(chain.state.selected)), length=sweeps)
    return chain, draws, total / sweeps
