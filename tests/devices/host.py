"""One of several hosts that fit both methods. Arguments: port, hosts, rank, folder, and an epoch to die after."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np

import ctxnet
from ctxnet import core
from ctxnet.cohort.jobs.devices import along, gather
from nebula_jax import core as nebula
from nebula_jax.core import vb

port, hosts, rank, folder, fatal = (int(text) if text.isdigit() else text for text in sys.argv[1:])
jax.config.update("jax_platforms", "cpu")
if hosts > 1:
    address = f"127.0.0.1:{port}"
    local = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    jax.distributed.initialize(
        address, hosts, rank, heartbeat_timeout_seconds=10, shutdown_timeout_seconds=10, **local
    )

rng = np.random.default_rng(0)
context, x, start = rng.normal(size=(61, 2)), rng.normal(size=(61, 4)), rng.dirichlet(np.ones(3), 61)
mine = np.array_split(np.arange(61), hosts)[rank]
mesh = ctxnet.make_mesh(samples=hosts)
(context, x, start), weights = ctxnet.own_rows(
    tuple(rows[mine].astype("f4") for rows in (context, x, start)), mesh
)

real = np.flatnonzero(gather(weights))
split = core.Split(*(core.Rows(rows, np.ones(len(rows), "f4")) for rows in np.split(real, [50])))
model = core.Contextualized(core.NetworkModel(core.MARKOV), core.LinearEncoder(2))
trainer = core.Trainer(model, 10, 6, early_stopping=False, batch_sharding=along(mesh, "samples"))
arguments, epochs = (core.Samples(context, x), split, core.Settings(core.Penalties(), 0.01)), []


def advance(state):
    epochs.append(int(state.epoch))
    if fatal and epochs[-1] == fatal:
        os._exit(9)
    return core.run(trainer, state, *arguments, 1)


first = core.init(trainer, np.zeros(2, np.uint32), *arguments)
state = ctxnet.Checkpoints.at(folder, "networks").run("fit", first, advance, lambda state: state.done)

column = weights[:, None]
rows = nebula.Observations(x, column, column[:, :0], column)
clusters = vb.fit([nebula.Gaussian()], [rows], nebula.Prior(1.0, nebula.Ising.independent(jnp.ones(4))), start)
losses, responsibilities = gather((state.validation_losses, clusters.responsibilities))
np.savez(f"{folder}/result{rank}.npz", losses=losses, responsibilities=responsibilities[real], epochs=epochs)
