"""The composed models and a sweep beside Contextualized, and the false-positive rate of the effect tests."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

import ctxnet
from benchmarks.peers import python_peer
from benchmarks.report import in_new_process, run_parts, show, timed
from ctxnet import core
from ctxnet.cohort.simulated import sliding_correlation, varying_dags, varying_slopes

N, CUT = 7000, 5000
MODELS = {
    "regressor": ctxnet.ContextualizedRegressor,
    "classifier": ctxnet.ContextualizedClassifier,
    "bayesian": ctxnet.ContextualizedBayesianNetworks,
    "cross": ctxnet.ContextualizedCrossCorrelation,
}
RATES = np.geomspace(1e-3, 1e-1, 64)
TRAINER = core.Trainer(core.Contextualized(core.NetworkModel(core.MARKOV), core.MLPEncoder(4, 25, 3)), 10, 20)


def _tables(kind: str) -> dict[str, np.ndarray]:
    if kind == "bayesian":
        return dict(zip("CX", varying_dags(N, p=10)))
    (C, X, _, signal), rng = varying_slopes(N), np.random.default_rng(1)
    outcomes = {
        "regressor": signal + rng.normal(size=N),
        "classifier": 1.0 * (rng.random(N) < special.expit(signal)),
        "cross": np.c_[signal, X[:, 3]] + rng.normal(size=(N, 2)),
    }
    return {"C": C, "X": X, "Y": outcomes[kind].reshape(N, -1)}


def _ours(kind: str) -> dict[str, float]:
    train, test = zip(*((table[:CUT], table[CUT:]) for table in _tables(kind).values()))
    model = MODELS[kind](random_state=0)
    row = {"cold s": timed(model.fit, *train)[0], "warm s": timed(model.fit, *train)[0]}
    if kind in ("bayesian", "cross"):
        return row | {"error": -model.score(*test)}
    predicted = model.predict(*test[:2]) if kind == "regressor" else model.predict_proba(*test[:2])[0][:, 1:]
    return row | {"error": np.mean((predicted - test[2]) ** 2)}


def models() -> None:
    rows = {}
    for kind in MODELS:
        row, tables = rows.setdefault(kind, in_new_process(_ours, kind)), _tables(kind)
        if peer := python_peer("contextualized_family", kind=kind, cut=CUT, **tables):
            truth = tables.get("Y", tables["X"])[CUT:]
            errors = peer["predicted"].reshape(*truth.shape, -1) - truth[..., None]
            row |= {
                "peer s": float(peer["seconds"]),
                "peer error": np.mean(errors**2),
                "times faster, cold": peer["seconds"] / row["cold s"],
            }
    show("5,000 training rows; held-out squared errors:", pd.DataFrame(rows).T)


def _one_fit(samples: core.Samples, rate: jax.Array) -> dict[str, Any]:
    split = core.Split.holding_out(jnp.arange(len(samples.x)) % 5 == 0)
    state = core.fit(TRAINER, jax.random.key(0), samples, split, core.Settings(core.Penalties(), rate, 20))
    return {"loss": state.validation_loss}


def sweeps() -> None:
    C, X = (table.astype("f4") for table in sliding_correlation(1000))
    row = {
        f"{name} s": timed(ctxnet.sweep, _one_fit, {"rate": RATES}, core.Samples(C, X))[0]
        for name in ("cold", "warm")
    }
    same = {"n_archetypes": 4, "encoder": lambda k: core.MLPEncoder(k, 25, 3), "max_epochs": 20, "patience": 20}
    looped = (ctxnet.ContextualizedMarkovNetworks.paper(**same, learning_rate=rate).fit(C, X) for rate in RATES)
    row["looping our estimator s"] = timed(lambda: len(list(looped)))[0]
    if peer := python_peer("contextualized_family", kind="sweep", C=C, X=X, cut=0, rates=RATES[::16]):
        row["looping the peer s, 4 timed"] = 16 * float(peer["seconds"])
    show("64 learning rates on 1,000 contexts of the Figure 2 simulation, 20 epochs each:", pd.Series(row))


def false_positives() -> None:
    rows = []
    for seed in range(200):
        (C, X, _, signal), rng = varying_slopes(2500, m=4, seed=seed), np.random.default_rng(seed + 1000)
        outcomes = {
            "Gaussian": signal + rng.normal(size=2500),
            "heavy tails, unequal noise": signal + rng.standard_t(3, 2500) * np.exp(C[:, 3] / 2),
            "binary": rng.random(2500) < special.expit(signal),
        }
        tests = {name: ctxnet.effect_tests(C, X, y) for name, y in outcomes.items()}
        rows.append({name: (own["p_value"][own["context"] == 3] < 0.05).mean() for name, own in tests.items()})
    show("Rejections at 5% among 1,200 true nulls:", pd.DataFrame(rows).mean())


if __name__ == "__main__":
    run_parts(__doc__, models, sweeps, false_positives)
