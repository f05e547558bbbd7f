"""Discrete features that repeat each other."""

import numpy as np

from ctxnet.cohort.statistics.rescaling import Matrix, some_rows

_LINKED = 0.8
_FEATURES_AT_ONCE = 1024


def linked_features(values: Matrix) -> np.ndarray:
    """(p,) flags of the features that nearly repeat an earlier one, as the genes of a copy-number segment do.

    Features are compared within blocks, and with all that have been repeated.
    That finds any large group in linear time.
    """
    rows = some_rows(values)
    centred = rows - rows.mean(0)
    unit = np.ascontiguousarray((centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-6)).T)
    linked = np.zeros(len(unit), bool)
    repeated: list[int] = []
    for block in np.split(np.arange(len(unit)), range(_FEATURES_AT_ONCE, len(unit), _FEATURES_AT_ONCE)):
        linked[block] = (np.abs(unit[block] @ unit[repeated].T) > _LINKED).any(1)
        later_copies = np.triu(np.abs(unit[block] @ unit[block].T) > _LINKED, 1)
        for position in np.flatnonzero(later_copies.any(1)):
            if not linked[block[position]]:
                linked[block[later_copies[position]]] = True
                repeated.append(int(block[position]))
    return linked
