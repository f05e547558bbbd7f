"""Edges, genes and gene sets that change with one variable."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ctxnet import differential_edges, differential_genes, rewiring_test
from ctxnet.analyses import differential, rewiring
from ctxnet.cohort.simulated import confounded_cohort
from ctxnet.statistics.differential.contrasts import Contrast, fitted, orthonormal
from ctxnet.statistics.differential.saddlepoint import two_sided
from ctxnet.statistics.differential.screen import fisher_null
from tests.networks.test_designs import with_edge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(table, rate=0.05):
    return set(zip(*(table.loc[table["q_value"] <= rate, end] for end in ("source", "target"))))


def first_edge(table):
    return table.set_index(["source", "target"]).loc[0, 1]


def assert_calibrated(p_values):
    """Edges share genes, so these limits are wider than a binomial's."""
    assert 0.02 < np.mean(p_values < 0.05) < 0.08 and np.min(p_values) > 0.002 / len(p_values)


def test_the_saddlepoint_gives_the_tails_of_all_permutations(rng):
    values = rng.exponential(size=24)
    values -= values.mean()
    subsets = np.array(list(itertools.combinations(range(24), 6)))
    sums = values[subsets].sum(1)
    for tail in (0.02, 0.002, 0.0005):
        chosen = np.argsort(-sums)[round(tail * len(sums))]
        flags = np.isin(np.arange(24), subsets[chosen])
        residuals = np.float32(flags - 0.25)
        p_value = two_sided(np.float32(values * residuals)[None], residuals, np.where(flags, 0.25, 0.75), 1.0)
        assert p_value[0] / 2 == pytest.approx(tail, rel=0.3)


@given(st.integers(0, 2**32))
@settings(max_examples=10, deadline=None)
def test_weighted_fits_are_those_of_least_squares(seed):
    rng = np.random.default_rng(seed)
    basis, values, weights = (
        orthonormal(rng.normal(size=(40, 3))),
        rng.normal(size=(4, 40)),
        rng.uniform(size=(4, 40)),
    )
    for row, own, fit in zip(values, weights, fitted(values * weights, weights, basis)):
        expected = basis @ np.linalg.lstsq(basis * own[:, None] ** 0.5, row * own**0.5)[0]
        np.testing.assert_allclose(fit, expected, atol=1e-4)


def test_redrawn_variables_keep_their_skew_and_their_strata(rng):
    strata, rows = np.arange(4000) % 2, np.arange(4000)
    basis = orthonormal(np.eye(2)[strata])
    contrast = Contrast.of_numbers(rng.exponential(size=4000) + 5 * strata, rows, basis)
    drawn = contrast.redrawn(rng).residuals
    assert stats.ks_2samp(drawn, contrast.residuals).statistic < 0.06 and abs(drawn @ strata) < 0.1
    flags = rng.random(4000) < np.where(strata, 0.5, 0.1)
    shares = pd.Series(flags).groupby(strata).transform("mean")
    np.testing.assert_allclose(Contrast.of_flags(flags, rows, basis).residuals, flags - shares, atol=1e-5)


@pytest.mark.parametrize("kind", ["marginal", "partial"])
def test_edges_are_the_two_groups_own_correlations(kind, rng):
    state = np.arange(1200) % 3 == 0
    X = with_edge(np.where(state, 0.7, 0.2), 4, rng)
    X[:, :2] += 0.7 * X[:, [2]]
    table = differential_edges(
        pd.DataFrame({"state": state}), X * np.exp(state)[:, None] + 3 * state[:, None], "state", kind=kind
    )
    matrices = [np.corrcoef(X[state == own].T) for own in (True, False)]
    if kind == "partial":
        matrices = [-own / np.sqrt(np.outer(np.diag(own), np.diag(own))) for own in np.linalg.inv(matrices)]
    edge = first_edge(table)
    assert edge[["in True", "in False"]].tolist() == pytest.approx([own[0, 1] for own in matrices], abs=0.02)
    assert edge["effect"] == pytest.approx(edge["in True"] - edge["in False"])
    assert 0 < edge["lower"] < edge["effect"] < edge["upper"] < edge["lower"] + 0.2
    assert found(table, 0.01) == {(0, 1)} or (kind == "partial" and table.loc[0, "target"] == 1)
    assert list(table)[:7] == ["source", "target", "effect", "lower", "upper", "p_value", "q_value"]


@pytest.mark.parametrize("tails", [None, 3])
def test_adjusting_removes_what_tissue_does(tails):
    C, X, changed = confounded_cohort(1500, 50, n_changed=5, change=0.5, tails=tails)
    table = differential_edges(C, X, "mutant", ["tissue"], kind="marginal")
    assert changed <= found(table) and len(found(table) - changed) <= 2
    is_changed = [pair in changed for pair in zip(table["source"], table["target"])]
    assert_calibrated(table["p_value"][~np.array(is_changed)])
    assert len(found(differential_edges(C, X, "mutant", kind="marginal")) - changed) > 20


@pytest.mark.parametrize("seed", range(3))
def test_noisy_samples_hide_no_edges_and_shrink_none(seed):
    C, X, changed = confounded_cohort(600, 200, seed, n_changed=30, change=0.5, tails=3)
    table = differential_edges(C, X, "mutant", "tissue", "marginal")
    assert len(found(table) & changed) >= 24
    effects = table.set_index(["source", "target"]).loc[list(changed), "effect"]
    assert effects.mean() == pytest.approx(0.5, abs=0.06)


def test_fishers_statistic_has_the_tail_of_small_gaussian_groups(rng):
    rows = np.arange(60)
    contrast = Contrast.of_flags(rows < 20, rows, orthonormal(np.ones((60, 1))))
    students = [rng.standard_t(n - 2, 2_000_000) / np.sqrt(n - 2) for n in (20, 40)]
    z = np.subtract(*np.arcsinh(students)) / np.sqrt(1 / 17 + 1 / 37)
    assert np.mean(np.abs(z) > fisher_null(contrast).isf(1e-4)) == pytest.approx(2e-4, rel=0.2)


def test_a_rare_variable_finds_nothing_among_rare_values(rng):
    X = np.log1p(rng.poisson(0.05 * np.exp(1.5 * rng.normal(size=(1000, 1))), (1000, 40)))
    tables = [differential_edges(1 * (rng.permutation(1000) < 30), X, 0, kind="marginal") for _ in range(4)]
    assert pd.concat(tables)["p_value"].min() > 1e-6


def test_outliers_among_a_tissues_few_mutants_make_no_edge(rng):
    C = pd.DataFrame({"tissue": (np.arange(1000) % 10).astype(str), "mutant": 1 * (np.arange(1000) < 20)})
    X = rng.lognormal(0, 0.8, size=(1000, 8)) - 2
    X[[0, 10], [0, 1]] = X[[1, 11], [1, 0]] = 40
    assert first_edge(differential_edges(C, X, "mutant", "tissue", "marginal"))["p_value"] > 1e-3


@pytest.mark.parametrize(("shift", "n_tissues"), [(20, 4), (5, 1)])
def test_a_rare_variables_large_shifts_in_mean_change_no_edge(shift, n_tissues, rng):
    C = pd.DataFrame({"tissue": (np.arange(2000) % 4).astype(str), "mutant": 1 * (np.arange(2000) < 100)})
    X = with_edge(np.full(2000, 0.6), 6, rng)
    X[:, :2] += shift * (C["mutant"] * (np.arange(2000) % 4 < n_tissues)).to_numpy()[:, None]
    edge = first_edge(differential_edges(C, X, "mutant", "tissue", "marginal"))
    assert edge["p_value"] > 0.01 and abs(edge["effect"]) < 0.15


def test_power_is_that_of_fishers_test():
    C, X, changed = confounded_cohort(200, 100, n_changed=50, change=0.5, share=0.5, confounding=0)
    pairs = np.triu_indices(100, 1)
    sides = [own for _, own in X.groupby(C["mutant"])]
    z = np.subtract(*(np.arctanh(own.corr().to_numpy()[pairs]) for own in sides))
    p_values = 2 * stats.norm.sf(np.abs(z) / np.sqrt(sum(1 / (len(own) - 3) for own in sides)))
    fisher = pd.DataFrame({"source": X.columns[pairs[0]], "target": X.columns[pairs[1]]})
    theirs = found(fisher.assign(q_value=stats.false_discovery_control(p_values))) & changed
    assert len(found(differential_edges(C, X, "mutant", kind="marginal")) & changed) >= 0.9 * len(theirs) > 10


def test_a_continuous_variable_has_an_effect_for_each_standard_deviation(rng):
    dose, age = rng.gamma(4, size=3000), rng.normal(size=3000)
    dose += age
    X = (
        with_edge((0.15 * stats.zscore(dose) + 0.1 * age).clip(-0.9, 0.9), 20, rng)
        + np.sqrt(np.abs(dose))[:, None]
    )
    table = differential_edges(pd.DataFrame({"dose": dose, "age": age}), X, "dose", "age")
    edge = first_edge(table)
    assert edge["lower"] - 0.02 < 0.15 < edge["upper"] + 0.02 and edge["q_value"] < 1e-4
    assert edge["in high"] - edge["in low"] == pytest.approx(2 * edge["effect"])
    assert_calibrated(table["p_value"][1:])


def test_of_several_levels_the_one_that_stands_out_is_named(rng):
    stage = np.array(["I", "II", "III", None])[np.arange(1200) % 4]
    X = with_edge(np.where(stage == "II", -0.6, 0.2), 6, rng)
    edge = differential_edges(pd.DataFrame({"stage": stage}), np.c_[X, np.ones(1200)], "stage").iloc[0]
    assert (edge["source"], edge["target"], edge["level"]) == (0, 1, "II")
    assert edge[["in I", "in II", "in III", "effect"]].tolist() == pytest.approx([0.2, -0.6, 0.2, -0.8], abs=0.17)


def test_a_label_on_donors_is_judged_by_their_number(rng):
    donor = np.arange(4000) % 20
    X = rng.normal(size=(4000, 16)) + rng.normal(size=(4000, 1)) * rng.normal(size=(20, 16))[donor]
    C = pd.DataFrame({"ill": donor < 10})
    assert len(found(differential_edges(C, X, "ill", kind="marginal"))) > 30
    table = differential_edges(C, X, "ill", kind="marginal", groups=donor)
    assert not found(table, 0.02) and np.mean((table["lower"] < 0) & (table["upper"] > 0)) > 0.85


def test_paired_samples_are_compared_within_patients(rng):
    patient, tumour = np.divmod(np.arange(400), 2)
    X = with_edge(np.where(tumour, 0.8, -0.8), 20, rng) + 0.7 * rng.normal(size=(200, 20))[patient]
    table = differential_edges(pd.DataFrame({"tumour": tumour}), X, "tumour", groups=patient)
    assert table.loc[0, ["source", "target"]].tolist() == [0, 1] and table.loc[0, "q_value"] < 1e-8
    assert_calibrated(table["p_value"][1:])


@pytest.mark.parametrize("kind", ["marginal", "partial"])
def test_gaps_that_go_with_the_variable_change_no_edge(kind, rng):
    state = np.arange(1500) % 3 == 0
    X = with_edge(np.where(state, 0.6, 0), 20, rng)
    X[:, 2:] += rng.normal(size=(1500, 1))
    X[rng.random(X.shape) < np.where(state, 0.4, 0.05)[:, None]] = np.nan
    X[state, 19] = np.nan
    table = differential_edges(state, X, 0, kind=kind)
    assert (0, 1) in found(table) and len(found(table)) <= 3
    assert first_edge(table)["effect"] == pytest.approx(0.6, abs=0.2)
    unseen = table[table["target"] == 19]
    assert unseen["effect"].isna().all() and (unseen["p_value"] == 1).all()


def test_depth_and_level_change_no_edge_of_counts(rng):
    state, depth = np.arange(4000) % 4 == 0, np.exp(0.7 * rng.normal(size=4000))
    latent = with_edge(np.where(state, 0.8, 0), 16, rng)
    latent[:, 2:] = 0.7 * (latent[:, 2:] + rng.normal(size=(4000, 1)))
    counts = rng.poisson(depth[:, None] * np.where(state, 8, 1)[:, None] * np.exp(0.6 * latent))
    table = differential_edges(state, counts, 0, size_factors=depth)
    assert (0, 1) in found(table) and len(found(table)) <= 3
    assert first_edge(table)["effect"] == pytest.approx(0.77, abs=0.2)
    assert len(found(differential_edges(state, np.log1p(counts / depth[:, None]), 0, kind="marginal"))) > 50


def test_neither_seed_nor_row_order_nor_screening_changes_the_discoveries(monkeypatch):
    C, X, _ = confounded_cohort(600, 40, n_changed=8, change=0.6)
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.02)
    whole = differential_edges(C, X, "mutant", "tissue")
    pd.testing.assert_frame_equal(whole, differential_edges(C[::-1], X, "mutant", "tissue", random_state=5))
    monkeypatch.setattr(differential, "_ALL_EDGES", 30)
    monkeypatch.setattr(differential, "_FEWEST_EDGES", 30)
    monkeypatch.setattr(differential, "_MOST_EDGES", 60)
    monkeypatch.setattr("ctxnet.statistics.differential.screen._TILE", 4)
    best = differential_edges(C, X, "mutant", "tissue")
    assert len(best) == 30 and best.attrs["n_tested"] == 780 and found(best) == found(whole) != set()
    np.testing.assert_allclose(best["q_value"][:3], whole["q_value"][:3], rtol=0.01)


def test_a_gene_and_a_set_are_found_where_no_edge_is(rng):
    state, X = np.arange(600) % 2, rng.normal(size=(600, 60))
    X[:, 0] += 0.16 * state * X[:, 1:26].sum(1)
    X[:, 40:55] += 0.4 * (state * rng.normal(size=600))[:, None]
    sets = {"moved": range(40, 55), "too small": [1, 99]} | {f"still {k}": range(26 + k, 36 + k) for k in range(4)}
    genes = differential_genes(state, X, 0, kind="marginal")
    assert genes.loc[0, "q_value"] < 0.05 < genes.loc[26:26, "q_value"].min()
    table = differential_genes(state, X, 0, kind="marginal", gene_sets=sets)
    assert table.index[table["q_value"] < 0.05].tolist() == ["moved"] and "too small" not in table.index
    assert len(found(differential_edges(state, X, 0, kind="marginal"))) < 10


def test_genes_are_not_found_for_what_tissue_does():
    C, X, _ = confounded_cohort(800, 60, n_changed=0, tails=5)
    assert differential_genes(C, X, "mutant", "tissue", "marginal", n_draws=60)["q_value"].min() > 0.05
    assert differential_genes(C, X, "mutant", None, "marginal", n_draws=60)["q_value"].min() < 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("TP53",), "no column"),
        (("mutant", "batch"), "C lacks"),
        (("mutant", ["mutant"]), "cannot be in adjust_for"),
        (("copy", "tissue"), "cannot be tested"),
        (("rare",), "cannot be tested"),
        (("constant",), "cannot be tested"),
        (("mutant", None, "direct"), "kind"),
    ],
)
def test_bad_questions_get_a_clear_error(arguments, message):
    C, X, _ = confounded_cohort(100, 4, n_changed=0)
    C = C.assign(copy=C["tissue"] == "A", rare=np.arange(100) < 3, constant=1)
    with pytest.raises(ValueError, match=message):
        differential_edges(C, X, *arguments)


def test_the_rewiring_test_takes_many_genes_in_runs_of_edges(monkeypatch):
    C, X, changed = confounded_cohort(300, 210, n_changed=2, change=0.9, share=0.5, confounding=0)
    whole = rewiring_test(C[["mutant"]], X, kind="marginal", random_state=0)
    monkeypatch.setattr(rewiring, "_ENTRIES_AT_ONCE", 2**20)
    in_runs = rewiring_test(C[["mutant"]], X, kind="marginal", random_state=0)
    assert changed <= found(whole.edges) and in_runs.p_value == pytest.approx(whole.p_value, rel=1e-2)
    np.testing.assert_allclose(in_runs.edges["p_value"], whole.edges["p_value"], rtol=1e-2)
