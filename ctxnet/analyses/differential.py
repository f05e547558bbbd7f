"""Which edges, genes and gene sets change with one variable, adjusted for others."""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ctxnet.cohort.checks import Seed, check_count, check_present, random_generator, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.reading.gene_sets import as_gene_sets
from ctxnet.cohort.tables import TableLike, as_table
from ctxnet.cohort.tables.design import as_frame, as_text, is_numeric
from ctxnet.estimators.inputs import Names, edge_kind, named_columns, training_data
from ctxnet.fitting.data import TrainingData
from ctxnet.statistics.differential import genes as standard
from ctxnet.statistics.differential.contrasts import Contrast, orthonormal
from ctxnet.statistics.differential.edges import Comparison, compare, limits
from ctxnet.statistics.differential.screen import promising_edges
from ctxnet.statistics.differential.sums import gene_sums, pooled_test, set_sums

_CURVES = 3  # of a continuous column, beside its line
_FEWEST_ROWS = 5  # on either side of a comparison, since Fisher's z uses up three
_FEWEST_GROUPS = 4
_MOST_PARTIAL_GENES = 5000  # their precision takes minutes and gigabytes
# Up to so many edges are all listed. Of more, the best few are, and others as long as they might be discoveries.
_ALL_EDGES = 100_000
_FEWEST_EDGES = 20_000
_MOST_EDGES = 2_000_000
_FEWEST_SET_GENES = 3


class _Question(NamedTuple):
    """The variable's contrasts, each with the names of its two sides; and the genes with their names."""

    contrasts: list[Contrast]
    sides: list[tuple[str, str]]
    genes: standard.Genes
    names: pd.Index
    values: np.ndarray | None  # of a continuous variable, in standard deviations


def _contrasts(data: TrainingData, basis: np.ndarray) -> tuple[dict[tuple[str, str], Contrast], np.ndarray | None]:
    """Of the first column of the context, by the names of their sides; and its values if they are continuous."""
    column, groups = data.frame.iloc[:, 0], data.cohort.groups
    if is_numeric(column) and column.nunique() > 2:
        values = stats.zscore(column.to_numpy(float))
        return {("high", "low"): Contrast.of_numbers(values, groups, basis)}, values
    codes, distinct = pd.factorize(column, sort=True)
    levels = as_text(pd.Series(distinct)).tolist()
    if len(levels) == 2:
        return {(levels[1], levels[0]): Contrast.of_flags(codes == 1, groups, basis)}, None
    return {
        (level, ""): Contrast.of_flags(codes == code, groups, basis) for code, level in enumerate(levels)
    }, None


def _can_be_tested(contrast: Contrast) -> bool:
    if contrast.n_groups < _FEWEST_GROUPS:
        return False
    return contrast.freedom > 0 and bool(contrast.sizes.min() >= _FEWEST_ROWS - 1e-3)


def _question(
    C: TableLike,
    X: TableLike,
    variable: Hashable,
    adjust_for: Names,
    kind: str | None,
    groups: ArrayLike | None,
    size_factors: ArrayLike | None,
) -> _Question:
    is_partial = edge_kind(kind, size_factors) == "partial"
    frame, table = as_frame(C, "C"), as_table(X, "X")
    check_present("C", "column", variable, frame.columns)
    adjusted = named_columns(adjust_for, frame.columns, "adjust_for")
    if variable in adjusted:
        raise InputError(f"{variable!r} is the variable, so it cannot be in adjust_for too.")
    if is_partial and table.shape[1] > _MOST_PARTIAL_GENES:
        raise InputError(
            f"Partial edges take at most {_MOST_PARTIAL_GENES:,} genes; got {table.shape[1]:,}. "
            'Pick some, or pass kind="marginal".'
        )
    context = frame[[variable, *adjusted]]
    is_known = 1.0 * frame[variable].notna().to_numpy()
    data = training_data(
        context if isinstance(C, pd.DataFrame | pd.Series) else context.to_numpy(),
        table,
        is_known,
        groups,
        size_factors,
        rescale=True,
        drop_constant=True,
    )
    cohort = data.cohort
    terms = cohort.basis.main_terms(_CURVES)
    functions = cohort.basis.evaluate(cohort.context, terms)
    is_adjusted = data.design.sources[terms[:, 0]] > 0
    basis = orthonormal(np.c_[np.ones(len(functions)), functions[:, is_adjusted]])
    contrasts, values = _contrasts(data, basis)
    contrasts = {sides: contrast for sides, contrast in contrasts.items() if _can_be_tested(contrast)}
    if not contrasts:
        raise InputError(
            f"{variable!r} cannot be tested. Among samples that are alike in adjust_for, that takes "
            f"{_FEWEST_ROWS} on either side of it, from {_FEWEST_GROUPS} independent groups."
        )
    if data.size_factors is None:
        curves = functions[:, ~is_adjusted & (terms[:, 1] > 0)]
        genes = standard.of_expression(cohort, data.x, list(contrasts.values()), curves, is_partial)
    else:
        genes = standard.of_counts(cohort, data.x, data.size_factors)
    return _Question(list(contrasts.values()), list(contrasts), genes, data.genes.features, values)


def _q_values(p_values: np.ndarray, n_tests: int) -> np.ndarray:
    """Benjamini and Hochberg's, of the best p-values among so many."""
    return np.minimum(stats.false_discovery_control(p_values) * n_tests / len(p_values), 1)


def _effects(question: _Question, comparisons: list[Comparison]) -> dict[str, np.ndarray]:
    """The columns that describe each edge: those of the contrast with its smallest p-value, and all sides."""
    contrasts, n_contrasts = question.contrasts, len(comparisons)
    bounds = [
        limits(own.transformed, own.errors, contrast, 0.05 / n_contrasts)
        for own, contrast in zip(comparisons, contrasts)
    ]
    correlations = np.tanh([own.transformed for own in comparisons], dtype=float)
    p_values = np.array([own.p_values for own in comparisons])
    best = p_values.argmin(0), np.arange(p_values.shape[1])
    effects, (lower, upper) = (correlations @ [1, -1])[best], np.swapaxes(bounds, 1, 2)[best].T
    if question.values is not None:
        high, low = contrasts[0].sides @ question.values
        effects, lower, upper = (own / (high - low) for own in (effects, lower, upper))
        at_mean = correlations[0, :, 0] - effects * high
        correlations[0] = (at_mean[:, None] + effects[:, None] * [1, -1]).clip(-1, 1)
    columns = {
        "effect": effects,
        "lower": lower,
        "upper": upper,
        "p_value": np.minimum(n_contrasts * p_values[best], 1),
    }
    if not question.sides[0][1]:
        columns["level"] = np.array([level for level, _ in question.sides])[best[0]]
    for names, own in zip(question.sides, correlations):
        columns |= {f"in {name}": own[:, side] for side, name in enumerate(names) if name}
    return columns


def differential_edges(
    C: TableLike,
    X: TableLike,
    variable: Hashable,
    adjust_for: Names = None,
    kind: str | None = None,
    groups: ArrayLike | None = None,
    size_factors: ArrayLike | None = None,
    random_state: Seed = 0,
) -> pd.DataFrame:
    """Which edges change with one column of the context, among samples that are alike in others.

    Means and variances may change with it too, and tails may be heavy. Samples that lack the variable are left
    out, and so are genes that never vary.

    Args:
        C: (n, m) contexts.
        X: (n, p) expression, which may have gaps, matched by sample name.
        variable: the column of C: binary, categorical or continuous.
        adjust_for: other columns of C, such as tissue or batch, on which edges may depend in any case.
        kind: "partial" correlations, the default, of up to 5,000 genes; or "marginal" ones, which counts need.
        groups: (n,) labels shared by samples that are not independent, such as one patient's.
        size_factors: (n,) depths. With them X is raw counts, and edges are those of the expression behind them.
        random_state: taken as by the other tests. No seed changes this one's result.

    Returns:
        A row for each edge, by rising p-value: source, target, effect, its 95% limits lower and upper, p_value,
        q_value, and the edge "in" each group. Of over 100,000 edges the best 20,000 are listed, and any that may
        be discoveries, up to 2 million. The q-values are over all, whose number is `attrs["n_tested"]`.
        A binary variable's effect is the edge in its later value less that in the earlier, as 1 less 0. With more
        levels it is that of the `level` that stands out most, less that in the rest. A continuous variable's is
        for each standard deviation, and "high" and "low" are one above and below its mean.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(400)
        >>> edge = differential_edges(C, X, 0).iloc[0]
        >>> bool(edge["lower"] > 0), bool(edge["in low"] < 0 < edge["in high"])
        (True, True)
    """
    random_generator(random_state)
    question = _question(C, X, variable, adjust_for, kind, groups, size_factors)
    n_tested = math.comb(len(question.names), 2)
    fewest = n_tested if n_tested <= _ALL_EDGES else _FEWEST_EDGES
    edges = promising_edges(question.genes, question.contrasts, fewest, _MOST_EDGES)
    comparisons = [compare(question.genes, edges, contrast) for contrast in question.contrasts]
    ends = {"source": question.names[edges.sources], "target": question.names[edges.targets]}
    table = pd.DataFrame(ends | _effects(question, comparisons))
    table.insert(6, "q_value", _q_values(table["p_value"].to_numpy(), n_tested))
    table.attrs["n_tested"] = n_tested
    return table.sort_values("p_value", kind="stable", ignore_index=True)


def _summed(names: pd.Index, excess: np.ndarray, p_values: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(
        {"excess": excess, "p_value": p_values, "q_value": _q_values(p_values, len(names))}, names
    )
    return table.sort_values(["p_value", "excess"], ascending=[True, False], kind="stable")


def differential_genes(
    C: TableLike,
    X: TableLike,
    variable: Hashable,
    adjust_for: Names = None,
    kind: str | None = None,
    groups: ArrayLike | None = None,
    size_factors: ArrayLike | None = None,
    random_state: Seed = 0,
    *,
    gene_sets: Mapping[str, Iterable[Hashable]] | str | PathLike | None = None,
    n_draws: int = 200,
) -> pd.DataFrame:
    """Which genes, or which gene sets, have edges that together change with one column of the context.

    Args:
        C: (n, m) contexts.
        X: (n, p) expression, which may have gaps, matched by sample name.
        variable: the column of C: binary, categorical or continuous.
        adjust_for: other columns of C, on which edges may depend in any case.
        kind: "partial" or "marginal", as for `differential_edges`.
        groups: (n,) labels shared by samples that are not independent.
        size_factors: (n,) depths, if X is raw counts.
        random_state: a seed for the draws. Default 0.
        gene_sets: lists of genes by name, or the path of a GMT file. The edges within each set are then tested,
            if it has 3 genes in X. By default each gene's are: to all others, or to 2,000 evenly spaced ones.
        n_draws: how often the variable is drawn anew. No q-value is much below one over this. Default 200.

    Returns:
        A row for each gene or set, by rising p-value: excess, p_value and q_value; and for sets n_genes. The
        excess is the edges' mean squared statistic over its expectation, and so one without any change.

    Examples:
        >>> from ctxnet.cohort.simulated import sliding_correlation
        >>> C, X = sliding_correlation(400)
        >>> bool(differential_genes(C, X, 0)["q_value"].max() < 0.01)
        True
    """
    check_count("n_draws", n_draws, least=20)
    rng, named = random_generator(random_state), None if gene_sets is None else as_gene_sets(gene_sets)
    question = _question(C, X, variable, adjust_for, kind, groups, size_factors)
    if named is None:
        found = pooled_test(partial(gene_sums, question.genes), question.contrasts, n_draws, rng)
        return _summed(question.names.rename("gene"), *found)
    names = pd.Index(as_text(question.names.to_series()))
    sets = {name: np.flatnonzero(names.isin(genes)) for name, genes in named.items()}
    sets = {name: own for name, own in sets.items() if len(own) >= _FEWEST_SET_GENES}
    if not sets:
        raise InputError(f"No gene set has {_FEWEST_SET_GENES} of the genes of X, which are {some(names)}.")
    found = pooled_test(partial(set_sums, question.genes, list(sets.values())), question.contrasts, n_draws, rng)
    table = _summed(pd.Index(list(sets), name="gene_set"), *found)
    return table.assign(n_genes=[len(sets[name]) for name in table.index])
