"""Silent genes, linear scales, wild values and raw counts."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.linear_model import PoissonRegressor

import ctxnet
from ctxnet import core
from ctxnet.cohort.simulated import latent_count_cohort, network_error
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.counts import fit_count_moments
from ctxnet.statistics.covariance import standard_form
from ctxnet.statistics.log_linear import fit_rates
from ctxnet.statistics.values import rescaled
from tests.networks.test_designs import with_edge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_silent_gene_has_no_edges_and_causes_no_rewiring(rng):
    kind = np.arange(2000) % 4
    X = 5 + with_edge(np.full(2000, 0.7), 8, rng)
    X[:, 2] += X[:, 1]
    X[np.ix_(kind == 0, [1, 5, 6])] = 0
    C = pd.DataFrame({"type": kind.astype(str)})
    for edges in ("partial", "marginal"):
        result = ctxnet.rewiring_test(C, X, kind=edges, random_state=0)
        assert result.p_value > 1e-3 and result.edges["q_value"].min() > 0.01

    model = ctxnet.ContextualizedCorrelationNetworks(random_state=0).fit(C, X)
    silent, expressed = model.predict_correlation(C[:2]) - np.eye(8)
    assert not silent[[1, 5, 6]].any() and not model.mean_network(C[kind == 0]).loc[[1, 5, 6]].any(axis=None)
    assert expressed[0, 1] == pytest.approx(0.7, abs=0.1)
    assert model.predict_graphs(C[:2])[:, 0, 1].astype(bool).tolist() == [False, True]


def test_silent_genes_are_not_cross_correlated(rng):
    kind, rates = np.arange(2000) % 4, np.full((4, 8), 3.0)
    rates[0, [0, 1, 4, 5]] = 0
    X, types = np.log1p(rng.poisson(rates[kind])), kind.astype(str)
    model = ctxnet.ContextualizedCrossCorrelation(random_state=0).fit(types, X[:, :4], X[:, 4:])
    assert np.abs(model.predict_correlation(types[:1])).max() < 0.2


def test_a_silent_gene_has_no_parents_and_no_children(rng):
    kind, X = np.arange(1000) % 2, 5 + rng.normal(size=(1000, 3))
    X[:, 1] += X[:, 0]
    X[kind == 0, 1] = 0
    model = ctxnet.ContextualizedBayesianNetworks(random_state=0).fit(kind, X)
    silent, expressed = model.predict_networks([0, 1])
    assert not silent[1].any() and not silent[:, 1].any() and not model.mean_network([0]).loc[0, 1]
    assert abs(expressed[0, 1]) + abs(expressed[1, 0]) > 0.3


def test_rare_values_that_never_meet_are_no_rewiring(rng):
    kind = np.arange(2000) % 4
    X = np.log1p(rng.poisson(np.exp(rng.normal(-2, 1.5, (4, 30)))[kind]))
    result = ctxnet.rewiring_test(kind.astype(str), X, random_state=0)
    assert result.p_value > 1e-3 and result.edges["q_value"].min() > 0.01


def faulty(fault, rng):
    """The edge between the first two genes is -0.8 in state 0, and 0.8 in state 1."""
    state = np.arange(200) % 2
    X = with_edge(1.6 * state - 0.8, 8, rng)
    if fault == "linear scale":
        return state, 2 ** (2 * X + 6)
    X[5, 0] = -999
    return state, X


@pytest.mark.parametrize("fault", ["linear scale", "one -999"])
def test_skew_and_wild_values_leave_a_cross_correlation(fault, rng, tmp_path):
    state, values = faulty(fault, rng)
    X, Y = values[:, ::2], values[:, 1::2]
    ctxnet.ContextualizedCrossCorrelation(random_state=0).fit(state, X, Y).save(tmp_path / "model.zip")
    model = ctxnet.load(tmp_path / "model.zip")
    assert model.predict_correlation([0, 1])[:, 0, 0] == pytest.approx([-0.8, 0.8], abs=0.25)
    assert model.logged_ == (fault == "linear scale",) * 2
    assert 0.7 < np.mean(model.measure_mses(state[6:], X[6:], Y[6:])) / Y.var(0).mean() < 1.2


@pytest.mark.parametrize("wild", ["X", "y"])
def test_a_code_for_a_gap_leaves_the_slopes(wild, rng):
    state, values = faulty("one -999", rng)
    X, y = (values[:, [0, 2]], values[:, 1]) if wild == "X" else (values[:, [1, 2]], values[:, 0])
    model = ctxnet.ContextualizedRegressor(random_state=0).fit(state, X, y)
    assert model.predict_coefficients([0, 1])[:, 0] == pytest.approx([-0.8, 0.8], abs=0.3)


def test_rows_without_weight_do_not_set_a_predictors_scale(rng):
    state, values = faulty("one -999", rng)
    values[:40] *= 1000
    weights = 1.0 * (np.arange(200) >= 40)
    model = ctxnet.ContextualizedRegressor(random_state=0)
    weighted = model.fit(state, values[:, 1:3], values[:, 0], sample_weight=weights).predict_coefficients([0, 1])
    dropped = model.fit(state[40:], values[40:, 1:3], values[40:, 0]).predict_coefficients([0, 1])
    np.testing.assert_allclose(weighted, dropped, atol=1e-4)


@pytest.mark.parametrize("fault", ["linear scale", "one -999"])
def test_skew_and_wild_values_leave_the_edge(fault, rng):
    state, X = faulty(fault, rng)
    model = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(state, X)
    assert model.predict_partial_correlations([0, 1])[:, 0, 1] == pytest.approx([-0.8, 0.8], abs=0.2)
    assert model.logged_ == (fault == "linear scale")
    errors = (model.predict_expression(state, X) - X) ** 2
    np.testing.assert_allclose(model.measure_mses(state, X), errors.mean(1), rtol=1e-4)
    if model.logged_:
        covariance, mean = np.linalg.inv(model.predict_precisions([0])[0]), model.sample_networks([0]).means[0]
        density = stats.multivariate_normal(mean, covariance).logpdf(np.log1p(X[0])) - np.log1p(X[0]).sum()
        assert model.log_likelihood([0], X[:1]) == pytest.approx(density, rel=1e-3)


@given(st.integers(0, 2**32))
@settings(max_examples=20, deadline=None)
def test_ordinary_values_on_a_log_scale_stay_as_they_are(seed):
    rng = np.random.default_rng(seed)
    for values in (rng.normal(8, 2, (200, 5)), np.log1p(rng.poisson(1.0, (200, 5)))):
        kept, logarithm = rescaled(values)
        assert kept is values and logarithm is None


def test_rates_are_those_of_a_poisson_regression(rng):
    context, sizes = rng.normal(size=(2000, 2)).astype(np.float32), rng.uniform(0.5, 2, 2000)
    counts = rng.poisson(sizes[:, None] * np.exp(context @ rng.normal(0, 0.5, (2, 3)))).astype(np.float32)
    cohort = Cohort(context, np.ones(2000), np.arange(2000))
    fitted = fit_rates(cohort, cohort.screen(counts, 0, 1), counts, sizes)
    for gene, rates in zip(counts.T, np.exp(fitted(context)).T):
        expected = PoissonRegressor(alpha=0).fit(context, gene / sizes, sample_weight=sizes).predict(context)
        np.testing.assert_allclose(rates, expected, rtol=0.02)


def test_dispersions_are_those_behind_the_counts(rng):
    kind, sizes = np.arange(6000) % 2, np.exp(0.5 * rng.normal(size=6000))
    dispersions = np.array([[0.2, 0.5, 1.0], [1.0, 0.5, 0.2]])[kind]
    counts = rng.poisson(sizes[:, None] * (2 + 3 * kind[:, None]) * rng.gamma(1 / dispersions, dispersions))
    cohort = Cohort(2.0 * kind[:, None] - 1, np.ones(6000), np.arange(6000))
    found = fit_count_moments(cohort, counts.astype(np.float32), 1000 * sizes)
    np.testing.assert_allclose(found.counts.dispersions, dispersions, rtol=0.2)
    np.testing.assert_allclose(1000 * np.exp(found.log_means(cohort.context[:2])), [[2] * 3, [5] * 3], rtol=0.08)


@pytest.mark.parametrize("pairwise", [True, False])
def test_the_count_losses_are_flat_at_the_truth_whatever_the_depth(pairwise, rng):
    covariance = np.array([[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]])
    n, dispersion = 200_000, 0.08  # so small that Gaussian expression stays positive
    means = np.exp(rng.uniform(1.5, 3, (n, 1))) * [1, 2, 4]
    expression = 1 + dispersion**0.5 * rng.multivariate_normal(np.zeros(3), covariance, n)
    counts = core.Counts(1.0 * rng.poisson(means * expression.clip(0)), means, np.full((n, 3), dispersion))
    truth, deviations = standard_form(covariance if pairwise else np.linalg.inv(covariance), pairwise)

    def loss(network, cell):
        if pairwise:
            return core.count_correlation_loss(network, cell)
        return core.count_markov_loss(network, -np.log(deviations), cell, ridge=0.0)

    slopes = jax.jit(jax.grad(lambda network, cells: jax.vmap(loss, (None, 0))(network, cells).mean()))
    assert np.abs(slopes(truth, counts)).max() < 0.05 * np.abs(slopes(0.5 * truth, counts)).max()


def test_networks_behind_sparse_counts_are_recovered_saved_and_scored(tmp_path):
    kind, counts, depth, truth = latent_count_cohort(6000, 16)
    types, named = kind.astype(str), np.array(["0", "1", "2"])
    model = ctxnet.ContextualizedCorrelationNetworks(random_state=0)
    model.fit(types, sparse.csr_array(counts), size_factors=depth).save(tmp_path / "model.zip")
    loaded = ctxnet.load(tmp_path / "model.zip")
    assert network_error(loaded.predict_correlation(named), truth) < 0.45  # over seeds it is 0.21 to 0.40
    of_logs = np.array([np.corrcoef(np.log1p(counts / depth[:, None])[kind == own].T) for own in range(3)])
    assert network_error(of_logs, truth) > 0.6

    means = depth[:300, None] * loaded.sample_networks(types[:300]).means
    alone = np.mean((counts[:300] - means) ** 2) * 15 / 16
    assert 0.8 * alone < -loaded.score(types[:300], counts[:300], size_factors=depth[:300]) < alone
    with pytest.raises(ValueError, match="size_factors"):
        loaded.score(types, counts)


def test_depth_and_level_make_no_edges_and_no_rewiring(rng):
    kind, depth = np.arange(3000) % 3, np.exp(0.7 * rng.normal(size=3000))
    shared = np.exp(0.7 * with_edge(np.full(3000, 0.6), 10, rng))
    counts = rng.poisson(depth[:, None] * np.array([0.5, 2, 10])[kind, None] * shared)
    types = kind.astype(str)
    assert ctxnet.rewiring_test(types, np.log1p(counts / depth[:, None]), random_state=0).p_value < 1e-3
    assert ctxnet.rewiring_test(types, counts, size_factors=depth, random_state=0).p_value > 1e-3
    model = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(types, counts, size_factors=depth)
    edges = model.predict_partial_correlations(types[:3]) - np.eye(10)
    assert (edges[:, 0, 1] > 0.3).all() and np.abs(edges[:, 2:]).max() < 0.1


@pytest.mark.parametrize(("depth", "shift", "message"), [(0, 0, "positive"), (1, -1, "raw counts")])
def test_bad_counts_and_depths_get_a_clear_error(depth, shift, message, rng):
    with pytest.raises(ValueError, match=message):
        ctxnet.rewiring_test(rng.normal(size=50), rng.poisson(1, (50, 3)) + shift, size_factors=np.full(50, depth))
