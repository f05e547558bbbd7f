"""A trained ensemble as one linear model: the members' archetypes side by side."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from ctxnet.core import Contextualized, Params, SampleModel
from ctxnet.core.model import stack_on_base, with_origin
from ctxnet.estimators.search import Trained


@dataclass(frozen=True)
class Member:
    """One trained model. Its origin has been added to `params.base`."""

    model: Contextualized
    params: Params

    @classmethod
    def of(cls, trained: Trained) -> "Member":
        """Keep what prediction needs of a finished fit."""
        model, params = trained.job.trainer.objective, trained.state.kept_params
        base = with_origin(params.base, trained.job.settings.penalties.origin)
        return cls(cast(Contextualized, model), params._replace(base=base))


@partial(jax.jit, static_argnums=0)
def _weights(model: Contextualized, encoder: dict, context: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return model.weights(Params(encoder, {}, {}, {}, {}), context)


@partial(jax.jit, static_argnums=0)
def _constrained_stack(sample_model: SampleModel, base: dict, archetypes: dict) -> dict:
    return jax.vmap(sample_model.constrain)(stack_on_base(base, archetypes) if base else archetypes)


def joint_weights(members: list[Member], context: Any) -> np.ndarray:
    """(n, K) weights that mix `joint_archetypes` into the members' average. A base comes first."""
    own = [
        np.asarray(_weights(member.model, member.params.encoder, context)) / len(members)
        for member in members
        if member.params.archetypes
    ]
    return np.hstack(
        [np.ones((len(jax.tree.leaves(context)[0]), int(bool(members[0].params.base))), np.float32), *own]
    )


def joint_archetypes(members: list[Member]) -> dict[str, np.ndarray]:
    """Each parameter's (K, ...) archetypes: the average base, if any, then those of every member."""
    base = jax.tree.map(lambda *bases: np.mean(bases, axis=0), *(member.params.base for member in members))
    own = [member.params.archetypes for member in members if member.params.archetypes] or [{}]
    archetypes = jax.tree.map(lambda *stacks: np.concatenate(stacks), *own)
    return jax.device_get(_constrained_stack(members[0].model.sample_model, base, archetypes))


def mean_side(members: list[Member], name: str, side_context: np.ndarray) -> np.ndarray:
    """The members' average of a side parameter, for each sample."""
    slopes = np.mean([member.params.side_slopes[name] for member in members], axis=0)
    return side_context @ slopes + np.mean([member.params.side_intercepts[name] for member in members], axis=0)
