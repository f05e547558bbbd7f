from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from ctxnet.cohort.simulated import draw_from_precisions
from ctxnet.estimators.contextualized import ESTIMATORS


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
