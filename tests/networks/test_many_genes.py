"""Single edges among many genes, and which edges exist."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import ctxnet
from ctxnet.cohort.simulated import sliding_edges_cohort
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.scan import discoveries, scan
from ctxnet.statistics.sparse_edges import find_support
from tests.networks.test_designs import with_edge

N = 600
STATE = np.arange(N) % 2
C = pd.DataFrame({"tumour": STATE, "age": np.random.default_rng(1).normal(size=N)})
EVEN = Sampling(np.ones(N), np.arange(N))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def flipping(p, rng):
    """Genes 0 and 1 change sign with the state, 2 and 3 are always linked, and programmes move most others."""
    X = with_edge(1.6 * STATE - 0.8, p, rng)
    X[:, 2:4] = with_edge(np.full(N, 0.6), 2, rng)
    X[:, 10:] += 0.5 * rng.normal(size=(N, 2)) @ rng.normal(size=(2, p - 10))
    return X


@pytest.fixture(scope="module")
def wide():
    X = flipping(200, np.random.default_rng(0))
    return ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(C, X), X


def test_discoveries_are_benjamini_and_hochbergs(rng):
    statistics = rng.noncentral_chisquare(3, 30 * (np.arange(1000) < 50) + 1e-9)
    expected = stats.false_discovery_control(stats.chi2.sf(statistics, 3)) <= 0.1
    np.testing.assert_array_equal(discoveries(statistics, 3, 1000), expected)


def test_a_scan_finds_edges_in_any_tile(rng):
    z = rng.normal(size=(N, 1100)).astype(np.float32)
    z[:, [3, 1099]] = with_edge(np.full(N, 0.6), 2, rng)
    z[:, [700, 1050]] = with_edge(STATE - 0.5, 2, rng)
    assert np.transpose(scan(z, EVEN))[0].tolist() == [3, 1099]
    moving = np.transpose(scan(z, EVEN, 2.0 * STATE[:, None] - 1))
    assert moving[0].tolist() == [700, 1050] and len(moving) <= 3


def test_the_support_of_a_chain_is_its_links_and_not_their_products(rng):
    precision = np.eye(60) - 0.4 * (np.eye(60, k=1) + np.eye(60, k=-1))
    z = stats.zscore(rng.multivariate_normal(np.zeros(60), np.linalg.inv(precision), N)).astype(np.float32)
    support = find_support(z, np.empty((N, 0)), EVEN, None)
    is_link = np.diff(np.divmod(support.codes, 60), axis=0)[0] == 1
    assert is_link.sum() == 59 and is_link.mean() > 0.8
    assert support.regress(z, np.empty((N, 0)), EVEN).coefficients[is_link, 0].mean() == pytest.approx(
        0.4, abs=0.03
    )


def test_single_edges_are_found_with_intervals(wide):
    model, _ = wide
    edges = model.predict_partial_correlations(C[:2])
    np.testing.assert_allclose(edges[:, [0, 2], [1, 3]], [[-0.8, 0.6], [0.8, 0.6]], atol=0.12)
    assert model.relevant_context_.tolist()[0] == "tumour"
    lower, upper = model.predict_intervals(C[:2])
    assert 0.92 < np.mean((lower < 0)[:, 4:10, 10:] & (upper > 0)[:, 4:10, 10:]) < 0.985
    assert (upper[0, 0, 1] < -0.5) and (lower[1, 0, 1] > 0.5)
    listed = model.significant_edges(C[STATE == 1])
    assert listed[["source", "target"]][:2].to_numpy().tolist() == [[0, 1], [2, 3]]


def test_sparse_archetypes_agree_with_their_dense_form_and_are_saved(wide, tmp_path):
    model, X = wide
    networks = model.sample_networks(C[:6])
    centred = X[:6] - networks.means
    errors = centred - np.einsum("ni,nij->nj", centred, model.predict_networks(C[:6]))
    np.testing.assert_allclose(model.measure_mses(C[:6], X[:6]), (errors**2).mean(1), rtol=1e-3)
    dense = networks.archetypes.linear(networks.weights)
    np.testing.assert_allclose(pdist(model.transform(C[:6])), pdist(dense.reshape(6, -1)), atol=2e-3)
    np.testing.assert_allclose(
        model.edges_among(C[:6], [3, 1, 0])[:, 2, 1], model.predict_partial_correlations(C[:6])[:, 0, 1], atol=1e-3
    )
    model.save(tmp_path / "model.zip")
    np.testing.assert_array_equal(
        ctxnet.load(tmp_path / "model.zip").predict_graphs(C[:2]), model.predict_graphs(C[:2])
    )


@pytest.mark.slow
@pytest.mark.parametrize("p", [60, 160])
def test_correlations_have_no_cliff(p, rng):
    model = ctxnet.ContextualizedCorrelationNetworks(random_state=0).fit(C, flipping(p, rng))
    np.testing.assert_allclose(model.predict_correlation(C[:2])[:, 0, 1], [-0.8, 0.8], atol=0.25)


def test_bootstraps_vary_and_a_partial_prior_helps(rng):
    X = pd.DataFrame(flipping(160, rng)).add_prefix("g")
    X[["g4", "g5"]] = with_edge(np.full(N, 0.1), 2, rng)
    prior = pd.DataFrame(0.1 - 0.1 * np.eye(3), *[["g4", "g5", "other"]] * 2)
    model = ctxnet.ContextualizedMarkovNetworks(n_bootstraps=4, prior_network=prior, random_state=0).fit(
        C[["age"]], X
    )
    edges = np.array([member.predict_partial_correlations(C[:1])[0] for member in model.members()])
    assert edges.std(0).mean() > 1e-3 and 0.003 < edges[:, 2, 3].std() < 0.08
    assert model.mean_network(C).at["g4", "g5"] == pytest.approx(0.1, abs=0.08)


@pytest.mark.slow
def test_graphs_follow_edges_that_slide():
    found, truths = [], []
    for seed in range(4):
        context, X, truth = sliding_edges_cohort(10, seed)
        found.append(
            ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(context, X).predict_graphs(context) != 0
        )
        truths.append(truth)
    found, truths = np.array(found), np.array(truths)
    assert found[truths].mean() > 0.8 and (~truths[found]).mean() < 0.2
