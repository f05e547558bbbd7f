"""The Nebula estimator."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ctxnet.cohort.checks import check_between, check_choice, check_count, random_generator, some
from ctxnet.cohort.progress import progress_bar
from nebula_jax.core import Family, Prior, vb
from nebula_jax.estimators import markers
from nebula_jax.estimators.embedding import Embedding
from nebula_jax.estimators.gene_sets import as_gene_sets
from nebula_jax.estimators.graph import Features, Graph
from nebula_jax.estimators.inputs import Inputs
from nebula_jax.estimators.likelihoods import default_family
from nebula_jax.estimators.modalities import Modality
from nebula_jax.estimators.prediction import log_joint
from nebula_jax.estimators.priors import ising_prior, per_modality, sparsities
from nebula_jax.estimators.problem import Problem, prepare_modalities
from nebula_jax.estimators.search import Search
from nebula_jax.statistics.geometry import renumber

_PUBLISHED: dict[str, Any] = {
    "max_clusters": 10,
    "null": "fixed",
    "max_factors": 0,
    "sparsity": 1.0,
    "smoothness": 1.0,
    "scale_by_degree": False,
    "factorized": True,
    "start": "random",
    "n_starts": 1,
    "elbo_tol": None,
}
_START_SPREAD = 0.01
# Features whose eta exceeds the lowest by more than this do not shape the search's proposals.
_DISFAVOURED = 10


class Nebula(ClusterMixin, BaseEstimator):
    """Dirichlet-process clustering of several modalities, in which each cluster selects its features.

    The defaults need no tuning, and `paper()` gives the model of Zhao et al. 2021.

    Args:
        max_clusters: where the Dirichlet process is truncated: the paper's H.
        method: "vb", variational Bayes.
        likelihoods: one, or a mapping from modalities to them: "gaussian", "bernoulli", "categorical",
            "counts", "poisson", "negative_binomial" or a `core.Family`. Others are inferred.
        null: "fitted" fits each feature's null to all samples; "fixed" keeps that of the family.
        max_factors: latent factors per continuous modality. With 0, features are independent.
        concentration: the paper's alpha.
        sparsity: the paper's eta, minus the prior log-odds of selection. One, or one per modality.
        feature_sparsity: maps features, or gene sets of the graph, to an eta of their own.
        smoothness: the paper's nu. One, or a mapping from modalities and pairs of them.
        scale_by_degree: whether a feature's couplings add up to about nu, however many they are.
        factorized: whether VB treats parameters as independent of selection, as published.
        start: "search" for restarts with merges and splits; "random" for nearly uniform
            responsibilities; or (n, max_clusters) logits of the first responsibilities.
        n_starts: how many restarts. The best ELBO wins.
        min_cluster_size: the search proposes no smaller cluster, so that outliers do not get their own.
        max_iter, tol: VB stops after so many iterations, or when no probability moves further than tol,
        elbo_tol: or when the ELBO rises by less than this per sample.
        dtype: "float32" or "float64".
        progress: whether to show a bar. `None` shows one for long fits in a terminal or notebook.
        random_state: a seed. The same seed gives the same fit.

    Attributes:
        labels_, responsibilities_: (n,) and (n, n_clusters_), over occupied clusters, largest first.
        samples_: the names of those n samples, if the tables had any.
        selection_probs_, effects_: by modality, a DataFrame of features by clusters. An effect is the
            cluster's mean minus the cohort's, in standard deviations.
        likelihoods_: the name of each modality's likelihood.
        elbo_, elbo_trace_, n_iter_, converged_: of the final VB run. ELBOs omit the Ising prior's
            normaliser, so they compare only at equal sparsity, smoothness and max_clusters.
        reached_max_clusters_: whether every cluster on offer was used.
        unmatched_: the graph's names that no modality has.
        state_, prior_, clusters_: the core's `vb.State` and `Prior`, and which of its clusters are occupied.
    """

    def __init__(
        self,
        max_clusters: int = 20,
        *,
        method: str = "vb",
        likelihoods: str | Family | Mapping[str, str | Family] | None = None,
        null: str = "fitted",
        max_factors: int = 30,
        concentration: float = 1.0,
        sparsity: float | Mapping[str, float] = 3.0,
        feature_sparsity: Mapping[Any, float] | None = None,
        smoothness: float | Mapping[Any, float] = 2.5,
        scale_by_degree: bool = True,
        factorized: bool = False,
        start: Any = "search",
        n_starts: int = 4,
        min_cluster_size: int = 5,
        max_iter: int = 1000,
        tol: float = 1e-4,
        elbo_tol: float | None = 1e-3,
        dtype: str = "float32",
        progress: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.max_clusters = max_clusters
        self.method = method
        self.likelihoods = likelihoods
        self.null = null
        self.max_factors = max_factors
        self.concentration = concentration
        self.sparsity = sparsity
        self.feature_sparsity = feature_sparsity
        self.smoothness = smoothness
        self.scale_by_degree = scale_by_degree
        self.factorized = factorized
        self.start = start
        self.n_starts = n_starts
        self.max_iter = max_iter
        self.tol = tol
        self.elbo_tol = elbo_tol
        self.min_cluster_size = min_cluster_size
        self.dtype = dtype
        self.progress = progress
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published model, with the R package's settings where the paper gives none."""
        return cls(**_PUBLISHED | overrides)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _check_settings(self) -> None:
        check_choice("method", self.method, ["vb"])
        check_choice("null", self.null, ["fitted", "fixed"])
        check_choice("dtype", self.dtype, ["float32", "float64"])
        for name in ("max_clusters", "n_starts", "min_cluster_size", "max_iter"):
            check_count(name, getattr(self, name))
        check_count("max_factors", self.max_factors, least=0)
        check_between("concentration", self.concentration)
        check_between("tol", self.tol, closed=True)
        check_between("elbo_tol", self.elbo_tol or 0, closed=True)
        if isinstance(self.start, str):
            check_choice("start", self.start, ["search", "random"])

    def _precision(self) -> Any:
        return jax.enable_x64(self.dtype == "float64")

    def _describe_inputs(self, inputs: Inputs, graph: Graph | None) -> None:
        """Learn how to read each modality, and lay the graph over their features."""
        self._check_settings()
        if not isinstance(graph, Graph | None):
            raise TypeError("graph must be a nebula_jax.Graph; build one with Graph.from_edges or its like.")
        if inputs.covariates is not None and self.null == "fixed":
            raise ValueError('Covariates act through the null, so they need null="fitted".')
        chosen = per_modality(self.likelihoods, "likelihoods", list(inputs.tables), None)
        self.modalities_ = [
            Modality.fit(name, table, likelihood, as_given=self.null == "fixed")
            for (name, table), likelihood in zip(inputs.tables.items(), chosen)
        ]
        if inputs.n < 2:
            raise ValueError(f"Clustering needs at least 2 samples; got {inputs.n} sample.")
        self.likelihoods_ = {modality.name: modality.likelihood for modality in self.modalities_}
        self.samples_, self.design_, self.graph_ = inputs.samples, inputs.fit_design(), graph or Graph()
        self.n_features_in_ = sum(len(modality.features) for modality in self.modalities_)
        self.memberships_ = self.graph_.memberships(self._features())
        self.unmatched_ = self.memberships_.unmatched

    def _features(self) -> Features:
        return Features({modality.name: modality.features for modality in self.modalities_})

    def _sparsities(self, sparsity: Any) -> np.ndarray:
        return sparsities(sparsity, self.feature_sparsity, self._features(), self.graph_.gene_sets)

    def _prior(self, concentration: float, sparsity: Any, smoothness: Any) -> Prior:
        check_between("concentration", concentration)
        etas, names = self._sparsities(sparsity), list(self.likelihoods_)
        prior = Prior(concentration, ising_prior(etas, smoothness, self.memberships_, names, self.scale_by_degree))
        return jax.tree.map(
            lambda leaf: leaf if np.asarray(leaf).dtype == np.int32 else np.asarray(leaf, self.dtype), prior
        )

    def _problem(self, inputs: Inputs, groups: np.ndarray) -> tuple[Problem, Embedding | None]:
        etas, features, modalities = self._sparsities(self.sparsity), self._features(), []
        chosen = per_modality(self.likelihoods, "likelihoods", list(inputs.tables), None)
        for number, (modality, family) in enumerate(zip(self.modalities_, chosen)):
            if not isinstance(family, Family):
                n_categories = 0 if modality.categories is None else len(modality.categories)
                family = default_family(
                    modality.likelihood, n_categories, self.max_factors, self.design_ is not None
                )
            favoured = etas[features.modalities == number] <= etas.min() + _DISFAVOURED
            modalities.append((family, partial(inputs.observations, modality, self.design_, self.dtype), favoured))
        searching = isinstance(self.start, str) and self.start == "search"
        families, data, embedding = prepare_modalities(modalities, groups, self.null == "fitted", searching)
        prior = jax.device_put(self._prior(self.concentration, self.sparsity, self.smoothness))
        # The published fit takes selection to its fixed point in every iteration; a search cannot afford to.
        least_gain = -np.inf if self.elbo_tol is None else self.elbo_tol * inputs.n
        settings = vb.Settings(self.tol, least_gain, max_sweeps=100 if self.factorized else 3)
        return Problem(
            families, data, prior, settings, self.max_clusters, self.max_iter, self.factorized
        ), embedding

    def _starts(self, inputs: Inputs, bar: Any) -> tuple[Problem, list[np.ndarray]]:
        """The problem, and the responsibilities from which its final runs start."""
        rng, shape = random_generator(self.random_state), (inputs.n, self.max_clusters)
        problem, embedding = self._problem(inputs, np.ones((inputs.n, 1)))
        if embedding is None:
            random = isinstance(self.start, str)
            logits = (
                rng.normal(0, _START_SPREAD, (self.n_starts, *shape)) if random else np.array([self.start], float)
            )
            if logits.shape[1:] != shape or not np.isfinite(logits).all():
                raise ValueError(f"start must be finite logits of shape {shape}; got shape {logits.shape[1:]}.")
            return problem, list(special.softmax(logits, axis=-1))

        def search(problem: Problem, embedding: Any) -> np.ndarray:
            limits = self.max_clusters, min(self.min_cluster_size, -(-inputs.n // 10))
            labels = Search(problem.start, problem.advance, embedding, *limits, rng, bar).run(self.n_starts)
            return np.eye(self.max_clusters)[labels]

        found = search(problem, embedding)
        if self.design_ is not None:
            # Fitted to all samples alike, covariates took part of any clusters that are unevenly spread over them.
            problem, embedding = self._problem(inputs, found)
            found = search(problem, embedding)
        return problem, [found]

    def fit(
        self,
        data: Any,
        y: None = None,
        *,
        graph: Graph | None = None,
        covariates: Any = None,
        size_factors: Any = None,
    ) -> Self:
        """Cluster the samples.

        Args:
            data: a mapping of names to tables with samples in rows, or one table, named "data". Tables are
                arrays, sparse matrices or DataFrames. DataFrames are matched by sample name, and a sample
                that one of them lacks, like a NaN, is missing there.
            y: ignored.
            graph: which features tend to be selected together.
            covariates: (n, c) numbers or categories, such as batch, whose effects are to be removed.
            size_factors: (n,) depths of count modalities, or a mapping of them; near one on average.
        """
        inputs = Inputs.of(data, covariates, size_factors)
        self._describe_inputs(inputs, graph)
        with self._precision(), progress_bar(None, "Nebula", "run", self.progress) as bar:
            problem, starts = self._starts(inputs, bar)
            states = (problem.finish(problem.start(start), bar) for start in starts)
            self._adopt(problem, max(states, key=_last_elbo))
        return self

    def fit_grid(
        self, inputs: Inputs, graph: Graph | None, grid: list[dict[str, Any]], score: Callable[[np.ndarray], float]
    ) -> pd.DataFrame:
        """Take on the settings of `grid` whose labels score highest, and tabulate all. See `select`."""
        self._describe_inputs(inputs, graph)
        own = {"concentration": self.concentration, "sparsity": self.sparsity, "smoothness": self.smoothness}
        priors = [self._prior(**own | settings) for settings in grid]
        with self._precision(), progress_bar(None, "Nebula", "run", self.progress) as bar:
            problem, starts = self._starts(inputs, bar)
            outcomes = jax.tree.map(
                lambda *runs: np.stack(runs), *(problem.sweep(start, priors) for start in starts)
            )
            best_starts = np.nan_to_num(outcomes.elbo, nan=-np.inf).argmax(0)
            labels, elbos, iterations, converged = (part[best_starts, np.arange(len(grid))] for part in outcomes)
            scores = np.where(np.isfinite(elbos), [score(renumber(row)) for row in labels], np.nan)
            winner = int(np.nan_to_num(scores, nan=-np.inf).argmax())
            problem = replace(problem, prior=priors[winner])
            self.set_params(**grid[winner])._adopt(
                problem, problem.finish(problem.start(starts[best_starts[winner]]), bar)
            )
        n_clusters = [len(np.unique(row)) for row in labels]
        table = pd.DataFrame(grid).assign(
            n_clusters=n_clusters, n_iter=iterations, converged=converged, score=scores
        )
        return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    def _adopt(self, problem: Problem, state: vb.State) -> None:
        """Label a finished state as this estimator's result."""
        state, baseline = (
            vb.compact(jax.device_get(state)),
            sum(np.sum(np.asarray(part.baseline), dtype=float) for part in problem.data),
        )
        self.n_iter_, self.converged_ = int(state.iteration), bool(vb.converged(state, problem.settings))
        self.elbo_trace_ = baseline + np.asarray(state.elbos, float)[: self.n_iter_]
        self.elbo_ = float(self.elbo_trace_[-1])
        if not (np.isfinite(self.elbo_) and np.isfinite(state.change)):
            raise FloatingPointError(
                f"The fit diverged in iteration {self.n_iter_}. Check the families' settings, and rescale "
                'very large values or pass dtype="float64".'
            )
        self.state_, self.prior_ = state, jax.device_get(problem.prior)
        responsibilities = np.asarray(state.responsibilities)
        sizes = np.bincount(responsibilities.argmax(1), minlength=self.max_clusters)
        self.n_clusters_ = int(np.count_nonzero(sizes))
        self.clusters_ = np.argsort(-sizes, kind="stable")[: self.n_clusters_]
        occupied = responsibilities[:, self.clusters_]
        self.responsibilities_ = occupied / occupied.sum(1, keepdims=True)
        self.labels_ = self.responsibilities_.argmax(1)
        self.selection_probs_ = {
            modality.name: pd.DataFrame(np.asarray(selection)[self.clusters_].T, modality.features)
            for modality, selection in zip(self.modalities_, state.selection)
        }
        self.effects_ = {
            modality.name: pd.DataFrame(markers.effects(family, part, self.responsibilities_).T, modality.features)
            for modality, family, part in zip(self.modalities_, state.families, problem.data)
        }
        self.reached_max_clusters_ = self.n_clusters_ == self.max_clusters > 1
        if self.reached_max_clusters_:
            warnings.warn(
                f"All {self.max_clusters} clusters were used. Raise max_clusters to allow more.", stacklevel=3
            )
        if not self.converged_:
            warnings.warn(
                f"VB had not converged after max_iter={self.max_iter}.", ConvergenceWarning, stacklevel=3
            )

    def _log_joint(self, data: Any, covariates: Any, size_factors: Any) -> np.ndarray:
        check_is_fitted(self, "labels_")
        if not isinstance(data, Mapping) and len(self.modalities_) == 1:
            data = {self.modalities_[0].name: data}
        inputs = Inputs.of(data, covariates, size_factors)
        if unknown := [name for name in inputs.tables if name not in self.likelihoods_]:
            raise ValueError(
                f"The model has no modality {some(unknown)}; pass a mapping with any of {some(self.likelihoods_)}."
            )
        with self._precision():
            observations = {
                number: inputs.observations(modality, self.design_, self.dtype)
                for number, modality in enumerate(self.modalities_)
                if modality.name in inputs.tables
            }
            return log_joint(self.state_, observations)[:, self.clusters_]

    def predict_proba(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n, n_clusters_) probabilities for new samples, from any of the modalities and features."""
        return special.softmax(self._log_joint(data, covariates, size_factors), axis=1)

    def predict(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n,) most probable clusters of new samples, in the order in which the tables first name them."""
        return self._log_joint(data, covariates, size_factors).argmax(1)

    def score_samples(self, data: Any, *, covariates: Any = None, size_factors: Any = None) -> np.ndarray:
        """(n,) lower bounds on the log-density of each sample's observed values. Outliers score low."""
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


def _last_elbo(state: vb.State) -> float:
    return float(np.nan_to_num(np.asarray(state.elbos)[int(state.iteration) - 1], nan=-np.inf))
