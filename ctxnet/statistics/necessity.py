"""Which screened columns the targets need, once the others are allowed for."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from ctxnet.statistics.basis import ALONE
from ctxnet.statistics.cohort import Cohort
from ctxnet.statistics.limits import SMALLEST_SHARE
from ctxnet.statistics.screening import Features, score_p_values

_RATE = 0.01  # of false discoveries. Screening is lax, but users read these as findings.


class Screened(NamedTuple):
    """Features, and the (judged rows, d) targets that chose them."""

    features: Features
    targets: np.ndarray

    def necessary(self, cohort: Cohort, sources: np.ndarray) -> np.ndarray:
        """The columns of C that stand for no others. `sources` gives the column of C behind each of the context's.

        Those that add nothing are dropped, the weaker half at a time, so that one of two alike stays.
        """
        sampling, lines = cohort.judged_sampling, cohort.basis.main_terms(0)
        kept = np.unique(sources[self.features.columns])
        line_sources = sources[lines[:, 0]]
        is_kept = np.isin(line_sources, kept)
        terms = np.vstack([self.features.terms, lines[is_kept]])
        terms = np.unique(terms, axis=0)
        first_columns, second_columns = terms[:, 0], terms[:, 2]
        second_columns = np.where(second_columns == ALONE, first_columns, second_columns)
        owners = np.column_stack([sources[first_columns], sources[second_columns]])
        values = sampling.standardize(cohort.basis.evaluate(cohort.context[cohort.judged], terms))
        weighted = sampling.weighted(values).astype(float)
        gram = weighted.T @ weighted / len(values) + SMALLEST_SHARE * np.eye(len(terms))
        while len(kept):
            left = np.flatnonzero(np.isin(owners, kept).all(1))
            blocks = [np.flatnonzero((owners[left] == source).any(1)) for source in kept]
            inverse = np.linalg.inv(gram[np.ix_(left, left)])
            # Each column's terms, less what those of the other columns explain of them.
            mixing = np.hstack([inverse[:, own] @ np.linalg.inv(inverse[np.ix_(own, own)]) for own in blocks])
            apart = values[:, left] @ mixing.astype(np.float32)
            by_term = score_p_values([apart], sampling.standardize(self.targets), sampling)
            by_column = np.split(by_term, np.cumsum(list(map(len, blocks)))[:-1])
            p_values = np.array([min(own.min() * len(own), 1) for own in by_column])
            q_values = stats.false_discovery_control(p_values) * (sources.max() + 1) / len(kept)
            if not (n_failing := np.count_nonzero(q_values > _RATE)):
                break
            kept = np.sort(kept[np.argsort(p_values, kind="stable")[: -((n_failing + 1) // 2)]])
        return kept
