"""The network of a sample whose category, such as its disease, training never saw."""

from dataclasses import dataclass

import numpy as np

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.design import Design, level_codes
from ctxnet.fitting.data import TrainingData
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import pooled_network
from ctxnet.statistics.moments import ContextRegression, remove_means

_FEWEST_LEVELS = 5  # to learn from how levels differ
_LEAST_SHARE = 0.05  # of the genes' variance, for a column's levels to matter


@saved_as("newcomers")
@dataclass(frozen=True, eq=False)
class Newcomers(Record):
    """The model without one categorical column, as it does on levels that it was not fitted to.

    A new level's own mean is unknown, and so part of how its genes vary together.

    Attributes:
        column: its position in C.
        means: of the standardised genes, from the other columns.
        deviations: (p,) by which the genes are standardised for the network.
        network: (p, p).
    """

    column: int
    means: ContextRegression
    deviations: np.ndarray
    network: np.ndarray

    def flags(self, design: Design, C: TableLike) -> np.ndarray:
        """(n,) whether samples have a new level there."""
        column = design.select(C).iloc[:, self.column]
        return column.notna().to_numpy() & (level_codes(design.levels[self.column] or [], column) < 0)


def fit_newcomers(data: TrainingData, pairwise: bool, rng: np.random.Generator) -> Newcomers | None:
    """For the categorical column that explains most of the genes, if any has enough levels and matters."""
    cohort, design = data.cohort, data.design
    codes = {
        column: np.unique(level_codes(levels, data.frame.iloc[:, column]), return_inverse=True)[1]
        for column, levels in enumerate(design.levels)
        if levels is not None and len(levels) >= _FEWEST_LEVELS
    }
    x = np.nan_to_num(data.x) if codes else data.x

    def share_explained(column: int) -> float:
        sizes = np.bincount(codes[column], cohort.weights)
        sums = np.array([np.bincount(codes[column], cohort.weights * gene) for gene in x.T])
        return float(np.mean(np.sum(sums**2 / sizes, axis=1)) - len(sizes)) / len(x)

    column = max(codes, key=share_explained, default=None)
    if column is None or share_explained(column) < _LEAST_SHARE:
        return None
    by_level = Cohort(cohort.context * (design.sources != column), cohort.weights, codes[column])
    means, residuals = remove_means(by_level, data.x, True, rng)
    network, deviations = pooled_network(residuals, by_level.sampling, pairwise)
    return Newcomers(column, means, deviations, network.astype(np.float32))
