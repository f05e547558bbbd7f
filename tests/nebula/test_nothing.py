"""No clusters or markers from nothing, and none lost to how values are stored."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.nothing import INDEPENDENT
from ctxnet.cohort.statistics.rescaling import Rescaling
from nebula_jax import Nebula
from nebula_jax.inputs.linkage import linked_features
from nebula_jax.statistics.structure import clumping, dependence_p_value
from nebula_jax.statistics.valleys import Pair
from tests.cohorts import N, P

TRUTH = np.arange(N) % 3


def fit(data, **settings):
    return Nebula(6, random_state=0, **settings).fit(data)


def three_groups(rng):
    """Noise, but for 10 features of each group, which are the first 30."""
    return rng.normal(size=(N, P)) + 2.5 * (np.arange(P) // 10 == TRUTH[:, None])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kind", [kind for kind in INDEPENDENT if kind != "binary"])
def test_independent_features_are_one_cluster(kind, rng):
    model = fit(INDEPENDENT[kind](rng)[:, :P])
    assert model.n_clusters_ == 1 and model.markers().empty


@pytest.mark.parametrize("shape", [(40, 300), (300, 40), (100, 5)])
@pytest.mark.parametrize("kind", ["normal", "skewed", "sparse", "uneven samples"])
def test_the_test_of_dependence_keeps_its_level(shape, kind, rng):
    draw = {
        "normal": lambda: rng.normal(size=shape),
        "skewed": lambda: rng.lognormal(size=shape),
        "sparse": lambda: 1.0 * (rng.random(shape) < 0.1),
        "uneven samples": lambda: rng.normal(size=shape) * rng.uniform(0.7, 1.4, (shape[0], 1)),
    }[kind]
    p_values = np.array([dependence_p_value(draw(), np.zeros((shape[0], 0))) for _ in range(100)])
    assert np.sum(p_values < 0.01) <= 5 and np.median(p_values) > 0.2


def test_clusters_without_correlation_are_dependence(rng):
    corners = 5 * np.c_[np.cos(2 * np.pi * TRUTH / 3), np.sin(2 * np.pi * TRUTH / 3)]
    assert dependence_p_value(corners + rng.normal(size=(N, 2)), np.zeros((N, 0))) < 1e-6


def test_gaussians_of_any_shape_do_not_clump_and_two_do(rng):
    scores = [clumping(rng.normal(size=(N, 12)) * rng.lognormal(size=12)) for _ in range(60)]
    assert np.sum(np.array(scores) > 3.2) <= 4
    assert clumping(rng.normal(size=(N, 12)) + 5 * np.outer(np.arange(N) % 2, np.eye(12)[0])) > 3.2


def test_a_gap_that_was_fitted_to_the_points_is_no_valley(rng):
    def p_value(points):
        def divide(rows):
            centred = points[rows] - points[rows].mean(0)
            return np.linalg.svd(centred, full_matrices=False)[0][:, 0] > 0

        return Pair(points, divide(np.arange(len(points))), np.eye(30)).p_value(divide, rng)

    assert sum(p_value(rng.normal(size=(60, 30))) < 0.05 for _ in range(100)) <= 8
    assert p_value(rng.normal(size=(60, 30)) + 1.5 * (np.arange(60) % 2)[:, None]) < 0.001


STORED = {
    "linear": lambda logs, rng: 2 ** (8 + 2 * logs),
    "z-scores of linear": lambda logs, rng: stats.zscore(2**logs),
    "methylation": lambda logs, rng: 1 / (1 + np.exp(2 - logs)),
    "fractional counts": lambda logs, rng: rng.poisson(np.exp(4 + logs / 2)) + 0.5 * (rng.random((N, P)) < 0.02),
}


@pytest.mark.parametrize("kind", STORED)
def test_values_need_no_preparation_here_or_later(kind, rng):
    model = fit(STORED[kind](three_groups(rng), rng))
    assert ("logarithms" in model.preparation_["data"]) == (kind != "methylation")
    assert (
        ari(TRUTH, model.labels_) > 0.9 and ari(TRUTH, model.predict(STORED[kind](three_groups(rng), rng))) > 0.9
    )


@given(st.integers(0, 2**32))
def test_sparse_and_dense_values_get_the_same_logarithm_and_logs_get_none(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(3, 1.5, (50, 40)) * (rng.random((50, 40)) < 0.4)
    rescaling = Rescaling.fit(sparse.csr_array(values))
    np.testing.assert_allclose(rescaling.apply(sparse.csr_array(values)).toarray(), np.log1p(values), rtol=1e-6)
    np.testing.assert_allclose(rescaling.apply(values), np.log1p(values), rtol=1e-6)
    assert Rescaling.fit(np.log1p(values)).floors is None


def test_a_sample_on_the_wrong_scale_spoils_no_markers(rng):
    values = 8 + three_groups(rng)
    values[0] = 2 ** values[0]
    found = fit(values).markers()["feature"]
    assert set(range(30)) <= set(found) and (found >= 30).mean() <= 0.05


def test_one_sample_makes_no_marker_and_q_values_are_those_of_t_tests(rng, monkeypatch):
    monkeypatch.setattr("nebula_jax.fitting.embedding.View.flattery", lambda view, members: 1)
    values = three_groups(rng)
    values[:, -1] = 50 * (np.arange(N) == 0)
    model = fit(values)
    listed = model.markers(0, 1).pivot(index="feature", columns="cluster", values="q_value")
    assert listed.iloc[-1].min() > 0.2
    sides = [(values[model.labels_ == k], values[model.labels_ != k]) for k in range(3)]
    statistics = [
        np.minimum(*(abs(stats.ttest_ind(*two, equal_var=equal)[0]) for equal in (True, False))) for two in sides
    ]
    expected = stats.false_discovery_control(2 * stats.t.sf(np.ravel(statistics), N - 2))
    np.testing.assert_allclose(listed.T.to_numpy().ravel(), expected, atol=0.002)


@pytest.mark.lengthy
@pytest.mark.slow
def test_a_wide_modality_without_groups_hides_nothing(rng):
    wide = rng.normal(size=(N, 1000)) + rng.normal(size=(N, 5)) @ rng.normal(size=(5, 1000))
    assert ari(TRUTH, fit({"small": three_groups(rng), "wide": wide}).labels_) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "gains and losses", "with a covariate"])
@pytest.mark.lengthy
def test_frequent_alterations_of_their_own_make_no_clusters(kind, rng):
    truth, tissue = rng.integers(4, size=2000), rng.integers(2, size=2000)
    rna = 1.2 * (np.arange(40) // 10 == truth[:, None]) + rng.normal(size=(2000, 40))
    dna = 1 * (rng.random((2000, 12)) < np.r_[[0.4] * 3, [0.02] * 9])
    dna[:, -1] |= dna[:, -2] * (rng.random(2000) < 0.3)  # so that the modality is not left out as independent
    if kind == "gains and losses":
        dna[:, 3:] *= (-1) ** np.arange(9)
    covariates = tissue[:, None] if kind == "with a covariate" else None
    model = Nebula(n_clusters=4, random_state=0).fit({"rna": rna, "dna": dna}, covariates=covariates)
    assert ari(truth, model.labels_) > 0.9


def test_copy_number_segments_count_once(rng, monkeypatch):
    monkeypatch.setattr("nebula_jax.inputs.linkage._FEATURES_AT_ONCE", 64)
    segments = np.repeat(rng.choice([-1, 0, 1], (N, 10), p=[0.15, 0.7, 0.15]), 50, axis=1)
    assert np.flatnonzero(~linked_features(segments)).tolist() == list(range(0, 500, 50))
    assert ari(TRUTH, fit({"rna": three_groups(rng), "cna": segments}).labels_) > 0.9


def test_pathways_have_sizes_and_q_values_and_no_single_gene_leads(fitted, cohort):
    first = 10 * cohort[1][fitted.labels_ == 0][0]
    block = [f"g{k}" for k in range(first, first + 10)]
    sets = {"block": [*block, "absent"], "noise": [f"g{k}" for k in range(40, 50)]} | {
        gene: [gene] for gene in block
    }
    table = fitted.pathways(sets).query("cluster == 0 and modality == 'rna'").set_index("pathway")
    assert table.index[0] == "block" and table.loc["block", ["set_size", "n_features"]].tolist() == [11, 10]
    sizes = fitted.effects_["rna"][0].abs()
    expected = stats.ranksums(sizes[block], sizes.drop(block), alternative="greater").pvalue
    assert table.at["block", "p_value"] == pytest.approx(expected, rel=1e-3)
    assert table.at["block", "q_value"] < 0.01 < table.at["noise", "q_value"]
