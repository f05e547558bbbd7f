"""A table of edges as a picture."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import optional, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.pictures.layout import network_layout, weight_column
from ctxnet.cohort.pictures.palette import NEGATIVE, POSITIVE
from ctxnet.cohort.pictures.plots import styled_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FULL_WIDTH = 5.0  # points
_THINNEST = 0.15
_MODULE_SHADES = ("#222222", "#999999")


def _label_radially(gene: Hashable, x: float, y: float, ax: Axes) -> None:
    rotation = float(np.degrees(np.arctan2(y, x))) + (180 if x < 0 else 0)
    style = {"ha": "right" if x < 0 else "left", "va": "center", "rotation_mode": "anchor"}
    ax.text(1.06 * x, 1.06 * y, str(gene), fontsize=7, rotation=rotation, **style)  # type: ignore[arg-type]


def _chord(start: np.ndarray, end: np.ndarray, weight: float, scale: float, directed: bool, ax: Axes) -> None:
    """Bent toward the centre, so that an edge between neighbours does not hide in the ring."""
    path = optional("matplotlib.path", "plots").Path
    bend = (start + end) / 2 * (0.8 - 0.35 * np.linalg.norm(start - end))
    arrow = optional("matplotlib.patches", "plots").FancyArrowPatch(
        path=path([start, bend, end], [path.MOVETO, path.CURVE3, path.CURVE3]),
        arrowstyle="->" if directed else "-",
        mutation_scale=12,
        color=POSITIVE if weight > 0 else NEGATIVE,
        linewidth=max(_FULL_WIDTH * abs(weight) / scale, _THINNEST),
        alpha=0.8,
    )
    ax.add_patch(arrow)


def edges(table: pd.DataFrame, *, layout: pd.DataFrame | None = None, ax: Axes | None = None) -> Axes:
    """Any table of edges, on a ring that keeps modules together. Orange is positive, and blue negative.

    Args:
        table: with source, target, and weight, difference or effect.
        layout: from `network_layout`, to share with other panels. By default that of this table.
        ax: Matplotlib axes to draw on. By default those of a new figure.

    Returns:
        The Matplotlib axes.
    """
    column = weight_column(table)
    drawn = table.dropna(subset=column).sort_values(column, key=np.abs)
    if drawn.empty:
        raise InputError("The network has no edges to draw.")
    layout = network_layout(drawn) if layout is None else layout
    if absent := [gene for gene in pd.unique(drawn[["source", "target"]].stack()) if gene not in layout.index]:
        raise InputError(f"The layout lacks {some(absent)}. Give network_layout the edges of every panel.")
    scale, places = layout.attrs.get("scale", 1.0), layout[["x", "y"]]
    with styled_axes(ax) as ax:
        ends = (places.loc[drawn[end]].to_numpy() for end in ("source", "target"))
        for start, end, weight in zip(*ends, drawn[column]):
            _chord(start, end, weight, scale, table.attrs.get("directed", False), ax)
        for gene, x, y in places.itertuples():
            _label_radially(gene, x, y, ax)
        ax.scatter(layout["x"], layout["y"], 14, [_MODULE_SHADES[k % 2] for k in layout["module"]], zorder=3)
        keys = {f"+{scale:.2g}": (POSITIVE, 1), f"+{scale / 4:.2g}": (POSITIVE, 0.25)}
        keys[f"\N{MINUS SIGN}{scale:.2g}"] = NEGATIVE, 1
        lines = [ax.plot([], [], color=shade, lw=share * _FULL_WIDTH)[0] for shade, share in keys.values()]
        ax.legend(lines, list(keys), loc="lower left", borderaxespad=0, handlelength=1.2)
        ax.set(xlim=(-1.6, 1.6), ylim=(-1.6, 1.6), aspect="equal")
        ax.set_axis_off()
    return ax
