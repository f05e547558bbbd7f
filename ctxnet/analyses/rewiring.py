"""Does the correlation matrix of X depend on the context at all, through which columns, and where?"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ctxnet.cohort.checks import Seed, random_generator
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.jobs.memory import check_memory
from ctxnet.cohort.statistics.splits import hold_out
from ctxnet.cohort.tables import TableLike
from ctxnet.estimators.inputs import edge_kind, named_columns, training_data
from ctxnet.fitting.data import TrainingData
from ctxnet.statistics.rewiring import (
    PRODUCTS,
    Functions,
    Half,
    Rows,
    column_p_values,
    context_functions,
    edge_p_values,
    half,
)

_ENTRIES_AT_ONCE = 2**25  # of the rows' influences on edges
_BYTES_PER_EDGE = 120  # of the result, and of sorting it
FEWEST_ROWS = 40
FEWEST_GROUPS = 6  # three in each half leave a degree of freedom
_DRIVER_RATE = 0.01


@dataclass(frozen=True)
class RewiringResult:
    """The evidence against a correlation matrix that is the same in every context.

    Attributes:
        p_value: of the overall test.
        columns: a row for each tested column of C, with "p_value" and "q_value".
        edges: a row for each pair of genes, with "source", "target", "p_value" and "q_value".
        kind: whether edges are "partial" or "marginal" correlations.

    Both tables are sorted by p-value. Keeping the rows with `q_value <= q` holds the false-discovery
    rate at q, by Benjamini and Hochberg's rule.
    """

    p_value: float
    columns: pd.DataFrame
    edges: pd.DataFrame
    kind: str


def _with_q_values(table: pd.DataFrame, p_values: np.ndarray) -> pd.DataFrame:
    table = table.assign(p_value=p_values, q_value=stats.false_discovery_control(p_values))
    return table.sort_values("p_value", kind="stable")


def _functions(data: TrainingData, adjust_for: Hashable | Sequence[Hashable] | None) -> Functions:
    adjusted = data.design.columns.get_indexer(named_columns(adjust_for, data.design.columns, "adjust_for"))
    functions = context_functions(data.cohort, data.design.sources, adjusted)
    if not (functions.sources != PRODUCTS).any():
        raise InputError("No column of C is left to test: all are constant, or explained by adjust_for.")
    return functions


def rewiring_test(
    C: TableLike,
    X: TableLike,
    *,
    kind: str | None = None,
    adjust_for: Hashable | Sequence[Hashable] | None = None,
    groups: ArrayLike | None = None,
    size_factors: ArrayLike | None = None,
    random_state: Seed = None,
) -> RewiringResult:
    """Test the null that the correlation matrix of X given C is constant.

    Means and variances may depend on the context in any smooth way, and tails may be heavy.

    Args:
        C: (n, m) contexts.
        X: (n, p) expression, matched by sample name. Time grows with the number of edges.
        kind: "partial" or "marginal": what the edges are. The overall null is the same. By default partial, but
            counts have only marginal ones.
        adjust_for: columns of C, such as tissue or batch, on which correlations may depend under the null.
        groups: (n,) labels shared by samples that are not independent, such as one patient's. There must be
            at least 6, and 40 samples. By default each sample is its own group.
        size_factors: (n,) depths. With them X is raw counts, and the test is of the expression behind those.
        random_state: a seed. The cohort is halved at random, so p-values vary a little with it.

    Returns:
        The overall `p_value`, and tables of the evidence for each of the `columns` and `edges`.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(400)
        >>> result = rewiring_test(C, X, random_state=0)
        >>> bool(result.p_value < 0.001), result.edges.columns.tolist()
        (True, ['source', 'target', 'p_value', 'q_value'])
    """
    kind = edge_kind(kind, size_factors)
    data = training_data(C, X, groups=groups, size_factors=size_factors, rescale=True)
    rng = random_generator(random_state)
    n, p = data.x.shape
    cohort = data.cohort
    n_groups = cohort.groups.max() + 1
    if n < FEWEST_ROWS or n_groups < FEWEST_GROUPS:
        raise InputError(
            f"The test needs {FEWEST_ROWS} samples in {FEWEST_GROUPS} independent groups; got {n} in {n_groups}."
        )
    n_edges = p * (p - 1) // 2
    check_memory(
        _BYTES_PER_EDGE * n_edges, f"Listing {n_edges:,} edges", "Use differential_edges, or fewer genes."
    )

    functions = _functions(data, adjust_for)
    ((second_rows, first_rows),) = hold_out(cohort.groups, 0.5, 1, rng)
    scorers = [
        half(Rows(cohort, data.x, data.size_factors), functions, rows, kind == "partial", rng)
        for rows in (first_rows, second_rows)
    ]
    sources, targets = np.triu_indices(p, 1)
    size = max(1, _ENTRIES_AT_ONCE // n)
    starts = range(0, n_edges, size)

    @lru_cache(1)  # a single run is then scored only once
    def halves(start: int) -> tuple[Half, ...]:
        run = slice(start, start + size)
        return tuple(scored((sources[run], targets[run])) for scored in scorers)

    overall, by_source = column_p_values(functions, map(halves, starts))
    tested = np.unique(functions.sources)
    drivers = tested[stats.false_discovery_control(by_source) < _DRIVER_RATE]
    by_edge = np.concatenate([edge_p_values(functions, halves(start), drivers) for start in starts])

    columns = pd.DataFrame(index=data.design.columns[tested[tested != PRODUCTS]])
    edges = pd.DataFrame({"source": data.genes.features[sources], "target": data.genes.features[targets]})
    return RewiringResult(
        overall,
        _with_q_values(columns, by_source[tested != PRODUCTS]),
        _with_q_values(edges, by_edge).reset_index(drop=True),
        kind,
    )
