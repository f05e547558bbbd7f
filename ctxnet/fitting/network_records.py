"""What a fit of contextualized networks returns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from ctxnet.cohort.errors import DivergenceError
from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.cohort.tables import TableLike
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design
from ctxnet.core import NetworkClass
from ctxnet.fitting.data import encoder_inputs, side_inputs
from ctxnet.fitting.members import Ensemble
from ctxnet.fitting.newcomers import Newcomers
from ctxnet.statistics.archetypes import Archetypes, DenseArchetypes, LowRankArchetypes
from ctxnet.statistics.intervals import Intervals
from ctxnet.statistics.limits import LARGEST_LOG
from ctxnet.statistics.moments import ContextRegression
from ctxnet.statistics.novelty import Novelty
from ctxnet.statistics.sample_networks import SampleNetworks
from ctxnet.statistics.screening import Features
from ctxnet.statistics.subspace import MovingEdges, Subspace
from ctxnet.statistics.values import is_expressed


@saved_as("network_function")
@dataclass(frozen=True, eq=False)
class NetworkFunction(Record):
    """The fitted map from contexts to means, standard deviations and networks.

    Attributes:
        centers, scales: (p,) what `means` and `log_deviations` are relative to.
        scale_features: those on which the ensemble has learned further log-scales, if it has.
        subspace: how archetypes of low rank make networks among the genes.
        features: what the encoders read, if the context was screened.
        raw_context: otherwise, whether they read it without standardising.
        detection: the log of each gene's share of samples above its floor, if any gene is ever silent.
        logarithm: any that X is read through.
        newcomers: the model for new levels of a column. Its network is the last archetype.
        of_counts: whether `means` are the logarithms of expected counts, at a size factor of one.
    """

    network_class: NetworkClass
    design: Design
    centers: np.ndarray
    scales: np.ndarray
    means: ContextRegression
    log_deviations: ContextRegression
    scale_features: Features | None
    subspace: Subspace | None
    features: Features | None
    raw_context: bool
    ensemble: Ensemble
    detection: ContextRegression | None = None
    logarithm: Rescaling | None = None
    newcomers: Newcomers | None = None
    of_counts: bool = False

    @property
    def moving_edges(self) -> MovingEdges | None:
        return None if self.subspace is None else self.subspace.edges

    @cached_property
    def archetypes(self) -> Archetypes:
        """As networks among the genes: the ensemble's, and then any of moving edges or of newcomers."""
        networks, subspace = self.ensemble.archetypes["network"], self.subspace
        if subspace is None:
            return DenseArchetypes(
                networks if self.newcomers is None else np.r_[networks, [self.newcomers.network]]
            )
        singles = []
        if (edges := subspace.edges) is not None:
            upper = (
                sparse.csr_array((slopes, edges.pairs), shape=subspace.shared.shape) for slopes in edges.slopes
            )
            singles = [half + half.T for half in upper]
        cores = np.pad(networks, ((0, len(singles)), (0, 0), (0, 0)))
        return LowRankArchetypes(subspace.shared, subspace.loadings, cores, subspace.is_covariance, tuple(singles))

    def _encoder_inputs(self, C: TableLike, context: np.ndarray) -> np.ndarray:
        if self.features is not None:
            return encoder_inputs(self.features, context)
        return self.design.transform(C, standardize=False) if self.raw_context else context

    def __call__(self, C: TableLike) -> SampleNetworks:
        """The networks of these contexts."""
        context = self.design.transform(C)
        weights = self.ensemble.weights(self._encoder_inputs(C, context))
        if not np.isfinite(weights).all():
            raise DivergenceError("Some contexts are so far from those of training that the encoder overflows.")
        if self.moving_edges is not None:
            weights = np.c_[weights, self.moving_edges.functions(context)]
        means, log_deviations = self.means(context), self.log_deviations(context)
        if self.scale_features is not None:
            log_scales = self.ensemble.side("log_scales", side_inputs(self.scale_features, context))
            log_deviations = log_deviations - log_scales
        deviations = np.exp(log_deviations.clip(-LARGEST_LOG, LARGEST_LOG))
        if self.of_counts:
            means = np.exp(means.clip(-LARGEST_LOG, LARGEST_LOG))
        expressed = None if self.detection is None else is_expressed(self.detection, context)
        if self.newcomers is not None:
            is_new = self.newcomers.flags(self.design, C)
            weights = np.c_[weights * ~is_new[:, None], is_new]
            means[is_new] = self.newcomers.means(context[is_new])
            deviations[is_new] = self.newcomers.deviations
            expressed = None if expressed is None else expressed | is_new[:, None]
        return SampleNetworks(
            self.network_class,
            self.archetypes,
            weights,
            means=self.centers + self.scales * means,
            spreads=self.scales * deviations * self.archetypes.deviation_factors(weights),
            intercepts=self.ensemble.archetypes.get("intercepts"),
            expressed=expressed,
            logarithm=self.logarithm,
        )

    def interval_inputs(self, C: TableLike, networks: SampleNetworks) -> np.ndarray:
        """(n, K or more) mixing weights. If those are alike for all, any screened features follow them.

        An edge that the search found too weak to follow the context may still exist in some contexts only.
        """
        if self.ensemble.varies or self.moving_edges is not None or self.features is None:
            return networks.weights
        return np.c_[networks.weights, self.features(self.design.transform(C))]


@saved_as("fitted_networks")
@dataclass(frozen=True, eq=False)
class FittedNetworks(Record):
    """The networks, and what the training rows say of them.

    Attributes:
        noise: the variance of the standardised errors.
        relevant_context: the columns of C that the networks depend on.
    """

    function: NetworkFunction
    genes: Columns
    noise: float
    intervals: Intervals | None
    novelty: Novelty
    relevant_context: pd.Index

    @property
    def design(self) -> Design:
        return self.function.design

    @property
    def archetypes(self) -> Archetypes:
        return self.function.archetypes

    @property
    def ensemble(self) -> Ensemble:
        return self.function.ensemble

    def sample_networks(self, C: TableLike) -> SampleNetworks:
        """The networks of these contexts."""
        return replace(self.function(C), noise=self.noise)

    def with_ensemble(self, ensemble: Ensemble) -> FittedNetworks:
        """The record of some members only. The intervals were those of all."""
        subspace = self.function.subspace
        if subspace is not None and subspace.resampled is not None:
            subspace = subspace.resampled[self.ensemble.members.index(ensemble.members[0])]
        return replace(self, function=replace(self.function, ensemble=ensemble, subspace=subspace), intervals=None)
