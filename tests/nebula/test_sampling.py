import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

from nebula_jax.statistics import draws


def test_gibbs_gives_what_vb_gives_and_more(sampled, fitted, cohort):
    assert ari(cohort[1], sampled.labels_) == 1
    assert np.abs(sampled.selection_probs_["rna"] - fitted.selection_probs_["rna"]).mean(axis=None) < 0.1
    assert np.abs(sampled.co_clustering().to_numpy() - (cohort[1] == cohort[1][:, None])).mean() < 0.02
    assert sampled.n_clusters_probs_.idxmax() == 3 and sampled.n_clusters_probs_.sum() == pytest.approx(1)


def test_the_draws_open_in_arviz(sampled):
    arviz = pytest.importorskip("arviz")
    theirs = arviz.rhat(sampled.draws_.to_xarray(), var_names="log_likelihood", method="z_scale")
    assert sampled.diagnostics_.loc["log_likelihood", "r_hat"] == pytest.approx(
        float(theirs["log_likelihood"]), abs=0.01
    )


def test_dispersed_chains_that_disagree_say_so(sampled, cohort):
    with pytest.warns(ConvergenceWarning, match="chains disagree"):
        model = clone(sampled).set_params(chain_start="dispersed", n_warmup=0, n_draws=10).fit(cohort[0])
    assert not model.converged_


def test_summaries_ignore_label_switching():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [20, 12, 8])
    noisy = np.where(rng.random((50, 40)) < 0.1, rng.integers(4, size=(50, 40)), truth)
    switched = np.array([rng.permutation(4)[draw] for draw in noisy])
    np.testing.assert_array_equal(draws.point_partition(switched), truth)
    np.testing.assert_allclose(draws.memberships(switched, truth), draws.memberships(noisy, truth))
    np.testing.assert_allclose(draws.co_clustering(switched), (noisy[:, None] == noisy[..., None]).mean(0))
