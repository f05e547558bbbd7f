import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.base import clone

import ctxnet
from ctxnet.cohort.simulated import network_error
from ctxnet.estimators.contextualized import ESTIMATORS
from tests.cohorts import draw_tumours


def test_recovers_rewiring_and_ignores_the_rest(markov, tumours, unseen):
    # Over seeds and draws the error is 0.06 to 0.14.
    assert network_error(markov.predict_partial_correlations(unseen.C), -unseen.precisions) < 0.15
    assert {"tissue", "age"} <= set(markov.relevant_context_)
    rival = ctxnet.CohortNetworks("tissue", means="context", shrink=True).fit(tumours.C, tumours.X)
    assert markov.score(unseen.C, unseen.X) > rival.score(unseen.C, unseen.X)


@pytest.mark.parametrize("network", ["neighborhood", "correlation"])
def test_the_other_classes_recover_their_edges(network, tumours, unseen):
    model = ESTIMATORS[network](random_state=0).fit(tumours.C, tumours.X)
    if network == "correlation":
        covariances = np.linalg.inv(unseen.precisions)
        roots = np.sqrt(np.einsum("nii->ni", covariances))
        found, truth = model.predict_correlation(unseen.C), covariances / roots[:, None] / roots[..., None]
    else:
        found, truth = model.predict_partial_correlations(unseen.C), -unseen.precisions
    assert network_error(found, truth) < 0.15
    assert np.abs(found).max() <= 1 and np.array_equal(found, found.swapaxes(1, 2))
    assert not hasattr(model, "predict_precisions")


def test_without_rewiring_it_falls_back_to_one_network():
    C, X, _ = draw_tumours(2, rewiring=0.0)
    assert ESTIMATORS["markov"](random_state=0).fit(C, X).predict_partial_correlations(C).std(0).max() < 0.03


def test_units_change_nothing_but_units(markov, tumours, unseen):
    units = np.array([1000, 0.01, 1, 3, 7])
    other = clone(markov).fit(tumours.C.assign(age=tumours.C["age"] * 365), tumours.X * units - 5)
    networks = other.predict_networks(unseen.C.assign(age=unseen.C["age"] * 365)) * units[:, None] / units
    np.testing.assert_allclose(networks, markov.predict_networks(unseen.C), atol=0.02)


def test_results_agree_with_each_other_and_with_scipy(markov, unseen):
    C, X = unseen.C[:20], unseen.X[:20].to_numpy(copy=True)
    precisions, means = markov.predict_precisions(C), markov.sample_networks(C).means
    diagonals = np.einsum("nii->ni", precisions)
    np.testing.assert_allclose(markov.predict_networks(C), np.eye(5) - precisions / diagonals[:, None], atol=1e-5)
    errors = np.einsum("ni,nij->nj", X - means, precisions) / diagonals
    np.testing.assert_allclose(markov.measure_mses(C, X), (errors**2).mean(1), rtol=1e-3)

    X[0, 2] = np.nan
    seen = ~np.isnan(X)
    expected = [
        stats.multivariate_normal(mean[has], np.linalg.inv(precision)[np.ix_(has, has)]).logpdf(x[has])
        for mean, precision, x, has in zip(means, precisions, X, seen)
    ]
    np.testing.assert_allclose(markov.log_likelihood(C, X), expected, rtol=1e-4)
    edges = markov.predict_partial_correlations(C).reshape(20, -1)
    np.testing.assert_allclose(pdist(markov.transform(C)), pdist(edges), atol=1e-4)


def test_strange_contexts_are_flagged_and_still_get_valid_precisions(markov, unseen):
    C = unseen.C[:3].assign(tissue=["bone", "lung", "lung"], age=[60, 1e6, 61])
    assert markov.flag_unfamiliar(C).tolist() == [True, True, False]
    assert markov.flag_unfamiliar(unseen.C).mean() < 0.03
    precisions = markov.predict_precisions(C)
    assert np.linalg.eigvalsh(precisions).min() > 0
    np.testing.assert_allclose(precisions, precisions.swapaxes(1, 2))


def test_intervals_cover_the_truth(markov, unseen):
    low, high = markov.predict_intervals(unseen.C)
    covered = ((low <= -unseen.precisions) & (-unseen.precisions <= high))[:, ~np.eye(5, dtype=bool)]
    assert covered.mean() > 0.8 and (high - low).mean() < 0.35


def test_tables_are_matched_by_name(markov, unseen):
    errors = markov.measure_mses(unseen.C, unseen.X)
    pd.testing.assert_series_equal(markov.measure_mses(unseen.C.iloc[:, ::-1], unseen.X.iloc[::-1, ::-1]), errors)
    with pytest.raises(ValueError, match="'age'"):
        markov.transform(unseen.C.drop(columns="age"))


def test_summaries_name_the_edges(markov, unseen):
    lung = unseen.C["tissue"] == "lung"
    top = markov.difference(unseen.C[lung], unseen.C[~lung]).iloc[0]
    assert (top["source"], top["target"]) == ("C", "D") and top["difference"] == pytest.approx(0.8, abs=0.2)
    assert set(markov.hubs(unseen.C[lung]).index[:2]) == set(markov.top_edges(unseen.C[lung], 1).iloc[0, :2])


def test_missing_genes_are_imputed_by_their_conditional_means(markov, unseen):
    C, X = unseen.C[:1], unseen.X[:1].assign(A=np.nan, B=np.nan)
    covariance, mean = np.linalg.inv(markov.predict_precisions(C)[0]), markov.sample_networks(C).means[0]
    expected = mean[:2] + covariance[:2, 2:] @ np.linalg.solve(covariance[2:, 2:], X.iloc[0, 2:] - mean[2:])
    np.testing.assert_allclose(markov.predict_expression(C, X).iloc[0, :2], expected, rtol=1e-4)


def test_missing_genes_are_neither_dropped_nor_inflating(markov, tumours, unseen):
    gappy = tumours.X.mask(np.random.default_rng(0).random(tumours.X.shape) < 0.15)
    found = clone(markov).fit(tumours.C, gappy).predict_partial_correlations(unseen.C)
    assert network_error(found, -unseen.precisions) < 0.25
    assert found[:, 1, 4].mean() == pytest.approx(0.3, abs=0.1)


def test_a_true_prior_network_helps_a_small_cohort():
    rng, truth = np.random.default_rng(0), np.kron(np.eye(10), [[0, 0.4], [0.4, 0]])
    C, X = rng.normal(size=(40, 1)), rng.multivariate_normal(np.zeros(20), np.linalg.inv(np.eye(20) - truth), 40)
    models = (ESTIMATORS["markov"](prior_network=prior, random_state=0).fit(C, X) for prior in (truth, None))
    helped, plain = (network_error(model.predict_partial_correlations(C[:1]), truth[None]) for model in models)
    assert helped < plain / 2


def test_low_rank_archetypes_agree_with_their_dense_form(markov, tumours, unseen):
    model = clone(markov).set_params(rank=4).fit(tumours.C, tumours.X)
    assert network_error(model.predict_partial_correlations(unseen.C), -unseen.precisions) < 0.7
    networks = model.sample_networks(unseen.C[:9])
    centred = unseen.X[:9].to_numpy() - networks.means
    errors = centred - np.einsum("ni,nij->nj", centred, model.predict_networks(unseen.C[:9]))
    np.testing.assert_allclose(model.measure_mses(unseen.C[:9], unseen.X[:9]), (errors**2).mean(1), rtol=1e-3)
    dense = networks.archetypes.linear(networks.weights).reshape(9, -1)
    np.testing.assert_allclose(pdist(model.transform(unseen.C[:9])), pdist(dense), atol=1e-4)


def test_an_array_that_cannot_fit_is_refused(markov, unseen, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 1000}))
    with pytest.raises(MemoryError, match="top_edges"):
        markov.predict_networks(unseen.C)


def test_the_gain_splits_into_means_and_rewiring(markov, tumours, unseen):
    table = ctxnet.split_gain(markov, *tumours[:2], *unseen[:2])
    assert table["mse"].iloc[-1] == pytest.approx(-markov.score(*unseen[:2]))
    assert (table["gain"] > 3 * table["standard_error"])[["means", "rewiring"]].all()


@pytest.mark.parametrize(
    ("network", "target"),
    [
        ("markov", 0.495),
        pytest.param("neighborhood", 0.495, marks=pytest.mark.lengthy),
        pytest.param("correlation", 0.69, marks=pytest.mark.lengthy),
    ],
)
@pytest.mark.slow
def test_real_tumours(data_folder, network, target):
    script = f"""
from experiments.data import Path, tcga_networks
from ctxnet.estimators.contextualized import ESTIMATORS
C, X, train = tcga_networks(Path({str(data_folder)!r}))
print(-ESTIMATORS[{network!r}](random_state=0).fit(C[train], X[train]).score(C[~train], X[~train]))
"""
    # At this size, the optimised code that the other tests go without is four times faster.
    options = {"env": os.environ | {"XLA_FLAGS": ""}, "cwd": Path(__file__).parents[2]}
    assert float(subprocess.check_output([sys.executable, "-c", script], **options)) <= target
