"""Where Gibbs chains start: in VB's answer, or far from it and from each other."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from ctxnet.cohort.jobs.devices import pad_rows
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.programs import Program
from nebula_jax.core import Family, gibbs, vb
from nebula_jax.core.narrowing import narrow
from nebula_jax.fitting.problem import Problem
from nebula_jax.fitting.settings import Settings, searches
from nebula_jax.statistics.geometry import around_random_rows

_init = Program(gibbs.init)
_narrow = Program(narrow)


def _narrowed(
    problem: Problem,
    target: gibbs.Target,
    n_clusters: int,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
) -> list[gibbs.Sites]:
    """For each chain, where a warm-up leads from a random partition into twice too many clusters."""
    roomy = replace(problem, max_clusters=2 * n_clusters + 2)
    chains = []
    for start_key, chain_key in draw_keys(settings, rng):
        labels = around_random_rows(np.asarray(target.points)[: problem.n], roomy.max_clusters, rng)
        first = vb.compact(jax.device_get(roomy.advance(roomy.start(labels), 1)))
        chains.append(gibbs.Chain(_init(start_key, first), chain_key))
    return execution.runner.map(_narrow, chains, target, n_clusters, settings.n_warmup)


def _continued(state: gibbs.Sites, earlier: gibbs.Sites, families: tuple[Family, ...]) -> gibbs.Sites:
    """With the assignments and the per-sample sites of a state that had room for more clusters."""
    variables = tuple(
        own | {name: theirs[name] for name in family.local_sites if name in theirs}
        for family, own, theirs in zip(families, state.variables, earlier.variables)
    )
    return state._replace(assignments=earlier.assignments, variables=variables)


def draw_keys(settings: Settings, rng: np.random.Generator) -> jax.Array:
    """Two for each chain."""
    return jnp.asarray(rng.integers(2**32, size=(settings.n_chains, 2, 2), dtype=np.uint32))


def first_states(
    problem: Problem,
    target: gibbs.Target,
    fitted: vb.State,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
) -> list[gibbs.Sites]:
    n_clusters = len(fitted.selection[0])
    states = [_init(key, fitted) for key, _ in draw_keys(settings, rng)]
    if settings.chain_start == "vb":
        return states
    if searches(settings):
        narrowed = _narrowed(problem, target, n_clusters, settings, rng, execution)
        return [_continued(*both, target.families) for both in zip(states, narrowed)]
    points = np.asarray(target.points)
    partitions = (around_random_rows(points[: problem.n], int(rng.integers(n_clusters)) + 1, rng) for _ in states)
    return [
        state._replace(assignments=jnp.asarray(pad_rows(labels, len(points))))
        for state, labels in zip(states, partitions)
    ]
