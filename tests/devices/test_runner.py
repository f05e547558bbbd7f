"""The accelerator's branches, taken on a CPU."""

import os
import signal
import threading
import time

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import ctxnet
import nebula_jax
from ctxnet.cohort.jobs import runner
from ctxnet.fitting import ensemble


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    def run(work):
        with monkeypatch.context() as patch:
            patch.setattr(runner, "on_accelerator", lambda: True)
            return work()

    return run


def scaled_sum(job, factor):
    return factor * sum(jax.tree.leaves(job))


def test_jobs_of_several_structures_come_back_in_order(as_on_an_accelerator):
    jobs = [(1.0,), {"a": 2.0, "b": 3.0}, (4.0,), (6.0,), {"a": 0.0, "b": 1.0}]

    def work():
        return runner.Runner().map(scaled_sum, jobs, 2.0)

    assert work() == as_on_an_accelerator(work) == [2, 10, 8, 12, 2]


def test_threads_keep_the_callers_device_and_precisions():
    seen = []

    def look(job):
        seen.append((jax.default_device.value, jax.default_matmul_precision.value, jax.enable_x64.value))

    with jax.default_device(jax.devices()[0]), jax.default_matmul_precision("highest"), jax.enable_x64(True):
        runner._in_threads(look, range(4), 2)
    assert seen == 4 * [(jax.devices()[0], "highest", True)]


def test_a_search_gives_the_same_networks_stacked(tumours, as_on_an_accelerator):
    model = ctxnet.ContextualizedMarkovNetworks(mixing="unconstrained", max_epochs=20, random_state=0)

    def work():
        return clone(model).fit(tumours.C[:300], tumours.X[:300]).predict_networks(tumours.C[:20])

    np.testing.assert_allclose(as_on_an_accelerator(work), work(), atol=2e-3)


@pytest.mark.filterwarnings("ignore")
def test_grids_and_chains_give_the_same_clusters_stacked(cohort, as_on_an_accelerator):
    model = nebula_jax.Nebula.paper(
        max_clusters=4, method="gibbs", n_chains=2, n_warmup=20, n_draws=60, random_state=0
    )

    def work():
        return nebula_jax.select(model, cohort[0]["dna"], {"sparsity": [1.0, 2.0, 3.0]}, annotations=cohort[1])

    stacked, threaded = as_on_an_accelerator(work), work()
    pd.testing.assert_frame_equal(stacked.table.drop(columns="n_iter"), threaded.table.drop(columns="n_iter"))
    assert np.abs(stacked.model.co_clustering() - threaded.model.co_clustering()).mean(axis=None) < 0.03


@pytest.fixture
def interruptible():
    """A process that a script starts in the background inherits the order to ignore Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.parametrize("place", ["cpu", "accelerator", "mesh"])
def test_an_interrupt_ends_training_at_the_next_chunk(place, tumours, monkeypatch, interruptible):
    """Left to itself this fit would run for hours. After the interrupt no thread goes on."""
    true, calls = ensemble._advance, []
    sent = threading.Event()

    def interrupting(*arguments):
        calls.append(None)
        if not sent.is_set():
            sent.set()
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)
        return true(*arguments)

    monkeypatch.setattr(ensemble, "_advance", interrupting)
    monkeypatch.setattr(runner, "on_accelerator", lambda: place == "accelerator")
    mesh = ctxnet.make_mesh() if place == "mesh" else None
    settings = {"penalty": None, "n_archetypes": 2, "n_bootstraps": 9, "max_epochs": 10**6, "mesh": mesh}
    earlier = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        ctxnet.ContextualizedMarkovNetworks(**settings, random_state=0).fit(tumours.C, tumours.X)
    # A pool cannot wait for a thread that it was just starting, which then ends its one chunk alone.
    workers = [thread for thread in set(threading.enumerate()) - earlier if thread.name.startswith("ThreadPool")]
    for worker in workers:
        worker.join(timeout=100)
    assert not any(worker.is_alive() for worker in workers)
    assert len(calls) <= runner.Runner().n_threads
