"""The variance of an edge, in the rewiring test and in the intervals. Too large fails as well as too small."""

import numpy as np
import pytest
from scipy import stats

from ctxnet import ContextualizedCorrelationNetworks, ContextualizedModel, core, rewiring_test
from ctxnet.statistics.archetypes import DenseArchetypes
from ctxnet.statistics.edge_intervals import edge_intervals, edge_limits
from ctxnet.statistics.sample_networks import SampleNetworks
from ctxnet.statistics.sampling import Sampling


@pytest.mark.parametrize("kind", ["partial", "marginal"])
@pytest.mark.parametrize("copies", [1, 3], ids=["independent rows", "groups"])
def test_the_edges_p_values_are_uniform_under_the_null(kind, copies):
    rng = np.random.default_rng(0)
    groups = np.arange(600).repeat(copies)
    C = rng.normal(size=(600, 1))
    X = rng.multivariate_normal(np.zeros(30), np.kron(np.eye(15), [[1, 0.5], [0.5, 1]]), 600)
    edges = rewiring_test(C[groups], X[groups], kind=kind, groups=groups, random_state=0).edges
    # 435 independent uniforms stray by 0.11 once in 10,000 times, and edges are only nearly independent.
    # A variance that is wrong by a factor of two gives 0.35.
    assert stats.kstest(edges["p_value"], "uniform").statistic < 0.15


@pytest.mark.parametrize("network_class", [core.CORRELATION, core.MARKOV], ids=lambda kind: kind.name)
@pytest.mark.parametrize("edges", [[0.0], [0.7], [0.5, -0.5]], ids=str)
def test_intervals_have_the_standard_error_of_a_correlation(network_class, edges):
    """Each cohort has n rows and one true edge r, whose estimate has the standard error (1 - r**2) / sqrt(n)."""
    rng = np.random.default_rng(0)
    n = 10_000
    truth = np.multiply.outer(edges, 1 - np.eye(2))
    covariances = np.eye(2) + truth if network_class.pairwise else np.linalg.inv(np.eye(2) - truth)
    z = np.vstack([rng.multivariate_normal(np.zeros(2), covariance, n) for covariance in covariances])
    weights = np.eye(len(edges)).repeat(n, axis=0)
    networks = SampleNetworks(network_class, DenseArchetypes(truth), weights, np.zeros_like(z), np.ones_like(z))
    intervals = edge_intervals(networks, z, Sampling(np.ones(len(z)), np.arange(len(z))), weights, len(edges))
    lower, upper = edge_limits(intervals, networks[::n], weights[::n], level=0.9)[..., 0, 1]
    standard_errors = (1 - np.square(edges)) / np.sqrt(n)
    # A product of Gaussians has a kurtosis of 9, so the estimated standard error is itself off by about 1.5%.
    np.testing.assert_allclose((upper - lower) / 2, stats.norm.ppf(0.95) * standard_errors, rtol=0.07)
    assert (np.abs((upper + lower) / 2 - edges) < 4 * standard_errors).all()


def test_intervals_of_edges_follow_the_sample_weights():
    """Half of the rows have an edge of 0.7 and half of -0.7. Weighted 9 to 1, it is 0.56."""
    rng = np.random.default_rng(0)
    X = np.vstack([rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 1500) for r in (0.7, -0.7)])
    C = rng.normal(size=(3000, 1))
    model = ContextualizedCorrelationNetworks(random_state=0).fit(C, X, sample_weight=np.repeat([9, 1], 1500))
    lower, upper = np.asarray(model.predict_intervals([[0.0]], level=0.9999))[:, 0, 0, 1]
    assert 0.4 < lower < 0.56 < upper < 0.7


def test_intervals_of_a_users_loss_are_those_of_a_weighted_mean():
    def squared_error(parameters, x):
        return (x[0] - parameters["mean"]) ** 2

    rng = np.random.default_rng(0)
    weights = np.repeat([9.0, 1.0], 1000)
    y = rng.normal(np.repeat([1.0, -1.0], 1000))
    C = rng.normal(size=(2000, 1))
    model = ContextualizedModel(core.Loss(squared_error, mixed={"mean": ()}), random_state=0)
    lower, upper = model.fit(C, y[:, None], sample_weight=weights).predict_intervals([[0.0]], level=0.9)
    mean = np.average(y, weights=weights)
    standard_error = np.linalg.norm(weights * (y - mean)) / weights.sum()
    assert (lower["mean"] + upper["mean"]) / 2 == pytest.approx(mean, abs=standard_error / 2)
    assert (upper["mean"] - lower["mean"]) / 2 == pytest.approx(stats.norm.ppf(0.95) * standard_error, rel=0.05)
