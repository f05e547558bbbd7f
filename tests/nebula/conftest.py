import numpy as np
import pandas as pd
import pytest

from nebula_jax import Nebula

N, P = 150, 60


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
