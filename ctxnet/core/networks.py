"""The network classes, and the sample models made from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp

from ctxnet.core import losses
from ctxnet.core.mixing import MixedMatrix
from ctxnet.core.model import Parameters, SampleModel, Shapes

_ORDINARY_EXCESS = 14.0


@dataclass(frozen=True)
class NetworkClass:
    """How one kind of network is constrained and scored.

    Attributes:
        constrain: projects a (p, p) matrix onto the networks of this class.
        pairwise: whether each gene is predicted from one other at a time, or from all at once.
    """

    name: str
    constrain: Callable[[jax.Array], jax.Array]
    pairwise: bool


NEIGHBORHOOD = NetworkClass("neighborhood", losses.without_diagonal, pairwise=False)
MARKOV = NetworkClass("markov", losses.symmetric_without_diagonal, pairwise=False)
CORRELATION = NetworkClass("correlation", losses.without_diagonal, pairwise=True)
NETWORK_CLASSES = {network.name: network for network in (NEIGHBORHOOD, MARKOV, CORRELATION)}


@dataclass(frozen=True)
class NetworkModel(SampleModel):
    """A `SampleModel` with a (p, p) "network" and the published sum of squares.

    Attributes:
        intercepts: whether "intercepts" are mixed beside the network. Without them x must be centred.
    """

    network_class: NetworkClass
    intercepts: bool = True

    @property
    def factored(self) -> bool:
        return not self.network_class.pairwise

    def _error_shape(self, x: jax.Array) -> tuple[int, ...]:
        return (len(x), len(x)) if self.network_class.pairwise else (len(x),)

    def shapes(self, x: jax.Array) -> Shapes:
        intercepts = {"intercepts": self._error_shape(x)} if self.intercepts else {}
        return {"network": (len(x), len(x)), **intercepts}

    def side_shapes(self, x: jax.Array) -> Shapes:
        return {}

    def constrain(self, parameters: Parameters) -> Parameters:
        return parameters | {"network": self.network_class.constrain(parameters["network"])}

    def loss(self, parameters: Parameters, x: jax.Array, l1: chex.Numeric | None) -> jax.Array:
        network, intercepts = parameters["network"], parameters.get("intercepts")
        if self.network_class.pairwise:
            errors = losses.pairwise_errors(network, 0 * network if intercepts is None else intercepts, x)
            return losses.penalized_squares(errors, network, l1)
        errors = x - x @ network - (0 if intercepts is None else intercepts.dense())
        return jnp.sum(errors**2) + _lasso(network, l1)


def _tempered(squares: jax.Array, p: int) -> tuple[jax.Array, jax.Array]:
    """A sum of p squares that grows only logarithmically once it is wild, and its slope: the sample's weight.

    Tempering ordinary samples too, as a Student-t would, biases the strong edges of small networks.
    """
    limit = p + _ORDINARY_EXCESS
    excess = jnp.maximum(squares / limit, 1)
    return jnp.minimum(squares, limit) + limit * jnp.log(excess), 1 / excess


def _lasso(network: MixedMatrix, l1: chex.Numeric | None) -> chex.Numeric:
    return 0.0 if l1 is None else l1 * jnp.sum(jnp.abs(network.dense()))


@dataclass(frozen=True)
class ScaledNetworkModel(SampleModel):
    """A `SampleModel` with a (p, p) "network" among `x * exp(log_scales)`, for centred x.

    The (p,) "log_scales" follow the side context, so that a change of variance is not taken for
    rewiring. The loss is a Gaussian pseudo-deviance in which wild samples count for less.
    """

    network_class: NetworkClass
    factored: ClassVar[bool] = True

    def shapes(self, x: jax.Array) -> Shapes:
        return {"network": (len(x), len(x))}

    def side_shapes(self, x: jax.Array) -> Shapes:
        return {"log_scales": x.shape}

    def constrain(self, parameters: Parameters) -> Parameters:
        return {"network": self.network_class.constrain(parameters["network"])}

    def loss(self, parameters: Parameters, x: jax.Array, l1: chex.Numeric | None) -> jax.Array:
        network, log_scales, p = parameters["network"], parameters["log_scales"], len(x)
        z = x * jnp.exp(log_scales)
        rest = _lasso(network, l1) - 2 * jnp.sum(log_scales)
        if not self.network_class.pairwise:
            return _tempered(jnp.sum((z - z @ network) ** 2), p)[0] + rest
        # Scales answer to the marginal spreads alone; the pairs would bias them.
        deviance, weight = _tempered(z @ z, p)
        z = jax.lax.stop_gradient(z * jnp.sqrt(weight))
        return deviance + z**2 @ network.row_squares() - 2 * (z @ network) @ z + rest


@dataclass(frozen=True)
class SubspaceModel(SampleModel):
    """A `SampleModel` of r whitened components, whose precision or covariance is `I + network`.

    Both losses are quadratic in the symmetric (r, r) network and need no determinant: Hyvarinen's
    score matching for the precision, least squares for the covariance.
    """

    covariance: bool
    factored: ClassVar[bool] = True

    def shapes(self, x: jax.Array) -> Shapes:
        return {"network": (len(x), len(x))}

    def side_shapes(self, x: jax.Array) -> Shapes:
        return {}

    def constrain(self, parameters: Parameters) -> Parameters:
        return {"network": (parameters["network"] + parameters["network"].T) / 2}

    def loss(self, parameters: Parameters, x: jax.Array, l1: chex.Numeric | None) -> jax.Array:
        network = parameters["network"]
        moved = x @ network
        if self.covariance:
            return jnp.sum(network.row_squares()) + 2 * (network.trace() - moved @ x) + _lasso(network, l1)
        return jnp.sum((x + moved) ** 2) - 2 * network.trace() + _lasso(network, l1)
