import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

import nebula_jax
from ctxnet.cohort import simulated
from nebula_jax import Nebula
from tests.cohorts import N, P, draw_cohort


def test_finds_the_clusters_and_their_markers(fitted, cohort):
    assert fitted.likelihoods_ == {"rna": "gaussian", "dna": "bernoulli"}
    assert ari(cohort[1], fitted.labels_) == 1 and fitted.converged_
    assert (np.diff(np.bincount(fitted.labels_)) <= 0).all()
    assert (fitted.selection_probs_["rna"][30:] > 0.5).mean(axis=None) < 0.05
    top = fitted.markers().query("cluster == 0 and modality == 'rna'")[:10]
    first = 10 * cohort[1][fitted.labels_ == 0][0]
    assert set(top["feature"]) == {f"g{k}" for k in range(first, first + 10)} and set(top["direction"]) == {"up"}
    rna = cohort[0]["rna"]
    effects = (rna[fitted.labels_ == 0].mean() - rna.mean()) / rna.std(ddof=0)
    np.testing.assert_allclose(fitted.effects_["rna"][0], effects, atol=0.01)
    sets = {f"block {k}": [f"g{j}" for j in range(10 * k, 10 * k + 10)] for k in range(6)}
    assert (
        fitted.pathways(sets).query("cluster == 0").nlargest(1, "effect")["pathway"].item()
        == f"block {first // 10}"
    )


@pytest.mark.parametrize("name", ["fitted", "sampled"])
def test_new_samples_are_placed_by_name_and_from_any_subset(name, request):
    model, (new, truth) = request.getfixturevalue(name), draw_cohort(1)
    assert ari(truth, model.predict(new)) > 0.95
    np.testing.assert_allclose(model.predict_proba(new).sum(axis=1), 1)
    np.testing.assert_array_equal(
        model.predict({"rna": new["rna"].iloc[:, ::-1]}), model.predict({"rna": new["rna"]})
    )
    assert ari(truth, model.predict({"dna": new["dna"]})) > 0.85
    assert ari(truth, model.predict({"rna": new["rna"].iloc[:, ::2]})) > 0.9
    assert model.score_samples(new | {"rna": 4 * new["rna"]}).max() < np.median(model.score_samples(new))


def test_gaps_and_absent_modalities_are_integrated_out(fitted, cohort):
    data, truth = cohort
    rna = data["rna"].mask(np.random.default_rng(0).random((N, P)) < 0.25)
    model = clone(fitted).fit({"rna": rna, "dna": data["dna"].iloc[40:][::-1]})
    assert model.samples_.equals(rna.index) and ari(truth, model.labels_) > 0.95


def test_clusters_with_a_clear_gap_are_not_explained_away_by_factors(fitted):
    data, truth = draw_cohort(2, shift=1.5)
    assert ari(truth, clone(fitted).fit_predict(data["rna"])) > 0.95


def test_a_sample_without_any_value_is_refused(fitted, cohort):
    rna = cohort[0]["rna"].copy()
    rna.loc["s3"] = np.nan
    with pytest.raises(ValueError, match=r"No modality.*'s3'"):
        clone(fitted).fit(rna)


def test_clusters_crossed_with_a_stronger_batch_effect(fitted, cohort):
    rng = np.random.default_rng(100)  # the cohort's own seed would tie batches to clusters
    batch = pd.Series(rng.choice(["a", "b"], N), cohort[0]["rna"].index)
    rna = cohort[0]["rna"] + np.outer(batch == "a", 5 * rng.normal(size=P))
    model = clone(fitted).fit(rna, covariates=batch)
    assert ari(cohort[1], model.labels_) > 0.95
    assert ari(cohort[1], model.predict(rna, covariates=batch)) > 0.95


@pytest.mark.parametrize("likelihood", [None, "poisson", "negative_binomial"])
def test_sparse_counts_cluster_by_type_and_not_by_depth(likelihood, monkeypatch):
    monkeypatch.setattr("nebula_jax.inputs.modalities._MOST_DENSE_ENTRIES", 0)
    rng = np.random.default_rng(0)
    truth, depths = rng.integers(3, size=200), np.exp(0.5 * rng.normal(size=(200, 1)))
    counts = rng.poisson(depths * np.where(np.arange(400) // 20 == truth[:, None], 2.0, 0.1)) * (
        np.arange(400) < 399
    )
    model = Nebula(6, likelihoods=likelihood, random_state=0).fit(sparse.csr_matrix(counts))
    assert model.likelihoods_["data"] == (likelihood or "counts") and ari(truth, model.labels_) > 0.9
    np.testing.assert_allclose(
        model.score_samples(sparse.csr_matrix(counts)), model.score_samples(counts), rtol=1e-3
    )


def test_words_are_categories():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=100)
    codes = np.where(rng.random((100, 30)) < 0.6, 2 * truth[:, None], rng.integers(3, size=(100, 30)))
    model = Nebula(6, random_state=0).fit(pd.DataFrame(np.array(["loss", "neutral", "gain"])[codes]))
    assert model.likelihoods_["data"] == "categorical" and ari(truth, model.labels_) == 1


@pytest.mark.parametrize("n_clusters", [1, 3])
def test_shared_factors_make_no_clusters(n_clusters):
    data, truth = simulated.correlated_cohort(n_clusters)
    model = Nebula(random_state=0).fit(data)
    assert model.n_clusters_ == n_clusters and ari(truth, model.labels_) > 0.95


def test_markers_are_found_when_shifts_lie_along_the_factors():
    rng = np.random.default_rng(0)
    truth, loadings = rng.integers(3, size=600), rng.normal(size=(5, 500)) * (np.arange(500) < 250)
    data = (rng.normal(size=(600, 5)) + 7 * np.eye(5)[truth]) @ loadings + 2 * rng.normal(size=(600, 500))
    model = Nebula(random_state=0).fit(data)
    selected = (model.selection_probs_["data"] > 0.5).any(axis=1)
    assert ari(truth, model.labels_) > 0.95 and selected[:250].mean() > 0.9 and selected[250:].mean() < 0.03


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_large_cohort_is_learned_from_a_sample_and_assigned_whole(fitted, cohort, monkeypatch):
    monkeypatch.setattr("nebula_jax.fitting.records._ENTRIES_AT_ONCE", 1)
    monkeypatch.setattr("nebula_jax.fitting.records._FEWEST_ROWS_AT_ONCE", 50)
    data = {"rna": cohort[0]["rna"], "dna": cohort[0]["dna"][50:]}
    model = clone(fitted).set_params(max_samples=120).fit(data)
    assert ari(cohort[1], model.labels_) == 1 and (np.diff(np.bincount(model.labels_)) <= 0).all()
    np.testing.assert_array_equal(model.predict(data), model.labels_)
    assert model.effects_["rna"][0].argmax() // 10 == cohort[1][model.labels_ == 0][0]


def test_limits_are_reported(cohort):
    with pytest.warns(UserWarning, match="Raise max_clusters"), pytest.warns(ConvergenceWarning, match="max_iter"):
        model = Nebula.paper(max_clusters=2, max_iter=3, random_state=0).fit(cohort[0])
    assert model.reached_max_clusters_ and not model.converged_


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({"a": np.ones((5, 2)), "b": np.ones((4, 2))}, {}, "same rows"),
        (np.array([[1.5, np.inf], [0, 1]]), {}, "infinite"),
        (np.array([[0, 1], [2, 1]]), {"likelihoods": "bernoulli"}, "0 or 1"),
        (np.eye(3), {"sparsity": {"rna": 1}}, "modalities are"),
    ],
)
def test_bad_input_gets_a_clear_error(data, settings, message):
    with pytest.raises(ValueError, match=message):
        Nebula(**settings).fit(data)


def test_plain_clusters_are_stable(fitted, cohort):
    table = nebula_jax.stability(fitted, cohort[0], n_resamples=2, random_state=0)
    assert table["size"].sum() == N and table["jaccard"].min() > 0.9
