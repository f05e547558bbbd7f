"""Probabilities, unfamiliar samples and fragile clusters, against known truths."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from nebula_jax import FragileClustersWarning, Nebula, UnfamiliarSamplesWarning
from nebula_jax.fitting.calibration import Calibration, with_best
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.embedding import Embedding
from nebula_jax.fitting.resamples import Resamples
from nebula_jax.fitting.search import Search
from nebula_jax.statistics.memberships import bagged_memberships
from tests.cohorts import draw_cohort


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_the_label_is_made_the_best_cluster_and_little_else_changes(seed, k):
    rng = np.random.default_rng(seed)
    probs, labels = rng.dirichlet(np.ones(k), 30), rng.integers(k, size=30)
    changed = with_best(probs, labels)
    np.testing.assert_array_equal(changed.argmax(1), labels)
    np.testing.assert_allclose(changed.sum(1), 1)
    agreed = probs.argmax(1) == labels
    np.testing.assert_allclose(changed[agreed], probs[agreed], atol=1e-4)


def test_calibration_undoes_a_known_overconfidence():
    logits = 2 * np.random.default_rng(0).normal(size=(2000, 3))
    probs = special.softmax(logits, axis=1)
    assert np.abs(Calibration.fit(40 * logits, probs, 1).of_learned(40 * logits) - probs).mean() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_memberships_are_those_of_bayes_rule(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(1000, 1)) + rng.choice([-1.5, 1.5], (1000, 1))
    labels = (points[:, 0] > 0).astype(int)
    starts = np.where(rng.random((6, 1000)) < 0.8, labels, -1)
    found = bagged_memberships(points.astype(np.float32), labels, starts, 2, rng).mean(0)
    assert np.abs(found[:, 1] - special.expit(3 * points[:, 0])).mean() < 0.03


def weak_cohort(shift, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=1200)
    return rng.normal(size=(1200, 200)) + shift * truth[:, None] * (np.arange(200) < 20), truth


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_claims_come_true_where_clusters_overlap(seed):
    values, truth = weak_cohort(0.65, seed)
    model = Nebula(n_clusters=2, random_state=0).fit(values[:600])
    for probs, own in ((model.responsibilities_, truth[:600]), (model.predict_proba(values[600:]), truth[600:])):
        right = np.mean(probs.argmax(1) == own)
        assert max(right, 1 - right) < 0.95, "some samples must be in doubt"
        assert probs.max(1).mean() == pytest.approx(max(right, 1 - right), abs=0.07)


def test_clusters_of_noise_are_fragile_and_unsure():
    with pytest.warns(FragileClustersWarning, match="2 of the 2"):
        model = Nebula(n_clusters=2, random_state=0).fit(weak_cohort(0, 0)[0][:600])
    assert model.responsibilities_.max(1).mean() < 0.6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_noise_that_helped_to_make_the_clusters_is_no_marker(seed):
    values = weak_cohort(0, seed)[0][:600]
    model = Nebula(n_clusters=2, random_state=0).fit(values)
    naive = stats.ttest_ind(values[model.labels_ == 0], values[model.labels_ == 1]).pvalue
    assert np.sum(stats.false_discovery_control(naive) < 0.05) > 15
    assert model.markers()["feature"].nunique() < 5


@pytest.mark.parametrize("name", ["fitted", "sampled"])
def test_plain_clusters_are_firm_and_strangers_are_flagged(name, request):
    model = request.getfixturevalue(name)
    assert model.stability_[["probability", "jaccard"]].min(axis=None) > 0.95
    rna = draw_cohort(5)[0]["rna"]
    assert model.flag_unfamiliar({"rna": rna}).mean() < 0.05

    strangers = {"rna": rna + 3 * (np.arange(60) >= 45)}
    assert model.flag_unfamiliar(strangers).mean() > 0.9
    with pytest.warns(UnfamiliarSamplesWarning):
        assert model.predict_proba(strangers).max(axis=1).median() < 0.5


def test_a_level_that_subsamples_would_not_choose_is_in_doubt():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [60, 30, 30])
    points = (rng.normal(size=(120, 2)) + 12 * np.array([[0, 0], [2, 0], [2, 1]])[truth]).astype(np.float32)
    embedding = Embedding(points - points.mean(0), np.eye(2), 1, {}, [], has_dependence=True, has_clumps=True)
    resamples = Resamples.of(embedding, Search(points, 3, 5, Constants()), [truth] * 3)
    assert resamples.levels(3, concentration=1) == [3] * 8

    firm = resamples.verdict(truth)
    np.testing.assert_allclose(firm.memberships, np.eye(3)[truth], atol=0.01)
    np.testing.assert_allclose(firm.recovery, 1)

    # Half of them join the last two clusters, and so take a sample of those for either.
    doubted = resamples.verdict(truth, [2, 3] * 4)
    np.testing.assert_allclose(doubted.memberships[np.arange(120), truth], np.where(truth, 0.75, 1), atol=0.03)
    np.testing.assert_allclose(doubted.recovery, [1, 0.75, 0.75], atol=0.03)
