import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from ctxnet.fitting import ensemble

pytest_plugins = ["tests.cohorts"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")
# The tests' problems are tiny, so compiling is nearly all of their time.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0 --xla_gpu_autotune_level=0"
)
ensemble._advance._options = {"xla_backend_optimization_level": 2}  # but most fits share this one, and run it long


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shared by this run's workers and subprocesses, and by other runs only through CTXNET_TEST_CACHE."""
    base = tmp_path_factory.getbasetemp()
    own = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    folder = os.environ.get("CTXNET_TEST_CACHE", str(own))
    os.environ["CTXNET_CACHE"] = folder
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("CTXNET_DATA")
    if not folder:
        pytest.skip("set CTXNET_DATA to the folder of real cohorts")
    return Path(folder)


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """The tests of the core call `jax.jit` on so many shapes that memory mappings would run out."""
    jax.clear_caches()


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
