"""What the fit of a one-sample loss returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import chex
import jax
import numpy as np
import pandas as pd

from ctxnet import core
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import SampleOrder, TableLike
from ctxnet.cohort.tables.design import Design
from ctxnet.core.model import Parameters, sample_loss
from ctxnet.fitting.data import encoder_inputs
from ctxnet.fitting.members import Ensemble
from ctxnet.statistics.archetypes import DenseArchetypes, embedding_axes
from ctxnet.statistics.limits import ROWS_AT_ONCE
from ctxnet.statistics.screening import Features

type Context = TableLike | Mapping[str, TableLike]


def views_of(C: Context) -> dict[str, TableLike]:
    """A context's views by name. One table is the view "C"."""
    return dict(C) if isinstance(C, Mapping) else {"C": C}


def named_views(designs: Mapping[str, Design], C: Context) -> dict[str, TableLike]:
    """A context's views, under the names that they had in training."""
    views = views_of(C)
    if len(designs) == len(views) == 1:
        views = dict(zip(designs, views.values()))
    if views.keys() != designs.keys():
        raise InputError(f"C must be a mapping with the views {list(designs)}; got {list(views)}.")
    return views


def read_views(designs: Mapping[str, Design], C: Context) -> dict[str, np.ndarray]:
    """Each view's (n, m) standardised values, in the order of the first view that names its samples."""
    views = named_views(designs, C)
    samples = SampleOrder.of(*views.values())
    return {
        name: design.transform(views[name])[samples.order_of(views[name], "The views of C")]
        for name, design in designs.items()
    }


@saved_as("context_views")
@dataclass(frozen=True, eq=False)
class ContextViews(Record):
    """How a context reaches the encoder.

    Attributes:
        features: what the encoder reads, if the context was screened.
        keeps_views: whether it takes a mapping of the views, and not their columns together.
    """

    designs: dict[str, Design]
    features: Features | None
    keeps_views: bool

    def encoder_inputs(self, views: dict[str, np.ndarray]) -> chex.ArrayTree:
        """From what `read_views` gives."""
        if self.keeps_views:
            return views
        context = np.hstack(list(views.values()))
        return context if self.features is None else encoder_inputs(self.features, context)


@program(n_static=1)
@jax.default_matmul_precision("highest")
def _losses(
    loss: core.SampleModel, archetypes: Parameters, shared: Parameters, weights: jax.Array, x: chex.ArrayTree
) -> jax.Array:
    def of_row(row: tuple[jax.Array, chex.ArrayTree]) -> jax.Array:
        return sample_loss(loss, core.mix(row[0], archetypes), shared, row[1])

    return jax.lax.map(of_row, (weights, x), batch_size=ROWS_AT_ONCE)


@saved_as("fitted_loss")
@dataclass(frozen=True, eq=False)
class FittedLoss(Record):
    """The fitted map from contexts to a loss's parameters."""

    loss: core.SampleModel
    context: ContextViews
    ensemble: Ensemble

    @property
    def columns(self) -> pd.Index:
        """Those of all the context's views."""
        first, *others = (design.columns for design in self.context.designs.values())
        return first.append(others) if others else first

    def weights(self, C: Context) -> np.ndarray:
        """(n, K) weights with which these contexts mix the ensemble's archetypes."""
        return self.ensemble.weights(self.context.encoder_inputs(read_views(self.context.designs, C)))

    def parameters(self, C: Context) -> dict[str, np.ndarray]:
        """Each mixed parameter, with the samples first."""
        weights, archetypes = self.weights(C), self.ensemble.archetypes
        size = sum(stack[0].size for stack in archetypes.values())
        check_memory(8 * len(weights) * size, f"The parameters of {len(weights):,} samples", "Pass fewer rows.")
        return {name: np.tensordot(weights, stack, 1) for name, stack in archetypes.items()}

    def embedding_axes(self, without: str | None = "intercepts") -> np.ndarray:
        """(K, d) axes that turn mixing weights into points, whose distances are those between parameters."""
        archetypes = self.ensemble.archetypes
        kept = [stack for name, stack in archetypes.items() if name != without] or list(archetypes.values())
        return embedding_axes(DenseArchetypes(np.hstack([stack.reshape(len(stack), -1) for stack in kept])))

    def losses(self, C: Context, x: chex.ArrayTree) -> np.ndarray:
        """(n,) losses of the rows of x."""
        ensemble = self.ensemble
        return np.asarray(_losses(self.loss, ensemble.archetypes, ensemble.shared, self.weights(C), x))


@dataclass(frozen=True, eq=False)
class ComposedRecord(Record):
    """The record of a model that is built on a fitted loss."""

    parameters: FittedLoss

    @property
    def ensemble(self) -> Ensemble:
        return self.parameters.ensemble

    def with_ensemble(self, ensemble: Ensemble) -> Self:
        """The record of some members only."""
        return replace(self, parameters=replace(self.parameters, ensemble=ensemble))
