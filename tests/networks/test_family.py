"""The models that are composed from the public parts."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from flax import linen as nn
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression

import ctxnet
from ctxnet import core
from ctxnet.cohort.simulated import sliding_correlation, varying_dags, varying_slopes


def relative_error(found, truth):
    return np.mean((found - truth) ** 2) / np.mean(truth**2)


@pytest.fixture(scope="module")
def regression():
    C, X, slopes, signal = varying_slopes(1500)
    C = pd.DataFrame(C).add_prefix("c")
    y = 10 * (signal + 0.5 * np.random.default_rng(1).normal(size=1500)) + 3
    return C, 2 * X + 1, y, ctxnet.ContextualizedRegressor(random_state=0).fit(C, 2 * X + 1, y), 5 * slopes


def test_the_regressor_recovers_coefficients_in_the_users_units(regression):
    C, X, y, model, slopes = regression
    assert relative_error(model.predict_coefficients(C), slopes) < 0.05
    by_hand = model.predict_intercepts(C) + np.sum(model.predict_coefficients(C) * X, axis=1)
    np.testing.assert_allclose(model.predict(C, X), by_hand, atol=1e-2)
    assert model.score(C, X, y) > 0.85


def test_effects_trace_the_true_curves(regression):
    C, X, _, model, _ = regression
    coefficients, predictions = ctxnet.context_effects(model, C, "c0"), ctxnet.context_effects(model, C, "c2", X)
    assert relative_error(coefficients[0], 5 * np.tanh(2 * coefficients.index)) < 0.05
    assert np.polyfit(predictions.index, predictions["prediction"], 1)[0] == pytest.approx(10, abs=1.5)
    assert ctxnet.plots.effect(coefficients).get_xlabel() == "c0"


def test_several_targets_with_gaps_an_additive_encoder_and_an_offset():
    C, X, _, signal = varying_slopes(1500)
    y = pd.DataFrame({"first": signal, "second": 3 * X[:, 3] - signal})
    model = ctxnet.ContextualizedRegressor(
        encoder="additive", offset=LinearRegression(), ridge=0.02, random_state=0
    )
    model.fit(C[:1000], X[:1000], y[:1000].mask(np.eye(2, dtype=bool)[np.arange(1000) % 2]))
    assert model.score(C[1000:], X[1000:], y[1000:]) > 0.9 and model.predict_coefficients(C).shape == (1500, 2, 5)


def test_the_classifier_recovers_probabilities_of_several_multiclass_outputs():
    (C, X, _, signal), rng = varying_slopes(4000), np.random.default_rng(1)
    logits = np.c_[0 * signal, signal, -X[:, 3]]
    kinds = np.array(["a", "b", "c"])[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    y = pd.DataFrame({"kind": kinds, "flag": rng.random(4000) < special.expit(signal)})
    model = ctxnet.ContextualizedClassifier(offset=LogisticRegression(), random_state=0).fit(
        C[:3000], X[:3000], y[:3000]
    )
    first, second = model.predict_proba(C[3000:], X[3000:])
    assert np.abs(first - special.softmax(logits[3000:], axis=1)).mean() < 0.06
    assert np.abs(second[:, 1] - special.expit(signal[3000:])).mean() < 0.07
    assert model.classes_[0].tolist() == ["a", "b", "c"] and model.score(C[3000:], X[3000:], y[3000:]) > 0.63


@pytest.mark.parametrize("binary", [False, True])
def test_effect_tests_find_true_effects_and_hold_their_level(binary):
    false = []
    for seed in range(10):
        (C, X, _, signal), rng = varying_slopes(2500, m=4, seed=seed), np.random.default_rng(seed + 100)
        y = (
            rng.random(2500) < special.expit(signal)
            if binary
            else signal + rng.standard_t(4, 2500) * np.exp(C[:, 3] / 2)
        )
        p_values = ctxnet.effect_tests(C, X, y).set_index(["context", "predictor"])["p_value"]
        assert max(p_values[0, 0], p_values[1, 1], p_values[2, "(average)"], p_values["(average)", 2]) < 1e-4
        false += list(p_values[3] < 0.05)
    assert sum(false) <= stats.binom.isf(1e-3, len(false), 0.05)


def test_effect_tests_leave_out_rare_mutations_and_match_tables_by_name():
    C, X, _, y = varying_slopes(600, m=3, p=3)
    C, X, y = np.c_[C, np.arange(600) < 2], pd.DataFrame(X), pd.Series(y)
    table = ctxnet.effect_tests(C, X, y)
    assert 3 not in set(table["context"])
    pd.testing.assert_frame_equal(ctxnet.effect_tests(C, X, y[::-1]), table)


def test_bayesian_networks_are_recovered_and_acyclic_after_averaging():
    C, X, truth = varying_dags(2000)
    model = ctxnet.ContextualizedBayesianNetworks(n_bootstraps=2, random_state=0).fit(C, X)
    assert relative_error(model.predict_networks(C), truth) < 0.15
    assert all(
        nx.is_directed_acyclic_graph(nx.DiGraph(network)) for network in model.predict_networks(5 * C[:200])
    )
    assert -model.score(C, X) == pytest.approx(1, abs=0.1)

    network, edges = model.predict_networks(C[:1])[0], model.top_edges(C[:1], None)
    assert len(edges) == np.count_nonzero(network)
    np.testing.assert_allclose(edges["weight"], network[edges["source"], edges["target"]], atol=1e-6)
    np.testing.assert_allclose(model.hubs(C[:1]).sort_index(), (network**2 + network.T**2).sum(0), atol=1e-5)
    np.testing.assert_allclose(model.edges_among(C[:1], [3, 1])[0], network[np.ix_([3, 1], [3, 1])], atol=1e-6)
    assert len(ctxnet.plots.network(model, C[:1], n_edges=3).patches) == 3
    assert "\N{RIGHTWARDS ARROW}" in ctxnet.plots.edge_against_context(model, C, 0, 1, 0).get_ylabel()
    assert ctxnet.plots.archetypes(model, C).get_xlabel() == "archetype"


@given(st.integers(0, 2**32))
def test_cutting_cycles_leaves_acyclic_networks_alone(seed):
    network = np.random.default_rng(seed).normal(size=(6, 6)).astype("f4")
    cut = np.asarray(core.family.acyclic(network))
    assert nx.is_directed_acyclic_graph(nx.DiGraph(cut)) and np.count_nonzero(cut) == 15
    np.testing.assert_array_equal(core.family.acyclic(cut), cut)
    assert (
        abs(core.family.cycles({"network": cut}, cut[0])) < 1e-4 < core.family.cycles({"network": network}, cut[0])
    )


def test_cross_correlation_ignores_means_and_variances():
    rng = np.random.default_rng(0)
    C, X, noise = rng.normal(size=(2000, 3)), rng.normal(size=(2000, 4)), rng.normal(size=(2000, 2))
    truth = np.zeros((2000, 4, 2))
    truth[:, 0, 0], truth[:, 3, 1] = 0.8 * np.tanh(C[:, 0]), 0.5
    Y = np.einsum("np,npq->nq", X, truth) + noise * np.sqrt(1 - (truth**2).sum(1))
    X, Y = X + 2 * C[:, [1]], Y * np.exp(0.5 * C[:, [2]]) + 2 * C[:, [1]]
    model = ctxnet.ContextualizedCrossCorrelation(random_state=0).fit(C, X, Y)
    assert relative_error(model.predict_correlation(C), truth) < 0.1 and model.score(C, X, Y) > -2


def test_cox_loss_is_the_exponential_likelihood_under_a_flat_baseline():
    edges = jnp.array([0.0, 1.0, 2.0])
    for time, event in ((0.5, 1), (1.5, 0), (7.0, 1)):
        exponential = stats.expon(scale=np.exp(0.7))
        expected = exponential.logpdf(time) if event else exponential.logsf(time)
        assert -core.cox_loss(0.3, -jnp.ones(3), time, event, edges).item() == pytest.approx(expected, rel=1e-5)


def squares(parameters, x):
    return (x - parameters["means"]) ** 2


def test_the_intervals_of_a_users_loss_have_the_closed_form_and_cover_the_truth():
    """Without context, those of a mean are the mean give or take 1.96 standard errors."""
    rng = np.random.default_rng(0)
    C = pd.DataFrame({"c": rng.normal(size=1500)})
    truth = np.outer(C["c"], np.linspace(-0.5, 0.5, 40)) + 0.3
    X = pd.DataFrame(truth + rng.normal(size=truth.shape) * np.linspace(0.5, 1.5, 40)).add_prefix("g")
    model = ctxnet.ContextualizedModel(core.Loss(squares, {"means": ("p",)}), random_state=0)
    lower, upper = (limits["means"].iloc[0] for limits in model.fit(0 * C, X).predict_intervals(0 * C))
    np.testing.assert_allclose((lower + upper) / 2, X.mean(), atol=1e-3)
    np.testing.assert_allclose((upper - lower) / 2, 1.96 * X.sem(), rtol=0.01)

    lower, upper = (limits["means"] for limits in model.fit(C, X).predict_intervals(C))
    assert lower.columns.equals(X.columns) and model.genes_.equals(X.columns)
    assert 0.87 < ((lower < truth) & (truth < upper)).mean(axis=None) < 0.995


def markov(parameters, x):
    return core.markov_loss(parameters["network"], None, x)


def test_our_loss_in_a_users_hands_has_named_edges_and_intervals():
    C, X = sliding_correlation(2000)
    X = pd.DataFrame(X, columns=["TP53", "MDM2"])
    model = ctxnet.ContextualizedModel(core.Loss(markov, {"network": ("p", "p")}), random_state=0).fit(C, X)
    top = model.top_edges([[0.6]], 1).iloc[0]
    assert {top["source"], top["target"]} == set(X) and top["weight"] == pytest.approx(0.6, abs=0.1)
    lower, upper = (limits["network"][0] for limits in model.predict_intervals([[0.6]], level=0.999))
    assert 0.3 < lower[0, 1] < 0.6 < upper[0, 1] < 0.9 and upper[0, 0] == pytest.approx(lower[0, 0], abs=1e-6)


def test_losses_add_with_weights_and_skip_gaps():
    first, second = (core.Loss(squares, {"means": ("p",)}, reads=name) for name in "ab")
    x = {"a": jnp.array([1.0, 2.0]), "b": core.Gappy(jnp.array([3.0, 9.0]), jnp.array([True, False]))}
    assert (first + 0.5 * second).loss({"means": jnp.ones(2)}, x, 0.1).item() == pytest.approx(1 + 2 + 0.2)


def test_an_encoder_of_several_views_with_frozen_weights_trains_and_saves(tmp_path):
    rng, pretrained = np.random.default_rng(0), nn.Dense(2)
    views = {"image": rng.normal(size=(600, 6)), "clinic": pd.DataFrame({"sex": rng.choice(["f", "m"], 600)})}
    frozen = pretrained.init(jax.random.key(0), views["image"])

    class Encoder(nn.Module):
        n_outputs: int

        @nn.compact
        def __call__(self, views):
            return nn.Dense(self.n_outputs)(
                jnp.hstack([pretrained.apply(frozen, views["image"]), views["clinic"]])
            )

    means = np.asarray(pretrained.apply(frozen, views["image"])) + (views["clinic"] == "f").to_numpy()
    X = means + 0.3 * rng.normal(size=means.shape)
    model = ctxnet.ContextualizedModel(core.Loss(squares, {"means": ("p",)}), encoder=Encoder, random_state=0).fit(
        views, X
    )
    assert relative_error(model.predict_parameters(views)["means"], means) < 0.02
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match=r"types=\[Encoder\]"):
        ctxnet.load(tmp_path / "model.zip")
    assert ctxnet.load(tmp_path / "model.zip", types=[Encoder, squares]).score(views, X) == model.score(views, X)
