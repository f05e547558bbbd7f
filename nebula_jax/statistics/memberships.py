"""How sure a partition of points is: the posterior of a small mixture, sampled on resamples of them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from nebula_jax.statistics.mixtures import members_of, squared_distances, student_probs

_LEAST_VARIANCE = 1.15  # over that of noise, for a direction to count
_SWEEPS = 96
_SWEEPS_PER_COVARIANCE = 4
_SWEEPS_PER_DRAW = 4
_TAIL_DEGREES = 10
_DIAGONAL_SAMPLES = 2  # for each dimension: the worth of the prior that the covariance is diagonal
# A Dirichlet prior on the shares. A weak one would explain an even cloud as one cluster and some empty ones.
_SHARE_SAMPLES = 20


def above_noise(points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Centred (n, d) points in units of their (d, d) noise, along the directions that have more than noise."""
    lower = np.linalg.cholesky(noise + (1e-6 * np.trace(noise) + 1e-30) * np.eye(len(noise)))
    whitened = points @ np.linalg.inv(lower).T
    variances, axes = np.linalg.eigh(whitened.T @ whitened / len(points))
    return (whitened @ axes[:, variances > _LEAST_VARIANCE]).astype(np.float32)


def _covariance_axes(residuals: np.ndarray, weights: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The (m, d, d) axes and (m, 1, d) scales of the clusters, which are no narrower than the noise."""
    d = residuals.shape[-1]
    scatter = (residuals.mT * weights[:, None]) @ residuals
    prior_count = _DIAGONAL_SAMPLES * d
    variances, axes = np.linalg.eigh(scatter * (1 + prior_count / n * np.eye(d, dtype=scatter.dtype)))
    return axes, np.sqrt(np.maximum(variances / (n + prior_count), 1 - 2 / _TAIL_DEGREES))[:, None]


def _draws(
    points: np.ndarray, starts: np.ndarray, k: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each sweep's (m, k, n) probabilities and (m, n) labels, for Student-t clusters with one covariance."""
    n, d = points.shape
    m = len(starts)
    learns = starts >= 0
    labels = starts
    weights = learns.astype(np.float32)
    for sweep in range(_SWEEPS):
        members = members_of(labels, k) * learns[:, None]
        weighted = members * weights[:, None]
        totals = weighted.sum(2, keepdims=True)
        means = weighted @ points / np.maximum(totals, 1e-6)
        if not sweep % _SWEEPS_PER_COVARIANCE:
            axes, scales = _covariance_axes(points - members.mT @ means, weights, int(learns[0].sum()))
            whitened = points @ (axes / scales)
        errors = rng.standard_normal((m, k, d), np.float32) / np.sqrt(np.maximum(totals, 1))
        distances = squared_distances(means @ axes / scales + errors, whitened)

        shares = rng.standard_gamma(_SHARE_SAMPLES + members.sum(2, keepdims=True), dtype=np.float32)
        probs, _ = student_probs(distances, shares, _TAIL_DEGREES, d)
        labels = np.sum(probs[:, :-1].cumsum(1) < rng.random((m, 1, n), np.float32), axis=1)
        own = np.take_along_axis(distances, labels[:, None], 1)[:, 0]
        weights = (_TAIL_DEGREES + d) / (_TAIL_DEGREES + own) * learns
        yield probs, labels


def bagged_memberships(
    points: np.ndarray, labels: np.ndarray, starts: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """The chance that each point truly belongs to each cluster of a partition.

    A chain runs on each resample (Huggins and Miller 2023), and each draw's clusters are paired with the
    partition's. Without any direction above noise, all clusters are as likely.

    Args:
        points: (n, d) from `above_noise`.
        labels: (n,) the partition.
        starts: (m, n) first labels of the chains, with -1 for the points that a resample leaves out.
        k: how many clusters.
        rng: for the chains.

    Returns:
        (m, n, k) each chain's probabilities.
    """
    if k == 1 or not points.shape[1]:
        return np.full((*starts.shape, k), 1 / k)
    (reference,) = members_of(labels[None], k)
    totals = np.zeros((len(starts), k, len(labels)))
    for probs, drawn in islice(_draws(points, starts, k, rng), _SWEEPS // 2 + 1, None, _SWEEPS_PER_DRAW):
        for total, own, overlaps in zip(totals, probs, reference @ members_of(drawn, k).mT):
            total += own[linear_sum_assignment(overlaps, maximize=True)[1]]
    return (totals / totals.sum(1, keepdims=True)).mT
