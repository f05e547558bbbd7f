"""A trained ensemble as one linear model: the members' archetypes side by side."""

from dataclasses import dataclass

import chex
import jax
import numpy as np
import pandas as pd

from ctxnet import core
from ctxnet.cohort.jobs.programs import program, with_spare_rows
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.core.model import Parameters, stack_on_base, with_origin


@saved_as("member")
@dataclass(frozen=True, eq=False)
class Member(Record):
    """One trained model. Its origin has been added to `params.base`."""

    model: core.Contextualized
    params: core.Params

    @classmethod
    def of(cls, model: core.Contextualized, origin: Parameters | None, params: core.Params) -> Member:
        """Keep what prediction needs of a finished fit."""
        return cls(model, params._replace(base=with_origin(params.base, origin)))


@program(n_static=1)
def _weights(model: core.Contextualized, encoder: chex.ArrayTree, context: chex.ArrayTree) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return model.weights(core.Params(encoder, {}, {}, {}, {}), context)


@program(n_static=1)
def _constrained_stack(sample_model: core.SampleModel, base: Parameters, archetypes: Parameters) -> Parameters:
    return jax.vmap(sample_model.constrain)(stack_on_base(base, archetypes) if base else archetypes)


def _mean(trees: list[Parameters]) -> Parameters:
    return jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *trees)


@saved_as("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble(Record):
    """Trained members, whose average is `weights(context)` times `archetypes`.

    Attributes:
        archetypes: each parameter's (K, ...) stack: the average base, if there is one, then every member's own.
        history: every member's losses by epoch.
        search: each candidate's validation loss and number of members, if there was a search.
    """

    members: list[Member]
    archetypes: dict[str, np.ndarray]
    history: pd.DataFrame
    search: pd.DataFrame | None

    @classmethod
    def of(cls, members: list[Member], history: pd.DataFrame, search: pd.DataFrame | None) -> Ensemble:
        """Stack the members' archetypes."""
        base = _mean([member.params.base for member in members])
        stacks = [member.params.archetypes for member in members if member.params.archetypes] or [{}]
        archetypes = jax.tree.map(lambda *arrays: np.concatenate(arrays), *stacks)
        constrained = _constrained_stack(members[0].model.sample_model, base, archetypes)
        return cls(members, jax.device_get(constrained), history, search)

    def singles(self) -> list[Ensemble]:
        """Each member as an ensemble of its own."""
        return [Ensemble.of([member], self.history, self.search) for member in self.members]

    @property
    def varies(self) -> bool:
        """Whether any member depends on the context."""
        return any(member.params.archetypes for member in self.members)

    @property
    def shared(self) -> Parameters:
        """The average side parameters, where the side context is zero."""
        return _mean([member.params.side_intercepts for member in self.members])

    def side(self, name: str, side_context: np.ndarray) -> np.ndarray:
        """The average of one side parameter, for each row of an (n, s) side context."""
        slopes = _mean([member.params.side_slopes for member in self.members])[name]
        return side_context @ slopes + self.shared[name]

    def weights(self, context: chex.ArrayTree) -> np.ndarray:
        """(n, K) weights that mix `archetypes` into the members' average, from the encoders' inputs."""
        n = len(jax.tree.leaves(context)[0])
        of_base = np.ones((n, 1 if self.members[0].params.base else 0), np.float32)
        padded = with_spare_rows(context)
        of_members = [
            np.asarray(_weights(member.model, member.params.encoder, padded))[:n] / len(self.members)
            for member in self.members
            if member.params.archetypes
        ]
        return np.hstack([of_base, *of_members])
