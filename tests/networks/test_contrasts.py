"""What a fitted model says of one column, of one sample, and to other tools."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ctxnet
from ctxnet.cohort.simulated import confounded_cohort


@pytest.fixture(scope="module")
def cohort():
    """The column "shuffled" goes with tissue as the mutation does, and has no effect."""
    C, X, _ = confounded_cohort(3000, 10, n_changed=1, change=0.7)
    shuffled = C.groupby("tissue")["mutant"].transform(np.random.default_rng(0).permutation)
    return C.assign(shuffled=shuffled, age=np.random.default_rng(1).normal(60, 10, 3000)), X


@pytest.fixture(scope="module")
def model(cohort):
    return ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(*cohort)


def test_a_contrast_sets_one_column_and_a_difference_names_the_others(model, cohort):
    C, _ = cohort
    edge = model.contrast(C, "mutant").iloc[0]
    assert (edge["source"], edge["target"]) == ("g0", "g1") and 0.35 < edge["difference"] < 0.8  # 0.7, shrunk
    assert edge["first"] == pytest.approx(model.mean_network(C.assign(mutant=1)).loc["g0", "g1"])
    with pytest.warns(ctxnet.ConfoundingWarning, match="tissue"):
        plain = model.difference(C[C["shuffled"] == 1], C[C["shuffled"] == 0])
    assert "age" not in plain.attrs["differing_columns"]
    assert model.contrast(C, "shuffled")["difference"].abs().max() < plain["difference"].abs().max() / 2
    assert model.relevant_context_.tolist() == ["tissue", "mutant"]


def test_contrasts_have_default_values_and_a_picture(model, cohort):
    C, _ = cohort
    assert model.contrast(C[:1], "mutant").attrs["values"] == [1, 0]
    assert model.contrast(C[:2], "age").attrs["values"] == pytest.approx([70, 50], abs=1)
    assert ctxnet.plots.contrast(model, C, "tissue", ["A", "E"]).get_title() == "tissue: A against E"
    for values, message in ((None, "Give two values"), (["A", "Z"], "among the levels"), ("AB", "two values")):
        with pytest.raises(ValueError, match=message):
            model.contrast(C, "tissue", values)


def test_node_strengths_are_each_samples_hubs(model, cohort):
    C = cohort[0][:30].rename("s{}".format)
    strengths = model.node_strengths(C)
    assert strengths.index.equals(C.index) and strengths.columns.equals(model.genes_)
    np.testing.assert_allclose(strengths, np.square(model.predict_partial_correlations(C)).sum(1) - 1, atol=1e-3)


@pytest.fixture(scope="module")
def paired():
    """Twenty pairs of genes, each correlated at 0.8, in two tissues with their own means."""
    rng = np.random.default_rng(0)
    tissue = np.arange(1000) % 2
    noise = np.repeat(rng.normal(size=(1000, 20)), 2, axis=1) + 0.5 * rng.normal(size=(1000, 40))
    C = pd.DataFrame({"tissue": tissue.astype(str)})
    return C, noise, ctxnet.PopulationNetworks(means="context").fit(C, noise + 3 * tissue[:, None])


def test_broken_edges_are_found_and_extreme_values_are_not(paired):
    C, noise, model = paired
    X = noise.copy()
    X[:10, 1:20:2] *= -1
    X[10:60] *= 4
    X[np.arange(60, 110), np.arange(50) % 40] = 12
    X[110, 1:], X[111:160, ::7] = np.nan, np.nan
    result = ctxnet.unusual_wiring(model, C, X + 3 * (np.arange(1000) % 2)[:, None])
    samples = result.samples
    assert (samples["q_value"][:10] < 0.05).sum() >= 8 and (samples["q_value"][10:] < 0.05).sum() <= 3
    assert all(
        abs(samples["score"][rows].mean()) < 0.6 for rows in (slice(10, 60), slice(60, 110), slice(111, 160))
    )
    assert samples.loc[110].isna().all() and stats.kstest(samples["p_value"][160:], "uniform").statistic < 0.07
    broken = result.edges[result.edges["sample"] < 10]
    assert np.mean((broken["target"] == broken["source"] + 1) & (broken["target"] < 20)) > 0.9
    with pytest.raises(ValueError, match="reference cohort"):
        ctxnet.unusual_wiring(model, C[:5], X[:5])


def test_networks_and_tables_become_graphs_and_files(model, cohort, tmp_path):
    network = model.mean_network(cohort[0])
    graph = ctxnet.to_graph(network)
    np.testing.assert_allclose(nx.to_numpy_array(graph, network.columns), network, atol=1e-6)
    assert not graph.is_directed() and ctxnet.to_graph(np.triu(network)).is_directed()

    table = pd.DataFrame({"source": [1, 1], "target": ["<b>", "c"], "effect": [0.5, np.nan], "level": ["A", "B"]})
    assert ctxnet.to_graph(pd.concat([table, table])).number_of_edges() == 4
    for name in ("edges.graphml", "edges.cyjs"):
        ctxnet.write_graph(table, tmp_path / name)
    read = (
        nx.read_graphml(tmp_path / "edges.graphml"),
        nx.cytoscape_graph(json.loads((tmp_path / name).read_text())),
    )
    assert all(own.edges["1", "<b>"]["effect"] == 0.5 and "effect" not in own.edges["1", "c"] for own in read)
    with pytest.raises(FileExistsError):
        ctxnet.write_graph(table, tmp_path / name)
