"""How far each cluster lies from the others in each feature, as the normal scores of t-tests."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from nebula_jax.core.observations import Statistics


class Contrast(NamedTuple):
    """(H, p) comparisons of each cluster with some other samples.

    Attributes:
        scores: squared normal scores, or zero where either side has under two samples.
        sizes: a difference of one standard deviation has the squared score `sizes`.
    """

    scores: jax.Array
    sizes: jax.Array


class Contrasts(NamedTuple):
    """Of one modality. A feature of several columns, such as a categorical one, is as far off as its furthest.

    Attributes:
        rest: with all other samples.
        rivals: (H, p) the other cluster that stands out most.
        rest_but_rival: with the samples of neither. With two clusters there are none, and this is `rest`.
        counts: (H, p) the clusters' observed samples.
        log_columns: the logarithm of the number of columns that each feature picked from.
        n_features: how many of the p come before any that only pad.
    """

    rest: Contrast
    rivals: jax.Array
    rest_but_rival: Contrast
    counts: jax.Array
    log_columns: float
    n_features: chex.Numeric


def _contrast(own: jax.Array, others: jax.Array) -> Contrast:
    """From the (3, H, p, columns) sums, sums of squares and counts of both sides.

    Student's test is fooled by one large value in a small cluster, and Welch's by a cluster of ties.
    The lesser counts.
    """

    def moments(sums: jax.Array, squares: jax.Array, counts: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        means = sums / jnp.maximum(counts, 1)
        return means, jnp.maximum(squares - sums * means, 1e-6 * squares + 1e-12), counts

    means, scatter, counts = moments(*own)
    other_means, other_scatter, other_counts = moments(*others)
    n = counts + other_counts
    sizes = counts * other_counts / n
    student = (scatter + other_scatter) / (n - 2) / sizes
    welch = scatter / (counts * (counts - 1)) + other_scatter / (other_counts * (other_counts - 1))
    t_squared = (means - other_means) ** 2 / jnp.maximum(student, welch)
    scores = (n - 2.5) * jnp.log1p(t_squared / (n - 2))
    is_testable = (counts > 1) & (other_counts > 1)
    return Contrast(*(jnp.where(is_testable, values, 0).max(2) for values in (scores, sizes)))


def contrasts(
    residuals: Statistics, observed: jax.Array, members: jax.Array, p: int, n_features: chex.Numeric
) -> Contrasts:
    """Of p features, for clusters with these (n, H) members."""
    n_clusters = members.shape[1]
    sums, squares = (totals.reshape(n_clusters, p, -1) for totals in residuals.sums(members))
    counts = jnp.broadcast_to(jnp.matmul(members.T, observed, precision="highest"), (n_clusters, p))
    counts *= jnp.arange(p) < n_features
    own = jnp.stack(jnp.broadcast_arrays(sums, squares, counts[..., None]))
    others = own.sum(1, keepdims=True) - own
    rest = _contrast(own, others)

    first = rest.scores.argmax(0)
    is_first = jnp.arange(n_clusters)[:, None] == first
    rivals = jnp.where(is_first, jnp.where(is_first, -1, rest.scores).argmax(0), first)
    without = _contrast(own, others - jnp.take_along_axis(own, rivals[None, ..., None], axis=1))
    without = Contrast(*(jnp.where(without.sizes > 0, *both) for both in zip(without, rest)))
    return Contrasts(rest, rivals, without, counts, math.log(sums.shape[2]), n_features)
