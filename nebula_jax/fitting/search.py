"""The best partition of some points into any given number of clusters. Nothing in it is random."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from ctxnet.cohort.jobs.runner import on_cores
from ctxnet.cohort.statistics.scaling import renumber
from ctxnet.cohort.statistics.splits import spaced_rows
from nebula_jax.fitting.constants import Constants
from nebula_jax.statistics import geometry, mixtures

_LANDMARKS = 1500
_FEW_DIMENSIONS = 10
_WIDEST_AXIS = 1.5  # over the median one, in compactness, so that a strong continuum is not cut for its length
_SPLITS = 3
_FINALISTS = 4
_STRAYS_TRIED = 200


class Search:
    """Different starts see different clusters. A mixture refines each, and its likelihood picks one.

    That mixture is the model's, with the features integrated out and one covariance for all clusters.

    Args:
        points: (n, d) on their principal axes.
        most_clusters: the highest level that will be asked for.
        min_size: of a cluster.
        n_landmarks: trees and graphs need all pairs of samples, and so use only so many.
    """

    def __init__(
        self,
        points: np.ndarray,
        most_clusters: int,
        min_size: int,
        constants: Constants,
        n_landmarks: int = _LANDMARKS,
    ) -> None:
        self.points = points - points.mean(0)
        self.most_clusters = most_clusters
        self.min_size = min_size
        self.constants = constants
        self.landmarks = spaced_rows(len(points), n_landmarks)

    @cached_property
    def _spectral(self) -> np.ndarray:
        graph = geometry.neighbour_graph(self.points[self.landmarks], self.constants.neighbours)
        return geometry.spectral_coordinates(graph, self.most_clusters)

    @cached_property
    def _trees(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The points in several geometries, each with Ward's tree of the landmarks.

        Strong factors can hide clusters unless whitened. Most of many dimensions are noise, which is not blown up.
        """
        deviations = self.points.std(0) + 1e-12
        floor = 2 * np.median(deviations) if len(deviations) > _FEW_DIMENSIONS else 0
        views = {
            "plain": self.points,
            "directions": geometry.directions(self.points),
            "whitened": self.points / np.maximum(deviations, floor),
        }
        used = [view for name, view in views.items() if name in self.constants.starts]
        return [(view, linkage(view[self.landmarks], "ward")) for view in used]

    def _from_landmarks(self, view: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Labels for all points. Those of the landmarks stand, and the rest join the nearest cluster."""
        labels = renumber(labels)
        extended = geometry.nearest(view, [self.landmarks[labels == label] for label in range(labels.max() + 1)])
        extended[self.landmarks] = labels
        return extended

    def _own_starts(self, k: int) -> Iterator[np.ndarray]:
        for view, tree in self._trees:
            cut = self._from_landmarks(view, fcluster(tree, k, "maxclust"))
            yield from (cut, mixtures.k_means(view, cut))
        if "spectral" in self.constants.starts:
            view = geometry.directions(self._spectral[:, :k])
            cut = renumber(fcluster(linkage(view, "ward"), k, "maxclust"))
            yield self._from_landmarks(self.points, mixtures.k_means(view, cut))

    def _splits(self, coarser: np.ndarray) -> Iterator[np.ndarray]:
        """The level above, with one of the clusters whose longest axis holds most variance cut across it."""
        clusters = [np.flatnonzero(coarser == label) for label in range(coarser.max() + 1)]
        along = [geometry.principal_scores(self.points[rows], 1)[:, 0] for rows in clusters]
        for label in np.argsort([-np.sum(scores**2) for scores in along])[:_SPLITS]:
            split = coarser.copy()
            split[clusters[label][along[label] > 0]] = len(clusters)
            yield mixtures.k_means(self.points, split)

    def _with_strays(self, coarser: np.ndarray) -> np.ndarray:
        """The level above, and a cluster around the stray that most others would join, for rare types."""
        own = np.sum(geometry.residuals(self.points, coarser) ** 2, axis=1)
        strays = np.argsort(-own)[:_STRAYS_TRIED]
        gains = np.maximum(own[strays] - cdist(self.points[strays], self.points[strays], "sqeuclidean"), 0)
        seed = np.argmax(gains.sum(1) - gains.max(1))
        split = coarser.copy()
        split[strays[gains[seed] > 0]] = coarser.max() + 1
        return split

    def _halved(self, coarser: np.ndarray) -> np.ndarray:
        """The largest cluster in halves, which is the last resort."""
        rows = np.flatnonzero(coarser == 0)
        order = np.argsort(geometry.principal_scores(self.points[rows], 1)[:, 0], kind="stable")
        halved = coarser.copy()
        halved[rows[order[: len(rows) // 2]]] = coarser.max() + 1
        return halved

    def _refined(self, starts: np.ndarray, k: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The mixture's (m, n) labels from these starts, and their scores.

        Its likelihood barely tells one cut of overlapping clusters from another, so that of round ones has a say.
        """
        constants = self.constants
        shape = k, steps, constants.tail_degrees, constants.roundness
        if len(self.points) > len(self.landmarks):
            each = on_cores(lambda start: mixtures.student_mixture(self.points, start[None], *shape), list(starts))
            refined, likelihoods = map(np.concatenate, zip(*each))
        else:
            refined, likelihoods = mixtures.student_mixture(self.points, starts, *shape)
        deviations = self.points.std(0) + 1e-12
        capped = self.points / np.maximum(deviations, _WIDEST_AXIS * np.median(deviations))
        within = np.array([np.sum(geometry.residuals(capped, labels) ** 2, dtype=float) for labels in refined])
        return refined, likelihoods - constants.compactness * capped.size / 2 * np.log(within + 1e-30)

    def finer(self, coarser: np.ndarray, hint: np.ndarray | None = None) -> np.ndarray:
        """The (n,) labels with one cluster more than `coarser`, largest first. `hint` is one more start."""
        k = coarser.max() + 2
        constants = self.constants
        starts = [*self._own_starts(k), *([] if hint is None else [hint])]
        if "splits" in constants.starts:
            starts += [*self._splits(coarser), self._with_strays(coarser)]
        distinct = np.array(list({labels.tobytes(): labels for labels in map(renumber, starts)}.values()))
        if len(self.points) > len(self.landmarks):  # so many samples tell the promising starts at once
            distinct = distinct[np.argsort(-self._refined(distinct, k, 2)[1], kind="stable")[:_FINALISTS]]
        refined, scores = self._refined(distinct, k, constants.mixture_steps)
        order = np.argsort(-scores, kind="stable")
        candidates = [*refined[order], *distinct[order], self._halved(coarser)]
        smallest = np.array([np.bincount(labels, minlength=k).min() for labels in candidates])
        return renumber(candidates[np.minimum(smallest, self.min_size).argmax()])

    def among(self, rows: np.ndarray, most_clusters: int, n_landmarks: int = _LANDMARKS) -> Search:
        """The same search, in some of the points."""
        min_size = max(1, self.min_size * 3 // 4)
        return Search(
            geometry.principal_scores(self.points[rows], self.points.shape[1]),
            most_clusters,
            min_size,
            self.constants,
            n_landmarks,
        )
