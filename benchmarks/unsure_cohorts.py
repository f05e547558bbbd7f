"""Clusters from hopeless to clear. Each kind gives values, their true clusters and the clusters' shifts.

Half of the samples are for fitting, and half are new.
"""

from collections.abc import Callable

import numpy as np

Drawn = tuple[np.ndarray, np.ndarray, np.ndarray]


def _blocks(k: int, p: int, width: int, shift: float) -> np.ndarray:
    return shift * (np.arange(p) // width == np.arange(k)[:, None])


def sparse(shift: float, rng: np.random.Generator) -> Drawn:
    """As `weak_signal_cohort`."""
    truth, means = rng.integers(4, size=1000), _blocks(4, 2000, 20, shift)
    return means[truth] + rng.normal(size=(1000, 2000)), truth, means


def few_samples(shift: float, rng: np.random.Generator) -> Drawn:
    truth, means = rng.integers(3, size=120), _blocks(3, 1000, 50, shift)
    return means[truth] + rng.normal(size=(120, 1000)), truth, means


def graded(shift: float, rng: np.random.Generator) -> Drawn:
    """Shifts of many sizes and either sign, in features that clusters may share."""
    truth = rng.integers(5, size=600)
    means = shift * rng.gamma(4, 1 / 4, (5, 600)) * rng.choice([-1, 0, 1], (5, 600), p=[0.025, 0.95, 0.025])
    return means[truth] + rng.normal(size=(600, 600)), truth, means


def unequal_sizes(shift: float, rng: np.random.Generator) -> Drawn:
    truth, means = rng.choice(3, size=600, p=[0.6, 0.3, 0.1]), _blocks(3, 12, 3, shift)
    return means[truth] + rng.normal(size=(600, 12)), truth, means


def heavy_tails(shift: float, rng: np.random.Generator) -> Drawn:
    """In single values, where the model has them in whole samples; and the clusters' spreads differ."""
    truth, means = rng.integers(3, size=600), _blocks(3, 200, 20, shift)
    noise = rng.standard_t(3, size=(600, 200)) / np.sqrt(3)
    return means[truth] + noise * np.array([0.8, 1, 1.2])[truth, None], truth, means


def programmes(shift: float, rng: np.random.Generator) -> Drawn:
    """Three continuous factors, which are stronger than the weaker clusters."""
    truth, means = rng.integers(3, size=400), _blocks(3, 500, 30, shift)
    factors = 0.15 * rng.normal(size=(400, 3)) @ rng.normal(size=(3, 500))
    return means[truth] + factors + rng.normal(size=(400, 500)), truth, means


def counts(shift: float, rng: np.random.Generator) -> Drawn:
    """Overdispersed, at unequal depths. As many genes rise as fall, so that the others keep their share."""
    truth, means = rng.integers(3, size=600), _blocks(3, 500, 30, shift) * (-1) ** np.arange(500)
    rates = np.exp(means[truth] + 0.5 * rng.normal(size=500) + 0.4 * rng.normal(size=(600, 1)) + 0.5)
    return rng.poisson(rates * rng.gamma(3, 1 / 3, size=rates.shape)), truth, means


def linked_binary(shift: float, rng: np.random.Generator) -> Drawn:
    """Features depend on each other in threes, where the model has them independent."""
    truth, means = rng.integers(3, size=600), _blocks(3, 120, 15, shift)
    noise = 0.8 * rng.normal(size=(600, 120)) + 0.6 * rng.normal(size=(600, 40)).repeat(3, axis=1)
    return 1.0 * (means[truth] + noise > 1), truth, means


KINDS: dict[str, tuple[Callable[[float, np.random.Generator], Drawn], tuple[float, ...]]] = {
    "sparse": (sparse, (0.5, 0.7, 0.8, 1.0)),
    "few samples": (few_samples, (0.5, 0.75, 0.9, 1.2)),
    "graded": (graded, (0.4, 0.6, 0.7, 0.9)),
    "unequal sizes": (unequal_sizes, (0.5, 1.0, 1.4, 2.0)),
    "heavy tails": (heavy_tails, (0.3, 0.5, 0.65, 0.9)),
    "programmes": (programmes, (0.4, 0.6, 0.8, 1.0)),
    "counts": (counts, (0.2, 0.4, 0.5, 0.7)),
    "linked binary": (linked_binary, (0.4, 0.7, 1.0, 1.3)),
}
