"""Where and how a fit runs. None of it changes the answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import jax
from sklearn.base import BaseEstimator
from tqdm.auto import tqdm

from ctxnet.cohort.jobs.checkpoints import Checkpoints
from ctxnet.cohort.jobs.devices import SAMPLES, axis_size, check_mesh
from ctxnet.cohort.jobs.memory import check_device_memory
from ctxnet.cohort.jobs.programs import default_device
from ctxnet.cohort.jobs.progress import progress_bar
from ctxnet.cohort.jobs.runner import Runner


@dataclass(frozen=True)
class Execution:
    """A fit's devices, checkpoints and progress bar."""

    mesh: jax.sharding.Mesh | None
    checkpoints: Checkpoints
    bar: tqdm

    @classmethod
    @contextmanager
    def of(cls, estimator: BaseEstimator, inputs: object, title: str, unit: str) -> Iterator[Execution]:
        """As an estimator's `mesh`, `checkpoint` and `progress` ask. `inputs` are the arguments of its `fit`."""
        check_mesh(estimator.mesh)
        with progress_bar(None, title, unit, estimator.progress) as bar:
            yield cls(estimator.mesh, Checkpoints.of(estimator, inputs), bar)

    @property
    def runner(self) -> Runner:
        return Runner(self.mesh)

    def check_memory(self, n_bytes: float, what: str, remedy: str) -> None:
        """Refuse a job whose arrays do not fit on the devices over which its samples are spread."""
        devices = [default_device()] if self.mesh is None else list(self.mesh.devices.flat)
        check_device_memory(n_bytes, devices[: axis_size(self.mesh, SAMPLES)], what, remedy)
