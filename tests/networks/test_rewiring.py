import numpy as np
from scipy import stats

from ctxnet import rewiring_test
from tests.cohorts import draw_tumours


def test_finds_the_columns_and_edges_that_rewire(tumours):
    result = rewiring_test(tumours.C, tumours.X, random_state=0)
    assert result.p_value < 1e-6
    assert set(result.columns.index[:2]) == {"tissue", "age"}
    assert set(result.edges["source"][:2] + result.edges["target"][:2]) == {"AB", "CD"}


def test_adjusting_for_the_drivers_leaves_nothing(tumours):
    result = rewiring_test(tumours.C, tumours.X, adjust_for=["tissue", "age"], random_state=0)
    assert result.p_value > 1e-3 and "age" not in result.columns.index


def test_means_and_variances_are_not_taken_for_rewiring():
    rejections = 0
    for seed in range(60):
        C, X, _ = draw_tumours(seed, 300, rewiring=0.0)
        age = (C[["age"]].to_numpy() - 60) / 10
        rejections += (
            rewiring_test(C, (X - 7) * np.exp(0.3 * np.tanh(age)) + age**2, random_state=0).p_value < 0.05
        )
    assert rejections <= stats.binom.isf(1e-3, 60, 0.05)
