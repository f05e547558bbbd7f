import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import ctxnet
import nebula_jax


def drawn(picture, *arguments, **keywords):
    ax = Figure().subplots()
    assert picture(*arguments, ax=ax, **keywords) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return ax


def test_network_pictures(markov, tumours):
    (C, X, _), plots = tumours, ctxnet.plots
    lung = C["tissue"] == "lung"
    texts = drawn(plots.difference, markov, C[lung], C[~lung], n_edges=1).texts
    assert {text.get_text() for text in texts} == {"C", "D", "The groups differ in 'tissue'"}
    assert len(drawn(plots.network, markov, C[:1]).texts) == 5
    points = drawn(plots.edge_against_context, markov, C, "A", "B", "age").collections[0].get_offsets()
    np.testing.assert_allclose(points[:, 1], markov.predict_partial_correlations(C)[:, 0, 1], atol=1e-5)
    assert len(drawn(plots.edge_against_context, markov, C, "C", "D", "tissue").get_xticks()) == 3
    assert drawn(plots.archetypes, markov, C).get_yticklabels()[0].get_text() in (
        "A ~ B",
        "B ~ A",
        "C ~ D",
        "D ~ C",
    )
    assert len(drawn(plots.dendrogram, ctxnet.Subtypes(2).fit(markov.transform(C[:50])), C).get_yticks()) == 5
    errors = markov.measure_mses(C, X).to_frame()
    np.testing.assert_allclose(
        drawn(plots.errors_by_disease, errors, C["tissue"]).lines[0].get_ydata(),
        errors["mse"].groupby(C["tissue"]).mean(),
    )
    assert len(drawn(plots.training, markov).lines) == len(markov.members())
    legend = drawn(plots.sample_map, X[:40], C["tissue"].replace("gut", r"$\bad$")).get_legend()
    assert legend.get_texts()[0].get_text() == r"$\bad$"


def test_survival_curves_count_those_at_risk():
    ax = drawn(ctxnet.plots.survival_curves, pd.Series("all", range(10)), np.c_[np.arange(1, 11), np.ones(10)])
    assert [text.get_text() for text in ax.texts] == ["at risk", "all", "10", "9", "7", "5", "3", "1"]


def test_survival_curves_mark_censoring_and_give_the_test_and_the_unit():
    survival = pd.DataFrame({"OS_MONTHS": np.arange(1, 41), "event": np.arange(40) % 4 > 0})
    labels = pd.Series(["early"] * 20 + ["late"] * 20)
    ax = drawn(ctxnet.plots.survival_curves, labels, survival)
    ticks = np.concatenate([line.get_xdata() for line in ax.lines if line.get_marker() == "|"])
    assert ticks.tolist() == list(range(1, 41, 4)) and ax.get_xlabel() == "time, in months"
    assert ax.get_title("right") == f"log-rank p = {ctxnet.log_rank(labels, survival).p_value:.2g}"


def test_panels_share_positions_and_widths_and_modules_stand_together():
    pairs = [(a, b) for module in ("aceg", "bdfh") for a, b in combinations(module, 2)] + [("a", "b")]
    strong = pd.DataFrame(pairs, columns=["source", "target"]).assign(weight=0.8)
    weak = strong[:3].rename(columns={"weight": "effect"}).assign(effect=[0.1, -0.2, 0.4])
    layout = ctxnet.plots.network_layout(strong, weak)
    assert {"".join(sorted(genes)) for genes in layout.groupby("module").groups.values()} == {"aceg", "bdfh"}
    assert layout["module"].is_monotonic_increasing
    first, second = (drawn(ctxnet.plots.edges, table, layout=layout) for table in (strong, weak))
    np.testing.assert_array_equal(first.collections[0].get_offsets(), second.collections[0].get_offsets())
    full = first.patches[0].get_linewidth()
    assert [patch.get_linewidth() / full for patch in second.patches] == pytest.approx([1 / 8, 1 / 4, 1 / 2])
    alone = (drawn(ctxnet.plots.edges, strong.assign(weight=size)).patches[0] for size in (0.01, 0.08))
    assert np.divide(*(patch.get_linewidth() for patch in alone)) == pytest.approx(1 / 8)
    with pytest.raises(ValueError, match="The layout lacks"):
        ctxnet.plots.edges(strong, layout=ctxnet.plots.network_layout(weak))


def test_flags_get_a_categorical_axis(markov, tumours):
    ax = drawn(ctxnet.plots.edge_against_context, markov, tumours.C.astype({"flag": int}), "A", "B", "flag")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]


def test_cluster_pictures(sampled, cohort):
    plots = nebula_jax.plots
    assert drawn(plots.markers, sampled, cohort[0], per_cluster=2).images[0].get_array().shape == (6, 150)
    assert drawn(plots.pathways, sampled, {"first": ["g0", "g1"]}).images[0].get_array().shape == (2, 3)
    assert drawn(plots.co_clustering, sampled).images[0].get_array()[:30, :30].min() > 0.9
    np.testing.assert_array_equal(drawn(plots.elbo, sampled).lines[0].get_ydata(), sampled.elbo_trace_)
    assert len(drawn(plots.chains, sampled).lines) == 2


def test_the_levels_show_every_cluster_at_its_size(fitted):
    bars = drawn(nebula_jax.plots.levels, fitted).patches
    shares = [np.bincount(labels) / len(labels) for _, labels in fitted.partitions_.items()]
    np.testing.assert_allclose([bar.get_width() for bar in bars], np.concatenate(shares))
