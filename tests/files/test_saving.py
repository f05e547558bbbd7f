import json
import zipfile

import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.base import clone

import ctxnet
import nebula_jax
from ctxnet.estimators import ensemble
from nebula_jax.core import vb
from nebula_jax.estimators.chains import Sampler
from tests.files.saved_models import FOLDER, KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_released_files_open_and_saving_again_changes_nothing(kind, tmp_path):
    load, predict = (nebula_jax if "nebula" in kind else ctxnet).load, KINDS[kind][1]
    model = load(FOLDER / f"{kind}.zip")
    np.testing.assert_allclose(predict(model), np.load(FOLDER / f"{kind}.npy"), rtol=2e-3, atol=1e-4)
    model.save(tmp_path / "again.zip")
    np.testing.assert_array_equal(predict(load(tmp_path / "again.zip")), predict(model))


def test_a_fresh_model_loads_whole(markov, unseen, sampled, cohort, tmp_path):
    markov.save(tmp_path / "a.zip")
    loaded = ctxnet.load(tmp_path / "a.zip")
    assert vars(loaded).keys() == vars(markov).keys() and loaded.get_params() == markov.get_params()
    pd.testing.assert_series_equal(
        loaded.measure_mses(*unseen[:2]), markov.measure_mses(*unseen[:2]), check_exact=True
    )
    sampled.save(tmp_path / "b.zip")
    loaded = nebula_jax.load(tmp_path / "b.zip")
    pd.testing.assert_frame_equal(loaded.draws_, sampled.draws_)
    np.testing.assert_array_equal(loaded.predict_proba(cohort[0]), sampled.predict_proba(cohort[0]))


def test_truncated_foreign_and_newer_files_get_a_clear_error(tmp_path):
    (tmp_path / "cut.zip").write_bytes((FOLDER / "markov.zip").read_bytes()[:-200])
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as archive:
        archive.writestr("model.json", json.dumps({"package": "ctxnet", "version": 99}))
    for path, message in (
        (tmp_path / "cut.zip", "truncated"),
        (tmp_path / "newer.zip", "Upgrade"),
        (FOLDER / "nebula.zip", "of nebula_jax"),
    ):
        with pytest.raises(ValueError, match=message):
            ctxnet.load(path)


def test_an_earlier_file_survives_a_full_disk_and_is_not_replaced_unasked(tmp_path, monkeypatch):
    model, path = ctxnet.load(FOLDER / "cohorts.zip"), tmp_path / "model.zip"
    path.write_text("earlier")
    with pytest.raises(FileExistsError):
        model.save(path)
    monkeypatch.setattr(np, "save", lambda *_, **__: (_ for _ in ()).throw(OSError("No space left on device")))
    with pytest.raises(OSError, match="No space"):
        model.save(path, overwrite=True)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def interrupted_then_resumed(work, owner, name, monkeypatch, after):
    """The result of a rerun, and how many times it called what the first run died in."""
    true, calls = getattr(owner, name), []

    def dying(*arguments):
        calls.append(None)
        if len(calls) == after + 1:
            raise KeyboardInterrupt
        return true(*arguments)

    monkeypatch.setattr("ctxnet.cohort.checkpoints.SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(owner, name, dying)
    with pytest.raises(KeyboardInterrupt):
        work()
    before = len(calls)
    return work(), len(calls) - before


def test_an_ensemble_resumes_to_the_same_answer(tumours, tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "_STEPS_PER_CHUNK", 1)
    model = ctxnet.ContextualizedMarkovNetworks.paper(n_bootstraps=3, n_archetypes=4, max_epochs=3, random_state=0)
    whole = clone(model).fit(*tumours[:2]).predict_networks(tumours.C)
    model.set_params(checkpoint=tmp_path)
    resumed, calls = interrupted_then_resumed(lambda: model.fit(*tumours[:2]), ensemble, "run", monkeypatch, 5)
    assert calls <= 4
    np.testing.assert_array_equal(resumed.predict_networks(tumours.C), whole)


def test_a_changed_function_of_the_same_name_does_not_resume(tumours, tmp_path):
    model = ctxnet.ContextualizedMarkovNetworks.paper(
        n_archetypes=2, encoder="linear", max_epochs=1, checkpoint=tmp_path, random_state=0
    )
    optimizers = (lambda rate: optax.adam(rate), lambda rate: optax.adam(9 * rate))
    assert len({model.set_params(optimizer=own).fit(*tumours[:2]).score(*tumours[:2]) for own in optimizers}) == 2


def test_chains_resume_to_the_same_draws(sampled, cohort, tmp_path, monkeypatch):
    model = clone(sampled).set_params(checkpoint=tmp_path)
    resumed, calls = interrupted_then_resumed(lambda: model.fit(cohort[0]), Sampler, "_advance", monkeypatch, 10)
    assert calls == 8
    pd.testing.assert_frame_equal(resumed.draws_, sampled.draws_, check_exact=True)


def test_a_grid_resumes_to_the_same_table(fitted, cohort, tmp_path, monkeypatch):
    def choose(folder):
        model = clone(fitted).set_params(checkpoint=folder)
        return nebula_jax.select(model, cohort[0], {"sparsity": np.arange(1.0, 15)}, annotations=cohort[1]).table

    whole = choose(None)
    resumed, calls = interrupted_then_resumed(lambda: choose(tmp_path), vb, "sweep", monkeypatch, 1)
    assert calls == 1
    pd.testing.assert_frame_equal(resumed, whole)
