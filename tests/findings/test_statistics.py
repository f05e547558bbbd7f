import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.cluster import AgglomerativeClustering
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import ctxnet
from ctxnet.cohort.statistics import association, cox


@given(st.integers(0, 2**32))
def test_log_rank_matches_statsmodels_with_ties_and_a_group_without_events(seed):
    rng = np.random.default_rng(seed)
    labels, times = np.arange(60) % 4, rng.integers(12, size=60)
    events = (rng.random(60) < 0.7) & (labels > 0)
    ours = ctxnet.log_rank(labels, np.c_[times, events], n_permutations=0)
    assert ours.p_value == pytest.approx(survdiff(times, events, labels)[1])
    pairs = [np.isin(labels, pair) for pair in combinations(range(4), 2)]
    expected = [survdiff(times[rows], events[rows], labels[rows])[1] for rows in pairs]
    np.testing.assert_allclose(ours.pairs["p_value"], expected, rtol=1e-6)
    assert ours.adjusted_p_value == pytest.approx(min(1, 6 * ours.min_pairwise_p_value))


def test_small_groups_get_the_exact_permutation_p_value():
    survival = np.c_[np.arange(1, 13), np.ones(12)]
    each = np.array([ctxnet.log_rank(np.arange(12) == k, survival, n_permutations=0).p_value for k in range(12)])
    test = ctxnet.log_rank(np.arange(12) == 0, survival)
    assert test.method == "permutation" and each[0] < 0.002
    assert test.p_value == pytest.approx(np.mean(each <= each[0]), abs=0.025)


def test_unusable_samples_are_counted_and_curves_match_a_closed_form():
    survival = pd.DataFrame(
        {"dead": [1, 0, 1, 1, 1, 1, np.nan], "days": [2, 3, 5, 9, -4, np.nan, 1]}, list("abcdefg")
    )
    labels = pd.Series("x", list("abcdefgh"))
    curve = ctxnet.kaplan_meier(labels, survival[::-1])
    expected = [[0, 1, 4], [2, 3 / 4, 4], [3, 3 / 4, 3], [5, 3 / 8, 2], [9, 0, 1]]
    np.testing.assert_allclose(curve[["time", "survival", "at_risk"]], expected, atol=1e-12)
    assert curve.attrs["n_left_out"] == ctxnet.log_rank(labels, survival).n_left_out == 4


@given(st.integers(0, 2**32))
def test_limits_of_curves_are_greenwoods_on_the_log_log_scale(seed):
    rng = np.random.default_rng(seed)
    times, events = rng.integers(12, size=40), rng.random(40) < 0.7
    curve = ctxnet.kaplan_meier(np.zeros(40), np.c_[times, events]).set_index("time")
    theirs = SurvfuncRight(times, events)
    inside = theirs.surv_prob > 0
    survival = theirs.surv_prob[inside, None]
    errors = theirs.surv_prob_se[inside, None] / (survival * np.log(survival))
    expected = survival ** np.exp(stats.norm.ppf([0.025, 0.5, 0.975]) * errors)
    np.testing.assert_allclose(curve.loc[theirs.surv_times[inside], ["lower", "survival", "upper"]], expected)
    assert curve.notna().all(axis=None)


def test_ridge_cox_coefficients_zero_the_score_of_a_plain_loop():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3))
    times, events = rng.exponential(np.exp(-x[:, 0])), rng.random(50) < 0.7
    coefficients = cox._ridge_coefficients(x, times, events, 0.1)
    hazards = np.exp(x @ coefficients)
    score = sum(x[i] - np.average(x, 0, hazards * (times >= times[i])) for i in np.flatnonzero(events))
    np.testing.assert_allclose(score / 50, 0.1 * coefficients, atol=1e-4)


def test_a_sample_censored_at_an_event_outlived_it_and_tied_risks_count_half():
    times, events = np.array([1, 1, 1, 2]), np.array([True, True, False, False])
    assert cox.harrell_concordance(times, events, np.array([3, 0, 0, 1])) == 2.5 / 4


def test_concordance_is_held_out():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 100))
    survival = np.c_[rng.exponential(np.exp(-2 * features[:, 0])), np.ones(400)]
    best = (1 - stats.kendalltau(survival[:, 0], features[:, 0]).statistic) / 2
    assert ctxnet.cox_concordance(features[:, :2], survival)["concordance"] == pytest.approx(best, abs=0.02)
    assert ctxnet.cox_concordance(features[:, 1:], survival, train=np.arange(400) < 100)[
        "concordance"
    ] == pytest.approx(0.5, abs=0.07)
    with pytest.raises(ValueError, match="too few"):
        ctxnet.cox_concordance(features, survival * [1, 0])


def test_log_p_values_match_scipy_and_do_not_underflow():
    rng = np.random.default_rng(0)
    labels, values = rng.integers(3, size=9000), rng.normal(size=9000)
    expected = stats.f_oneway(*(values[labels == k] for k in range(3))).pvalue
    assert association.log_p_value(labels, pd.Series(values)) == pytest.approx(np.log(expected))
    assert association.log_chi2_tail(5000, 2) == pytest.approx(-2500)
    assert association.log_f_tail(4000, 2, 9000) == pytest.approx(-4500 * np.log1p(8000 / 9000))
    assert association.fisher_combination(np.log([0.1, 0.3])) == pytest.approx(
        np.log(stats.combine_pvalues([0.1, 0.3]).pvalue)
    )


def test_subtypes_are_wards_and_their_number_is_given_matched_or_chosen():
    rng = np.random.default_rng(0)
    truth, disease = rng.integers(4, size=200), rng.choice(["a", "b"], 200)
    points = 9 * np.eye(4)[truth] + rng.normal(size=(200, 4))
    assert (
        ctxnet.agreement(ctxnet.Subtypes(7).fit(points).labels_, AgglomerativeClustering(7).fit_predict(points))[
            "ari"
        ]
        == 1
    )
    assert ctxnet.agreement(ctxnet.Subtypes().fit(points[:150]).predict(points[150:]), truth[150:])["ari"] == 1
    found = ctxnet.Subtypes().fit(points, by=disease, reference=np.where(disease == "a", truth % 2, np.nan))
    assert found.labels_.groupby(disease).nunique().tolist() == [2, 4]
    named = ctxnet.Subtypes().fit(table := pd.DataFrame(points))
    assert named.predict(table.iloc[:, ::-1]).equals(named.labels_)
    assert ctxnet.Subtypes().fit(np.ones((9, 2))).labels_.eq(1).all()


def test_subtypes_are_explained_by_their_context_and_edges(markov, tumours):
    labels = pd.Series(np.where(tumours.C["tissue"] == "lung", "x", "y"), tumours.C.index)
    table = ctxnet.drivers(labels, tumours.C[::-1]).query("group == 'x'").set_index("feature")
    assert table.index[0] == "tissue=lung" and table["effect"].iloc[0] > 0 and table.loc["noise", "q_value"] > 0.01
    expected = stats.chi2_contingency(pd.crosstab(labels, tumours.C["flag"]), correction=False).pvalue
    assert 10 ** table.loc["flag", "log10_p"] == pytest.approx(expected, rel=1e-4)
    assert ctxnet.subtype_edges(markov, tumours.C, labels, 1).iloc[0, :3].tolist() == ["x", "C", "D"]


def test_one_small_group_does_not_stop_the_log_rank_test():
    rng = np.random.default_rng(0)
    labels = np.r_[np.arange(400) % 2, [2] * 3]
    survival = np.c_[rng.exponential(np.where(labels == 1, 3, 1)), np.ones(403)]
    large = ctxnet.log_rank(labels[:400], survival[:400]).p_value
    test = ctxnet.log_rank(labels, survival)
    assert large < test.p_value < test.adjusted_p_value < 10 * large < 1e-15
    assert ctxnet.log_rank(labels, survival, n_permutations=99).p_value == 0.01


def test_a_small_groups_far_tail_is_never_below_the_exact_one():
    """Few of all subsets are as extreme as the first to die. The chi-squared tail claims far fewer."""
    survival, labels = np.c_[np.arange(1, 201), np.ones(200)], np.arange(200) < 5
    exact = 1 / math.comb(200, 5)
    assert ctxnet.log_rank(labels, survival, n_permutations=0).p_value < exact
    assert exact < ctxnet.log_rank(labels, survival).p_value < 1e-5
