"""Networks of the expression behind counts.

A count is Poisson about `mean * (1 + sqrt(dispersion) * v)`, where the mean holds the cell's depth and the
gene's level, and v is its standardised expression. Poisson noise adds to the squares of counts, but not to
the products of two genes'. So these losses read only such products, and depth and level make no edges.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp

from ctxnet.core.mixing import MixedMatrix
from ctxnet.core.model import Parameters, SampleModel, Shapes
from ctxnet.core.networks import Matrix, NetworkClass, dense, lasso, projected, symmetric_without_diagonal

_LARGEST_SCORE = 8.0  # a rarer count is a cell of another kind
_LEAST_RELIABILITY = 0.2  # below this a gene is mostly noise, and its partial correlations fade


class Counts(NamedTuple):
    """One cell's counts, or with a further first axis those of many.

    Attributes:
        values: (p,) the counts.
        means: (p,) their expectations in this cell. Zero leaves a gene out.
        dispersions: (p,) the squared coefficients of variation of the expression behind them.
    """

    values: jax.Array
    means: jax.Array
    dispersions: jax.Array

    @property
    def reliabilities(self) -> jax.Array:
        """(p,) the shares of the counts' variances that are not Poisson noise."""
        return self.dispersions * self.means / (1 + self.dispersions * self.means)

    @property
    def scores(self) -> jax.Array:
        """(p,) the best linear estimates of v, whose expectations are `reliabilities * v`."""
        scores = self.dispersions**0.5 * (self.values - self.means) / (1 + self.dispersions * self.means)
        return scores.clip(max=_LARGEST_SCORE)


def count_correlation_loss(network: Matrix, counts: Counts, l1: chex.Numeric | None = None) -> jax.Array:
    """Weighted least squares of `v_i * v_j` on the correlations R, less a constant.

    With reliabilities r and scores s, that is `sum_{i != j} r_i r_j R_ij**2 - 2 R_ij s_i s_j + l1 * sum(|R|)`.

    Args:
        network: (p, p), or a `MixedMatrix`. R is its symmetric part, without the diagonal.
        counts: one cell's.
        l1: the strength of a lasso. With `None` it is never computed.

    Returns:
        The scalar loss.

    Examples:
        >>> counts = Counts(jnp.array([3.0, 5.0]), means=jnp.ones(2), dispersions=jnp.ones(2))
        >>> float(count_correlation_loss(jnp.full((2, 2), 0.5), counts))
        -3.875
    """
    correlations = dense(projected(network, symmetric_without_diagonal))
    scores, reliabilities = counts.scores, counts.reliabilities
    terms = correlations * (jnp.outer(reliabilities, reliabilities) * correlations - 2 * jnp.outer(scores, scores))
    return terms.sum() + lasso(correlations, l1)


def count_markov_loss(
    network: Matrix, log_scales: jax.Array, counts: Counts, ridge: chex.Numeric, l1: chex.Numeric | None = None
) -> jax.Array:
    """The pseudo-deviance `|z - z B|**2 - 2 * sum(log_scales)` of `z = v * exp(log_scales)`, without its noise.

    It is weighted by the square of the cell's mean reliability. Without its noise a sample covariance need not be
    positive, and then the loss has no minimum. So the correlations R are taken as `(R + ridge * I) / (1 + ridge)`.

    Args:
        network: (p, p), or a `MixedMatrix`. B is its symmetric part, without the diagonal.
        log_scales: (p,) minus the logs of the standard deviations of v, given the other genes.
        counts: one cell's.
        ridge: about `2 * sqrt(p / n) / reliability` for n cells in a context.
        l1: the strength of a lasso. With `None` it is never computed.

    Returns:
        The scalar loss.
    """
    edges = projected(network, symmetric_without_diagonal)
    edges = edges if isinstance(edges, MixedMatrix) else MixedMatrix.of(edges)
    scales = jnp.exp(log_scales)
    z = scales * counts.scores / jnp.maximum(counts.reliabilities, _LEAST_RELIABILITY) / (1 + ridge) ** 0.5
    noise = (z**2 - scales**2) @ (1 + edges.row_squares())
    deviance = jnp.sum((z - z @ edges) ** 2) - noise - 2 * jnp.sum(log_scales)
    return jnp.mean(counts.reliabilities) ** 2 * deviance + lasso(edges, l1)


@dataclass(frozen=True)
class CountNetworkModel(SampleModel):
    """The `SampleModel` of a (p, p) "network" behind counts. Its x is `Counts`, a weight and any ridge.

    Attributes:
        network_class: its `pairwise` picks `count_correlation_loss`, or else `count_markov_loss`.
    """

    network_class: NetworkClass
    factored: ClassVar[bool] = True

    def shapes(self, x: tuple[Counts, jax.Array, jax.Array]) -> Shapes:
        return {"network": x[0].values.shape * 2}

    def side_shapes(self, x: tuple[Counts, jax.Array, jax.Array]) -> Shapes:
        return {} if self.network_class.pairwise else {"log_scales": x[0].values.shape}

    def constrain(self, parameters: Parameters) -> Parameters:
        return {"network": symmetric_without_diagonal(self.network_class.constrain(parameters["network"]))}

    def loss(
        self, parameters: Parameters, x: tuple[Counts, jax.Array, jax.Array], l1: chex.Numeric | None
    ) -> jax.Array:
        counts, weight, ridge = x
        network = projected(parameters["network"], self.network_class.constrain)
        if self.network_class.pairwise:
            return weight * count_correlation_loss(network, counts, l1)
        return weight * count_markov_loss(network, parameters["log_scales"], counts, ridge, l1)
