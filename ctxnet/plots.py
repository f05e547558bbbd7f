"""Pictures of network models. Each draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.cluster import hierarchy

from ctxnet.cohort.checks import check_present, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.estimators import Estimator
from ctxnet.cohort.pictures.layout import network_layout
from ctxnet.cohort.pictures.networks import edges
from ctxnet.cohort.pictures.palette import POSITIVE
from ctxnet.cohort.pictures.plots import (
    colour,
    has_categories,
    heatmap,
    map_coordinates,
    sample_map,
    styled_axes,
    survival_curves,
)
from ctxnet.cohort.statistics.subtypes import ALL, Subtypes
from ctxnet.cohort.tables import TableLike, annotate
from ctxnet.cohort.tables.design import as_frame, as_text, is_numeric
from ctxnet.estimators.summaries import NetworkSummaries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "archetypes",
    "contrast",
    "dendrogram",
    "difference",
    "edge_against_context",
    "edges",
    "effect",
    "errors_by_disease",
    "map_coordinates",
    "network",
    "network_layout",
    "sample_map",
    "survival_curves",
    "training",
]


def _edge_name(model: NetworkSummaries, source: Hashable, target: Hashable) -> str:
    link = "\N{RIGHTWARDS ARROW}" if model.directed_ else "~"
    return f"{source} {link} {target}"


def network(
    model: NetworkSummaries,
    C: TableLike,
    *,
    n_edges: int = 40,
    layout: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The strongest edges of one sample's network, or of the mean network of several rows of `C`.

    Args:
        model: a fitted network estimator.
        C: (n, m) contexts of one sample or of a group.
        n_edges: how many to draw. Default 40.
        layout: from `network_layout`, to share with other panels. By default that of these edges.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    return edges(model.top_edges(C, n_edges), layout=layout, ax=ax)


def difference(
    model: NetworkSummaries,
    C_first: TableLike,
    C_second: TableLike,
    *,
    n_edges: int = 40,
    layout: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The edges that differ most between two samples or groups, as the first minus the second.

    Args:
        model: a fitted network estimator.
        C_first: (n, m) contexts of one sample or group.
        C_second: those of the other.
        n_edges: how many to draw. Default 40.
        layout: from `network_layout`, to share with other panels. By default that of these edges.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    table = model.difference(C_first, C_second, n_edges)
    with styled_axes(ax) as ax:
        edges(table, layout=layout, ax=ax)
        if differing := table.attrs["differing_columns"]:
            ax.text(
                0.5, -0.04, f"The groups differ in {some(differing)}", ha="center", size=8, transform=ax.transAxes
            )
    return ax


def contrast(
    model: NetworkSummaries,
    C: TableLike,
    column: Hashable,
    values: Sequence | None = None,
    *,
    n_edges: int = 40,
    layout: pd.DataFrame | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The edges that move most when one column of the context is set, while the others stay as observed.

    Args:
        model: a fitted network estimator.
        C: (n, m) contexts of the samples to average over.
        column: the one to set.
        values: the two to compare, as for the model's `contrast`.
        n_edges: how many to draw. Default 40.
        layout: from `network_layout`, to share with other panels. By default that of these edges.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    table = model.contrast(C, column, values, n_edges)
    first, second = (f"{value:.3g}" if isinstance(value, float) else value for value in table.attrs["values"])
    with styled_axes(ax) as ax:
        edges(table, layout=layout, ax=ax)
        ax.set_title(f"{column}: {first} against {second}")
    return ax


def _against(column: pd.Series, values: np.ndarray, ax: Axes) -> None:
    if not has_categories(column):
        ax.scatter(column.to_numpy(float, na_value=np.nan), values, s=6, alpha=0.5, linewidths=0, rasterized=True)
    else:
        groups = pd.Series(values).groupby(column.to_numpy())
        ax.boxplot([group for _, group in groups], showfliers=False, medianprops={"color": POSITIVE})
        ax.set_xticks(
            range(1, len(groups) + 1),
            as_text(pd.Series(list(groups.groups))),
            rotation=90 if len(groups) > 6 else 0,
        )
    ax.set_xlabel(str(column.name))


def edge_against_context(
    model: NetworkSummaries,
    C: TableLike,
    source: Hashable,
    target: Hashable,
    column: Hashable,
    *,
    ax: Axes | None = None,
) -> Axes:
    """One edge of every sample against one column of its context.

    Args:
        model: a fitted network estimator.
        C: (n, m) contexts.
        source: the gene at one end of the edge.
        target: the gene at the other.
        column: of `C`. Measurements give a scatter plot; categories and a few whole numbers give boxes.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    frame = as_frame(C, "C")
    check_present("C", "column", column, frame.columns)
    edge = model.edges_among(C, pd.Index([source, target]))[:, 0, 1]
    with styled_axes(ax) as ax:
        _against(frame[column], edge, ax)
        ax.set_ylabel(_edge_name(model, source, target))
    return ax


def archetypes(model: NetworkSummaries, C: TableLike, *, n_edges: int = 25, ax: Axes | None = None) -> Axes:
    """The archetypes that vary most among these samples, on their strongest edges among 50 hubs.

    Args:
        model: a fitted network estimator.
        C: (n, m) contexts.
        n_edges: how many, as rows of the heatmap. Default 25.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    genes = model.hubs(C).index[:50]
    shown = ~np.eye(len(genes), dtype=bool) if model.directed_ else ~np.tri(len(genes), dtype=bool)
    sources, targets = np.nonzero(shown)
    weights = model.archetype_edges(genes)[:, sources, targets]
    influence = np.abs(weights) * np.asarray(model.mixing_weights(C)).std(0)[:, None]
    rows = np.argsort(-influence.max(0))[:n_edges]
    columns = np.argsort(-influence.max(1))[:20]
    names = [_edge_name(model, genes[sources[row]], genes[targets[row]]) for row in rows]
    with styled_axes(ax) as ax:
        heatmap(pd.DataFrame(weights.T[np.ix_(rows, columns)], names, columns), ax, "standardised edge")
        ax.set_xlabel("archetype")
    return ax


def _draw_tree(tree: np.ndarray, ax: Axes) -> list[int]:
    """Draw a linkage matrix one unit high, and return the order of its leaves."""
    layout = hierarchy.dendrogram(tree, no_plot=True)
    x = np.transpose(layout["icoord"]) / 10
    y = np.transpose(layout["dcoord"]) / tree[-1, 2]
    ax.plot(x, y, color="#333333", lw=0.6)
    return layout["leaves"]


def _draw_tracks(tracks: pd.DataFrame, ax: Axes) -> None:
    """A coloured strip for each column, below zero."""
    n, n_tracks = tracks.shape
    height = min(0.12, 2.5 / n_tracks)
    bounds = np.arange(n + 1)
    for number, (_, column) in enumerate(tracks.items()):
        top = -0.02 - number * height
        if is_numeric(column):
            shades = column.to_numpy(float, na_value=np.nan)[None]
            ax.pcolormesh(bounds, [top - 0.9 * height, top], shades, cmap="cividis", rasterized=True)
        else:
            codes, _ = pd.factorize(column, sort=True)
            colours = [colour(code) if code >= 0 else "white" for code in codes]
            ax.bar(bounds[:-1], -0.9 * height, 1, top, align="edge", color=colours, rasterized=True)
    ax.set_yticks(-0.02 - (np.arange(n_tracks) + 0.45) * height, map(str, tracks.columns), fontsize=7)
    ax.set(xticks=[], xlim=(0, n), ylim=(-0.02 - n_tracks * height, 1.02))


def dendrogram(
    subtypes: Subtypes, annotations: TableLike | None = None, *, disease: Hashable = ALL, ax: Axes | None = None
) -> Axes:
    """Ward's tree of one disease, above a track for the subtype and for each column of `annotations`.

    Args:
        subtypes: a fitted `Subtypes`.
        annotations: (n, k) numbers or categories, matched by sample name.
        disease: whose tree, if the fit had `by`. By default that of all samples.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    check_present("The fit", "tree for the disease", disease, subtypes.trees_)
    rows, tree = subtypes.trees_[disease]
    labels = subtypes.labels_
    tracks = labels.astype(str).to_frame()
    if annotations is not None:
        given = annotate(annotations, "annotations", labels.index, len(labels))
        tracks = pd.concat([tracks, given.set_axis(labels.index)], axis=1)
    with styled_axes(ax) as ax:
        if len(tree):
            rows = rows[_draw_tree(tree, ax)]
        _draw_tracks(tracks.iloc[rows], ax)
        ax.spines[:].set_visible(False)
    return ax


def errors_by_disease(
    errors: pd.DataFrame, diseases: ArrayLike, *, relative_to: Hashable | None = None, ax: Axes | None = None
) -> Axes:
    """Each model's mean error in each disease.

    Args:
        errors: (n, models) errors of samples, such as a column of `measure_mses` for each model.
        diseases: (n,) each sample's disease, matched by name.
        relative_to: a column of `errors`, by whose means the others are divided. By default none.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    labels = annotate(diseases, "diseases", errors.index, len(errors)).iloc[:, 0]
    means = errors.groupby(labels.to_numpy()).mean()
    if relative_to is not None:
        check_present("errors", "column", relative_to, errors.columns)
        means = means.div(means[relative_to], axis=0)
    with styled_axes(ax) as ax:
        for (name, column), marker in zip(means.items(), cycle("osD^PX*v")):
            ax.plot(range(len(means)), column, marker, label=str(name), markersize=4)
        ax.set_xticks(range(len(means)), map(str, means.index), rotation=90)
        ax.set_ylabel("mean squared error" + ("" if relative_to is None else f", over that of {relative_to}"))
        ax.grid(axis="x", color="#eeeeee")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def training(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """Every member's loss by epoch.

    Args:
        model: a fitted contextualized estimator, which has a `history_`.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    history = getattr(model, "history_", None)
    if history is None:
        raise InputError(f"This {type(model).__name__} has no history_. Pass a fitted contextualized model.")
    with styled_axes(ax) as ax:
        for number, name in enumerate(history.filter(like="loss")):
            losses = history.pivot(index="epoch", columns="member", values=name)
            lines = ax.plot(losses, color=colour(number), alpha=0.7, lw=1)
            lines[0].set_label(name.removesuffix("_loss"))
        ax.set(xlabel="epoch", ylabel="loss")
        ax.legend()
    return ax


def effect(effects: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Predictions or coefficients against one context column.

    Args:
        effects: a table from `context_effects`.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    numeric = not has_categories(effects.index.to_series())
    values = effects.index if numeric else as_text(effects.index.to_series())
    with styled_axes(ax) as ax:
        for name, column in effects.items():
            ax.plot(values, column, "-" if numeric else "o", label=str(name))
        ax.set(xlabel=str(effects.index.name), ylabel=str(effects.columns.name))
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
