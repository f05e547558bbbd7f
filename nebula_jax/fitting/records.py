"""What a fit of Nebula returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special

from ctxnet.cohort.jobs.programs import bucket
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables.design import Design
from nebula_jax.core import Observations, Prior, vb
from nebula_jax.fitting.calibration import Calibration
from nebula_jax.fitting.novelty import Misfits, Novelty, with_doubt
from nebula_jax.fitting.prediction import Snapshot, factor_scores, sampled_log_joint, variational_log_joint
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.inputs.graph import Features, Graph, Memberships
from nebula_jax.inputs.modalities import Modality

_ENTRIES_AT_ONCE = 2**23
_FEWEST_ROWS_AT_ONCE = 512
ByModality = dict[str, pd.DataFrame]


@saved_as("input_layout")
@dataclass(frozen=True, eq=False)
class InputLayout(Record):
    """How the modalities and any covariates are read, and the graph as it lies over their features."""

    modalities: list[Modality]
    design: Design | None
    graph: Graph
    memberships: Memberships

    @cached_property
    def features(self) -> Features:
        return Features({modality.name: modality.features for modality in self.modalities})

    @property
    def n_features(self) -> int:
        return sum(len(modality.features) for modality in self.modalities)

    def in_chunks(
        self, inputs: Inputs, dtype: np.dtype, function: Callable[[dict[int, Observations]], list[np.ndarray]]
    ) -> list[np.ndarray]:
        """Some results with a row for each sample, from a function of a chunk's modalities by their positions."""
        size = max(_FEWEST_ROWS_AT_ONCE, _ENTRIES_AT_ONCE // self.n_features)
        results = []
        for rows in np.split(np.arange(inputs.n), range(size, inputs.n, size)):
            chunk = inputs if inputs.n <= size else inputs.take(rows)
            n = size if inputs.n > size else min(bucket(inputs.n), size)
            with jax.enable_x64(dtype == np.float64):
                observations = {
                    number: chunk.observations(modality, self.design, dtype, (n, len(modality.features)))
                    for number, modality in enumerate(self.modalities)
                    if modality.name in chunk.tables
                }
                results.append([result[: len(rows)] for result in function(observations)])
        return list(map(np.concatenate, zip(*results)))


@saved_as("variational_fit")
@dataclass(frozen=True, eq=False)
class VariationalFit(Record):
    """The end of the last VB run.

    Attributes:
        clusters: which of the state's clusters are occupied, largest first.
        elbo_trace: the ELBO after each iteration.
    """

    state: vb.State
    prior: Prior
    clusters: np.ndarray
    elbo_trace: np.ndarray

    def log_joint(self, observations: dict[int, Observations]) -> tuple[np.ndarray, list[Misfits]]:
        """(n, K) E log p(sample, cluster), and the misfits of these modalities."""
        return variational_log_joint(self.state, self.clusters, observations)


@saved_as("sampled_fit")
@dataclass(frozen=True, eq=False)
class SampledFit(Record):
    """What is kept of the Gibbs chains.

    Attributes:
        draws: label-free quantities, by chain and draw.
        assignments: the (chains, draws, n) partitions.
        diagnostics: each quantity's mean, R-hat and effective sample size.
        snapshots: the draws that new samples are assigned by.
        nodes: the (chains, draws, ...) sites of any nodes that the user added.
    """

    draws: pd.DataFrame
    assignments: np.ndarray
    diagnostics: pd.DataFrame
    snapshots: list[Snapshot]
    nodes: dict[str, np.ndarray] | None = None


@saved_as("assurance")
@dataclass(frozen=True, eq=False)
class Assurance(Record):
    """How far the K clusters of a search can be trusted.

    Attributes:
        calibration: of the model's probabilities.
        novelty: for each modality, or `None` for one that has no say in the clusters.
        recovery: (K,) each cluster's mean Jaccard index with its best match in subsamples.
    """

    calibration: Calibration
    novelty: list[Novelty | None]
    recovery: np.ndarray

    def flags(self, misfits: dict[int, Misfits], labels: np.ndarray) -> np.ndarray:
        """(n,) whether samples are unfamiliar in any of the modalities at these positions."""
        judges = ((self.novelty[number], own) for number, own in misfits.items())
        flags = [novelty.flags(own, labels) for novelty, own in judges if novelty is not None]
        return np.any([np.zeros(len(labels), bool), *flags], axis=0)

    def reordered(self, order: np.ndarray) -> Assurance:
        """For the clusters in another order."""
        novelty = [own and own.reordered(order) for own in self.novelty]
        return Assurance(self.calibration.reordered(order), novelty, self.recovery[order])


class Placement(NamedTuple):
    """Of n new samples: (n, K) log p(sample, cluster) and probabilities, and (n,) flags of the unfamiliar."""

    log_joint: np.ndarray
    probabilities: np.ndarray
    unfamiliar: np.ndarray


@saved_as("level")
@dataclass(frozen=True, eq=False)
class Level(Record):
    """The fields of `FittedClusters` that differ between levels. Its state is `vb.without_samples`."""

    variational: VariationalFit
    labels: np.ndarray
    responsibilities: np.ndarray
    selection_probs: ByModality
    effects: ByModality
    q_values: ByModality | None
    converged: bool
    assurance: Assurance | None


@saved_as("levels")
@dataclass(frozen=True, eq=False)
class Levels(Record):
    """The fits with 1, 2, ... clusters.

    Attributes:
        table: a row for each.
        chosen: the number of clusters of the one in use.
        reached_limit: whether the search chose as many as it was allowed.
    """

    fits: list[Level]
    table: pd.DataFrame
    chosen: int
    reached_limit: bool


@saved_as("fitted_clusters")
@dataclass(frozen=True, eq=False)
class FittedClusters(Record):
    """The K clusters of n samples, largest first, and all that is needed to assign others.

    Attributes:
        labels, responsibilities: (n,) and (n, K).
        selection_probs, effects, q_values: by modality, features by clusters. The published model has no q-values.
        levels, assurance: those of a fit that searched.
        grid: the settings that this fit was chosen from, if it was.
    """

    layout: InputLayout
    variational: VariationalFit
    sampled: SampledFit | None
    samples: pd.Index | None
    labels: np.ndarray
    responsibilities: np.ndarray
    selection_probs: ByModality
    effects: ByModality
    converged: bool
    grid: pd.DataFrame | None = None
    q_values: ByModality | None = None
    levels: Levels | None = None
    assurance: Assurance | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.variational.state.responsibilities.dtype

    def as_level(self) -> Level:
        variational = replace(self.variational, state=vb.without_samples(self.variational.state))
        return Level(
            variational,
            self.labels,
            self.responsibilities,
            self.selection_probs,
            self.effects,
            self.q_values,
            self.converged,
            self.assurance,
        )

    def at_level(self, n_clusters: int) -> FittedClusters:
        """The VB fit with so many clusters."""
        assert self.levels is not None
        levels = replace(self.levels, chosen=n_clusters, reached_limit=False)
        return replace(self, sampled=None, grid=None, levels=levels, **vars(levels.fits[n_clusters - 1]))

    def factors(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """By given modality that has any, (n, K) factors. They are those of the coarsest level."""
        fit = (self if self.levels is None else self.levels.fits[0]).variational
        names = {
            number: modality.name
            for number, (modality, family) in enumerate(zip(self.layout.modalities, fit.state.families))
            if modality.name in inputs.tables and family.has_factors and fit.state.posteriors[number].active.size
        }

        def of_chunk(observations: dict[int, Observations]) -> list[np.ndarray]:
            n = len(next(iter(observations.values())).sizes)
            return [
                factor_scores(fit.state, fit.clusters, number, observations[number])
                if number in observations
                else np.zeros((n, fit.state.posteriors[number].shared.loadings.shape[1]), self.dtype)
                for number in names
            ]

        return dict(zip(names.values(), self.layout.in_chunks(inputs, self.dtype, of_chunk)))

    def place(self, inputs: Inputs) -> Placement:
        """Any samples among the clusters."""

        def of_chunk(observations: dict[int, Observations]) -> list[np.ndarray]:
            log_joint, misfits = self.variational.log_joint(observations)
            unfamiliar = np.zeros(len(log_joint), bool)
            if self.assurance is not None:
                unfamiliar = self.assurance.flags(dict(zip(observations, misfits)), log_joint.argmax(1))
            if self.sampled is not None:
                log_joint = sampled_log_joint(self.variational.state, self.sampled.snapshots, observations)
            return [log_joint, unfamiliar]

        log_joint, unfamiliar = self.layout.in_chunks(inputs, self.dtype, of_chunk)
        if self.assurance is None:
            probs = special.softmax(log_joint, axis=1)
        else:
            probs = self.assurance.calibration.of_new(log_joint)
        return Placement(log_joint, with_doubt(probs, unfamiliar), unfamiliar)
