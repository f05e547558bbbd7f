"""Error rates of `differential_edges` for every kind of variable, sampling and edge that it takes."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import ctxnet
from benchmarks.report import run_parts, show

RATE = 0.1
N, P, N_CHANGED, N_TISSUES = 1000, 200, 30, 5


class Study(NamedTuple):
    """Contexts with a "variable" and a "tissue", values, the true effect on the edges that change, and options."""

    C: pd.DataFrame
    X: np.ndarray
    effect: float
    options: dict[str, Any]


def _expression(correlations: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Genes 0 and 1, 2 and 3 and on have these correlations; the rest, their stratum's network."""
    paired, correlations = 2 * N_CHANGED, correlations[:, None]
    x = rng.normal(size=(len(strata), P))
    x[:, 1:paired:2] = correlations * x[:, :paired:2] + np.sqrt(1 - correlations**2) * x[:, 1:paired:2]
    loadings = 0.4 * (rng.normal(size=(3, P - paired)) + rng.normal(size=(strata.max() + 1, 3, P - paired)))
    x[:, paired:] += np.einsum("nk,nkp->np", rng.normal(size=(len(x), 3)), loadings[strata])
    x[:, paired:] /= np.sqrt(1 + np.square(loadings).sum(1))[strata]
    return x


def _moved(x: np.ndarray, cause: np.ndarray, tissue: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The tissue moves all means and variances, and the cause those of a tenth of the genes."""
    responds = (rng.random((2, P)) < 0.1) * rng.normal(size=(2, P))
    scales = np.exp(0.2 * rng.normal(size=(N_TISSUES, P))[tissue] + 0.3 * cause[:, None] * responds[0])
    return x * scales + rng.normal(size=(N_TISSUES, P))[tissue] + cause[:, None] * responds[1]


def _context(variable: np.ndarray, tissue: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"variable": variable, "tissue": tissue.astype(str)})


def _mutants(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    tissue = rng.integers(N_TISSUES, size=n)
    return rng.random(n) < 0.2 + 0.1 * tissue, tissue


def a_skewed_dose(rng: np.random.Generator) -> Study:
    tissue = rng.integers(N_TISSUES, size=N)
    dose = stats.zscore(rng.gamma(2, size=N) + 0.5 * tissue)
    x = _expression((0.17 * dose).clip(-0.95, 0.95), tissue, rng)
    return Study(_context(dose, tissue), _moved(x, dose / 2, tissue, rng), 0.17, {})


def four_levels(rng: np.random.Generator) -> Study:
    tissue = rng.integers(N_TISSUES, size=N)
    stage = rng.binomial(3, 0.3 + 0.1 * tissue)
    x = _moved(_expression(0.35 * (stage == 1), tissue, rng), stage / 3, tissue, rng)
    return Study(_context(np.array(list("ABCD"))[stage], tissue), x, 0.35, {})


def cells_of_60_donors(rng: np.random.Generator) -> Study:
    donor = np.arange(2400) % 60
    is_ill, tissue = (own[donor] for own in _mutants(60, rng))
    x = _expression(0.4 * is_ill, donor, rng) + 0.3 * rng.normal(size=(60, P))[donor]
    return Study(_context(is_ill, tissue), _moved(x, is_ill, tissue, rng), 0.4 / 1.09, {"groups": donor})


def paired_samples(rng: np.random.Generator) -> Study:
    patient, is_tumour = np.divmod(np.arange(N), 2)
    tissue = patient % N_TISSUES
    inherited = _expression(np.zeros(N // 2), tissue[::2], rng)[patient]
    x = _moved(_expression(0.5 * is_tumour, tissue, rng) + inherited, is_tumour, tissue, rng)
    return Study(_context(is_tumour, tissue), x, 0.25, {"groups": patient})


def counts(rng: np.random.Generator) -> Study:
    is_mutant, tissue = _mutants(3 * N, rng)
    depth = np.exp(0.5 * rng.normal(size=3 * N) + 0.7 * is_mutant)
    levels = np.exp(0.5 * rng.normal(size=(N_TISSUES, P))[tissue] + is_mutant[:, None] * rng.normal(0, 0.5, P))
    latent = np.exp(0.6 * _expression(0.45 * is_mutant, tissue, rng))
    effect = np.expm1(0.36 * 0.45) / np.expm1(0.36)
    X = rng.poisson(2 * depth[:, None] * levels * latent)
    return Study(_context(is_mutant, tissue), X, effect, {"size_factors": depth})


def gaps_in_mutants(rng: np.random.Generator) -> Study:
    is_mutant, tissue = _mutants(N, rng)
    x = _moved(_expression(0.35 * is_mutant, tissue, rng), is_mutant, tissue, rng)
    x[rng.random(x.shape) < np.where(is_mutant, 0.3, 0.05)[:, None]] = np.nan
    return Study(_context(is_mutant, tissue), x, 0.35, {})


def partial_edges(rng: np.random.Generator) -> Study:
    """The genes are on a ring, so an edge that changes moves its neighbours' marginal edges."""
    is_mutant, tissue = _mutants(N, rng)
    x, ring, sources = np.empty((N, P)), rng.permutation(P), np.arange(0, 2 * N_CHANGED, 2)
    for own, strength in enumerate(np.linspace(0.1, 0.3, N_TISSUES)):
        for state in (0, 1):
            edges = np.zeros((P, P))
            edges[ring, np.roll(ring, 1)] = strength
            edges[sources, sources + 1] += 0.3 * state
            rows = (tissue == own) & (is_mutant == state)
            covariance = np.linalg.inv(np.eye(P) - edges - edges.T)
            x[rows] = rng.multivariate_normal(np.zeros(P), covariance, rows.sum(), method="cholesky")
    return Study(_context(is_mutant, tissue), _moved(x, is_mutant, tissue, rng), 0.3, {"kind": "partial"})


def _rates(design: Callable[[np.random.Generator], Study], seed: int) -> dict[str, float]:
    C, X, effect, options = design(np.random.default_rng(seed))
    table = ctxnet.differential_edges(C, X, "variable", "tissue", **{"kind": "marginal"} | options)
    source, target = table["source"], table["target"]
    is_changed = (source % 2 == 0) & (target == source + 1) & (target < 2 * N_CHANGED)
    is_found, changed, null = table["q_value"] <= RATE, table[is_changed], table[~is_changed]
    return {
        "found": is_found[is_changed].mean(),
        "false share": is_found[~is_changed].sum() / max(is_found.sum(), 1),
        "nulls under 0.001": (null["p_value"] < 0.001).mean(),
        "effect over truth": changed["effect"].mean() / effect,
        "covered": ((changed["lower"] < effect) & (effect < changed["upper"])).mean(),
        "nulls covered": ((null["lower"] < 0) & (null["upper"] > 0)).mean(),
    }


def designs(n_draws: int = 20) -> None:
    every = a_skewed_dose, four_levels, cells_of_60_donors, paired_samples, counts, gaps_in_mutants, partial_edges
    rows = {
        design.__name__.replace("_", " "): pd.DataFrame(_rates(design, seed) for seed in range(n_draws)).mean()
        for design in every
    }
    show(f"{N_CHANGED} of 19,900 edges change; q = {RATE}, {n_draws} draws:", pd.DataFrame(rows).T)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(__doc__, designs)
