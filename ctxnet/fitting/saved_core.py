"""What model files call the core's classes and functions. The core itself knows nothing of files."""

from inspect import isfunction

import optax

from ctxnet import core
from ctxnet.cohort.storage.records import saved_as
from ctxnet.core import family, networks

_NAMES = {
    "additive_encoder": core.AdditiveEncoder,
    "contextualized": core.Contextualized,
    "joint_loss": core.JointLoss,
    "count_network_model": core.CountNetworkModel,
    "linear_encoder": core.LinearEncoder,
    "loss": core.Loss,
    "mlp_encoder": core.MLPEncoder,
    "network_class": core.NetworkClass,
    "network_model": core.NetworkModel,
    "params": core.Params,
    "scaled_network_model": core.ScaledNetworkModel,
    "subspace_model": core.SubspaceModel,
    "acyclic": family.acyclic,
    "correlation_loss": core.correlation_loss,
    "cross_errors": family.cross_errors,
    "cycles": family.cycles,
    "deviances": family.deviances,
    "linear_predictor": family.linear_predictor,
    "markov_loss": core.markov_loss,
    "neighborhood_loss": core.neighborhood_loss,
    "squared_errors": family.squared_errors,
    "structural_errors": family.structural_errors,
    "symmetric_without_diagonal": networks.symmetric_without_diagonal,
    "without_diagonal": networks.without_diagonal,
}
_OPTIMIZERS = {f"optax.{name}": function for name, function in vars(optax).items() if isfunction(function)}

for name, value in (_NAMES | _OPTIMIZERS).items():
    saved_as(name)(value)
