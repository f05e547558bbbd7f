import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctxnet import core

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(120, 3)) @ RNG.normal(size=(3, 3))).astype("f4")
SAMPLES = core.Samples(RNG.normal(size=(120, 2)).astype("f4"), X)
MODEL = core.Contextualized(core.NetworkModel(core.MARKOV), core.MLPEncoder(4, 16, 1))
TRAINER = core.Trainer(MODEL, batch_size=16, max_epochs=60)
SETTINGS = core.Settings(core.Penalties(), 0.03, 3)


def split(weights=None):
    train = core.Rows(jnp.arange(90), jnp.ones(90) if weights is None else jnp.asarray(weights, "f4"))
    return core.Split(train, core.Rows(jnp.arange(90, 120), jnp.ones(30)))


def train(trainer=TRAINER, rows=None, settings=SETTINGS, seed=0, chunks=(1000,)):
    arguments = SAMPLES, rows or split(), settings
    state = core.init(trainer, jax.random.key(seed), *arguments)
    for epochs in chunks:
        state = core.run(trainer, state, *arguments, epochs)
    return state


def test_weighted_training_reaches_weighted_least_squares():
    weights = np.random.default_rng(1).exponential(size=90) * (np.arange(90) % 3 > 0)
    model = core.Contextualized(core.NetworkModel(core.NEIGHBORHOOD), None, has_base=True)
    trainer = core.Trainer(model, 90, 1000, early_stopping=False, cosine_decay=True)
    base = train(trainer, split(weights), SETTINGS._replace(learning_rate=0.1)).kept_params.base
    roots = np.sqrt(weights)[:, None]
    exact = np.linalg.lstsq(roots * np.c_[X[:90, 1:], np.ones(90)], roots * X[:90, :1])[0][:, 0]
    np.testing.assert_allclose(np.r_[base["network"][1:, 0], base["intercepts"][0]], exact, atol=2e-3)


def test_early_stopping_keeps_the_best_epoch():
    state = train()
    losses = state.validation_losses[: state.epoch]
    assert state.done and state.kept_epoch == losses.argmin() + 1 == state.epoch - 3
    again = MODEL.losses(state.kept_params, SAMPLES, core.Penalties())[90:].mean()
    assert float(again) == pytest.approx(float(losses.min()), rel=5e-3)


def test_short_runs_equal_one_long_run():
    np.testing.assert_array_equal(train(chunks=(2, 3, 1000)).validation_losses, train().validation_losses)


def test_an_ensemble_equals_its_members_trained_alone():
    rates = jnp.array([0.01, 0.03])
    alone = [
        train(settings=SETTINGS._replace(learning_rate=rate), seed=k, chunks=(0,)) for k, rate in enumerate(rates)
    ]
    states, splits = (jax.tree.map(lambda *leaves: jnp.stack(leaves), *pair) for pair in (alone, [split()] * 2))
    together = core.run_ensemble(
        TRAINER, states, SAMPLES, splits, core.Settings(core.Penalties(), rates, jnp.full(2, 3)), 4
    )
    for k, rate in enumerate(rates):
        single = train(settings=SETTINGS._replace(learning_rate=rate), seed=k, chunks=(4,))
        np.testing.assert_allclose(together.validation_losses[k], single.validation_losses, rtol=5e-3)


def test_divergence_is_a_returned_status():
    state = train(settings=SETTINGS._replace(learning_rate=1e30))
    assert state.diverged and state.done
