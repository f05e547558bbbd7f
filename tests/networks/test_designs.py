"""Paired samples, cells of a few donors, weights, copies, partial priors and offsets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LinearRegression

import ctxnet
from ctxnet.cohort.statistics.splits import hold_out
from ctxnet.cohort.tables import as_table
from ctxnet.estimators.inputs import prior_matrix, training_data
from ctxnet.fitting.newcomers import fit_newcomers
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import pooled_network
from ctxnet.statistics.intervals import Intervals, main_axes
from ctxnet.statistics.repeats import with_copies_joined
from ctxnet.statistics.sampling import Sampling


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def with_edge(edges, p, rng):
    """Independent genes, but for each row's correlation between the first two."""
    X = rng.normal(size=(len(edges), p))
    X[:, 1] = edges * X[:, 0] + np.sqrt(1 - edges**2) * X[:, 1]
    return X


def test_an_edge_that_differs_within_patients_is_found_with_its_interval(rng):
    tumour = np.arange(800) % 2
    C, X = pd.DataFrame({"tumour": tumour, "age": rng.normal(size=800)}), with_edge(1.6 * tumour - 0.8, 6, rng)
    model = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(C, X, groups=np.arange(800) // 2)
    assert model.predict_partial_correlations(C[:2])[:, 0, 1] == pytest.approx([-0.8, 0.8], abs=0.1)
    lower, upper = np.asarray(model.predict_intervals(C[:2], 0.999))[:, :, 0, 1]
    assert (lower < [-0.8, 0.8]).all() and (upper > [-0.8, 0.8]).all() and (upper - lower < 0.3).all()


def test_visits_that_move_only_means_rewire_nothing(rng):
    visit = np.arange(1200) % 3
    X = rng.normal(size=(1200, 6)) + 2 * rng.normal(size=(3, 6))[visit]
    C = pd.DataFrame({"visit": visit.astype(str)})
    assert ctxnet.rewiring_test(C, X, groups=np.arange(1200) // 3, random_state=0).p_value > 1e-3


def test_row_order_changes_nothing(markov, tumours, unseen):
    shuffled = clone(markov).fit(tumours.C.sample(frac=1, random_state=0), tumours.X)
    np.testing.assert_allclose(shuffled.predict_networks(unseen.C), markov.predict_networks(unseen.C), atol=1e-6)


@given(st.integers(0, 2**32))
@settings(max_examples=10, deadline=None)
def test_rows_with_ties_groups_and_weights_come_in_one_order(seed):
    rng = np.random.default_rng(seed)
    given = rng.normal(size=(60, 2)), rng.poisson(1, (60, 3)), rng.uniform(1, 2, 60), rng.integers(20, size=60)
    order = rng.permutation(60)
    first, second = training_data(*given), training_data(*(table[order] for table in given))
    for name in ("context", "weights", "groups"):
        np.testing.assert_array_equal(getattr(first.cohort, name), getattr(second.cohort, name))
    np.testing.assert_array_equal(first.x, second.x)


def test_rows_without_weight_have_no_say_in_screening(rng):
    context, targets = rng.normal(size=(600, 2)).astype(np.float32), rng.normal(size=(600, 10)).astype(np.float32)
    targets[:400] += context[:400, :1]
    targets[400:] += 5 * context[400:, 1:]
    cohort = Cohort(context, np.ones(600), np.arange(600))
    assert cohort.screen(targets, 0, 1).columns.tolist() == [0, 1]
    assert cohort.only(np.arange(400)).screen(targets, 0, 1).columns.tolist() == [0]


def test_the_rewiring_test_judges_a_label_on_few_donors_by_their_number():
    donor = np.arange(1200) // 100
    on_donors, on_cells = [], []
    for rng in np.random.default_rng(0).spawn(20):
        X = with_edge(rng.uniform(-0.8, 0.8, 12)[donor], 4, rng)
        on_donors.append(ctxnet.rewiring_test(donor % 2, X, groups=donor, random_state=0).p_value)
        on_cells.append(ctxnet.rewiring_test(donor % 2, X, random_state=0).p_value)
    assert np.sum(np.less(on_donors, 0.05)) <= 4 < np.sum(np.less(on_cells, 0.05))

    stimulated = np.arange(1200) % 2
    within = ctxnet.rewiring_test(stimulated, with_edge(0.7 * stimulated, 4, rng), groups=donor, random_state=0)
    assert within.p_value < 0.01 and within.edges.query("q_value < 0.01")[
        ["source", "target"]
    ].to_numpy().tolist() == [[0, 1]]


def test_a_new_level_is_predicted_by_how_levels_differ(rng):
    disease = np.arange(1300) % 13
    X = 2 * rng.normal(size=(13, 1))[disease] + rng.normal(size=(1300, 6))  # diseases move all genes alike
    X[disease == 12] += 4 - X[disease == 12].mean()
    C, known = pd.DataFrame({"disease": disease.astype(str)}), disease < 12
    model = ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(C[known], X[known])
    assert -model.score(C[~known], X[~known]) < 1.5, (
        "the mean of the others leaves 1.2, and the cohort's mean about 17"
    )
    assert np.abs(model.mean_network(C[known])).max(axis=None) < 0.1


@pytest.mark.parametrize("pairwise", [False, True])
def test_a_new_level_gets_the_edges_that_levels_share_and_not_those_of_a_large_one(pairwise, rng):
    disease = np.r_[np.zeros(4000, int), np.arange(1200) % 12 + 1]
    X = np.c_[with_edge(np.full(5200, 0.7), 2, rng), with_edge(0.9 * (disease == 0), 2, rng)]
    X = np.c_[X, 3 * rng.normal(size=(13, 2))[disease] + rng.normal(size=(5200, 2))]
    data = training_data(pd.Series(disease.astype(str)), as_table(X, "X"), None, None, None, rescale=True)
    network = fit_newcomers(data, pairwise, rng).network
    assert network[0, 1] > 0.45 and abs(network[2, 3]) < 0.15


@pytest.mark.parametrize("seed", range(5))
def test_no_seed_splits_the_rows_by_their_values(seed, rng):
    data = training_data(rng.normal(size=(1000, 1)), rng.normal(size=(1000, 3)))
    (fold,) = hold_out(data.cohort.groups, 0.5, 1, np.random.default_rng(seed))
    assert np.abs(data.x[fold.train].mean(0)).max() < 0.15  # nearly five standard errors


def screened(context, targets, weights, groups):
    cohort = Cohort(context.astype(np.float32), weights / weights.mean(), groups)
    return cohort.screen(targets.astype(np.float32), most_curves=0, rounds=1).columns.tolist()


def test_a_label_on_donors_is_judged_by_the_number_of_donors():
    donor = np.arange(1600) // 200
    context = np.c_[donor % 2, np.arange(1600) % 2] * 2.0 - 1
    by_donor, by_cell = [], []
    for rng in np.random.default_rng(0).spawn(40):
        targets = rng.normal(size=(8, 30))[donor] + 0.3 * context[:, 1:] + rng.normal(size=(1600, 30))
        by_donor.append(screened(context, targets, np.ones(1600), donor))
        by_cell.append(screened(context, targets, np.ones(1600), np.arange(1600)))
    assert all(0 in found for found in by_cell), "donors differ, so cells that pass for independent find any label"
    assert np.mean([0 in found for found in by_donor]) < 0.2
    assert all(1 in found for found in by_donor), "what varies within donors is still found"


def test_screening_and_the_pooled_network_follow_the_weights(rng):
    is_heavy = np.arange(2000) % 2
    weights, groups = np.where(is_heavy, 1, 0.002), np.arange(2000)
    context = rng.normal(size=(2000, 2))
    targets = context[groups, is_heavy, None] + rng.normal(size=(2000, 10))
    assert screened(context, targets, np.ones(2000), groups) == [0, 1]
    assert screened(context, targets, weights, groups) == [1]

    x = with_edge(1.6 * is_heavy - 0.8, 3, rng)
    network, _ = pooled_network(x, Sampling(weights / weights.mean(), groups), pairwise=True)
    assert network[0, 1] == pytest.approx(np.corrcoef(x[1::2].T)[0, 1], abs=0.05)


def test_a_tiny_weight_is_a_dropped_row_unless_such_rows_are_many(rng):
    C, X = rng.normal(size=(3000, 2)), rng.normal(size=(3000, 3))
    kept = np.arange(3000) < 1000
    tiny, dropped = training_data(C, X, kept + 1e-6), training_data(C[kept], X[kept])
    np.testing.assert_array_equal(tiny.x, dropped.x)
    np.testing.assert_array_equal(tiny.cohort.context, dropped.cohort.context)
    assert len(training_data(C, X, (np.arange(3000) < 10) + 1e-4).x) == 3000


@pytest.mark.parametrize("n_donors", [8, 200])
def test_intervals_cover_the_mean_of_donors_that_differ(n_donors):
    donor = np.arange(1600) % n_donors
    weights = np.eye(2)[donor % 2]
    sampling = Sampling(np.ones(1600), donor)
    rng = np.random.default_rng(0)
    influences = (rng.normal(size=(n_donors, 2000))[donor] + rng.normal(size=(1600, 2000))).astype(np.float32)
    intervals = Intervals.fit(
        main_axes(weights, np.eye(2), sampling.weights), weights, influences.__getitem__, sampling
    )
    lower, upper = intervals.limits(np.eye(2), np.zeros((2, 2000)), 0.9)
    # The jackknife errs on the safe side with few donors.
    assert 0.88 < np.mean((lower < 0) & (upper > 0)) < 0.95


@given(st.integers(0, 2**32))
def test_copies_share_a_group_and_nothing_else_does(seed):
    rng = np.random.default_rng(seed)
    originals = rng.integers(30, size=60)
    values = rng.normal(size=(30, 6))
    values[rng.integers(30), 0] = np.nan
    joined = with_copies_joined(np.arange(60), values[originals])
    np.testing.assert_array_equal(joined[:, None] == joined, originals[:, None] == originals)
    assert len(set(with_copies_joined(np.arange(60), rng.integers(2, size=(60, 3))))) == 60


def test_copies_join_the_groups_that_hold_them(rng):
    values = rng.normal(size=(40, 6))
    values[2] = values[1]
    joined = with_copies_joined(np.arange(40) // 2, values)
    assert len(set(joined[:4])) == 1 and len(set(joined)) == 19


def test_copied_rows_are_no_evidence_of_rewiring(rng):
    C, X = np.tile(rng.normal(size=(200, 3)), (2, 1)), np.tile(rng.normal(size=(200, 20)), (2, 1))
    assert ctxnet.rewiring_test(C, X, random_state=0).p_value > 1e-3


def test_a_prior_network_may_lack_genes_and_have_others():
    names = ["other", "c", "a"]
    prior = pd.DataFrame([[0, 0.1, 0.2], [0.1, 0, 0.3], [0.2, 0.3, 0]], names, names)
    genes = pd.Index(["a", "b", "c"])
    np.testing.assert_allclose(
        prior_matrix(prior[names[::-1]], genes), [[0, 0, 0.3], [0, 0, 0], [0.3, 0, 0]], 1e-6
    )
    with pytest.raises(ValueError, match="under two of the genes"):
        prior_matrix(prior, genes.str.upper())
    with pytest.raises(ValueError, match="both axes"):
        prior_matrix(prior[:2], genes)


@pytest.mark.parametrize("has_population_effect", [False, True])
def test_an_offset_leaks_no_labels_and_counts_as_far_as_it_predicts(has_population_effect, rng):
    C, X = rng.uniform(-1, 1, (1500, 3)), rng.normal(size=(1500, 4))
    y = 2 * C[:, 0] * X[:, 0] + 0.3 * rng.normal(size=1500) + 3 * has_population_effect * np.abs(X[:, 1])
    model = ctxnet.ContextualizedRegressor(offset=ExtraTreesRegressor(30, random_state=0), random_state=0)
    assert model.fit(C[:1000], X[:1000], y[:1000]).score(C[1000:], X[1000:], y[1000:]) > 0.85
    assert model.fitted_.offset_shares == pytest.approx([float(has_population_effect)], abs=0.3)


def test_an_offset_sees_no_row_without_weight(rng):
    C, X = rng.uniform(-1, 1, (1000, 3)), rng.normal(size=(1000, 4))
    counts = np.arange(1000) % 2
    y = np.where(counts, X[:, 0], -5 * X[:, 0]) + 0.1 * rng.normal(size=1000)
    model = ctxnet.ContextualizedRegressor(offset=LinearRegression(), random_state=0)
    assert model.fit(C, X, y, sample_weight=counts).fitted_.offsets[0].coef_[0] > 0


def test_an_offset_classifier_leaks_no_labels_and_bears_a_class_of_one(rng):
    C, X = rng.uniform(-1, 1, (1500, 1)), rng.normal(size=(1500, 2))
    y = 1 * (C[:, 0] * X[:, 0] > 0)
    y[0] = 2
    model = ctxnet.ContextualizedClassifier(offset=ExtraTreesClassifier(30, random_state=0), random_state=0)
    assert model.fit(C[:1000], X[:1000], y[:1000]).score(C[1000:], X[1000:], y[1000:]) > 0.85
