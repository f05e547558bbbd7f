"""The stages of the default fit, each on its own against a known truth."""

from dataclasses import replace

import numpy as np
import optax
import pytest

from ctxnet import core
from ctxnet.cohort.simulated import draw_from_precisions
from ctxnet.estimators.inputs import training_data
from ctxnet.fitting.assessment import assess
from ctxnet.fitting.candidates import Candidate, RidgeUnits
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.fitting.data import encoder_inputs, side_inputs
from ctxnet.fitting.ensemble import Recipe, _effective_size, _n_epochs
from ctxnet.fitting.networks import NetworkSettings, model_means, pose, prepare, scale, screen_edges
from ctxnet.fitting.stacking import Trial, choose_members
from ctxnet.statistics.cohort import Cohort

N = 4000
UNITS = np.array([1.0, 10.0, 0.1, 2.0])
SETTINGS = NetworkSettings(
    network_class=core.MARKOV,
    mixing="auto",
    penalized=True,
    prior_network=None,
    means_follow_context=True,
    variances_follow_context=True,
    screen_context=True,
    standardize=True,
    rank=None,
)
RECIPE = Recipe(
    encoder=core.LinearEncoder,
    n_archetypes=None,
    l1=0.0,
    n_bootstraps=1,
    optimizer=optax.adam,
    learning_rate=0.01,
    batch_size=100,
    max_epochs=None,
    patience=None,
    validation_fraction=0.2,
)

# Column 0 of the context moves the means, column 1 a standard deviation, column 2 an edge, and column 3 nothing.
RNG = np.random.default_rng(0)
C = RNG.uniform(-1, 1, size=(N, 4))
NETWORKS = np.zeros((N, 4, 4))
NETWORKS[:, 0, 1] = NETWORKS[:, 1, 0] = 0.5 * C[:, 2]
NETWORKS[:, 2, 3] = NETWORKS[:, 3, 2] = 0.4
MEANS = 5 + UNITS * np.sin(3 * C[:, :1])
X = MEANS + UNITS * np.exp(np.outer(C[:, 1], [0, 0, 0, 0.4])) * draw_from_precisions(np.eye(4) - NETWORKS, RNG)
ROWS = training_data(C, X).frame.index  # the order in which every stage has them
C, X, MEANS = C[ROWS], X[ROWS], MEANS[ROWS]


@pytest.fixture(scope="module")
def data():
    return training_data(C, X)


@pytest.fixture(scope="module")
def centred(data):
    return model_means(data, SETTINGS, np.random.default_rng(0))


@pytest.fixture(scope="module")
def scaled(data, centred):
    return scale(data.cohort, centred, SETTINGS, None, [])


def strongest_column(features):
    return features.terms[features.variances.argmax(), 0]


@pytest.mark.parametrize("standardize", [True, False])
def test_centre_splits_expression_into_the_true_means_and_residuals(data, standardize):
    centred = model_means(data, replace(SETTINGS, standardize=standardize), np.random.default_rng(0))
    means = centred.centers + centred.scales * centred.means(data.cohort.context)
    # About six coefficients from 4,000 rows miss by sqrt(6 / 4000) = 0.04. A line would miss by 0.4.
    assert np.sqrt(np.mean(((means - MEANS) / UNITS) ** 2)) < 0.08
    # Leave-one-out residuals exceed the fitted ones by their leverage.
    residuals = centred.scales * centred.residuals
    np.testing.assert_allclose(residuals / UNITS, (X - means) / UNITS, rtol=0.05, atol=1e-4)
    assert (residuals.std(0) > (X - means).std(0)).all()


def test_centre_leaves_the_values_alone_for_the_published_recipe(data):
    settings = replace(SETTINGS, standardize=False, means_follow_context=False)
    np.testing.assert_allclose(model_means(data, settings, np.random.default_rng(0)).residuals, X, atol=1e-4)


@pytest.mark.parametrize("network_class", [core.MARKOV, core.CORRELATION], ids=lambda kind: kind.name)
def test_scale_divides_by_the_conditional_or_marginal_standard_deviations(data, centred, network_class):
    scaled = scale(data.cohort, centred, replace(SETTINGS, network_class=network_class), None, [])
    covariance = np.cov(centred.residuals.T)
    variances = np.diag(covariance) if network_class.pairwise else 1 / np.diag(np.linalg.inv(covariance))
    deviations = np.exp(scaled.log_deviations.intercepts)
    # Shrinkage changes little at 1,000 rows a gene. The two kinds of deviation differ by 8%.
    np.testing.assert_allclose(deviations, np.sqrt(variances), rtol=0.03)
    np.testing.assert_allclose(scaled.x * deviations, centred.residuals, atol=1e-5)
    np.testing.assert_allclose(scaled.errors.std(0), 1, rtol=0.03)
    assert scaled.loss == core.ScaledNetworkModel(network_class)
    assert strongest_column(scaled.scale_features) == 1


def test_scale_gives_white_components_for_a_low_rank(data, centred):
    scaled = scale(data.cohort, centred, SETTINGS, 3, [])
    np.testing.assert_allclose(np.cov(scaled.x.T), np.eye(3), atol=0.01)
    assert scaled.subspace.subspace.loadings.shape == (4, 3)


def test_screen_edges_puts_the_column_that_rewires_first(data, centred, scaled):
    features = screen_edges(data.cohort, scaled, centred.means)[0].features
    assert strongest_column(features) == 2
    assert features.variances[features.terms[:, 0] != 2].sum() < 0.2 * features.variances.max()


def test_pose_starts_from_the_pooled_network_of_the_given_rows_alone(data, centred, scaled):
    problem = pose(data, scaled, screen_edges(data.cohort, scaled, centred.means)[0].features, SETTINGS, RECIPE)
    assert problem.searches and len(problem.candidates) == 8
    rows = np.flatnonzero(C[:, 2] > 0.5)
    precision = np.linalg.inv(np.cov(scaled.x[rows].T))
    expected = np.eye(4) - precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))
    # Edge 0-1 is 0.37 in these rows and zero in all. Shrinkage moves an edge by about its standard error, 0.03.
    np.testing.assert_allclose(problem.origin(Candidate(from_pooled=True), rows)["network"], expected, atol=0.08)
    assert not problem.origin(Candidate(), rows)["network"].any()
    assert problem.empty_loss == pytest.approx(np.square(scaled.x).sum(1).mean(), rel=1e-4)


def test_pose_has_one_candidate_and_the_raw_context_for_the_published_recipe(data, centred, scaled):
    problem = pose(data, scaled, None, replace(SETTINGS, penalized=False, standardize=False), RECIPE)
    assert problem.candidates == [Candidate(40)]
    assert not problem.searches and problem.units is None
    np.testing.assert_allclose(problem.samples.context, C, atol=1e-6)


def test_assess_measures_the_noise_and_the_familiar_contexts(markov, tumours):
    data = training_data(tumours.C, tumours.X)
    function = markov.fitted_.function
    networks = function(data.frame)
    residuals = tumours.X.loc[data.frame.index].to_numpy() - networks.means
    z = residuals / networks.spreads
    errors = [row - row @ network for row, network in zip(z, networks.archetypes.mix(networks.weights))]
    fitted = assess(function, data, 2 * residuals / function.scales, [])
    assert fitted.noise == pytest.approx(4 * np.mean(np.square(errors)), rel=1e-4)
    assert {"tissue", "age"} <= set(markov.relevant_context_)
    assert fitted.novelty.is_novel(data.cohort.context).mean() <= 0.005
    assert fitted.novelty.is_novel(data.cohort.context + 10).all()


def test_members_are_those_whose_average_does_best():
    """Candidates 1 and 2 are poor, and err in opposite ways. Candidate 3 gives no number."""
    predictions = np.array([[0.9, 0], [0.4, 1], [-1.2, -0.6], [0, 0]])

    def total_losses(shares):
        return np.where(shares[:, 3] > 0, np.nan, np.sum((shares @ predictions) ** 2, axis=1))

    assert choose_members(total_losses, 4, 3).tolist() == [0, 2, 1]


def test_a_trial_scores_averages_as_an_ensemble_predicts(markov, tumours):
    function = markov.fitted_.function
    context, members = function.design.transform(tumours.C)[:40], function.ensemble.members
    x = np.random.default_rng(0).normal(size=(40, tumours.X.shape[1])).astype(np.float32) / 2
    inputs, side = encoder_inputs(function.features, context), side_inputs(function.scale_features, context)
    trial = Trial(members, core.Samples(inputs, x, side), np.arange(40.0))

    log_scales = function.ensemble.side("log_scales", side)
    z, networks = x * np.exp(log_scales), function.archetypes.mix(function.ensemble.weights(inputs))
    losses = [np.sum((row - row @ network) ** 2) for row, network in zip(z, networks)] - 2 * log_scales.sum(1)
    assert trial.losses(np.full((1, len(members)), 1 / len(members))) == pytest.approx(
        trial.weights @ losses, 1e-3
    )


@pytest.mark.parametrize("rank", [None, 3])
def test_validation_rows_have_no_say_in_what_candidates_train_on(data, rank):
    rows = np.flatnonzero(np.arange(N) % 5)
    changed = data.x.copy()
    changed[::5] = changed[::5] * data.cohort.context[::5, 3:] + data.cohort.context[::5, 3:]
    known = replace(data, cohort=data.cohort.only(rows))
    (_, first, terms), (_, second, other_terms) = (
        prepare(replace(known, x=x), SETTINGS, rank, np.random.default_rng(0), []) for x in (data.x, changed)
    )
    np.testing.assert_allclose(np.abs(first.x[rows]), np.abs(second.x[rows]), atol=1e-3)
    np.testing.assert_array_equal(terms[0].features.terms, other_terms[0].features.terms)


def test_the_effective_size_counts_groups_and_not_rows():
    cohort = Cohort(np.zeros((6, 1)), np.array([1, 1, 0.5, 1.5, 1, 1]), np.array([0, 0, 1, 1, 2, 3]))
    assert _effective_size(cohort, np.arange(4)) == pytest.approx(2)
    assert _effective_size(cohort, np.array([4, 4, 4, 5])) == pytest.approx(2)
    assert _effective_size(cohort, np.arange(6)) == pytest.approx(6**2 / (4 + 4 + 1 + 1))


@pytest.mark.parametrize(("n", "epochs"), [(50, 300), (1000, 30), (20_000, 3), (45_000, 2), (10**6, 1)])
def test_epochs_keep_to_a_budget_of_steps(n, epochs):
    assert _n_epochs(n, 300, RECIPE) == epochs
    assert _n_epochs(n, 300, replace(RECIPE, max_epochs=7)) == 7


def test_penalties_are_in_units_of_sampling_noise():
    candidate = Candidate(threshold=1.5, ridge=0.5, base_threshold=3.0, base_spread=0.1)
    penalties = candidate.penalties(400, RidgeUnits(archetypes=6.0, encoder=2.0, encoder_prior=4.0))
    standard_error = 0.05
    knee = CONSTANTS.knee * standard_error
    # Under the loss (a - estimate)**2, a lasso of slope 2 t zeroes the estimates below t.
    assert penalties.archetypes == pytest.approx((0.5 * 6 * standard_error, 2 * 1.5 * standard_error, knee))
    # A Gaussian prior's ridge is the sampling variance over the prior's.
    assert penalties.base == pytest.approx(((standard_error / 0.1) ** 2, 2 * 3 * standard_error, knee))
    assert penalties.encoder_ridge == pytest.approx(0.5 * 2 * standard_error + 4 / 400)
