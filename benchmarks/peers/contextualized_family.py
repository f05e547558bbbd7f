"""Contextualized's other models, and a loop over learning rates. Batches are of 10 and patience is 5."""

import time

import numpy as np
from contextualized import easy

given = np.load("inputs.npz")
kind, C, X, cut = str(given["kind"]), given["C"], given["X"], int(given["cut"])
options, start = (
    {"train_batch_size": 10, "val_batch_size": 10, "es_patience": 5, "max_epochs": 100},
    time.perf_counter(),
)
if kind == "sweep":
    for rate in given["rates"]:
        model = easy.ContextualizedMarkovNetworks(num_archetypes=4, learning_rate=float(rate))
        model.fit(C, X, **options | {"max_epochs": 20, "es_patience": 20})
elif kind == "bayesian":
    (model := easy.ContextualizedBayesianNetworks(num_archetypes=10)).fit(C[:cut], X[:cut], **options)
elif kind == "cross":  # its estimators have no pairwise form, so each predictor gets a fit of its own
    models = [easy.ContextualizedRegressor(num_archetypes=10) for _ in X.T]
    for model, column in zip(models, X.T):
        model.fit(C[:cut], column[:cut, None], given["Y"][:cut], **options)
else:
    make = easy.ContextualizedClassifier if kind == "classifier" else easy.ContextualizedRegressor
    (model := make(num_archetypes=10)).fit(C[:cut], X[:cut], given["Y"][:cut], **options)
seconds = time.perf_counter() - start
if kind == "bayesian":
    predicted = np.einsum("ni,nij->nj", X[cut:], model.predict_networks(C[cut:]))
elif kind == "cross":
    predicted = np.stack([model.predict(C[cut:], column[cut:, None]) for model, column in zip(models, X.T)], -1)
elif kind == "classifier":
    predicted = model.predict_proba(C[cut:], X[cut:])[..., 1]
else:
    predicted = 0 if kind == "sweep" else model.predict(C[cut:], X[cut:])
np.savez("outputs.npz", seconds=seconds, predicted=predicted)
