"""One covariance for all samples: a shrunk estimate, and missing values filled from it."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from ctxnet.cohort.statistics.splits import group_folds, spaced_rows
from ctxnet.statistics.limits import FOLDS, PLENTY_OF_ROWS, SMALLEST_SHARE
from ctxnet.statistics.sampling import Sampling

_MANY_GENES = 1000  # beyond which a decomposition takes seconds
_PRIOR_SAMPLES_PER_GENE = 2  # the weight of the identity in a quick ridge estimate


class Spectrum(NamedTuple):
    """A covariance `(directions * variances) @ directions.T`, with the variances ascending."""

    variances: np.ndarray
    directions: np.ndarray

    def power(self, exponent: float) -> np.ndarray:
        """The covariance to a power: 1 for itself, -1 for the precision."""
        root = self.directions * self.variances ** (exponent / 2)
        return root @ root.T


def _directions(scatter: np.ndarray) -> np.ndarray:
    return linalg.eigh(scatter, driver="evd", overwrite_a=True, check_finite=False)[1]


def shrunk_covariance(centred: np.ndarray, groups: np.ndarray) -> Spectrum:
    """The sample's principal directions, with the variances that they show on held-out groups.

    Held-out variances undo the dispersion of sample eigenvalues whatever their true pattern, which a ridge
    cannot, and they stay positive with more genes than samples. Genes should be on a common scale.
    """
    scatter = centred.T @ centred
    folds = group_folds(groups, FOLDS)
    # Many genes average out one fold's noise, and make each decomposition costly.
    held_out = [centred[fold.held_out] for fold in (folds[:1] if len(scatter) > _MANY_GENES else folds)]
    squares = sum(np.square(rows @ _directions(scatter - rows.T @ rows)).sum(0) for rows in held_out)
    variances = optimize.isotonic_regression(squares / sum(map(len, held_out))).x
    variances *= np.trace(scatter) / len(centred) / variances.sum()
    variances = np.maximum(variances, SMALLEST_SHARE * variances.mean())
    return Spectrum(variances.astype(centred.dtype), _directions(scatter))


def rescaling_helps(centred: np.ndarray, rescaled: np.ndarray, sampling: Sampling) -> bool:
    """Whether held-out genes are better predicted from each other after rescaling each entry.

    A gene's standard deviation also changes when a programme that drives it does, and rescaling then distorts.
    """
    train, held = group_folds(sampling.groups, FOLDS)[0]
    genes = slice(None, None, math.ceil(centred.shape[1] / _MANY_GENES))
    plain = sampling.weighted(centred[:, genes] / sampling.deviations(centred[:, genes]))

    def error(z: np.ndarray) -> float:
        n, p = z.shape
        ridge = _PRIOR_SAMPLES_PER_GENE * p / n
        precision = np.linalg.inv(np.cov(z[train].T) + ridge * np.eye(p))
        units = np.divide(plain[held], z[held], out=np.ones_like(z[held]), where=z[held] != 0)
        return float(np.mean((z[held] @ precision / np.diag(precision) * units) ** 2))

    return error(sampling.weighted(rescaled[:, genes])) < error(plain)


def standard_form(matrix: np.ndarray, is_covariance: bool) -> tuple[np.ndarray, np.ndarray]:
    """The (..., p, p) network and (..., p) standard deviations of a covariance or a precision.

    A covariance gives correlations and standard deviations; a precision gives partial correlations and
    conditional standard deviations. The network's diagonal is zero.
    """
    roots = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    network = matrix / roots[..., None] / roots[..., None, :]
    np.einsum("...ii->...i", network)[:] = 0
    return (network, roots) if is_covariance else (-network, 1 / roots)


def pooled_network(x: np.ndarray, sampling: Sampling, pairwise: bool) -> tuple[np.ndarray, np.ndarray]:
    """One shrunk (p, p) network for centred rows, and the (p,) deviations that standardise them for it."""
    rows = spaced_rows(len(x), PLENTY_OF_ROWS)
    sampling = sampling.take(rows)
    weighted = sampling.weighted(x[rows])
    scales = np.sqrt(np.mean(weighted**2, axis=0)) + 1e-12
    spectrum = shrunk_covariance(weighted / scales, sampling.groups)
    network, deviations = standard_form(spectrum.power(1 if pairwise else -1), pairwise)
    return network, deviations * scales


def fill_gaps(
    centred: np.ndarray, missing: np.ndarray, precision: np.ndarray, rng: np.random.Generator | None
) -> None:
    """Overwrite missing entries with Gaussian draws given the rest of their row.

    Without `rng` they get their conditional means, which as exact functions of the other genes inflate edges.
    """
    centred[missing] = 0
    rows_by_pattern = defaultdict(list)
    for row in np.flatnonzero(missing.any(1)):
        rows_by_pattern[missing[row].tobytes()].append(row)
    linear_terms = centred @ precision
    for rows in rows_by_pattern.values():
        gaps = np.flatnonzero(missing[rows[0]])
        entries = np.ix_(rows, gaps)
        block = precision[gaps[:, None], gaps].astype(float)
        noise = 0 if rng is None else np.linalg.cholesky(block) @ rng.standard_normal((len(gaps), len(rows)))
        centred[entries] = np.linalg.solve(block, noise - linear_terms[entries].T).T
