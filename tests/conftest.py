import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")
# The tests' problems are tiny, so compiling is nearly all of their time.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("CTXNET_DATA")
    if not folder:
        pytest.skip("set CTXNET_DATA to the folder of real cohorts")
    return Path(folder)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
