"""Which edges exist, at a stated rate of false discoveries."""

import numpy as np
from scipy import special, stats

from ctxnet.statistics.intervals import Intervals
from ctxnet.statistics.sample_networks import SampleNetworks

_FIRST_SHARE = 0.05  # of the rate. The first step has all samples to go by, and so needs less.


def existing_edges(intervals: Intervals, networks: SampleNetworks, inputs: np.ndarray, rate: float) -> np.ndarray:
    """(n, p, p) each sample's edges without their shrinkage, and zero for those that are not shown to exist.

    An edge is first tested for existing in any context, and those that pass are then tested in each sample's.
    The steps share the `rate`, each by Benjamini and Hochberg's rule. `inputs` are the intervals' own.
    """
    assert intervals.q_values is not None
    edges = networks.edges()
    passed = np.flatnonzero(intervals.q_values <= _FIRST_SHARE * rate)
    sources, targets = (genes[passed] for genes in np.triu_indices(edges.shape[-1], 1))
    corrected, errors = intervals.of_some(passed).corrected(inputs, edges[:, sources, targets])
    p_values = 2 * special.stdtr(intervals.degrees, -np.abs(corrected) / errors)
    if networks.expressed is not None:
        p_values[~(networks.expressed[:, sources] & networks.expressed[:, targets])] = 1
    graphs = np.zeros(edges.shape, np.float32)
    if len(passed):
        absent_shares = np.minimum(
            2 * (1 + np.sum(p_values > 0.5, axis=1, keepdims=True)) / len(passed), 1
        )  # Storey's
        exists = absent_shares * stats.false_discovery_control(p_values, axis=1) <= (1 - _FIRST_SHARE) * rate
        exists &= p_values < 0.5
        graphs[:, sources, targets] = graphs[:, targets, sources] = exists * corrected.clip(-1, 1)
    return graphs
