"""The one training loop: `init`, then a pure `run` that can be jitted, vmapped and resumed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
import optax

# Validation rows are scored so many at a time, which bounds memory and changes no result.
_VALIDATION_BATCH = 256
# The parameters, the optimizer's state and the epoch's loss so far.
_Carry = tuple[optax.Params, optax.OptState, jax.Array]


class Objective(Protocol):
    """What can be trained: the weighted mean of `losses`, plus `penalty`, is minimised.

    It must be hashable, since it is a static argument. Each objective chooses the types of its parameters,
    samples and penalties, which may be any pytrees.
    """

    def init(self, key: jax.Array, samples: Any) -> Any:
        """Draw the parameters that training starts from.

        Args:
            key: a random key.
            samples: the data, with samples along the first axis of every array.

        Returns:
            A pytree of parameters.
        """

    def losses(self, params: Any, samples: Any, penalties: Any) -> jax.Array:
        """Each sample's loss.

        Args:
            params: parameters, shaped as `init` gives them.
            samples: a batch of n samples.
            penalties: `Settings.penalties`.

        Returns:
            (n,) losses.
        """

    def penalty(self, params: Any, penalties: Any) -> chex.Numeric:
        """What is added to the mean training loss, and not to the validation loss.

        Args:
            params: parameters, shaped as `init` gives them.
            penalties: `Settings.penalties`.

        Returns:
            A scalar.
        """


class Rows(NamedTuple):
    """A weighted selection of the samples.

    Attributes:
        numbers: (rows,) positions in the samples, which may repeat.
        weights: (rows,) non-negative floats, of which only the ratios matter. Zero marks padding.
    """

    numbers: jax.Array
    weights: jax.Array


class Split(NamedTuple):
    """The rows of one fit.

    Attributes:
        train: those that it takes steps on.
        validation: those that it is scored on after each epoch.
    """

    train: Rows
    validation: Rows

    @classmethod
    def holding_out(cls, held: jax.Array) -> Split:
        """Split by a mask, so that folds of any size share one compiled program.

        Args:
            held: (n,) true for validation rows. It may be traced.

        Returns:
            A split that lists all n rows on both sides, each with a weight of one on its own side and zero on
            the other.
        """
        numbers = jnp.arange(len(held))
        weights = jnp.asarray(held, float)
        return cls(Rows(numbers, 1 - weights), Rows(numbers, weights))


class Settings(NamedTuple):
    """The traced numbers of a fit, which can be swept without compiling again.

    Attributes:
        penalties: passed to the objective: `Penalties` for a `Contextualized` one.
        learning_rate: the optimizer's step size. Default 0.001.
        patience: early stopping ends a fit after so many epochs without a new best. Default 5.
        n_epochs: the fit ends, and any decay reaches zero, after so many. By default and at most `max_epochs`.
        n_train_rows: only so many of the first training rows are used, so that padding the rest changes
            nothing. By default all are.
    """

    penalties: chex.ArrayTree
    learning_rate: chex.Numeric = 1e-3
    patience: chex.Numeric = 5
    n_epochs: chex.Numeric | None = None
    n_train_rows: chex.Numeric | None = None


@dataclass(frozen=True)
class Trainer:
    """The static choices of a fit.

    Attributes:
        objective: what is minimised, such as a `Contextualized` model.
        batch_size: the rows in each step. Default 10.
        max_epochs: the most passes over the training rows. Default 100.
        optimizer: makes an Optax optimizer from a learning rate. Default `optax.adam`.
        early_stopping: whether to keep the best epoch on the validation rows (the default), or the last of all.
        cosine_decay: whether steps shrink to nothing over `max_epochs`. Default false.
        batch_sharding: how each batch is spread over devices, if the samples are. By default it is not.
    """

    objective: Objective
    batch_size: int = 10
    max_epochs: int = 100
    optimizer: Callable[[chex.Numeric], optax.GradientTransformation] = optax.adam
    early_stopping: bool = True
    cosine_decay: bool = False
    batch_sharding: jax.sharding.NamedSharding | None = None


class TrainState(NamedTuple):
    """A fit in progress. Its result is `kept_params`.

    Attributes:
        params: the parameters after the latest step.
        optimizer_state: Optax's state after that step.
        key: the random key from which later epochs are shuffled.
        epoch: how many epochs have run.
        kept_params: the parameters of the best epoch with early stopping, and otherwise of the latest.
        kept_epoch: the epoch, counted from one, that gave `kept_params`.
        kept_losses: (validation rows,) the loss of each under `kept_params`.
        train_losses: (max_epochs,) each epoch's weighted mean loss over its steps; zero from `epoch` on.
        validation_losses: (max_epochs,) likewise for the validation rows, at the end of each epoch.
        diverged: whether a loss stopped being finite.
        done: whether `run` has nothing left to do.
    """

    params: chex.ArrayTree
    optimizer_state: optax.OptState
    key: jax.Array
    epoch: jax.Array
    kept_params: chex.ArrayTree
    kept_epoch: jax.Array
    kept_losses: jax.Array
    train_losses: jax.Array
    validation_losses: jax.Array
    diverged: jax.Array
    done: jax.Array

    @property
    def validation_loss(self) -> jax.Array:
        """The weighted mean loss of the validation rows under `kept_params`."""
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


def _take[Tree: chex.ArrayTree](tree: Tree, numbers: jax.Array) -> Tree:
    return jax.tree.map(lambda rows: rows[numbers], tree)


def _losses(
    trainer: Trainer, params: chex.ArrayTree, samples: chex.ArrayTree, numbers: jax.Array, settings: Settings
) -> jax.Array:
    batch = _take(samples, numbers)
    if trainer.batch_sharding is not None:
        batch = jax.lax.with_sharding_constraint(batch, trainer.batch_sharding)
    return trainer.objective.losses(params, batch, settings.penalties)


@partial(jax.jit, static_argnames="trainer")
def init(
    trainer: Trainer, key: jax.Array, samples: chex.ArrayTree, split: Split, settings: Settings
) -> TrainState:
    """Start a fit.

    Args:
        trainer: the static choices.
        key: a random key, for the first parameters and the order of rows.
        samples: the data, with samples along the first axis of every array.
        split: the training and validation rows.
        settings: the penalties, learning rate and patience.

    Returns:
        The state before the first epoch.
    """
    params_key, key = jax.random.split(key)
    params = trainer.objective.init(params_key, samples)
    history = jnp.zeros(trainer.max_epochs, split.train.weights.dtype)
    return TrainState(
        params=params,
        optimizer_state=trainer.optimizer(settings.learning_rate).init(params),
        key=key,
        epoch=jnp.zeros((), jnp.int32),
        kept_params=params,
        kept_epoch=jnp.zeros((), jnp.int32),
        kept_losses=jnp.zeros_like(split.validation.weights),
        train_losses=history,
        validation_losses=history,
        diverged=jnp.zeros((), bool),
        done=jnp.zeros((), bool),
    )


def _n_epochs(trainer: Trainer, settings: Settings) -> chex.Numeric:
    return trainer.max_epochs if settings.n_epochs is None else jnp.minimum(settings.n_epochs, trainer.max_epochs)


def _shuffled(key: jax.Array, rows: Rows, n_used: chex.Numeric) -> Rows:
    """The first rows in a random order, which does not depend on how many follow them without any weight."""
    is_used = jnp.arange(len(rows.numbers)) < n_used
    ranks = jnp.where(is_used, jax.random.bits(key, is_used.shape, jnp.uint32), ~jnp.uint32(0))
    return _take(rows._replace(weights=rows.weights * is_used), jnp.argsort(ranks))


def _train_epoch(
    trainer: Trainer, state: TrainState, samples: chex.ArrayTree, rows: Rows, settings: Settings
) -> TrainState:
    key, shuffle_key = jax.random.split(state.key)
    n_used = len(rows.numbers) if settings.n_train_rows is None else settings.n_train_rows
    batches = _batches(_shuffled(shuffle_key, rows, n_used), trainer.batch_size)
    n_batches = (n_used + trainer.batch_size - 1) // trainer.batch_size
    optimizer = trainer.optimizer(settings.learning_rate)

    def objective(params: chex.ArrayTree, batch: Rows) -> tuple[jax.Array, jax.Array]:
        losses = _losses(trainer, params, samples, batch.numbers, settings)
        share = jnp.sum(losses * batch.weights)
        return n_batches * share + trainer.objective.penalty(params, settings.penalties), share

    def step(number: jax.Array, carry: _Carry) -> _Carry:
        params, optimizer_state, loss = carry
        gradient, share = jax.grad(objective, has_aux=True)(params, _take(batches, number))
        gradient = jax.lax.optimization_barrier(gradient)  # or XLA computes it anew for each of Adam's moments
        updates, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        if trainer.cosine_decay:
            progress = (state.epoch + number / n_batches) / _n_epochs(trainer, settings)
            updates = optax.tree.scale((1 + jnp.cos(jnp.pi * progress)) / 2, updates)
        return optax.apply_updates(params, updates), optimizer_state, loss + share.astype(loss.dtype)

    start = (state.params, state.optimizer_state, jnp.zeros_like(state.train_losses[0]))
    params, optimizer_state, loss = jax.lax.fori_loop(0, n_batches, step, start)
    train_losses = state.train_losses.at[state.epoch].set(loss)
    return state._replace(params=params, optimizer_state=optimizer_state, key=key, train_losses=train_losses)


def _validate(
    trainer: Trainer, state: TrainState, samples: chex.ArrayTree, rows: Rows, settings: Settings
) -> TrainState:
    batches = _batches(rows, _VALIDATION_BATCH)
    losses = jax.lax.map(
        lambda numbers: _losses(trainer, state.params, samples, numbers, settings),
        batches.numbers,
    )
    loss = jnp.sum(losses * batches.weights)
    epoch = state.epoch + 1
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
        done=diverged | out_of_patience | (epoch >= _n_epochs(trainer, settings)),
    )


@partial(jax.jit, static_argnames="trainer")
def run(
    trainer: Trainer,
    state: TrainState,
    samples: chex.ArrayTree,
    split: Split,
    settings: Settings,
    epochs: chex.Numeric,
) -> TrainState:
    """Continue a fit. Several short runs equal one long run.

    Args:
        trainer: the static choices.
        state: from `init` or an earlier `run`.
        samples: the data, with samples along the first axis of every array.
        split: the training and validation rows.
        settings: the penalties, learning rate and patience.
        epochs: the most further epochs to train for. It may be traced.

    Returns:
        The state after those epochs, or as soon as it is `done`.
    """
    last = state.epoch + epochs

    def epoch(state: TrainState) -> TrainState:
        state = _train_epoch(trainer, state, samples, split.train, settings)
        return _validate(trainer, state, samples, split.validation, settings)

    return jax.lax.while_loop(lambda state: ~state.done & (state.epoch < last), epoch, state)


@partial(jax.jit, static_argnames="trainer")
def run_ensemble(
    trainer: Trainer,
    states: TrainState,
    samples: chex.ArrayTree,
    splits: Split,
    settings: Settings,
    epochs: chex.Numeric,
) -> TrainState:
    """`run` for several members at once, each of which stops at its own epoch.

    Args:
        trainer: the static choices.
        states: the members' states, stacked along a first axis.
        samples: the data, which all members share.
        splits: the members' rows, stacked likewise.
        settings: the members' settings, stacked likewise.
        epochs: the most further epochs to train for.

    Returns:
        The members' later states, stacked.
    """
    return jax.vmap(partial(run, trainer), (0, None, 0, 0, None))(states, samples, splits, settings, epochs)


@partial(jax.jit, static_argnames="trainer")
def fit(trainer: Trainer, key: jax.Array, samples: chex.ArrayTree, split: Split, settings: Settings) -> TrainState:
    """Minimise `sum_i w_i * loss_i / sum_i w_i + penalty` over the training rows: `init`, then `run` to the end.

    Every argument but `trainer` can be vmapped over.

    Args:
        trainer: the static choices.
        key: a random key, for the first parameters and the order of rows.
        samples: the data, with samples along the first axis of every array.
        split: the training and validation rows.
        settings: the penalties, learning rate and patience.

    Returns:
        The final state. The result is its `kept_params`, unless it has `diverged`.

    Examples:
        >>> from ctxnet import core
        >>> squares = core.Loss(lambda parameters, x: (x - parameters["mean"]) ** 2, mixed={"mean": ()})
        >>> model = core.Contextualized(squares, core.LinearEncoder(1))
        >>> context = jnp.linspace(-1, 1, 50)[:, None]
        >>> samples = core.Samples(context, x=2 * context)
        >>> split = Split.holding_out(jnp.arange(50) % 5 == 0)
        >>> state = fit(Trainer(model), jax.random.key(0), samples, split, Settings(core.Penalties(), 0.05))
        >>> bool(state.validation_loss < 0.05)
        True
    """
    state = init(trainer, key, samples, split, settings)
    return run(trainer, state, samples, split, settings, trainer.max_epochs)
