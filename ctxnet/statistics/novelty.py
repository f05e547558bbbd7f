"""Whether a context resembles those that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.basis import MARGIN
from ctxnet.statistics.limits import TINY

_QUANTILE = 0.995  # so that one training row in 200 would be flagged
_RIDGE = 0.01  # keeps distances finite where columns are collinear, as indicators are


@saved_as("novelty")
@dataclass(frozen=True, eq=False)
class Novelty(Record):
    """The range of each standardised column, and a Mahalanobis distance for combinations of them."""

    columns: np.ndarray
    bounds: np.ndarray
    whitening: np.ndarray
    limit: float

    @classmethod
    def fit(cls, context: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Novelty:
        """Measure the ranges of the `columns` that a model uses, and their covariance in some `rows`."""
        low, high = context.min(0)[columns], context.max(0)[columns]
        used = context[np.ix_(rows, columns)].astype(float)
        variances, directions = np.linalg.eigh(used.T @ used / len(used))
        whitening = directions / np.sqrt(variances.clip(0) + _RIDGE)
        distances = np.square(used @ whitening).sum(1)
        # Each training row has shaped the covariance in its own favour, and a new row has not.
        held_out = distances / np.maximum(1 - distances / len(used), TINY)
        margin = MARGIN * (high - low)
        bounds = np.array([low - margin, high + margin])
        return cls(columns, bounds, whitening, float(np.quantile(held_out, _QUANTILE, method="higher")))

    def is_novel(self, context: np.ndarray) -> np.ndarray:
        """(n,) flags: far outside a column's range, or further out than 99.5% of training rows."""
        used = context[:, self.columns]
        outside = ((used < self.bounds[0]) | (used > self.bounds[1])).any(1)
        return outside | (np.square(used @ self.whitening).sum(1) > self.limit)
