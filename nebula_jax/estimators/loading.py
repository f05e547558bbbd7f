"""What a saved Nebula model may be built from."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

from ctxnet.cohort.design import Design
from ctxnet.cohort.saving import load_model
from nebula_jax import core
from nebula_jax.core import gibbs, vb
from nebula_jax.core.families.conjugate import ConjugatePosterior
from nebula_jax.core.families.factor import FactorPosterior
from nebula_jax.core.families.factor_updates import Globals, Locals
from nebula_jax.core.sticks import Sticks
from nebula_jax.estimators.graph import PARTS, Graph, Memberships
from nebula_jax.estimators.modalities import Modality
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.estimators.prediction import Snapshot

_TYPES = (
    *(getattr(core, name) for name in core.__all__ if isinstance(getattr(core, name), type)),
    *(ConjugatePosterior, FactorPosterior, Globals, Locals, Sticks, vb.State, gibbs.Sites),
    *(Design, Graph, *PARTS, Memberships, Modality, Nebula, Snapshot),
)


def load(path: str | PathLike, types: Iterable[Any] = ()) -> Nebula:
    """The estimator that `save` wrote. `types` are any likelihood families of your own that it uses."""
    return load_model(path, "nebula_jax", (*_TYPES, *types))
