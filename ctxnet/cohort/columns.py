"""Numeric tables read as the training table was."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctxnet.cohort.tables import as_table, column_order, row_order


@dataclass(frozen=True)
class Columns:
    """The columns of a numeric training table with their means and scales, by which later tables are read."""

    name: str
    features: pd.Index
    named: bool
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, data: Any, name: str) -> "Columns":
        """A column that never varies gets a scale of one."""
        table = as_table(_as_matrix(data), name)
        values = np.ma.masked_invalid(table.dense().astype(float))
        scales = np.where(np.ma.ptp(values, 0).filled(0) > 0, values.std(0).filled(1), 1)
        return cls(name, table.feature_names, table.features is not None, values.mean(0).filled(0), scales)

    def read(self, data: Any, samples: pd.Index | None, n: int) -> np.ndarray:
        """The (n, p) values in the order of `samples` and of the training columns."""
        if isinstance(data, pd.DataFrame) and self.named:
            data = data.loc[:, data.columns.isin(self.features)]
        table, p = as_table(_as_matrix(data), self.name), len(self.features)
        names = None if len(np.shape(data)) == 1 else table.features
        columns = column_order(names, table.shape[1], self.features if self.named else None, p, self.name)
        return table.dense()[row_order(table.samples, table.shape[0], samples, n, f"C and {self.name}")][
            :, columns
        ]

    def standardized(self, data: Any, samples: pd.Index | None, n: int) -> np.ndarray:
        """`read`, less the training means and over the training scales."""
        return ((self.read(data, samples, n) - self.means) / self.scales).astype(np.float32)


def _as_matrix(data: Any) -> Any:
    """A vector is one column."""
    if isinstance(data, pd.Series):
        return data.to_frame()
    return np.asarray(data)[:, None] if len(np.shape(data)) == 1 else data
