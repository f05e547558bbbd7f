"""Which modalities have features that depend on each other. Clusters could not be told from skew in the rest."""

import numpy as np

from ctxnet.cohort.statistics.splits import spaced_rows
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.records import InputLayout
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.statistics.structure import dependence_p_value

_ENTRIES = 2**25
_FEWEST_ROWS = 300
_MOST_ROWS = 2000
_FEWEST_VARIABLE = 50


def _is_dependent(values: np.ndarray, covariates: np.ndarray, sizes: np.ndarray | None, level: float) -> bool:
    """Tries the most variable tenth of the features, where a sparse signal shows, and then all.

    Depth makes counts depend on each other, and dividing by it does too. So they must with it, and without.
    """
    nuisances = [covariates]
    if sizes is not None:
        depths = np.log(sizes)[:, None]
        nuisances.append(np.hstack([covariates, depths, depths**2, depths**3]))
    variances = np.nan_to_num(np.ma.masked_invalid(values).var(0).filled(0))
    variable = np.argsort(-variances, kind="stable")[: max(_FEWEST_VARIABLE, len(variances) // 10)]
    return any(
        all(dependence_p_value(part, nuisance) < level / 2 for nuisance in nuisances)
        for part in (values[:, variable], values)
    )


def dependent_modalities(
    inputs: Inputs, layout: InputLayout, masks: dict[str, np.ndarray], constants: Constants
) -> list[str]:
    """Those in `masks` whose masked features depend on each other, or all if only their union does."""
    n_rows = int(np.clip(_ENTRIES // layout.n_features, _FEWEST_ROWS, _MOST_ROWS))
    if inputs.n > n_rows:
        inputs = inputs.take(spaced_rows(inputs.n, n_rows))
    covariates = np.zeros((inputs.n, 0)) if layout.design is None else layout.design.transform(inputs.covariates)
    level = constants.dependence_level / len(masks)
    dependent, tables = [], []
    for modality in layout.modalities:
        if modality.name in masks and modality.name in inputs.tables:
            values, sizes = inputs.readings(modality)
            tables.append(values[:, masks[modality.name]])
            if _is_dependent(tables[-1], covariates, sizes, level):
                dependent.append(modality.name)
    has_one_feature = sum(table.shape[1] for table in tables) == 1
    if not dependent and (
        has_one_feature or (len(tables) > 1 and _is_dependent(np.hstack(tables), covariates, None, level))
    ):
        return list(masks)
    return dependent
