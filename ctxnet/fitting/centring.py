"""The first stage of every fit of networks: context's effect on the means is removed."""

from typing import NamedTuple

import numpy as np

from ctxnet.fitting.data import TrainingData
from ctxnet.statistics.moments import ContextRegression, remove_means
from ctxnet.statistics.values import at_floor, dithered, fit_detection


class Centred(NamedTuple):
    """Expression as `centers + scales * (means(context) + residuals)`, with (n, p) residuals.

    For counts the means are logarithms. `detection` says where genes are silent, if any is.
    """

    centers: np.ndarray
    scales: np.ndarray
    means: ContextRegression
    residuals: np.ndarray
    detection: ContextRegression | None = None

    def in_given_units(self) -> Centred:
        """With scales of one."""
        residuals = self.residuals * self.scales.astype(np.float32)
        return self._replace(
            scales=np.ones_like(self.scales), means=self.means.times(self.scales), residuals=residuals
        )

    def uncentred(self) -> Centred:
        """With the values themselves as residuals, for constant means at scales of one."""
        values = self.residuals + (self.means.intercepts + self.centers.astype(np.float32))
        no_means = ContextRegression.constant(np.zeros_like(values[0]))
        return Centred(np.zeros_like(self.centers), self.scales, no_means, values)


def centre(data: TrainingData, rng: np.random.Generator, by_context: bool = True, floors: bool = True) -> Centred:
    """Remove the means, constant or `by_context`, and fill any gaps. With `floors`, genes can be silent."""
    floored = at_floor(data.x) if floors else np.zeros((1, 1), bool)
    means, residuals = remove_means(data.cohort, dithered(data.x, floored, rng), by_context, rng)
    detection = fit_detection(data.cohort, means.features, data.x, floored)
    return Centred(data.genes.means, data.genes.scales, means, residuals, detection)
