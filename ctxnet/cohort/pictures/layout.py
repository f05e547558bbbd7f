"""Where the genes of a network go: on a ring, with each module together and a gap between modules."""

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.errors import InputError

WIDTH_OF_GAP = 1.5  # in genes
LEAST_SCALE = 0.2  # the edge of full width is at least so strong, so that weak edges look weak


def modules(sources: ArrayLike, targets: ArrayLike, weights: ArrayLike) -> pd.Series:
    """Each gene's module, by greedy modularity. Genes come in the order of the ring, with neighbours near."""
    codes, genes = pd.factorize(pd.concat([pd.Series(sources), pd.Series(targets)]))
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(*np.split(codes, 2), np.abs(np.nan_to_num(weights)) + 1e-9))
    found = nx.community.greedy_modularity_communities(graph, "weight") if len(genes) else []
    orders = [list(nx.utils.cuthill_mckee_ordering(graph.subgraph(sorted(members)))) for members in found]
    numbers = np.repeat(np.arange(len(orders)), list(map(len, orders)))
    return pd.Series(numbers, genes[[code for order in orders for code in order]], name="module")


def weight_column(edges: pd.DataFrame) -> str:
    """The column that holds the size of each edge, in any of our tables."""
    names = [name for name in ("weight", "difference", "effect") if name in edges]
    if not (names and {"source", "target"} <= set(edges)):
        raise InputError("A table of edges needs the columns source, target, and weight, difference or effect.")
    return names[0]


def network_layout(*tables: pd.DataFrame) -> pd.DataFrame:
    """One layout for several panels. Pass it to each as `layout`, and they share positions and a width scale.

    Args:
        *tables: of edges, as from `top_edges`, `contrast`, `difference` or `differential_edges`.

    Returns:
        A row for each of their genes: x, y and module. `attrs["scale"]` is the edge that gets the full width.

    Examples:
        >>> edges = pd.DataFrame({"source": ["a", "x", "b"], "target": ["b", "y", "c"], "weight": [0.5, 0.3, 0.4]})
        >>> network_layout(edges)["module"].sort_index().tolist()
        [0, 0, 0, 1, 1]
    """
    edges = pd.concat([table.assign(weight=table[weight_column(table)].abs()) for table in tables])
    edges = edges.sort_values("weight")  # of an edge that several tables have, the largest counts
    numbers = modules(edges["source"], edges["target"], edges["weight"])
    gap = WIDTH_OF_GAP * (numbers.nunique() > 1)
    angles = 2 * np.pi * (np.arange(len(numbers)) + gap * numbers) / (len(numbers) + gap * numbers.nunique())
    layout = pd.DataFrame({"x": np.cos(angles), "y": np.sin(angles), "module": numbers})
    layout.attrs["scale"] = float(np.nanmax(edges["weight"].to_numpy(float), initial=LEAST_SCALE))
    return layout
