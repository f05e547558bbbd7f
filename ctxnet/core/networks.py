"""The network classes, their one-sample losses, and the sample models that estimators train with them.

The losses are those of Ellington et al. 2025, Materials and Methods. `network[i, j]` is gene i's coefficient
for predicting gene j. Use `jax.vmap` for a batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp

from ctxnet.core.mixing import MixedMatrix
from ctxnet.core.model import Parameters, SampleModel, Shapes
from ctxnet.core.tempering import tempered_squares, tempering_weights

Matrix = jax.Array | MixedMatrix
NetworkLoss = Callable[[Matrix, jax.Array | None, jax.Array, chex.Numeric | None], jax.Array]


def without_diagonal(matrix: jax.Array) -> jax.Array:
    """Zero the diagonal of a (p, p) matrix, so that no gene predicts itself."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)


def symmetric_without_diagonal(matrix: jax.Array) -> jax.Array:
    """Project a (p, p) matrix onto Markov networks. The paper's gamma is half of `matrix`."""
    return without_diagonal(matrix + matrix.T) / 2


def projected(network: Matrix, constrain: Callable[[jax.Array], jax.Array]) -> Matrix:
    return network.project(constrain) if isinstance(network, MixedMatrix) else constrain(network)


def dense(matrix: Matrix) -> jax.Array:
    return matrix.dense() if isinstance(matrix, MixedMatrix) else matrix


def lasso(coefficients: Matrix, l1: chex.Numeric | None) -> chex.Numeric:
    return 0.0 if l1 is None else l1 * jnp.sum(jnp.abs(dense(coefficients)))


def _joint_loss(
    coefficients: Matrix, intercepts: jax.Array | None, x: jax.Array, l1: chex.Numeric | None
) -> jax.Array:
    errors = x - x @ coefficients
    if intercepts is not None:
        chex.assert_equal_shape([intercepts, x])
        errors -= intercepts
    return jnp.sum(errors**2) + lasso(coefficients, l1)


def neighborhood_loss(
    network: Matrix, intercepts: jax.Array | None, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_NN, a lasso regression of each gene on the others: `|x - x B - mu|**2 + l1 * sum(|B|)`.

    Args:
        network: (p, p), or a `MixedMatrix`. B is this without its diagonal.
        intercepts: (p,) mu, or `None` for centred x.
        x: (p,) one sample's expression.
        l1: the paper's lambda. With `None` the penalty is never computed.

    Returns:
        The scalar loss.
    """
    return _joint_loss(projected(network, without_diagonal), intercepts, x, l1)


def markov_loss(
    network: Matrix, intercepts: jax.Array | None, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_MN: `|x - x B - mu|**2 + l1 * sum(|B|)` for a symmetric B.

    Args:
        network: (p, p), or a `MixedMatrix`. B is its symmetric part, without the diagonal.
        intercepts: (p,) mu, or `None` for centred x.
        x: (p,) one sample's expression.
        l1: the paper's lambda. With `None` the penalty is never computed.

    Returns:
        The scalar loss.

    Examples:
        >>> float(markov_loss(jnp.full((2, 2), 0.5), jnp.zeros(2), jnp.array([1.0, 2.0])))
        2.25
    """
    return _joint_loss(projected(network, symmetric_without_diagonal), intercepts, x, l1)


def correlation_loss(
    network: Matrix, intercepts: jax.Array | None, x: jax.Array, l1: chex.Numeric | None = None
) -> jax.Array:
    """The paper's l_CN, a regression for each pair: `sum_{i != j} (x_j - B_ij x_i - mu_ij)**2 + l1 * sum(|B|)`.

    Args:
        network: (p, p), or a `MixedMatrix`. B is this without its diagonal.
        intercepts: (p, p) mu, or `None` for centred x.
        x: (p,) one sample's expression.
        l1: the paper's lambda. With `None` the penalty is never computed.

    Returns:
        The scalar loss.
    """
    p = len(x)
    coefficients = projected(network, without_diagonal)
    if intercepts is None and isinstance(coefficients, MixedMatrix):
        # With the square multiplied out, no sample needs a (p, p) array.
        squares = (p - 1) * (x @ x) + x**2 @ coefficients.row_squares() - 2 * (x @ coefficients) @ x
        return squares + lasso(coefficients, l1)
    errors = x[None, :] - dense(coefficients) * x[:, None]
    if intercepts is not None:
        chex.assert_shape(intercepts, (p, p))
        errors -= intercepts
    return jnp.sum(without_diagonal(errors) ** 2) + lasso(coefficients, l1)


@dataclass(frozen=True)
class NetworkClass:
    """One kind of network. Estimators, baselines and pictures need to know nothing else of it.

    Attributes:
        name: what the command line and the reports call it.
        constrain: a linear projection of (p, p) matrices onto the networks of this class.
        pairwise: whether each gene is predicted from one other at a time, so that edges are correlations; or from
            all at once, so that they are partial correlations.
        loss: the loss of one sample, with the arguments of `markov_loss`. By default that of the regressions,
            pairwise or not, whose coefficients are `constrain(network)`.
        symmetric: whether the identity minus a network is a precision matrix, which gives a likelihood.
            Default false.
        unrestricted: whether any Gaussian has a network of this class that its loss would choose. Only then
            may many genes be fitted at low rank, which knows neither `constrain` nor `loss`. Default false.
    """

    name: str
    constrain: Callable[[jax.Array], jax.Array]
    pairwise: bool
    loss: NetworkLoss | None = None
    symmetric: bool = False
    unrestricted: bool = False

    def _sample_loss(
        self, network: Matrix, intercepts: jax.Array | None, x: jax.Array, l1: chex.Numeric | None
    ) -> jax.Array:
        if self.loss is not None:
            return self.loss(network, intercepts, x, l1)
        regressions = correlation_loss if self.pairwise else neighborhood_loss
        return regressions(projected(network, self.constrain), intercepts, x, l1)


NEIGHBORHOOD = NetworkClass(
    "neighborhood", without_diagonal, pairwise=False, loss=neighborhood_loss, unrestricted=True
)
MARKOV = NetworkClass(
    "markov", symmetric_without_diagonal, pairwise=False, loss=markov_loss, symmetric=True, unrestricted=True
)
CORRELATION = NetworkClass(
    "correlation", without_diagonal, pairwise=True, loss=correlation_loss, unrestricted=True
)


@dataclass(frozen=True)
class NetworkModel(SampleModel):
    """The published `SampleModel`: a (p, p) "network" under the loss of its class.

    Attributes:
        network_class: such as `MARKOV`.
        intercepts: whether "intercepts" are mixed beside the network. Default true. Without them x must
            be centred.
    """

    network_class: NetworkClass
    intercepts: bool = True

    @property
    def factored(self) -> bool:
        return not self.network_class.pairwise

    def shapes(self, x: jax.Array) -> Shapes:
        p = len(x)
        intercepts = (p, p) if self.network_class.pairwise else (p,)
        return {"network": (p, p), "intercepts": intercepts} if self.intercepts else {"network": (p, p)}

    def side_shapes(self, x: jax.Array) -> Shapes:
        return {}

    def constrain(self, parameters: Parameters) -> Parameters:
        return parameters | {"network": self.network_class.constrain(parameters["network"])}

    def loss(self, parameters: Parameters, x: jax.Array, l1: chex.Numeric | None) -> jax.Array:
        intercepts = dense(parameters["intercepts"]) if self.intercepts else None
        return self.network_class._sample_loss(parameters["network"], intercepts, x, l1)


@dataclass(frozen=True)
class ScaledNetworkModel(SampleModel):
    """The default `SampleModel`: a (p, p) "network" among `z = x * exp(log_scales)`, for centred x.

    The loss is a Gaussian pseudo-deviance, `tempered(loss of the class at z) - 2 * sum(log_scales)`, in which
    outlying samples count for less. The (p,) "log_scales" follow the side context, so that a change of
    variance is not taken for rewiring.

    Attributes:
        network_class: such as `MARKOV`.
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
        p = len(x)
        network = parameters["network"]
        log_scales = parameters["log_scales"]
        network_loss = self.network_class._sample_loss
        z = x * jnp.exp(log_scales)
        lasso_and_jacobian = lasso(projected(network, self.network_class.constrain), l1) - 2 * jnp.sum(log_scales)
        if not self.network_class.pairwise:
            return tempered_squares(network_loss(network, None, z, None), p) + lasso_and_jacobian
        # Scales answer to each gene's own variance alone, since the pairs would bias them.
        fixed = jax.lax.stop_gradient(z * jnp.sqrt(tempering_weights(z @ z, p)))
        over_empty_network = network_loss(network, None, fixed, None) - (p - 1) * (fixed @ fixed)
        return tempered_squares(z @ z, p) + over_empty_network + lasso_and_jacobian


@dataclass(frozen=True)
class SubspaceModel(SampleModel):
    """A `SampleModel` of r whitened components, whose precision or covariance is `I + N` for a "network" N.

    Both losses are quadratic in the symmetric (r, r) N, and need no determinant. That of the precision is
    Hyvarinen's score matching, `|x + x N|**2 - 2 trace(N)`. That of the covariance is least squares,
    `|x x' - I - N|**2` less a constant.

    Attributes:
        covariance: whether `I + N` is the covariance, and not the precision.
    """

    covariance: bool
    factored: ClassVar[bool] = True

    def shapes(self, x: jax.Array) -> Shapes:
        return {"network": (len(x), len(x))}

    def side_shapes(self, x: jax.Array) -> Shapes:
        return {}

    def constrain(self, parameters: Parameters) -> Parameters:
        return {"network": _symmetric(parameters["network"])}

    def loss(self, parameters: Parameters, x: jax.Array, l1: chex.Numeric | None) -> jax.Array:
        network = parameters["network"].project(_symmetric)
        moved = x @ network
        if self.covariance:
            return jnp.sum(network.row_squares()) + 2 * (network.trace() - moved @ x) + lasso(network, l1)
        return jnp.sum((x + moved) ** 2) - 2 * network.trace() + lasso(network, l1)


def _symmetric(matrix: jax.Array) -> jax.Array:
    return (matrix + matrix.T) / 2
