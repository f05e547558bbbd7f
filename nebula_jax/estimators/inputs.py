"""The arguments of `fit` and `predict`, matched sample by sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ctxnet.cohort.design import Design, as_frame
from ctxnet.cohort.tables import Table, per_sample, row_order, sample_names, take_rows
from nebula_jax.core import Observations
from nebula_jax.estimators.modalities import Modality, as_modalities, join_samples
from nebula_jax.estimators.priors import per_modality


@dataclass(frozen=True)
class Inputs:
    """Tables by modality, with `rows` saying where each one's rows lie among all `n` samples."""

    tables: dict[str, Any]
    samples: pd.Index | None
    n: int
    rows: dict[str, np.ndarray | None]
    covariates: Any
    sizes: dict[str, np.ndarray | None]

    @classmethod
    def of(cls, data: Any, covariates: Any, size_factors: Any) -> "Inputs":
        """Check and match. Covariates may describe more samples than the data have."""
        if isinstance(data, Inputs):
            return data
        tables = as_modalities(data)
        samples, n, rows = join_samples(tables)
        if covariates is not None:
            names, frame = sample_names(covariates), as_frame(covariates, "covariates")
            if names is not None and samples is not None:
                frame = frame[names.isin(samples)]
                names = frame.index
            frame = frame.iloc[row_order(names, len(frame), samples, n, "The data and covariates")]
            covariates = frame if isinstance(covariates, pd.DataFrame) else frame.to_numpy(object)
        if size_factors is not None and not isinstance(size_factors, Mapping):
            size_factors = dict.fromkeys(tables, size_factors)
        sizes: dict[str, np.ndarray | None] = {}
        for name, given in zip(tables, per_modality(size_factors, "size_factors", list(tables), None)):
            sizes[name] = values = (
                None if given is None else per_sample(given, "size_factors", samples, n).astype(float)
            )
            if values is not None and not (np.isfinite(values) & (values > 0)).all():
                raise ValueError("size_factors must be finite and positive.")
        return cls(tables, samples, n, rows, covariates, sizes)

    def take(self, kept: np.ndarray) -> "Inputs":
        """The samples at these ascending positions. A modality that none of them has is left out."""
        tables, rows = {}, {}
        for name, table in self.tables.items():
            places = self.rows[name]
            own = kept if places is None else np.flatnonzero(np.isin(places, kept))
            if len(own):
                tables[name], rows[name] = (
                    take_rows(table, own),
                    None if places is None else kept.searchsorted(places[own]),
                )
        covariates = None if self.covariates is None else take_rows(self.covariates, kept)
        sizes = {name: None if own is None else own[kept] for name, own in self.sizes.items()}
        return Inputs(
            tables, None if self.samples is None else self.samples[kept], len(kept), rows, covariates, sizes
        )

    def check_fitted_on(self, samples: pd.Index | None, n: int) -> None:
        """Raise unless these are a model's training samples, in the same order."""
        if self.n != n or (self.samples is not None and not self.samples.equals(samples)):
            raise ValueError("This needs the samples that the model was fitted on, in the same order.")

    def stored_entries(self, name: str) -> int:
        """How many numbers a modality holds."""
        values = self.tables[name].values if isinstance(self.tables[name], Table) else self.tables[name]
        return values.nnz if sparse.issparse(values) else int(np.prod(np.shape(values)))

    def empty_samples(self) -> Any:
        """The names or positions of samples that no modality has a value for."""
        empty = np.ones(self.n, bool)
        for name, table in self.tables.items():
            values = table.values if isinstance(table, Table) else table
            rows = np.arange(self.n) if (placed := self.rows[name]) is None else placed
            if not sparse.issparse(values):
                cells = (
                    values if isinstance(values, pd.DataFrame) else pd.DataFrame(np.asarray(values), copy=False)
                )
                doubtful = np.flatnonzero(cells.iloc[:, 0].isna())
                rows = np.delete(rows, doubtful[cells.iloc[doubtful].isna().all(axis=1)])
            empty[rows] = False
        return np.flatnonzero(empty) if self.samples is None else self.samples[empty]

    def fit_design(self) -> Design | None:
        """The design of the covariates, if there are any."""
        if self.covariates is None:
            return None
        return Design.fit(
            as_frame(self.covariates, "covariates"), "covariates", isinstance(self.covariates, pd.DataFrame)
        )

    def observations(
        self, modality: Modality, design: Design | None, dtype: Any, mesh: Any = None
    ) -> Observations:
        """One modality, on the device."""
        if (design is None) != (self.covariates is None):
            raise ValueError(
                f"The model was fitted {'with' if design else 'without'} covariates, and must be used so."
            )
        covariates = np.zeros((self.n, 0)) if design is None else design.transform(self.covariates)
        name = modality.name
        return modality.observations(self.tables[name], self.rows[name], covariates, self.sizes[name], dtype, mesh)
