"""Nebula's settings, each with its default and its check."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike

import jax
from numpy.typing import ArrayLike

from ctxnet.cohort.checks import Seed, check_between, check_choice, check_count
from nebula_jax.core import Family


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The model, and how it is fitted.

    Args:
        max_clusters: where the Dirichlet process is truncated: the paper's H. Default 20.
        n_clusters: exactly so many clusters, whatever `max_clusters` says. By default the fit chooses.
            Other starts than the search, and Gibbs, take it as their truncation, and warn if they use fewer.
        cluster_by: the modalities that decide the clusters. The others only get markers. By default all.
        method: "vb" (the default) for variational Bayes, or "gibbs" to go on from its answer with MCMC.
        likelihoods: one, or a mapping from modalities to them: "gaussian", "bernoulli", "categorical",
            "counts", "poisson", "negative_binomial" or a `core.Family`. By default they are inferred.
        null: "fitted" (the default) fits each feature's null to all samples. "fixed" keeps that of the family.
        max_factors: latent factors for each continuous modality. With 0, features are independent. Default 30.
        concentration: the paper's alpha. A higher one makes the search choose a finer level. Default 1.
        sparsity: the paper's eta, minus the prior log-odds of selection: one, or a mapping from modalities.
            Default 3. For markers it is then adapted to how many features differ.
        feature_sparsity: maps features, or gene sets of the graph, to an eta of their own.
        smoothness: the paper's nu: one, or a mapping from modalities and from pairs of them. Default 2.5.
        scale_by_degree: whether a feature's couplings add up to about nu, however many they are. Default true.
        factorized: whether VB treats parameters as independent of selection, as published. Default false.
        start: "search" (the default) for a partition at every level, "random" for nearly uniform
            responsibilities, or (n, max_clusters) logits of the first responsibilities.
        n_starts: how many random starts, of which the best ELBO wins. The search needs none. Default 4.
        min_cluster_size: the search proposes no cluster of fewer samples, so that outliers do not get their own.
            Default 5.
        max_samples: a larger cohort's clusters are learned by VB from so many samples, random ones and the
            strangest, and then every sample is assigned. `None` learns from all, in memory that grows as
            samples x clusters x factors. Default 20,000.
        max_iter: VB stops after so many iterations. Default 1,000.
        tol: it also stops when no probability moves further than this. Default 0.0001.
        elbo_tol: it also stops when the ELBO rises by less than this for each sample, in nats. Default 0.001.
        n_chains: of Gibbs. Default 4.
        n_warmup: sweeps that each chain drops. Default 200.
        n_draws: sweeps that each chain keeps. Default 500.
        thin: one sweep in so many is kept. Default 1.
        chain_start: "vb" (the default) for draws from VB's answer, or "dispersed" for random partitions.
            After a search, those take `n_warmup` more sweeps to come down from too many clusters.
        checkpoint: a folder for the progress of chains and grids. A rerun goes on from there.
        mesh: devices to spread samples, random starts, chains and grids over; see `ctxnet.make_mesh`.
        dtype: "float32" (the default) or "float64".
        progress: whether to show a bar. By default one shows for long fits in a terminal or notebook.
        random_state: a seed. The same seed gives the same fit.
    """

    max_clusters: int = field(default=20, kw_only=False)
    n_clusters: int | None = None
    cluster_by: str | Sequence[str] | None = None
    method: str = "vb"
    likelihoods: str | Family | Mapping[str, str | Family] | None = None
    null: str = "fitted"
    max_factors: int = 30
    concentration: float = 1.0
    sparsity: float | Mapping[str, float] = 3.0
    feature_sparsity: Mapping[Hashable, float] | None = None
    smoothness: float | Mapping[str | tuple[str, str], float] = 2.5
    scale_by_degree: bool = True
    factorized: bool = False
    start: str | ArrayLike = "search"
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
    random_state: Seed = None


def searches(settings: Settings) -> bool:
    """Whether the fit starts from the search."""
    return isinstance(settings.start, str) and settings.start == "search"


def check_settings(settings: Settings) -> None:
    """Raise for a setting that no data could make right."""
    check_choice("method", settings.method, ["vb", "gibbs"])
    check_choice("chain_start", settings.chain_start, ["vb", "dispersed"])
    check_choice("null", settings.null, ["fitted", "fixed"])
    check_choice("dtype", settings.dtype, ["float32", "float64"])
    if isinstance(settings.start, str):
        check_choice("start", settings.start, ["search", "random"])
    for name in ("max_clusters", "n_starts", "min_cluster_size", "max_iter", "n_chains", "thin"):
        check_count(name, getattr(settings, name))
    check_count("n_clusters", settings.n_clusters, optional=True)
    check_count("n_warmup", settings.n_warmup, least=0)
    check_count("n_draws", settings.n_draws, least=4)
    check_count("max_samples", settings.max_samples, least=2, optional=True)
    check_count("max_factors", settings.max_factors, least=0)
    check_between("concentration", settings.concentration)
    check_between("tol", settings.tol, closed=True)
    check_between("elbo_tol", settings.elbo_tol or 0, closed=True)
