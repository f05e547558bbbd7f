"""The fit of a user's own loss, with confidence intervals for its parameters."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ctxnet import core
from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.storage.records import saved_as
from ctxnet.cohort.tables.columns import Columns
from ctxnet.core.model import Parameters, sample_loss
from ctxnet.fitting.loss_records import ComposedRecord, Context, FittedLoss
from ctxnet.fitting.losses import LossData
from ctxnet.fitting.members import Ensemble
from ctxnet.statistics.intervals import Intervals, main_axes
from ctxnet.statistics.limits import ROWS_AT_ONCE, ROWS_FOR_AVERAGE

# The Hessian has the square of this many entries, and its inverse costs the cube.
MOST_PARAMETERS_WITH_INTERVALS = 3000
_DIRECTIONS_AT_ONCE = 8  # of the Hessian, which bounds memory
_FLAT_CURVATURE = 1e-5  # of the largest; less is float32's rounding


@saved_as("fitted_model")
@dataclass(frozen=True, eq=False)
class FittedModel(ComposedRecord):
    """A user's fitted loss, how each of its tables is read, and the intervals of its mixed parameters."""

    tables: dict[str, Columns]
    intervals: Intervals | None

    def with_ensemble(self, ensemble: Ensemble) -> Self:
        """The record of some members only. The intervals were those of all."""
        return replace(super().with_ensemble(ensemble), intervals=None)

    def limits(self, C: Context, level: float) -> list[dict[str, np.ndarray]]:
        """The lower and the upper confidence limits of each mixed parameter, with the samples first."""
        assert self.intervals is not None
        estimates, structure = jax.tree.flatten(self.parameters.parameters(C))
        flat = np.hstack([values.reshape(len(values), -1) for values in estimates])
        ends = np.cumsum([values[0].size for values in estimates])[:-1]

        def by_name(limits: np.ndarray) -> dict[str, np.ndarray]:
            parts = zip(np.split(limits, ends, axis=1), estimates)
            return jax.tree.unflatten(structure, [part.reshape(values.shape) for part, values in parts])

        return list(map(by_name, self.intervals.limits(self.parameters.weights(C), flat, level)))


@program(n_static=1)
@jax.default_matmul_precision("highest")
def _derivatives(
    loss: core.SampleModel,
    archetypes: Parameters,
    shared: Parameters,
    weights: jax.Array,
    x: chex.ArrayTree,
    sample_weights: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Each row's (n, d) gradient and the weighted mean (d, d) Hessian: mixed, then shared parameters."""
    flat, unravel = ravel_pytree((core.mix(weights[0], archetypes), shared))

    def shifted_loss(shift: jax.Array, row: tuple[jax.Array, chex.ArrayTree]) -> jax.Array:
        mixed, side = jax.tree.map(jnp.add, (core.mix(row[0], archetypes), shared), unravel(shift))
        return sample_loss(loss, mixed, side, row[1])

    def mean_loss(shift: jax.Array) -> jax.Array:
        some = slice(None, None, 1 + (len(weights) - 1) // ROWS_FOR_AVERAGE)
        losses = jax.vmap(shifted_loss, (None, 0))(shift, jax.tree.map(lambda rows: rows[some], (weights, x)))
        return jnp.average(losses, weights=sample_weights[some])

    zero = jnp.zeros_like(flat)
    gradients = jax.lax.map(partial(jax.grad(shifted_loss), zero), (weights, x), batch_size=ROWS_AT_ONCE)
    _, hessian_times = jax.vjp(jax.grad(mean_loss), zero)
    (hessian,) = jax.lax.map(hessian_times, jnp.eye(len(flat), dtype=flat.dtype), batch_size=_DIRECTIONS_AT_ONCE)
    return gradients, hessian


def loss_intervals(fit: FittedLoss, data: LossData) -> Intervals | None:
    """Intervals from each training row's influence, which is `-inverse(Hessian) @ gradient`.

    The inverse leaves out the directions in which the loss is flat, as the ridge of the fit does.
    """
    archetypes, shared = fit.ensemble.archetypes, fit.ensemble.shared
    n_mixed = sum(stack[0].size for stack in archetypes.values())
    if n_mixed + sum(map(np.size, shared.values())) > MOST_PARAMETERS_WITH_INTERVALS:
        return None
    rows, sampling = data.cohort.judged, data.cohort.judged_sampling
    sample_weights = sampling.weights.astype(np.float32)
    views, x = jax.tree.map(lambda table: table[rows], (data.views, data.x))
    weights = fit.ensemble.weights(fit.context.encoder_inputs({name: views[name] for name in data.views}))
    try:
        gradients, hessian = jax.device_get(_derivatives(fit.loss, archetypes, shared, weights, x, sample_weights))
    except NotImplementedError, ValueError:  # a hand-written gradient need not have a derivative of its own
        return None
    if not (np.isfinite(hessian).all() and np.isfinite(gradients).all()):
        return None
    curvatures, directions = np.linalg.eigh(hessian.astype(float))
    curved = curvatures > _FLAT_CURVATURE * np.abs(curvatures).max()
    inverse = (directions[:, curved] / curvatures[curved]) @ directions[:n_mixed, curved].T
    influences = -gradients @ inverse.astype(np.float32)
    axes = main_axes(weights, fit.embedding_axes(without=None), sample_weights)
    intervals = Intervals.fit(axes, weights, influences.__getitem__, sampling)
    is_flat = np.square(directions[:n_mixed, curved]).sum(axis=1) < _FLAT_CURVATURE
    is_used = gradients[:, :n_mixed].any(axis=0)
    return replace(intervals, errors=np.where(is_flat & is_used, np.inf, intervals.errors))
