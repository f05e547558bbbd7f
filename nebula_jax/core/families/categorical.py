"""Features that take one of a few values, coded 0 to C - 1."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import gammaln, logsumexp
from numpyro import distributions as dist

from nebula_jax.core import gamma
from nebula_jax.core.families.base import Data, offsets
from nebula_jax.core.families.bernoulli import Bernoulli, slab_counts
from nebula_jax.core.families.conjugate import Conjugate, Sums
from nebula_jax.core.families.covariates import fit_slopes
from nebula_jax.core.observations import Observations, totals

_LOG_ODDS_RATIOS = (0.5, 1.0, 2.0, 4.0)
_INTERCEPT_STEPS = 10


def _indicators(rows: Observations, n_categories: int) -> jax.Array:
    """(n, p, C) one-hot codes."""
    return jax.nn.one_hot(rows.values.astype(int), n_categories, dtype=rows.sizes.dtype)


def _mean_probs(probs_of: Callable[[Observations], jax.Array], observations: Observations) -> jax.Array:
    """(p, C) means of the (n, p, C) `probs_of(rows)`, with one more sample spread evenly over the categories."""
    counts = totals(lambda rows: jnp.moveaxis(probs_of(rows), -1, 0), observations).T
    n_categories = counts.shape[1]
    return (counts + 1 / n_categories) / (counts.sum(1, keepdims=True) + 1)


def _frequencies(observations: Observations, n_categories: int) -> jax.Array:
    """(p, C) smoothed shares of the categories."""
    return _mean_probs(lambda rows: _indicators(rows, n_categories), observations)


def _residuals(rows: Observations, probs: jax.Array, usual_probs: jax.Array) -> jax.Array:
    """(n, p * C) Pearson residuals, on the scale of an average sample. A binary feature needs one column.

    On each sample's own scale, one alteration where covariates make it unlikely would outweigh all the others.
    """
    n_categories = probs.shape[-1]
    residuals = (_indicators(rows, n_categories) - probs) * jax.lax.rsqrt(usual_probs) * rows.observed[..., None]
    if n_categories == 2:
        return residuals[..., 1] * jax.lax.rsqrt(usual_probs[..., 0])
    return residuals.reshape(len(residuals), -1)


def _largest_shift(probs: jax.Array, overall: jax.Array) -> jax.Array:
    """The standardised change of the category that changes most, signed as the mean code moves."""
    changes = probs - overall
    magnitudes = jnp.abs(changes) * jax.lax.rsqrt(overall * (1 - overall) + 1e-6)
    codes = jnp.arange(probs.shape[-1], dtype=probs.dtype)
    return magnitudes.max(-1) * jnp.sign(changes @ codes)


@struct.dataclass
class Categorical(Conjugate):
    """Features coded 0 to C - 1, `x ~ Categorical(probabilities)`.

    A selected feature's probabilities are `Dirichlet(prior_counts)`.

    Attributes:
        null_probs: (C,) or (p, C) probabilities where the feature is not selected.
        prior_counts: (C,) or (p, C) the prior's count of each category.
    """

    null_probs: jax.Array
    prior_counts: jax.Array

    @classmethod
    def uniform(cls, n_categories: int) -> Self:
        """The family with equally likely categories and a flat prior.

        Args:
            n_categories: the number C.

        Returns:
            Null probabilities of 1 / C, and prior counts of one.
        """
        return cls(jnp.full(n_categories, 1 / n_categories), jnp.ones(n_categories))

    @property
    def likelihood_name(self) -> str:
        return "categorical"

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        probs = _frequencies(observations, self.null.shape[-1])
        return replace(self, null_probs=probs, prior_counts=slab_counts(probs))

    def _first_features(self, p: int) -> Self:
        return replace(self, null_probs=self.null_probs[:p], prior_counts=self.prior_counts[:p])

    @property
    def null(self) -> jax.Array:
        return self.null_probs

    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        return dist.Categorical(probs=parameters)

    def baseline(self, rows: Observations) -> jax.Array:
        return super().baseline(rows._replace(values=rows.values.astype(int)))

    def standardized(self, rows: Observations) -> jax.Array:
        return _residuals(rows, self.null_probs, self.null_probs)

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
        overall_counts = counts.sum(0) + 1e-3
        overall = overall_counts / overall_counts.sum(-1, keepdims=True)
        probs = (counts + overall * 1e-3) / (counts.sum(-1, keepdims=True) + 1e-3)
        return _largest_shift(probs, overall)


@struct.dataclass
class AdjustedCategorical(Conjugate):
    """Binary or categorical features whose null is a logistic regression on covariates.

    `x ~ Categorical(softmax(intercepts + covariates @ slopes + tilt))`. Where the feature is selected, the
    tilt adds 0.5, 1, 2 or 4 to the logit of one category, and all such choices are equally likely. A prior
    on so few points is conjugate to any likelihood, which a Beta prior here would not be. The parameter is
    the number of the choice, and -1 for the null, whose tilt is zero.

    Attributes:
        intercepts: (C,) or (p, C) logits of an average sample.
        slopes: (c, p * C) effects of the covariates on the logits, or `None`.
    """

    intercepts: jax.Array
    slopes: jax.Array | None = None

    @property
    def _tilts(self) -> jax.Array:
        """(choices + 1, C) changes of the logits. The last row is the null's."""
        n_categories = self.intercepts.shape[-1]
        choices = np.kron(np.eye(n_categories), np.array(_LOG_ODDS_RATIOS)[:, None])
        return jnp.asarray(np.vstack([choices, np.zeros(n_categories)]), self.intercepts.dtype)

    def _logits(self, rows: Observations) -> jax.Array:
        """The null's logits, which broadcast to (n, p, C)."""
        if self.slopes is None:
            return self.intercepts
        return self.intercepts + offsets(rows, self.slopes).reshape(-1, *self.intercepts.shape)

    @property
    def likelihood_name(self) -> str:
        return "categorical"

    @property
    def spreads(self) -> chex.Numeric:
        """Binary features count as they do without covariates."""
        probs = jax.nn.softmax(self.intercepts)
        return Bernoulli(probs[..., 1]).spreads if probs.shape[-1] == 2 else 1.0

    def fit_null(self, observations: Observations, groups: jax.Array) -> Self:
        n_categories = self.intercepts.shape[-1]
        log_frequencies = jnp.log(_frequencies(observations, n_categories))

        def derivatives(rows: Observations, predicted: jax.Array) -> tuple[jax.Array, jax.Array]:
            n = len(predicted)
            probs = jax.nn.softmax(log_frequencies + predicted.reshape(n, *log_frequencies.shape))
            mask = rows.observed[..., None]
            residuals = (_indicators(rows, n_categories) - probs) * mask
            curvatures = probs * mask
            return residuals.reshape(n, -1), curvatures.reshape(n, -1)

        def match_frequencies(_: int, family: Self) -> Self:
            """One step of iterative scaling, toward intercepts that give the observed frequencies."""
            implied = _mean_probs(lambda rows: jax.nn.softmax(family._logits(rows)), observations)
            return replace(family, intercepts=family.intercepts + log_frequencies - jnp.log(implied))

        slopes = fit_slopes(observations, groups, derivatives, log_frequencies.size)
        start = replace(self, intercepts=log_frequencies, slopes=slopes)
        return jax.lax.fori_loop(0, _INTERCEPT_STEPS, match_frequencies, start)

    def _first_features(self, p: int) -> Self:
        intercepts = self.intercepts[:p]
        slopes = None if self.slopes is None else self.slopes[:, : intercepts.size]
        return replace(self, intercepts=intercepts, slopes=slopes)

    @property
    def null(self) -> jax.Array:
        return jnp.array(-1)

    def likelihood(self, parameters: jax.Array, rows: Observations) -> dist.Distribution:
        return dist.Categorical(logits=self._logits(rows) + self._tilts[parameters])

    def baseline(self, rows: Observations) -> jax.Array:
        return super().baseline(rows._replace(values=rows.values.astype(int)))

    def standardized(self, rows: Observations) -> jax.Array:
        return _residuals(rows, jax.nn.softmax(self._logits(rows)), jax.nn.softmax(self.intercepts))

    def statistics(self, rows: Observations) -> Sums:
        # The log-likelihood ratio of each choice to the null.
        log_probs = jax.nn.log_softmax(self._logits(rows))
        codes = rows.values.astype(int)
        return tuple(tilt[codes] - logsumexp(log_probs + tilt, axis=-1) for tilt in self._tilts[:-1])

    def natural(self, parameters: jax.Array) -> Sums:
        n_choices = len(self._tilts) - 1
        return jnp.unstack(jax.nn.one_hot(parameters, n_choices, dtype=self.intercepts.dtype), axis=-1)

    def posterior(self, sums: Sums) -> dist.Distribution:
        return dist.Categorical(logits=jnp.stack(sums, axis=-1))

    def log_normalizer(self, sums: Sums) -> jax.Array:
        return logsumexp(jnp.stack(sums), axis=0)

    def effects(self, data: Data, responsibilities: jax.Array) -> jax.Array:
        choice_probs = jax.nn.softmax(jnp.stack(data.statistics.sums(responsibilities), axis=-1))
        mean_tilts = choice_probs @ self._tilts[:-1]
        return _largest_shift(jax.nn.softmax(self.intercepts + mean_tilts), jax.nn.softmax(self.intercepts))
