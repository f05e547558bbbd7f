"""What a saved ctxnet model may be built from."""

from collections.abc import Iterable
from inspect import isfunction
from os import PathLike
from typing import Any

import optax

from ctxnet import core
from ctxnet.cohort.columns import Columns
from ctxnet.cohort.design import Design
from ctxnet.cohort.saving import load_model
from ctxnet.cohort.subtypes import Subtypes
from ctxnet.core import losses
from ctxnet.estimators.baselines import ClusterNetworks, CohortNetworks, PopulationNetworks
from ctxnet.estimators.composed import ContextualizedModel
from ctxnet.estimators.contextualized import ESTIMATORS
from ctxnet.estimators.members import Member
from ctxnet.estimators.metagenes import Metagenes
from ctxnet.estimators.other_networks import ContextualizedBayesianNetworks, ContextualizedCrossCorrelation
from ctxnet.estimators.prediction import ContextualizedClassifier, ContextualizedRegressor
from ctxnet.estimators.preparation import Preparation
from ctxnet.estimators.problem import Subspace
from ctxnet.statistics.archetypes import DenseArchetypes, LowRankArchetypes
from ctxnet.statistics.basis import Basis
from ctxnet.statistics.familiarity import Familiarity
from ctxnet.statistics.influence import EdgeIntervals
from ctxnet.statistics.moments import Surface
from ctxnet.statistics.screening import Features

_TYPES = (
    *filter(isfunction, vars(optax).values()),
    *(getattr(core, name) for name in core.__all__ if isinstance(getattr(core, name), type)),
    *filter(isfunction, vars(core.family).values()),
    *ESTIMATORS.values(),
    *(ContextualizedModel, ContextualizedRegressor, ContextualizedClassifier),
    *(ContextualizedBayesianNetworks, ContextualizedCrossCorrelation, Columns),
    *(ClusterNetworks, CohortNetworks, PopulationNetworks, Metagenes, Preparation, Subtypes),
    *(Basis, DenseArchetypes, Design, EdgeIntervals, Familiarity, Features, LowRankArchetypes, Member),
    *(Subspace, Surface, losses.without_diagonal, losses.symmetric_without_diagonal),
)


def load(path: str | PathLike, types: Iterable[Any] = ()) -> Any:
    """The estimator that `save` wrote. `types` are any classes and functions of your own that it uses."""
    return load_model(path, "ctxnet", (*_TYPES, *types))
