"""The fit of contextualized networks, stage by stage as docs/networks-model.md describes it."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import chex
import numpy as np

from ctxnet import core
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.core.model import Parameters
from ctxnet.fitting.assessment import assess
from ctxnet.fitting.candidates import Candidate, network_candidates, network_units
from ctxnet.fitting.centring import Centred, centre
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.fitting.data import TrainingData, at_width, encoder_inputs, side_inputs
from ctxnet.fitting.ensemble import Problem, Recipe, fit_ensemble
from ctxnet.fitting.network_records import FittedNetworks, NetworkFunction
from ctxnet.fitting.newcomers import fit_newcomers
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.counts import fit_count_moments
from ctxnet.statistics.covariance import pooled_network
from ctxnet.statistics.influence import edge_influences, tempered
from ctxnet.statistics.limits import MOST_TARGETS
from ctxnet.statistics.lone_edges import screen_influences, screen_lone_edges
from ctxnet.statistics.moments import ContextRegression, screen_deviations
from ctxnet.statistics.necessity import Screened
from ctxnet.statistics.screening import Features
from ctxnet.statistics.subspace import FittedSubspace, fit_subspace


@dataclass(frozen=True)
class NetworkSettings:
    """The user's settings for the model. `ContextualizedNetworks` describes them."""

    network_class: core.NetworkClass
    mixing: str
    penalized: bool
    prior_network: np.ndarray | None
    means_follow_context: bool
    variances_follow_context: bool
    screen_context: bool
    standardize: bool
    rank: int | str | None


class Scaled(NamedTuple):
    """What is left for training once means and standard deviations are gone.

    Attributes:
        x: the (n, p) genes or (n, r) components whose network is learned, or what the loss reads of counts.
        errors: the judged rows of x if its edges are marginal, or else their errors given the other columns.
        log_deviations: what has been divided out of the genes.
        scale_features: the features on which training is to learn further log-scales.
        subspace: how the components make a network among the genes.
        information: what a row is worth, beside one without noise.
    """

    loss: core.SampleModel
    x: chex.ArrayTree
    errors: np.ndarray
    log_deviations: ContextRegression
    scale_features: Features | None = None
    subspace: FittedSubspace | None = None
    information: float = 1.0


def fit_networks(
    data: TrainingData, settings: NetworkSettings, recipe: Recipe, rng: np.random.Generator, execution: Execution
) -> FittedNetworks:
    """Means, variances, screening, the search and the members; then what the training rows say of the result."""
    rank = _rank(data, settings, recipe, execution)
    resamples = rng.spawn(recipe.n_bootstraps if recipe.n_bootstraps > 1 else 0)
    centred, scaled, screenings = prepare(data, settings, rank, rng, resamples)
    features = _features(screenings)
    problem = pose(data, scaled, features, settings, recipe)

    def from_rows(rows: np.ndarray) -> Problem:
        known = replace(data, cohort=data.cohort.only(rows))
        _, own, own_screenings = prepare(known, settings, rank, rng, [])
        return pose_again(problem, known, own, _features(own_screenings), settings)

    ensemble = fit_ensemble(problem._replace(from_rows=from_rows), data.cohort, recipe, rng, execution)
    is_plain = (
        isinstance(scaled.loss, core.ScaledNetworkModel)
        and settings.standardize
        and settings.network_class.unrestricted
    )
    function = NetworkFunction(
        network_class=settings.network_class,
        design=data.design,
        centers=centred.centers,
        scales=centred.scales,
        means=centred.means,
        log_deviations=scaled.log_deviations,
        scale_features=scaled.scale_features,
        subspace=None if scaled.subspace is None else scaled.subspace.subspace,
        features=features,
        raw_context=not settings.standardize,
        ensemble=ensemble,
        detection=centred.detection,
        logarithm=data.logarithm,
        newcomers=fit_newcomers(data, settings.network_class.pairwise, rng) if is_plain else None,
        of_counts=data.size_factors is not None,
    )
    behind = screenings if ensemble.varies else []
    if scaled.subspace is not None and function.moving_edges is not None:
        behind = [*behind, scaled.subspace.screened]
    return assess(function, data, centred.residuals, behind)


def prepare(
    data: TrainingData,
    settings: NetworkSettings,
    rank: int | None,
    rng: np.random.Generator,
    resamples: list[np.random.Generator],
) -> tuple[Centred, Scaled, list[Screened]]:
    """Stages 1 to 3, learned from the rows that have a weight."""
    if data.size_factors is None:
        centred = model_means(data, settings, rng)
        scaled = scale(data.cohort, centred, settings, rank, resamples)
    else:
        centred, scaled = model_counts(data, data.size_factors, settings)
    return centred, scaled, screen_edges(data.cohort, scaled, centred.means) if settings.screen_context else []


def _rank(data: TrainingData, settings: NetworkSettings, recipe: Recipe, execution: Execution) -> int | None:
    """The archetypes' rank, or `None` for whole ones. A fit that memory cannot hold is refused here."""
    n, p = data.x.shape
    can_be_low = (
        settings.network_class.unrestricted and settings.variances_follow_context and data.size_factors is None
    )
    rank = settings.rank
    if isinstance(rank, str):
        affordable = min(CONSTANTS.rank, max(2, n // CONSTANTS.samples_per_component))
        rank = affordable if can_be_low and p > CONSTANTS.most_dense_genes else None
    if rank is None:
        n_archetypes = recipe.n_archetypes or CONSTANTS.published_archetypes
        n_matrices = n_archetypes * (recipe.n_bootstraps + 8) + 4 * max(recipe.batch_size, 256)
        for check in (check_memory, execution.check_memory):
            check(
                8 * n_matrices * p**2,
                f"Fitting whole archetypes of {p:,} genes",
                "Keep fewer genes, or use the default rank.",
            )
        return None
    if not can_be_low:
        raise InputError('rank needs variances="context", no size_factors and an unrestricted network class.')
    check_memory(
        4 * p * ((10 + recipe.n_bootstraps) * p + 8 * n),
        f"Fitting {p:,} genes in {n:,} samples",
        "Keep fewer genes.",
    )
    return min(rank, p)


def model_means(data: TrainingData, settings: NetworkSettings, rng: np.random.Generator) -> Centred:
    """Stage 1. The published recipe sees the values as they are, and mixes intercepts for them."""
    centred = centre(data, rng, settings.means_follow_context, floors=settings.variances_follow_context)
    if settings.standardize:
        return centred
    return centred.in_given_units() if settings.means_follow_context else centred.in_given_units().uncentred()


def model_counts(
    data: TrainingData, size_factors: np.ndarray, settings: NetworkSettings
) -> tuple[Centred, Scaled]:
    """Stages 1 and 2 for counts: each gene's level and dispersion."""
    if not settings.variances_follow_context:
        raise InputError('size_factors need variances="context". For paper(), take logs of the counts.')
    log_means, log_deviations, counts = fit_count_moments(data.cohort, data.x, size_factors)
    scores, zeros = np.asarray(counts.scores), np.zeros(data.x.shape[1])
    information = float(data.cohort.sampling.means(np.mean(counts.reliabilities, axis=1) ** 2))
    n, p = scores.shape
    ridge = (
        0.0 if settings.network_class.pairwise else 2 * math.sqrt(p / (CONSTANTS.context_share * n * information))
    )
    x = counts, np.full(n, 1 / information, np.float32), np.full(n, ridge, np.float32)
    information = min(1, information * (1 + ridge) ** 2)
    scale_features = None if settings.network_class.pairwise else log_means.features
    loss = core.CountNetworkModel(settings.network_class)
    scaled = Scaled(loss, x, scores[data.cohort.judged], log_deviations, scale_features, information=information)
    return Centred(zeros, zeros + 1, log_means, scores), scaled


def _used_columns(means: ContextRegression) -> np.ndarray:
    return np.empty(0, int) if means.features is None else means.features.columns


def scale(
    cohort: Cohort,
    centred: Centred,
    settings: NetworkSettings,
    rank: int | None,
    resamples: list[np.random.Generator],
) -> Scaled:
    """Stage 2: divide out the standard deviations, and pick the loss that suits what is left."""
    network_class, pairwise = settings.network_class, settings.network_class.pairwise
    residuals = centred.residuals
    if rank is not None:
        likely = _used_columns(centred.means)
        fitted = fit_subspace(cohort, residuals, pairwise, rank, likely, settings.prior_network, resamples)
        errors = fitted.components[cohort.judged]
        return Scaled(
            core.SubspaceModel(pairwise), fitted.components, errors, fitted.log_deviations, subspace=fitted
        )
    if not settings.variances_follow_context:
        loss = core.NetworkModel(network_class, intercepts=not settings.means_follow_context)
        errors = residuals[cohort.judged] - cohort.sampling.means(residuals)
        return Scaled(loss, residuals, errors, ContextRegression.constant(np.zeros_like(residuals[0])))
    network, deviations = pooled_network(residuals, cohort.sampling, pairwise)
    z = residuals / deviations
    errors = z[cohort.judged]
    if not pairwise:
        errors = errors - errors @ network
    log_deviations = ContextRegression.constant(np.log(deviations))
    return Scaled(
        core.ScaledNetworkModel(network_class), z, errors, log_deviations, screen_deviations(cohort, errors)
    )


def screen_edges(cohort: Cohort, scaled: Scaled, means: ContextRegression) -> list[Screened]:
    """Stage 3: what all edges depend on, and what a few do. What moves the means is the likeliest."""
    sampling = cohort.judged_sampling
    errors = scaled.errors / sampling.deviations(scaled.errors)
    errors = tempered(errors, np.square(errors).sum(1))
    errors /= sampling.deviations(errors)
    sources, targets = np.triu_indices(errors.shape[1], 1)
    step = math.ceil(len(sources) / MOST_TARGETS)
    pairs = sources[::step], targets[::step]
    weighted = sampling.weighted(errors)
    influences = edge_influences(errors, (weighted.T @ weighted)[pairs] / len(errors), pairs)
    if scaled.subspace is not None:  # there the diagonal is part of the network
        influences = np.c_[influences, errors**2]
    likely = _used_columns(means)
    broad = screen_influences(cohort, influences, likely)
    return [broad] if scaled.subspace is not None else [broad, screen_lone_edges(cohort, errors, likely)]


def _features(screenings: list[Screened]) -> Features | None:
    return reduce(Features.joined, (own.features for own in screenings)) if screenings else None


def pose(
    data: TrainingData,
    scaled: Scaled,
    features: Features | None,
    settings: NetworkSettings,
    recipe: Recipe,
) -> Problem:
    """The networks as a loss like any other, with the candidates for stages 4 and 5."""
    cohort, pairwise = data.cohort, settings.network_class.pairwise
    if features is not None:
        context = encoder_inputs(features, cohort.context)
    else:
        context = data.design.transform(data.frame, standardize=settings.standardize)
    side = None if scaled.scale_features is None else side_inputs(scaled.scale_features, cohort.context)
    p, n_features = scaled.errors.shape[1], context.shape[1]

    if settings.penalized:
        is_low_rank = scaled.subspace is not None
        candidates = network_candidates(recipe.n_archetypes, settings.mixing, n_features, fixed_base=is_low_rank)
    else:
        n_archetypes = (recipe.n_archetypes or CONSTANTS.published_archetypes) if n_features else 0
        candidates = [Candidate(n_archetypes, convex=settings.mixing == "convex")]

    empty_loss = np.inf
    if isinstance(scaled.x, np.ndarray):
        empty_loss = np.einsum("n,np,np->", cohort.weights, scaled.x, scaled.x, dtype=float) / len(context)
    return Problem(
        loss=scaled.loss,
        samples=core.Samples(context, scaled.x, side),
        candidates=candidates,
        searches=settings.penalized,
        units=network_units(p, n_features, scaled.information) if settings.penalized else None,
        steps=CONSTANTS.network_steps,
        n_averaged=CONSTANTS.network_members,
        origin=partial(_origin, cohort, scaled, settings),
        empty_loss=empty_loss * p if pairwise else empty_loss,
    )


def pose_again(
    problem: Problem, data: TrainingData, scaled: Scaled, features: Features | None, settings: NetworkSettings
) -> Problem:
    """The problem with what other rows made of stages 1 to 3, in the same shapes."""
    context, _, side = problem.samples
    if features is not None:
        context = at_width(encoder_inputs, features, data.cohort.context, np.shape(context)[1])
    if side is not None and scaled.scale_features is not None:
        side = at_width(side_inputs, scaled.scale_features, data.cohort.context, side.shape[1])
    origin = partial(_origin, data.cohort, scaled, settings)
    return problem._replace(samples=core.Samples(context, scaled.x, side), origin=origin)


def _origin(
    cohort: Cohort, scaled: Scaled, settings: NetworkSettings, candidate: Candidate, rows: np.ndarray
) -> Parameters | None:
    """What a candidate that trains on these rows starts from and shrinks toward."""
    if candidate.from_pooled and isinstance(scaled.loss, core.ScaledNetworkModel):
        x, sampling = np.asarray(scaled.x)[rows], cohort.sampling.take(rows)
        return {"network": pooled_network(x, sampling, settings.network_class.pairwise)[0]}
    if settings.prior_network is not None and scaled.subspace is None:
        return {"network": settings.prior_network}
    # Zeros give all candidates one shape, and so one compiled program.
    return {"network": np.zeros((scaled.errors.shape[1],) * 2)} if settings.penalized else None
