"""What each level's partition is worth, and which level is best by that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ctxnet.cohort.statistics.splits import spaced_rows
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.search import Search
from nebula_jax.statistics import geometry
from nebula_jax.statistics.mixtures import round_covariance
from nebula_jax.statistics.valleys import Pair, Valley

_LINKED_ROWS = 3000


class Rung(NamedTuple):
    """One level.

    Attributes:
        labels: (n,) its partition.
        within, expected: the share of each neighbourhood that is in one cluster, and what chance would give.
        near_modularity: the difference of those, for near neighbours.
        valley: the shallowest and the narrowest between any two of its clusters.
    """

    labels: np.ndarray
    within: float
    expected: float
    near_modularity: float
    valley: Valley


def pairs(points: np.ndarray, labels: np.ndarray, constants: Constants) -> Callable[[int, int], Pair]:
    """A function that gives any two of the clusters."""
    points = points.astype(float)
    residuals = geometry.residuals(points, labels)
    typical = round_covariance(residuals.T @ residuals, len(points), constants.roundness)

    def pair(first: int, second: int) -> Pair:
        rows = (labels == first) | (labels == second)
        return Pair(points[rows], labels[rows] == second, typical)

    return pair


def _weakest_valley(points: np.ndarray, labels: np.ndarray, constants: Constants) -> Valley:
    pair = pairs(points, labels, constants)
    depths, separations = zip(*(pair(*both).valley() for both in combinations(range(labels.max() + 1), 2)))
    return Valley(max(depths), min(separations))


@dataclass(frozen=True)
class Rungs:
    """The levels 1, 2, ... of one search, which are found as they are asked for."""

    search: Search
    _partitions: list[np.ndarray] = field(default_factory=list)
    found: list[Rung] = field(default_factory=list)

    @cached_property
    def _links(self) -> tuple[np.ndarray, sparse.csr_array, sparse.csr_array]:
        """Some rows, and their graphs of near neighbours and of neighbourhoods."""
        points, constants = self.search.points, self.search.constants
        rows = spaced_rows(len(points), _LINKED_ROWS)
        wide = max(constants.neighbours, int(constants.neighbour_share * len(rows)))
        near, neighbourhoods = (
            geometry.neighbour_graph(points[rows], count) for count in (constants.neighbours, wide)
        )
        return rows, near, neighbourhoods

    def partition(self, k: int) -> np.ndarray:
        """The (n,) labels of k clusters."""
        if not self._partitions:
            self._partitions.append(np.zeros(len(self.search.points), int))
        while len(self._partitions) < k:
            self._partitions.append(self.search.finer(self._partitions[-1]))
        return self._partitions[k - 1]

    def _rung(self, labels: np.ndarray) -> Rung:
        if not labels.any():
            return Rung(labels, 1, 1, 0, Valley(1, 0))
        rows, near, neighbourhoods = self._links
        within, expected = geometry.link_shares(neighbourhoods, labels[rows])
        near_modularity = np.subtract(*geometry.link_shares(near, labels[rows]))
        valley = _weakest_valley(self.search.points, labels, self.search.constants)
        return Rung(labels, within, expected, near_modularity, valley)

    def extend(self, k: int) -> None:
        """Let `found` reach level k."""
        for level in range(len(self.found) + 1, k + 1):
            self.found.append(self._rung(self.partition(level)))

    def usable(self) -> dict[int, Rung]:
        """The levels above one that have no cluster too small."""
        numbered = enumerate(self.found[1:], start=2)
        return {k: rung for k, rung in numbered if np.bincount(rung.labels).min() >= self.search.min_size}

    def finest_apart(self, least: float) -> int:
        """The highest level at which every two clusters are so many standard deviations apart, or 1."""
        return max((k for k, rung in self.usable().items() if rung.valley.separation > least), default=1)

    def best(self, concentration: float) -> int:
        """By modularity and valleys, among the levels that join no clusters that are far apart."""
        constants = self.search.constants
        coarsest = self.finest_apart(constants.wide_separation)
        rungs = {k: rung for k, rung in self.usable().items() if k >= coarsest}
        if not rungs:
            return 1
        scores = {
            k: rung.within - concentration * rung.expected - constants.overlap_cost * min(rung.valley.depth, 1)
            for k, rung in rungs.items()
        }
        best = max(scores, key=scores.__getitem__)
        if rungs[best].valley.depth <= constants.shallow_valley:
            return best
        enough = rungs[best].near_modularity - constants.modularity_slack * abs(rungs[best].near_modularity)
        # A cluster smaller than a sample's neighbours costs no modularity, whatever it is.
        judged = (k for k, rung in rungs.items() if np.bincount(rung.labels).min() > constants.neighbours)
        return max([best, *(k for k in judged if rungs[k].near_modularity >= enough)])
