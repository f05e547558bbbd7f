from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

from nebula_jax import core
from nebula_jax.core import vb
from tests.core.problems import CONJUGATE, small_problem

pytestmark = pytest.mark.usefixtures("float64")
SETTINGS = vb.Settings(tolerance=1e-9)


def started(kinds, seed, factorized, **options):
    families, observations, prior = small_problem(kinds, seed, **options)
    data = jax.jit(lambda *pairs: tuple(map(lambda f, rows: f.prepare(rows), *pairs)))(families, observations)
    first = np.random.default_rng(seed).dirichlet(np.ones(3), len(observations[0].values))
    return vb.init(families, data, prior, jnp.asarray(first), 60, factorized), data, prior, observations


@pytest.mark.parametrize(
    ("kinds", "factorized", "options"),
    [
        (["gaussian", "bernoulli"], True, {}),
        (CONJUGATE, False, {"gaps": True, "fitted": True}),
        (["factor"], False, {"n": 60, "p": 8, "fitted": True}),
        (["factor", "bernoulli"], False, {"n": 60, "p": 8, "gaps": True, "fitted": True}),
    ],
)
@pytest.mark.slow
def test_elbo_matches_monte_carlo_from_model_and_guide(kinds, factorized, options):
    state, data, prior, observations = started(kinds, 0, factorized, **options)
    state = vb.run(state, data, prior, SETTINGS, 3)
    closed_form = state.elbos[2] + sum(part.baseline.sum() for part in data)
    np.testing.assert_allclose(jax.jit(vb.elbo)(state, data, prior), closed_form, rtol=1e-10)
    state = vb.compact(state)
    assert all(family.max_factors > 0 for family in state.families if isinstance(family, core.FactorGaussian))

    def log_ratio(key):
        log_q, trace = log_density(handlers.seed(vb.guide, key), (state,), {}, {})
        draws = {name: site["value"] for name, site in trace.items()}
        return log_density(core.model, (state.families, observations, prior, 3), {}, draws)[0] - log_q

    ratios = np.asarray(jax.lax.map(log_ratio, jax.random.split(jax.random.key(0), 4000)))
    error = ratios.std() / np.sqrt(len(ratios))
    assert error < 0.2
    assert abs(ratios.mean() - closed_form) < 4.5 * error


@partial(jax.jit, static_argnums=3)
def bounds_after_each_update(state, data, prior, iterations):
    def iteration(state, _):
        after_sticks = vb.update_sticks(state, prior)
        after_parameters, evidence = vb.update_parameters(after_sticks, data)
        after_selection = vb.update_selection(after_parameters, evidence, prior, SETTINGS._replace(max_sweeps=1))
        log_joint = vb.expected_log_joint(after_selection, data)[1]
        last = after_selection._replace(responsibilities=jax.nn.softmax(log_joint))
        states = jax.tree.map(lambda *x: jnp.stack(x), after_sticks, after_parameters, after_selection, last)
        return last, jax.vmap(vb.elbo, (0, None, None))(states, data, prior)

    return jax.lax.scan(iteration, vb.update_parameters(state, data)[0], length=iterations)[1].ravel()


@pytest.mark.parametrize("factorized", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_every_coordinate_update_raises_the_elbo(factorized, seed):
    state, data, prior, _ = started(["gaussian", "bernoulli", "poisson"], seed, factorized, gaps=True)
    prior = prior._replace(ising=prior.ising._replace(couplings=prior.ising.couplings * 3**seed))
    gains = np.diff(bounds_after_each_update(state, data, prior, 8))
    assert gains.min() > -1e-9
    assert (gains[2:6] > 0).all()


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_every_iteration_with_factors_raises_the_elbo(gaps, seed):
    state, data, prior, _ = started(["factor", "bernoulli"], seed, False, n=60, p=8, gaps=gaps, fitted=True)
    state = vb.run(state, data, prior, SETTINGS, 60)
    assert state.iteration > 20
    assert np.diff(state.elbos[: state.iteration]).min() > -1e-8


def test_short_runs_equal_one_long_run_and_respect_the_cap():
    state, data, prior, _ = started(["gaussian", "bernoulli"], 1, True)
    never = vb.Settings(tolerance=-1.0, max_sweeps=3)
    whole = vb.run(state, data, prior, never, 1000)
    pieces = vb.run(vb.run(state, data, prior, never, 7), data, prior, never, 1000)
    assert whole.iteration == 60
    np.testing.assert_array_equal(whole.elbos, pieces.elbos)


def test_a_vmapped_sweep_equals_a_loop():
    state, data, prior, _ = started(["gaussian", "bernoulli"], 2, True)

    def fit(concentration):
        return vb.run(state, data, prior._replace(concentration=concentration), SETTINGS, 60).responsibilities

    values = jnp.array([0.1, 1.0, 10.0])
    np.testing.assert_allclose(jax.vmap(fit)(values), [fit(value) for value in values], atol=1e-7)


def test_on_wide_data_the_elbo_prefers_obvious_groups_and_no_others():
    rng = np.random.default_rng(0)
    truth = np.arange(90) % 3
    values = 0.5 * rng.normal(size=(3, 1500))[truth] + rng.normal(size=(90, 1500))
    rows = core.Observations.complete(values)
    family = core.FactorGaussian(8).fit_null(rows, jnp.ones((90, 1)))
    prior = core.Prior(1.0, core.Ising.independent(jnp.full(1500, 6.0)))
    settings = vb.Settings(keep_empty=True)
    one, three, six = (
        vb.fit([family], [rows], prior, jax.nn.one_hot(np.arange(90) % k, 6), settings, 4).last_elbo
        for k in (1, 3, 6)
    )
    assert three > max(one, six)
