"""One fit of Contextualized with the published recipe."""

import time

import numpy as np
from contextualized import easy

given = np.load("inputs.npz")
kind = {"markov": easy.ContextualizedMarkovNetworks, "correlation": easy.ContextualizedCorrelationNetworks}
model = kind[str(given["network"])](
    num_archetypes=40, encoder_kwargs={"width": 200, "layers": 3, "link_fn": lambda weights: weights}
)
batch, start = int(given["batch_size"]), time.perf_counter()
model.fit(
    given["C"],
    given["X"],
    max_epochs=int(given["epochs"]),
    train_batch_size=batch,
    val_batch_size=batch,
    es_patience=5,
)
outputs = {"seconds": time.perf_counter() - start, "epochs": model.trainers[0].current_epoch}
if "C_test" in given:
    outputs["mse"] = model.measure_mses(given["C_test"], given["X_test"]).mean()
np.savez("outputs.npz", **outputs)
