"""Summaries of the networks of a group of samples, for every estimator that has networks."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.cohort.checks import check_count, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import SampleOrder
from ctxnet.cohort.tables.design import Design
from ctxnet.estimators.contrasts import ConfoundingWarning, compared_values, differing_columns
from ctxnet.estimators.embedding import Embedder
from ctxnet.fitting.loss_records import Context, named_views, read_views, views_of
from ctxnet.statistics.archetypes import Archetypes
from ctxnet.statistics.limits import ENTRIES_AT_ONCE


class NetworkSummaries(Embedder):
    """Tables of edges, none of which needs an (n, p, p) array.

    Attributes:
        genes_: the genes' names, or their positions.
        directed_: whether the edge from one gene to another can differ from the edge back.
    """

    @property
    def genes_(self) -> pd.Index:
        raise NotImplementedError

    @property
    def directed_(self) -> bool:
        raise NotImplementedError

    def _designs(self) -> Mapping[str, Design]:
        """How each view of the context is read."""
        raise NotImplementedError

    def _network_archetypes(self) -> Archetypes:
        raise NotImplementedError

    def _edges(self, weights: np.ndarray, genes: np.ndarray | None) -> np.ndarray:
        """(n, k, k) edges of (n, K) mixing weights, among the genes at these positions or among all."""
        archetypes = self._network_archetypes()
        return (archetypes if genes is None else archetypes.among(genes)).mix(weights)

    def _expressed(self, C: Context) -> np.ndarray | None:
        """(n, p) flags of the genes that can have edges in each sample, or `None` if all can."""
        return None

    def _positions(self, genes: ArrayLike) -> np.ndarray:
        positions = self.genes_.get_indexer(names := pd.Index(genes))
        if (positions < 0).any():
            raise InputError(f"The model has no gene {some(names[positions < 0])}. It has {some(self.genes_)}.")
        return positions

    def edges_among(self, C: Context, genes: ArrayLike) -> np.ndarray:
        """Every sample's edges among a few genes, as `mean_network` gives them for a group.

        Args:
            C: (n, m) contexts.
            genes: k names from `genes_`.

        Returns:
            (n, k, k) edges with a zero diagonal, in the order of `C` and of `genes`.
        """
        weights, positions = self._weights(C), self._positions(genes)
        n_genes = len(self.genes_) if self.directed_ else len(positions)
        chunks = np.array_split(weights, min(len(weights), 1 + len(weights) * n_genes**2 // ENTRIES_AT_ONCE))
        edges = np.concatenate([self._edges(chunk, positions) for chunk in chunks])
        if (expressed := self._expressed(C)) is not None:
            edges *= expressed[:, positions, None] & expressed[:, None, positions]
        return edges

    def archetype_edges(self, genes: ArrayLike) -> np.ndarray:
        """What each archetype adds to the edges among a few genes, for each unit of its mixing weight.

        Args:
            genes: k names from `genes_`.

        Returns:
            (K, k, k) standardised edges, in the order of `mixing_weights`.
        """
        return self._network_archetypes().among(self._positions(genes)).deviations()

    def mean_network(self, C: Context) -> pd.DataFrame:
        """The network of these samples' average mixing weights.

        Args:
            C: (n, m) contexts of one sample or of a group.

        Returns:
            (p, p) edges from the genes in the rows to those in the columns, with a zero diagonal. They are
            correlations or partial correlations, or coefficients if the networks are directed.
        """
        (edges,) = self._mean_networks(C, [slice(None)])
        return pd.DataFrame(edges, self.genes_, self.genes_)

    def _mean_networks(self, C: Context, groups: Iterable[np.ndarray | slice]) -> Iterator[np.ndarray]:
        """The (p, p) `mean_network` of each of some sets of rows."""
        weights, expressed = self._weights(C), self._expressed(C)
        for rows in groups:
            edges = self._edges(weights[rows].mean(0, keepdims=True), None)[0]
            yield edges if expressed is None else edges * np.outer(expressed[rows].any(0), expressed[rows].any(0))

    def _edge_table(self, matrices: dict[str, np.ndarray], ranked_by: str, n_edges: int | None) -> pd.DataFrame:
        check_count("n_edges", n_edges, optional=True)
        p = len(self.genes_)
        if self.directed_:
            absent = np.all([matrix == 0 for matrix in matrices.values()], axis=0)
        else:
            absent = np.tri(p, dtype=bool)
        ranks = np.where(absent, 1, -np.abs(matrices[ranked_by])).ravel()
        count = min(n_edges or p * p, int(np.count_nonzero(~absent)))
        best = np.argpartition(ranks, count)[:count]
        sources, targets = np.divmod(best[np.lexsort((best, ranks[best]))], p)
        columns = {name: matrix[sources, targets] for name, matrix in matrices.items()}
        table = pd.DataFrame({"source": self.genes_[sources], "target": self.genes_[targets], **columns})
        table.attrs["directed"] = self.directed_
        return table

    def top_edges(self, C: Context, n_edges: int | None = 100) -> pd.DataFrame:
        """The strongest edges of `mean_network(C)`.

        Args:
            C: (n, m) contexts of one sample or of a group.
            n_edges: how many, or `None` for all.

        Returns:
            A row for each edge, strongest first: source, target and weight.
        """
        return self._edge_table({"weight": self.mean_network(C).to_numpy()}, "weight", n_edges)

    def hubs(self, C: Context) -> pd.Series:
        """The genes with the most and the strongest edges in `mean_network(C)`.

        Args:
            C: (n, m) contexts of one sample or of a group.

        Returns:
            (p,) sums of each gene's squared edges, in and out, largest first.
        """
        squares = self.mean_network(C) ** 2
        strengths = squares.sum() + squares.sum(axis=1) if self.directed_ else squares.sum()
        return strengths.sort_values(ascending=False).rename("strength")

    def node_strengths(self, C: Context) -> pd.DataFrame:
        """What `hubs` gives for a group, for every sample.

        Args:
            C: (n, m) contexts.

        Returns:
            (n, p) sums of each gene's squared edges, under the names of the samples and of the genes.
        """
        weights, expressed, p = self._weights(C), self._expressed(C), len(self.genes_)
        kinds = weights if expressed is None else np.c_[weights, expressed]
        _, distinct, positions = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
        strengths = []
        for rows in np.array_split(distinct, min(len(distinct), 1 + len(distinct) * p**2 // ENTRIES_AT_ONCE)):
            squares = np.square(self._edges(weights[rows], None))
            if expressed is not None:
                squares *= expressed[rows, :, None] & expressed[rows, None]
            strengths.append(squares.sum(1) + squares.sum(2) if self.directed_ else squares.sum(1))
        samples = SampleOrder.of(*views_of(C).values())
        return pd.DataFrame(np.concatenate(strengths)[positions], samples.names, self.genes_)

    def _difference_table(self, first: np.ndarray, second: np.ndarray, n_edges: int | None) -> pd.DataFrame:
        matrices = {"first": first, "second": second, "difference": first - second}
        return self._edge_table(matrices, "difference", n_edges)

    def _difference(self, C_first: Context, C_second: Context, n_edges: int | None) -> pd.DataFrame:
        first, second = (self.mean_network(C).to_numpy() for C in (C_first, C_second))
        return self._difference_table(first, second, n_edges)

    def contrast(
        self, C: Context, column: Hashable, values: Sequence | None = None, n_edges: int | None = 100
    ) -> pd.DataFrame:
        """The edges that move most when one column of the context is set, while the others stay as observed.

        This describes the model. `ctxnet.differential_edges` gives the evidence in the data.

        Args:
            C: (n, m) contexts of the samples to average over.
            column: the one to set.
            values: the first and the second to set it to. By default a binary column's later and earlier value, as
                1 and 0, or a standard deviation above and below a continuous one's mean.
            n_edges: how many, or `None` for all.

        Returns:
            A row for each edge, largest difference first: source, target, first, second and difference.
            `attrs["values"]` has the two values.
        """
        designs = self._designs()
        views = named_views(designs, C)
        name = next((name for name, design in designs.items() if column in design.columns), next(iter(designs)))
        frame = designs[name].select(views[name]).set_axis(designs[name].columns, axis=1)
        values = compared_values(designs[name], frame, column, values)
        contexts = []
        for value in values:
            own = frame.copy()
            own[column] = value
            contexts.append({**views, name: own} if isinstance(C, Mapping) else own)
        table = self._difference(contexts[0], contexts[1], n_edges)
        table.attrs["values"] = list(values)
        return table

    def difference(self, C_first: Context, C_second: Context, n_edges: int | None = 100) -> pd.DataFrame:
        """The edges that differ most between the mean networks of two groups, for whatever reason.

        It warns if the groups differ in several columns of the context. `contrast` gives the effect of one.

        Args:
            C_first: (n, m) contexts of one group.
            C_second: those of the other.
            n_edges: how many, or `None` for all.

        Returns:
            A row for each edge, largest difference first: source, target, first, second and difference.
            `attrs["differing_columns"]` maps the columns in which the groups clearly differ to how far they do,
            in standard deviations.
        """
        table = self._difference(C_first, C_second, n_edges)
        differing: dict[str, float] = {}
        first, second = (read_views(self._designs(), own) for own in (C_first, C_second))
        for name, design in self._designs().items():
            differing |= differing_columns(design, first[name], second[name]).to_dict()
        table.attrs["differing_columns"] = differing
        if len(differing) > 1:
            message = f"The groups differ in {some(differing)}. For the effect of one column alone, call contrast."
            warnings.warn(message, ConfoundingWarning, stacklevel=2)
        return table
