"""The one training loop: `init`, then a pure `run` that can be jitted, vmapped and resumed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import optax

_VALIDATION_BATCH = 256


class Objective(Protocol):
    """What can be trained. It must be hashable, since it is a static argument."""

    def init(self, key: jax.Array, samples: Any) -> Any:
        """The first parameters."""

    def losses(self, params: Any, samples: Any, penalties: Any) -> jax.Array:
        """One loss per sample."""

    def penalty(self, params: Any, penalties: Any) -> chex.Numeric:
        """What is added to the mean training loss."""


class Rows(NamedTuple):
    """Row numbers and their weights. A row may repeat, and weight zero marks padding."""

    numbers: jax.Array
    weights: jax.Array


class Split(NamedTuple):
    """The rows that one fit trains on, and those that it is scored on after each epoch."""

    train: Rows
    validation: Rows

    @classmethod
    def holding_out(cls, held: jax.Array) -> "Split":
        """From an (n,) mask, which may be traced. Folds of any size then share one compiled program."""
        numbers, weights = jnp.arange(len(held)), jnp.asarray(held, float)
        return cls(Rows(numbers, 1 - weights), Rows(numbers, weights))


class Settings(NamedTuple):
    """The traced numbers of a fit. Training ends after `patience` epochs without a new best."""

    penalties: Any
    learning_rate: chex.Numeric = 1e-3
    patience: chex.Numeric = 5


@dataclass(frozen=True)
class Trainer:
    """The static choices of a fit.

    Attributes:
        optimizer: makes an Optax optimizer from a learning rate.
        early_stopping: keep the best epoch on the validation rows; otherwise run and keep the last.
        cosine_decay: whether steps shrink to nothing over `max_epochs`.
        batch_sharding: how each batch is spread over devices, if the samples are.
    """

    objective: Objective
    batch_size: int = 10
    max_epochs: int = 100
    optimizer: Callable[[Any], optax.GradientTransformation] = optax.adam
    early_stopping: bool = True
    cosine_decay: bool = False
    batch_sharding: jax.sharding.NamedSharding | None = None


class TrainState(NamedTuple):
    """A fit in progress. Its result is `kept_params`.

    Attributes:
        epoch: how many epochs have run; the (max_epochs,) loss histories are zero from there on.
        kept_epoch: the epoch, counted from one, that gave `kept_params`.
        kept_losses: the loss of each validation row under `kept_params`.
        diverged: whether a loss stopped being finite.
        done: whether `run` has nothing left to do.
    """

    params: Any
    optimizer_state: optax.OptState
    key: jax.Array
    epoch: jax.Array
    kept_params: Any
    kept_epoch: jax.Array
    kept_losses: jax.Array
    train_losses: jax.Array
    validation_losses: jax.Array
    diverged: jax.Array
    done: jax.Array

    @property
    def validation_loss(self) -> jax.Array:
        """That of `kept_params`."""
        return self.validation_losses[self.kept_epoch - 1]


def _batches(rows: Rows, size: int) -> Rows:
    """Cut rows into (batches, size), with weights that sum to one."""
    size = min(size, len(rows.numbers))
    padding = -len(rows.numbers) % size
    weights = rows.weights / jnp.maximum(rows.weights.sum(), jnp.finfo(rows.weights.dtype).tiny)
    return Rows(
        jnp.pad(rows.numbers, (0, padding), mode="edge").reshape(-1, size),
        jnp.pad(weights, (0, padding)).reshape(-1, size),
    )


def _take(tree: Any, numbers: jax.Array) -> Any:
    return jax.tree.map(lambda rows: rows[numbers], tree)


def _losses(trainer: Trainer, params: Any, samples: Any, numbers: jax.Array, settings: Settings) -> jax.Array:
    batch = _take(samples, numbers)
    if trainer.batch_sharding is not None:
        batch = jax.lax.with_sharding_constraint(batch, trainer.batch_sharding)
    return trainer.objective.losses(params, batch, settings.penalties)


@partial(jax.jit, static_argnames="trainer")
def init(trainer: Trainer, key: jax.Array, samples: Any, split: Split, settings: Settings) -> TrainState:
    """The state before the first epoch."""
    params_key, key = jax.random.split(key)
    params = trainer.objective.init(params_key, samples)
    dtype = split.train.weights.dtype
    zero, history, no = jnp.zeros((), jnp.int32), jnp.zeros(trainer.max_epochs, dtype), jnp.zeros((), bool)
    optimizer_state = trainer.optimizer(settings.learning_rate).init(params)
    losses = jnp.zeros_like(split.validation.weights)
    return TrainState(params, optimizer_state, key, zero, params, zero, losses, history, history, no, no)


def _train_epoch(trainer: Trainer, state: TrainState, samples: Any, rows: Rows, settings: Settings) -> TrainState:
    key, shuffle_key = jax.random.split(state.key)
    batches = _batches(_take(rows, jax.random.permutation(shuffle_key, len(rows.numbers))), trainer.batch_size)
    n_batches = len(batches.numbers)
    optimizer = trainer.optimizer(settings.learning_rate)
    decay = optax.cosine_decay_schedule(1.0, trainer.max_epochs * n_batches)

    def objective(params: Any, batch: Rows) -> tuple[jax.Array, jax.Array]:
        losses = _losses(trainer, params, samples, batch.numbers, settings)
        share = jnp.sum(losses * batch.weights)
        return n_batches * share + trainer.objective.penalty(params, settings.penalties), share

    def step(carry: tuple[Any, Any, jax.Array], batch: Rows) -> tuple[Any, jax.Array]:
        params, optimizer_state, count = carry
        gradient, share = jax.grad(objective, has_aux=True)(params, batch)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        if trainer.cosine_decay:
            updates = optax.tree.scale(decay(count), updates)
        return (optax.apply_updates(params, updates), optimizer_state, count + 1), share

    start = (state.params, state.optimizer_state, state.epoch * n_batches)
    (params, optimizer_state, _), shares = jax.lax.scan(step, start, batches)
    train_losses = state.train_losses.at[state.epoch].set(shares.sum())
    return state._replace(params=params, optimizer_state=optimizer_state, key=key, train_losses=train_losses)


def _validate(trainer: Trainer, state: TrainState, samples: Any, rows: Rows, settings: Settings) -> TrainState:
    batches = _batches(rows, _VALIDATION_BATCH)
    losses = jax.lax.map(
        lambda numbers: _losses(trainer, state.params, samples, numbers, settings),
        batches.numbers,
    )
    loss, epoch = jnp.sum(losses * batches.weights), state.epoch + 1
    diverged = ~jnp.isfinite(loss + state.train_losses[state.epoch])
    improved = (state.kept_epoch == 0) | (loss < state.validation_loss)
    kept_params, kept_epoch, kept_losses = optax.tree.where(
        improved | (not trainer.early_stopping),
        (state.params, epoch, losses.ravel()[: len(rows.numbers)]),
        (state.kept_params, state.kept_epoch, state.kept_losses),
    )
    out_of_patience = (epoch - kept_epoch >= settings.patience) & trainer.early_stopping
    return state._replace(
        epoch=epoch,
        kept_params=kept_params,
        kept_epoch=kept_epoch,
        kept_losses=kept_losses,
        validation_losses=state.validation_losses.at[state.epoch].set(loss),
        diverged=diverged,
        done=diverged | out_of_patience | (epoch >= trainer.max_epochs),
    )


@partial(jax.jit, static_argnames="trainer")
def run(
    trainer: Trainer, state: TrainState, samples: Any, split: Split, settings: Settings, epochs: chex.Numeric
) -> TrainState:
    """Train for up to `epochs` more epochs. Several short runs equal one long run."""
    last = state.epoch + epochs

    def epoch(state: TrainState) -> TrainState:
        state = _train_epoch(trainer, state, samples, split.train, settings)
        return _validate(trainer, state, samples, split.validation, settings)

    return jax.lax.while_loop(lambda state: ~state.done & (state.epoch < last), epoch, state)


@partial(jax.jit, static_argnames="trainer")
def run_ensemble(
    trainer: Trainer, states: TrainState, samples: Any, splits: Split, settings: Settings, epochs: chex.Numeric
) -> TrainState:
    """`run` for members stacked along the first axis of `states`, `splits` and `settings`.

    The members share `samples`, and each stops at its own epoch.
    """
    return jax.vmap(partial(run, trainer), (0, None, 0, 0, None))(states, samples, splits, settings, epochs)


@partial(jax.jit, static_argnames="trainer")
def fit(trainer: Trainer, key: jax.Array, samples: Any, split: Split, settings: Settings) -> TrainState:
    """A whole fit. Every argument but `trainer` can be vmapped over."""
    return run(trainer, init(trainer, key, samples, split, settings), samples, split, settings, trainer.max_epochs)
