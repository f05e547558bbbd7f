"""A new class of networks takes one file: this one."""

import jax.numpy as jnp
import numpy as np
import pytest

import ctxnet
from ctxnet import core
from ctxnet.cohort.simulated import draw_from_precisions
from ctxnet.estimators.contextualized import ESTIMATORS, ContextualizedNetworks

IN_BAND = np.abs(np.subtract.outer(range(4), range(4))) == 1
OUTSIDE = ~IN_BAND & ~np.eye(4, dtype=bool)
TRACED = []


def banded(matrix):
    """Symmetric, with edges only between neighbouring genes."""
    genes = jnp.arange(len(matrix))
    return jnp.where(jnp.abs(genes[:, None] - genes) == 1, matrix + matrix.T, 0) / 2


def banded_loss(network, intercepts, x, l1=None):
    TRACED.append(len(x))
    network = network.project(banded) if isinstance(network, core.MixedMatrix) else banded(network)
    return core.neighborhood_loss(network, intercepts, x, l1)


BANDED = core.NetworkClass("banded", banded, pairwise=False, loss=banded_loss, symmetric=True)


@pytest.fixture(scope="module")
def estimator():
    class BandedNetworks(ContextualizedNetworks):
        network_class = BANDED

    yield BandedNetworks
    del ESTIMATORS["banded"]


@pytest.fixture(scope="module")
def data():
    """Edge 0-1 follows the context, edge 1-2 is constant, and edge 0-3 is real but outside the band."""
    rng = np.random.default_rng(0)
    C = rng.uniform(-1, 1, size=(1000, 1))
    networks = np.zeros((1000, 4, 4))
    networks[:, 0, 1] = 0.5 * C[:, 0]
    networks[:, 1, 2] = 0.4
    networks[:, 0, 3] = 0.3
    return C, draw_from_precisions(np.eye(4) - networks - networks.mT, rng)


@pytest.fixture(scope="module", params=["default", "paper"])
def fit(request, estimator, data):
    """A fitted model, and how often its fit traced `banded_loss`."""
    TRACED.clear()
    model = estimator(random_state=0) if request.param == "default" else estimator.paper(random_state=0)
    return model.fit(*data), len(TRACED)


def test_it_trains_with_its_own_loss(fit):
    _, n_traces = fit
    assert n_traces > 0


def test_predictions_find_the_rewiring_and_keep_the_constraint(fit):
    model, _ = fit
    C = [[-0.8], [0.8]]
    assert not model.predict_networks(C)[:, OUTSIDE].any()
    edges = model.predict_partial_correlations(C)
    np.testing.assert_allclose(edges[:, OUTSIDE], 0, atol=1e-6)
    if model.penalty is None:  # the published recipe stops early, with a third to nine tenths of the edge
        assert edges[0, 0, 1] < -0.05 and edges[1, 0, 1] > 0.05
    else:
        np.testing.assert_allclose(edges[:, 0, 1], [-0.4, 0.4], atol=0.2)  # three standard errors


def test_top_edges_are_those_in_the_band(fit):
    model, _ = fit
    top = model.top_edges([[0.8]], 2)
    genes = list(model.genes_)
    assert set(zip(top["source"], top["target"])) == {(genes[0], genes[1]), (genes[1], genes[2])}


def test_it_is_saved_and_loaded(fit, estimator, data, tmp_path):
    model, _ = fit
    C, _ = data
    model.save(tmp_path / "banded.zip")
    loaded = ctxnet.load(tmp_path / "banded.zip", types=[estimator, banded, banded_loss])
    assert type(loaded) is estimator
    np.testing.assert_array_equal(loaded.predict_networks(C), model.predict_networks(C))


def test_a_baseline_knows_it_by_name(estimator, data):
    C, X = data
    baseline = ctxnet.PopulationNetworks(network="banded").fit(C, X)
    assert baseline.network_class is BANDED
    network = baseline.predict_networks(C[:1])[0]
    assert network[1, 2] == pytest.approx(0.4, abs=0.15)  # five standard errors


def test_a_baseline_keeps_the_constraint(estimator, data):
    C, X = data
    network = ctxnet.PopulationNetworks(network="banded").fit(C, X).predict_networks(C[:1])[0]
    assert not network[OUTSIDE].any()


def test_low_rank_which_would_lose_the_constraint_is_refused(estimator, data):
    with pytest.raises(ValueError, match="unrestricted network class"):
        estimator(rank=2).fit(*data)
