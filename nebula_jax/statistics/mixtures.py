"""k-means and a Student-t mixture in a few dimensions."""

import numpy as np

from nebula_jax.statistics.geometry import nearest_center

_LLOYD_STEPS = 25


def squared_distances(centers: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(..., k, n) from (..., k, d) centres and (..., n, d) points."""
    distances = -2 * centers @ points.mT
    distances += np.sum(centers**2, axis=-1)[..., None]
    distances += np.einsum("...d,...d->...", points, points)[..., None, :]
    return np.maximum(distances, 0, out=distances)


def members_of(labels: np.ndarray, k: int) -> np.ndarray:
    """(starts, k, n) indicators."""
    return (labels[:, None] == np.arange(k)[:, None]).astype(np.float32)


def k_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The (n,) labels at which Lloyd's algorithm stops, from these."""
    k = labels.max() + 1
    for _ in range(_LLOYD_STEPS):
        (members,) = members_of(labels[None], k)
        centers = members @ points / np.maximum(members.sum(1, keepdims=True), 1)
        labels, before = nearest_center(centers, points), labels
        if np.array_equal(labels, before):
            break
    return labels


def round_covariance(scatter: np.ndarray, n: int, roundness: float) -> np.ndarray:
    """A (..., d, d) covariance from the scatter of n points, and `roundness * d` more that spread it evenly."""
    d = scatter.shape[-1]
    even = (np.einsum("...aa->...", scatter)[..., None, None] / n + 1e-9) * np.eye(d)
    return (scatter + roundness * even) / (n + roundness * d)


def student_probs(
    distances: np.ndarray, shares: np.ndarray, degrees: float, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """(m, k, n) probabilities of clusters at these squared distances, and (m, n) relative log-densities."""
    joint = distances + degrees
    np.log(joint, out=joint)  # NumPy's log1p takes five times as long
    joint *= -(degrees + d) / 2
    joint += np.log(shares)
    peaks = joint.max(1, keepdims=True)
    joint -= peaks
    np.exp(joint.clip(min=-60, out=joint), out=joint)
    sums = joint.sum(1, keepdims=True)
    joint /= sums
    return joint, (peaks + np.log(sums))[:, 0]


def student_mixture(
    points: np.ndarray, starts: np.ndarray, k: int, steps: int, degrees: float, roundness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit k Student-t clusters with one covariance, by damped EM.

    Each point is compared with centres that leave it out. Otherwise, with many dimensions and few points, it would
    hold itself in whichever cluster it starts.

    Args:
        points: (n, d).
        starts: (m, n) first labels.
        k: how many clusters.
        steps: of EM; at least one.
        degrees: of freedom.
        roundness: as for `round_covariance`.

    Returns:
        The (m, n) labels, and their (m,) log-likelihoods up to a constant.
    """
    n, d = points.shape
    columns = np.ascontiguousarray(points.T)
    responsibilities = members_of(starts, k)
    weighted = responsibilities.copy()
    # Arrays of (m, k, n) are overwritten, since fresh memory costs more than the arithmetic.
    for _ in range(steps):
        totals = weighted.sum(2, keepdims=True) + 1e-9
        centers = weighted @ points / totals
        residuals = centers.mT @ responsibilities
        residuals -= columns
        residuals *= np.sqrt(weighted.sum(1, keepdims=True))
        lower = np.linalg.cholesky(round_covariance((residuals @ residuals.mT).astype(float), n, roundness))
        whitening = np.linalg.inv(lower).astype(residuals.dtype)
        distances = squared_distances(centers @ whitening.mT, np.matmul(whitening, columns, out=residuals).mT)
        others_share = np.subtract(1, np.divide(weighted, totals, out=weighted), out=weighted)
        distances /= np.square(others_share.clip(min=0.2, out=others_share), out=others_share)

        shares = (responsibilities.sum(2, keepdims=True) + 1) / (n + k)
        probs, log_densities = student_probs(distances, shares, degrees, d)
        responsibilities += probs
        responsibilities /= 2
        distances += degrees
        np.divide(responsibilities, distances, out=weighted)
        weighted *= degrees + d
    log_determinants = np.log(np.einsum("maa->ma", lower)).sum(1)
    return responsibilities.argmax(1), log_densities.sum(1, dtype=float) - n * log_determinants
