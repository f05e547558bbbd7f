"""Splits and bootstraps that keep each group of rows together. Groups are numbered from zero."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut


class Fold(NamedTuple):
    """The numbers of the rows to fit on, and of those to score on."""

    train: np.ndarray
    held_out: np.ndarray


def _folds(blocks: np.ndarray, count: int) -> list[Fold]:
    """The first so many blocks of rows, each held out in turn."""
    return [Fold(*rows) for rows in islice(LeaveOneGroupOut().split(blocks, groups=blocks), count)]


def group_folds(groups: np.ndarray, n_folds: int) -> list[Fold]:
    """A cross-validation without randomness: the groups are dealt to the folds in turn."""
    return _folds(np.unique(groups, return_inverse=True)[1] % n_folds, n_folds)


def hold_out(groups: np.ndarray, fraction: float, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    """Up to `n_folds` folds, which hold out disjoint random sets with `fraction` of the groups each."""
    n_groups = groups.max() + 1
    size = int(np.clip(round(fraction * n_groups), 1, n_groups - 1))
    return _folds(rng.permutation(n_groups)[groups] // size, min(n_folds, n_groups // size))


def spaced_rows(n: int, most: int) -> np.ndarray:
    """At most so many of n rows, always the same. They are scattered, since cohorts are often sorted."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).permutation(n)[:most])


def bootstrap(rows: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw as many groups as `rows` holds, with replacement. Rows appear as often as their group."""
    present, members = np.unique(groups[rows], return_inverse=True)
    draws = np.bincount(rng.integers(len(present), size=len(present)), minlength=len(present))
    return np.repeat(rows, draws[members])
