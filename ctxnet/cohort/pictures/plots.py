"""Pictures that both methods use. Each draws on `ax`, or on a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from ctxnet.cohort.checks import check_choice, optional
from ctxnet.cohort.pictures.palette import COLOURS
from ctxnet.cohort.statistics.log_rank import in_words, log_rank
from ctxnet.cohort.statistics.survival import kaplan_meier, survival_by_group
from ctxnet.cohort.tables import TableLike, annotate, as_table, sample_names
from ctxnet.cohort.tables.design import is_numeric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^PX*v"
_LINES = ("-", "--", ":", "-.")
_MOST_LABELS = 60
_MOST_LEVELS = 12
_MOST_CODES = 6


@contextmanager
def styled_axes(ax: Axes | None) -> Iterator[Axes]:
    """These axes, or those of a new figure, in our style. Matplotlib's settings are restored afterwards."""
    pyplot = optional("matplotlib.pyplot", "plots")
    style = {"text.parse_math": False, "legend.frameon": False, "legend.fontsize": 8}
    with pyplot.rc_context(style):
        axes = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=COLOURS)
        yield axes


def colour(number: int) -> str:
    """The colour of a group. Past the palette's end, markers and dashes tell groups apart."""
    return COLOURS[number % len(COLOURS)]


def has_categories(column: pd.Series) -> bool:
    """Whether a column holds words, or a few whole numbers such as mutation flags and stages."""
    if not is_numeric(column):
        return True
    values = column.dropna().astype(float).unique()
    return len(values) <= _MOST_CODES and bool(np.all(values % 1 == 0))


def heatmap(table: pd.DataFrame, ax: Axes, label: str, signed: bool = True) -> None:
    """A table as colours, with its names where they fit."""
    values = table.to_numpy(float)
    high = float(np.nanmax(np.abs(values), initial=1e-9)) if signed else 1
    low = -high if signed else 0
    colours = "RdBu_r" if signed else "cividis"
    image = ax.imshow(values, colours, aspect="auto", interpolation="nearest", vmin=low, vmax=high)
    for axis, names in ((ax.yaxis, table.index), (ax.xaxis, table.columns)):
        shown = list(map(str, names)) if len(names) <= _MOST_LABELS else []
        upright = axis is ax.xaxis and any(len(name) > 2 for name in shown)
        axis.set_ticks(range(len(shown)), shown, fontsize=7, rotation=90 if upright else 0)
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.7)


def map_coordinates(
    points: TableLike, method: str = "tsne", random_state: int | np.random.RandomState | None = 0
) -> np.ndarray | pd.DataFrame:
    """Place samples in two dimensions.

    Args:
        points: (n, d) values, such as `model.transform(C)`. Two columns stay as they are, and gaps count as zero.
        method: "tsne" (the default), "pca", or "umap" if umap-learn is installed.
        random_state: seeds the method. Default 0.

    Returns:
        (n, 2) coordinates: a DataFrame if the samples have names.
    """
    check_choice("method", method, ["tsne", "pca", "umap"])
    table = as_table(points, "points")
    values = np.pad(np.nan_to_num(table.dense()), ((0, 0), (0, max(0, 2 - table.shape[1]))))
    if values.shape[1] > 2:
        n_components = min(2 if method == "pca" else 30, *values.shape)
        values = PCA(n_components, random_state=random_state).fit_transform(values)
        if method == "tsne":
            values = TSNE(perplexity=min(30, len(values) / 4), random_state=random_state).fit_transform(values)
        elif method == "umap":
            values = optional("umap", "umap").UMAP(random_state=random_state).fit_transform(values)
    return values if table.samples is None else pd.DataFrame(values, table.samples)


def _scatter_categories(x: np.ndarray, y: np.ndarray, column: pd.Series, style: dict[str, Any], ax: Axes) -> None:
    codes, names = pd.factorize(column, sort=True)
    ax.scatter(x[codes < 0], y[codes < 0], color="#dddddd", **style)
    dots = []
    for k in range(len(names)):
        marker = _MARKERS[k // len(COLOURS) % len(_MARKERS)]
        dots.append(ax.scatter(x[codes == k], y[codes == k], color=colour(k), marker=marker, **style))
    if len(names) > 1:
        ax.legend(
            dots,
            map(str, names),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=1 + len(names) // 21,
            markerscale=(30 / style["s"]) ** 0.5,
            columnspacing=0.3,
            handletextpad=0,
        )


def sample_map(
    points: TableLike, labels: ArrayLike | None = None, *, method: str = "tsne", ax: Axes | None = None
) -> Axes:
    """Samples in two dimensions, coloured by categories or by a measurement.

    Args:
        points: (n, d) values, such as `model.transform(C)`, or coordinates from `map_coordinates`.
        labels: (n,) categories or measurements, matched by sample name. By default there is one colour.
        method: "tsne" (the default), "pca", or "umap" if umap-learn is installed.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    x, y = np.asarray(map_coordinates(points, method)).T
    given = np.zeros(len(x)) if labels is None else labels
    column = annotate(given, "labels", sample_names(points), len(x)).iloc[:, 0]
    style = {"s": np.clip(12_000 / len(x), 3, 20), "linewidths": 0, "rasterized": True}
    with styled_axes(ax) as ax:
        if is_numeric(column) and column.dtype.kind == "f" and column.nunique() > _MOST_LEVELS:
            dots = ax.scatter(x, y, c=column, cmap="cividis", **style)
            ax.figure.colorbar(dots, ax=ax, label=column.name or "")
        else:
            _scatter_categories(x, y, column, style, ax)
        ax.set(xticks=[], yticks=[])
    return ax


def _write_below(ax: Axes, text: str, time: float, line: int, offset: float = 0, **style: Any) -> None:
    """Text on a line of the table beneath the axes, `offset` points to the right of a time."""
    style |= {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "annotation_clip": False}
    ax.annotate(text, (time, 0), (offset, -50 - 11 * line), fontsize=8, **style)


def survival_curves(
    labels: ArrayLike, survival: TableLike, *, time_unit: str | None = None, ax: Axes | None = None
) -> Axes:
    """Kaplan-Meier curves, with a tick at each censored time, the log-rank p-value and the numbers at risk.

    Args:
        labels: (n,) each sample's group.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.
        time_unit: that of survival, such as "months". By default it is read from the name of the column.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    table = kaplan_meier(labels, survival)
    curves = table.groupby("group", sort=False)
    outcomes, codes, _ = survival_by_group(labels, survival)
    end = table["time"].max() if table["time"].any() else 1
    with styled_axes(ax) as ax:
        ax.set(
            xlim=(0, end),
            ylim=(0, 1.02),
            ylabel="share without an event",
            xlabel=f"time, in {time_unit or outcomes.unit}",
        )
        if len(curves) > 1:
            ax.set_title(f"log-rank {in_words(log_rank(labels, survival).p_value)}", loc="right", fontsize=9)
        ticks = [tick for tick in ax.get_xticks() if tick <= end]
        _write_below(ax, "at risk", 0, -1, -16, ha="right")
        for k, (name, curve) in enumerate(curves):
            times = curve["time"]
            dashes = _LINES[k // len(COLOURS) % len(_LINES)]
            ax.step(times, curve["survival"], where="post", color=colour(k), linestyle=dashes)
            censored = outcomes.times[(codes == k) & ~outcomes.events]
            ax.plot(censored, np.interp(censored, times, curve["survival"]), "|", color=colour(k), ms=5, mew=0.7)
            if len(curves) <= 4:
                ax.fill_between(
                    times, curve["lower"], curve["upper"], step="post", color=colour(k), alpha=0.12, lw=0
                )
            _write_below(ax, str(name), 0, k, -16, ha="right", color=colour(k))
            at_risk = np.r_[curve["at_risk"], 0][times.searchsorted(ticks)]
            for tick, count in zip(ticks, at_risk):
                _write_below(ax, f"{count:.0f}", tick, k, ha="center", color=colour(k))
    return ax
