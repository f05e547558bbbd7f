"""The last stage of a fit of networks: what the training rows say of them."""

import numpy as np

from ctxnet.cohort.statistics.splits import spaced_rows
from ctxnet.fitting.data import TrainingData
from ctxnet.fitting.network_records import FittedNetworks, NetworkFunction
from ctxnet.statistics.edge_intervals import edge_intervals
from ctxnet.statistics.limits import ROWS_FOR_AVERAGE
from ctxnet.statistics.necessity import Screened
from ctxnet.statistics.novelty import Novelty


def assess(
    function: NetworkFunction, data: TrainingData, residuals: np.ndarray, screenings: list[Screened]
) -> FittedNetworks:
    """Stage 6: the noise, the intervals, the familiar contexts, and what is relevant of these screenings."""
    rows, sampling, context = data.cohort.judged, data.cohort.judged_sampling, data.cohort.context
    noise, intervals = 1.0, None
    if not function.of_counts:
        frame = data.frame.iloc[rows]
        networks = function(frame)
        z = (residuals[rows] * function.scales / networks.spreads).astype(np.float32)
        if not function.network_class.pairwise:
            some = spaced_rows(len(z), ROWS_FOR_AVERAGE)
            noise = float(sampling.take(some).means(networks[some].joint_errors(z[some]) ** 2).mean())
        if function.scale_features is not None or function.subspace is not None:
            inputs = function.interval_inputs(frame, networks)
            features = function.features if function.subspace is None else None
            n_terms = inputs.shape[1] if features is None else len(features.terms)
            intervals = edge_intervals(networks, z, sampling, inputs, n_terms)

    encoded = np.arange(context.shape[1]) if function.features is None else function.features.columns
    moving = [] if function.moving_edges is None else [function.moving_edges.functions.features]
    reads_all = function.features is None and function.ensemble.varies
    unscreened = data.design.sources if reads_all else np.empty(0, int)
    relevant = np.unique(
        np.concatenate([unscreened, *(own.necessary(data.cohort, data.design.sources) for own in screenings)])
    )
    others = (function.means.features, function.log_deviations.features, function.scale_features, *moving)
    used = np.concatenate([encoded, *(features.columns for features in others if features is not None)])
    novelty = Novelty.fit(context, rows, np.unique(used))
    return FittedNetworks(function, data.genes, noise, intervals, novelty, data.design.columns[relevant])
