"""Which features a cluster differs in. Its whole difference counts, whether along the factors or beyond them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from scipy import special, stats

from ctxnet.cohort.jobs.programs import program
from nebula_jax.core import Ising
from nebula_jax.core.ising import mean_field
from nebula_jax.core.model import by_modality
from nebula_jax.core.observations import Statistics
from nebula_jax.fitting.contrasts import Contrasts, contrasts
from nebula_jax.fitting.marker_prior import USUAL_SHARE, marker_log_odds, median_widths
from nebula_jax.fitting.padding import Padding

_SWEEPS = 100
_TOLERANCE = 1e-4
_SUPPORT_ROUNDS = 4


class Differences(NamedTuple):
    """(H, P) probabilities that clusters select features, and the q-values of their differences from the rest."""

    probabilities: np.ndarray
    q_values: np.ndarray


def _plain_tests(tests: Contrasts, flattery: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(H, p) log Bayes factors for a shift from the cohort's mean with a unit Gaussian prior, and log p-values."""
    counts = tests.counts
    # Clusters lean toward the noise that they were found in. That widens the null, by the flattery at most.
    scores = tests.rest.scores / median_widths(tests, flattery)
    other_share = 1 - counts / jnp.maximum(counts.sum(0), 1)
    evidence = (scores * other_share * counts / (1 + counts) - jnp.log1p(counts)) / 2
    log_p_values = jnp.log(2) + jax.scipy.special.log_ndtr(-jnp.sqrt(scores))
    return evidence - tests.log_columns, log_p_values + tests.log_columns


@program(n_static=1)
def _smoothed(
    widths: tuple[int, ...],
    true_widths: jax.Array,
    residuals: tuple[Statistics, ...],
    observed: tuple[jax.Array, ...],
    members: jax.Array,
    flatteries: jax.Array,
    widest: jax.Array,
    ising: Ising,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Support starts from the plain markers. From even odds and the adapted prior, noise would support itself."""
    tests = [
        contrasts(own, seen, members, p, n) for own, seen, p, n in zip(residuals, observed, widths, true_widths)
    ]
    evidence, log_p_values = (
        jnp.hstack(parts).astype(members.dtype) for parts in zip(*map(_plain_tests, tests, flatteries))
    )
    plain = mean_field(ising, evidence, jnp.full_like(evidence, 0.5), _SWEEPS, _TOLERANCE)
    prior_logits = ising.couple(2 * plain - 1) - ising.sparsity
    from_sparsity = ising.couple(-jnp.ones_like(plain)) - ising.sparsity - logit(USUAL_SHARE)

    def adapt(_: int, selection: jax.Array) -> jax.Array:
        supports = by_modality(2 * ising.couple(selection), widths)
        adapted = jnp.hstack(list(map(marker_log_odds, tests, supports, widest)))
        return jax.nn.sigmoid(adapted + from_sparsity).astype(plain.dtype)

    selection = jax.lax.fori_loop(0, _SUPPORT_ROUNDS if len(ising.members) else 1, adapt, plain)
    return selection, log_p_values, jax.nn.log_sigmoid(prior_logits)


def differences(
    residuals: tuple[Statistics, ...],
    observed: tuple[jax.Array, ...],
    members: np.ndarray,
    flatteries: np.ndarray,
    widest: np.ndarray,
    ising: Ising,
    padding: Padding,
) -> Differences:
    """For the K occupied clusters, which come first among the (n, H) `members`.

    The null's variance is at most the (M, H) `widest` for the probabilities. For the q-values, which must err
    on the safe side, it is at most the `flatteries` of each modality's `View`.

    The q-values are Benjamini and Hochberg's over all clusters and features, with each p-value weighted by the
    prior that its neighbours in the graph give it (Genovese, Roeder and Wasserman 2006).
    """
    k = np.count_nonzero(members.any(0))
    widths = padding.padded_widths, np.array(padding.widths)
    found = jax.device_get(
        _smoothed(*widths, residuals, observed, members, flatteries, widest, padding.ising(ising))
    )
    selection, log_p_values, log_priors = (values[:k, padding.positions] for values in found)
    log_weights = special.log_softmax(log_priors.astype(float)) + np.log(log_priors.size)
    weighted = np.exp(np.minimum(log_p_values - log_weights, 0))
    return Differences(
        selection, stats.false_discovery_control(weighted.ravel()).reshape(k, -1).astype(np.float32)
    )
