"""The far tails of a sum of independent terms that take one of two values each."""

import numpy as np
from scipy import special

_NEARLY_NORMAL = (
    1.5  # below so many standard deviations the normal tail will do, and the saddlepoint's is unstable
)
_MOST_STEPS = 40
_LONGEST_STEP = 3.0  # in any term's log odds, within which Newton's method does not overshoot
_TOLERANCE = 1e-3  # of the log-likelihood ratio
_TINY = 1e-12


def _softplus(logits: np.ndarray) -> np.ndarray:
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def _tilt(
    terms: np.ndarray, totals: np.ndarray, offsets: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regressions of the outcomes on each row of (m, k) terms and on the totals.

    Returns the (m, k) changes in the log odds, and (m,) the terms' slopes times the root of the information.
    """
    changes, slopes, walds = np.zeros_like(terms), np.zeros(len(terms)), np.zeros(len(terms))
    active = np.arange(len(terms))
    for _ in range(_MOST_STEPS):
        own = terms[active]
        chances = 0.5 + 0.5 * np.tanh((offsets + changes[active]) / 2)
        errors, variances = outcomes[active] - chances, chances * (1 - chances)
        weighted = variances * own
        first, second = np.vecdot(errors, own), errors @ totals
        a, b, c = np.vecdot(weighted, own) + _TINY, weighted @ totals, variances @ totals**2 + _TINY
        determinants = np.maximum(a * c - b * b, _TINY * a * c)
        along, across = (c * first - b * second) / determinants, (a * second - b * first) / determinants
        steps = along[:, None] * own + across[:, None] * totals
        shares = 1 / np.maximum(np.abs(steps).max(1) / _LONGEST_STEP, 1)
        changes[active] += shares[:, None] * steps
        slopes[active] += shares * along
        walds[active] = slopes[active] * np.sqrt(determinants)
        active = active[along * first + across * second > _TOLERANCE]
        if not len(active):
            break
    return changes, walds


def two_sided(
    terms: np.ndarray, totals: np.ndarray, chances: np.ndarray, shrinkage: np.ndarray | float
) -> np.ndarray:
    """(m,) p-values of the sums of (m, k) terms, given the sum of the (k,) totals.

    Each term and its total are as observed with these (k,) chances, and otherwise have the values that give them
    a mean of zero. The sums count as so much `shrinkage` times smaller. This is Skovgaard's double saddlepoint.
    """
    chances = chances.astype(np.float32)
    ranges, total_ranges = terms / (1 - chances), totals / (1 - chances)
    variances = chances * (1 - chances)
    total_variance = variances @ total_ranges**2 + _TINY
    deviations = np.sqrt(np.square(ranges) @ variances) + _TINY
    shrinkage = np.broadcast_to(shrinkage, len(terms)).astype(np.float32)
    scores = np.abs(shrinkage * terms.sum(1) / deviations).astype(float)
    far = np.flatnonzero(scores > _NEARLY_NORMAL)

    ranges = ranges[far] / deviations[far, None]
    offsets, outcomes = special.logit(chances), chances + shrinkage[far, None] * (1 - chances)
    changes, walds = _tilt(ranges, total_ranges, offsets, outcomes)
    ratios = np.vecdot(outcomes, changes) - np.sum(_softplus(offsets + changes) - _softplus(offsets), axis=1)
    roots = np.sqrt(2 * np.maximum(ratios, _TINY))
    scores[far] = roots + np.log(np.abs(walds) / total_variance**0.5 / roots + _TINY) / roots
    tails = special.ndtr(-scores)
    tails[far] = np.minimum(tails[far], np.exp(-ratios.astype(float)))  # Chernoff's bound, where few terms decide
    return np.minimum(2 * tails, 1)
