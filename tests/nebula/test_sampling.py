import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions as dist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari

import nebula_jax
from nebula_jax import Nebula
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


@pytest.mark.slow
def test_dispersed_chains_find_one_mode(sampled, cohort):
    model = clone(sampled).set_params(chain_start="dispersed").fit(cohort[0])
    assert min(ari(cohort[1], chain[-1]) for chain in model.assignments_) > 0.95
    assert model.diagnostics_["r_hat"].max() < 1.1


def responses(assignments, n_clusters, outcomes):
    means = numpyro.sample("means", dist.Normal(0, 5).expand([n_clusters]))
    known = ~jnp.isnan(outcomes["response"])
    response = dist.Normal(means[assignments], 0.5).mask(known)
    numpyro.sample("response", response, obs=jnp.nan_to_num(outcomes["response"]))


@pytest.mark.lengthy
@pytest.mark.slow
def test_added_nodes_sharpen_the_clusters_and_are_matched_by_name(tmp_path):
    rng = np.random.default_rng(0)
    truth = pd.Series(np.arange(200) % 2).add_prefix("s")
    data = pd.DataFrame(rng.normal(size=(200, 6)) + truth.to_numpy()[:, None], truth.index)
    outcomes = (4 * truth + rng.normal(0, 0.5, 200)).to_frame("response")[:19:-1]
    model = Nebula(n_clusters=2, method="gibbs", n_chains=2, n_warmup=100, n_draws=100, random_state=0)
    model.fit(data, nodes=responses, outcomes=outcomes)
    assert ari(truth, model.partitions_[2]) < 0.75 and ari(truth[20:], model.labels_[20:]) > 0.97
    np.testing.assert_allclose(np.sort(model.by_cluster("means").mean()), [0, 4], atol=0.3)
    assert model.responsibilities_[20:].max(axis=1).mean() > 0.97 > model.responsibilities_[:20].max(axis=1).mean()

    model.save(tmp_path / "a.zip")
    np.testing.assert_array_equal(nebula_jax.load(tmp_path / "a.zip").nodes_["means"], model.nodes_["means"])
    with pytest.raises(ValueError, match="gibbs"):
        Nebula().fit(data, nodes=responses, outcomes=outcomes)
    with pytest.raises(ValueError, match="must be numbers"):
        model.fit(data, nodes=responses, outcomes=outcomes.assign(response="good"))


def test_dispersed_chains_that_disagree_say_so(cohort):
    with pytest.warns(ConvergenceWarning, match="chains disagree"):
        model = Nebula.paper(method="gibbs", chain_start="dispersed", n_warmup=0, n_draws=10, random_state=0)
        model.fit(cohort[0])
    assert not model.converged_


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.lengthy
def test_chains_that_find_no_clusters_keep_the_level_and_doubt_it():
    noise = np.random.default_rng(0).normal(size=(150, 60))
    model = Nebula(n_clusters=3, method="gibbs", n_chains=2, n_warmup=100, n_draws=100, random_state=0).fit(noise)
    assert draws.point_partition(np.concatenate(model.assignments_)).max() < 2
    assert model.n_clusters_ == 3
    assert model.responsibilities_.max(1).mean() < 0.6


def test_summaries_ignore_label_switching():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [20, 12, 8])
    noisy = np.where(rng.random((50, 40)) < 0.1, rng.integers(4, size=(50, 40)), truth)
    switched = np.array([rng.permutation(4)[draw] for draw in noisy])
    np.testing.assert_array_equal(draws.point_partition(switched), truth)
    np.testing.assert_allclose(draws.memberships(switched, truth), draws.memberships(noisy, truth))
    np.testing.assert_allclose(draws.co_clustering(switched), (noisy[:, None] == noisy[..., None]).mean(0))
