"""Directed acyclic networks, and correlations between two sets of variables."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from ctxnet import core
from ctxnet.cohort.checks import check_between, random_generator
from ctxnet.cohort.columns import Columns
from ctxnet.cohort.tables import Table, labelled
from ctxnet.estimators.composed import ComposedEstimator, samples_of, with_gaps
from ctxnet.estimators.inputs import training_data
from ctxnet.statistics.moments import remove_means, remove_spreads

_acyclic = jax.jit(jax.vmap(core.family.acyclic))


@dataclass(kw_only=True, eq=False, repr=False)
class _CentredNetworks(ComposedEstimator):
    def _centre(
        self, C: Any, x: np.ndarray, samples: Any, sample_weight: Any, groups: Any
    ) -> tuple[Any, np.ndarray]:
        """Fit context's effect on the means of standardised x, which also fills its gaps."""
        data = training_data(C, Table(x, samples, None), sample_weight, groups)
        surface, residuals = remove_means(data.cohort, data.x, True, random_generator(self.random_state))
        self.design_, self.mean_surface_ = data.design, surface.times(data.scales)
        self.centers_ = data.centers
        return data, residuals * data.scales.astype(np.float32)

    def _means(self, C: Any) -> np.ndarray:
        return self.centers_ + self.mean_surface_(self.design_.transform(C))

    def _fit_centred(self, data: Any, x: Any, loss: core.SampleModel) -> Self:
        context = data.frame if data.design.named else data.frame.to_numpy()
        return self._fit(
            context, x, loss, None, np.ones(len(context), bool), data.cohort.weights, data.cohort.groups
        )


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedBayesianNetworks(_CentredNetworks):
    """A directed acyclic network for every sample.

    Directions are identified only if all genes have equal noise variances, so genes share one scale and
    their units matter. On observational data an arrow is no proof of cause.

    Args:
        acyclicity: the weight of the differentiable penalty on cycles. What cycles remain are cut.

    `ComposedEstimator` describes the other arguments.
    """

    acyclicity: float = 30.0

    def fit(self, C: Any, X: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts and (n, p) expression. Both may have missing values."""
        check_between("acyclicity", self.acyclicity)
        columns = Columns.fit(X, "X")
        self.columns_ = replace(columns, scales=np.full_like(columns.scales, np.sqrt(np.mean(columns.scales**2))))
        self.genes_ = columns.features
        data, x = self._centre(
            C, self.columns_.standardized(X, *samples_of(C)), samples_of(C, X)[0], sample_weight, groups
        )
        shapes = {"network": ("p", "p")}
        loss = core.Loss(core.family.structural_errors, shapes) + self.acyclicity * core.Loss(
            core.family.cycles, shapes
        )
        return self._fit_centred(data, x / x.std(), loss)

    def predict_networks(self, C: Any) -> np.ndarray:
        """(n, p, p) acyclic networks: `[s, i, j]` is parent i's coefficient for gene j."""
        return np.asarray(_acyclic(self.predict_parameters(C)["network"]))

    def measure_mses(self, C: Any, X: Any) -> Any:
        """(n,) mean squared errors of predicting the observed genes from their parents, in the units of X."""
        networks = self.predict_networks(C)
        values, observed = with_gaps(self.columns_.standardized(X, *samples_of(C)) - self._means(C))
        errors = (values - np.einsum("ni,nij->nj", values, networks)) * self.columns_.scales
        return labelled(np.mean(errors**2, axis=1, where=observed), C, "mse")

    def score(self, C: Any, X: Any) -> float:
        """Minus the mean squared error: higher is better."""
        return -float(np.nanmean(self.measure_mses(C, X)))


class ContextualizedCrossCorrelation(_CentredNetworks):
    """Each sample's correlations between two sets of variables, such as RNA and protein.

    Context's effects on means and variances are removed first. `ComposedEstimator` describes the arguments.
    """

    def _standardized(self, C: Any, X: Any, Y: Any) -> np.ndarray:
        return np.hstack(
            [own.standardized(table, *samples_of(C, X, Y)) for own, table in zip(self.columns_, (X, Y))]
        )

    def fit(self, C: Any, X: Any, Y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts, (n, p) X and (n, q) Y. All may have missing values."""
        self.columns_ = Columns.fit(X, "X"), Columns.fit(Y, "Y")
        data, residuals = self._centre(
            C, self._standardized(C, X, Y), samples_of(C, X, Y)[0], sample_weight, groups
        )
        self.spread_surface_, z = remove_spreads(data.cohort, residuals)
        p, q = (len(own.features) for own in self.columns_)
        loss = core.Loss(core.family.cross_errors, {"correlations": (p, q)}, reads="y", given=("x",))
        return self._fit_centred(data, {"x": z[:, :p], "y": z[:, p:]}, loss)

    def predict_correlation(self, C: Any) -> np.ndarray:
        """(n, p, q) correlations in [-1, 1]."""
        return self.predict_parameters(C)["correlations"].clip(-1, 1)

    def measure_mses(self, C: Any, X: Any, Y: Any) -> Any:
        """(n,) mean squared errors of predicting each column of Y from each column of X alone, in Y's units."""
        correlations = self.predict_correlation(C)
        spreads, p = np.exp(self.spread_surface_(self.design_.transform(C))), correlations.shape[1]
        z = (self._standardized(C, X, Y) - self._means(C)) / spreads
        errors = (z[:, None, p:] - correlations * z[:, :p, None]) * (
            spreads[:, None, p:] * self.columns_[1].scales
        )
        return labelled(np.nanmean(errors**2, axis=(1, 2)), C, "mse")

    def score(self, C: Any, X: Any, Y: Any) -> float:
        """Minus the mean squared error: higher is better."""
        return -float(np.nanmean(self.measure_mses(C, X, Y)))
