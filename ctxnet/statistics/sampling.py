"""How much each row counts, and which rows depend on each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ctxnet.cohort.statistics.scaling import Scaling

# Groups are dealt into so many blocks at most, which bounds the cost of leaving each out. Intervals widen by 3%.
_MOST_BLOCKS = 50


@dataclass(frozen=True)
class Sampling:
    """(n,) weights of mean one, and (n,) numbers of independent groups, from zero up."""

    weights: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Sampling:
        """Of some rows."""
        weights = self.weights[rows]
        return Sampling(weights / weights.mean(), np.unique(self.groups[rows], return_inverse=True)[1])

    @cached_property
    def blocks(self) -> list[np.ndarray] | None:
        """The rows of a few independent sets of whole groups, or `None` if all rows are independent."""
        n_groups = self.groups.max() + 1
        if n_groups == len(self.groups):
            return None
        return [
            np.flatnonzero(self.groups % _MOST_BLOCKS == block) for block in range(min(n_groups, _MOST_BLOCKS))
        ]

    @cached_property
    def counts(self) -> np.ndarray:
        """(n,) the weights, scaled so that they add up to Kish's effective number of rows."""
        return (self.weights / np.mean(self.weights**2)).astype(np.float32)

    @cached_property
    def _is_even(self) -> bool:
        return bool(np.ptp(self.weights) == 0)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """(n, d) rows times the roots of their weights, so that their products are weighted sums."""
        return values if self._is_even else values * np.sqrt(self.weights).astype(values.dtype)[:, None]

    def means(self, values: np.ndarray) -> np.ndarray:
        """(d,) weighted means of (n, d) values."""
        return self.weights.astype(values.dtype) @ values / len(values)

    def scaling(self, values: np.ndarray) -> Scaling:
        """The weighted means and standard deviations of (n, d) values without gaps."""
        plain = Scaling.of(values)
        if self._is_even:
            return plain
        means = self.means(values)
        scales = np.sqrt(self.means(np.square(values - means)))
        return Scaling(means, np.where(plain.varies, scales, 1), plain.varies)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """(d,) weighted standard deviations, or one for a constant."""
        return self.scaling(values).scales.astype(values.dtype)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """(n, d) standard scores."""
        return self.scaling(values)(values)
