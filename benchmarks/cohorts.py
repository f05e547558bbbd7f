"""Simulations that the default network fit or the rewiring test could fail on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ctxnet.cohort.simulated import NetworkCohort, draw_from_precisions, random_network
from ctxnet.statistics.covariance import standard_form


def varied_cohort(
    seed: int,
    n: int = 3000,
    p: int = 20,
    density: float = 0.15,
    drivers: Callable[[np.ndarray], np.ndarray] = lambda context: np.tanh(context[:, :2]),
    rewiring: float = 0.45,
    mean_effects: Callable[[np.ndarray], np.ndarray] = lambda context: context[:, :2],
    mean_size: float = 0.7,
    by_disease: float = 1.0,
    log_spread: float = 0.0,
    tail_degrees: float | None = None,
    n_continuous: int = 10,
) -> NetworkCohort:
    """Five diseases and some continuous contexts. Diseases and `drivers` rewire a shared network."""
    rng = np.random.default_rng(seed)
    disease, continuous = rng.integers(5, size=n), rng.normal(size=(n, n_continuous))
    weights = np.c_[drivers(continuous), by_disease * rng.uniform(-1, 1, 5)[disease]]
    changes = np.stack([random_network(p, density, rng) for _ in range(weights.shape[1])])
    networks = 0.35 * random_network(p, density, rng) + rewiring * np.tensordot(weights, changes, 1)
    precisions = np.eye(p) - networks * min(1, 0.92 / np.linalg.eigvalsh(networks).max())
    noise = draw_from_precisions(precisions, rng)
    if tail_degrees:
        noise *= np.sqrt((tail_degrees - 2) / rng.chisquare(tail_degrees, (n, 1)))
    spreads = (
        rng.normal(size=p) + rng.normal(size=(5, p))[disease] + np.tanh(continuous[:, [2]]) * rng.normal(size=p)
    )
    effects = np.c_[mean_effects(continuous), np.eye(5)[disease]]
    expression = mean_size * effects @ rng.normal(size=(effects.shape[1], p)) + noise * np.exp(
        log_spread * spreads
    )
    return NetworkCohort(np.c_[disease, continuous], expression, disease, precisions)


def wide_cohort(n: int, p: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Genes in 40 programmes, whose strengths and correlations depend on three of ten contexts."""
    rng = np.random.default_rng(seed)
    context = rng.normal(size=(n, 10))
    changes = np.stack([random_network(40, 0.1, rng) for _ in range(3)])
    programmes = draw_from_precisions(
        np.eye(40) - 0.33 * np.tensordot(np.tanh(2 * context[:, :3]), changes, 1), rng
    )
    programmes *= np.exp(0.5 * np.tanh(context[:, :3] @ rng.normal(size=(3, 40))))
    loadings = 0.5 * rng.normal(size=(40, p)) * (rng.random((40, p)) < 100 / p)
    expression = rng.standard_normal((n, p), "f4")
    expression += programmes.astype("f4") @ loadings.astype("f4")
    return context, expression


def rewired_cohort(n: int, p: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Contexts, expression, and the (4, p, p) partial correlations of four diseases, among five columns of noise.

    A gene has about two edges in all diseases, and a quarter of the genes one more in each alone. Ten programmes
    move all genes.
    """
    rng = np.random.default_rng(seed)

    def matching(n_edges: int, size: float) -> np.ndarray:
        upper = np.zeros((p, p))
        upper[*rng.permutation(p)[: 2 * n_edges].reshape(2, -1)] = size * rng.choice([-1, 1], n_edges)
        return upper + upper.T

    shared, disease = matching(p // 2, 0.25) + matching(p // 2, 0.2), rng.integers(4, size=n)
    loadings = 0.25 * rng.normal(size=(p, 10))
    expression, networks = rng.normal(size=(4, p))[disease].astype("f4"), []
    for number in range(4):
        covariance = np.linalg.inv(np.eye(p) - shared - matching(p // 8, 0.45)) + loadings @ loadings.T
        expression[disease == number] += (
            rng.normal(size=(np.sum(disease == number), p)) @ np.linalg.cholesky(covariance).T
        )
        networks.append(standard_form(np.linalg.inv(covariance), is_covariance=False)[0])
    context = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("noise").assign(disease=disease.astype(str))
    return context, expression, np.array(networks, "f4")


def as_context(cohort: NetworkCohort) -> pd.DataFrame:
    """The context of a `varied_cohort`, with the disease as a category."""
    return (
        pd.DataFrame(cohort.context).add_prefix("c").astype({"c0": "category"}).rename(columns={"c0": "disease"})
    )


def curved(context: np.ndarray) -> np.ndarray:
    """A U shape, a wave and a pure interaction."""
    return np.c_[context[:, 0] ** 2 - 1, 1.5 * np.sin(2 * context[:, 1]), context[:, 2] * context[:, 3]]


HARD_COHORTS: dict[str, dict] = {
    "dense networks": {"density": 1.0},
    "nonlinear and interacting": {"drivers": lambda context: np.tanh(curved(context)), "mean_effects": curved},
    "unequal variances": {"log_spread": 0.4},
    "heavy tails": {"tail_degrees": 3.5},
    "200 samples": {"n": 200},
    "no rewiring": {"rewiring": 0.0},
}
