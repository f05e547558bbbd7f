"""The arguments that every trained estimator has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import jax
import optax
from flax import linen as nn

from ctxnet import core
from ctxnet.cohort.checks import check_between, check_choice, check_count

ENCODERS: dict[str, Callable[[int], nn.Module]] = {
    "linear": core.LinearEncoder,
    "mlp": core.MLPEncoder,
    "additive": core.AdditiveEncoder,
}


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingSettings:
    """How an ensemble is trained.

    Args:
        encoder: "linear", "mlp", "additive", or a function from the number of archetypes to a Flax module.
        n_archetypes: per member of the ensemble.
        l1: a lasso on every sample's own parameters.
        n_bootstraps: above one, that many members train on resampled rows and are averaged.
        optimizer: makes an Optax optimizer from a learning rate.
        learning_rate, batch_size, max_epochs: of that optimizer.
        patience: stop after so many epochs without a new best on validation rows, and keep the best.
        validation_fraction: of the rows, for the search and for early stopping.
        checkpoint: a folder for the members' progress. A rerun of the same fit goes on from there.
        mesh: devices to spread samples and members over; see `make_mesh`.
        progress: whether to show a bar. `None` shows one for long fits in a terminal or notebook.
        random_state: a seed. The same seed gives the same fit.
    """

    encoder: str | Callable[[int], nn.Module] = "auto"
    n_archetypes: int | None = None
    l1: float = 0.0
    n_bootstraps: int = 1
    optimizer: Callable[[Any], optax.GradientTransformation] = optax.adam
    learning_rate: float = 0.01
    batch_size: int = 256
    max_epochs: int | None = None
    patience: int | None = None
    validation_fraction: float = 0.2
    checkpoint: str | PathLike | None = None
    mesh: jax.sharding.Mesh | None = None
    progress: bool | None = None
    random_state: Any = None

    def _check_training(self, encoders: Iterable[str]) -> None:
        if not callable(self.encoder):
            check_choice("encoder", self.encoder, list(encoders))
        for name in ("n_archetypes", "max_epochs", "patience"):
            check_count(name, getattr(self, name), optional=True)
        check_count("n_bootstraps", self.n_bootstraps)
        check_count("batch_size", self.batch_size)
        check_between("l1", self.l1, closed=True)
        check_between("learning_rate", self.learning_rate)
        check_between("validation_fraction", self.validation_fraction, 0, 1)

    def _epochs(self, n: int, steps: int) -> int:
        """`max_epochs`, or else about so many steps. Larger cohorts get 3 epochs, and the largest one."""
        batches = -(-n // self.batch_size)
        return self.max_epochs or max(min(3, -(-3 * steps // batches)), round(steps / batches))
