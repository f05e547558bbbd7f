"""Turn training data into the problem that the trainer solves, and its solution back into networks."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctxnet.core import NetworkClass, NetworkModel, SampleModel, ScaledNetworkModel, SubspaceModel
from ctxnet.estimators.candidates import CONTEXT_SCALE, SIDE_SCALE
from ctxnet.statistics.archetypes import Archetypes, DenseArchetypes, LowRankArchetypes
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import rescaling_helps, shrunk_covariance, standard_form
from ctxnet.statistics.influence import edge_influences, tempered
from ctxnet.statistics.moments import Surface, remove_spreads, screen_spreads
from ctxnet.statistics.screening import Features, screen

_NETWORK_WAVES = 4
_MOST_PAIRS = 5000
_SHRUNK_ROWS = 20_000


@dataclass(frozen=True)
class Subspace:
    """The shared (p, p) matrix and (p, r) loadings of low-rank archetypes."""

    shared: np.ndarray
    loadings: np.ndarray
    is_covariance: bool


class Problem(NamedTuple):
    """What is left for training once means are gone.

    Attributes:
        x: the (n, p) genes or (n, r) components whose network is learned.
        errors: the independent rows of x if its edges are marginal, or else their errors given the other columns.
        log_spreads: what has been divided out of the genes.
        side: the features on which training is to learn further log-scales.
    """

    sample_model: SampleModel
    x: np.ndarray
    errors: np.ndarray
    log_spreads: Surface
    side: Features | None = None
    subspace: Subspace | None = None


def pooled_network(x: np.ndarray, groups: np.ndarray, pairwise: bool) -> tuple[np.ndarray, np.ndarray]:
    """One shrunk (p, p) network for centred rows, and the (p,) spreads that standardise them for it."""
    step = -(-len(x) // _SHRUNK_ROWS)
    scales = np.sqrt(np.mean(x[::step] ** 2, axis=0)) + 1e-12
    spectrum = shrunk_covariance(x[::step] / scales, groups[::step])
    network, spreads = standard_form(spectrum.power(1 if pairwise else -1), pairwise)
    return network, spreads * scales


def unscaled_problem(cohort: Cohort, x: np.ndarray, model: NetworkModel) -> Problem:
    """Every edge is free, and all genes have one variance."""
    return Problem(model, x, x[cohort.independent] - x.mean(0), Surface.constant(np.zeros(x.shape[1], np.float32)))


def scaled_problem(cohort: Cohort, x: np.ndarray, network_class: NetworkClass) -> Problem:
    """Every edge is free, and genes start from their pooled spreads."""
    model, pairwise = ScaledNetworkModel(network_class), network_class.pairwise
    network, spreads = pooled_network(x, cohort.groups, pairwise)
    z = x / spreads
    tested = z[cohort.independent]
    errors = tested if pairwise else tested - tested @ network
    return Problem(model, z, errors, Surface.constant(np.log(spreads)), screen_spreads(cohort, errors))


def low_rank_problem(cohort: Cohort, residuals: np.ndarray, network_class: NetworkClass, rank: int) -> Problem:
    """All genes share a full network, and context acts within its `rank` leading components.

    If the components' covariance moves while genes given components stay as they are, the genes'
    covariance and precision both move by a term of that rank.
    """
    log_spreads, z = remove_spreads(cohort, residuals)
    if not network_class.pairwise and not rescaling_helps(residuals, z, cohort.groups):
        log_spreads, z = Surface.constant(np.log(residuals.std(0))), residuals / residuals.std(0)
    spectrum = shrunk_covariance(z, cohort.groups)
    exponent = 1 if network_class.pairwise else -1
    shared = spectrum.power(exponent)
    roots = np.sqrt(np.diag(shared))
    shared /= roots
    shared /= roots[:, None]
    variances, directions = spectrum.variances[-rank:], spectrum.directions[:, -rank:]
    loadings = directions * variances ** (exponent / 2) / roots[:, None]
    components = z @ directions
    components /= components.std(0)  # more than `variances`, since these rows chose the directions
    log_spreads = Surface(
        log_spreads.features, log_spreads.slopes, log_spreads.intercepts + exponent * np.log(roots)
    )
    subspace = Subspace(shared, loadings, network_class.pairwise)
    return Problem(
        SubspaceModel(network_class.pairwise),
        components,
        components[cohort.independent],
        log_spreads,
        None,
        subspace,
    )


def screen_network(cohort: Cohort, problem: Problem, means: Surface) -> Features:
    """The features that the problem's edges depend on. What moves the means is the likeliest."""
    errors = problem.errors / problem.errors.std(0)
    errors = tempered(errors, np.square(errors).sum(1))
    errors /= errors.std(0)
    pairs: Any = np.triu_indices(errors.shape[1], 1)
    pairs = tuple(side[:: -(-len(side) // _MOST_PAIRS)] for side in pairs)
    targets = edge_influences(errors, (errors.T @ errors)[pairs] / len(errors), pairs)
    if problem.subspace is not None:  # there the diagonal is part of the network
        targets = np.c_[targets, errors**2]
    likely = () if means.features is None else means.features.columns
    return screen(cohort.basis, cohort.context[cohort.independent], targets, _NETWORK_WAVES, 2, likely)


def encoder_inputs(features: Features, context: np.ndarray) -> np.ndarray:
    """Features, enlarged by their relevance so that one ridge shrinks the doubtful ones most."""
    emphasis = features.variances**0.25
    emphasis *= CONTEXT_SCALE / np.sqrt((emphasis @ emphasis + 1e-30) / max(len(emphasis), 1))
    return features(context) * emphasis.astype(np.float32)


def side_inputs(features: Features, context: np.ndarray) -> np.ndarray:
    """Features on the scale of their prior effects on a log-spread."""
    return features(context) * (SIDE_SCALE * np.sqrt(features.variances)).astype(np.float32)


def as_archetypes(networks: np.ndarray, subspace: Subspace | None) -> Archetypes:
    """Trained (K, ., .) matrices as networks among genes."""
    if subspace is None:
        return DenseArchetypes(networks)
    return LowRankArchetypes(subspace.shared, subspace.loadings, networks, subspace.is_covariance)
