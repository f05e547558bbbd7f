"""Fits that are killed, and run again."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import ctxnet
import nebula_jax
from ctxnet.cohort.jobs import checkpoints, runner
from ctxnet.fitting import ensemble, networks
from nebula_jax.fitting import problem
from nebula_jax.fitting.chains import Sampler


@pytest.fixture(autouse=True)
def frequent_saves(monkeypatch):
    monkeypatch.setattr("ctxnet.cohort.jobs.checkpoints.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(ensemble, "_STEPS_PER_CHUNK", 1)
    monkeypatch.setattr(ensemble, "_SECONDS_PER_CHUNK", 0)


def interrupted_then_resumed(work, owner, name, monkeypatch, after, meanwhile=lambda: None):
    """The result of a rerun, and how many times it called what the first run died in."""
    true, calls = getattr(owner, name), []

    def dying(*arguments):
        calls.append(None)
        if len(calls) == after + 1:
            raise KeyboardInterrupt
        return true(*arguments)

    monkeypatch.setattr(owner, name, dying)
    with pytest.raises(KeyboardInterrupt):
        work()
    before = len(calls)
    meanwhile()
    return work(), len(calls) - before


def nudge(monkeypatch, owner, name, change):
    """As another kind of node would: `change` alters what a function computes."""
    true = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **keywords: change(true(*arguments, **keywords)))


@pytest.mark.parametrize("next_node", ["the same", "other rounding", "an accelerator", "other decisions"])
def test_an_ensemble_resumes_to_the_same_answer(tumours, tmp_path, monkeypatch, next_node):
    model = ctxnet.ContextualizedMarkovNetworks(
        penalty=None, n_bootstraps=2, n_archetypes=2, max_epochs=4, random_state=0
    )
    whole = clone(model).fit(*tumours[:2]).predict_networks(tumours.C)

    def move():
        if next_node == "an accelerator":
            monkeypatch.setattr(runner, "on_accelerator", lambda: True)
        factor = {"other rounding": 1 + 3e-7, "other decisions": -1}.get(next_node, 1)
        nudge(monkeypatch, networks, "scale", lambda scaled: scaled._replace(x=scaled.x * np.float32(factor)))

    model.set_params(checkpoint=tmp_path)
    resumed, epochs = interrupted_then_resumed(
        lambda: model.fit(*tumours[:2]), runner.Runner, "map", monkeypatch, 3, move
    )
    assert epochs == (4 if next_node == "other decisions" else 1)
    np.testing.assert_allclose(
        resumed.predict_networks(tumours.C), whole, atol=0 if next_node == "the same" else 1e-3
    )


def test_other_data_and_a_changed_function_of_the_same_name_do_not_resume(tumours, tmp_path):
    model = ctxnet.ContextualizedMarkovNetworks.paper(
        n_archetypes=2, encoder="linear", max_epochs=1, checkpoint=tmp_path, random_state=0
    )
    optimizers = (lambda rate: optax.adam(rate), lambda rate: optax.adam(9 * rate))
    assert len({model.set_params(optimizer=own).fit(*tumours[:2]).score(*tumours[:2]) for own in optimizers}) == 2
    model.fit(tumours.C.copy(), tumours.X.copy())
    assert len(list(tmp_path.iterdir())) == 2
    model.fit(tumours.C, tumours.X + 1e-4)
    model.fit(tumours.C, tumours.X, sample_weight=np.linspace(1, 2, len(tumours.C)))
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("rounding", [0, 1e-6])
def test_chains_resume(sampled, cohort, tmp_path, monkeypatch, rounding):
    def move():
        nudge(
            monkeypatch, problem, "_prepare", lambda data: data._replace(baseline=data.baseline * (1 + rounding))
        )

    model = clone(sampled).set_params(checkpoint=tmp_path)
    resumed, calls = interrupted_then_resumed(
        lambda: model.fit(cohort[0]), Sampler, "_advance", monkeypatch, 10, move
    )
    assert calls == 8
    pd.testing.assert_frame_equal(resumed.draws_, sampled.draws_, check_exact=not rounding)


@pytest.mark.slow
@pytest.mark.lengthy
def test_a_grid_resumes_to_the_same_table_but_not_under_another_graph(fitted, cohort, tmp_path, monkeypatch):
    def choose(folder, linked="g1"):
        model, graph = clone(fitted).set_params(checkpoint=folder), nebula_jax.Graph.from_edges([("g0", linked)])
        grid = {"sparsity": np.arange(1.0, 15)}
        return nebula_jax.select(model, cohort[0], grid, annotations=cohort[1], graph=graph).table

    whole = choose(None)
    resumed, chunks = interrupted_then_resumed(lambda: choose(tmp_path), runner.Runner, "map", monkeypatch, 1)
    assert chunks == 1
    pd.testing.assert_frame_equal(resumed, whole)
    choose(tmp_path, "g2")
    assert len(list(tmp_path.iterdir())) == 2


def test_a_digest_depends_on_contents_alone():
    digest = checkpoints._digest
    table = pd.DataFrame(np.arange(6.0).reshape(3, 2), list("abc"), list("xy"))
    loss = ctxnet.core.Loss(lambda parameters, x: x, {"a": ("p",)})
    assert digest(table) == digest(pd.DataFrame(np.asfortranarray(table), list("abc"), list("xy")))
    others = [table[::-1], table.T, table + 1e-12, table.astype(str), table.to_numpy(), sparse.csr_array(table)]
    others += [{"a": 1, "b": None}, {"a": None, "b": 1}, loss, 2 * loss, jax.random.key(0), jax.random.key(1)]
    others += [nebula_jax.core.FactorGaussian(3), nebula_jax.core.FactorGaussian(4), {"a": 1.0, ("a", "b"): 2.0}]
    assert len({digest(value) for value in (table, *others)}) == len(others) + 1
