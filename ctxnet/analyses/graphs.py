"""Networks and tables of edges, for NetworkX and Cytoscape."""

import json
from os import PathLike
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from ctxnet.cohort.checks import check_choice
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.storage.files import check_new, staged

_ENDS = ["source", "target"]


def _listed(network: pd.DataFrame, directed: bool | None) -> tuple[pd.DataFrame, bool]:
    """The entries of a square matrix that are edges, and whether they have directions."""
    if len(network.index.symmetric_difference(network.columns, sort=False)):
        raise InputError("A network needs columns source and target, or the same genes on both axes.")
    matrix = np.nan_to_num(network.loc[network.columns].to_numpy(float))
    np.fill_diagonal(matrix, 0)
    is_symmetric = np.allclose(matrix, matrix.T, atol=1e-6)
    if directed is False and not is_symmetric:
        raise InputError("The network is not symmetric, so its graph must be directed.")
    directed = not is_symmetric if directed is None else directed
    sources, targets = np.nonzero(matrix if directed else np.triu(matrix))
    genes = network.columns
    return pd.DataFrame(
        {"source": genes[sources], "target": genes[targets], "weight": matrix[sources, targets]}
    ), directed


def to_graph(edges: pd.DataFrame | np.ndarray, *, directed: bool | None = None) -> nx.Graph:
    """A NetworkX graph of a network, a contrast or any table of edges.

    Args:
        edges: a table with columns source and target, whose other columns become the edges' attributes; or one
            (p, p) network, whose entries off the diagonal become weights unless they are zero.
        directed: by default, whether the matrix is asymmetric or the table is of a directed model.

    Returns:
        The graph. If a table lists a pair more than once, as for several subtypes, it is a multigraph.

    Examples:
        >>> to_graph(np.array([[1, 0.5], [0.5, 1]])).edges[0, 1]
        {'weight': 0.5}
    """
    if np.ndim(edges) != 2:
        raise InputError(f"A graph is of one network or one table of edges; got shape {np.shape(edges)}.")
    table, genes = pd.DataFrame(edges), []
    if set(_ENDS) <= set(table.columns):
        directed = edges.attrs.get("directed", False) if directed is None else directed  # type: ignore[union-attr]
    else:
        genes = table.columns.tolist()
        table, directed = _listed(table, directed)
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(genes)
    for row in table.rename(columns=str).to_dict("records"):
        ends = [row.pop(end) for end in _ENDS]
        graph.add_edges_from([(*ends, {name: value for name, value in row.items() if pd.notna(value)})])
    if any(key for _, _, key in graph.edges):
        return graph
    return nx.DiGraph(graph) if directed else nx.Graph(graph)


def write_graph(
    edges: pd.DataFrame | np.ndarray,
    path: str | PathLike,
    *,
    directed: bool | None = None,
    overwrite: bool = False,
) -> None:
    """Write `to_graph(edges)` as a file that Cytoscape opens with File > Import > Network from File.

    Args:
        edges: a table of edges or one (p, p) network, as for `to_graph`.
        path: ending in .graphml, which Gephi and igraph read too, or in .cyjs.
        directed: as for `to_graph`.
        overwrite: whether to replace a file at `path`. Default `False`.
    """
    path = Path(path)
    check_choice("The file's ending", path.suffix.lower(), [".graphml", ".cyjs"])
    check_new(path, overwrite)
    graph = nx.relabel_nodes(to_graph(edges, directed=directed), str)
    with staged(path.parent) as folder:
        if path.suffix.lower() == ".cyjs":
            (folder / path.name).write_text(json.dumps(nx.cytoscape_data(graph), default=str), encoding="utf-8")
        else:
            nx.write_graphml(graph, folder / path.name, named_key_ids=True)
