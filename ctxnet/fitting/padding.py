"""Zeros that give candidates, and cohorts of nearby shapes, one compiled program. They change no fit.

A column of zeros has no effect. Nor has an archetype of zeros whose weight is zero: neither gets a gradient.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from ctxnet import core
from ctxnet.cohort.jobs.programs import bucket, with_spare_rows
from ctxnet.fitting.candidates import Candidate
from ctxnet.fitting.members import Member

_FEWEST_COLUMNS = 16
_FEWEST_ARCHETYPES = 8
# With no more parameters or archetypes, spare ones cost less than compiling a program for each kind of mixing.
_FEW_PARAMETERS = 1024
_SHARED_ROOM = 12
_NO_WEIGHT = -1e4  # as a logit


class Mixing(NamedTuple):
    """What `AnyMixing` takes for its penalties."""

    penalties: core.Penalties
    convex: chex.Numeric


class _Given(nn.Module):
    def __call__(self, weights: jax.Array) -> jax.Array:
        return weights


@dataclass(frozen=True)
class AnyMixing:
    """The `Objective` of a model, with whether it is convex as a traced number."""

    model: core.Contextualized

    def init(self, key: jax.Array, samples: core.Samples) -> core.Params:
        return self.model.init(key, samples)

    def losses(self, params: core.Params, samples: core.Samples, mixing: Mixing) -> jax.Array:
        encoded = self.model.weights(params, samples.context)
        weights = jnp.where(mixing.convex, jax.nn.softmax(encoded), encoded)
        return replace(self.model, encoder=_Given()).losses(
            params, samples._replace(context=weights), mixing.penalties
        )

    def penalty(self, params: core.Params, mixing: Mixing) -> chex.Numeric:
        return self.model.penalty(params, mixing.penalties)


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.pad(array, [(0, wanted - size) for wanted, size in zip(shape, array.shape)])


def _widened(table: Any) -> np.ndarray:
    return _padded(table, (len(table), bucket(table.shape[1], _FEWEST_COLUMNS)))


@dataclass(frozen=True)
class Padding:
    """Of a problem's samples and models. Rows are always added.

    Attributes:
        widths: the true ones of the context and the side context, if columns and archetypes are added too.
        is_shared: whether all candidates with archetypes share one program.
    """

    widths: tuple[int, int] | None = None
    is_shared: bool = False

    @classmethod
    def for_linear_encoder(
        cls, loss: core.SampleModel, samples: core.Samples, counts: list[int] | None
    ) -> Padding:
        """`counts` are the archetypes of candidates that are otherwise alike in shape."""
        context, x, side = samples
        widths = np.shape(context)[1], 0 if side is None else side.shape[1]
        shapes = loss.shapes(jax.tree.map(lambda rows: rows[0], x))
        is_small = sum(map(math.prod, shapes.values())) <= _FEW_PARAMETERS
        return cls(widths, is_small and counts is not None and max(counts) <= _SHARED_ROOM)

    def samples(self, samples: core.Samples) -> core.Samples:
        context, x, side = samples
        if self.widths:
            context, side = jax.tree.map(_widened, (context, side))
        return with_spare_rows(core.Samples(context, x, side))

    def room(self, candidate: Candidate) -> int:
        """How many archetypes it trains with."""
        count = candidate.n_archetypes
        if not (count and self.widths):
            return count
        if self.is_shared:
            return _SHARED_ROOM
        return count if candidate.convex else bucket(count, _FEWEST_ARCHETYPES)

    def objective(self, model: core.Contextualized, penalties: core.Penalties) -> tuple[core.Objective, Any]:
        """What is trained for a model, and its penalties."""
        if not self.is_shared or model.encoder is None:
            return model, penalties
        return AnyMixing(replace(model, convex=False)), Mixing(penalties, np.bool(model.convex))

    def first_state(self, state: core.TrainState, candidate: Candidate) -> core.TrainState:
        """With the random numbers that a model without padding would have drawn, and zeros beyond them."""
        if not (self.widths and candidate.n_archetypes):
            return state
        params: Any = state.params
        width, count = self.widths[0], candidate.n_archetypes
        layer = params.encoder["params"]["Dense_0"]
        drawn = layer["kernel"].ravel()[: width * count].reshape(width, count)
        kernel = _padded(drawn * math.sqrt(len(layer["kernel"]) / width), layer["kernel"].shape)
        bias = layer["bias"].copy()
        bias[count:] = _NO_WEIGHT if candidate.convex else 0
        params = params._replace(
            encoder={"params": {"Dense_0": {"bias": bias, "kernel": kernel}}},
            archetypes=jax.tree.map(lambda stack: _padded(stack[:count], stack.shape), params.archetypes),
        )
        return state._replace(params=params, kept_params=params)

    def cropped(self, member: Member, count: int) -> Member:
        """With its true columns, and so many archetypes."""
        if not self.widths:
            return member
        (width, n_side), params = self.widths, member.params
        params = params._replace(side_slopes=jax.tree.map(lambda rows: rows[:n_side], params.side_slopes))
        if not count:
            return Member(member.model, params)
        layer = params.encoder["params"]["Dense_0"]
        layer = {"bias": layer["bias"][:count], "kernel": layer["kernel"][:width, :count]}
        archetypes = jax.tree.map(lambda stack: stack[:count], params.archetypes)
        params = params._replace(encoder={"params": {"Dense_0": layer}}, archetypes=archetypes)
        return Member(replace(member.model, encoder=core.LinearEncoder(count)), params)
