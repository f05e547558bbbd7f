"""The fit of contextualized networks, stage by stage as docs/networks-model.md describes it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxnet import core
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.execution import Execution
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.core.model import Parameters
from ctxnet.fitting.candidates import Candidate, network_candidates, network_units
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.fitting.data import TrainingData, encoder_inputs, side_inputs
from ctxnet.fitting.ensemble import Problem, Recipe, fit_ensemble
from ctxnet.fitting.network_records import FittedNetworks, NetworkFunction
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import shrunk_covariance, standard_form
from ctxnet.statistics.influence import edge_influences, tempered
from ctxnet.statistics.intervals import edge_intervals
from ctxnet.statistics.moments import ContextRegression, remove_means, screen_deviations
from ctxnet.statistics.novelty import Novelty
from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.screening import Features
from ctxnet.statistics.subspace import Subspace, leading_subspace

_ROWS_FOR_NOISE = 2000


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


class Centred(NamedTuple):
    """Expression as `centers + scales * (means(context) + residuals)`, with (n, p) residuals."""

    centers: np.ndarray
    scales: np.ndarray
    means: ContextRegression
    residuals: np.ndarray


class Scaled(NamedTuple):
    """What is left for training once means and standard deviations are gone.

    Attributes:
        x: the (n, p) genes or (n, r) components whose network is learned.
        errors: the judged rows of x if its edges are marginal, or else their errors given the other columns.
        log_deviations: what has been divided out of the genes.
        scale_features: the features on which training is to learn further log-scales.
        subspace: how the components make a network among the genes.
    """

    loss: core.SampleModel
    x: np.ndarray
    errors: np.ndarray
    log_deviations: ContextRegression
    scale_features: Features | None = None
    subspace: Subspace | None = None


def fit_networks(
    data: TrainingData, settings: NetworkSettings, recipe: Recipe, rng: np.random.Generator, execution: Execution
) -> FittedNetworks:
    """Means, variances, screening, the search and the members; then what the training rows say of the result."""
    n, p = data.x.shape
    rank = _rank(n, p, settings, recipe, execution)
    centred = centre(data, settings, rng)
    scaled = scale(data.cohort, centred.residuals, settings, rank)
    features = screen_edges(data.cohort, scaled, centred.means) if settings.screen_context else None
    ensemble = fit_ensemble(pose(data, scaled, features, settings, recipe), data.cohort, recipe, rng, execution)
    function = NetworkFunction(
        network_class=settings.network_class,
        design=data.design,
        centers=centred.centers,
        scales=centred.scales,
        means=centred.means,
        log_deviations=scaled.log_deviations,
        scale_features=scaled.scale_features,
        subspace=scaled.subspace,
        features=features,
        raw_context=not settings.standardize,
        ensemble=ensemble,
    )
    return assess(function, data, centred.residuals)


def _rank(n: int, p: int, settings: NetworkSettings, recipe: Recipe, execution: Execution) -> int | None:
    """The archetypes' rank, or `None` for whole ones. A fit that memory cannot hold is refused here."""
    can_be_low = (
        settings.network_class.unrestricted
        and settings.variances_follow_context
        and settings.prior_network is None
    )
    rank = settings.rank
    if isinstance(rank, str):
        affordable = min(CONSTANTS.rank, max(2, n // CONSTANTS.samples_per_component))
        rank = affordable if can_be_low and p > CONSTANTS.most_dense_genes else None
    if rank is None:
        n_archetypes = recipe.n_archetypes or CONSTANTS.published_archetypes
        n_matrices = n_archetypes * (recipe.n_bootstraps + 8) + 4 * max(recipe.batch_size, 256)
        for check in (check_memory, execution.check_memory):
            check(8 * n_matrices * p**2, f"Fitting whole archetypes of {p:,} genes", "Use the default rank.")
        return None
    if not can_be_low:
        raise InputError('rank needs variances="context", no prior_network and an unrestricted network class.')
    check_memory(24 * p * (p + n), f"Fitting {p:,} genes in {n:,} samples", "Keep fewer genes.")
    return min(rank, p)


def centre(data: TrainingData, settings: NetworkSettings, rng: np.random.Generator) -> Centred:
    """Stage 1: remove the means, which also fills any gaps."""
    centers, scales = data.genes.means, data.genes.scales
    means, residuals = remove_means(data.cohort, data.x, settings.means_follow_context, rng)
    if settings.standardize:
        return Centred(centers, scales, means, residuals)
    means, residuals = means.times(scales), residuals * scales.astype(np.float32)
    if settings.means_follow_context:
        return Centred(centers, np.ones_like(scales), means, residuals)
    # The published recipe sees the values as they are, and mixes intercepts for them.
    values = residuals + (means.intercepts + centers.astype(np.float32))
    no_means = ContextRegression.constant(np.zeros_like(values[0]))
    return Centred(np.zeros_like(centers), np.ones_like(scales), no_means, values)


def pooled_network(x: np.ndarray, sampling: Sampling, pairwise: bool) -> tuple[np.ndarray, np.ndarray]:
    """One shrunk (p, p) network for centred rows, and the (p,) deviations that standardise them for it."""
    if len(x) > CONSTANTS.most_pooled_rows:  # at random, since rows often come in a cycle of visits
        rows = np.random.default_rng(0).choice(len(x), CONSTANTS.most_pooled_rows, replace=False)
        x, sampling = x[rows], sampling.take(rows)
    weighted = sampling.weighted(x)
    scales = np.sqrt(np.mean(weighted**2, axis=0)) + 1e-12
    spectrum = shrunk_covariance(weighted / scales, sampling.groups)
    network, deviations = standard_form(spectrum.power(1 if pairwise else -1), pairwise)
    return network, deviations * scales


def scale(cohort: Cohort, residuals: np.ndarray, settings: NetworkSettings, rank: int | None) -> Scaled:
    """Stage 2: divide out the standard deviations, and pick the loss that suits what is left."""
    network_class, pairwise = settings.network_class, settings.network_class.pairwise
    if rank is not None:
        subspace, components, log_deviations = leading_subspace(cohort, residuals, pairwise, rank)
        errors = components[cohort.judged]
        return Scaled(core.SubspaceModel(pairwise), components, errors, log_deviations, subspace=subspace)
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


def screen_edges(cohort: Cohort, scaled: Scaled, means: ContextRegression) -> Features:
    """Stage 3: the features that the edges depend on. What moves the means is the likeliest."""
    sampling = cohort.judged_sampling
    errors = scaled.errors / sampling.deviations(scaled.errors)
    errors = tempered(errors, np.square(errors).sum(1))
    errors /= sampling.deviations(errors)
    sources, targets = np.triu_indices(errors.shape[1], 1)
    step = math.ceil(len(sources) / CONSTANTS.most_screened_edges)
    pairs = sources[::step], targets[::step]
    weighted = sampling.weighted(errors)
    influences = edge_influences(errors, (weighted.T @ weighted)[pairs] / len(errors), pairs)
    if scaled.subspace is not None:  # there the diagonal is part of the network
        influences = np.c_[influences, errors**2]
    likely = () if means.features is None else means.features.columns
    return cohort.screen(influences, CONSTANTS.network_curves, CONSTANTS.network_rounds, likely)


def pose(
    data: TrainingData, scaled: Scaled, features: Features | None, settings: NetworkSettings, recipe: Recipe
) -> Problem:
    """The networks as a loss like any other, with the candidates for stages 4 and 5."""
    cohort, pairwise = data.cohort, settings.network_class.pairwise
    if features is not None:
        context = encoder_inputs(features, cohort.context)
    else:
        context = data.design.transform(data.frame, standardize=settings.standardize)
    side = None if scaled.scale_features is None else side_inputs(scaled.scale_features, cohort.context)
    (n, p), n_features = scaled.x.shape, context.shape[1]

    if settings.penalized:
        is_low_rank = scaled.subspace is not None
        candidates = network_candidates(recipe.n_archetypes, settings.mixing, n_features, fixed_base=is_low_rank)
    else:
        n_archetypes = (recipe.n_archetypes or CONSTANTS.published_archetypes) if n_features else 0
        candidates = [Candidate(n_archetypes, convex=settings.mixing == "convex")]

    def origin(candidate: Candidate, rows: np.ndarray) -> Parameters | None:
        if candidate.from_pooled and side is not None:
            return {"network": pooled_network(scaled.x[rows], cohort.sampling.take(rows), pairwise)[0]}
        if settings.prior_network is not None:
            return {"network": settings.prior_network}
        # Zeros give all candidates one shape, and so one compiled program.
        return {"network": np.zeros((p, p))} if settings.penalized else None

    mean_square = np.einsum("n,np,np->", cohort.weights, scaled.x, scaled.x, dtype=float) / n
    return Problem(
        loss=scaled.loss,
        samples=core.Samples(context, scaled.x, side),
        candidates=candidates,
        searches=settings.penalized,
        units=network_units(p, n_features) if settings.penalized else None,
        steps=CONSTANTS.network_steps,
        origin=origin,
        empty_loss=mean_square * p if pairwise else mean_square,
    )


def assess(function: NetworkFunction, data: TrainingData, residuals: np.ndarray) -> FittedNetworks:
    """Stage 6: the noise, the intervals and the familiar contexts, from the training rows."""
    rows, sampling, context = data.cohort.judged, data.cohort.judged_sampling, data.cohort.context
    networks = function(data.frame.iloc[rows])
    z = (residuals[rows] * function.scales / networks.spreads).astype(np.float32)
    noise = 1.0
    if not function.network_class.pairwise:
        some = np.sort(np.random.default_rng(0).permutation(len(z))[:_ROWS_FOR_NOISE])
        noise = float(sampling.take(some).means(networks[some].joint_errors(z[some]) ** 2).mean())
    intervals = None
    if function.scale_features is not None:
        intervals = edge_intervals(networks, z, sampling)

    encoded = np.arange(context.shape[1]) if function.features is None else function.features.columns
    relevant = np.unique(data.design.sources[encoded if function.ensemble.varies else []])
    others = (function.means.features, function.log_deviations.features, function.scale_features)
    used = np.concatenate([encoded, *(features.columns for features in others if features is not None)])
    novelty = Novelty.fit(context, rows, np.unique(used))
    return FittedNetworks(function, data.genes, noise, intervals, novelty, data.design.columns[relevant])
