"""The ladder of partitions from one cluster to many, and the choice of a rung."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from nebula_jax.fitting.embedding import Embedding, View
from nebula_jax.fitting.resamples import Resamples
from nebula_jax.fitting.rungs import Rung, Rungs, pairs
from nebula_jax.fitting.search import Search

_PAIR_LANDMARKS = 300  # enough to start the search for two clusters
_PATIENCE = 5  # levels beyond the best, after which the ladder ends


@dataclass(frozen=True)
class Ladder:
    """The levels 1, 2, ... of one embedding."""

    embedding: Embedding
    own: Rungs

    @classmethod
    def climb(
        cls, embedding: Embedding, search: Search, at_least: int, concentration: float, tick: Callable[[], object]
    ) -> Ladder:
        """Add levels until `at_least` are there and several in a row have not been the best."""
        own = Rungs(search)
        while len(own.found) < min(search.most_clusters, max(at_least, own.best(concentration) + _PATIENCE)):
            own.extend(len(own.found) + 1)
            tick()
        return cls(embedding, own)

    @property
    def search(self) -> Search:
        return self.own.search

    @property
    def rungs(self) -> list[Rung]:
        return self.own.found

    @cached_property
    def resamples(self) -> Resamples:
        return Resamples.of(self.embedding, self.search, [rung.labels for rung in self.rungs])

    def _sure(self, best: int, concentration: float) -> int:
        """The level itself or, if it is in doubt, the one up to it that places most samples beyond chance.

        Modularity rewards cutting noise, as long as neighbours stay together.
        """
        confidence = self.resamples.confidence
        least = self.search.constants.least_confidence
        if confidence(self.rungs[best - 1].labels) >= least + (1 - least) / best:
            return best
        gains = {
            k: confidence(rung.labels) - concentration / k for k, rung in self.own.usable().items() if k <= best
        }
        return max(gains, key=gains.__getitem__)

    @property
    def has_groups(self) -> bool:
        """Whether the samples are more than one Gaussian."""
        return self.embedding.has_clumps or self.own.finest_apart(self.search.constants.plain_separation) > 1

    def choice(self, concentration: float) -> int:
        """The number of clusters. Independent features, and samples that look like one Gaussian, are not cut."""
        if not (self.embedding.has_dependence and self.has_groups):
            return 1
        return self._sure(self.own.best(concentration), concentration)

    def describe(self, partitions: list[np.ndarray], rng: np.random.Generator) -> pd.DataFrame:
        """A row for each of these partitions, which are the first rungs' after VB."""
        levels = pd.RangeIndex(1, len(partitions) + 1, name="n_clusters")
        table = pd.DataFrame(
            {
                "modularity": [rung.within - rung.expected for rung in self.rungs[: len(levels)]],
                "stability": list(map(self.resamples.agreement, partitions)),
                "smallest": [np.bincount(labels).min() for labels in partitions],
            },
            levels,
        )
        return table.join(pd.DataFrame([self._split(*pair, rng) for pair in pairwise(partitions)], levels[1:]))

    def _split(self, coarser: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> dict[str, object]:
        """The two clusters whose samples were most often together one level above."""
        constants = self.search.constants
        origins = pd.crosstab(coarser, labels, normalize="columns").to_numpy()
        together = np.triu(origins.T @ origins + 1, 1)
        first, second = map(int, np.unravel_index(together.argmax(), together.shape))
        pair = pairs(self.embedding.points, labels, constants)(first, second)
        rows = np.flatnonzero(np.isin(labels, (first, second)))
        separation = pair.valley().separation
        is_plain = separation > constants.plain_separation

        def divide(kept: np.ndarray) -> np.ndarray:
            hint = pair.in_second[kept].astype(int) if is_plain else None
            return self.search.among(rows[kept], 2, _PAIR_LANDMARKS).finer(np.zeros(len(kept), int), hint) == 1

        p_value = pair.p_value(divide, rng)
        kind = "discrete" if is_plain or p_value < constants.significance else "continuum"
        supports = {
            f"support_{name}": self._support(view, labels, first, second)
            for name, view in self.embedding.views.items()
        }
        return {
            "first": first,
            "second": second,
            "kind": kind,
            "separation": separation,
            "p_value": p_value,
        } | supports

    def _support(self, view: View, labels: np.ndarray, first: int, second: int) -> float:
        """How well one modality alone tells two clusters apart: from 0 for chance to 1 for no mistake."""
        labels = labels[view.present]
        if min(np.count_nonzero(labels == first), np.count_nonzero(labels == second)) < 2:
            return np.nan
        pair = pairs(view.scores[view.present], labels, self.search.constants)(first, second)
        in_second = pair.positions() > 0.5
        return max(0.0, in_second[pair.in_second].mean() - in_second[~pair.in_second].mean())
