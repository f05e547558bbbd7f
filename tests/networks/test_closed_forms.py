"""The regressions, covariances and basis functions that surround training."""

import numpy as np
import pytest
from scipy import optimize, sparse, stats
from sklearn.linear_model import Ridge

from ctxnet.cohort.statistics.scaling import Scaling, renumber
from ctxnet.statistics.basis import ALONE, MOST_CURVES, Basis, product_terms
from ctxnet.statistics.covariance import fill_gaps, shrunk_covariance
from ctxnet.statistics.regression import fit_ridge, relevances
from ctxnet.statistics.sampling import Sampling


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n_groups", [25, 6])
def test_ridge_predicts_each_row_as_a_fit_without_its_group_would(rng, n_groups):
    features = rng.normal(size=(25, 3))
    targets = 3 + features @ rng.normal(size=(3, 2)) + rng.normal(size=(25, 2))
    variances = np.array([0.01, 0.3, 10])
    weights = rng.uniform(0.2, 2, 25)
    groups = np.arange(25) % n_groups
    ridge = fit_ridge(features, targets, variances, Sampling(weights / weights.mean(), groups))
    weights *= weights.sum() / (weights @ weights)  # the rows are worth Kish's effective number
    scaled = features * np.sqrt(variances)  # on which every prior variance is one
    whole = Ridge(1).fit(scaled, targets, weights)
    np.testing.assert_allclose(features @ ridge.slopes + ridge.intercepts, whole.predict(scaled), atol=1e-4)
    for row in range(25):
        others = groups != groups[row]
        without = Ridge(1).fit(scaled[others], targets[others], weights[others])
        np.testing.assert_allclose(ridge.held_out[row], without.predict(scaled[[row]])[0], atol=1e-4)


def test_relevances_maximise_the_evidence(rng):
    n = 60
    features = stats.zscore(rng.normal(size=(n, 2)))
    targets = features @ (rng.normal(size=(2, 40)) * [[1], [0.3]]) + rng.normal(size=(n, 40))
    targets -= targets.mean(0)

    def deviance(log_variances):
        """With each target's noise variance profiled out."""
        covariance = np.eye(n) + (features * np.exp(log_variances)) @ features.T
        noise = (targets * np.linalg.solve(covariance, targets)).mean(0)
        return np.sum(n * np.log(noise) + np.linalg.slogdet(covariance)[1])

    best = np.exp(optimize.minimize(deviance, np.zeros(2)).x)
    np.testing.assert_allclose(relevances(features, targets, Sampling(np.ones(n), np.arange(n))), best, rtol=1e-3)
    useless = np.linalg.qr(np.c_[np.ones(n), features, targets, rng.normal(size=n)])[0][:, -1]
    assert relevances(np.c_[features, useless], targets, Sampling(np.ones(n), np.arange(n)))[-1] == 0


@pytest.mark.parametrize("copies", [1, 3], ids=["independent rows", "groups"])
def test_a_shrunk_covariance_beats_the_samples_with_more_genes_than_rows(rng, copies):
    truth = np.eye(60) + 0.5
    groups = np.arange(50).repeat(copies)
    x = rng.multivariate_normal(np.zeros(60), truth, 50)[groups]
    spectrum = shrunk_covariance(x, groups)
    sample = x.T @ x / len(x)
    assert np.trace(spectrum.power(1)) == pytest.approx(np.trace(sample))
    np.testing.assert_allclose(spectrum.power(1) @ spectrum.power(-1), np.eye(60), atol=1e-8)
    # All true eigenvalues but the largest are one. The sample's run from zero to about four.
    assert spectrum.variances[0] > 0.4 and spectrum.variances[-2] < 2


def test_a_shrunk_covariance_approaches_the_samples_with_many_rows(rng):
    x = rng.multivariate_normal(np.zeros(3), [[1, 0.6, 0], [0.6, 1, 0.3], [0, 0.3, 1]], 5000)
    # The two differ by the order of p / n.
    np.testing.assert_allclose(shrunk_covariance(x, np.arange(5000)).power(1), x.T @ x / 5000, atol=0.01)


def test_missing_values_are_drawn_from_their_conditional_distribution(rng):
    n = 4000
    covariance = np.array([[1, 0.7, 0.6], [0.7, 1, -0.1], [0.6, -0.1, 1]])
    x = np.tile([np.nan, np.nan, 2.0], (n, 1))
    fill_gaps(x, np.isnan(x), np.linalg.inv(covariance), rng)
    slopes = covariance[:2, 2]
    assert (x[:, 2] == 2).all()
    # Four standard errors of a mean, and of a variance.
    np.testing.assert_allclose(x[:, :2].mean(0), 2 * slopes, atol=4 / np.sqrt(n))
    expected = covariance[:2, :2] - np.outer(slopes, slopes)
    np.testing.assert_allclose(np.cov(x[:, :2].T), expected, atol=4 * np.sqrt(2 / n))


def test_curves_are_orthonormal_beyond_a_line_and_span_the_cubics(rng):
    context = stats.zscore(rng.gamma(4, size=(1000, 1)))
    basis = Basis.fit(context)
    values = basis.evaluate(context, basis.main_terms(MOST_CURVES))
    design = np.c_[np.ones(1000), values]
    np.testing.assert_allclose(design.T @ design / 1000, np.eye(design.shape[1]), atol=1e-4)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, context**3)[0], context**3, atol=1e-3)


def test_products_vanish_at_the_commonest_level_and_nothing_grows_without_end():
    context = np.c_[np.linspace(-2, 2, 40), np.where(np.arange(40) % 4, -0.5, 1.5), np.zeros(40)]
    basis = Basis.fit(context)
    assert basis.main_terms(1).tolist() == [[0, 0, ALONE], [0, 1, ALONE], [1, 0, ALONE]]
    product = basis.evaluate(context, product_terms(np.array([1, 0])))[:, 0]
    np.testing.assert_allclose(product, context[:, 0] * (context[:, 1] + 0.5), atol=1e-6)
    far = basis.evaluate(np.array([[2.0, 0, 0], [1e6, 0, 0]]), basis.main_terms(1))
    assert far[1, 0] == 3  # a quarter of the range beyond its end
    assert far[1, 1] == far[0, 1]


@pytest.mark.parametrize("form", ["dense", "missing values", "sparse"])
def test_scaling_matches_numpy(rng, form):
    values = (rng.normal(3, 2, size=(50, 4)) * (rng.random((50, 4)) < 0.6)).astype(np.float32)
    values[:, 2] = 0.1
    values[:, 3] = 0
    if form == "missing values":
        values[rng.random(values.shape) < 0.2] = np.nan
    scaling = Scaling.of(sparse.csr_array(values) if form == "sparse" else values)
    assert scaling.varies.tolist() == [True, True, False, False]
    np.testing.assert_allclose(scaling.means, np.nanmean(values, axis=0), rtol=1e-5)
    np.testing.assert_allclose(scaling.scales, [*np.nanstd(values[:, :2], axis=0), 1, 1], rtol=1e-5)
    scores = scaling(values)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores[:, :2], stats.zscore(values[:, :2], nan_policy="omit"), atol=1e-5)


def test_scaling_leaves_a_column_without_values_alone():
    scaling = Scaling.of(np.array([[np.nan, 1], [np.nan, 5]]))
    assert [part.tolist() for part in scaling] == [[0, 3], [1, 2], [False, True]]


def test_labels_are_renumbered_by_size_and_then_by_first_appearance():
    assert renumber(np.array([9, 4, 7, 7, 4, 2, 7, 1, 1])).tolist() == [3, 1, 0, 0, 1, 4, 0, 2, 2]
