"""What is done to a table's values before a model sees them, as learned from the training samples."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.cohort.storage.records import Record, saved_as

type Matrix = np.ndarray | sparse.csr_array

_ROWS = 1000
_ENTRIES = 2**23
_FEWEST_ROWS = 100
_JUDGED_FEATURES = 2000
_SKEWED = 0.75
_LARGEST_LOG = 25  # no assay's values exceed this on a log scale, even of base 2
_WILD = 1.5  # times the range of all but the most extreme hundredth, beyond that range


def some_rows(values: Matrix) -> np.ndarray:
    """Enough rows to judge a table by: dense, and without gaps."""
    n, p = values.shape
    rows = values[spaced_rows(n, int(np.clip(_ENTRIES // p, _FEWEST_ROWS, _ROWS)))]
    return _filled(_dense(rows).astype(np.float32))


def _filled(values: np.ndarray) -> np.ndarray:
    """With each feature's mean in its gaps."""
    gaps = np.isnan(values)
    return np.where(gaps, np.nansum(values, axis=0) / np.maximum(np.sum(~gaps, axis=0), 1), values).astype(
        values.dtype
    )


def _bulk(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's (p,) lowest and highest values but for the most extreme."""
    n_extreme = min(max(2, len(values) // 100), len(values) // 10)
    ordered = np.sort(values, axis=0)
    return ordered[n_extreme], ordered[-1 - n_extreme]


def _skewness(values: np.ndarray) -> float:
    """Of the median feature, which single wild values do not change."""
    lowest, highest = _bulk(values)
    tame = values.clip(lowest, highest)[:, highest > lowest].astype(float)
    return float(np.median(stats.skew(tame))) if tame.size else 0.0


@saved_as("rescaling")
@dataclass(frozen=True, eq=False)
class Rescaling(Record):
    """`log(1 + (x - floors) / units)` for values on a linear scale, and then limits for wild ones.

    Attributes:
        floors, units: (p,) or scalars; `None` if no logarithm is taken.
        lowest, highest: (p,) limits; `None` for sparse values.
    """

    floors: np.ndarray | None
    units: np.ndarray | None
    lowest: np.ndarray | None
    highest: np.ndarray | None

    @classmethod
    def fit(cls, values: Matrix, logarithms: bool = True, wild: float = _WILD) -> Rescaling:
        """Learn from (n, p) continuous values with NaN for gaps: any `logarithms`, and what is so `wild`."""
        rows = some_rows(values)
        floors, units = _logarithm(rows) if logarithms else (None, None)
        logs = cls(floors, units, None, None)
        if sparse.issparse(values):
            return logs
        lowest, highest = _bulk(logs.apply(rows))
        margins = np.where(highest > lowest, wild * (highest - lowest), np.inf)
        return cls(floors, units, lowest - margins, highest + margins)

    def apply(self, values: Matrix) -> Matrix:
        """The (n, p) values on the model's scale. They are copied only if they change."""
        is_sparse = sparse.issparse(values)
        if self.floors is not None and self.units is not None:
            if is_sparse and not self.floors.any():
                values = (sparse.csr_array(values).maximum(0) / float(self.units)).log1p()
            else:
                values = np.log1p(np.maximum(_dense(values) - self.floors, 0) / self.units)
        if self.lowest is None or self.highest is None:
            return values
        values = _dense(values)
        is_tame = (np.fmin.reduce(values) >= self.lowest) & (np.fmax.reduce(values) <= self.highest)
        return values if is_tame.all() else values.clip(self.lowest, self.highest)

    def pulled_in(self, values: np.ndarray) -> np.ndarray:
        """(n, p) values with wild ones at the edge of the others' range. They are copied only if they change."""
        assert self.lowest is not None and self.highest is not None
        is_wild = (values < self.lowest) | (values > self.highest)
        if not is_wild.any():
            return values
        others = np.where(is_wild, np.nan, values)
        return values.clip(np.fmin.reduce(others), np.fmax.reduce(others))

    def restore(self, logs: np.ndarray, variances: np.ndarray | float = 0) -> np.ndarray:
        """The expected (..., p) values whose logarithms have these means and variances."""
        assert self.floors is not None and self.units is not None
        return self.floors + self.units * np.expm1(np.minimum(logs + variances / 2, 2 * _LARGEST_LOG))

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """The logarithms of the logarithm's derivatives at (n, p) values, which densities need."""
        assert self.floors is not None and self.units is not None
        return -np.log(self.units + np.maximum(values - self.floors, 0))

    def describe(self) -> str:
        """In words."""
        steps = []
        if self.floors is not None:
            shifted = " above each feature's lowest value" if self.floors.any() else ""
            steps.append(f"logarithms{shifted}, since the values are on a linear scale")
        if self.lowest is not None:
            steps.append("wild values are pulled in")
        return "; ".join(steps)


def _dense(values: Matrix) -> np.ndarray:
    return sparse.csr_array(values).toarray() if sparse.issparse(values) else values


def _logarithm(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """The floors and units of a logarithm, for values that are skewed and cannot be logs already."""
    judged = rows[:, spaced_rows(rows.shape[1], _JUDGED_FEATURES)]
    skewness = _skewness(judged)
    if rows.min() >= 0:
        if np.median(rows.max(1)) <= _LARGEST_LOG:
            return None, None
        unit = np.asarray(min(1, np.median(rows[rows > 0]) / 10), np.float32)
        helps = abs(_skewness(np.log1p(judged / unit))) < skewness
        return (np.zeros((), np.float32), unit) if helps else (None, None)
    if skewness < _SKEWED:
        return None, None
    floors = rows.min(0)  # as of linear values that were standardised
    return floors, np.where(np.ptp(rows, axis=0) > 0, (rows.mean(0) - floors) / 4, 1).astype(np.float32)
