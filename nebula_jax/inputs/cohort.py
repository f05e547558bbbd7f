"""The arguments of `fit` and `predict`, matched sample by sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import SampleOrder, Table, TableLike, first_names, row_order, sample_names, take_rows
from ctxnet.cohort.tables.design import Design, as_frame
from nebula_jax.core import Observations
from nebula_jax.inputs.likelihoods import COUNTS
from nebula_jax.inputs.modalities import Modality, as_modalities, join_samples
from nebula_jax.inputs.priors import per_modality

type Modalities = TableLike | Mapping[str, TableLike]
SizeFactors = ArrayLike | Mapping[str, ArrayLike] | None


def _covariates(covariates: TableLike | None, samples: SampleOrder) -> pd.DataFrame | np.ndarray | None:
    if covariates is None:
        return None
    frame = as_frame(covariates, "covariates")
    names = sample_names(covariates)
    if names is not None and samples.names is not None:
        frame = frame[names.isin(samples.names)]
        names = frame.index
    frame = frame.iloc[row_order(names, len(frame), *samples, "The data and covariates")]
    return frame if isinstance(covariates, pd.DataFrame) else frame.to_numpy(object)


def _size_factors(given: ArrayLike | None, samples: SampleOrder) -> np.ndarray | None:
    if given is None:
        return None
    sizes = samples.vector(given, "size_factors").astype(float)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError("size_factors must be finite and positive.")
    return sizes


def _empty_rows(values: pd.DataFrame | np.ndarray) -> np.ndarray:
    """The positions of the rows without any value. Only those whose first value is missing are read."""
    cells = values if isinstance(values, pd.DataFrame) else pd.DataFrame(np.asarray(values), copy=False)
    doubtful = np.flatnonzero(cells.iloc[:, 0].isna())
    return doubtful[cells.iloc[doubtful].isna().all(axis=1)]


@dataclass(frozen=True)
class Inputs:
    """The data of one call.

    Attributes:
        tables: by modality.
        samples: the names of all samples, if the tables, the covariates or the size factors have any.
        n: their number.
        rows: where each table's rows lie among them, or `None` if it has them all in order.
        covariates: (n, c) in the samples' order, if there are any.
        sizes: each modality's (n,) size factors, if they were given.
    """

    tables: dict[str, TableLike]
    samples: pd.Index | None
    n: int
    rows: dict[str, np.ndarray | None]
    covariates: pd.DataFrame | np.ndarray | None
    sizes: dict[str, np.ndarray | None]

    @classmethod
    def of(cls, data: Modalities | Inputs, covariates: TableLike | None, size_factors: SizeFactors) -> Inputs:
        """Check and match. Covariates may describe more samples than the data have."""
        if isinstance(data, Inputs):
            return data
        tables = as_modalities(data)
        samples, n, rows = join_samples(tables)
        if size_factors is not None and not isinstance(size_factors, Mapping):
            size_factors = dict.fromkeys(tables, size_factors)
        depths = per_modality(size_factors, "size_factors", list(tables), None)
        order = SampleOrder(first_names(covariates, *depths) if samples is None else samples, n)
        sizes = {name: _size_factors(given, order) for name, given in zip(tables, depths)}
        return cls(tables, order.names, n, rows, _covariates(covariates, order), sizes)

    def take(self, kept: np.ndarray) -> Inputs:
        """The samples at these ascending positions. A modality that none of them has is left out."""
        tables = {}
        rows = {}
        for name, table in self.tables.items():
            places = self.rows[name]
            taken = kept if places is None else np.flatnonzero(np.isin(places, kept))
            if len(taken):
                tables[name] = take_rows(table, taken)
                rows[name] = None if places is None else kept.searchsorted(places[taken])
        samples = None if self.samples is None else self.samples[kept]
        covariates = None if self.covariates is None else take_rows(self.covariates, kept)
        sizes = {name: None if factors is None else factors[kept] for name, factors in self.sizes.items()}
        return Inputs(tables, samples, len(kept), rows, covariates, sizes)

    def positions_among(self, samples: pd.Index | None, n: int) -> np.ndarray:
        """(n,) where each of these samples is among those that a model was fitted on, which must be the same."""
        return np.arange(n)[row_order(samples, n, self.samples, self.n, "The data and those of the fit")]

    def stored_entries(self, name: str, dense: bool) -> int:
        """How many numbers a modality holds, or would if it were made `dense`."""
        table = self.tables[name]
        values: Any = table.values if isinstance(table, Table) else table
        return values.nnz if sparse.issparse(values) and not dense else math.prod(np.shape(values))

    def empty_samples(self) -> np.ndarray | pd.Index:
        """The names or positions of samples that no modality has a value for."""
        empty = np.ones(self.n, bool)
        for name, table in self.tables.items():
            values = table.values if isinstance(table, Table) else table
            rows = np.arange(self.n) if (placed := self.rows[name]) is None else placed
            if not sparse.issparse(values):
                rows = np.delete(rows, _empty_rows(values))
            empty[rows] = False
        return np.flatnonzero(empty) if self.samples is None else self.samples[empty]

    def fit_design(self) -> Design | None:
        """The design of the covariates, if there are any."""
        if self.covariates is None:
            return None
        return Design.fit(
            as_frame(self.covariates, "covariates"), "covariates", isinstance(self.covariates, pd.DataFrame)
        )

    def readings(self, modality: Modality) -> tuple[np.ndarray, np.ndarray | None]:
        """`Modality.readings` among all n samples, with NaN for those that lack the modality."""
        values, sizes = modality.readings(self.tables[modality.name])
        if (rows := self.rows[modality.name]) is not None:
            values = pd.DataFrame(values, rows).reindex(range(self.n)).to_numpy()
            sizes = (
                None if sizes is None else pd.Series(sizes, rows).reindex(range(self.n), fill_value=1).to_numpy()
            )
        given = self.sizes[modality.name]
        return values, given if given is not None and modality.likelihood in COUNTS else sizes

    def observations(
        self,
        modality: Modality,
        design: Design | None,
        dtype: DTypeLike,
        shape: tuple[int, int],
        mesh: Mesh | None = None,
    ) -> Observations:
        """One modality, on the device and padded to a shape."""
        if (design is None) != (self.covariates is None):
            raise InputError(
                f"The model was fitted {'with' if design else 'without'} covariates, and must be used so."
            )
        covariates = np.zeros((self.n, 0)) if design is None else design.transform(self.covariates)
        name = modality.name
        return modality.observations(
            self.tables[name], self.rows[name], covariates, self.sizes[name], dtype, shape, mesh
        )
