"""Compiled programs: their buckets, their bounds, and their files."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import ctxnet
from ctxnet import core
from ctxnet.cohort.jobs import program_files, programs
from ctxnet.fitting import ensemble, members, padding, resampling
from nebula_jax import Graph, Nebula
from nebula_jax.fitting import problem
from tests.cohorts import draw_cohort, draw_tumours


@pytest.fixture
def made(monkeypatch):
    """The names of the programs that are compiled or loaded from now on."""
    names, make = [], programs.Program._make

    def counted(self, *arguments):
        names.append(self.__name__)
        return make(self, *arguments)

    monkeypatch.setattr(programs.Program, "_make", counted)
    return names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CTXNET_CACHE", str(tmp_path))
    programs._slot.cache_clear()
    return tmp_path / "programs"


def doubled(matrix, model=None):
    """Through one of our programs."""
    stack = members._constrained_stack(model or core.SubspaceModel(True), {}, {"network": matrix[None]})
    return 2 * np.asarray(stack["network"][0])


@given(st.integers(1, 10**7))
def test_a_bucket_holds_its_size_and_wastes_little_of_a_large_one(size):
    length = programs.bucket(size)
    assert size <= length == programs.bucket(length) and length <= max(1024, 1.25 * size)


def test_a_saved_program_is_loaded_and_a_damaged_one_compiled_again(folder, monkeypatch):
    matrix = np.arange(9, dtype=np.float32).reshape(3, 3)
    doubled(matrix)
    (path,) = folder.iterdir()
    assert program_files.load(path, jax.devices()[0]) is not None
    for content in (path.read_bytes(), b"cut short", b"", None):  # JAX's own cache has it by then
        path.write_bytes(path.read_bytes() if content is None else content)
        programs._slot.cache_clear()
        np.testing.assert_array_equal(doubled(matrix), matrix + matrix.T)
    monkeypatch.setattr(program_files, "_MOST_BYTES", 1.5 * path.stat().st_size)
    doubled(np.eye(4, dtype=np.float32))
    assert len(list(folder.iterdir())) == 1 and not path.exists()


@pytest.mark.skipif(os.name != "posix", reason="the permissions are POSIX's")
def test_nothing_is_loaded_that_others_could_have_written(folder):
    doubled(np.eye(3, dtype=np.float32))
    (path,), device = folder.iterdir(), jax.devices()[0]
    path.chmod(0o664)
    assert program_files.load(path, device) is None
    assert program_files.path_of((), device) is not None
    folder.chmod(0o777)
    assert program_files.path_of((), device) is None


def test_a_users_code_is_never_saved_and_nor_is_anything_without_a_folder(folder, monkeypatch):
    own = core.NetworkModel(core.NetworkClass("own", lambda matrix: 3 * matrix, pairwise=False))
    np.testing.assert_array_equal(doubled(np.eye(2, dtype=np.float32), own), 6 * np.eye(2))
    monkeypatch.setenv("CTXNET_CACHE", "")
    doubled(np.eye(2, dtype=np.float32))
    assert not list(folder.glob("*"))


def test_a_new_process_compiles_nothing_that_an_earlier_one_did(tmp_path):
    script = """
import jax, numpy as np
from nebula_jax.core.matrices import invert
from ctxnet.cohort.jobs.programs import Program
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append("backend" in name))
inverse = Program(invert)(2 * np.eye(3, dtype="f4"))[0]
print(sum(compiled))
print(4 * np.asarray(inverse)[0, 0], int(jax.typeof(inverse) == jax.typeof(np.eye(3, dtype='f4'))))
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    outputs = [
        subprocess.check_output([sys.executable, "-c", script], env=environment | {"CTXNET_CACHE": str(tmp_path)})
        for _ in range(2)
    ]
    np.testing.assert_allclose(
        [list(map(float, output.split())) for output in outputs], [[1, 2, 1], [0, 2, 1]], atol=1e-5
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_many_shapes_do_not_use_up_memory_mappings(monkeypatch):
    monkeypatch.setenv("CTXNET_CACHE", "")
    counts = []
    for sizes in np.split(np.arange(2, 2 + 2 * programs._MOST_IN_MEMORY), 2):
        for size in sizes:
            doubled(np.eye(size, dtype=np.float32))
        counts.append(Path("/proc/self/maps").read_text().count("\n"))
    assert counts[1] - counts[0] < programs._MOST_IN_MEMORY


@pytest.mark.filterwarnings("ignore")
def test_nearby_shapes_train_with_the_same_programs(made):
    for n, p in ((150, 60), (131, 47)):
        made.clear()
        Nebula(6).fit({name: table.iloc[:n, :p] for name, table in draw_cohort(n)[0].items()})
        ctxnet.ContextualizedMarkovNetworks(random_state=0).fit(*draw_tumours(n, 6 * n)[:2])
    assert set(made) <= {"_weights", "_constrained_stack"}


@pytest.mark.slow
def test_padding_changes_no_network(markov, tumours, monkeypatch):
    for module in (ensemble, padding, resampling):
        monkeypatch.setattr(module, "bucket", lambda size, least=0: size)
    monkeypatch.setattr(ensemble, "_padding", lambda *_: padding.Padding())
    plain = clone(markov).fit(tumours.C, tumours.X)
    np.testing.assert_allclose(plain.search_["validation_loss"], markov.search_["validation_loss"], rtol=2e-3)
    np.testing.assert_allclose(plain.predict_networks(tumours.C), markov.predict_networks(tumours.C), atol=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_padding_and_shared_gaps_change_no_cluster(cohort, monkeypatch):
    rng = np.random.default_rng(0)
    rna = cohort[0]["rna"].copy()
    rna.iloc[:40, 5:12] = rna.iloc[30:70, 50] = np.nan
    data = {"rna": rna, "dna": cohort[0]["dna"].join(pd.DataFrame(1 * (rng.random((150, 30)) < 0.2), rna.index))}
    graph = Graph.from_gene_sets({"first": [f"g{k}" for k in range(12)]})

    def fit():
        return Nebula(4, random_state=0).fit(data, graph=graph)

    padded = fit()
    monkeypatch.setattr("nebula_jax.fitting.padding._MOST_ENTRIES", 0)
    monkeypatch.setattr(problem, "_gap_patterns", lambda observed: None)
    plain = fit()
    pd.testing.assert_frame_equal(padded.partitions_, plain.partitions_)
    assert padded.elbo_ == pytest.approx(plain.elbo_, abs=0.1)
    for name in data:
        np.testing.assert_allclose(padded.selection_probs_[name], plain.selection_probs_[name], atol=1e-3)
        np.testing.assert_allclose(padded.effects_[name], plain.effects_[name], atol=1e-3)
    np.testing.assert_allclose(padded.score_samples(data), plain.score_samples(data), atol=0.01)
    np.testing.assert_allclose(padded.predict_proba(data), plain.predict_proba(data), atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_type_too_rare_for_a_random_sample_is_found():
    rng = np.random.default_rng(0)
    truth = np.r_[np.full(15, 3), rng.integers(3, size=15_000)]
    rates = 0.05 + 1.5 * (rng.random((4, 500)) < 0.1)
    model = Nebula(6, max_samples=1000, random_state=0).fit(sparse.csr_array(rng.poisson(rates[truth])))
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert np.flatnonzero(model.labels_ == 3).tolist() == list(range(15))
