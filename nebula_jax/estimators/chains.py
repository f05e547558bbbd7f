"""Run Gibbs chains side by side, and reduce them to summaries that label switching cannot spoil."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from joblib import cpu_count
from tqdm.auto import tqdm

from ctxnet.cohort.checkpoints import Checkpoints
from ctxnet.cohort.devices import JOBS, shard, stack, unstack
from nebula_jax.core import gibbs, vb
from nebula_jax.estimators.prediction import Snapshot
from nebula_jax.statistics import draws as summaries

_SWEEPS_AT_ONCE = 20
_SUMMARY_CHUNKS = 5
_run_stacked = jax.jit(jax.vmap(gibbs.run, (0, None, None, None)), static_argnums=2)


class Posterior(NamedTuple):
    """What is kept of the chains.

    Attributes:
        draws: (chains, draws, ...) arrays.
        labels, selection: the (n,) point partition, and its clusters' (K, P) selection probabilities.
    """

    draws: gibbs.Draw
    labels: np.ndarray
    selection: np.ndarray
    snapshots: list[Snapshot]

    def table(self, baseline: float) -> pd.DataFrame:
        """The label-free quantities, by chain and draw."""
        columns = {name: np.ravel(values) for name, values in self.draws._asdict().items() if np.ndim(values) == 2}
        index = pd.MultiIndex.from_product(map(range, self.draws.jumped.shape), names=["chain", "draw"])
        table = pd.DataFrame(columns, index)
        return table.assign(log_likelihood=table["log_likelihood"].astype(float) + baseline)


@dataclass(frozen=True)
class Sampler:
    """Chains on one target. The first `n_warmup` sweeps are dropped, and then every `thin`-th is kept."""

    target: gibbs.Target
    n_warmup: int
    n_draws: int
    thin: int
    checkpoints: Checkpoints
    mesh: jax.sharding.Mesh | None
    bar: tqdm

    def _advance(self, chains: gibbs.Chain, reference: np.ndarray) -> Any:
        """A chunk of sweeps of the stacked chains: a core each on a CPU, and otherwise vmapped."""
        self.bar.update()
        if self.mesh is not None or jax.default_backend() != "cpu":
            ends = _run_stacked(shard(chains, self.mesh, JOBS), self.target, _SWEEPS_AT_ONCE, reference)
            return jax.tree.map(lambda rows: np.asarray(rows)[: len(chains.key)], ends)
        x64 = jax.enable_x64.value  # a thread does not inherit it

        def run(chain: gibbs.Chain) -> Any:
            with jax.enable_x64(x64):
                return jax.device_get(gibbs.run(chain, self.target, _SWEEPS_AT_ONCE, reference))

        with ThreadPoolExecutor(cpu_count()) as pool:
            return stack(list(pool.map(run, unstack(chains))))

    def _draw(self, chains: gibbs.Chain, reference: np.ndarray) -> tuple[gibbs.Chain, gibbs.Draw]:
        sweeps = self.n_warmup + self.thin * np.arange(1, self.n_draws + 1) - 1
        self.bar.total = self.bar.n + sweeps[-1] // _SWEEPS_AT_ONCE + 1 + _SUMMARY_CHUNKS
        like = jax.eval_shape(gibbs.advance, unstack(chains)[0], self.target)[1]
        like = like._replace(assignments=like.assignments.update(dtype=np.int16))
        kept = jax.tree.map(lambda leaf: np.zeros((len(chains.key), self.n_draws, *leaf.shape), leaf.dtype), like)

        def advance(progress: tuple[gibbs.Chain, gibbs.Draw, Any]) -> tuple[gibbs.Chain, gibbs.Draw, Any]:
            chains, kept, done = progress
            chains, draws, _ = self._advance(chains, reference)
            due = (sweeps >= done) & (sweeps < done + _SWEEPS_AT_ONCE)
            for store, values in zip(kept, jax.device_get(draws)):
                store[:, due] = values[:, sweeps[due] - done]
            return chains, kept, done + _SWEEPS_AT_ONCE

        return self.checkpoints.run("chains", (chains, kept, 0), advance, lambda state: state[2] > sweeps[-1])[:2]

    def sample(self, chains: gibbs.Chain, n: int) -> Posterior:
        """Draw, pick the point partition of the first n rows, and go on a little to describe its clusters.

        Describing them only once they are known spares keeping features x clusters for every draw.
        """
        n_rows, n_clusters = chains.state.assignments.shape[1], chains.state.selected.shape[1]
        chains, draws = self._draw(chains, np.zeros(n_rows, np.int32))
        draws = draws._replace(assignments=draws.assignments[..., :n])
        labels = summaries.point_partition(np.reshape(draws.assignments, (-1, n)))
        reference, selections, snapshots = (
            np.pad(labels, (0, n_rows - n), constant_values=-1).astype(np.int32),
            [],
            [],
        )
        for _ in range(_SUMMARY_CHUNKS):
            chains, _, selection = self._advance(chains, reference)
            selections.append(np.mean(selection, axis=0))
            for state in unstack(chains.state):
                (counts,) = summaries.overlaps(state.assignments[None, :n], labels, n_clusters)
                snapshots.append(Snapshot.of(state, self.target.families, summaries.to_clusters(counts)))
        return Posterior(draws, labels, np.mean(selections, axis=0)[: labels.max() + 1].clip(0, 1), snapshots)


def first_chains(
    fitted: vb.State, count: int, disperse: Callable[[], np.ndarray] | None, rng: np.random.Generator
) -> gibbs.Chain:
    """Stacked chains that start from draws of a compacted VB fit, or from partitions that `disperse` makes."""
    keys = rng.integers(2**32, size=(count, 2, 2), dtype=np.uint32)
    start = partial(gibbs.init, fitted=fitted)
    return stack([gibbs.Chain(start(first, assignments=disperse and disperse()), rest) for first, rest in keys])
