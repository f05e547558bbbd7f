"""Prior knowledge of which features belong together, by name and apart from any data."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.reading.gene_sets import as_gene_sets
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables.design import as_text

if TYPE_CHECKING:
    import networkx


class Features:
    """The features of all modalities, numbered in order. Names compare as text, so 7157 is "7157"."""

    def __init__(self, names: Mapping[str, pd.Index]) -> None:
        self.names = {modality: text_names(index) for modality, index in names.items()}
        widths = [len(index) for index in names.values()]
        self.starts = dict(zip(names, np.cumsum([0, *widths])))
        self.modalities = np.repeat(np.arange(len(widths)), widths)

    def among(self, modality: str | None) -> list[str]:
        """The modality that is named, or all of them."""
        if modality is not None and modality not in self.names:
            raise InputError(f"There is no modality {modality!r}; the data have {some(self.names)}.")
        return list(self.names) if modality is None else [modality]

    def numbers(self, modality: str, names: ArrayLike) -> np.ndarray:
        """The number of each named feature, or -1."""
        positions = self.names[self.among(modality)[0]].get_indexer(names)
        return np.where(positions < 0, -1, positions + self.starts[modality])


def text_names(names: Iterable[Hashable]) -> pd.Index:
    """Names as text."""
    return pd.Index(as_text(pd.Series(list(names), dtype=object)))


class _Found(NamedTuple):
    """(e, 2) edges and a list of sets, by feature number, and the names that matched nothing."""

    edges: np.ndarray = np.empty((0, 2), int)
    sets: tuple[np.ndarray, ...] = ()
    unmatched: frozenset[str] = frozenset()


class _Part(Protocol):
    def find(self, features: Features) -> _Found: ...


@saved_as("graph_edges")
@dataclass(frozen=True)
class _Edges:
    sources: pd.Index
    targets: pd.Index
    modality: str | tuple[str, str] | None

    def find(self, features: Features) -> _Found:
        if isinstance(self.modality, tuple | list):
            pairs = [self.modality]
        else:
            pairs = [(name, name) for name in features.among(self.modality)]
        ends = np.array([[features.numbers(a, self.sources), features.numbers(b, self.targets)] for a, b in pairs])
        unmatched = np.array([self.sources, self.targets])[(ends < 0).all(0)]
        return _Found(ends.transpose(0, 2, 1).reshape(-1, 2), (), frozenset(unmatched))


@saved_as("graph_numbered_edges")
@dataclass(frozen=True)
class _NumberedEdges:
    table: np.ndarray

    def find(self, features: Features) -> _Found:
        modalities = self.table[:, ::2] - 1
        positions = self.table[:, 1::2] - 1
        widths = np.array([*map(len, features.names.values()), 0])
        wrong = (positions >= widths[np.minimum(modalities, len(widths) - 1)]).any(1)
        if wrong.any():
            raise InputError(
                f"Row {wrong.argmax() + 1} of the edge table, {self.table[wrong.argmax()].tolist()}, points past "
                f"the data, whose modalities have {widths[:-1].tolist()} features."
            )
        return _Found(np.array(list(features.starts.values()))[modalities] + positions)


@saved_as("graph_sets")
@dataclass(frozen=True)
class _Sets:
    sets: dict[str, list[str]]
    modality: str | None

    def find(self, features: Features) -> _Found:
        genes = np.array([gene for members in self.sets.values() for gene in members], object)
        ends = np.cumsum([len(members) for members in self.sets.values()])[:-1]
        numbers = np.array([features.numbers(modality, genes) for modality in features.among(self.modality)])
        sets = tuple(members[members >= 0] for row in numbers for members in np.split(row, ends))
        return _Found(sets=sets, unmatched=frozenset(genes[(numbers < 0).all(0)]))


@saved_as("graph_same_gene")
@dataclass(frozen=True)
class _SameGene:
    modalities: tuple[str, ...]

    def find(self, features: Features) -> _Found:
        edges = [np.empty((0, 2), int)]
        for pair in combinations(self.modalities or features.names, 2):
            names = features.names[features.among(pair[0])[0]]
            edges.append(np.column_stack([features.numbers(modality, names) for modality in pair]))
        return _Found(np.vstack(edges))


@saved_as("memberships")
class Memberships(NamedTuple):
    """A graph laid over data, as in `core.Ising`. An edge is a set of two.

    Attributes:
        members: (E,) the feature of each membership.
        sets: (E,) the set of each.
        modalities: (S, 2) the positions of the modalities of each set's first and last member.
        unmatched: the graph's names that are no feature.
    """

    members: np.ndarray
    sets: np.ndarray
    modalities: np.ndarray
    unmatched: list[str]


@saved_as("graph")
@dataclass(frozen=True, repr=False)
class Graph:
    """An undirected graph over features. Join graphs with `|`.

    Where a constructor's `modality` is `None`, the graph applies within every modality that has the
    names. The columns of an array are named 0, 1, ... An edge counts once however often it is listed,
    and a pair of genes counts once for each gene set that holds both.

    Attributes:
        parts: the edge lists and gene sets that were joined. The `from_` methods make them.

    Examples:
        >>> pathways = Graph.from_gene_sets({"p53": ["TP53", "MDM2", "CDKN1A"]})
        >>> graph = pathways | Graph.from_edges([("EGFR", "KRAS")], "rna") | Graph.same_gene("rna", "mutations")
        >>> graph.gene_sets
        {'p53': ['TP53', 'MDM2', 'CDKN1A']}
    """

    parts: tuple[_Part, ...] = ()

    @classmethod
    def from_edges(
        cls, edges: pd.DataFrame | Iterable[Iterable[Hashable]], modality: str | tuple[str, str] | None = None
    ) -> Graph:
        """Build a graph from a list of edges.

        Args:
            edges: pairs of names, or a table's "source" and "target" columns, or else its first two.
            modality: the one in which the graph applies. By default every one that has the names.
                A pair of modalities puts the sources in the first and the targets in the second.

        Returns:
            The graph of those edges.
        """
        if isinstance(edges, pd.DataFrame):
            table = edges
        else:
            table = pd.DataFrame([tuple(edge) for edge in edges], dtype=object)
        if table.shape[1] < 2:
            raise InputError(f"Edges need two columns of feature names; got shape {table.shape}.")
        named = table.rename(columns=lambda name: str(name).strip().lower())
        ends = named[["source", "target"]] if {"source", "target"} <= set(named) else table.iloc[:, :2]
        ends = ends.dropna()
        return cls((_Edges(text_names(ends.iloc[:, 0]), text_names(ends.iloc[:, 1]), modality),))

    @classmethod
    def from_r_table(cls, table: ArrayLike) -> Graph:
        """Build a graph from the R package's `E`.

        Args:
            table: (e, 4) rows of modality, column, modality, column, all counted from 1.

        Returns:
            A graph that finds its features by position.
        """
        numbers = pd.DataFrame(table).apply(pd.to_numeric, errors="coerce").to_numpy(float)
        if numbers.shape[1] != 4 or not ((numbers >= 1) & (numbers % 1 == 0)).all():
            raise InputError(
                "The R package's edge table has four columns of whole numbers from 1: "
                f"modality, column, modality, column. This one has shape {numbers.shape}, or other values."
            )
        return cls((_NumberedEdges(numbers.astype(int)),))

    @classmethod
    def from_gene_sets(
        cls, sets: Mapping[str, Iterable[Hashable]] | str | PathLike, modality: str | None = None
    ) -> Graph:
        """Build a graph from pathways or other gene sets.

        Args:
            sets: a mapping of names to genes, or the path of a GMT file.
            modality: the one in which the graph applies. By default every one that has the names.

        Returns:
            A graph in which each set is a clique, stored as its members.
        """
        return cls((_Sets(as_gene_sets(sets), modality),))

    @classmethod
    def from_networkx(cls, graph: "networkx.Graph", modality: str | None = None) -> Graph:  # noqa: UP037
        """Build a graph from one of NetworkX.

        Args:
            graph: with feature names as its nodes. Weights and directions are ignored.
            modality: the one in which the graph applies. By default every one that has the names.

        Returns:
            The graph of its edges.
        """
        return cls.from_edges(
            pd.DataFrame(list(graph.edges()), columns=["source", "target"], dtype=object), modality
        )

    @classmethod
    def from_adjacency(
        cls,
        matrix: pd.DataFrame | np.ndarray | sparse.sparray,
        names: ArrayLike | None = None,
        modality: str | None = None,
    ) -> Graph:
        """Build a graph from an adjacency matrix.

        Args:
            matrix: a (p, p) array, sparse matrix or DataFrame.
            names: (p,) of the features in its rows. By default a DataFrame's own, or else 0, 1, ...
            modality: the one in which the graph applies. By default every one that has the names.

        Returns:
            A graph with an edge for each nonzero entry.
        """
        if isinstance(matrix, pd.DataFrame):
            if names is not None and matrix.columns.is_unique and set(matrix.columns) == set(matrix.index):
                matrix = matrix[matrix.index]  # so that `names` rename the columns as they do the rows
            entries = sparse.coo_array(matrix.fillna(0).to_numpy(float))
            row_names, column_names = matrix.axes
        else:
            entries = sparse.coo_array(matrix)
            row_names = column_names = pd.RangeIndex(entries.shape[0])
        if names is not None:
            row_names = column_names = pd.Index(names)
        if entries.shape != (len(row_names), len(column_names)):
            raise InputError(
                f"An adjacency matrix of {len(row_names)} features cannot have shape {entries.shape}."
            )
        rows, columns = entries.nonzero()
        return cls.from_edges(pd.DataFrame({"source": row_names[rows], "target": column_names[columns]}), modality)

    @classmethod
    def same_gene(cls, *modalities: str) -> Graph:
        """Link the measurements of one gene in different modalities.

        Args:
            *modalities: the names of those to link. By default all.

        Returns:
            A graph with an edge between every two features of the same name.
        """
        return cls((_SameGene(modalities),))

    def __or__(self, other: Graph) -> Graph:
        return Graph(self.parts + other.parts)

    @property
    def gene_sets(self) -> dict[str, list[str]]:
        """The gene sets that the graph was built from."""
        return {name: genes for part in self.parts if isinstance(part, _Sets) for name, genes in part.sets.items()}

    def memberships(self, features: Features) -> Memberships:
        """Match the graph to the features of some data.

        Args:
            features: the names of each modality's features.

        Returns:
            The members of each edge and gene set by number, and the names that matched nothing.
        """
        found = [_Found(), *(part.find(features) for part in self.parts)]
        edges = np.sort(np.vstack([part.edges for part in found]), axis=1)
        edges = np.unique(edges[(edges[:, 0] >= 0) & (edges[:, 0] != edges[:, 1])], axis=0)
        sets = [members for part in found for members in part.sets if len(members) > 1]
        unmatched = sorted(frozenset().union(*(part.unmatched for part in found)))
        if self.parts and not len(edges) and not sets:
            known = "; ".join(f"{modality} has {some(names[:3])}" for modality, names in features.names.items())
            raise InputError(
                f"The graph links no two features of the data. It names {some(unmatched)}, and {known}."
            )
        sizes = np.array([2] * len(edges) + [len(members) for members in sets], int)
        members = np.concatenate([edges.ravel(), *sets])
        ends = np.cumsum(sizes)
        modalities = features.modalities[members[np.column_stack([ends - sizes, ends - 1])]]
        return Memberships(members, np.repeat(np.arange(len(sizes)), sizes), modalities, unmatched)
