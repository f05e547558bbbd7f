"""Candidate functions of a standardised context: its columns, smooth curves of them, and products."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.limits import PLENTY_OF_ROWS

MOST_CURVES = 14  # enough for a mean with several waves
ALONE = -1
_DEGREE = 3  # cubic splines
_N_SPLINES = MOST_CURVES + 2  # the splines also span a constant and a line
MARGIN = 0.25  # the share of its training range by which a column is extrapolated
_FEW_VALUES = 8  # a column with no more distinct values is discrete
_NEGLIGIBLE_VARIANCE = 1e-8  # of a spline that the training values cannot tell from zero


def _splines(column: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return BSpline(knots, np.eye(_N_SPLINES), _DEGREE)(np.clip(column, knots[0], knots[-1]))


def _fit_curves(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and coefficients of splines orthonormal to each other and to a line, smoothest first."""
    levels = np.linspace(0, 1, _N_SPLINES - _DEGREE + 1)
    # Quantiles alone leave the tails without knots, and even spacing does the same to a skewed bulk.
    inner = (np.quantile(column, levels) + column.min() + levels * np.ptp(column)) / 2
    knots = np.pad(inner, _DEGREE, mode="edge")
    splines = _splines(column, knots)
    gram = splines.T @ splines / len(column)
    # Greville's abscissae, the running means of the knots, are the coefficients of the identity.
    abscissae = np.convolve(knots[1:-1], np.ones(_DEGREE) / _DEGREE, "valid")
    line = np.c_[np.ones(_N_SPLINES), abscissae]
    curved = np.eye(_N_SPLINES) - line @ np.linalg.solve(line.T @ gram @ line, line.T @ gram)
    variances, directions = np.linalg.eigh(curved.T @ gram @ curved)
    seen = variances > _NEGLIGIBLE_VARIANCE
    orthonormal = curved @ directions[:, seen] / np.sqrt(variances[seen])
    second_differences = np.diff(orthonormal, 2, axis=0)
    return knots, orthonormal @ np.linalg.eigh(second_differences.T @ second_differences)[1]


@saved_as("basis")
@dataclass(frozen=True, eq=False)
class Basis(Record):
    """Evaluates terms. A term is a row (column, curve, partner) of integers.

    Curve 0 is the column itself. A partner other than `ALONE` multiplies it by that column.

    Attributes:
        bounds: (2, m) limits to which contexts are clipped, so that no effect grows without end.
        pivots: (m,) subtracted before products: the commonest value of a discrete column, so that
            "type x purity" is zero outside that type.
        knots: each column's spline knots.
        curves: each column's (splines, curves) coefficients.
    """

    bounds: np.ndarray
    pivots: np.ndarray
    knots: list[np.ndarray]
    curves: list[np.ndarray]

    @classmethod
    def fit(cls, context: np.ndarray) -> Basis:
        """Place knots on a standardised (n, m) context."""
        low, high = context.min(0), context.max(0)
        pivots, knots, curves = [], [], []
        step = math.ceil(len(context) / PLENTY_OF_ROWS)
        for column in np.ascontiguousarray(context[::step].T, float):
            values, counts = np.unique(column, return_counts=True)
            pivots.append(values[counts.argmax()] if len(values) <= _FEW_VALUES else 0)
            column_knots, column_curves = (
                _fit_curves(column) if len(values) > 2 else (np.empty(0), np.empty((0, 0)))
            )
            knots.append(column_knots)
            curves.append(column_curves)
        margin = MARGIN * (high - low)
        return cls(np.array([low - margin, high + margin]), np.array(pivots, np.float32), knots, curves)

    def main_terms(self, most_curves: int) -> np.ndarray:
        """Every column that varies, with up to `most_curves` curves of it."""
        terms = [
            (column, curve, ALONE)
            for column in np.flatnonzero(self.bounds[1] > self.bounds[0])
            for curve in range(1 + min(most_curves, self.curves[column].shape[1]))
        ]
        return np.array(terms, int).reshape(-1, 3)

    def evaluate(self, context: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The (n, terms) float32 values of these basis functions at a standardised (n, m) context."""
        columns, curves, partners = terms.T
        pivoted = np.ascontiguousarray((np.clip(context, *self.bounds) - self.pivots).T, np.float32)
        values = pivoted[columns]
        for column in np.unique(columns[curves > 0]):
            of_column = (columns == column) & (curves > 0)
            splines = _splines(context[:, column], self.knots[column])
            values[of_column] = self.curves[column][:, curves[of_column] - 1].T @ splines.T
        is_product = partners != ALONE
        values[is_product] *= pivoted[partners[is_product]]
        return values.T


def product_terms(columns: np.ndarray) -> np.ndarray:
    """The product of every pair of `columns`."""
    first, second = np.triu_indices(len(columns), 1)
    ordered = np.sort(columns)
    return np.c_[ordered[first], np.zeros_like(first), ordered[second]]
