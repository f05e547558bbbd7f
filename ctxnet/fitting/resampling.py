"""The rows that each fit trains and is scored on. A group of rows, such as a patient's, stays together."""

import math

import numpy as np

from ctxnet.cohort.jobs.programs import bucket
from ctxnet.cohort.statistics.splits import Fold, bootstrap, hold_out
from ctxnet.core import Rows, Split

# Candidates are compared on about this many rows, from up to so many folds.
_VALIDATION_ROWS = 500
_MOST_FOLDS = 3


def search_folds(groups: np.ndarray, fraction: float, rng: np.random.Generator) -> list[Fold]:
    """The folds on which candidates are compared. Small cohorts get several."""
    n_folds = round(_VALIDATION_ROWS / (fraction * len(groups)))
    return hold_out(groups, fraction, int(np.clip(n_folds, 1, _MOST_FOLDS)), rng)


def member_fold(groups: np.ndarray, fraction: float | None, resampled: bool, rng: np.random.Generator) -> Fold:
    """One member's rows, of which it holds out `fraction`. Resampling follows the split, so no copy crosses it."""
    fold = Fold(np.arange(len(groups)), np.arange(0))
    if fraction is not None:
        (fold,) = hold_out(groups, fraction, 1, rng)
    return fold._replace(train=bootstrap(fold.train, groups, rng)) if resampled else fold


def padded_splits(folds: list[Fold], weights: np.ndarray) -> list[Split]:
    """Splits of one shape, which cohorts of nearby sizes have too, and so of one compiled program."""
    n_train = bucket(max(len(weights), *(len(fold.train) for fold in folds)))
    n_validation = 1
    if most_held_out := max(len(fold.held_out) for fold in folds):
        share = 2.0 ** math.ceil(math.log2(most_held_out / len(weights)))
        n_validation = math.ceil(share * bucket(len(weights)))

    def padded(rows: np.ndarray, length: int) -> Rows:
        padded_weights = np.pad(weights[rows], (0, length - len(rows))).astype(np.float32)
        return Rows(np.resize(rows, length).astype(np.int32), padded_weights)  # type: ignore[arg-type]

    return [Split(padded(fold.train, n_train), padded(fold.held_out, n_validation)) for fold in folds]
