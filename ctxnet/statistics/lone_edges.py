"""What a few strong edges depend on, which a test of all edges together would miss."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.influence import edge_influences
from ctxnet.statistics.necessity import Screened
from ctxnet.statistics.scan import Edges, scan
from ctxnet.statistics.screening import Features

_OPERATIONS = 2e11  # for scanning columns of the context; some seconds' worth
_FEWEST_SCANS = 4  # the likeliest columns are scanned at any size
_MOST_SCANS = 64  # more would dilute the rate that they share
_MOST_EDGES = 200  # of each scan
_CURVES = 4  # smooth dependence is the likeliest, so only the first few curves of a column are offered
_ROUNDS = 2  # lines, then curves and products


def screen_influences(cohort: Cohort, influences: np.ndarray, likely: ArrayLike) -> Screened:
    """The features that move some edges, from the judged rows' (n, edges) influences on them."""
    return Screened(cohort.screen(influences, _CURVES, _ROUNDS, likely), influences)


def screen_lone_edges(cohort: Cohort, z: np.ndarray, likely: ArrayLike) -> Screened:
    """The features that move the edges which stand out, among the judged rows' (n, p) standard scores.

    An edge stands out by its correlation, by that of its squares, as when it changes sign, or along one column of
    the context. Only so many columns are scanned, the `likely` ones first.
    """
    sampling, (n, p) = cohort.judged_sampling, z.shape
    lines = cohort.basis.main_terms(0)
    lines = lines[np.argsort(~np.isin(lines[:, 0], likely), kind="stable")]
    lines = lines[: int(np.clip(_OPERATIONS / (n * p * p), _FEWEST_SCANS, _MOST_SCANS))]
    columns = sampling.standardize(cohort.basis.evaluate(cohort.context[cohort.judged], lines))
    found = [scan(z, sampling, column[:, None], len(lines)) for column in columns.T]
    found += [scan(z, sampling), scan(sampling.standardize(np.abs(z)), sampling)]
    pairs = Edges.of(pd.unique(np.concatenate([edges.codes(p)[:_MOST_EDGES] for edges in found])), p)
    if not len(pairs.sources):
        return Screened(Features.none(cohort.basis), z[:, :0])
    correlations = sampling.means(z[:, pairs.sources] * z[:, pairs.targets])
    return screen_influences(cohort, edge_influences(z, correlations, pairs), likely)
