"""What a fitted Nebula model offers, whether it came from VB or from Gibbs."""

import warnings
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.checks import check_memory, some
from ctxnet.cohort.design import Design
from ctxnet.cohort.saving import Saveable
from nebula_jax.core import vb
from nebula_jax.estimators import markers
from nebula_jax.estimators.chains import Posterior
from nebula_jax.estimators.gene_sets import as_gene_sets
from nebula_jax.estimators.graph import Graph
from nebula_jax.estimators.inputs import Inputs
from nebula_jax.estimators.modalities import Modality, has_modalities
from nebula_jax.estimators.prediction import Snapshot, sampled_log_joint, variational_log_joint
from nebula_jax.estimators.problem import Problem
from nebula_jax.statistics import draws

_LARGEST_R_HAT = 1.05
_ENTRIES_AT_ONCE = 2**23
_FEWEST_ROWS = 512


class Clusters(Saveable, ClusterMixin, BaseEstimator):
    """The results of `Nebula`.

    Attributes:
        labels_, responsibilities_: (n,) and (n, n_clusters_), over occupied clusters, largest first. With
            Gibbs the labels minimise the posterior's expected variation of information.
        samples_: the names of those n samples, if the tables had any.
        selection_probs_, effects_: by modality, a DataFrame of features by clusters. An effect is the
            cluster's mean minus the cohort's, in standard deviations.
        likelihoods_: the name of each modality's likelihood.
        elbo_, elbo_trace_, n_iter_: of the final VB run, from which Gibbs starts. ELBOs omit the Ising
            prior's normaliser, so they compare only at equal sparsity, smoothness and max_clusters.
        converged_: whether VB met its tolerance, or whether every R-hat is below 1.05.
        reached_max_clusters_: whether every cluster on offer was used.
        unmatched_: the graph's names that no modality has.
        grid_: the table of the settings that `select` chose this model from, or `None`.
        state_, prior_: the core's `vb.State` and `Prior`.
        draws_, assignments_: with Gibbs, label-free quantities by chain and draw, and the
            (chains, draws, n) partitions. `draws_.to_xarray()` opens in ArviZ.
        diagnostics_: with Gibbs, the mean, R-hat and effective sample size of those quantities.
        n_clusters_probs_: with Gibbs, the posterior of the number of occupied clusters.
    """

    _package = "nebula_jax"
    dtype: str
    max_clusters: int
    method: str
    modalities_: list[Modality]
    likelihoods_: dict[str, str]
    design_: Design | None
    graph_: Graph
    samples_: pd.Index | None
    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _precision(self) -> Any:
        return jax.enable_x64(self.dtype == "float64")

    def _set_clusters(self, problem: Problem, labels: np.ndarray, probs: np.ndarray, selection: list[Any]) -> None:
        self.labels_, self.responsibilities_, self.n_clusters_ = labels, probs, probs.shape[1]
        self.selection_probs_, self.effects_ = {}, {}
        for modality, family, data, own in zip(self.modalities_, self.state_.families, problem.data, selection):
            self.selection_probs_[modality.name] = pd.DataFrame(own.T, modality.features)
            effects = markers.effects(family, data, probs.astype(self.dtype))
            self.effects_[modality.name] = pd.DataFrame(effects.T, modality.features)
        self.reached_max_clusters_ = self.n_clusters_ == self.max_clusters > 1

    def _adopt_variational(self, problem: Problem, state: vb.State, n: int) -> None:
        state = jax.device_get(vb.compact(jax.device_get(state)))
        self.n_iter_, self.converged_ = int(state.iteration), bool(vb.converged(state, problem.settings))
        self.elbo_trace_ = problem.baseline + np.asarray(state.elbos, float)[: self.n_iter_]
        self.elbo_ = float(self.elbo_trace_[-1])
        if not (np.isfinite(self.elbo_) and np.isfinite(state.change)):
            raise FloatingPointError(
                f"The fit diverged in iteration {self.n_iter_}. Check the families' settings, and rescale "
                'very large values or pass dtype="float64".'
            )
        self.state_, self.prior_ = state, jax.device_get(problem.prior)
        self.snapshots_: list[Snapshot] = []
        sizes = np.bincount(state.responsibilities[:n].argmax(1))
        self.clusters_ = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        probs = np.asarray(state.responsibilities)[:n, self.clusters_]
        selection = [part[self.clusters_] for part in state.selection]
        self._set_clusters(problem, probs.argmax(1), probs / probs.sum(1, keepdims=True), selection)

    def _adopt_sampled(self, problem: Problem, posterior: Posterior) -> None:
        self.draws_, self.snapshots_ = posterior.table(problem.baseline), posterior.snapshots
        if not np.isfinite(self.draws_["log_likelihood"]).all():
            raise FloatingPointError('A chain diverged. Rescale very large values, or pass dtype="float64".')
        self.assignments_ = np.asarray(posterior.draws.assignments)
        by_chain = self.draws_.drop(columns="jumped").items()
        self.diagnostics_ = pd.DataFrame(
            {name: draws.diagnose(own.unstack().to_numpy()) for name, own in by_chain}
        ).T
        self.converged_ = bool((self.diagnostics_["r_hat"] < _LARGEST_R_HAT).all())
        self.n_clusters_probs_ = self.draws_["n_clusters"].value_counts(normalize=True).sort_index()
        probs = draws.memberships(np.concatenate(self.assignments_), posterior.labels)
        ends = np.cumsum([len(modality.features) for modality in self.modalities_])[:-1]
        self._set_clusters(problem, posterior.labels, probs, np.split(posterior.selection, ends, axis=1))

    def _warn(self) -> None:
        if self.reached_max_clusters_:
            warnings.warn(
                f"All {self.max_clusters} clusters were used. Raise max_clusters to allow more.", stacklevel=4
            )
        if not self.converged_:
            message = f"VB had not converged after max_iter={self.n_iter_}."
            if self.snapshots_:
                r_hats = self.diagnostics_["r_hat"]
                message = (
                    f"The chains disagree or still drift: R-hat is {r_hats.max():.2f} for {r_hats.idxmax()}. "
                    "Their probabilities are not yet the posterior's. Raise n_warmup and n_draws."
                )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    @available_if(lambda model: model.method == "gibbs")
    def co_clustering(self) -> pd.DataFrame:
        """(n, n) posterior probabilities that two samples share a cluster."""
        check_is_fitted(self, "assignments_")
        check_memory(12 * len(self.labels_) ** 2, "The co-clustering matrix", "Compare columns of assignments_.")
        return pd.DataFrame(draws.co_clustering(np.concatenate(self.assignments_)), self.samples_, self.samples_)

    def _log_joint(self, data: Any, covariates: Any, size_factors: Any) -> np.ndarray:
        check_is_fitted(self, "labels_")
        if not (isinstance(data, Inputs) or has_modalities(data)) and len(self.modalities_) == 1:
            data = {self.modalities_[0].name: data}
        inputs = Inputs.of(data, covariates, size_factors)
        if unknown := [name for name in inputs.tables if name not in self.likelihoods_]:
            raise ValueError(
                f"The model has no modality {some(unknown)}; pass a mapping with any of {some(self.likelihoods_)}."
            )
        size = max(_FEWEST_ROWS, _ENTRIES_AT_ONCE // self.n_features_in_)
        parts = (
            [inputs]
            if inputs.n <= size
            else map(inputs.take, np.split(np.arange(inputs.n), range(size, inputs.n, size)))
        )
        with self._precision():
            return np.vstack(list(map(self._log_joint_of, parts)))

    def _log_joint_of(self, inputs: Inputs) -> np.ndarray:
        observations = {
            number: inputs.observations(modality, self.design_, self.dtype)
            for number, modality in enumerate(self.modalities_)
            if modality.name in inputs.tables
        }
        if self.snapshots_:
            return sampled_log_joint(self.state_, self.snapshots_, observations)
        return variational_log_joint(self.state_, observations)[:, self.clusters_]

    def _assign_all(self, inputs: Inputs) -> None:
        """Extend a fit from a sample to the whole cohort, and put its clusters in order of their full sizes."""
        probs = self.predict_proba(inputs).astype(self.dtype)
        order = np.argsort(-np.bincount(probs.argmax(1), minlength=self.n_clusters_), kind="stable")
        self.samples_, self.clusters_, self.responsibilities_ = (
            inputs.samples,
            self.clusters_[order],
            probs[:, order],
        )
        self.labels_ = self.responsibilities_.argmax(1)
        for tables in (self.selection_probs_, self.effects_):
            tables |= {name: table[order].set_axis(table.columns, axis=1) for name, table in tables.items()}

    def predict_proba(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n, n_clusters_) probabilities for new samples, from any of the modalities and features."""
        return special.softmax(self._log_joint(data, covariates, size_factors), axis=1)

    def predict(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n,) most probable clusters of new samples, in the order in which the tables first name them."""
        return self._log_joint(data, covariates, size_factors).argmax(1)

    def score_samples(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n,) log-densities of the observed values, or with VB lower bounds on them. Outliers score low."""
        return special.logsumexp(self._log_joint(data, covariates, size_factors), axis=1)

    def score(self, data: Any, y: None = None, *, covariates: Any = None, size_factors: Any = None) -> float:
        """The mean of `score_samples`: higher is better."""
        return float(self.score_samples(data, covariates=covariates, size_factors=size_factors).mean())

    def markers(self, min_probability: float = 0.5) -> pd.DataFrame:
        """Each cluster's selected features, strongest first, with probability, direction and effect."""
        check_is_fitted(self, "labels_")
        return markers.marker_table(self.selection_probs_, self.effects_, min_probability)

    def pathways(self, gene_sets: Any = None) -> pd.DataFrame:
        """How much of each gene set every cluster selects. The sets are the graph's unless given."""
        check_is_fitted(self, "labels_")
        sets = as_gene_sets(self.graph_.gene_sets if gene_sets is None else gene_sets)
        return markers.pathway_table(self.selection_probs_, self.effects_, sets)
