"""Losses on what is left once context's effect on the means is gone: directed networks and cross-correlation."""

from collections.abc import Callable
from dataclasses import dataclass

import chex
import jax
import numpy as np

from ctxnet import core
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design
from ctxnet.fitting.data import TrainingData
from ctxnet.fitting.loss_records import ComposedRecord, FittedLoss
from ctxnet.fitting.losses import LossData
from ctxnet.statistics.moments import ContextRegression, remove_deviations, remove_means
from ctxnet.statistics.values import at_floor, dithered

FitLoss = Callable[[core.SampleModel, LossData], FittedLoss]
_cut_cycles = jax.jit(jax.vmap(core.family.acyclic))


def cut_cycles(networks: np.ndarray) -> np.ndarray:
    """(n, p, p) networks, each made acyclic."""
    return np.asarray(_cut_cycles(networks))


@saved_as("fitted_residual_model")
@dataclass(frozen=True, eq=False)
class FittedResidualModel(ComposedRecord):
    """The standardised `tables`, side by side, are `centers + means + exp(log_deviations) * residuals`."""

    tables: list[Columns]
    design: Design
    centers: np.ndarray
    means: ContextRegression
    log_deviations: ContextRegression | None

    def _centred(self, C: TableLike, x: np.ndarray) -> np.ndarray:
        return x - (self.centers + self.means(self.design.transform(C)))

    def structural_errors(self, C: TableLike, x: np.ndarray) -> np.ndarray:
        """(n,) mean squared errors of the observed genes given their parents, from standardised (n, p) x."""
        networks = cut_cycles(self.parameters.parameters(C)["network"])
        centred = self._centred(C, x)
        values = np.nan_to_num(centred)
        errors = (values - np.einsum("ni,nij->nj", values, networks)) * self.tables[0].scales
        return np.mean(errors**2, axis=1, where=~np.isnan(centred))

    def correlations(self, C: TableLike) -> np.ndarray:
        """(n, p, q) between the two tables."""
        return self.parameters.parameters(C)["correlations"].clip(-1, 1)

    def cross_errors(self, C: TableLike, x: np.ndarray) -> np.ndarray:
        """(n,) mean squared errors of the second table's columns given each of the first's, from (n, p + q) x."""
        assert self.log_deviations is not None
        correlations = self.correlations(C)
        p = correlations.shape[1]
        deviations = np.exp(self.log_deviations(self.design.transform(C)))
        z = self._centred(C, x) / deviations
        errors = z[:, None, p:] - correlations * z[:, :p, None]
        errors *= deviations[:, None, p:] * self.tables[1].scales
        return np.nanmean(errors**2, axis=(1, 2))


def _centre(data: TrainingData, rng: np.random.Generator) -> tuple[ContextRegression, np.ndarray]:
    """The means and the (n, p) residuals, whose gaps are filled, on the scale on which `data` were given."""
    means, residuals = remove_means(data.cohort, dithered(data.x, at_floor(data.x), rng), True, rng)
    return means.times(data.genes.scales), residuals * data.genes.scales.astype(np.float32)


def _loss_data(data: TrainingData, x: chex.ArrayTree) -> LossData:
    return LossData({"C": data.design}, {"C": data.cohort.context}, data.cohort, x)


def fit_bayesian_networks(
    data: TrainingData, genes: Columns, acyclicity: float, rng: np.random.Generator, fit_loss: FitLoss
) -> FittedResidualModel:
    """Least squares of each gene on its parents, plus `acyclicity` times a penalty on cycles."""
    means, residuals = _centre(data, rng)
    shapes = {"network": ("p", "p")}
    loss = core.Loss(core.family.structural_errors, shapes) + acyclicity * core.Loss(core.family.cycles, shapes)
    parameters = fit_loss(loss, _loss_data(data, residuals / data.cohort.sampling.weighted(residuals).std()))
    return FittedResidualModel(parameters, [genes], data.design, data.genes.means, means, None)


def fit_cross_correlation(
    data: TrainingData, tables: list[Columns], rng: np.random.Generator, fit_loss: FitLoss
) -> FittedResidualModel:
    """A regression with one slope for each pair of standardised residuals."""
    means, residuals = _centre(data, rng)
    log_deviations, z = remove_deviations(data.cohort, residuals)
    p, q = (len(table.features) for table in tables)
    loss = core.Loss(core.family.cross_errors, {"correlations": (p, q)}, reads="y", given=("x",))
    parameters = fit_loss(loss, _loss_data(data, {"x": z[:, :p], "y": z[:, p:]}))
    return FittedResidualModel(parameters, tables, data.design, data.genes.means, means, log_deviations)
