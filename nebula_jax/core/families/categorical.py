"""Features that take one of a few values, coded 0 to C - 1."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import gammaln, logsumexp
from numpyro import distributions as dist

from nebula_jax.core import gamma
from nebula_jax.core.families.base import Data, offsets
from nebula_jax.core.families.bernoulli import slab_counts
from nebula_jax.core.families.conjugate import Conjugate, Sums
from nebula_jax.core.families.covariates import fit_slopes
from nebula_jax.core.observations import Observations, totals

_TILTS = (0.5, 1.0, 2.0, 4.0)


def _indicators(rows: Observations, n_categories: int) -> jax.Array:
    return jax.nn.one_hot(rows.values.astype(int), n_categories, dtype=rows.sizes.dtype)


def _frequencies(observations: Observations, n_categories: int) -> jax.Array:
    counts = totals(lambda rows: jnp.moveaxis(_indicators(rows, n_categories), -1, 0), observations).T
    return (counts + 1 / n_categories) / (counts.sum(1, keepdims=True) + 1)


def _residuals(rows: Observations, probs: jax.Array) -> jax.Array:
    """(n, p * C) Pearson residuals. Each feature's add up to one dimension per category but one."""
    residuals = (_indicators(rows, probs.shape[-1]) - probs) * jax.lax.rsqrt(probs)
    return (residuals * rows.observed[..., None]).reshape(len(residuals), -1)


def _largest_shift(probs: jax.Array, overall: jax.Array) -> jax.Array:
    """The standardised change of the category that changes most, signed as the mean code moves."""
    sizes = jnp.abs(probs - overall) * jax.lax.rsqrt(overall * (1 - overall) + 1e-6)
    return sizes.max(-1) * jnp.sign((probs - overall) @ jnp.arange(probs.shape[-1], dtype=probs.dtype))


@struct.dataclass
class Categorical(Conjugate):
    """A selected feature's probabilities are Dirichlet(prior_counts). Both fields are (C,) or (p, C)."""

    null_probs: jax.Array
    prior_counts: jax.Array

    @classmethod
    def uniform(cls, n_categories: int) -> Self:
        """With equally likely categories and a flat prior."""
        return cls(jnp.full(n_categories, 1 / n_categories), jnp.ones(n_categories))

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        probs = _frequencies(observations, self.null.shape[-1])
        return replace(self, null_probs=probs, prior_counts=slab_counts(probs))

    @property
    def null(self) -> jax.Array:
        return self.null_probs

    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        return dist.Categorical(probs=parameters)

    def baseline(self, rows: Observations) -> jax.Array:
        return super().baseline(rows._replace(values=rows.values.astype(int)))

    def standardized(self, rows: Observations) -> jax.Array:
        return _residuals(rows, self.null_probs)

    def statistics(self, rows: Observations) -> Sums:
        return jnp.unstack(_indicators(rows, self.null.shape[-1]), axis=-1)

    def natural(self, parameters: jax.Array) -> Sums:
        return jnp.unstack(jnp.log(parameters), axis=-1)

    def posterior(self, sums: Sums) -> dist.Distribution:
        return gamma.Dirichlet(self.prior_counts + jnp.stack(sums, axis=-1))

    def log_normalizer(self, sums: Sums) -> jax.Array:
        counts = self.prior_counts + jnp.stack(sums, axis=-1)
        return gammaln(counts).sum(-1) - gammaln(counts.sum(-1))

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        counts = jnp.stack(data.statistics.sums(responsibilities), axis=-1)
        overall = (counts.sum(0) + 1e-3) / (counts.sum(0) + 1e-3).sum(-1, keepdims=True)
        return _largest_shift((counts + overall * 1e-3) / (counts.sum(-1, keepdims=True) + 1e-3), overall)


@struct.dataclass
class AdjustedCategorical(Conjugate):
    """Binary or categorical features whose null is a logistic regression on covariates.

    A selected feature multiplies the odds of one category by one of four factors, all equally likely.
    A prior on so few points is conjugate to any likelihood, which a Beta prior here would not be. The
    parameter is the number of that choice, and -1 for the null.

    Attributes:
        intercepts: (C,) or (p, C) logits of an average sample.
        slopes: (c, p * C).
    """

    intercepts: jax.Array
    slopes: jax.Array | None = None

    @property
    def _tilts(self) -> jax.Array:
        """(choices + 1, C) changes of the logits. The last row is the null's."""
        n_categories = self.intercepts.shape[-1]
        tilts = np.vstack([np.kron(np.eye(n_categories), np.array(_TILTS)[:, None]), np.zeros(n_categories)])
        return jnp.asarray(tilts, self.intercepts.dtype)

    def _logits(self, rows: Observations) -> jax.Array:
        if self.slopes is None:
            return self.intercepts
        return self.intercepts + offsets(rows, self.slopes).reshape(-1, *self.intercepts.shape)

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        n_categories = self.intercepts.shape[-1]
        marginal = jnp.log(_frequencies(observations, n_categories))

        def misfit(rows: Observations, predicted: jax.Array) -> tuple[jax.Array, jax.Array]:
            probs = jax.nn.softmax(marginal + predicted.reshape(-1, *marginal.shape))
            mask, n = rows.observed[..., None], len(probs)
            return ((_indicators(rows, n_categories) - probs) * mask).reshape(n, -1), (probs * mask).reshape(n, -1)

        def match_frequencies(_: int, family: Self) -> Self:
            expected = totals(
                lambda rows: jnp.moveaxis(jax.nn.softmax(family._logits(rows)), -1, 0), observations
            ).T
            implied = (expected + 1 / n_categories) / (expected.sum(1, keepdims=True) + 1)
            return replace(family, intercepts=family.intercepts + marginal - jnp.log(implied))

        slopes = fit_slopes(observations, groups, misfit, marginal.size)
        return jax.lax.fori_loop(0, 10, match_frequencies, replace(self, intercepts=marginal, slopes=slopes))

    @property
    def null(self) -> jax.Array:
        return jnp.array(-1)

    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        return dist.Categorical(logits=self._logits(rows) + self._tilts[parameters])

    def baseline(self, rows: Observations) -> jax.Array:
        return super().baseline(rows._replace(values=rows.values.astype(int)))

    def standardized(self, rows: Observations) -> jax.Array:
        return _residuals(rows, jax.nn.softmax(self._logits(rows)))

    def statistics(self, rows: Observations) -> Sums:
        log_probs, codes = jax.nn.log_softmax(self._logits(rows)), rows.values.astype(int)
        return tuple(tilt[codes] - logsumexp(log_probs + tilt, axis=-1) for tilt in self._tilts[:-1])

    def natural(self, parameters: jax.Array) -> Sums:
        return jnp.unstack(jax.nn.one_hot(parameters, len(self._tilts) - 1, dtype=self.intercepts.dtype), axis=-1)

    def posterior(self, sums: Sums) -> dist.Distribution:
        return dist.Categorical(logits=jnp.stack(sums, axis=-1))

    def log_normalizer(self, sums: Sums) -> jax.Array:
        return logsumexp(jnp.stack(sums), axis=0)

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        tilts = jax.nn.softmax(jnp.stack(data.statistics.sums(responsibilities), axis=-1)) @ self._tilts[:-1]
        return _largest_shift(jax.nn.softmax(self.intercepts + tilts), jax.nn.softmax(self.intercepts))
