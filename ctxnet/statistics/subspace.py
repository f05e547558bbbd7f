"""The leading components within which context acts, when there are too many genes for whole archetypes."""

from dataclasses import dataclass, replace

import numpy as np

from ctxnet.cohort.storage.records import Record, saved_as
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.covariance import rescaling_helps, shrunk_covariance
from ctxnet.statistics.moments import ContextRegression, remove_deviations


@saved_as("subspace")
@dataclass(frozen=True, eq=False)
class Subspace(Record):
    """The (p, p) matrix that all samples share, and the (p, r) loadings of the components that context moves."""

    shared: np.ndarray
    loadings: np.ndarray
    is_covariance: bool


def leading_subspace(
    cohort: Cohort, residuals: np.ndarray, is_covariance: bool, rank: int
) -> tuple[Subspace, np.ndarray, ContextRegression]:
    """The subspace, its (n, r) whitened components, and the log standard deviations that it is relative to.

    If the components' covariance moves while genes given components stay as they are, the genes'
    covariance and precision both move by a term of that rank.
    """
    sampling = cohort.sampling
    log_deviations, z = remove_deviations(cohort, residuals)
    if not is_covariance and not rescaling_helps(residuals, z, sampling):
        deviations = sampling.deviations(residuals)
        log_deviations = ContextRegression.constant(np.log(deviations))
        z = residuals / deviations
    spectrum = shrunk_covariance(sampling.weighted(z), cohort.groups)
    exponent = 1 if is_covariance else -1
    shared = spectrum.power(exponent)
    roots = np.sqrt(np.diag(shared))
    shared /= roots
    shared /= roots[:, None]
    variances = spectrum.variances[-rank:]
    directions = spectrum.directions[:, -rank:]
    loadings = directions * variances ** (exponent / 2) / roots[:, None]
    components = z @ directions
    components /= sampling.deviations(components)  # more than `variances`, since these rows chose the directions
    log_deviations = replace(log_deviations, intercepts=log_deviations.intercepts + exponent * np.log(roots))
    return Subspace(shared, loadings, is_covariance), components, log_deviations
