"""Each sample's values of the clusters' top markers, for showing."""

import numpy as np
import pandas as pd

from ctxnet.cohort.errors import InputError
from nebula_jax.estimators.nebula import Nebula
from nebula_jax.inputs.cohort import Inputs, Modalities


def feature_values(model: Nebula, data: Modalities, markers: pd.DataFrame) -> pd.DataFrame:
    """Samples by the (modality, feature) pairs of some markers: categories as codes, and counts as logarithms.

    `data` are those of the fit.
    """
    inputs = Inputs.of(data, None, None)
    positions = inputs.positions_among(model.samples_, len(model.labels_))
    pairs = pd.MultiIndex.from_frame(markers[["modality", "feature"]]).unique()
    table = np.full((inputs.n, len(pairs)), np.nan, np.float32)
    for modality in model.modalities_:
        if modality.name not in inputs.tables:
            raise InputError(f"This needs all the data of the fit, and the modality {modality.name!r} is absent.")
        columns = np.flatnonzero(pairs.get_level_values(0) == modality.name)
        features = modality.features.get_indexer(pairs.get_level_values(1)[columns])
        rows = np.arange(inputs.n) if (placed := inputs.rows[modality.name]) is None else placed
        table[np.ix_(rows, columns)] = modality.columns(inputs.tables[modality.name], features)
    return pd.DataFrame(table[np.argsort(positions)], model.samples_, pairs)


def standardized(model: Nebula, values: pd.DataFrame) -> pd.DataFrame:
    """`feature_values` in standard deviations, up to 4, named with the modality if there are several."""
    has_several = len(model.modalities_) > 1
    names = [f"{feature} ({modality})" if has_several else str(feature) for modality, feature in values.columns]
    return ((values - values.mean()) / values.std().replace(0, np.nan)).clip(-4, 4).set_axis(names, axis=1)


def marker_values(model: Nebula, data: Modalities, per_cluster: int) -> pd.DataFrame:
    """Samples by each cluster's top markers, `standardized`."""
    return standardized(model, feature_values(model, data, model.markers().query(f"rank <= {per_cluster}")))
