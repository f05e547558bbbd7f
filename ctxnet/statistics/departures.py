"""How far each sample's genes depart from the dependence that its network predicts."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.limits import TINY
from ctxnet.statistics.moments import remove_deviations, remove_means
from ctxnet.statistics.sample_networks import SampleNetworks

_EXTREME = 3.0  # standard deviations, beyond which a value says more of its gene than of any edge
_SUSPECTS = 20  # genes with the largest errors; a broken edge gives one to both of its ends
_ONE_DEVIATION = float(special.ndtr(1))


class Departures(NamedTuple):
    """Of n samples.

    Attributes:
        scores: (n,) standard normal among ordinary samples.
        errors: (n, p) of each gene given the others, over their sample's scale; zero for gaps and extreme values.
    """

    scores: np.ndarray
    errors: np.ndarray


def _deviations(values: np.ndarray, axis: int) -> np.ndarray:
    """Robust ones about zero, of values with gaps."""
    sizes = np.ma.median(np.ma.masked_invalid(np.abs(values)), axis=axis, keepdims=True)
    return sizes.filled(1) / special.ndtri(0.75) + TINY


def _standard_errors(networks: SampleNetworks, z: np.ndarray) -> np.ndarray:
    """(n, p) errors given the observed genes, with the same variance whichever of those are missing.

    A gap makes its neighbours' errors larger by some factor, and filling it makes them smaller by the same.
    """
    errors = networks.errors_in_runs(z)
    if not (gaps := np.isnan(z)).any():
        return errors
    filled = networks.errors_in_runs(np.where(gaps, -errors, z))
    return np.sign(errors) * np.sqrt(np.abs(errors * filled))


def departures(networks: SampleNetworks, x: np.ndarray, cohort: Cohort) -> Departures:
    """From (n, p) expression, in which each row has at least two values.

    A sample's statistic is the size of its genes' errors given each other, over the size of the genes themselves.
    So its overall scale does not count, and an extreme value is replaced by what the other genes predict.
    """
    z = networks.standardize(x)
    counted = ~np.isnan(z) & (True if networks.expressed is None else networks.expressed)
    deviations = _deviations(np.where(counted, z, np.nan), 0).clip(min=1)  # z is in those given the other genes
    limits = _EXTREME * deviations * _deviations(np.where(counted, z / deviations, np.nan), 1).clip(min=1)
    is_extreme = np.abs(z) > limits
    z = z.clip(-limits, limits).astype(np.float32)
    z -= is_extreme * networks.errors_in_runs(z)
    counted &= ~is_extreme
    errors = counted * _standard_errors(networks, z)
    sizes = np.sqrt(np.sum((z / deviations) ** 2, axis=1, where=counted) + TINY)
    ratios = np.log(np.linalg.norm(errors, axis=1) / sizes + TINY)[:, None].astype(np.float32)

    # What is ordinary differs between contexts, since their networks differ in strength.
    residuals = remove_means(cohort, ratios, True, np.random.default_rng(0)).values
    scores = remove_deviations(cohort, residuals).values[:, 0]
    median, upper = np.quantile(scores, [0.5, _ONE_DEVIATION])
    scales = sizes / np.sqrt(np.maximum(counted.sum(1), 1))
    return Departures((scores - median) / (upper - median + TINY), errors / scales[:, None])


def conflicts(network: SampleNetworks, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From one sample's (p,) errors: (2, m) pairs of genes, their (m,) edges, and how far each is contradicted.

    That is minus the edge, times the two genes' residuals given all the rest.
    """
    genes = np.sort(np.argsort(-np.abs(errors), kind="stable")[:_SUSPECTS])
    (coefficients,) = network.archetypes.among(genes).mix(network.weights)
    first, second = np.triu_indices(len(genes), 1)
    edges = ((coefficients + coefficients.T)[first, second] / 2).clip(-0.99, 0.99)
    own, other = errors[genes[first]], errors[genes[second]]
    products = (own + edges * other) * (other + edges * own) / (1 - edges**2) ** 2
    return genes[np.array([first, second])], edges, -edges * products * (own * other != 0)
