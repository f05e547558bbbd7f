"""The odds that a cluster has a shift of its own in a feature, under a prior that is fitted to the modality."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.special import logit

from nebula_jax.fitting.contrasts import Contrast, Contrasts

USUAL_SHARE = 0.047  # at the default sparsity
_EM_STEPS = 20
_FEATURES_FOR_PRIOR = 2000
_MEDIAN_SCORE = 0.455  # of a squared standard normal
_USUAL_SCORE = 3.0  # a marker's normal score, before any is seen
_PRIOR_MARKERS = 2  # how many markers that is worth
_PRIOR_NULLS = 5  # how many features a null of unit width is worth
_LEAST_SPREAD = 0.3  # of the shifts, over their mean. Few markers pass for more alike than they are.
# In real cohorts nearly every feature differs a little. Without these limits, all would be markers.
_LARGEST_SHARE = 0.25
_LEAST_SCORE = 2.0


class _Prior(NamedTuple):
    """A `share` of shifts are not zero, but `mean` standard deviations up or down, with some `variance`.

    Under the null, each cluster's normal scores have the (H, 1) variances `widths`.
    """

    share: jax.Array
    mean: jax.Array
    variance: jax.Array
    widths: jax.Array


def _some(values: jax.Array, n_features: chex.Numeric, fill: float = 0) -> jax.Array:
    """Enough of the (H, p) values to estimate a prior from, evenly spaced, and then the `fill`."""
    step = (n_features - 1) // _FEATURES_FOR_PRIOR + 1
    positions = step * jnp.arange(min(values.shape[1], _FEATURES_FOR_PRIOR))
    return jnp.where(positions < n_features, values.at[:, positions].get(mode="clip"), fill)


def median_widths(tests: Contrasts, widest: jax.Array) -> jax.Array:
    """(H, 1) variances of the null that put its median at that of the squared scores, up to the (H,) widest."""
    medians = jnp.nanmedian(_some(tests.rest.scores, tests.n_features, jnp.nan), axis=1)
    return jnp.clip(medians / _MEDIAN_SCORE, 1, widest)[:, None]


def _log_bayes_factors(contrast: Contrast, prior: _Prior) -> jax.Array:
    scores = jnp.sqrt(contrast.scores / prior.widths)
    expected = jnp.maximum(prior.mean * jnp.sqrt(contrast.sizes), _LEAST_SCORE)
    variance = 1 + prior.variance * contrast.sizes
    either_sign = jax.nn.softplus(-2 * scores * expected / variance) - math.log(2)
    return (scores**2 - (scores - expected) ** 2 / variance - jnp.log(variance)) / 2 + either_sign


def _log_odds(tests: Contrasts, support: jax.Array, prior: _Prior) -> tuple[jax.Array, jax.Array]:
    """Of a shift, and the chance that the rival then has one too.

    A cluster differs from the rest also when only its rival is shifted. So both accounts are weighed.
    """
    prior_log_odds = logit(prior.share) + support
    alone = prior_log_odds + _log_bayes_factors(tests.rest, prior)
    rival_alone = jnp.take_along_axis(alone, tests.rivals, axis=0)
    both = rival_alone + prior_log_odds + _log_bayes_factors(tests.rest_but_rival, prior)
    return jnp.logaddexp(alone, both) - jax.nn.softplus(rival_alone), jax.nn.sigmoid(both - alone)


def _fitted_prior(tests: Contrasts, support: jax.Array, widest: jax.Array) -> _Prior:
    """By EM. The share is that of features without any support."""
    first_widths = median_widths(tests, widest)
    tests, support = jax.tree.map(
        lambda values: _some(values, tests.n_features) if jnp.ndim(values) else values, (tests, support)
    )
    scores, sizes = tests.rest
    counted = scores > 0
    both_scores, both_sizes = map(jnp.stack, zip(tests.rest, tests.rest_but_rival))
    errors = 1 / jnp.maximum(both_sizes, 1)
    usual_mean = _USUAL_SCORE * jnp.sqrt((counted.sum() + 1) / (jnp.sum(sizes * counted) + 1))

    def step(_: int, prior: _Prior) -> _Prior:
        log_odds, with_rival = _log_odds(tests, support, prior)
        probs = counted * jax.nn.sigmoid(log_odds)
        expected = jnp.sum(counted * jax.nn.sigmoid(logit(prior.share) + support))
        share = prior.share * (probs.sum() + 1) / (expected + prior.share / USUAL_SHARE)

        weights = probs * jnp.stack([1 - with_rival, with_rival])
        total = weights.sum() + _PRIOR_MARKERS
        shifts = jnp.sqrt(both_scores / prior.widths * errors)
        mean = (jnp.sum(weights * shifts) + _PRIOR_MARKERS * usual_mean) / total
        scatter = jnp.sum(weights * ((shifts - mean) ** 2 - errors)) + _PRIOR_MARKERS * (usual_mean / 2) ** 2

        nulls = counted * (1 - jnp.maximum(probs, jnp.take_along_axis(probs, tests.rivals, axis=0)))
        widths = (jnp.sum(nulls * scores, axis=1) + _PRIOR_NULLS) / (nulls.sum(1) + _PRIOR_NULLS)
        return _Prior(
            share=jnp.minimum(share, _LARGEST_SHARE),
            mean=mean,
            variance=jnp.maximum(scatter / total, (_LEAST_SPREAD * mean) ** 2),
            widths=jnp.clip(widths, 1, widest)[:, None],
        )

    share = jnp.asarray(USUAL_SHARE, scores.dtype)
    first = _Prior(share, usual_mean, (usual_mean / 2) ** 2, first_widths)
    return jax.lax.fori_loop(0, _EM_STEPS, step, first)


def marker_log_odds(tests: Contrasts, support: jax.Array, widest: jax.Array) -> jax.Array:
    """(H, p) log-odds of a shift.

    Args:
        tests: of one modality.
        support: (H, p) what a feature's neighbours add to its log-odds.
        widest: (H,) the most that the null's variance may be.
    """

    def paid(contrast: Contrast) -> Contrast:
        """A feature's best column stands for it, and pays for having been picked."""
        return contrast._replace(
            scores=jnp.maximum(contrast.scores - 2 * tests.log_columns, 1e-3 * contrast.scores)
        )

    tests = tests._replace(rest=paid(tests.rest), rest_but_rival=paid(tests.rest_but_rival))
    return _log_odds(tests, support, _fitted_prior(tests, support, widest))[0]
