"""Whose genes do not go together as their context predicts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from ctxnet.cohort.checks import check_count
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.tables import SampleOrder, TableLike
from ctxnet.estimators.interface import NetworkEstimator
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.departures import conflicts, departures

FEWEST_SAMPLES = 40  # to tell what is ordinary


@dataclass(frozen=True)
class UnusualWiring:
    """How far samples depart from their networks.

    Attributes:
        samples: a row for each sample, in the order of C: "score", which is standard normal among ordinary
            samples, "p_value" and "q_value". All are NaN for a sample with under two measured genes.
        edges: those that each sample contradicts most, from the highest score down: "sample", "source",
            "target", the predicted "weight", and the "conflict": minus that, times the two genes' residuals.
    """

    samples: pd.DataFrame
    edges: pd.DataFrame


def unusual_wiring(model: NetworkEstimator, C: TableLike, X: TableLike, *, n_edges: int = 3) -> UnusualWiring:
    """Score how far each sample's genes depart from the dependence that its context predicts.

    Extreme values alone raise no score. What is ordinary is learned from the given samples, so most must be.
    Give either rows that the model was fitted to or new ones, since it fits the former better. New ones give
    more power: in a cohort of few samples for its genes, an unusual one pulls the networks toward itself.

    Args:
        model: fitted Markov or neighborhood networks, not of counts.
        C: (n, m) contexts of at least 40 samples. Score a few patients together with a reference cohort.
        X: (n, p) expression, which may have gaps.
        n_edges: the most edges to list for each sample. Default 3.

    Returns:
        Tables of the `samples` and of the `edges` responsible.

    Examples:
        >>> from ctxnet import PopulationNetworks
        >>> rng = np.random.default_rng(0)
        >>> C = rng.normal(size=(600, 1))
        >>> X = np.tile(rng.normal(size=(600, 10)), 2) + rng.normal(0, 0.4, (600, 20))
        >>> X[7, 10:] *= -1
        >>> model = PopulationNetworks().fit(C[200:], X[200:])
        >>> int(unusual_wiring(model, C[:200], X[:200]).samples["score"].idxmax())
        7
    """
    check_count("n_edges", n_edges)
    if model.network_class.pairwise or model.of_counts_:
        raise InputError("unusual_wiring needs Markov or neighborhood networks, fitted without size_factors.")
    samples, x = SampleOrder.of(C, X), model.expression(C, X)
    rows = np.flatnonzero(np.sum(~np.isnan(x), axis=1) >= 2)
    if len(rows) < FEWEST_SAMPLES:
        raise InputError(f"It takes {FEWEST_SAMPLES} samples to tell what is ordinary. Add a reference cohort.")
    networks = model.sample_networks(C)[rows]
    cohort = Cohort(model.design_.transform(C)[rows], np.ones(len(rows)), np.arange(len(rows)))
    scores, errors = departures(networks, x[rows], cohort)
    p_values = special.ndtr(-scores.astype(float))
    names = pd.RangeIndex(samples.n) if samples.names is None else samples.names
    columns = {"score": scores, "p_value": p_values, "q_value": stats.false_discovery_control(p_values)}

    listed = []
    for row in np.argsort(-scores, kind="stable"):
        pairs, weights, sizes = conflicts(networks[row : row + 1], errors[row])
        worst = np.argsort(-sizes, kind="stable")[:n_edges]
        worst = worst[sizes[worst] > 0]
        listed.append((np.full(len(worst), rows[row]), *pairs[:, worst], weights[worst], sizes[worst]))
    owners, sources, targets, weights, sizes = map(np.concatenate, zip(*listed))
    ends = {"sample": names[owners], "source": model.genes_[sources], "target": model.genes_[targets]}
    edges = pd.DataFrame(ends | {"weight": weights, "conflict": sizes})
    return UnusualWiring(pd.DataFrame(columns, names[rows]).reindex(names), edges)
