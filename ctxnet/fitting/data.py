"""What the procedures are given, and how screened features reach the trainer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ctxnet.cohort.statistics.rescaling import Rescaling
from ctxnet.cohort.tables.columns import Columns
from ctxnet.cohort.tables.design import Design
from ctxnet.fitting.constants import CONSTANTS
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.screening import Features


@dataclass(frozen=True)
class TrainingData:
    """The rows that a fit uses: those with a positive weight and at least one measured gene.

    Attributes:
        design: how contexts become numbers.
        frame: the context as the user gave it.
        cohort: the standardised context, with weights and groups.
        genes: the genes' names, means and standard deviations.
        x: (n, p) float32 standardised expression, with NaN for gaps; or raw counts.
        logarithm: any that was taken before standardising.
        size_factors: (n,) if x are counts.
    """

    design: Design
    frame: pd.DataFrame
    cohort: Cohort
    genes: Columns
    x: np.ndarray
    logarithm: Rescaling | None = None
    size_factors: np.ndarray | None = None


def encoder_inputs(features: Features, context: np.ndarray) -> np.ndarray:
    """(n, F) features, enlarged by their relevance so that one ridge shrinks the doubtful ones most."""
    emphasis = features.variances**0.25
    mean_square = (emphasis @ emphasis + 1e-30) / max(len(emphasis), 1)
    emphasis *= CONSTANTS.context_scale / np.sqrt(mean_square)
    return features(context) * emphasis.astype(np.float32)


def side_inputs(features: Features, context: np.ndarray) -> np.ndarray:
    """(n, F) features, on the scale of their prior effects on a log standard deviation."""
    return features(context) * (CONSTANTS.side_scale * np.sqrt(features.variances)).astype(np.float32)


def at_width(
    inputs: Callable[[Features, np.ndarray], np.ndarray], features: Features, context: np.ndarray, width: int
) -> np.ndarray:
    """(n, width) `inputs` of the strongest features, padded with zeros so that one program serves every fold."""
    values = inputs(features.strongest(width), context)
    return np.pad(values, ((0, 0), (0, width - values.shape[1])))
