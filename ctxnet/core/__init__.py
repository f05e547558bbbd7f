"""The pure core: arrays, pytrees and keys in and out, ready for `jit`, `vmap` and `grad`."""

from ctxnet.core import family
from ctxnet.core.composition import Gappy, JointLoss, Loss
from ctxnet.core.counts import CountNetworkModel, Counts, count_correlation_loss, count_markov_loss
from ctxnet.core.encoders import AdditiveEncoder, LinearEncoder, MLPEncoder
from ctxnet.core.family import cox_loss
from ctxnet.core.mixing import MixedMatrix, mix, mixing_weights
from ctxnet.core.model import Contextualized, Params, SampleModel, Samples
from ctxnet.core.networks import (
    CORRELATION,
    MARKOV,
    NEIGHBORHOOD,
    NetworkClass,
    NetworkModel,
    ScaledNetworkModel,
    SubspaceModel,
    correlation_loss,
    markov_loss,
    neighborhood_loss,
)
from ctxnet.core.penalties import Penalties, Shrinkage
from ctxnet.core.training import (
    Objective,
    Rows,
    Settings,
    Split,
    Trainer,
    TrainState,
    fit,
    init,
    run,
    run_ensemble,
)

__all__ = [
    "CORRELATION",
    "MARKOV",
    "NEIGHBORHOOD",
    "AdditiveEncoder",
    "Contextualized",
    "CountNetworkModel",
    "Counts",
    "Gappy",
    "JointLoss",
    "LinearEncoder",
    "Loss",
    "MLPEncoder",
    "MixedMatrix",
    "NetworkClass",
    "NetworkModel",
    "Objective",
    "Params",
    "Penalties",
    "Rows",
    "SampleModel",
    "Samples",
    "ScaledNetworkModel",
    "Settings",
    "Shrinkage",
    "Split",
    "SubspaceModel",
    "TrainState",
    "Trainer",
    "correlation_loss",
    "count_correlation_loss",
    "count_markov_loss",
    "cox_loss",
    "family",
    "fit",
    "init",
    "markov_loss",
    "mix",
    "mixing_weights",
    "neighborhood_loss",
    "run",
    "run_ensemble",
]
