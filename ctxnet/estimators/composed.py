"""An estimator for any one-sample loss."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ctxnet import core
from ctxnet.cohort.checks import check_between, check_choice, check_memory, random_generator
from ctxnet.cohort.columns import Columns
from ctxnet.cohort.design import Design, as_frame
from ctxnet.cohort.progress import progress_bar
from ctxnet.cohort.saving import Saveable
from ctxnet.cohort.tables import labelled, row_order, sample_names
from ctxnet.estimators.ensemble import Workshop, check_converged
from ctxnet.estimators.inputs import training_rows, weighted_mean
from ctxnet.estimators.members import Member, joint_archetypes, joint_weights
from ctxnet.estimators.problem import encoder_inputs
from ctxnet.estimators.search import Plan, fit_ensemble, history
from ctxnet.estimators.settings import ENCODERS, TrainingSettings
from ctxnet.statistics.archetypes import DenseArchetypes, embedding_axes
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.screening import screen

_STEPS = 600
_RIDGES = (0.02, 0.15, 0.5)
_SCORES_SCREENED = 1000
_WAVES = 6


@dataclass(frozen=True)
class Candidate:
    """No archetypes is one model for everyone. A `ridge` of one shrinks away all that pure noise produces."""

    n_archetypes: int = 0
    ridge: float = 0.0


@partial(jax.jit, static_argnums=0)
def _scores(model: core.SampleModel, mixed: dict, shared: dict, x: Any) -> jax.Array:
    """Each sample's gradient at the pooled parameters. Where it depends on context, so should they."""

    def score(x: Any) -> jax.Array:
        flat = ravel_pytree(jax.grad(lambda mixed: model.loss(mixed | shared, x, None))(mixed))[0]
        return flat[:: -(-len(flat) // _SCORES_SCREENED)]

    return jax.lax.map(score, x, batch_size=256)


@partial(jax.jit, static_argnums=0)
def _losses(model: core.SampleModel, archetypes: dict, shared: dict, weights: jax.Array, x: Any) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(
            lambda row: model.loss(core.mix(row[0], archetypes) | shared, row[1], None),
            (weights, x),
            batch_size=256,
        )


def with_gaps(values: np.ndarray, fill: Any = 0) -> core.Gappy:
    """The core's form of a table with NaN."""
    observed: Any = ~np.isnan(values)
    return core.Gappy(np.where(observed, values, fill).astype(np.float32), observed)  # type: ignore[arg-type]


def _views(C: Any) -> dict[str, Any]:
    return dict(C) if isinstance(C, Mapping) else {"C": C}


def samples_of(C: Any, *tables: Any) -> tuple[pd.Index | None, int]:
    """The samples' names, from the first of C's views and `tables` that has any, and their number."""
    views = list(_views(C).values())
    names = (own for own in map(sample_names, (*views, *tables)) if own is not None)
    return next(names, None), np.shape(views[0])[0]


@dataclass(kw_only=True, eq=False, repr=False)
class ComposedEstimator(TrainingSettings, Saveable, BaseEstimator):
    """Parameters for every sample: a shared base, plus archetypes mixed by an encoder of the context.

    `C` is a table, or a mapping of names to several views, which an encoder of your own receives as a mapping.

    Args:
        encoder: "auto" is linear in the lines, curves and products of context that score tests pick.
        mixing: "unconstrained" or "convex".
        ridge: on archetypes and encoder, in units of sampling noise. "auto" chooses it on validation rows,
            and may shrink to one model for everyone.
        max_epochs, patience: by default about 600 steps on all rows, while the learning rate decays to zero.

    `TrainingSettings` describes the other arguments.

    Attributes:
        archetypes_, shared_: by name, the mixed parameters' (K, ...) archetypes and the shared parameters.
        search_, history_: each candidate's validation loss, and every member's losses by epoch.
    """

    mixing: str = "unconstrained"
    ridge: float | str = "auto"

    def _designed(self, C: Any) -> dict[str, np.ndarray]:
        (samples, n), views = samples_of(C), _views(C)
        if len(self.designs_) == len(views) == 1:
            views = dict(zip(self.designs_, views.values()))
        if views.keys() != self.designs_.keys():
            raise ValueError(f"C must be a mapping with the views {list(self.designs_)}; got {list(views)}.")
        return {
            name: design.transform(views[name])[row_order(*samples_of(views[name]), samples, n, "The views of C")]
            for name, design in self.designs_.items()
        }

    def _encoder_inputs(self, views: dict[str, np.ndarray]) -> Any:
        if callable(self.encoder) and list(views) != ["C"]:
            return views
        context = np.hstack(list(views.values()))
        return context if self.features_ is None else encoder_inputs(self.features_, context)

    def _plan(self, loss: core.SampleModel, cohort: Cohort, samples: core.Samples, bar: Any, rng: Any) -> Plan:
        encoder = self.encoder if callable(self.encoder) else ENCODERS.get(self.encoder, core.LinearEncoder)
        epochs = self._epochs(len(cohort.groups), _STEPS)
        shapes, stops = loss.shapes(jax.tree.map(lambda rows: rows[0], samples.x)), self.patience is not None
        size = sum(np.prod(shape, dtype=int) for shape in shapes.values())
        check_memory(
            4 * size * (6 * max(self.batch_size, 256) + 200 * self.n_bootstraps),
            "This model",
            "Use fewer columns.",
        )
        noise = np.sqrt(size) + np.sqrt(sum(view.shape[1] for view in jax.tree.leaves(samples.context)))

        def trainer(candidate: Candidate) -> core.Trainer:
            mixer = encoder(candidate.n_archetypes) if candidate.n_archetypes else None
            model = core.Contextualized(loss, mixer, self.mixing == "convex", has_base=True)
            return core.Trainer(model, self.batch_size, epochs, self.optimizer, stops, cosine_decay=not stops)

        def penalties(candidate: Candidate, rows: np.ndarray, n: float) -> core.Penalties:
            ridge = candidate.ridge * noise / np.sqrt(n)
            # A deep encoder has far more weights than a linear one, and would die under the same ridge.
            own = ridge if encoder is core.LinearEncoder else ridge / 30
            return core.Penalties(self.l1 or None, core.Shrinkage(ridge), core.Shrinkage(0.1 / n), own)

        settings = core.Settings(None, self.learning_rate, self.patience or 0)
        workshop = Workshop.of(self, samples, bar)
        return Plan(cohort, workshop, trainer, penalties, settings, False, self.validation_fraction, rng)

    def _train(self, plan: Plan, tried: list[Candidate], n_bootstraps: int) -> None:
        plan = replace(plan, searches=len(tried) > 1)
        trained, self.search_ = fit_ensemble(plan, tried, n_bootstraps, validated=self.patience is not None)
        for member in trained:
            check_converged(member.state)
        self.members_, self.history_ = [Member.of(member) for member in trained], history(trained)
        self.archetypes_ = joint_archetypes(self.members_)
        shared = (member.params.side_intercepts for member in self.members_)
        self.shared_ = jax.tree.map(lambda *values: np.mean(values, axis=0), *shared)

    def _fit(
        self,
        C: Any,
        x: Any,
        loss: core.SampleModel,
        samples: Any,
        measured: np.ndarray,
        sample_weight: Any,
        groups: Any,
    ) -> Self:
        """Fit `loss` to the rows of the pytree x that are `measured`."""
        self._check_training(["auto", *ENCODERS])
        check_choice("mixing", self.mixing, ["unconstrained", "convex"])
        check_between("ridge", 0 if self.ridge == "auto" else self.ridge, closed=True)
        used, weights, numbers = training_rows(samples, measured, sample_weight, groups)
        self.designs_ = {
            name: Design.fit(as_frame(view, name), name, isinstance(view, pd.DataFrame))
            for name, view in _views(C).items()
        }
        views, x = jax.tree.map(lambda rows: rows[used], (self._designed(C), x))
        views = {name: views[name] for name in self.designs_}  # JAX sorts a mapping's keys
        cohort, rng = (
            Cohort(np.hstack(list(views.values())), weights, numbers),
            random_generator(self.random_state),
        )
        self.features_, self.loss_, most = None, loss, 16
        with progress_bar(None, type(self).__name__, "fit", self.progress) as bar:
            if self.encoder == "auto":
                self._train(
                    self._plan(loss, cohort, core.Samples(cohort.context[:, :0], x), bar, rng), [Candidate()], 1
                )
                pooled, rows = {name: stack[0] for name, stack in self.archetypes_.items()}, cohort.independent
                scores = np.asarray(_scores(loss, pooled, self.shared_, jax.tree.map(lambda own: own[rows], x)))
                self.features_ = screen(cohort.basis, cohort.context[rows], scores, _WAVES, rounds=3)
                most = min(most + 8, len(self.features_.terms), scores.shape[1] + (self.mixing == "convex"))
            count = most and (self.n_archetypes or most + (self.mixing == "convex"))
            tried = [
                Candidate(count, float(ridge)) for ridge in (_RIDGES if self.ridge == "auto" else [self.ridge])
            ]
            tried += [Candidate(count, 1e3)] if self.ridge == "auto" else []
            plan = self._plan(loss, cohort, core.Samples(self._encoder_inputs(views), x), bar, rng)
            self._train(plan, tried if count else [Candidate()], self.n_bootstraps)
        return self

    def mixing_weights(self, C: Any) -> Any:
        """(n, K) weights with which each sample mixes `archetypes_`."""
        check_is_fitted(self, "members_")
        return labelled(
            joint_weights(self.members_, self._encoder_inputs(self._designed(C))), next(iter(_views(C).values()))
        )

    def predict_parameters(self, C: Any) -> dict[str, np.ndarray]:
        """Each mixed parameter of the ensemble-averaged model, with samples first, as the loss sees it."""
        weights = np.asarray(self.mixing_weights(C))
        size = sum(stack[0].size for stack in self.archetypes_.values())
        check_memory(8 * len(weights) * size, f"The parameters of {len(weights):,} samples", "Pass fewer rows.")
        return {name: np.tensordot(weights, stack, 1) for name, stack in self.archetypes_.items()}

    def transform(self, C: Any) -> Any:
        """(n, d) points whose distances are those between samples' parameters, leaving out "intercepts"."""
        weights = self.mixing_weights(C)
        stacks = [
            stack.reshape(len(stack), -1) for name, stack in self.archetypes_.items() if name != "intercepts"
        ]
        return weights @ embedding_axes(DenseArchetypes(np.hstack(stacks)))

    def members(self) -> list[Self]:
        """Each bootstrap, or each of the averaged fits, as a fitted estimator of its own."""
        check_is_fitted(self, "members_")
        singles = [copy(self) for _ in self.members_]
        for single, member in zip(singles, self.members_):
            single.members_, single.archetypes_ = [member], joint_archetypes([member])
            single.shared_ = member.params.side_intercepts
        return singles


@dataclass(kw_only=True, eq=False, repr=False)
class ContextualizedModel(ComposedEstimator):
    """Contextualizes a `core.Loss` of your own. `ComposedEstimator` describes the other arguments.

    `X` is a table, or a mapping of names to the tables that the loss reads. Values reach the loss as they
    are, so put them on a scale near one. A gap reaches it as its column's training mean.
    """

    loss: core.SampleModel = field(kw_only=False)

    def _tables(self, C: Any, X: Any) -> Any:
        given = X if isinstance(X, Mapping) else {"X": X}
        if not self.columns_.keys() <= given.keys():
            raise ValueError(f"X must be a mapping with the tables {list(self.columns_)}; got {list(given)}.")
        tables = {
            name: with_gaps(own.read(given[name], *samples_of(C, *given.values())), own.means)
            for name, own in self.columns_.items()
        }
        return tables if isinstance(X, Mapping) else tables["X"]

    def fit(self, C: Any, X: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to (n, m) contexts, with weights and groups as for the network estimators."""
        self.columns_ = {
            name: Columns.fit(table, name) for name, table in (X if isinstance(X, Mapping) else {"X": X}).items()
        }
        x = self._tables(C, X)
        measured = np.any(
            [table.observed.any(1) for table in (x.values() if isinstance(x, dict) else [x])], axis=0
        )
        return self._fit(C, x, self.loss, samples_of(C, *_views(X).values())[0], measured, sample_weight, groups)

    def measure_losses(self, C: Any, X: Any) -> Any:
        """(n,) losses under the ensemble-averaged parameters."""
        weights = self.mixing_weights(C)
        losses = _losses(self.loss_, self.archetypes_, self.shared_, np.asarray(weights), self._tables(C, X))
        return labelled(np.asarray(losses), weights, "loss")

    def score(self, C: Any, X: Any, sample_weight: Any = None) -> float:
        """Minus the mean loss: higher is better."""
        return -weighted_mean(self.measure_losses(C, X), sample_weight)
