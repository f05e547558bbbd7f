"""What the data say of rewiring, adjusted for disease, and how the model compares with simpler ones."""

from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from ctxnet.analyses.differential import differential_edges
from ctxnet.analyses.gain import baselines
from ctxnet.analyses.rewiring import FEWEST_GROUPS, FEWEST_ROWS, rewiring_test
from ctxnet.cohort.checks import some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.page.parts import Listing, is_grouping
from ctxnet.cohort.statistics.log_rank import in_words
from ctxnet.cohort.statistics.splits import hold_out
from ctxnet.estimators.baselines import CohortNetworks, PopulationNetworks
from ctxnet.estimators.contextualized import ContextualizedNetworks
from ctxnet.estimators.metagenes import Metagenes

_RATE = 0.05
_GENES_TESTED = 100
_COMPONENTS_TESTED = 50
_MOST_PARTIAL_GENES = 1000
_MOST_DENSE_BASELINES = 300  # genes, beyond which a network for each disease takes minutes
_VARIABLES_FOLLOWED = 4
_LEVELS_FOLLOWED = 6
_EDGES_LISTED = 100
_LEAST_SHARE = 0.02  # of the genes' variance, for a column to count as the disease
_Q_VALUES = "A q-value is the share of false findings to expect among the rows down to it."


class Finding(NamedTuple):
    """An answer in words, and the tables behind it."""

    answer: str
    listings: list[Listing]


class Measured(NamedTuple):
    """The samples that have expression: contexts, values, and (n,) numbers of independent groups."""

    context: pd.DataFrame
    x: pd.DataFrame
    groups: np.ndarray


def likeliest_disease(context: pd.DataFrame, x: pd.DataFrame) -> Hashable | None:
    """The categorical column that explains most of the genes' variance, if any explains much."""
    z = ((x - x.mean()) / x.std()).fillna(0)

    def share_explained(column: pd.Series) -> float:
        levels = z.groupby(column.to_numpy())
        return (np.square(levels.sum()).div(levels.size(), axis=0).sum().mean() - len(levels)) / len(z)

    shares = {name: share_explained(column) for name, column in context.items() if is_grouping(column)}
    return max((name for name in shares if shares[name] > _LEAST_SHARE), key=shares.__getitem__, default=None)


def _changed_edges(
    measured: Measured, variables: list[Hashable], adjusted: list[Hashable], pairwise: bool
) -> tuple[str, Listing]:
    kind = "marginal" if pairwise or measured.x.shape[1] > _MOST_PARTIAL_GENES else "partial"
    tables, counts = [pd.DataFrame()], []
    for variable in variables:
        others = [name for name in adjusted if name != variable]
        with suppress(InputError):  # too few samples on one side
            table = differential_edges(measured.context, measured.x, variable, others, kind, measured.groups)
            found = table[table["q_value"] <= _RATE]
            counts.append(f"{len(found):,} with {variable}")
            names = found.get("level", pd.Series("", found.index)).radd(f"{variable} ").str.strip()
            columns = ["source", "target", "effect", "lower", "upper", "q_value"]
            tables.append(pd.concat([names.rename("with"), found[columns]], axis=1)[:_EDGES_LISTED])
    note = (
        f"Up to {_EDGES_LISTED} at q ≤ {_RATE}, for each of the {_VARIABLES_FOLLOWED} best columns that have at "
        f"most {_LEVELS_FOLLOWED} categories. The effect is the change in the {kind} correlation, between 95% "
        f"limits: for a yes against a no, a level against the rest, or one standard deviation. {_Q_VALUES}"
    )
    listing = Listing.fixed("Edges that change", note, pd.concat(tables))
    return f" Single edges that change: {', '.join(counts)}." * bool(counts), listing


def _is_quick_to_follow(column: pd.Series) -> bool:
    """Each category is a comparison of its own."""
    return not is_grouping(column) or column.nunique() <= _LEVELS_FOLLOWED


def rewiring(measured: Measured, adjusted: list[Hashable], pairwise: bool) -> Finding:
    """Among samples that are alike in the `adjusted` columns; and then for those columns themselves."""
    context, x, groups = measured
    if len(groups) < FEWEST_ROWS or groups.max() + 1 < FEWEST_GROUPS:
        return Finding(f"That cannot be tested on fewer than {FEWEST_ROWS} samples in {FEWEST_GROUPS} groups.", [])
    subject = "genes"
    if x.shape[1] > _GENES_TESTED:
        count = min(_COMPONENTS_TESTED, len(x) // 8)
        x = Metagenes(count, pseudocount=None, standardize=True).fit_transform(x)
        subject = f"the genes' {count} leading components"
    among = f" among samples that are alike in {some(adjusted)}" * bool(adjusted)
    answer, columns, drivers = "No other column of the context can be tested.", pd.DataFrame(), []
    with suppress(InputError):  # nothing varies but what is adjusted for
        result = rewiring_test(context, x, adjust_for=adjusted, groups=groups, random_state=0)
        columns = result.columns.rename_axis("column").reset_index()
        answer = f"There is no evidence that it does{among} ({in_words(result.p_value)})."
        if result.p_value < _RATE:
            drivers = columns.loc[columns["q_value"] <= _RATE, "column"].tolist()
            answer = (
                f"Yes: correlations between {subject} depend on context{among}, beyond any change of means or "
                f"variances ({in_words(result.p_value)}). At a false-discovery rate of 5%, the tests of each "
                f"column point to {some(drivers) or 'no single one'}."
            )
    if adjusted:
        own = rewiring_test(context[adjusted], x, groups=groups, random_state=0)
        answer += f" The test for {some(adjusted)} alone gives {in_words(own.p_value)}."
    followed = [name for name in drivers + adjusted if _is_quick_to_follow(context[name])][:_VARIABLES_FOLLOWED]
    counts, edges = _changed_edges(measured, followed, adjusted, pairwise)
    note = (
        f"Whether correlations depend on each column{among}. One that goes with a cause is found too. {_Q_VALUES}"
    )
    return Finding(answer + counts, [Listing.fixed("Columns that rewire", note, columns), edges])


def _verdict(gain: float, error: float) -> str:
    if gain > 2 * error:
        return "clearly better"
    return "worse" if gain < -2 * error else "no better, within noise"


def comparison(
    model: ContextualizedNetworks, measured: Measured, train: np.ndarray, diseases: list[Hashable]
) -> Finding:
    """With every baseline, those by disease for each of these columns, on the rows that the model did not see."""
    C, x, groups = measured
    held = "test samples"
    if train.all():
        (fold,) = hold_out(groups, 0.2, 1, np.random.default_rng(0))
        train = np.isin(np.arange(len(train)), fold.train)
        held = "samples held out from a second fit"
        model = clone(model).fit(C[train], x[train], groups=groups[train])
    model_errors = model.measure_mses(C[~train], x[~train])
    most_clusters = min(25, len(C[train].drop_duplicates()))
    n_clusters = int(np.clip(train.sum() // (5 * x.shape[1]), 1, most_clusters))
    rivals = {
        f"{name}, by {disease}" if isinstance(rival, CohortNetworks) else name: rival
        for disease in diseases or [None]
        for name, rival in baselines(model.network_class, disease, n_clusters).items()
    }
    rows, is_wide = {}, x.shape[1] > _MOST_DENSE_BASELINES
    for name, rival in rivals.items():
        if not is_wide or (isinstance(rival, PopulationNetworks) and rival.shrink):
            errors = rival.fit(C[train], x[train], groups=groups[train]).measure_mses(C[~train], x[~train])
            gains = 100 * pd.Series(errors - model_errors) / errors.mean()
            rows[name] = errors.mean(), gains.mean(), gains.sem()
    table = pd.DataFrame(rows, ["its error", "model's gain, %", "standard error"]).T.sort_values("its error")
    _, gain, error = table.iloc[0]
    answer = (
        f"On {len(model_errors):,} {held} its mean squared error is {model_errors.mean():.3g}. That is "
        f"{_verdict(gain, error)}: {abs(gain):.1f}% {'below' if gain > 0 else 'above'} the best baseline "
        f"({table.index[0]}), give or take {error:.1f}%."
    )
    note = "The error is that of predicting each gene from the others, in held-out samples. "
    note += "Cohorts have a network each, and shrunk ones lean toward the common network."
    note += f" Above {_MOST_DENSE_BASELINES} genes only one baseline is fitted." * is_wide
    return Finding(answer, [Listing.fixed("Simpler models", note, table.rename_axis("baseline").reset_index())])
