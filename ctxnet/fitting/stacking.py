"""Which candidates an ensemble is made of: those whose average does best on the validation rows.

Sparse and dense candidates err in different ways, so their average is often far better than either.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ctxnet import core
from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.core.model import Parameters, sample_loss
from ctxnet.fitting.members import Member

_MOST_ROWS = 5000  # of a fold, which tell candidates apart wherever that matters
_ROWS_AT_ONCE = 16  # each has a whole network for every average


class Trial(NamedTuple):
    """The candidates as trained without one fold; and that fold's (n,) weights and its samples, padded."""

    candidates: list[Member]
    samples: core.Samples
    weights: np.ndarray

    @classmethod
    def of(cls, candidates: list[Member], samples: core.Samples, rows: core.Rows) -> Trial:
        """For these validation rows of all samples."""
        weighted = np.flatnonzero(rows.weights)
        some = weighted[spaced_rows(len(weighted), _MOST_ROWS)]
        numbers = np.resize(np.asarray(rows.numbers)[some], min(len(rows.numbers), _MOST_ROWS))
        return cls(candidates, jax.tree.map(lambda table: table[numbers], samples), np.asarray(rows.weights)[some])

    def losses(self, shares: np.ndarray) -> np.ndarray:
        """(m,) total losses of the averages in which the k candidates have these (m, k) shares."""
        models = tuple(candidate.model for candidate in self.candidates)
        params = [candidate.params for candidate in self.candidates]
        losses = _losses_of_averages(models, params, self.samples, shares.astype(np.float32))
        return self.weights.astype(float) @ np.asarray(losses)[: len(self.weights)]


def _parameters(
    model: core.Contextualized, params: core.Params, sample: core.Samples
) -> tuple[Parameters, Parameters]:
    """One sample's mixed parameters, and its side parameters."""
    mixed, side = params.base, params.side_intercepts
    if params.archetypes:
        (weights,) = model.weights(params, jax.tree.map(lambda row: row[None], sample.context))
        mixed = jax.tree.map(jnp.add, mixed, core.mix(weights, params.archetypes))
    if sample.side_context is not None:
        side = jax.tree.map(jnp.add, side, core.mix(sample.side_context, params.side_slopes))
    return mixed, side


@program(n_static=1)
def _losses_of_averages(
    models: tuple[core.Contextualized, ...], params: list[core.Params], samples: core.Samples, shares: jax.Array
) -> jax.Array:
    """(n, m) each sample's loss under each average of the models' parameters."""

    def of_sample(sample: core.Samples) -> jax.Array:
        each = [_parameters(model, own, sample) for model, own in zip(models, params)]
        mixed, side = core.mix(shares, jax.tree.map(lambda *arrays: jnp.stack(arrays), *each))
        return jax.vmap(partial(sample_loss, models[0].sample_model, x=sample.x))(mixed, side)

    return jax.lax.map(of_sample, samples, batch_size=_ROWS_AT_ONCE)


def choose_members(
    total_losses: Callable[[np.ndarray], np.ndarray], n_candidates: int, n_members: int
) -> np.ndarray:
    """(n_members,) candidates, each the one that does most for the average of those before it.

    This is Caruana's ensemble selection, in which a candidate can be chosen again. `total_losses` is as
    `Trial.losses`.
    """
    chosen: list[int] = []
    for size in range(1, n_members + 1):
        shares = (np.bincount(chosen, minlength=n_candidates) + np.eye(n_candidates)) / size
        chosen.append(int(np.argmin(np.nan_to_num(total_losses(shares), nan=np.inf))))
    return np.array(chosen)
