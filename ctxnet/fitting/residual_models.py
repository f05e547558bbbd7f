"""Losses on what is left once context's effect on the means is gone: directed networks and cross-correlation."""

from collections.abc import Callable
from dataclasses import dataclass

import chex
import jax
import numpy as np

from ctxnet import core
from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design
from ctxnet.fitting.centring import centre
from ctxnet.fitting.data import TrainingData
from ctxnet.fitting.loss_records import ComposedRecord, FittedLoss
from ctxnet.fitting.losses import LossData
from ctxnet.statistics.moments import ContextRegression, remove_deviations
from ctxnet.statistics.values import is_expressed

FitLoss = Callable[[core.SampleModel, LossData], FittedLoss]


@program()
def _cut_cycles(networks: jax.Array) -> jax.Array:
    return jax.vmap(core.family.acyclic)(networks)


def cut_cycles(networks: np.ndarray) -> np.ndarray:
    """(n, p, p) networks, each made acyclic."""
    return np.asarray(_cut_cycles(networks))


@saved_as("fitted_residual_model")
@dataclass(frozen=True, eq=False)
class FittedResidualModel(ComposedRecord):
    """The standardised `tables`, side by side, are `centers + means + exp(log_deviations) * residuals`.

    Attributes:
        detection: the log of each column's share of samples above its floor, if any is ever silent.
    """

    tables: list[Columns]
    design: Design
    centers: np.ndarray
    means: ContextRegression
    log_deviations: ContextRegression | None
    detection: ContextRegression | None = None

    def _means(self, C: TableLike) -> np.ndarray:
        return self.centers + self.means(self.design.transform(C))

    def expressed(self, C: TableLike) -> np.ndarray | None:
        """(n, columns) flags of those that are not silent, or `None` if none ever is."""
        return None if self.detection is None else is_expressed(self.detection, self.design.transform(C))

    def _without_silent(self, C: TableLike, edges: np.ndarray) -> np.ndarray:
        """(n, p, q) edges from the first p columns to the last q."""
        if (expressed := self.expressed(C)) is None:
            return edges
        _, p, q = edges.shape
        is_expressed: np.ndarray = expressed[:, :p, None] & expressed[:, None, -q:]
        return edges * is_expressed

    def networks(self, C: TableLike) -> np.ndarray:
        """(n, p, p) acyclic coefficients."""
        return self._without_silent(C, cut_cycles(self.parameters.parameters(C)["network"]))

    def from_parents(self, C: TableLike, x: np.ndarray) -> np.ndarray:
        """(n, p) genes in their own units, as the standardised (n, p) x of their parents predict them."""
        means = self._means(C)
        return self.tables[0].restored(means + np.einsum("ni,nij->nj", np.nan_to_num(x - means), self.networks(C)))

    def correlations(self, C: TableLike) -> np.ndarray:
        """(n, p, q) between the two tables."""
        return self._without_silent(C, self.parameters.parameters(C)["correlations"].clip(-1, 1))

    def from_each(self, C: TableLike, x: np.ndarray) -> np.ndarray:
        """(n, p, q) the second table in its own units, as each column of the standardised (n, p) x predicts it."""
        assert self.log_deviations is not None
        p, correlations = x.shape[1], self.correlations(C)
        means, deviations = self._means(C), np.exp(self.log_deviations(self.design.transform(C)))
        z = (x - means[:, :p]) / deviations[:, :p]
        means, deviations = means[:, None, p:], deviations[:, None, p:]
        predicted = means + deviations * correlations * z[:, :, None]
        return self.tables[1].restored(predicted, deviations**2 * (1 - correlations**2))


def _loss_data(data: TrainingData, x: chex.ArrayTree) -> LossData:
    return LossData({"C": data.design}, {"C": data.cohort.context}, data.cohort, x)


def fit_bayesian_networks(
    data: TrainingData, genes: Columns, acyclicity: float, rng: np.random.Generator, fit_loss: FitLoss
) -> FittedResidualModel:
    """Least squares of each gene on its parents, plus `acyclicity` times a penalty on cycles."""
    centred = centre(data, rng).in_given_units()
    residuals = centred.residuals
    shapes = {"network": ("p", "p")}
    loss = core.Loss(core.family.structural_errors, shapes) + acyclicity * core.Loss(core.family.cycles, shapes)
    parameters = fit_loss(loss, _loss_data(data, residuals / data.cohort.sampling.weighted(residuals).std()))
    return FittedResidualModel(
        parameters, [genes], data.design, centred.centers, centred.means, None, centred.detection
    )


def fit_cross_correlation(
    data: TrainingData, tables: list[Columns], rng: np.random.Generator, fit_loss: FitLoss
) -> FittedResidualModel:
    """A regression with one slope for each pair of standardised residuals."""
    centred = centre(data, rng).in_given_units()
    log_deviations, z = remove_deviations(data.cohort, centred.residuals)
    p, q = (len(table.features) for table in tables)
    loss = core.Loss(core.family.cross_errors, {"correlations": (p, q)}, reads="y", given=("x",))
    parameters = fit_loss(loss, _loss_data(data, {"x": z[:, :p], "y": z[:, p:]}))
    return FittedResidualModel(
        parameters, tables, data.design, centred.centers, centred.means, log_deviations, centred.detection
    )
