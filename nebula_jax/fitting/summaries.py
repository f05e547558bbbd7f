"""From the end of a VB run, or from Gibbs chains, to the clusters that a user sees."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from ctxnet.cohort.errors import DivergenceError
from ctxnet.cohort.jobs.devices import pad_rows
from nebula_jax.core import Ising, vb
from nebula_jax.fitting import markers
from nebula_jax.fitting.calibration import Calibration, with_best
from nebula_jax.fitting.chains import Posterior
from nebula_jax.fitting.differences import differences
from nebula_jax.fitting.embedding import Embedding
from nebula_jax.fitting.levels import Ladder
from nebula_jax.fitting.novelty import Misfits, Novelty
from nebula_jax.fitting.prediction import assess, log_joints_of_levels, mean_over_snapshots
from nebula_jax.fitting.problem import Problem
from nebula_jax.fitting.records import (
    Assurance,
    ByModality,
    FittedClusters,
    InputLayout,
    Level,
    SampledFit,
    VariationalFit,
)
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.statistics import draws

LARGEST_R_HAT = 1.05


@dataclass(frozen=True)
class Summarizer:
    """Labels what one data set's fits find. `ising` is its markers' prior, and `deciding` names modalities."""

    layout: InputLayout
    samples: pd.Index | None
    ising: Ising
    deciding: list[str]
    embedding: Embedding | None
    ladder: Ladder | None

    def _by_modality(self, values: np.ndarray) -> ByModality:
        """(K, P) values as a table of features by clusters for each modality."""
        owners = self.layout.features.modalities
        return {
            modality.name: pd.DataFrame(values[:, owners == number].T, modality.features)
            for number, modality in enumerate(self.layout.modalities)
        }

    def _flatteries(self, members: np.ndarray) -> np.ndarray:
        """(M, H) for `differences`. A modality that had no say in the clusters is not flattered by them."""
        flatteries = np.ones((len(self.layout.modalities), members.shape[1]))
        for own, modality in zip(flatteries, self.layout.modalities):
            if self.embedding is not None and modality.name in self.deciding:
                own[:] = self.embedding.views[modality.name].flattery(members)
        return flatteries

    def _markers(
        self,
        problem: Problem,
        state: vb.State,
        labels: np.ndarray,
        responsibilities: np.ndarray,
        selection: np.ndarray,
    ) -> dict[str, Any]:
        """The record's fields that describe the K clusters. `selection` is the model's own (K, P)."""
        k = responsibilities.shape[1]
        n_rows, room = len(problem.data[0].baseline), state.responsibilities.shape[1]
        dtype = state.responsibilities.dtype
        # At the width of the state, so that every level runs the same program.
        weights = np.pad(responsibilities, ((0, 0), (0, room - k))).astype(dtype)
        effects = [
            markers.effects(family, data, weights)[:k] for family, data in zip(problem.families, problem.data)
        ]
        q_values = None
        if problem.residuals is not None:
            members = pad_rows(np.eye(room, dtype=dtype)[labels], n_rows)
            observed = tuple(data.observed for data in problem.data)
            flatteries = self._flatteries(members[: problem.n]).astype(dtype)
            # Any cut of one Gaussian differs in all features that vary along it, and there that is the null.
            widest = flatteries if self.ladder is None or self.ladder.has_groups else flatteries * np.inf
            selection, q_values = differences(
                problem.residuals, observed, members, flatteries, widest, self.ising, problem.padding
            )
        return {
            "selection_probs": self._by_modality(selection),
            "effects": self._by_modality(np.hstack(effects)[:, problem.padding.positions]),
            "q_values": None if q_values is None else self._by_modality(q_values),
        }

    def variational(self, problem: Problem, state: vb.State) -> FittedClusters:
        """The occupied clusters of a finished run."""
        state = jax.device_get(vb.compact(problem.padding.cropped(jax.device_get(state))))
        elbo_trace = problem.baseline + np.asarray(state.elbos, float)[: int(state.iteration)]
        if not (np.isfinite(elbo_trace[-1]) and np.isfinite(float(state.change))):
            raise DivergenceError(
                f"The fit diverged in iteration {len(elbo_trace)}. Check the families' settings, and rescale "
                'very large values or pass dtype="float64".'
            )
        over_all_clusters = np.asarray(state.responsibilities)[: problem.n]
        sizes = np.bincount(over_all_clusters.argmax(1))
        occupied = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        over_occupied = over_all_clusters[:, occupied]
        responsibilities = over_occupied / over_occupied.sum(1, keepdims=True)
        labels = over_occupied.argmax(1)
        return FittedClusters(
            layout=self.layout,
            variational=VariationalFit(state, jax.device_get(problem.prior), occupied, elbo_trace),
            sampled=None,
            samples=self.samples,
            labels=labels,
            responsibilities=responsibilities,
            converged=bool(vb.converged(state, problem.settings)),
            **self._markers(problem, state, labels, responsibilities, np.hstack(state.selection)[occupied]),
        )

    def assured(self, problem: Problem, state: vb.State, levels: list[int] | None) -> FittedClusters:
        """The clusters of a run from one of the ladder's levels, with calibrated probabilities.

        `levels` are those that the resamples chose, if the level was chosen too.
        """
        fitted = self.variational(problem, state)
        log_joint, misfits = assess(state, problem.data, fitted.variational.clusters, learned=True)
        novelty = [
            Novelty.fit(Misfits(scores[: problem.n], counts[: problem.n]), fitted.labels)
            if modality.name in self.deciding
            else None
            for modality, (scores, counts) in zip(self.layout.modalities, misfits)
        ]
        return self._calibrated(fitted, log_joint[: problem.n], novelty, levels)

    def sampled(
        self, fitted: FittedClusters, problem: Problem, posterior: Posterior, levels: list[int] | None
    ) -> FittedClusters:
        """The clusters of the chains' point partition, in the place of those of their VB start."""
        table = posterior.table(problem.baseline)
        if not np.isfinite(table["log_likelihood"]).all():
            raise DivergenceError('A chain diverged. Rescale very large values, or pass dtype="float64".')
        quantities = table.select_dtypes(exclude=bool).items()
        diagnostics = pd.DataFrame(
            {name: draws.diagnose(column.unstack().to_numpy()) for name, column in quantities}
        ).T
        assignments = posterior.draws["assignments"]
        responsibilities = draws.memberships(np.concatenate(assignments), posterior.labels)
        fitted = replace(
            fitted,
            sampled=SampledFit(table, assignments, diagnostics, posterior.snapshots, posterior.sites() or None),
            labels=posterior.labels,
            responsibilities=responsibilities,
            converged=bool((diagnostics["r_hat"] < LARGEST_R_HAT).all()),
            **self._markers(
                problem, fitted.variational.state, posterior.labels, responsibilities, posterior.selection
            ),
        )
        if fitted.assurance is None:
            return fitted
        log_joint = mean_over_snapshots(posterior.snapshots, fitted.variational.state.families, problem.data)
        calibrated = self._calibrated(fitted, log_joint[: problem.n], fitted.assurance.novelty, levels)
        # The resamples know nothing of what added nodes say about a sample.
        return (
            replace(calibrated, responsibilities=responsibilities) if "nodes_log_density" in table else calibrated
        )

    def _calibrated(
        self,
        fitted: FittedClusters,
        log_joint: np.ndarray,
        novelty: list[Novelty | None],
        levels: list[int] | None,
    ) -> FittedClusters:
        """With the resamples' probabilities. The samples that they leave out get theirs by the calibration."""
        assert self.ladder is not None
        rows = self.ladder.resamples.rows
        memberships, recovery = self.ladder.resamples.verdict(fitted.labels, levels)
        memberships = with_best(memberships, fitted.labels[rows])
        calibration = Calibration.fit(log_joint[rows], memberships, self.ladder.embedding.shrinkage)
        probs = calibration.of_learned(log_joint)
        probs[rows] = memberships
        return replace(
            fitted,
            responsibilities=with_best(probs, fitted.labels).astype(fitted.dtype),
            assurance=Assurance(calibration, novelty, recovery),
        )


def _extended[Fit: (FittedClusters, Level)](fit: Fit, log_joint: np.ndarray) -> Fit:
    """With these samples' clusters, in order of their sizes."""
    assert fit.assurance is not None
    responsibilities = fit.assurance.calibration.of_new(log_joint).astype(fit.responsibilities.dtype)
    sizes = np.bincount(responsibilities.argmax(1), minlength=responsibilities.shape[1])
    order = np.argsort(-sizes, kind="stable")
    responsibilities = responsibilities[:, order]

    def reordered(tables: ByModality) -> ByModality:
        return {name: table[order].set_axis(table.columns, axis=1) for name, table in tables.items()}

    return replace(
        fit,
        variational=replace(fit.variational, clusters=fit.variational.clusters[order]),
        labels=responsibilities.argmax(1),
        responsibilities=responsibilities,
        selection_probs=reordered(fit.selection_probs),
        effects=reordered(fit.effects),
        q_values=fit.q_values and reordered(fit.q_values),
        assurance=fit.assurance.reordered(order),
    )


def assign_all(fitted: FittedClusters, inputs: Inputs) -> FittedClusters:
    """Extend a searched fit, at every level, from a sample to the whole cohort."""
    assert fitted.levels is not None
    levels = fitted.levels
    states = [(fit.variational.state, fit.variational.clusters) for fit in levels.fits]
    log_joints = fitted.layout.in_chunks(inputs, fitted.dtype, partial(log_joints_of_levels, states))
    fits = list(map(_extended, levels.fits, log_joints))
    table = levels.table.assign(
        smallest=[np.bincount(fit.labels, minlength=k).min() for k, fit in enumerate(fits, 1)]
    )
    for k, (old, new) in enumerate(zip(levels.fits[1:], fits[1:]), start=2):
        places = {slot: place for place, slot in enumerate(new.variational.clusters)}
        table.loc[k, ["first", "second"]] = sorted(
            places[slot] for slot in old.variational.clusters[table.loc[k, ["first", "second"]].astype(int)]
        )
    fitted = _extended(fitted, log_joints[levels.chosen - 1])
    return replace(fitted, samples=inputs.samples, levels=replace(levels, fits=fits, table=table))
