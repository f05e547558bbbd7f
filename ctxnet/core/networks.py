"""The network classes, and the sample models made from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp

from ctxnet.core import losses
from ctxnet.core.mixing import MixedMatrix
from ctxnet.core.model import Parameters, Shapes

_TAIL_DEGREES = 10.0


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
class NetworkModel:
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
            errors = losses.pairwise_errors(network, intercepts if self.intercepts else 0 * network, x)
            return losses.penalized_squares(errors, network, l1)
        errors = x - x @ network - (0 if intercepts is None else intercepts.dense())
        return jnp.sum(errors**2) + _lasso(network, l1)


def _student_deviance(distance: jax.Array, p: int) -> tuple[jax.Array, jax.Array]:
    """Minus twice a Student-t log-density at a squared distance, and its slope: the sample's weight."""
    weight = (_TAIL_DEGREES + p) / (_TAIL_DEGREES + distance)
    return (_TAIL_DEGREES + p) * jnp.log1p(distance / _TAIL_DEGREES), jax.lax.stop_gradient(weight)


def _lasso(network: MixedMatrix, l1: chex.Numeric | None) -> chex.Numeric:
    return 0.0 if l1 is None else l1 * jnp.sum(jnp.abs(network.dense()))


@dataclass(frozen=True)
class ScaledNetworkModel:
    """A `SampleModel` with a (p, p) "network" among `x * exp(log_scales)`, for centred x.

    The (p,) "log_scales" follow the side context, so that a change of variance is not taken for
    rewiring. The loss is a Student-t pseudo-deviance.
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
            # Weights that depend on anything but the Mahalanobis distance would bias strong edges.
            errors = z - z @ network
            distance = jnp.maximum(errors @ z, 0)
            deviance, weight = _student_deviance(distance, p)
            return deviance + weight * (errors @ errors - distance) + rest
        # Scales answer to the marginal spreads alone; the pairs would bias them.
        deviance, _ = _student_deviance(z @ z, p)
        # That distance needs an inverse here, so only samples that no Gaussian would give are tempered.
        z = jax.lax.stop_gradient(z * jax.lax.rsqrt(jnp.maximum(z @ z / (_TAIL_DEGREES + 2 * p), 1)))
        return deviance + z**2 @ network.row_squares() - 2 * (z @ network) @ z + rest


@dataclass(frozen=True)
class SubspaceModel:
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
