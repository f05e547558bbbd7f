"""Run Gibbs chains side by side, and reduce them to summaries that label switching cannot spoil."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.devices import pad_rows, stack, unstack
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.programs import program
from nebula_jax.core import Prior, gibbs, vb
from nebula_jax.core.families.factor_held import held
from nebula_jax.core.kernel import KernelState, NebulaGibbs
from nebula_jax.fitting.chain_starts import draw_keys, first_states
from nebula_jax.fitting.padding import NEVER_SELECTED
from nebula_jax.fitting.prediction import Snapshot
from nebula_jax.fitting.problem import Problem
from nebula_jax.fitting.settings import Settings, searches
from nebula_jax.statistics import draws as summaries

_SWEEPS_AT_ONCE = 20
_SUMMARY_CHUNKS = 5
_LABEL_FREE = (*gibbs.Draw._fields[1:], "nodes_log_density", "diverging")
Draws = dict[str, np.ndarray]
AnyChain = gibbs.Chain | KernelState


class Nodes(NamedTuple):
    """A user's NumPyro model of (assignments, n_clusters, outcomes), and those outcomes as (n,) columns."""

    model: Callable[..., object]
    outcomes: dict[str, np.ndarray]


class SearchedLevel(NamedTuple):
    """VB's (n,) labels at the level that chains are given, and the least size of a cluster."""

    labels: np.ndarray
    min_size: int

    def upheld(self, labels: np.ndarray) -> np.ndarray:
        """A point partition, unless it has too few clusters of that size. Then VB's stands."""
        sizes = np.bincount(self.labels)
        large_enough = np.bincount(labels) >= min(self.min_size, int(sizes.min()))
        return labels if large_enough.sum() >= len(sizes) else self.labels


class Posterior(NamedTuple):
    """What is kept of the chains.

    Attributes:
        draws: (chains, draws, ...) arrays by name.
        labels: the (n,) point partition.
        selection: its clusters' (K, P) selection probabilities.
        snapshots: a few draws of what samples share, for prediction.
    """

    draws: Draws
    labels: np.ndarray
    selection: np.ndarray
    snapshots: list[Snapshot]

    def table(self, baseline: float) -> pd.DataFrame:
        """The label-free quantities, by chain and draw."""
        columns = {name: np.ravel(self.draws[name]) for name in _LABEL_FREE if name in self.draws}
        index = pd.MultiIndex.from_product(map(range, self.draws["jumped"].shape), names=["chain", "draw"])
        table = pd.DataFrame(columns, index)
        return table.assign(log_likelihood=table["log_likelihood"].astype(float) + baseline)

    def sites(self) -> Draws:
        """Those of any further nodes."""
        return {name: own for name, own in self.draws.items() if name not in ("assignments", *_LABEL_FREE)}


def _alone(chain: gibbs.Chain, target: gibbs.Target) -> tuple[gibbs.Chain, dict]:
    chain, draw = gibbs.advance(chain, target)
    return chain, draw._asdict()


def _with_nodes(kernel: NebulaGibbs, chain: KernelState, arguments: tuple) -> tuple[KernelState, dict]:
    chain = kernel.sample(chain, arguments, {})
    return chain, chain.draw


@program()
def _sweeps(chain: AnyChain, step: Partial, reference: jax.Array) -> tuple[AnyChain, dict, jax.Array]:
    return gibbs.repeat(step, chain, _SWEEPS_AT_ONCE, reference)


@dataclass(frozen=True)
class Sampler:
    """Chains that `step` moves. The first `n_warmup` sweeps are dropped, and then every `thin`-th is kept."""

    target: gibbs.Target
    step: Partial
    n_warmup: int
    n_draws: int
    thin: int
    execution: Execution

    def _advance(self, chains: AnyChain, reference: np.ndarray) -> tuple[AnyChain, Draws, np.ndarray]:
        """A chunk of sweeps of the stacked chains."""
        self.execution.bar.update()
        return stack(self.execution.runner.map(_sweeps, unstack(chains), self.step, reference))

    def _draw(self, chains: AnyChain, reference: np.ndarray) -> tuple[AnyChain, Draws]:
        sweeps = self.n_warmup + self.thin * np.arange(1, self.n_draws + 1) - 1
        bar = self.execution.bar
        bar.total = bar.n + sweeps[-1] // _SWEEPS_AT_ONCE + 1 + _SUMMARY_CHUNKS
        like = jax.eval_shape(_sweeps, unstack(chains)[0], self.step, reference)[1]
        like["assignments"] = like["assignments"].update(dtype=np.int16)
        leading = len(chains.state.assignments), self.n_draws
        kept = {name: np.zeros(leading + leaf.shape[1:], leaf.dtype) for name, leaf in like.items()}

        def advance(progress: tuple[AnyChain, Draws, int]) -> tuple[AnyChain, Draws, int]:
            chains, kept, done = progress
            chains, draws, _ = self._advance(chains, reference)
            due = (sweeps >= done) & (sweeps < done + _SWEEPS_AT_ONCE)
            for name, values in draws.items():
                kept[name][:, due] = values[:, sweeps[due] - done]
            return chains, kept, done + _SWEEPS_AT_ONCE

        chains, kept, _ = self.execution.checkpoints.run(
            "chains",
            (chains, kept, 0),
            advance,
            finished=lambda progress: progress[2] > sweeps[-1],
            premise=(self.target.families, self.target.prior),
        )
        return chains, kept

    def sample(self, chains: AnyChain, n: int, level: SearchedLevel | None) -> Posterior:
        """Draw, pick the point partition of the first n rows, and go on a little to describe its clusters.

        Describing them only once they are known spares keeping features x clusters for every draw.
        """
        n_rows = chains.state.assignments.shape[1]
        n_clusters = chains.state.selected.shape[1]
        chains, draws = self._draw(chains, np.zeros(n_rows, np.int32))
        draws["assignments"] = draws["assignments"][..., :n]
        labels = summaries.point_partition(np.reshape(draws["assignments"], (-1, n)))
        labels = labels if level is None else level.upheld(labels)
        reference = np.pad(labels, (0, n_rows - n), constant_values=-1).astype(np.int32)
        selections = []
        snapshots = []
        for _ in range(_SUMMARY_CHUNKS):
            chains, _, selection = self._advance(chains, reference)
            selections.append(np.mean(selection, axis=0))
            for state in unstack(chains.state):
                (counts,) = summaries.overlaps(state.assignments[None, :n], labels, n_clusters)
                snapshots.append(Snapshot.of(state, self.target.families, summaries.to_clusters(counts)))
        selection_probs = np.mean(selections, axis=0)[: labels.max() + 1].clip(0, 1)
        return Posterior(draws, labels, selection_probs, snapshots)


def _conditioned(target: gibbs.Target, fitted: vb.State) -> gibbs.Target:
    """Given VB's loadings and covariance, and given no shift beyond the factors where VB found none.

    Real features correlate beyond any number of factors, and free shifts would make clusters of that.
    """
    unshifted = np.concatenate(
        [
            (np.max(selection, axis=0) < 0.5) & family.has_factors
            for family, selection in zip(fitted.families, fitted.selection)
        ]
    )
    concentration, ising = target.prior
    ising = ising._replace(sparsity=jnp.where(unshifted, NEVER_SELECTED, ising.sparsity))
    families = tuple(map(held, fitted.families, fitted.posteriors))
    return target._replace(families=families, prior=Prior(concentration, ising))


def sample_posterior(
    problem: Problem,
    points: np.ndarray,
    fitted: vb.State,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
    nodes: Nodes | None,
    level: SearchedLevel | None,
) -> Posterior:
    """Run chains from draws of a compacted VB fit, or from random partitions of the (n, d) `points`."""
    padded = jnp.asarray(pad_rows(points.astype(settings.dtype), len(fitted.responsibilities)))
    if nodes is not None and len(padded) > problem.n:
        raise InputError("With nodes, the samples must divide evenly over the mesh. Spread only its jobs.")
    target = gibbs.Target(fitted.families, problem.data, problem.prior, padded)
    target = jax.device_put(_conditioned(target, fitted) if searches(settings) else target)
    starts = list(zip(first_states(problem, target, fitted, settings, rng, execution), draw_keys(settings, rng)))
    chains: list[AnyChain]
    if nodes is None:
        chains = [gibbs.Chain(state, key) for state, (key, _) in starts]
        step = Partial(_alone, target=target)
    else:
        n_clusters = len(fitted.selection[0])
        kernel = NebulaGibbs(fitted, lambda assignments, outcomes: nodes.model(assignments, n_clusters, outcomes))
        arguments = target, jax.device_put(nodes.outcomes)
        chains = [
            kernel.init(key, settings.n_warmup, state.assignments, arguments, {})._replace(state=state)
            for state, (key, _) in starts
        ]
        step = Partial(partial(_with_nodes, kernel), arguments=arguments)
    sampler = Sampler(target, step, settings.n_warmup, settings.n_draws, settings.thin, execution)
    return sampler.sample(stack(chains), problem.n, level)
