"""Numeric tables read as the training table was."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.cohort.statistics.scaling import Scaling
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import SampleOrder, TableLike, as_table, column_order


@saved_as("columns")
@dataclass(frozen=True, eq=False)
class Columns(Record):
    """The columns of a numeric training table with their means and scales, by which later tables are read.

    With a `logarithm`, the means and scales are those of the logs.
    """

    name: str
    features: pd.Index
    named: bool
    means: np.ndarray
    scales: np.ndarray
    logarithm: Rescaling | None = None

    @classmethod
    def fit(cls, data: TableLike, name: str) -> Columns:
        """A column that never varies gets a scale of one."""
        table = as_table(_as_matrix(data), name)
        scaling = Scaling.of(table.dense())
        return cls(name, table.feature_names, table.features is not None, scaling.means, scaling.scales)

    def on_one_scale(self) -> Columns:
        """With the root mean square of the scales for every column, so that their ratios are kept."""
        return replace(self, scales=np.full_like(self.scales, np.sqrt(np.mean(self.scales**2))))

    def read(self, data: TableLike, samples: SampleOrder) -> np.ndarray:
        """The (n, p) values in the order of `samples` and of the training columns."""
        if isinstance(data, pd.DataFrame) and self.named:
            data = data.loc[:, data.columns.isin(self.features)]
            if data.columns.empty:
                raise InputError(f"{self.name} lacks columns that the model was fitted on: {some(self.features)}.")
        table = as_table(_as_matrix(data), self.name)
        names = None if len(np.shape(data)) == 1 else table.features
        wanted = self.features if self.named else None
        columns = column_order(names, table.shape[1], wanted, len(self.features), self.name)
        return table.columns(columns).dense()[samples.order_of(table, f"C and {self.name}")]

    def standard_scores(self, values: np.ndarray) -> np.ndarray:
        """(n, p) values on the scale of the means, less those and over the scales."""
        return ((values - self.means) / self.scales).astype(np.float32)

    def standardized(self, data: TableLike, samples: SampleOrder) -> np.ndarray:
        """`read`, as standard scores."""
        values = self.read(data, samples)
        return self.standard_scores(values if self.logarithm is None else self.logarithm.apply(values))

    def restored(self, scores: np.ndarray, variances: np.ndarray | float = 0) -> np.ndarray:
        """(..., p) expected values in the table's units, from the means and variances of standard scores."""
        values = self.means + self.scales * scores
        return values if self.logarithm is None else self.logarithm.restore(values, variances * self.scales**2)


def _as_matrix(data: TableLike) -> TableLike:
    """A vector is one column."""
    if isinstance(data, pd.Series):
        return data.to_frame()
    return np.asarray(data)[:, None] if len(np.shape(data)) == 1 else data
