"""Distances and neighbours among points in a few dimensions."""

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import kneighbors_graph

_DONORS = 1000
_NEIGHBOURS = 15


def borrow_from_neighbours(values: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Fill the zeros that stand for gaps from the nearest rows, so that no cluster forms around a gap."""
    donors = np.sort(np.argsort(-observed.sum(1), kind="stable")[: max(_DONORS, len(values) // 2)])
    donors = donors[:: -(-len(donors) // _DONORS)]
    given, has = values[donors], observed[donors]
    shared = observed @ has.T
    distances = (values**2 @ has.T + observed @ (given**2).T - 2 * values @ given.T + 4) / (shared + 1)
    count = min(_NEIGHBOURS, max(1, len(donors) // 8))
    near = (distances <= np.partition(distances, count, axis=1)[:, [count]]).astype(values.dtype)
    return np.where(observed > 0, values, near @ given / np.maximum(near @ has, 1))


def nearest_center(centers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(n,) which of the (k, d) centres is nearest to each point."""
    return np.argmin(points @ (-2 * centers.T) + (centers**2).sum(1), axis=1)


def nearest(points: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """(n,) which of the groups of rows has the nearest mean."""
    return nearest_center(np.array([points[group].mean(0) for group in groups]), points)


def principal_axes(points: np.ndarray, most: int) -> np.ndarray:
    """(d, k) at most so many of the points' principal axes, and none without variance."""
    _, lengths, axes = np.linalg.svd((points - points.mean(0)).astype(float), full_matrices=False)
    count = np.clip(np.count_nonzero(lengths > 1e-4 * lengths[0]), 1, most)
    return axes[:count].T.astype(points.dtype)


def principal_scores(points: np.ndarray, most: int) -> np.ndarray:
    """The centred points on their `principal_axes`."""
    return (points - points.mean(0)) @ principal_axes(points, most)


def noise_in_scores(variances: np.ndarray, aspect: float) -> np.ndarray:
    """How much of these principal variances is noise, where a feature's noise has variance one.

    With `aspect` features for each sample, a component leans toward the noise of the very samples that it was
    found in. Below the Marchenko-Pastur edge it is all noise (Benaych-Georges and Nadakuditi 2012).
    """
    aspect = max(aspect, 1e-6)
    excess = np.maximum(variances - 1 - aspect, 2 * aspect**0.5)
    signal = (excess + np.sqrt(np.maximum(excess**2 - 4 * aspect, 0))) / 2
    return np.minimum((1 + aspect / signal) ** 2, variances)


def residuals(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The points less their clusters' means."""
    members = np.eye(labels.max() + 1, dtype=points.dtype)[labels]
    return points - (members.T @ points / np.maximum(members.sum(0), 1)[:, None])[labels]


def directions(points: np.ndarray) -> np.ndarray:
    """The points at length one."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def neighbour_graph(points: np.ndarray, count: int) -> sparse.csr_array:
    """Links between each point and its nearest, which are at most a quarter of all."""
    links = sparse.csr_array(kneighbors_graph(points, int(np.clip(len(points) // 4, 1, count))))
    return links.maximum(links.T)


def spectral_coordinates(graph: sparse.csr_array, count: int) -> np.ndarray:
    """(n, count) leading eigenvectors of the normalised adjacency matrix."""
    n = graph.shape[0]
    scales = graph.sum(1) ** -0.5
    normalized = (graph.toarray() * scales * scales[:, None]).astype(np.float32)
    return linalg.eigh(normalized, subset_by_index=[max(n - count, 0), n - 1])[1][:, ::-1]


def link_shares(graph: sparse.csr_array, labels: np.ndarray) -> tuple[float, float]:
    """The share of links within clusters, and what chance would give. Modularity is their difference."""
    members = np.eye(labels.max() + 1)[labels]
    shares = members.T @ (graph @ members) / graph.sum()
    return float(np.trace(shares)), float(np.sum(shares.sum(0) ** 2))


def around_random_rows(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(n,) labels of at most `count` clusters, as a start that owes nothing to any fit."""
    centers = rng.choice(len(points), min(count, len(points)), replace=False)
    return nearest(points, list(centers[:, None])).astype(np.int32)
