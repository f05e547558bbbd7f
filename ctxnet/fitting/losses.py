"""The fit of any one-sample loss: screen the context against its gradients, then train an ensemble."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import chex
import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from ctxnet import core
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.tables.design import Design
from ctxnet.core.model import Parameters, sample_loss
from ctxnet.fitting.candidates import Candidate, loss_candidates, loss_units
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.fitting.data import at_width, encoder_inputs
from ctxnet.fitting.ensemble import Problem, Recipe, fit_ensemble
from ctxnet.fitting.loss_records import ContextViews, FittedLoss
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.limits import ROWS_AT_ONCE
from ctxnet.statistics.screening import Features


@dataclass(frozen=True)
class LossSettings:
    """The user's settings for the model. `ComposedEstimator` describes them.

    Attributes:
        keeps_views: whether the encoder takes a mapping of the context's views, and not their columns together.
    """

    convex: bool
    ridge: float | str
    screen_context: bool
    keeps_views: bool


class LossData(NamedTuple):
    """The training rows: how each view of the context was read, its (n, m) values, and the loss's pytree x."""

    designs: dict[str, Design]
    views: dict[str, np.ndarray]
    cohort: Cohort
    x: chex.ArrayTree


def fit_loss(
    loss: core.SampleModel,
    data: LossData,
    settings: LossSettings,
    recipe: Recipe,
    rng: np.random.Generator,
    execution: Execution,
) -> FittedLoss:
    """Stages 3 to 5 of docs/networks-model.md, with each sample's gradient as its influence."""
    shapes = loss.shapes(jax.tree.map(lambda rows: rows[0], data.x))
    n_parameters = sum(map(math.prod, shapes.values()))
    n_copies = 6 * max(recipe.batch_size, ROWS_AT_ONCE) + 200 * recipe.n_bootstraps
    execution.check_memory(4 * n_parameters * n_copies, "This model", "Use fewer columns.")

    def pose(context: chex.ArrayTree, candidates: list[Candidate]) -> Problem:
        n_features = sum(view.shape[1] for view in jax.tree.leaves(context))
        units = loss_units(n_parameters, n_features, linear_encoder=recipe.encoder is core.LinearEncoder)
        searches = len(candidates) > 1
        samples = core.Samples(context, data.x)
        return Problem(loss, samples, candidates, searches, units, CONSTANTS.loss_steps, CONSTANTS.loss_members)

    features, most_useful = None, CONSTANTS.unscreened_archetypes
    if settings.screen_context:
        without_context = pose(data.cohort.context[:, :0], loss_candidates(0, settings.convex, settings.ridge))
        pooled = fit_ensemble(without_context, data.cohort, replace(recipe, n_bootstraps=1), rng, execution)
        base = {name: stack[0] for name, stack in pooled.archetypes.items()}
        # Where a sample's gradient at the pooled fit depends on context, so should its parameter.
        judged = jax.tree.map(lambda table: table[data.cohort.judged], data.x)
        gradients = np.asarray(_gradients(loss, base, pooled.shared, judged))
        features, n_screened = _screen(data.cohort, gradients), gradients.shape[1]
        most_useful = min(CONSTANTS.most_loss_archetypes, len(features.terms), n_screened + settings.convex)

    context = ContextViews(data.designs, features, settings.keeps_views)
    candidates = loss_candidates(_n_archetypes(most_useful, settings, recipe), settings.convex, settings.ridge)
    problem = pose(context.encoder_inputs(data.views), candidates)
    if features is not None and (width := len(features.terms)):

        def from_rows(rows: np.ndarray) -> Problem:
            own = _screen(data.cohort.only(rows), gradients)
            return pose(at_width(encoder_inputs, own, data.cohort.context, width), candidates)

        problem = problem._replace(from_rows=from_rows)
    ensemble = fit_ensemble(problem, data.cohort, recipe, rng, execution)
    return FittedLoss(loss, context, ensemble)


def _n_archetypes(most_useful: int, settings: LossSettings, recipe: Recipe) -> int:
    if most_useful == 0:
        return 0
    if recipe.n_archetypes is not None:
        return recipe.n_archetypes
    return most_useful + 1 if settings.convex else most_useful  # weights that sum to one lose a dimension


@program(n_static=1)
def _gradients(loss: core.SampleModel, mixed: Parameters, shared: Parameters, x: chex.ArrayTree) -> jax.Array:
    def gradient(row: chex.ArrayTree) -> jax.Array:
        flat, _ = ravel_pytree(jax.grad(lambda mixed: sample_loss(loss, mixed, shared, row))(mixed))
        return flat[:: math.ceil(len(flat) / CONSTANTS.most_screened_parameters)]

    return jax.lax.map(gradient, x, batch_size=ROWS_AT_ONCE)


def _screen(cohort: Cohort, gradients: np.ndarray) -> Features:
    return cohort.screen(gradients, CONSTANTS.loss_curves, CONSTANTS.loss_rounds)
