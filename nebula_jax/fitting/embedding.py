"""The modalities' factors, joined into the one space in which partitions are sought."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from ctxnet.cohort.jobs.devices import pad_rows
from ctxnet.cohort.jobs.programs import program
from nebula_jax.core import Data, Family, Observations
from nebula_jax.core.components import Components, leading_components
from nebula_jax.core.families.base import among
from nebula_jax.core.families.factor_updates import has_gaps
from nebula_jax.core.observations import Statistics
from nebula_jax.fitting.constants import Constants
from nebula_jax.statistics.geometry import borrow_from_neighbours, directions, noise_in_scores, principal_axes
from nebula_jax.statistics.structure import clumping

_FEWEST_DIMENSIONS = 8
_LEAST_SHARED = 0.02


def _first_two_powers(
    family: Family, features: jax.Array | None, rows: Observations
) -> tuple[jax.Array, jax.Array]:
    standardized = family.standardized(among(rows, features))
    return standardized, standardized**2


@program()
def _standardized_statistics(family: Family, observations: Observations, features: jax.Array | None) -> Statistics:
    return Statistics.of(Partial(_first_two_powers, family, features), observations)


@program(n_static=1)
def _leading_components(count: int, statistics: Statistics, present: jax.Array, *weighting: Any) -> Components:
    return leading_components(statistics, present, count, *weighting)


@program()
def weighted_sums(statistics: Statistics, weights: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    """`Statistics.sums`, compiled."""
    return statistics.sums(weights)


def residual_statistics(family: Family, observations: Observations, data: Data) -> Statistics:
    """The Pearson residuals from the null, and their squares. A categorical feature has a column per category."""
    return data.statistics if family.has_factors else _standardized_statistics(family, observations, data.features)


def components(
    family: Family, residuals: Statistics, data: Data, mask: np.ndarray, constants: Constants
) -> Components:
    """The leading components of the features in a (p,) `mask`."""
    observed = np.asarray(data.observed)
    n_columns = data._replace(statistics=residuals).n_features // len(mask)
    if has_gaps(data.observed):
        values, present = np.array(residuals.source[0]), observed.any(1)
        values[present] = borrow_from_neighbours(values[present], observed[present].repeat(n_columns, axis=1))
        residuals = Statistics((values, values**2), None)
    spreads = np.repeat(np.asarray(jax.device_get(family).spreads) * mask, n_columns).astype(observed.dtype)
    return _leading_components(family.n_components, residuals, observed.max(1), spreads, constants.emphasis)


class View(NamedTuple):
    """One modality's samples as points.

    Attributes:
        scores: (n, d) principal scores, of which all together have variance one.
        present: (n,) who has the modality.
        noise: (d,) how much of each score's variance is the features' own noise.
        leaning: (d,) the variance of a pure-noise feature's z statistic on each score, which it helped to make.
        shrinkage: how far from the centre new samples would lie, as a share of how far these do.
    """

    scores: np.ndarray
    present: np.ndarray
    noise: np.ndarray
    leaning: np.ndarray
    shrinkage: float

    @classmethod
    def of(cls, found: Components, n: int) -> View:
        """Without any rows that only pad, and with few of the components that are noise."""
        scores, variances, weights, total, rank = jax.device_get(found)
        kept = slice(min(n, max(_FEWEST_DIMENSIONS, 2 * rank + 2)))
        n_features = total - np.sum(variances[:rank] - 1)
        aspect = max(n_features / np.count_nonzero(weights), 1e-6)
        noise = noise_in_scores(variances[kept], aspect)
        leaning = noise_in_scores(variances[kept] / aspect, 1 / aspect)  # the same, with the table transposed
        shrinkage = float(np.average(np.maximum(noise, 1) ** -0.5, weights=variances[kept] - noise + 1e-6))
        scores = scores[:n, kept] / np.sqrt(total + 1e-30)
        return cls(scores.astype(np.float32), weights[:n] > 0, noise / (total + 1e-30), leaning, shrinkage)

    def shared(self, residuals: Statistics, n_rows: int, p: int) -> View:
        """With each score shrunk to the part of it that its p features have in common, and that is no one's own.

        Otherwise every frequent alteration would split the samples into two perfect clusters.
        """
        unit = pad_rows(directions(self.scores.T).T, n_rows)
        weights = jax.device_put((unit, np.ones((n_rows, 1), unit.dtype)))
        sums, squares = jax.device_get(weighted_sums(residuals, weights))
        explained = sums**2 / np.maximum(squares, 1e-12)
        features_explained = explained.reshape(len(sums), p, -1).max(2).sum(1)  # each by its best category
        shares = np.maximum(1 - 1 / np.maximum(features_explained, 1), _LEAST_SHARED).astype(np.float32)
        return self._replace(scores=self.scores * shares, noise=self.noise * shares**2)

    def flattery(self, members: np.ndarray) -> np.ndarray:
        """(H,) the variance of such a feature's z statistic on clusters of these scores, with (n, H) `members`."""
        contrasts, scores = (directions((own - own.mean(0)).T) for own in (members, self.scores))
        return 1 + (contrasts @ scores.T) ** 2 @ np.maximum(self.leaning - 1, 0)


@dataclass(frozen=True)
class Embedding:
    """The samples as points.

    Attributes:
        points: (n, d) on their principal axes.
        noise: (d, d) the part of their covariance that is the features' own noise.
        shrinkage: the mean of the joined views'.
        views: by modality, its own scores.
        joined: the modalities that the points are made of.
        has_dependence: whether any features depend on each other.
        has_clumps: whether some modality, or all together, are more than one Gaussian.
    """

    points: np.ndarray
    noise: np.ndarray
    shrinkage: float
    views: dict[str, View]
    joined: list[str]
    has_dependence: bool
    has_clumps: bool

    @classmethod
    def join(
        cls, views: dict[str, View], drivers: list[str], dependent: list[str], constants: Constants
    ) -> Embedding:
        """The `drivers` count alike, however wide they are, unless some plainly have less to say than others.

        One whose features are not `dependent` is left out, and one that is a single Gaussian counts little.
        """
        names = dependent or drivers
        clumps = [clumping(views[name].scores[views[name].present]) > constants.gaussian_limit for name in names]
        weights = np.where(clumps, 1, constants.smooth_weight if any(clumps) else 1).astype(np.float32)
        blocks = [weight * views[name].scores for name, weight in zip(names, weights)]
        points = np.hstack(blocks)
        observed = np.hstack(
            [np.tile(views[name].present[:, None], block.shape[1]) for name, block in zip(names, blocks)]
        )
        if not observed.all():
            points = borrow_from_neighbours(points, observed.astype(np.float32))
        axes = principal_axes(points, constants.dimensions)
        points = (points - points.mean(0)) @ axes
        noise = np.concatenate([weight**2 * views[name].noise for name, weight in zip(names, weights)])
        has_clumps = any(clumps) or (len(names) > 1 and clumping(points) > constants.gaussian_limit)
        shrinkage = float(np.average([views[name].shrinkage for name in names], weights=weights**2))
        return cls(points, (axes.T * noise) @ axes, shrinkage, views, names, bool(dependent), has_clumps)
