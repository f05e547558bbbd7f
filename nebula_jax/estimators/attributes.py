"""The fitted attributes of Nebula, each read from its record and labelled."""

import numpy as np
import pandas as pd

from ctxnet.cohort.estimators import Estimator
from ctxnet.cohort.tables import SampleOrder
from ctxnet.cohort.tables.design import Design
from nebula_jax.core import Prior, vb
from nebula_jax.fitting.records import FittedClusters, Levels, SampledFit
from nebula_jax.inputs.graph import Graph
from nebula_jax.inputs.modalities import Modality

_FRAGILE = 0.6  # the Jaccard index below which Hennig (2007) trusts no cluster


class ClusterAttributes(Estimator[FittedClusters]):
    """What a fit has found, whether by VB or by Gibbs.

    Attributes:
        labels_: (n,) each sample's cluster, largest first: a Series if the samples have names. With Gibbs they
            minimise the posterior's expected variation of information.
        responsibilities_: (n, n_clusters_) probabilities of the clusters: a DataFrame if the samples have names.
        n_clusters_: how many clusters are occupied.
        partitions_: a DataFrame of samples by number of clusters: the best partition at each level.
        levels_: a row for each level, with its evidence and stability, its newest split, and whether it is chosen.
            docs/clustering.md explains the columns.
        stability_: a row for each cluster of a search: its "size", its members' mean "probability", its mean
            "jaccard" index with its best match in subsamples, and whether it is "fragile": either is below 0.6.
        samples_: the names of the n samples, or `None`.
        selection_probs_: by modality, a DataFrame of features by clusters: the probability of a shift of its own.
        effects_: likewise the cluster's mean minus the cohort's, in standard deviations.
        likelihoods_: by modality, the name of its likelihood.
        preparation_: by modality, what is done to its values in the fit and for new samples, in words.
        modalities_: how each modality is read, with its `name` and `features`.
        design_: how the covariates become numbers, or `None`.
        graph_: the graph of the fit.
        unmatched_: the graph's names that no modality has.
        elbo_: at the end of the last VB run, from which Gibbs starts. It omits the Ising prior's normaliser, so
            it compares only at equal sparsity, smoothness and max_clusters.
        elbo_trace_: (n_iter_,) the same after each iteration.
        n_iter_: the iterations of that run.
        converged_: whether VB met its tolerance, or whether every R-hat is below 1.05.
        reached_max_clusters_: whether every cluster on offer was used.
        grid_: the table of the settings that `select` chose this model from, or `None`.
        state_: the core's `vb.State`.
        clusters_: (n_clusters_,) where VB's occupied clusters are in that state.
        prior_: the core's `Prior`.
        draws_: with Gibbs, label-free quantities by chain and draw. `draws_.to_xarray()` opens in ArviZ.
        assignments_: with Gibbs, the (chains, draws, n) partitions.
        diagnostics_: with Gibbs, the mean, R-hat and effective sample size of those quantities.
        n_clusters_probs_: with Gibbs, the posterior of the number of occupied clusters. After a search that is at
            most the chosen level.
        nodes_: with `nodes`, the (chains, draws, ...) values of each of their sites. See also `by_cluster`.
        n_features_in_: how many features all modalities have together.
        feature_names_in_: their names if those are all text, after the modality's if there are several.
    """

    _package = "nebula_jax"

    def _input_columns(self) -> pd.Index:
        first, *others = modalities = self.modalities_
        if not others:
            return first.features
        if not all(modality.features.inferred_type == "string" for modality in modalities):
            return pd.RangeIndex(self._record.layout.n_features)
        return pd.Index([f"{modality.name}__{name}" for modality in modalities for name in modality.features])

    @property
    def _sample_order(self) -> SampleOrder:
        return SampleOrder(self._record.samples, len(self._record.labels))

    @property
    def _sampled(self) -> SampledFit:
        if self._record.sampled is None:
            raise AttributeError('This needs a fit with method="gibbs".')
        return self._record.sampled

    @property
    def _levels(self) -> Levels:
        if self._record.levels is None:
            raise AttributeError('Levels need a fit with start="search". Models of version 0.1.0 have none.')
        return self._record.levels

    @property
    def partitions_(self) -> pd.DataFrame:
        labels = np.column_stack([fit.labels for fit in self._levels.fits])
        return pd.DataFrame(labels, self._record.samples, self._levels.table.index)

    @property
    def levels_(self) -> pd.DataFrame:
        table = self._levels.table
        numbers = dict.fromkeys(table.columns.intersection(["first", "second"]), "Int64")
        return table.astype(numbers).assign(chosen=table.index == self._levels.chosen)

    @property
    def stability_(self) -> pd.DataFrame:
        record = self._record
        if record.assurance is None:
            raise AttributeError('This needs a fit with start="search". For others, call nebula_jax.stability.')
        clusters = pd.RangeIndex(self.n_clusters_, name="cluster")
        members = pd.Series(record.responsibilities.max(1), dtype=float).groupby(record.labels)
        table = pd.DataFrame({"size": members.size(), "probability": members.mean()}, clusters)
        table["jaccard"] = record.assurance.recovery
        return table.assign(fragile=table[["probability", "jaccard"]].min(axis=1) < _FRAGILE)

    @property
    def preparation_(self) -> dict[str, str]:
        return {modality.name: modality.describe() for modality in self.modalities_}

    @property
    def labels_(self) -> np.ndarray | pd.Series:
        return self._sample_order.label(self._record.labels.copy(), "cluster")

    @property
    def responsibilities_(self) -> np.ndarray | pd.DataFrame:
        return self._sample_order.label(self._record.responsibilities)

    @property
    def n_clusters_(self) -> int:
        return self._record.responsibilities.shape[1]

    @property
    def samples_(self) -> pd.Index | None:
        return self._record.samples

    @property
    def selection_probs_(self) -> dict[str, pd.DataFrame]:
        return {name: table.copy() for name, table in self._record.selection_probs.items()}

    @property
    def effects_(self) -> dict[str, pd.DataFrame]:
        return {name: table.copy() for name, table in self._record.effects.items()}

    @property
    def likelihoods_(self) -> dict[str, str]:
        return {modality.name: modality.likelihood for modality in self.modalities_}

    @property
    def modalities_(self) -> list[Modality]:
        return list(self._record.layout.modalities)

    @property
    def design_(self) -> Design | None:
        return self._record.layout.design

    @property
    def graph_(self) -> Graph:
        return self._record.layout.graph

    @property
    def unmatched_(self) -> list[str]:
        return list(self._record.layout.memberships.unmatched)

    @property
    def elbo_trace_(self) -> np.ndarray:
        return self._record.variational.elbo_trace

    @property
    def elbo_(self) -> float:
        return float(self.elbo_trace_[-1])

    @property
    def n_iter_(self) -> int:
        return len(self.elbo_trace_)

    @property
    def converged_(self) -> bool:
        return self._record.converged

    @property
    def reached_max_clusters_(self) -> bool:
        if self._record.levels is not None:
            return self._levels.reached_limit
        if self.get_params()["n_clusters"] is not None:
            return False
        return self.n_clusters_ == self.state_.responsibilities.shape[1] > 1

    @property
    def grid_(self) -> pd.DataFrame | None:
        return None if self._record.grid is None else self._record.grid.copy()

    @property
    def state_(self) -> vb.State:
        return self._record.variational.state

    @property
    def clusters_(self) -> np.ndarray:
        return self._record.variational.clusters

    @property
    def prior_(self) -> Prior:
        return self._record.variational.prior

    @property
    def draws_(self) -> pd.DataFrame:
        return self._sampled.draws.copy()

    @property
    def assignments_(self) -> np.ndarray:
        return self._sampled.assignments

    @property
    def nodes_(self) -> dict[str, np.ndarray]:
        if self._sampled.nodes is None:
            raise AttributeError("This needs a fit with nodes that have latent or deterministic sites.")
        return dict(self._sampled.nodes)

    @property
    def diagnostics_(self) -> pd.DataFrame:
        return self._sampled.diagnostics.copy()

    @property
    def n_clusters_probs_(self) -> pd.Series:
        return self._sampled.draws["n_clusters"].value_counts(normalize=True).sort_index()
