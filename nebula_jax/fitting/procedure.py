"""The fit of Nebula, stage by stage as docs/nebula-model.md describes it."""

import math
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special

from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.tables import SampleOrder
from nebula_jax.fitting.chains import Nodes, SearchedLevel, sample_posterior
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.embedding import Embedding
from nebula_jax.fitting.levels import Ladder
from nebula_jax.fitting.problem import Problem
from nebula_jax.fitting.records import FittedClusters, InputLayout, Levels
from nebula_jax.fitting.screening import dependent_modalities
from nebula_jax.fitting.search import Search
from nebula_jax.fitting.settings import Settings, searches
from nebula_jax.fitting.setup import favoured_features, lay_out, prior_of, set_up
from nebula_jax.fitting.strays import by_strangeness, with_rare_axes
from nebula_jax.fitting.summaries import Summarizer, assign_all
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.inputs.graph import Graph

_START_DEVIATION = 0.01  # of the published random logits
_PILOT_SAMPLES = 4096
_PILOT_CLUSTERS = 16
_STRAY_SHARE = 0.025  # of the samples that are learned from
_LEVELS_BEYOND = 2  # the chosen one
_CLUSTER_BUCKET = 8  # room for clusters comes in multiples of this, so that fits share compiled programs


class Job(NamedTuple):
    """What every stage of one fit may need. `strays` are the positions of samples picked for their strangeness."""

    inputs: Inputs
    layout: InputLayout
    settings: Settings
    rng: np.random.Generator
    execution: Execution
    constants: Constants
    strays: np.ndarray | None = None


class Starts(NamedTuple):
    """Where VB starts from: the rungs of a `ladder`, or else (n, H) `responsibilities`."""

    problem: Problem
    embedding: Embedding | None
    ladder: Ladder | None
    responsibilities: list[np.ndarray]


def fit_clusters(
    inputs: Inputs,
    graph: Graph,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
    constants: Constants = Constants(),  # noqa: B008
    nodes: Nodes | None = None,
) -> FittedClusters:
    """Lay out the inputs, find starts, run VB from them, and perhaps sample from its answer."""
    if settings.n_clusters and not searches(settings):
        settings = replace(settings, max_clusters=settings.n_clusters)
    with jax.enable_x64(settings.dtype == "float64"):
        learned, strays = _subsample(inputs, graph, settings, rng, execution, constants)
        job = Job(
            learned, lay_out(learned, graph, settings, execution), settings, rng, execution, constants, strays
        )
        fitted = finish(job, find_starts(job), nodes)
    return fitted if learned is inputs else assign_all(fitted, inputs)


def _subsample(
    inputs: Inputs,
    graph: Graph,
    settings: Settings,
    rng: np.random.Generator,
    execution: Execution,
    constants: Constants,
) -> tuple[Inputs, np.ndarray | None]:
    """The samples that clusters are learned from: a random part and the strangest of all. And where those are."""
    limit = settings.max_samples
    if limit is None or inputs.n <= limit or settings.method != "vb" or not searches(settings):
        return inputs, None
    order = rng.permutation(inputs.n)
    some = inputs.take(np.sort(order[: min(limit, _PILOT_SAMPLES)]))
    strays = order[:0]
    if len(some.tables) == len(inputs.tables):  # a modality that is so rare has no common types
        layout = lay_out(some, graph, settings, execution)
        pilot, views = set_up(some, layout, settings, np.ones((some.n, 1)), execution, constants)
        points = Embedding.join(views, list(favoured_features(layout, settings)), [], constants).points
        strays = by_strangeness(inputs, layout, with_room(pilot, _PILOT_CLUSTERS), points, rng)
    strays = strays[: int(_STRAY_SHARE * limit)]
    kept = np.sort(pd.unique(np.r_[strays, order])[:limit])
    return inputs.take(kept), kept.searchsorted(strays) if len(strays) else None


def _start_logits(inputs: Inputs, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    """(starts, n, H) random logits, or the user's."""
    shape = (inputs.n, settings.max_clusters)
    if isinstance(settings.start, str):
        return rng.normal(0, _START_DEVIATION, (settings.n_starts, *shape))
    logits = np.asarray(settings.start, float)
    if logits.shape != shape or not np.isfinite(logits).all():
        raise InputError(f"start must be finite logits of shape {shape}; got shape {logits.shape}.")
    return logits[SampleOrder(inputs.samples, inputs.n).order_of(settings.start, "The data and start")][None]


def find_starts(job: Job) -> Starts:
    """Put the data on the device and, by default, search for a partition at each level."""
    inputs, layout, settings, rng, execution, constants, _ = job
    masks = favoured_features(layout, settings)
    problem, views = set_up(inputs, layout, settings, np.ones((inputs.n, 1)), execution, constants)
    if not searches(settings):
        embedding = Embedding.join(views, list(masks), [], constants) if settings.method == "gibbs" else None
        return Starts(
            problem, embedding, None, list(special.softmax(_start_logits(inputs, settings, rng), axis=-1))
        )

    dependent = dependent_modalities(inputs, layout, masks, constants)
    ladder = _climb(job, problem, Embedding.join(views, list(masks), dependent, constants))
    if layout.design is not None:
        # Fitted to all samples alike, covariates took part of any clusters that are unevenly spread over them.
        labels = ladder.rungs[ladder.choice(settings.concentration) - 1].labels
        del problem
        problem, views = set_up(inputs, layout, settings, np.eye(labels.max() + 1)[labels], execution, constants)
        ladder = _climb(job, problem, Embedding.join(views, list(masks), dependent, constants))
    return Starts(problem, ladder.embedding, ladder, [])


def _climb(job: Job, problem: Problem, embedding: Embedding) -> Ladder:
    if job.strays is not None and problem.residuals is not None:
        embedding = with_rare_axes(embedding, problem, job.strays, job.constants)
    n, settings = job.inputs.n, job.settings
    told = settings.n_clusters or 1
    min_size = min(settings.min_cluster_size, math.ceil(n / 10))
    most = max(told, min(settings.max_clusters, n // max(min_size, 2)))
    search = Search(embedding.points, most, min_size, job.constants)
    at_least = max(job.constants.fewest_levels, told + _LEVELS_BEYOND)
    return Ladder.climb(embedding, search, at_least, settings.concentration, job.execution.bar.update)


def level_of(ladder: Ladder, settings: Settings) -> int:
    """The number of clusters: the user's, or else the ladder's choice."""
    return settings.n_clusters or ladder.choice(settings.concentration)


def _resampled_levels(ladder: Ladder | None, settings: Settings) -> list[int] | None:
    """The level that each subsample prefers, unless the user gave one or there is none coarser."""
    if ladder is None or settings.n_clusters or (chosen := level_of(ladder, settings)) <= 2:
        return None
    if 2 * len(ladder.resamples.rows) < len(ladder.embedding.points):
        return None  # far fewer samples support fewer clusters, which says nothing against these
    return ladder.resamples.levels(min(chosen + _LEVELS_BEYOND, len(ladder.rungs)), settings.concentration)


def with_room(problem: Problem, n_clusters: int) -> Problem:
    """The problem, truncated a little above so many clusters."""
    return replace(problem, max_clusters=_CLUSTER_BUCKET * math.ceil(n_clusters / _CLUSTER_BUCKET))


def finish(job: Job, starts: Starts, nodes: Nodes | None = None) -> FittedClusters:
    """VB from the starts. Its answer is the result, or Gibbs goes on from there."""
    inputs, layout, settings, rng, execution, *_ = job
    problem = starts.problem
    ising = prior_of(layout, settings, for_markers=True).ising
    deciding = list(favoured_features(layout, settings))
    summarizer = Summarizer(layout, inputs.samples, ising, deciding, starts.embedding, starts.ladder)
    if starts.ladder is None:
        fitted = summarizer.variational(problem, problem.finish_best(starts.responsibilities, execution))
    else:
        fitted = _fit_levels(job, problem, starts.ladder, summarizer)
    if settings.method == "vb":
        return fitted
    assert starts.embedding is not None
    level = None
    if starts.ladder is not None and nodes is None:  # VB's partition knows nothing of any nodes
        level = SearchedLevel(fitted.labels, starts.ladder.search.min_size)
    posterior = sample_posterior(
        problem, starts.embedding.points, fitted.variational.state, settings, rng, execution, nodes, level
    )
    return summarizer.sampled(fitted, problem, posterior, _resampled_levels(starts.ladder, settings))


def _fit_levels(job: Job, problem: Problem, ladder: Ladder, summarizer: Summarizer) -> FittedClusters:
    """The model at the chosen level, which holds those at the others."""
    settings = job.settings
    chosen = level_of(ladder, settings)
    rungs = ladder.rungs[: max(job.constants.fewest_levels, chosen + _LEVELS_BEYOND)]

    def fit(k: int, problem: Problem) -> FittedClusters:
        steps = None if k == chosen else job.constants.side_iterations
        state = problem.finish_level(rungs[k - 1].labels, ladder.search.min_size, steps, job.execution.bar)
        return summarizer.assured(problem, state, _resampled_levels(ladder, settings) if k == chosen else None)

    roomy = with_room(problem, len(rungs))
    fitted = fit(chosen, roomy)
    levels = [(fitted if k == chosen else fit(k, roomy)).as_level() for k in range(1, len(rungs) + 1)]
    if settings.method == "gibbs":  # chains would fill any room to spare
        fitted = fit(chosen, replace(problem, max_clusters=chosen))

    table = ladder.describe([level.labels for level in levels], job.rng)
    elbos = np.array([level.variational.elbo_trace[-1] for level in levels])
    table.insert(0, "evidence", elbos - elbos[0])
    reached_limit = settings.n_clusters is None and chosen == settings.max_clusters > 1
    return replace(fitted, levels=Levels(levels, table, chosen, reached_limit))
