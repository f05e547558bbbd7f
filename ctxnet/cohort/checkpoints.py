"""Long runs that go on after a kill from where they were."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import jax
import joblib
import numpy as np
from sklearn.base import BaseEstimator

from ctxnet.cohort.devices import gather
from ctxnet.cohort.files import staged

State = TypeVar("State")
SECONDS_BETWEEN_SAVES = 5.0
_NOT_SETTINGS = ("checkpoint", "progress", "mesh")


def _digest(tree: Any) -> str:
    """Of arrays and plain values. A function counts by its name, which is the same in every process."""

    def plain(leaf: Any) -> Any:
        if callable(leaf):
            return getattr(leaf, "__qualname__", repr(leaf))
        return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf

    return joblib.hash([plain(leaf) for leaf in jax.tree.leaves(tree)])


@dataclass(frozen=True)
class Checkpoints:
    """States are filed under a digest of all that determines them, so no other fit can pick one up."""

    folder: Path | None = None
    digest: str = ""

    @classmethod
    def of(cls, estimator: BaseEstimator, data: Any) -> "Checkpoints":
        """For a fit of this estimator to a pytree of arrays, if its `checkpoint` names a folder."""
        if estimator.checkpoint is None:
            return cls()
        if not isinstance(estimator.random_state, Integral):
            raise ValueError("checkpoint needs a whole number as random_state, so that a rerun is the same fit.")
        settings = [pair for pair in estimator.get_params().items() if pair[0] not in _NOT_SETTINGS]
        return cls.at(estimator.checkpoint, (type(estimator), settings, data))

    @classmethod
    def at(cls, folder: str | PathLike, identity: Any) -> "Checkpoints":
        """For the run that a pytree of arrays and plain values determines. Hosts must share the folder."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        return cls(Path(folder), _digest(identity))

    def run(
        self, job: Any, state: State, advance: Callable[[State], State], finished: Callable[[State], Any]
    ) -> State:
        """Advance a pytree of arrays until it is finished. `job` tells it from the fit's other runs."""
        path = self.folder and self.folder / f"{_digest((self.digest, job))}.npz"
        if path and path.exists():
            with np.load(path) as saved:
                state = jax.tree.map(
                    _placed_like, jax.tree.unflatten(jax.tree.structure(state), saved.values()), state
                )
        # Hosts' clocks differ, and they must all gather at the same steps.
        interval, saved_at = SECONDS_BETWEEN_SAVES * (jax.process_count() == 1), time.monotonic()
        while not finished(state):
            state = advance(state)
            if path and (finished(state) or time.monotonic() - saved_at >= interval):
                leaves = jax.tree.leaves(gather(state))
                if jax.process_index() == 0:
                    with staged(path.parent) as staging:
                        np.savez(staging / path.name, *leaves)
                saved_at = time.monotonic()
        return state


def _placed_like(saved: np.ndarray, fresh: Any) -> Any:
    return jax.device_put(saved, fresh.sharding) if isinstance(fresh, jax.Array) and fresh.committed else saved
