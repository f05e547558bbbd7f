"""Rows by their values alone: an order that owes nothing to the given one, and which are copies."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ctxnet.statistics.limits import TELLING_COLUMNS

_CHANCE = 0.01  # that a row has its like in the cohort, below which that is taken for a copy


def _hashes(values: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    multipliers = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    return np.einsum("np,p->n", bits, multipliers)


def canonical_order(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n,) a shuffle of the rows that depends on their (n, p) values, and in a tie on (n,) `others`.

    The first column leads, so that without ties its unit does not matter.
    """
    ordered = np.lexsort((others, _hashes(values), values[:, 0]))
    # No user's seed gives this stream. One that did would draw the same shuffle, and so split by the first column.
    return ordered[np.random.Generator(np.random.Philox(0)).permutation(len(ordered))]


def _surprise(distinct: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Minus the log of the chance that independent columns give each of these rows of a (n, p) table."""
    total = np.zeros(len(rows))
    for column in distinct.T:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        total -= np.log(np.bincount(codes)[codes[rows]] / len(codes))
    return total


def with_copies_joined(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(n,) group numbers, in which rows of the same (n, p) values share a group.

    Rows of a few discrete values also coincide by chance, and those stay apart.
    """
    _, firsts, kinds, counts = np.unique(
        _hashes(values), return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(counts > 1)
    if not len(repeated):
        return groups
    is_copied = _surprise(values[firsts, :TELLING_COLUMNS], repeated) > np.log(len(firsts) / _CHANCE)
    copies = np.isin(kinds, repeated[is_copied])
    pairs = groups[copies], groups[firsts[kinds[copies]]]
    links = sparse.coo_array((np.ones(copies.sum()), pairs), shape=(groups.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][groups]
