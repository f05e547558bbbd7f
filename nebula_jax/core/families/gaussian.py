"""Independent Gaussian features with a mean and a variance per cluster, as published."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import gammaln
from numpyro import distributions as dist

from nebula_jax.core import gamma
from nebula_jax.core.families.base import offsets
from nebula_jax.core.families.conjugate import Conjugate, Sums
from nebula_jax.core.families.covariates import fit_slopes
from nebula_jax.core.observations import Observations, totals


class Moments(NamedTuple):
    """(p,) means and variances, after the (c, p) slopes of any covariates are removed."""

    means: jax.Array
    variances: jax.Array
    slopes: jax.Array | None


def _means(observations: Observations, slopes: jax.Array | None, near: chex.Numeric = 0.0) -> jax.Array:
    counts, sums = totals(lambda rows: (1, rows.values - near - offsets(rows, slopes)), observations)
    return near + sums / jnp.maximum(counts, 1)


def fit_moments(observations: Observations, groups: jax.Array) -> Moments:
    """Least squares for every feature. One that never varies gets variance one."""
    rough = _means(observations, None)

    def misfit(rows: Observations, predicted: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (rows.values - rough - predicted) * rows.observed, rows.observed

    slopes = fit_slopes(observations, groups, misfit, len(rough), linear=True)
    means = _means(observations, slopes, near=rough)
    counts, squares = totals(lambda rows: (1, (rows.values - means - offsets(rows, slopes)) ** 2), observations)
    variances = squares / jnp.maximum(counts, 1)
    resolution = (4 * jnp.finfo(means.dtype).eps * means) ** 2
    return Moments(means, jnp.where(variances > resolution, variances, 1), slopes)


class NormalInverseGamma(dist.Distribution):
    """(mean, variance) pairs: variance ~ InverseGamma(shape, scale), mean ~ N(location, variance / count)."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("location", "count", "precisions")

    def __init__(self, location: jax.Array, count: jax.Array, shape: jax.Array, scale: jax.Array) -> None:
        self.location, self.count, self.precisions = location, count, gamma.Gamma(shape, scale)
        super().__init__(self.precisions.batch_shape, (2,))

    def _means(self, variance: jax.Array) -> dist.Distribution:
        return dist.Normal(self.location, jnp.sqrt(variance / self.count))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        variance_key, mean_key = jax.random.split(key)
        variance = 1 / self.precisions.sample(variance_key, sample_shape)
        return jnp.stack([jnp.asarray(self._means(variance).sample(mean_key)), variance], axis=-1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        mean, variance = value[..., 0], value[..., 1]
        return (
            self.precisions.log_prob(1 / variance) - 2 * jnp.log(variance) + self._means(variance).log_prob(mean)
        )


@struct.dataclass
class Gaussian(Conjugate):
    """The defaults are those of the paper and the R package, whose names are given.

    Attributes:
        null_mean, null_variance: mu0 and sig0.
        prior_mean, prior_count: a selected mean is N(prior_mean, variance / prior_count); lam is the count.
        variance_count, variance_sum: a selected variance is InverseGamma of half of each; alpha_sigma
            and beta_sigma.
        center: subtracted before squaring, which changes only the rounding.
    """

    null_mean: chex.Numeric = 0.0
    null_variance: chex.Numeric = 20.0
    prior_mean: chex.Numeric = 0.0
    prior_count: chex.Numeric = 1.0
    variance_count: chex.Numeric = 1.0
    variance_sum: chex.Numeric = 1.0
    center: chex.Numeric = 0.0
    slopes: jax.Array | None = None

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        means, variances, slopes = fit_moments(observations, groups)
        fitted = {"null_mean": means, "prior_mean": means, "center": means, "null_variance": variances}
        return replace(self, **fitted, variance_sum=self.variance_count * variances, slopes=slopes)

    def anchored(self, observations: Observations) -> Self:
        return replace(self, center=_means(observations, self.slopes))

    @property
    def null(self) -> jax.Array:
        return jnp.stack(jnp.broadcast_arrays(self.null_mean, self.null_variance), axis=-1)

    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        return dist.Normal(parameters[..., 0] + offsets(rows, self.slopes), jnp.sqrt(parameters[..., 1]))

    def statistics(self, rows: Observations) -> Sums:
        centred = rows.values - self.center - offsets(rows, self.slopes)
        return centred, centred**2, jnp.ones_like(rows.observed)

    def natural(self, parameters: jax.Array) -> Sums:
        mean, variance = parameters[..., 0] - self.center, parameters[..., 1]
        return mean / variance, -0.5 / variance, -0.5 * (mean**2 / variance + jnp.log(variance))

    def _updated(self, sums: Sums) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """The paper's m, v, d / 2 and r / 2, arranged so that no large terms cancel."""
        total, squares, n = sums
        prior_mean, count = self.prior_mean - self.center, self.prior_count + n
        disagreement = self.prior_count * prior_mean * (n * prior_mean - 2 * total)
        scatter = self.variance_sum + squares + (disagreement - total**2) / count
        mean = self.center + (total + self.prior_count * prior_mean) / count
        return mean, count, (self.variance_count + n) / 2, scatter / 2

    def posterior(self, sums: Sums) -> dist.Distribution:
        return NormalInverseGamma(*self._updated(sums))

    def log_normalizer(self, sums: Sums) -> jax.Array:
        _, count, shape, scale = self._updated(sums)
        return gammaln(shape) - shape * jnp.log(scale) - jnp.log(count) / 2

    def unit_variances(self, totals: Sums) -> jax.Array:
        return totals[1] / (totals[2] + 1e-9)
