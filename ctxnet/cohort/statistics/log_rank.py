"""Log-rank tests of whether groups differ in survival."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special, stats

from ctxnet.cohort.checks import Seed, check_count, random_generator
from ctxnet.cohort.statistics.association import log_chi2_tail
from ctxnet.cohort.statistics.survival import Survival, survival_by_group
from ctxnet.cohort.tables import TableLike

_FEW_EXPECTED = 5
_PERMUTATIONS = 1999
_TILTS = np.geomspace(0.01, 30, 80)  # any gives a valid bound, and the best a tight one
SMALLEST_SHOWN = 1e-12


@dataclass(frozen=True)
class LogRank:
    """Whether groups differ in survival.

    Attributes:
        p_value: of the multivariate test.
        min_pairwise_p_value: the smallest of the pairs' asymptotic p-values. Having been picked, it is too small.
        adjusted_p_value: that minimum, corrected for being one.
        method: "permutation", or "asymptotic" with Bonferroni's correction.
        groups: a row for each group: size, events and expected.
        pairs: a row for each pair of groups: first, second, statistic and p_value.
        n_left_out: samples without a label, a time or an event, or with a negative time.
    """

    p_value: float
    min_pairwise_p_value: float
    adjusted_p_value: float
    method: str
    groups: pd.DataFrame
    pairs: pd.DataFrame
    n_left_out: int


def in_words(p_value: float) -> str:
    """A p-value as a sentence gives it, and never as zero."""
    return f"p < {SMALLEST_SHOWN}" if p_value < SMALLEST_SHOWN else f"p = {p_value:.2g}"


def _risk_sets(outcomes: Survival, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(event times, K) numbers at risk, and of deaths, in each group. Codes below zero are left out."""
    rows = outcomes.usable & (codes >= 0)
    times = outcomes.times[rows]
    events = outcomes.events[rows]
    codes = codes[rows]
    event_times = np.unique(times[events])
    n_groups = codes.max(initial=0) + 1

    def count(steps: np.ndarray, groups: np.ndarray, n_steps: int) -> np.ndarray:
        return np.bincount(steps * n_groups + groups, minlength=n_steps * n_groups).reshape(-1, n_groups) * 1.0

    leaving = count(event_times.searchsorted(times, "right"), codes, len(event_times) + 1)
    at_risk = leaving[::-1].cumsum(0)[::-1][1:]
    deaths = count(event_times.searchsorted(times[events]), codes[events], len(event_times))
    return at_risk, deaths


def _scores(at_risk: np.ndarray, deaths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (times, ..., K) counts: observed minus expected deaths, shares at risk and hypergeometric weights."""
    total = at_risk.sum(-1, keepdims=True)
    dead = deaths.sum(-1, keepdims=True)
    shares = at_risk / np.maximum(total, 1)
    excess = (deaths - dead * shares).sum(0)
    weights = dead * (total - dead) / np.maximum(total - 1, 1)
    return excess, shares, weights


def _overall(at_risk: np.ndarray, deaths: np.ndarray) -> tuple[float, int]:
    """The multivariate chi-squared statistic and its degrees of freedom."""
    excess, shares, weights = _scores(at_risk, deaths)
    covariance = np.diag((weights * shares).sum(0)) - (weights * shares).T @ shares
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > 1e-9
    statistic = np.sum((excess @ directions[:, kept]) ** 2 / variances[kept])
    return float(statistic), int(kept.sum())


def _pairwise(at_risk: np.ndarray, deaths: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The chi-squared statistic of each of (pairs, 2) groups."""
    excess, shares, weights = _scores(at_risk[:, pairs], deaths[:, pairs])
    variances = (weights[..., 0] * shares.prod(-1)).sum(0)
    return excess[:, 0] ** 2 / np.maximum(variances, 1e-12)


def _permutation_p_values(
    outcomes: Survival, codes: np.ndarray, pairs: np.ndarray, n_permutations: int, rng: np.random.Generator
) -> np.ndarray:
    """(2,) p-values of the multivariate statistic and of the largest pairwise one."""

    def statistics(codes: np.ndarray) -> np.ndarray:
        at_risk, deaths = _risk_sets(outcomes, codes)
        overall, _ = _overall(at_risk, deaths)
        return np.array([overall, _pairwise(at_risk, deaths, pairs).max(initial=0)])

    observed = statistics(codes)
    known = codes >= 0
    shuffled = codes.copy()
    exceeding = np.ones(2)
    for _ in range(n_permutations):
        shuffled[known] = rng.permutation(codes[known])
        exceeding += statistics(shuffled) >= observed - 1e-9
    return exceeding / (n_permutations + 1)


def _bound_for_one(outcomes: Survival, is_member: np.ndarray, among: np.ndarray) -> float:
    """Chernoff's bound on the permutation p-value of a group against the rest of some samples.

    Its excess of deaths is a sum of scores drawn without replacement, and so no wilder than with (Hoeffding).
    """
    times, events = outcomes.times[among], outcomes.events[among]
    at_risk, deaths = _risk_sets(outcomes, np.where(among, 0, -1))
    hazards = np.r_[0, np.cumsum(deaths / at_risk)]
    scores = events - hazards[np.unique(times[events]).searchsorted(times, "right")]
    total = scores[is_member[among]].sum()
    log_moments = special.logsumexp(np.sign(total) * _TILTS[:, None] * scores, axis=1) - np.log(len(scores))
    return float(2 * np.exp(np.min(np.sum(is_member) * log_moments - _TILTS * abs(total))))


def _far_tails(
    outcomes: Survival, codes: np.ndarray, is_small: np.ndarray, pairs: np.ndarray, pair_p_values: np.ndarray
) -> np.ndarray:
    """(2,) p-values beyond the permutations' reach: asymptotic among large groups, and bounds for small ones."""
    overall = [_bound_for_one(outcomes, codes == code, codes >= 0) for code in np.flatnonzero(is_small)]
    statistic, degrees = _overall(*_risk_sets(outcomes, np.where(is_small[codes], -1, codes)))
    overall += [stats.chi2.sf(statistic, degrees)] if degrees else []
    sizes = np.bincount(codes[codes >= 0])
    by_pair = [
        _bound_for_one(outcomes, codes == pair[sizes[pair].argmin()], np.isin(codes, pair))
        if is_small[pair].any()
        else p_value
        for pair, p_value in zip(pairs, pair_p_values)
    ]
    return np.array([len(p_values) * min(p_values) for p_values in (overall, by_pair)])


def log_rank_log_p_value(outcomes: Survival, labels: np.ndarray) -> float:
    """The logarithm of the multivariate test's asymptotic p-value."""
    codes, _ = pd.factorize(labels)
    statistic, degrees = _overall(*_risk_sets(outcomes, codes))
    return log_chi2_tail(statistic, degrees) if degrees else 0.0


def log_rank(
    labels: ArrayLike, survival: TableLike, *, n_permutations: int | None = None, random_state: Seed = 0
) -> LogRank:
    """Multivariate and pairwise log-rank tests. Groups without events take part like any other.

    Args:
        labels: (n,) each sample's group.
        survival: a table of two columns, times and events, matched by sample name. Events are coded 0 and 1,
            1 and 2 as in R, or in words such as Alive and Dead.
        n_permutations: of the labels; 0 for the chi-squared approximation. By default 1,999 if some group
            expects fewer than 5 events, where the approximation rejects too often, and otherwise 0. A
            default p-value that no permutation reaches is then replaced by a conservative bound, if that is lower.
        random_state: seeds the permutations. Default 0.

    Returns:
        The overall `p_value`, the best pair's `adjusted_p_value`, and tables of `groups` and `pairs`.

    Examples:
        >>> survival = pd.DataFrame({"months": range(1, 41), "status": ["Dead"] * 30 + ["Alive"] * 10})
        >>> test = log_rank(["early"] * 20 + ["late"] * 20, survival)
        >>> test.p_value < 0.001, test.groups["events"].tolist()
        (True, [20, 10])
    """
    check_count("n_permutations", n_permutations, least=0, optional=True)
    outcomes, codes, names = survival_by_group(labels, survival)
    at_risk, deaths = _risk_sets(outcomes, codes)
    statistic, degrees = _overall(at_risk, deaths)

    events = deaths.sum(0)
    excess, _, _ = _scores(at_risk, deaths)
    sizes = np.bincount(codes[codes >= 0])
    groups = pd.DataFrame({"size": sizes, "events": events.astype(int), "expected": events - excess}, names)

    pairs = np.array(list(combinations(range(len(names)), 2)), int).reshape(-1, 2)
    by_pair = _pairwise(at_risk, deaths, pairs)
    pair_table = pd.DataFrame({"first": names[pairs[:, 0]], "second": names[pairs[:, 1]], "statistic": by_pair})
    pair_table["p_value"] = stats.chi2.sf(by_pair, 1)
    smallest = stats.chi2.sf(by_pair.max(initial=0), 1)

    is_small, is_default = groups["expected"].to_numpy() < _FEW_EXPECTED, n_permutations is None
    if n_permutations is None:
        n_permutations = _PERMUTATIONS if degrees and is_small.any() else 0
    if n_permutations:
        p_values = _permutation_p_values(outcomes, codes, pairs, n_permutations, random_generator(random_state))
        if is_default and (are_unreached := p_values < 1.5 / n_permutations).any():
            bounds = _far_tails(outcomes, codes, is_small, pairs, pair_table["p_value"].to_numpy())
            p_values = np.where(are_unreached, np.minimum(p_values, bounds), p_values)
        p_value, adjusted = p_values
    else:
        p_value = stats.chi2.sf(statistic, max(degrees, 1))
        adjusted = min(1, smallest * max(len(pairs), 1))
    return LogRank(
        p_value=float(p_value),
        min_pairwise_p_value=float(smallest),
        adjusted_p_value=float(adjusted),
        method="permutation" if n_permutations else "asymptotic",
        groups=groups,
        pairs=pair_table,
        n_left_out=int((codes < 0).sum()),
    )
