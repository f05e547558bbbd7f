"""Small cohorts with a known truth, and fits to them that many tests share."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from ctxnet.cohort.simulated import draw_from_precisions
from ctxnet.estimators.contextualized import ESTIMATORS
from nebula_jax import Nebula

N, P = 150, 60


class Tumours(NamedTuple):
    C: pd.DataFrame
    X: pd.DataFrame
    precisions: np.ndarray


def draw_tumours(seed, n=900, rewiring=1.0):
    """Tissue moves means and one edge, age another edge, and the other columns nothing."""
    rng = np.random.default_rng(seed)
    samples = pd.Index([f"s{k}" for k in range(n)], name="sample")
    C = pd.DataFrame({"tissue": rng.choice(["lung", "skin", "gut"], n), "age": rng.normal(60, 10, n)}, samples)
    C = C.assign(noise=np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)), flag=rng.random(n) < 0.5)
    networks = np.zeros((n, 5, 5))
    networks[:, 0, 1] = rewiring * 0.5 * np.tanh((C["age"] - 60) / 10)
    networks[:, 2, 3], networks[:, 1, 4] = rewiring * np.where(C["tissue"] == "lung", 0.5, -0.3), 0.3
    precisions = np.eye(5) - networks - networks.swapaxes(1, 2)
    values = draw_from_precisions(precisions, rng) + 2 * (C[["tissue"]] == "skin").to_numpy()
    return Tumours(C, pd.DataFrame(values * [1, 2, 3, 1, 1] + 7, samples, list("ABCDE")), precisions)


@pytest.fixture(scope="session")
def tumours():
    return draw_tumours(0)


@pytest.fixture(scope="session")
def unseen():
    return draw_tumours(1)


@pytest.fixture(scope="session")
def markov(tumours):
    return ESTIMATORS["markov"](random_state=0).fit(tumours.C, tumours.X)


def draw_cohort(seed, shift=2.5):
    """Cluster k is up in genes 10k to 10k + 9 and altered in 5k to 5k + 4. All genes share a factor."""
    rng = np.random.default_rng(seed)
    labels, samples = rng.integers(3, size=N), pd.Index([f"s{k}" for k in range(N)], name="sample")
    rna = shift * (np.arange(P) // 10 == labels[:, None]) + rng.normal(size=(N, P))
    rna += rng.normal(size=(N, 1)) * np.cos(np.arange(P))
    dna = rng.random((N, 20)) < np.where(np.arange(20) // 5 == labels[:, None], 0.85, 0.1)
    tables = {"rna": rna, "dna": dna.astype(int)}
    return {name: pd.DataFrame(values, samples).add_prefix("g") for name, values in tables.items()}, labels


@pytest.fixture(scope="session")
def cohort():
    return draw_cohort(0)


@pytest.fixture(scope="session")
def fitted(cohort):
    return Nebula(6, random_state=0).fit(cohort[0])


@pytest.fixture(scope="session")
def sampled(cohort):
    return Nebula(6, method="gibbs", n_chains=2, n_warmup=60, n_draws=200, random_state=0).fit(cohort[0])
