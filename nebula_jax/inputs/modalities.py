"""Users' tables, matched by name and converted to the core's observations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import DTypeLike
from scipy import sparse

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.devices import SAMPLES, pad_rows, shard
from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import (
    ABSENT,
    Table,
    TableLike,
    as_table,
    check_matched,
    check_unique,
    column_order,
    is_anndata,
    is_mudata,
    no_overlap,
    sample_names,
    shape_of,
)
from ctxnet.cohort.tables.design import is_numeric, level_codes
from nebula_jax.core import Family, Observations
from nebula_jax.core.observations import SparseBlocks
from nebula_jax.inputs import likelihoods
from nebula_jax.inputs.graph import text_names
from nebula_jax.inputs.likelihoods import Matrix
from nebula_jax.inputs.linkage import linked_features

_LIBRARY_FEATURES = 100
_LIBRARY_SIZE = 10_000
_MOST_DENSE_ENTRIES = 50_000_000
_BLOCK_ENTRIES = 2**20


def has_modalities(data: object) -> bool:
    """Whether this is several named tables. SciPy's dictionary-of-keys matrix is a mapping too, but one table."""
    return is_mudata(data) or (isinstance(data, Mapping) and not sparse.issparse(data))


def as_modalities(data: TableLike | Mapping[str, TableLike]) -> dict[str, TableLike]:
    """A mapping of names to tables. A single table is the modality "data"."""
    given: Any = data
    if is_mudata(given):
        given = given.mod
    tables = dict(given) if has_modalities(given) else {"data": given}
    if not tables:
        raise InputError("data must hold at least one modality.")
    return {
        name: as_table(table, f"Modality {name!r}") if is_anndata(table) else table
        for name, table in tables.items()
    }


def join_samples(tables: Mapping[str, TableLike]) -> tuple[pd.Index | None, int, dict[str, np.ndarray | None]]:
    """The names and number of all samples, and where each table's rows go (`None` if already in place).

    Named tables may each lack samples. Tables without names must be in the order of the others.
    """
    lengths = {name: np.shape(table)[0] if np.shape(table) else 0 for name, table in tables.items()}
    named = {name: index for name, table in tables.items() if (index := sample_names(table)) is not None}
    samples = next(iter(named.values()), None)
    if all(index.equals(samples) for index in named.values()):
        if len(set(lengths.values())) > 1:
            raise InputError(
                f"Modalities without sample names must have the same rows; their numbers are {lengths}."
            )
        return samples, max(lengths.values()), dict.fromkeys(tables)
    if len(named) < len(tables):
        raise InputError(
            "Some modalities name their samples, in different ways, and some do not. Name all or none."
        )
    for name, index in named.items():
        check_unique(index, "sample", f"Modality {name!r}")
        others = pd.Index([]).append([other for key, other in named.items() if key != name]).unique()
        if not index.isin(others).any():
            raise InputError(no_overlap({name: index, "the rest": others}))
    first, *rest = named.values()
    samples = first.append(rest).unique()
    return samples, len(samples), {name: samples.get_indexer(index) for name, index in named.items()}


def has_categories(table: TableLike) -> bool:
    """Whether every column that is not empty holds words."""
    if not isinstance(table, pd.DataFrame):
        return False
    numeric = np.array([dtype.kind in "biuf" for dtype in table.dtypes])
    if numeric.all() or table.loc[:, numeric].notna().any(axis=None):
        return False
    return not any(is_numeric(column) for _, column in table.dropna(axis=1, how="all").items())


def _sparse_blocks(matrix: sparse.csr_array) -> SparseBlocks:
    if not matrix.has_canonical_format:
        matrix = sparse.csr_array(matrix.tocoo())
    n, p = matrix.shape
    size = min(n, max(64, _BLOCK_ENTRIES // p))
    bounds = matrix.indptr[[*range(0, n, size), n]]
    entries = np.zeros((len(bounds) - 1, max(1, np.diff(bounds).max())), matrix.dtype)
    positions = np.tile(size * p + np.arange(entries.shape[1], dtype=np.int32), (len(entries), 1))
    for number, (start, end) in enumerate(pairwise(bounds)):
        lengths = np.diff(matrix.indptr[number * size : (number + 1) * size + 1])
        entries[number, : end - start] = matrix.data[start:end]
        positions[number, : end - start] = (
            np.repeat(p * np.arange(len(lengths)), lengths) + matrix.indices[start:end]
        )
    return SparseBlocks(entries, positions, (n, p), size)  # type: ignore[arg-type]


def _dense_or_blocks(matrix: sparse.csr_array, dtype: DTypeLike) -> np.ndarray | SparseBlocks:
    """A matrix stays sparse only if it is large and mostly zero."""
    if np.prod(matrix.shape) <= max(_MOST_DENSE_ENTRIES, 4 * matrix.nnz):
        return matrix.toarray()
    return _sparse_blocks(matrix.astype(dtype, copy=False))


def _spread_rows(values: Matrix, rows: np.ndarray | None, n: int) -> Matrix:
    """The table among all n samples, with zeros for those that it lacks."""
    if rows is None:
        return values
    ones = np.ones(len(rows), values.dtype)
    placement = sparse.csr_array((ones, (rows, np.arange(len(rows)))), (n, len(rows)))
    return placement @ values


def _widened(values: Matrix, p: int) -> Matrix:
    if values.shape[1] == p:
        return values
    if sparse.issparse(values):
        values = sparse.csr_array(values)
        return sparse.csr_array((values.data, values.indices, values.indptr), (values.shape[0], p))
    return np.pad(values, ((0, 0), (0, p - values.shape[1])))


def _category_codes(categories: pd.Index, data: TableLike, what: str) -> np.ndarray:
    """(n, p) positions of the values among the categories, or NaN."""
    if categories.dtype.kind == "f":
        cells = as_table(data, what).dense()
        codes = categories.get_indexer(cells.ravel()).reshape(cells.shape)
    else:
        codes = np.column_stack([level_codes(categories, column) for _, column in pd.DataFrame(data).items()])
    return np.where(codes < 0, np.float32("nan"), codes.astype(np.float32))


class MissingFeaturesWarning(UserWarning):
    """New samples lack some of the features that the model was fitted on."""


class FeatureCounts(NamedTuple):
    """How many features a model has, a new table has, both have, and are therefore without a value."""

    fitted: int
    given: int
    matched: int
    missing: int


@saved_as("modality")
@dataclass(frozen=True, eq=False)
class Modality(Record):
    """How one modality's values are read, as learned in training.

    Attributes:
        name: the modality's.
        features: their names, or their positions.
        named: whether the user named them.
        likelihood: its name.
        categories: the values of a categorical modality, as text or as numbers, in the order of their codes.
        mean_counts: (p,) of a count modality that is wide enough for its totals to measure depth.
        rescaling: of a continuous modality whose likelihood was inferred.
        linked: (p,) flags of the discrete features that repeat another, and so have no say in the clusters.
    """

    name: str
    features: pd.Index
    named: bool
    likelihood: str
    categories: pd.Index | None = None
    mean_counts: np.ndarray | None = None
    rescaling: Rescaling | None = None
    linked: np.ndarray | None = None

    @classmethod
    def fit(cls, name: str, data: TableLike, likelihood: str | Family | None, as_given: bool) -> Modality:
        """Infer the likelihood if none is given, and learn to prepare the values unless they stay `as_given`."""
        modality = cls._with_likelihood(name, data, likelihood, as_given)
        if as_given:
            return modality
        if modality.likelihood == "gaussian" and likelihood is None:
            return replace(modality, rescaling=Rescaling.fit(modality._table(data).values))
        if modality.likelihood in ("bernoulli", "categorical"):
            return replace(modality, linked=linked_features(modality._table(data).values))
        return modality

    @classmethod
    def _with_likelihood(
        cls, name: str, data: TableLike, likelihood: str | Family | None, as_given: bool
    ) -> Modality:
        kind = None if likelihood is None else likelihoods.likelihood_name(likelihood)
        if isinstance(data, pd.DataFrame) and has_categories(data) and kind in (None, "categorical"):
            words = text_names(pd.unique(data.to_numpy(object).ravel())).dropna().unique().sort_values()
            if len(words) <= likelihoods.MOST_CATEGORIES:
                return cls(name, data.columns, True, "categorical", words)
        table = as_table(data, f"Modality {name!r}")
        if kind is None:
            kind = likelihoods.infer_likelihood(table, name, as_given)
        modality = cls(name, table.feature_names, table.features is not None, kind)
        if kind == "categorical":
            values = likelihoods.distinct_values(table.values, likelihoods.MOST_CATEGORIES)
            if values is None:
                raise InputError(f"Modality {name!r} has more than {likelihoods.MOST_CATEGORIES} categories.")
            return replace(modality, categories=pd.Index(values))
        if kind in likelihoods.COUNTS and len(modality.features) >= _LIBRARY_FEATURES:
            values, observed = _without_gaps(table.values)
            return replace(modality, mean_counts=values.sum(0, dtype=float) / np.maximum(observed.sum(0), 1))
        return modality

    def describe(self) -> str:
        """What is done to the values, in words."""
        if self.likelihood == "counts":
            return "logarithms of the counts" + " at equal depth" * (self.mean_counts is not None)
        if self.linked is not None and self.linked.any():
            return (
                f"{self.linked.sum():,} of {len(self.linked):,} features repeat another, and count only as markers"
            )
        return (self.rescaling and self.rescaling.describe()) or "values as given"

    def match(self, data: TableLike) -> FeatureCounts:
        """Count the features that a new table shares with the fit. Raises if it shares hardly any."""
        names = data.features if isinstance(data, Table) else getattr(data, "columns", None)
        p = len(self.features)
        if names is None or not self.named or names.equals(self.features):
            width = shape_of(data)[1] if len(shape_of(data)) == 2 else p
            column_order(None, width, None, p, f"Modality {self.name!r}")
            return FeatureCounts(p, p, p, 0)
        wanted = text_names(self.features)
        given = text_names(names)
        n_matched = int(wanted.isin(given).sum())
        lists_mutations = ABSENT in getattr(data, "attrs", {})
        check_matched(
            n_matched, wanted, given, f"Modality {self.name!r}", shape_of(data)[0] if lists_mutations else None
        )
        return FeatureCounts(p, len(given), n_matched, 0 if lists_mutations else p - n_matched)

    def _aligned(self, data: TableLike) -> TableLike:
        """Named data with the training columns, in their order. Those that they lack are missing."""
        if not self.named:
            return data
        if isinstance(data, Table) and data.features is not None and not data.features.equals(self.features):
            positions = text_names(data.features).get_indexer(text_names(self.features))
            found = positions >= 0
            data = replace(data, values=data.values[:, positions[found]], features=self.features[found])
            if not found.all():
                data = data.frame()
        if isinstance(data, pd.DataFrame) and not data.columns.equals(self.features):
            check_unique(data.columns, "column", f"Modality {self.name!r}")
            absent = data.attrs.get(ABSENT, np.nan)
            data = data.set_axis(text_names(data.columns), axis=1)
            data = data.reindex(columns=text_names(self.features), fill_value=absent)
        return data

    def _table(self, data: TableLike) -> Table:
        """Numeric values in the training columns' order, rescaled, and with categories as codes."""
        what = f"Modality {self.name!r}"
        data = self._aligned(data)
        if self.categories is not None:
            data = _category_codes(self.categories, data, what)
        table = as_table(data, what)
        column_order(None, table.values.shape[1], None, len(self.features), what)
        likelihoods.check_support(replace(table, features=self.features), self.name, self.likelihood)
        return table if self.rescaling is None else replace(table, values=self.rescaling.apply(table.values))

    def _sizes(self, values: Matrix, observed: np.ndarray) -> np.ndarray:
        """(n,) totals, relative to what the average training sample has on the same features."""
        if self.mean_counts is None:
            return np.ones(values.shape[0])
        expected = observed @ self.mean_counts if observed.shape[1] > 1 else self.mean_counts.sum()
        return np.maximum(values.sum(1, dtype=float), 1) / np.maximum(expected, 1)

    def columns(self, data: TableLike, positions: np.ndarray) -> np.ndarray:
        """Some features as a dense array for showing: categories as codes, and counts as logs at equal depth."""
        values = self._table(data).values
        chosen = Table(values[:, positions], None, None).dense()
        if self.likelihood not in likelihoods.COUNTS:
            return chosen
        sizes = self._sizes(*_without_gaps(values))[:, None]
        relative = chosen / sizes
        return np.log1p(relative)

    def readings(self, data: TableLike) -> tuple[np.ndarray, np.ndarray | None]:
        """All values as a dense array, counts as logs, and the depths that those have not been divided by."""
        values = self._table(data).values
        dense = Table(values, None, None).dense().astype(np.float32, copy=False)
        sizes = None if self.mean_counts is None else self._sizes(*_without_gaps(values))
        return np.log1p(dense) if self.likelihood in likelihoods.COUNTS else dense, sizes

    def observations(
        self,
        data: TableLike,
        rows: np.ndarray | None,
        covariates: np.ndarray,
        sizes: np.ndarray | None,
        dtype: DTypeLike,
        shape: tuple[int, int],
        mesh: Mesh | None,
    ) -> Observations:
        """The core's view of a table whose rows go to `rows` among all the samples of `covariates`.

        Unobserved rows and columns of zeros fill up the `shape`.
        """
        n, p = shape
        rows = np.arange(len(covariates)) if rows is None and n > len(covariates) else rows
        values, observed = (_spread_rows(part, rows, n) for part in _without_gaps(self._table(data).values))
        sizes = self._sizes(values, observed) if sizes is None else pad_rows(sizes, n, 1)
        if self.likelihood == "counts":
            target = 1 if self.mean_counts is None else _LIBRARY_SIZE / max(self.mean_counts.sum(), 1)
            values = np.log1p(sparse.diags_array((max(target, 1) / sizes).astype(dtype)) @ values)
        values, observed = _widened(values, p), _widened(observed, p if observed.shape[1] > 1 else 1)
        if sparse.issparse(values) and mesh is None:
            values = _dense_or_blocks(values, dtype)
        if not isinstance(values, SparseBlocks):
            values = values.astype(dtype, copy=False)
        side = (np.asarray(array, dtype) for array in (observed, pad_rows(covariates, n), sizes[:, None]))
        return shard(Observations(values, *side), mesh, SAMPLES)  # type: ignore[arg-type]


def _without_gaps(values: Matrix) -> tuple[Matrix, np.ndarray]:
    """Values with zeros for NaN, and which were observed: (n, 1) if rows are whole or absent."""
    if likelihoods.first_value(values, np.isnan) is None:
        return values, np.ones((values.shape[0], 1), np.float32)
    values = sparse.csr_array(values).toarray() if sparse.issparse(values) else values
    observed = ~np.isnan(values)
    whole = (observed == observed[:, :1]).all()
    return np.where(observed, values, 0), (observed[:, :1] if whole else observed).astype(np.float32)
