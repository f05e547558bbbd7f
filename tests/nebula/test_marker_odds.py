"""Markers' statistics against SciPy, and their probabilities against the shifts that were drawn."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from nebula_jax import Nebula
from nebula_jax.core.observations import Statistics
from nebula_jax.fitting.contrasts import contrasts
from nebula_jax.fitting.marker_prior import marker_log_odds


@jax.jit(static_argnames="k")
def contrasts_of(values, labels, k):
    statistics = Statistics((values, values**2), None)
    return contrasts(
        statistics, np.ones((len(values), 1)), jax.nn.one_hot(labels, k), values.shape[1], values.shape[1]
    )


def marker_probs(values, labels, k):
    tests = contrasts_of(values, labels, k)
    return special.expit(jax.jit(marker_log_odds)(tests, np.zeros((k, values.shape[1])), np.ones(k)))


def normal_score(first, second):
    """The lesser of Student's and Welch's statistics, on the normal scale."""
    least = min(abs(stats.ttest_ind(first, second, equal_var=equal).statistic) for equal in (True, False))
    return stats.norm.isf(stats.t.sf(least, len(first) + len(second) - 2))


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 2**32))
def test_scores_are_those_of_t_tests(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(4), [10, 15, 20, 25])
    values = rng.normal(size=(70, 3)) * rng.uniform(0.5, 2, (4, 3))[labels] + rng.normal(size=(4, 3))[labels]
    found = jax.device_get(contrasts_of(values, labels, 4))
    for cluster, feature in np.ndindex(4, 3):
        column, rival = values[:, feature], found.rivals[cluster, feature]
        own, others = labels == cluster, labels != cluster
        assert found.rest.scores[rival, feature] == np.delete(found.rest.scores[:, feature], cluster).max()
        for contrast, rows in ((found.rest, others), (found.rest_but_rival, others & (labels != rival))):
            expected = normal_score(column[own], column[rows])
            assert contrast.scores[cluster, feature] ** 0.5 == pytest.approx(expected, rel=0.01, abs=0.01)


def test_one_clusters_shift_is_no_marker_of_the_others():
    labels = np.arange(300) % 3
    shifts = np.zeros((3, 400))
    shifts[0, :20] = 2
    shifts[:, 20:30] = [[-2], [0], [2]]
    probs = marker_probs(shifts[labels] + np.random.default_rng(0).normal(size=(300, 400)), labels, 3)
    assert probs[0, :20].min() > 0.99
    assert probs[1:, :20].mean() < 0.1
    assert probs[[0, 2], 20:30].min() > 0.99


def test_two_clusters_share_their_markers():
    labels = np.arange(300) % 2
    values = np.outer(labels, np.arange(400) < 20) + np.random.default_rng(0).normal(size=(300, 400))
    probs = marker_probs(values, labels, 2)
    np.testing.assert_allclose(probs[0], probs[1], atol=1e-3)
    assert probs[:, :20].min() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_claims_come_true_for_shifts_of_many_sizes(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 200, p=[0.4, 0.3, 0.2, 0.1])
    shifts = rng.gamma(8, 0.08, (4, 20_000)) * rng.choice([-1, 0, 1], (4, 20_000), p=[0.02, 0.96, 0.02])
    probs = marker_probs(shifts[labels] + rng.normal(size=(200, 20_000)), labels, 4)
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)):
        claims = (probs > low) & (probs <= high)
        assert probs[claims].mean() == pytest.approx(np.mean(shifts[claims] != 0), abs=0.05)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.slow
@pytest.mark.lengthy
def test_a_cut_of_one_gaussian_has_no_markers_as_a_rule():
    listed = []
    for rng in np.random.default_rng(0).spawn(3):
        values = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 200)) + rng.normal(size=(300, 200))
        model = Nebula(n_clusters=2, random_state=0).fit(values)
        naive = stats.ttest_ind(values[model.labels_ == 0], values[model.labels_ == 1]).pvalue
        assert np.mean(naive < 1e-4) > 0.5
        listed.append(model.markers()["feature"].nunique())
    assert np.median(listed) < 5
