"""Intervals for each sample's edges, and tests that an edge exists anywhere."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special, stats

from ctxnet.statistics.archetypes import DenseArchetypes, embedding_axes
from ctxnet.statistics.influence import edge_influences
from ctxnet.statistics.intervals import Axes, Intervals, main_axes
from ctxnet.statistics.sample_networks import SampleNetworks
from ctxnet.statistics.sampling import Sampling

_MOST_ENTRIES = 2**24  # of the corrections, which are saved with the model; but one axis is always kept
_SMALLEST_P_VALUE = 1e-300  # that a float64 holds


def _above_diagonal(networks: SampleNetworks, weights: np.ndarray) -> np.ndarray:
    """(n, edges) of any (n, K) weights."""
    pairs = np.triu_indices(networks.means.shape[1], 1)
    mixed = networks.archetypes.mix(weights.astype(np.float32))
    return (mixed[:, *pairs] + mixed[:, *pairs[::-1]]) / 2


def _along_axes(networks: SampleNetworks, regressors: np.ndarray, sampling: Sampling) -> np.ndarray:
    """(1 + axes, edges) the predicted edges, regressed on the white regressors."""
    center, *steps = regressors.T * sampling.weights @ networks.weights / len(regressors)
    (average,) = _above_diagonal(networks, center[None])
    return np.array([average, *(_above_diagonal(networks, (center + step)[None])[0] - average for step in steps)])


def _by_products(
    axes: Axes, regressors: np.ndarray, values: np.ndarray, expected: np.ndarray, sampling: Sampling
) -> Intervals:
    """For many genes: the products of (n, p) values, less the (1 + axes, edges) `expected`, by matrix products.

    With groups, the errors are widened to the spread of most corrections.
    """
    n, p = values.shape
    pairs = np.triu_indices(p, 1)
    weighted = (regressors * sampling.weights[:, None] / n).astype(np.float32)
    corrections = np.array([((values.T * column) @ values)[pairs] for column in weighted.T]) - expected
    squares = np.square(values) * sampling.weights[:, None].astype(np.float32)
    errors = np.sqrt((squares.T @ squares)[pairs] / n / (n - len(corrections))).clip(n**-0.5)
    if sampling.blocks is None:
        return Intervals(*axes, corrections, errors)
    widths = np.median(np.abs(corrections / errors), axis=1) / special.ndtri(0.75)
    return Intervals(*axes, corrections, errors * np.float32(max(1, *widths)), len(sampling.blocks) - 1.0)


def _q_values(intervals: Intervals, along_axes: np.ndarray) -> np.ndarray:
    """(edges,) against the average edge or any of its slopes being other than zero."""
    squares = np.square((along_axes + intervals.corrections) / intervals.errors)
    if np.isfinite(intervals.degrees):
        squares = (intervals.degrees - 0.5) * np.log1p(squares / intervals.degrees)  # Student's t, made normal
    jointly = special.chdtrc(len(squares), squares.sum(0, dtype=float))
    p_values = (
        np.minimum(2 * np.minimum(jointly, special.chdtrc(1, squares[0])), 1) if len(squares) > 2 else jointly
    )
    return stats.false_discovery_control(p_values.clip(_SMALLEST_P_VALUE)).astype(np.float32)


def edge_intervals(
    networks: SampleNetworks, z: np.ndarray, sampling: Sampling, inputs: np.ndarray, n_terms: int
) -> Intervals:
    """Fit intervals of the edges above the diagonal.

    Args:
        networks: those of n rows.
        z: their (n, p) standard scores.
        sampling: their weights and groups.
        inputs: their mixing weights, and any further columns that the edges may depend on.
        n_terms: how many functions of the context those come from. Further axes would only be curves of them.
    """
    pairwise = networks.network_class.pairwise
    pairs = np.triu_indices(z.shape[1], 1)
    values = z if pairwise else networks.joint_errors(z)
    values = (values / sampling.deviations(values)).astype(np.float32)
    embedding = linalg.block_diag(
        embedding_axes(networks.archetypes), np.eye(inputs.shape[1] - networks.weights.shape[1])
    )
    axes = main_axes(inputs, embedding, sampling.weights, min(n_terms, max(1, _MOST_ENTRIES // len(pairs[0]))))
    regressors = axes.regressors(inputs)
    along_axes = _along_axes(networks, regressors, sampling)
    # A partial correlation is minus the errors' correlation. But the errors were made with the estimate
    # itself, which turns the sign of the influence back, so the correction is positive for both kinds.
    sign = 1 if pairwise else -1

    def influences_of(rows: np.ndarray) -> np.ndarray:
        return edge_influences(values[rows], sign * _above_diagonal(networks, networks.weights[rows]), pairs)

    if isinstance(networks.archetypes, DenseArchetypes):
        intervals = Intervals.fit(axes, inputs, influences_of, sampling)
    else:
        intervals = _by_products(axes, regressors, values, sign * along_axes, sampling)
    return replace(intervals, q_values=_q_values(intervals, along_axes))


def edge_limits(intervals: Intervals, networks: SampleNetworks, inputs: np.ndarray, level: float) -> np.ndarray:
    """(2, n, p, p) lower and upper limits for `networks.edges()`. A silent gene's edges could be anything."""
    edges = networks.edges()
    sources, targets = np.triu_indices(edges.shape[-1], 1)
    above = intervals.limits(inputs, edges[:, sources, targets], level).clip(-1, 1)
    if networks.expressed is not None:
        above[:, ~(networks.expressed[:, sources] & networks.expressed[:, targets])] = [[-1], [1]]
    limits = np.ones((2, *edges.shape), np.float32)
    limits[..., sources, targets] = limits[..., targets, sources] = above
    return limits
