"""The network of a sample whose category, such as its disease, training never saw."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.design import Design, level_codes
from ctxnet.fitting.data import TrainingData
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import standard_form
from ctxnet.statistics.moments import ContextRegression, remove_means
from ctxnet.statistics.sampling import Sampling

_FEWEST_LEVELS = 5  # to learn from how levels differ
_LEAST_SHRINKAGE = 0.01  # which keeps a covariance of few samples invertible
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


def _network_across_levels(
    residuals: np.ndarray, sampling: Sampling, pairwise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The pooled network and its deviations, shrunk toward independence as suits each level that is left out.

    Levels with as many rows as genes count alike, since a new one is no likelier to resemble a large one.
    """
    assert sampling.blocks is not None
    scales = sampling.deviations(residuals)
    z = sampling.weighted(residuals / scales).astype(float)
    sizes = np.array([sampling.weights[rows].sum() for rows in sampling.blocks])
    says = np.minimum(sizes, len(scales))[:, None, None]
    scatters = says * np.array([z[rows].T @ z[rows] / size for rows, size in zip(sampling.blocks, sizes)])
    total, identity = scatters.sum(0), np.eye(len(scales))

    def shrunk(covariance: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        covariance = (1 - share) * covariance + share * identity
        return standard_form(covariance if pairwise else np.linalg.inv(covariance), pairwise)

    def loss(share: float) -> float:
        networks = shrunk((total - scatters) / (says.sum() - says), share)[0]
        if pairwise:
            return np.sum(networks * (networks * np.einsum("kii->ki", scatters)[..., None] - 2 * scatters))
        return np.sum(networks * (scatters @ networks - 2 * scatters))

    share = optimize.minimize_scalar(loss, bounds=(_LEAST_SHRINKAGE, 1), options={"xatol": _LEAST_SHRINKAGE}).x
    network, deviations = shrunk(total / says.sum(), share)
    return network, deviations * scales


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
    network, deviations = _network_across_levels(residuals, by_level.sampling, pairwise)
    return Newcomers(column, means, deviations, network.astype(np.float32))
