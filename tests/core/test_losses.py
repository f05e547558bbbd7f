import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxnet import core

pytestmark = pytest.mark.usefixtures("float64")
LOSSES = {
    core.NEIGHBORHOOD: core.neighborhood_loss,
    core.MARKOV: core.markov_loss,
    core.CORRELATION: core.correlation_loss,
}


def by_loops(kind, network, intercepts, x, l1):
    network = (network + network.T) / 2 if kind == core.MARKOV else network
    total = 0
    for j in range(len(x)):
        others = [i for i in range(len(x)) if i != j]
        total += l1 * sum(abs(network[i, j]) for i in others)
        if kind.pairwise:
            total += sum((x[j] - network[i, j] * x[i] - intercepts[i, j]) ** 2 for i in others)
        else:
            total += (x[j] - sum(network[i, j] * x[i] for i in others) - intercepts[j]) ** 2
    return total


@pytest.mark.parametrize("kind", LOSSES, ids=lambda kind: kind.name)
@given(seed=st.integers(0, 2**32), l1=st.floats(0, 3))
def test_losses_match_plain_loops(kind, seed, l1):
    rng = np.random.default_rng(seed)
    arguments = rng.normal(size=(4, 4)), rng.normal(size=(4, 4) if kind.pairwise else 4), rng.normal(size=4), l1
    np.testing.assert_allclose(jax.jit(LOSSES[kind])(*arguments), by_loops(kind, *arguments))


@pytest.mark.parametrize("kind", LOSSES, ids=lambda kind: kind.name)
@pytest.mark.parametrize("n", [2, 9], ids=["fewer rows than archetypes", "more rows"])
def test_a_contextualized_model_is_the_loss_of_each_samples_mixture(kind, n):
    rng = np.random.default_rng(0)
    samples = core.Samples(*map(jnp.asarray, (rng.normal(size=(n, 2)), rng.normal(size=(n, 4)))))
    model = core.Contextualized(core.NetworkModel(kind), core.LinearEncoder(3), convex=True, has_base=True)
    shapes = jax.eval_shape(model.init, jax.random.key(0), samples)
    params = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes)
    with jax.numpy_rank_promotion("warn"):
        losses = jax.jit(model.losses)(params, samples, core.Penalties(l1=0.3))
    for weights, x, loss in zip(np.asarray(model.weights(params, samples.context)), np.asarray(samples.x), losses):
        assert weights.min() > 0 and weights.sum() == pytest.approx(1)
        own = [
            params.base[name] + np.tensordot(weights, params.archetypes[name], 1)
            for name in ("network", "intercepts")
        ]
        np.testing.assert_allclose(loss, by_loops(kind, *own, x, 0.3))


def test_losses_refuse_to_broadcast():
    with pytest.raises(AssertionError):
        core.markov_loss(jnp.zeros((3, 3)), jnp.zeros(1), jnp.zeros(3))


def test_the_additive_encoder_has_no_interactions():
    corners = jnp.array([[0.3, -1.0], [1.2, -1.0], [0.3, 0.8], [1.2, 0.8]])
    outputs = core.AdditiveEncoder(3).init_with_output(jax.random.key(0), corners)[0]
    assert np.abs(outputs[1] - outputs[0]).max() > 1e-3
    np.testing.assert_allclose(outputs[1] - outputs[0], outputs[3] - outputs[2], atol=1e-12)
