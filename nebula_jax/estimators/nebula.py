"""The Nebula estimator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from ctxnet.cohort.checkpoints import Checkpoints
from ctxnet.cohort.checks import check_between, check_choice, check_count, check_memory, random_generator, some
from ctxnet.cohort.devices import check_mesh, make_room_for_programs, pad_rows, stack
from ctxnet.cohort.progress import progress_bar
from nebula_jax.core import Family, Prior, gibbs, vb
from nebula_jax.estimators.chains import Sampler, first_chains
from nebula_jax.estimators.graph import Features, Graph
from nebula_jax.estimators.inputs import Inputs
from nebula_jax.estimators.likelihoods import default_family
from nebula_jax.estimators.modalities import Modality
from nebula_jax.estimators.priors import ising_prior, per_modality, sparsities
from nebula_jax.estimators.problem import Problem, prepare_modalities
from nebula_jax.estimators.results import Clusters
from nebula_jax.estimators.search import Search
from nebula_jax.statistics.geometry import dispersed, renumber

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
    "max_samples": None,
}
_START_SPREAD = 0.01
# Features whose eta exceeds the lowest by more than this do not shape the search's proposals.
_DISFAVOURED = 10


@dataclass(kw_only=True, eq=False, repr=False)
class Nebula(Clusters):
    """Dirichlet-process clustering of several modalities, in which each cluster selects its features.

    The defaults need no tuning, and `paper()` gives the model of Zhao et al. 2021.

    Args:
        max_clusters: where the Dirichlet process is truncated: the paper's H.
        method: "vb" for variational Bayes, or "gibbs" to go on from its answer with MCMC.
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
        max_samples: a larger cohort's clusters are learned by VB from a random sample of this size, and then
            every sample is assigned. `None` learns from all, in memory that grows as samples x clusters x factors.
        max_iter, tol: VB stops after so many iterations, or when no probability moves further than tol,
        elbo_tol: or when the ELBO rises by less than this per sample.
        n_chains, n_warmup, n_draws, thin: each Gibbs chain drops n_warmup sweeps, and then keeps one in
            every thin until it has n_draws.
        chain_start: "vb" for draws from VB's answer, or "dispersed" for random partitions.
        checkpoint: a folder for the progress of chains and grids. A rerun goes on from there.
        mesh: devices to spread samples, random starts, chains and grids over; see `ctxnet.make_mesh`.
        dtype: "float32" or "float64".
        progress: whether to show a bar. `None` shows one for long fits in a terminal or notebook.
        random_state: a seed. The same seed gives the same fit.

    `Clusters` lists the fitted attributes.
    """

    max_clusters: int = field(default=20, kw_only=False)
    method: str = "vb"
    likelihoods: str | Family | Mapping[str, str | Family] | None = None
    null: str = "fitted"
    max_factors: int = 30
    concentration: float = 1.0
    sparsity: float | Mapping[str, float] = 3.0
    feature_sparsity: Mapping[Any, float] | None = None
    smoothness: float | Mapping[Any, float] = 2.5
    scale_by_degree: bool = True
    factorized: bool = False
    start: Any = "search"
    n_starts: int = 4
    min_cluster_size: int = 5
    max_samples: int | None = 20_000
    max_iter: int = 1000
    tol: float = 1e-4
    elbo_tol: float | None = 1e-3
    n_chains: int = 4
    n_warmup: int = 200
    n_draws: int = 500
    thin: int = 1
    chain_start: str = "vb"
    checkpoint: str | PathLike | None = None
    mesh: jax.sharding.Mesh | None = None
    dtype: str = "float32"
    progress: bool | None = None
    random_state: Any = None

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published model, with the R package's settings where the paper gives none."""
        return cls(**_PUBLISHED | overrides)

    def _check_settings(self) -> None:
        check_choice("method", self.method, ["vb", "gibbs"])
        check_choice("chain_start", self.chain_start, ["vb", "dispersed"])
        check_count("n_warmup", self.n_warmup, least=0)
        check_count("n_draws", self.n_draws, least=4)
        check_choice("null", self.null, ["fitted", "fixed"])
        check_choice("dtype", self.dtype, ["float32", "float64"])
        for name in ("max_clusters", "n_starts", "min_cluster_size", "max_iter", "n_chains", "thin"):
            check_count(name, getattr(self, name))
        check_mesh(self.mesh)
        check_count("max_samples", self.max_samples, least=2, optional=True)
        check_count("max_factors", self.max_factors, least=0)
        check_between("concentration", self.concentration)
        check_between("tol", self.tol, closed=True)
        check_between("elbo_tol", self.elbo_tol or 0, closed=True)
        if isinstance(self.start, str):
            check_choice("start", self.start, ["search", "random"])

    def _describe_inputs(self, inputs: Inputs, graph: Graph | None) -> None:
        """Learn how to read each modality, and lay the graph over their features."""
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
        if len(empty := inputs.empty_samples()):
            raise ValueError(f"No modality has a value for the samples {some(empty)}. Drop them.")
        self.likelihoods_ = {modality.name: modality.likelihood for modality in self.modalities_}
        self.grid_: pd.DataFrame | None = None
        self.samples_, self.design_, self.graph_ = inputs.samples, inputs.fit_design(), graph or Graph()
        self.n_features_in_ = sum(len(modality.features) for modality in self.modalities_)
        self.memberships_ = self.graph_.memberships(self._features())
        self.unmatched_ = self.memberships_.unmatched
        factors = min(self.max_factors, self.n_features_in_)
        sizes = [inputs.stored_entries(name) for name in inputs.tables]
        needed = 2 * sum(sizes) + self.max_clusters * (30 * self.n_features_in_ + inputs.n * (8 + factors))
        check_memory(
            np.dtype(self.dtype).itemsize * needed, "This fit", "Keep fewer features, or lower max_clusters."
        )

    def _searches(self) -> bool:
        return isinstance(self.start, str) and self.start == "search"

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

    def _problem(self, inputs: Inputs, groups: np.ndarray) -> Problem:
        make_room_for_programs()
        etas, features, modalities = self._sparsities(self.sparsity), self._features(), []
        chosen = per_modality(self.likelihoods, "likelihoods", list(inputs.tables), None)
        for number, (modality, family) in enumerate(zip(self.modalities_, chosen)):
            if not isinstance(family, Family):
                n_categories = 0 if modality.categories is None else len(modality.categories)
                family = default_family(
                    modality.likelihood, n_categories, self.max_factors, self.design_ is not None
                )
            favoured = etas[features.modalities == number] <= etas.min() + _DISFAVOURED
            modalities.append(
                (family, partial(inputs.observations, modality, self.design_, self.dtype, self.mesh), favoured)
            )
        embed = self._searches() or self.method == "gibbs"
        families, data, embedding = prepare_modalities(modalities, groups, self.null == "fitted", embed)
        prior = jax.device_put(self._prior(self.concentration, self.sparsity, self.smoothness))
        # The published fit takes selection to its fixed point in every iteration; a search cannot afford to.
        least_gain = -np.inf if self.elbo_tol is None else self.elbo_tol * inputs.n
        settings = vb.Settings(self.tol, least_gain, 100 if self.factorized else 3, keep_empty=self._searches())
        return Problem(
            families,
            data,
            prior,
            settings,
            self.max_clusters,
            self.max_iter,
            self.factorized,
            embedding,
            inputs.n,
            self.mesh,
        )

    def _starts(self, inputs: Inputs, rng: np.random.Generator, bar: Any) -> tuple[Problem, list[np.ndarray]]:
        """The problem, and the responsibilities from which its final runs start."""
        problem, shape = self._problem(inputs, np.ones((inputs.n, 1))), (inputs.n, self.max_clusters)
        if not self._searches():
            random = isinstance(self.start, str)
            logits = (
                rng.normal(0, _START_SPREAD, (self.n_starts, *shape)) if random else np.array([self.start], float)
            )
            if logits.shape[1:] != shape or not np.isfinite(logits).all():
                raise ValueError(f"start must be finite logits of shape {shape}; got shape {logits.shape[1:]}.")
            return problem, list(special.softmax(logits, axis=-1))

        def search(problem: Problem) -> np.ndarray:
            min_size = min(self.min_cluster_size, -(-inputs.n // 10))
            return np.eye(self.max_clusters, dtype=self.dtype)[
                Search(problem, min_size, rng, bar).run(self.n_starts)
            ]

        found = search(problem)
        if self.design_ is not None:
            # Fitted to all samples alike, covariates took part of any clusters that are unevenly spread over them.
            found = search(problem := self._problem(inputs, found))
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
        inputs, rng = Inputs.of(data, covariates, size_factors), random_generator(self.random_state)
        self._check_settings()
        learned = inputs
        if self.method == "vb" and self._searches() and inputs.n > (self.max_samples or inputs.n):
            learned = inputs.take(np.sort(rng.choice(inputs.n, self.max_samples, replace=False)))
        self._describe_inputs(learned, graph)
        with self._precision(), progress_bar(None, "Nebula", "run", self.progress) as bar:
            problem, starts = self._starts(learned, rng, bar)
            self._conclude(problem, problem.finish_best(starts, bar), learned, rng, bar)
        if learned is not inputs:
            del problem
            self._assign_all(inputs)
        return self

    def fit_grid(
        self, inputs: Inputs, graph: Graph | None, grid: list[dict[str, Any]], score: Callable[[np.ndarray], float]
    ) -> pd.DataFrame:
        """Take on the settings of `grid` whose labels score highest, and tabulate all. See `select`."""
        self._check_settings()
        self._describe_inputs(inputs, graph)
        own: dict[str, Any] = {
            "concentration": self.concentration,
            "sparsity": self.sparsity,
            "smoothness": self.smoothness,
        }
        priors, rng = [self._prior(**own | settings) for settings in grid], random_generator(self.random_state)
        with self._precision(), progress_bar(None, "Nebula", "run", self.progress) as bar:
            problem, starts = self._starts(inputs, rng, bar)
            checkpoints = Checkpoints.of(self, problem.data)
            outcomes = stack([problem.sweep(start, priors, checkpoints, bar) for start in starts])
            best_starts = np.nan_to_num(outcomes.elbo, nan=-np.inf).argmax(0)
            labels, elbos, iterations, converged = (part[best_starts, np.arange(len(grid))] for part in outcomes)
            labels = [renumber(row[: inputs.n]) for row in labels]
            scores = np.where(np.isfinite(elbos), list(map(score, labels)), np.nan)
            winner = int(np.nan_to_num(scores, nan=-np.inf).argmax())
            problem = replace(problem, prior=priors[winner])
            state = problem.finish(problem.start(starts[best_starts[winner]]), bar)
            self.set_params(**grid[winner])._conclude(problem, state, inputs, rng, bar)
        results = {"n_clusters": np.max(labels, axis=1) + 1, "n_iter": iterations, "converged": converged}
        table = pd.DataFrame(grid).assign(**results, score=scores)
        self.grid_ = table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
        return self.grid_

    def _conclude(
        self, problem: Problem, state: vb.State, inputs: Inputs, rng: np.random.Generator, bar: Any
    ) -> None:
        """Take the finished VB fit as the result, or sample from there."""
        self._adopt_variational(problem, state, inputs.n)
        if self.method == "gibbs":
            assert problem.embedding is not None
            points = problem.embedding.whitened(0.5).astype(self.dtype)
            padded = jnp.asarray(pad_rows(points, len(state.responsibilities)))
            target = jax.device_put(gibbs.Target(self.state_.families, problem.data, problem.prior, padded))
            disperse = (
                partial(dispersed, points, self.max_clusters, rng) if self.chain_start == "dispersed" else None
            )
            checkpoints = Checkpoints.of(self, target)
            sampler = Sampler(target, self.n_warmup, self.n_draws, self.thin, checkpoints, self.mesh, bar)
            self._adopt_sampled(
                problem, sampler.sample(first_chains(self.state_, self.n_chains, disperse, rng), inputs.n)
            )
        self._warn()
