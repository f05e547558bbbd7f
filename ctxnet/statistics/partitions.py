"""Means and covariances of the parts of a partition. The last of each stands for the whole."""

import numpy as np

from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.cohort.statistics.splits import group_folds
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import shrunk_covariance
from ctxnet.statistics.limits import TINY

NO_PART = -1
_FOLDS = 4
_PRIOR_SIZES_PER_GENE = (0.25, 0.5, 1, 2, 4, 8, 16, 64, 1e6)
_JITTER = 1e-6
_BYTES_PER_ENTRY = 32  # four float64 copies of each matrix


def part_means(centred: np.ndarray, weights: np.ndarray, parts: np.ndarray, n_parts: int) -> np.ndarray:
    """(n_parts + 1, p) means. The last, for samples in no part, is zero."""
    membership = (parts == np.arange(n_parts + 1)[:, None]) * weights
    return membership @ centred / np.maximum(membership.sum(1, keepdims=True), TINY)


def _scatters(x: np.ndarray, weights: np.ndarray, parts: np.ndarray, n_parts: int) -> tuple[np.ndarray, ...]:
    members = [parts == part for part in range(n_parts + 1)]
    scatters = np.array([(x[rows].T * weights[rows]) @ x[rows] for rows in members])
    counts = np.array([weights[rows].sum() for rows in members])
    return scatters, counts[:, None, None]


def _pooled(x: np.ndarray, weights: np.ndarray, groups: np.ndarray, shrink: bool) -> np.ndarray:
    weighted = x * np.sqrt(weights / weights.mean())[:, None]
    scales = np.sqrt(np.mean(weighted**2, axis=0)) + _JITTER
    if shrink or len(x) <= x.shape[1] + 1:
        return shrunk_covariance(weighted / scales, groups).power(1) * np.outer(scales, scales)
    return weighted.T @ weighted / len(x) + _JITTER * np.diag(scales**2)


def _squared_error(covariance: np.ndarray, scatter: np.ndarray, pairwise: bool) -> float:
    """The error, on rows with this scatter, of the regressions that a covariance implies."""
    if pairwise:
        slopes = covariance / np.diag(covariance)[:, None]
        return float((slopes**2 * np.diag(scatter)[:, None] - 2 * slopes * scatter).sum())
    precision = np.linalg.inv(covariance)
    system = precision / np.diag(precision)
    return float((system * (scatter @ system)).sum())


def _prior_size(x: np.ndarray, cohort: Cohort, parts: np.ndarray, n_parts: int, pairwise: bool) -> float:
    """How many samples the pooled covariance should count as, by cross-validation."""
    sizes = x.shape[1] * np.array(_PRIOR_SIZES_PER_GENE)
    errors = np.zeros(len(sizes))
    for train, held in group_folds(cohort.groups, _FOLDS):
        pooled = _pooled(x[train], cohort.weights[train], cohort.groups[train], shrink=True)
        scatters, _ = _scatters(x[train], cohort.weights[train], parts[train], n_parts)
        held_out, _ = _scatters(x[held], cohort.weights[held], parts[held], n_parts)
        for scatter, held_scatter in zip(scatters, held_out):
            errors += [_squared_error(scatter + size * pooled, held_scatter, pairwise) for size in sizes]
    return sizes[errors.argmin()]


def part_covariances(
    centred: np.ndarray, cohort: Cohort, parts: np.ndarray, n_parts: int, shrink: bool, pairwise: bool
) -> np.ndarray:
    """(n_parts + 1, p, p) covariances, each shrunk toward the pooled one if `shrink`."""
    p = centred.shape[1]
    n_bytes = _BYTES_PER_ENTRY * (n_parts + 1) * p**2
    check_memory(n_bytes, f"Fitting {n_parts + 1} networks of {p:,} genes", "Keep fewer genes.")
    pooled = _pooled(centred, cohort.weights, cohort.groups, shrink)
    if not n_parts:
        return pooled[None]
    scatters, counts = _scatters(centred, cohort.weights, parts, n_parts)
    if shrink:
        size = _prior_size(centred, cohort, parts, n_parts, pairwise)
        return (scatters + size * pooled) / (counts + size)
    enough = np.bincount(parts[parts != NO_PART], minlength=n_parts + 1)[:, None, None] > p + 1
    return np.where(enough, scatters / np.maximum(counts, TINY) + _JITTER * pooled, pooled)
