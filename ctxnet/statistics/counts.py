"""Each gene's level and dispersion behind its counts, and what networks of expression imply for counts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ctxnet.core import Counts
from ctxnet.statistics.archetypes import DenseArchetypes
from ctxnet.statistics.basis import MOST_CURVES
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import standard_form
from ctxnet.statistics.log_linear import MOST_FEATURES, fit_log_linear, fit_rates
from ctxnet.statistics.moments import MEAN_SCREENING_ROUNDS, ContextRegression
from ctxnet.statistics.sample_networks import SampleNetworks, positive_definite

# The prior of a log dispersion: UMI counts within a cell type have about this one, give or take a factor of e.
_USUAL_DISPERSION = 0.3
_DISPERSION_SPREAD = 0.5
_LARGEST_SQUARE = 100.0  # of a standard score; more is a cell of another kind
_CELLS_AT_ONCE = 64  # each has several (p, p) matrices


class CountMoments(NamedTuple):
    """The logarithms of each gene's expected count at a size factor of one and of its standard deviation there,
    without Poisson noise; and the training cells' (n, p) `counts` with those."""

    log_means: ContextRegression
    log_deviations: ContextRegression
    counts: Counts


def fit_count_moments(cohort: Cohort, x: np.ndarray, size_factors: np.ndarray) -> CountMoments:
    """From (n, p) counts, which may have gaps, and their (n,) size factors."""
    rows = cohort.judged
    typical = np.median(size_factors)
    sizes = (size_factors / typical).astype(np.float32)[:, None]
    relative = x[rows] / sizes[rows]
    relative = np.where(np.isnan(relative), np.nanmean(relative, axis=0), relative)
    features = cohort.screen(relative, MOST_CURVES, MEAN_SCREENING_ROUNDS).strongest(MOST_FEATURES)
    log_rates = fit_rates(cohort, features, x[rows], sizes[rows, 0])
    means = np.exp(log_rates(cohort.context)) * sizes * ~np.isnan(x)
    values = np.nan_to_num(x)

    judged_means = means[rows]
    squares, poisson = (values[rows] - judged_means) ** 2, values[rows]

    def derivatives(dispersions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The negative binomial's score at no dispersion, weighted as at this one. A count is its own noise."""
        inflations = 1 + dispersions * judged_means
        excess = np.minimum(squares, _LARGEST_SQUARE * inflations * (1 + judged_means)) - poisson
        slopes = dispersions * (excess - dispersions * judged_means**2) / inflations**2 / 2
        information = (1 - 1 / inflations) ** 2 / 2
        return slopes, information + np.maximum(slopes, 0)  # a rare large count would otherwise be overshot

    usual = np.full(x.shape[1], np.log(_USUAL_DISPERSION))
    log_dispersions = fit_log_linear(cohort, features, derivatives, usual, _DISPERSION_SPREAD)
    log_means = replace(log_rates, intercepts=log_rates.intercepts - np.float32(np.log(typical)))
    log_deviations = ContextRegression(
        features,
        log_means.slopes + log_dispersions.slopes / 2,
        log_means.intercepts + log_dispersions.intercepts / 2,
    )
    dispersions: Any = np.exp(log_dispersions(cohort.context))
    return CountMoments(log_means, log_deviations, Counts(values, means, dispersions))


def count_influences(counts: Counts, weights: np.ndarray, pairs: tuple[np.ndarray, ...]) -> np.ndarray:
    """`edge_influences` for the correlations behind (n, p) counts, with (n,) weights."""
    scores, reliabilities = np.asarray(counts.scores), np.asarray(counts.reliabilities)
    noise = counts.dispersions * counts.values / (1 + counts.dispersions * counts.means) ** 2
    squares = (scores**2 - noise) / np.maximum(reliabilities, 1e-3)
    first, second = pairs
    products = scores[:, first] * scores[:, second]
    correlations = weights @ products / (weights @ (reliabilities[:, first] * reliabilities[:, second]) + 1e-20)
    sizes = squares[:, first] * reliabilities[:, second] + reliabilities[:, first] * squares[:, second]
    return products - (correlations.clip(-1, 1) / 2).astype(products.dtype) * sizes


def of_counts(networks: SampleNetworks, size_factors: np.ndarray) -> Iterator[tuple[slice, SampleNetworks]]:
    """A few cells at a time, and the Gaussian networks that have the means and covariances of their counts."""
    p = networks.means.shape[1]
    pairwise = networks.network_class.pairwise
    for rows in networks.chunks(max(p * p, 2**20 // _CELLS_AT_ONCE)):
        part, sizes = networks[rows], size_factors[rows, None]
        if pairwise:
            covariances = positive_definite(part.edges()) * part.spreads[:, None] * part.spreads[..., None]
        else:
            covariances = np.linalg.inv(part.precisions())
        means = sizes * part.means
        covariances = sizes[..., None] ** 2 * covariances + means[:, None] * np.eye(p)
        edges, spreads = standard_form(covariances if pairwise else np.linalg.inv(covariances), pairwise)
        yield rows, SampleNetworks(part.network_class, DenseArchetypes(edges), np.eye(len(means)), means, spreads)
