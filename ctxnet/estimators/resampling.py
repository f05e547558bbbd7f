"""Splits and bootstraps that keep each group of rows (a patient's samples, say) together."""

import numpy as np

from ctxnet.core import Rows, Split


def hold_out(groups: np.ndarray, fraction: float, n_folds: int, rng: np.random.Generator) -> list[np.ndarray]:
    """(n,) masks of disjoint validation sets, each with `fraction` of the groups."""
    n_groups = groups.max() + 1
    size = int(np.clip(round(fraction * n_groups), 1, n_groups - 1))
    folds = rng.permutation(n_groups)[groups] // size
    return [folds == fold for fold in range(min(n_folds, n_groups // size))]


def bootstrap(rows: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many groups as `rows` holds, with replacement. Rows appear as often as their group."""
    present, members = np.unique(groups[rows], return_inverse=True)
    draws = np.bincount(rng.integers(len(present), size=len(present)), minlength=len(present))
    return np.repeat(rows, draws[members])


def padded_splits(pairs: list[tuple[np.ndarray, np.ndarray]], weights: np.ndarray) -> list[Split]:
    """Splits of one shape, and so of one compiled program, from (train, validation) row numbers."""
    lengths = [max(1, *(len(pair[side]) for pair in pairs)) for side in (0, 1)]

    def padded(rows: np.ndarray, length: int) -> Rows:
        padded_weights = np.pad(weights[rows], (0, length - len(rows))).astype(np.float32)
        return Rows(np.resize(rows, length).astype(np.int32), padded_weights)  # type: ignore[arg-type]

    return [Split(*map(padded, pair, lengths)) for pair in pairs]
