"""The search, repeated on subsamples of the points: which clusters come back, and how sure each sample's is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from ctxnet.cohort.jobs.runner import on_cores
from nebula_jax.fitting.embedding import Embedding
from nebula_jax.fitting.rungs import Rungs
from nebula_jax.fitting.search import Search
from nebula_jax.statistics.draws import best_jaccard, overlaps
from nebula_jax.statistics.memberships import above_noise, bagged_memberships

_SUBSAMPLE = 0.8
_JUDGED_ROWS = 1000
_ROWS_FOR_THREADS = 400  # with fewer, most of the time is Python's own
_ROWS_PER_CLUSTER = 20  # are judged in any case, so that a rare type is not called fragile for want of them
_LEAST_AGREEMENT = 0.35  # subsamples' cuts of one Gaussian agree by a little less


class Verdict(NamedTuple):
    """On a partition into k clusters.

    Attributes:
        memberships: (r, k) chances that the judged rows truly belong to each cluster.
        recovery: (k,) each cluster's mean Jaccard index with the most similar one of a subsample.
    """

    memberships: np.ndarray
    recovery: np.ndarray


def _joined(labels: np.ndarray, coarser: np.ndarray, k: int) -> np.ndarray:
    """(k, k) rows that spread each cluster over those that a `coarser` partition joins it with, by their sizes."""
    (shared,) = overlaps(labels[None], coarser, k)
    homes = shared.argmax(1)
    sizes = (homes[:, None] == homes) * (shared.sum(1) + 1)
    return sizes / sizes.sum(1, keepdims=True)


def _judged_rows(partitions: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(partitions[0]))
    judged = np.arange(len(order)) < _JUDGED_ROWS
    for labels in partitions:
        judged |= pd.Series(labels).groupby(labels[order]).cumcount().to_numpy() < _ROWS_PER_CLUSTER
    return np.sort(order[judged])


@dataclass(frozen=True)
class Resamples:
    """The subsamples are always the same, so that no seed changes a probability.

    Attributes:
        rows: the r samples that are judged, which are all of a small cohort.
        signal: their (r, d) points, from `above_noise`.
        kept: (m, r) which of them each subsample has.
        searches: the levels of each subsample.
    """

    rows: np.ndarray
    signal: np.ndarray
    kept: np.ndarray
    searches: list[Rungs]
    _known: dict[bytes, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, embedding: Embedding, search: Search, partitions: list[np.ndarray]) -> Resamples:
        """For the levels of these partitions."""
        rng = np.random.default_rng(0)
        rows = _judged_rows(partitions, rng)
        fewest, most = search.constants.resamples
        count = np.clip(fewest * _JUDGED_ROWS // len(rows), fewest, most)
        size = max(len(partitions), round(_SUBSAMPLE * len(rows)))
        kept = np.array([rng.permutation(len(rows)) < size for _ in range(count)])
        searches = [Rungs(search.among(rows[own], len(partitions))) for own in kept]
        return cls(rows, above_noise(embedding.points, embedding.noise)[rows], kept, searches)

    def _side_by_side[Result](self, work: Callable[[Rungs], Result]) -> list[Result]:
        if len(self.rows) < _ROWS_FOR_THREADS:
            return list(map(work, self.searches))
        return on_cores(work, self.searches)

    def levels(self, highest: int, concentration: float) -> list[int]:
        """The best level of each subsample, up to the `highest`."""
        self._side_by_side(lambda own: own.extend(highest))
        return [own.best(concentration) for own in self.searches]

    def _pairs(self, labels: np.ndarray, levels: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each subsample, its rows' labels in a partition of all samples, and in its own at its level."""
        return [
            (labels[self.rows][kept], own.partition(k)) for own, kept, k in zip(self.searches, self.kept, levels)
        ]

    def agreement(self, labels: np.ndarray) -> float:
        """The mean adjusted Rand index of a partition with the subsamples' of as many clusters."""
        pairs = self._pairs(labels, [labels.max() + 1] * len(self.searches))
        return float(np.mean([adjusted_rand_score(*pair) for pair in pairs]))

    def _memberships(self, labels: np.ndarray) -> np.ndarray:
        """(m, r, k) from a chain on each subsample.

        The chains know only the directions above noise. If the searches disagree, the truth may lie in none.
        """
        if (key := labels.tobytes()) not in self._known:
            k = labels.max() + 1
            starts = np.full(self.kept.shape, -1)
            starts[self.kept] = np.concatenate(self._side_by_side(lambda own: own.partition(k)))
            sampled = bagged_memberships(self.signal, labels[self.rows], starts, k, np.random.default_rng(0))
            trust = np.clip(self.agreement(labels) / _LEAST_AGREEMENT, 0, 1)
            self._known[key] = trust * sampled + (1 - trust) / k
        return self._known[key]

    def confidence(self, labels: np.ndarray) -> float:
        """The share of samples that a partition is expected to place rightly, given its number of clusters."""
        return float(np.take_along_axis(self._memberships(labels).mean(0), labels[self.rows, None], 1).mean())

    def verdict(self, labels: np.ndarray, levels: list[int] | None = None) -> Verdict:
        """Given the number of clusters, or else allowing for the subsamples whose own `levels` are coarser."""
        k = labels.max() + 1
        levels = [min(k, level) for level in levels or [k] * len(self.searches)]
        pairs = self._pairs(labels, levels)
        joins = [_joined(*pair, k) if level < k else np.eye(k) for pair, level in zip(pairs, levels)]
        matches = pd.DataFrame([best_jaccard(*pair) for pair in pairs])
        recovery = matches.mean().reindex(range(k), fill_value=0).to_numpy()
        return Verdict(np.mean(self._memberships(labels) @ joins, axis=0), recovery)
