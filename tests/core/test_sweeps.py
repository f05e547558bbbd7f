"""Pure fits under `vmap`, and their lowering for accelerators."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ctxnet
from ctxnet import core
from nebula_jax.core import gibbs, vb
from tests.core.problems import CONJUGATE, small_problem
from tests.core.test_training import SAMPLES, SETTINGS, TRAINER, split

FOLDS = np.repeat([0, 1, 2], [20, 35, 65])


def network_fit(samples, seed, l1, rate, fold, scale):
    held, settings = core.Split.holding_out(fold == FOLDS), core.Settings(core.Penalties(l1), rate, 2)
    state = core.fit(TRAINER, jax.random.key(seed), samples._replace(x=samples.x * scale), held, settings)
    return {"loss": state.validation_losses[0], "first": state.train_losses[:2]}


def test_a_sweep_traces_once_equals_a_loop_and_resumes(tmp_path):
    traces, grid = [], {"seed": [0, 1], "l1": [0.0, 0.1], "rate": [0.01], "fold": range(3), "scale": [1.0, 2.0]}

    def counted(*arguments, **setting):
        traces.append(None)
        return network_fit(*arguments, **setting)

    table = ctxnet.sweep(counted, grid, SAMPLES, chunk_size=5, checkpoint=tmp_path)
    assert len(table) == 24 and table["loss"].is_unique and table["first"][0].shape == (2,)
    pd.testing.assert_frame_equal(ctxnet.sweep(counted, grid, SAMPLES, chunk_size=5, checkpoint=tmp_path), table)
    assert len(traces) == len(list(tmp_path.iterdir())) == 1
    for row in table[::7].to_dict("records"):
        alone = network_fit(SAMPLES, *(row[name] for name in grid))
        assert float(alone["loss"]) == pytest.approx(row["loss"], rel=5e-3)


@pytest.mark.usefixtures("float64")
def test_rows_left_out_of_a_vmapped_vb_fit_have_no_effect():
    families, observations, prior = small_problem(["gaussian", "bernoulli"], 0)
    start = jnp.asarray(np.random.default_rng(0).dirichlet(np.ones(3), 24))

    def first_rows(count):
        kept = (jnp.arange(24) < count)[:, None]
        masked = [rows._replace(observed=rows.observed * kept) for rows in observations]
        return {"elbo": vb.fit(families, masked, prior, start, vb.Settings(1e-9)).last_elbo}

    cut, first = jax.tree.map(lambda rows: rows[:15], (observations, start))
    table = ctxnet.sweep(first_rows, {"count": [15, 24]})
    assert table["elbo"][0] == pytest.approx(
        float(vb.fit(families, cut, prior, first, vb.Settings(1e-9)).last_elbo)
    )


def nebula_program(families, observations, prior):
    fitted = vb.fit(families, observations, prior, jnp.full((24, 3), 1 / 3), factorized=False)
    data = tuple(family.prepare(rows) for family, rows in zip(fitted.families, observations))
    chain = gibbs.Chain(gibbs.init(jax.random.key(0), fitted), jax.random.key(1))
    return gibbs.run(chain, gibbs.Target(fitted.families, data, prior, observations[0].values), 2)[1].assignments


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_main_programs_lower_for_accelerators_without_the_host(platform):
    problem = small_problem(["factor", *CONJUGATE[:2], "negative_binomial"], 0)
    programs = (
        lambda: nebula_program(*problem),
        lambda: core.fit(TRAINER, jax.random.key(0), SAMPLES, split(), SETTINGS).epoch,
    )
    for program in programs:
        text = jax.export.export(jax.jit(program), platforms=[platform])().mlir_module()
        assert "stablehlo.while" in text and "callback" not in text and "lapack" not in text
