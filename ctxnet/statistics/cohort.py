"""The training rows, as every fit and test sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.statistics.basis import Basis
from ctxnet.statistics.limits import PLENTY_OF_ROWS
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.screening import Features, screen


@dataclass(frozen=True)
class Cohort:
    """Standardised (n, m) contexts with (n,) weights of mean one and (n,) group numbers."""

    context: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    @cached_property
    def basis(self) -> Basis:
        """The candidate functions of this context."""
        return Basis.fit(self.context)

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling(self.weights, self.groups)

    @cached_property
    def judged(self) -> np.ndarray:
        """The rows for screening and intervals: all, or so many of a large cohort as are plenty."""
        return spaced_rows(len(self.context), PLENTY_OF_ROWS)

    @cached_property
    def judged_sampling(self) -> Sampling:
        return self.sampling.take(self.judged)

    def only(self, rows: np.ndarray) -> Cohort:
        """The same rows and basis, with no weight on any but these rows."""
        weights = self.weights * np.isin(np.arange(len(self.weights)), rows)
        cohort = Cohort(self.context, weights / weights.mean(), self.groups)
        vars(cohort)["basis"] = self.basis
        return cohort

    def screen(self, targets: np.ndarray, most_curves: int, rounds: int, likely: ArrayLike = ()) -> Features:
        """`screening.screen`, for targets of the `judged` rows."""
        context = self.context[self.judged]
        return screen(self.basis, context, targets, self.judged_sampling, most_curves, rounds, likely)
