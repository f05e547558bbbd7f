"""The sampler against the NumPyro model: its densities, its enumerated posterior and its simulations."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC
from numpyro.infer.util import log_density
from scipy import special, stats

from nebula_jax import core
from nebula_jax.core import gamma, gibbs, ising_moves, split_merge, vb
from nebula_jax.core.families.factor_held import held
from nebula_jax.core.sticks import LogitBeta, Sticks, log_weights
from tests.core.problems import CONJUGATE, coupling_matrix, small_problem

pytestmark = pytest.mark.usefixtures("float64")
H = 3
# Tests compare up to 200 means, so a true sampler passes this many standard errors all but always.
LIMIT = 4.5


def prepared(families, observations):
    return tuple(family.prepare(rows) for family, rows in zip(families, observations))


def simulate(key, families, observations, prior, given=None):
    model = handlers.substitute(handlers.seed(core.model, key), data=given or {})
    trace = handlers.trace(model).get_trace(families, observations, prior, H, observe=False)
    values = {name: site["value"] for name, site in trace.items()}
    drawn = [rows._replace(values=values[f"{k}/values"] * rows.observed) for k, rows in enumerate(observations)]
    return gibbs.from_sites(values, len(families)), tuple(drawn)


def model_density(state, families, observations, prior):
    sites = gibbs.sites(state._replace(selected=state.selected.astype(int)))
    return log_density(core.model, (families, observations, prior, H), {}, sites)[0]


def drawn_with_density(key, draw, *arguments):
    trace = handlers.trace(handlers.seed(draw, key)).get_trace(*arguments)
    return {name: site["value"] for name, site in trace.items()}, {
        name: site["fn"].log_prob(site["value"]) for name, site in trace.items()
    }


@pytest.mark.parametrize(
    ("kind", "gaps"), [(kind, True) for kind in CONJUGATE] + [("factor", True), ("factor", False)]
)
def test_each_conditional_is_proportional_to_the_model(kind, gaps):
    (family,), _, prior = problem = small_problem([kind], 0, n=9, gaps=gaps, fitted=True)
    if not gaps:  # a sample without the modality
        rows = problem[1][0]
        problem = (
            (family,),
            (rows._replace(values=rows.values.at[0].set(0), observed=rows.observed.at[0].set(0)),),
            prior,
        )

    def mismatches(key):
        """log p - log q of each block. It must not depend on what was drawn."""
        (data,), keys = prepared(*problem[:2]), jax.random.split(key, 5)
        both = jax.lax.map(lambda key: simulate(key, *problem)[0], jnp.stack([jax.random.key(1), keys[0]]))
        old, other = (jax.tree.map(lambda leaf, k=k: leaf[k], both) for k in (0, 1))
        (variables,), found = old.variables, {}

        def density(state, **changes):
            return model_density(state._replace(variables=(variables | changes,)), *problem)

        sticks = LogitBeta(*Sticks.given(jnp.bincount(old.assignments, length=H) * 1.0, prior.concentration))
        found["sticks"] = density(old._replace(sticks=other.sticks)) - sticks.log_prob(other.sticks).sum()

        def parameters(state):
            members = jax.nn.one_hot(state.assignments, H)
            collapsed = family.collapse(data, variables, members)
            arguments = data, variables, collapsed.sums, members, state.selected
            return collapsed, *drawn_with_density(keys[1], family.draw_parameters, *arguments)

        moved = old._replace(assignments=other.assignments, selected=other.selected)
        collapsed, drawn, log_q = parameters(moved)
        own = {name: value for name, value in drawn.items() if name != "loadings"}
        marginal = jnp.sum(collapsed.evidence * moved.selected) + collapsed.common.sum()
        marginal += (
            prior.ising.log_potential(moved.selected).sum() + log_weights(old.sticks)[moved.assignments].sum()
        )
        if not gaps:  # the absent sample's factors are integrated out too, and drawn again after this
            precision = drawn["precisions"][moved.assignments[0]] * variables["weights"][0]
            center = drawn["centers"][moved.assignments[0]]
            marginal += dist.MultivariateNormal(center, precision_matrix=precision).log_prob(
                variables["factors"][0]
            )
        found["collapsed"] = density(moved, **own) - marginal - sum(log_q[name] for name in own)

        if "loadings" in drawn:
            members, fixed = jax.nn.one_hot(old.assignments, H), {n: variables[n] for n in own}
            draw = handlers.substitute(family.draw_parameters, data=fixed)
            sums = family.collapse(data, variables, members).sums
            drawn, log_q = drawn_with_density(keys[2], draw, data, variables, sums, members, old.selected)
            found["loadings"] = density(old, **drawn) - log_q["loadings"]

        joint, (given,) = gibbs.log_joint(old, (family,), (data,))
        drawn, log_q = drawn_with_density(keys[3], family.draw_locals, data, variables, given, other.assignments)
        chosen = jnp.take_along_axis(joint, other.assignments[:, None], 1).sum()
        found["samples"] = (
            density(old._replace(assignments=other.assignments), **drawn) - chosen - sum(log_q.values())
        )
        return found

    for block, values in jax.lax.map(mismatches, jax.random.split(jax.random.key(2), 6)).items():
        assert np.ptp(values) < 1e-5, block


def test_ising_draws_match_enumeration_even_for_a_strongly_coupled_set():
    ising = core.Ising(
        *map(jnp.asarray, ([0.2, -0.1, 0.3, 0.1, 0.5], [0, 1, 2, 3, 3, 4], [0] * 4 + [1] * 2)),
        jnp.array([20.0, 0.8]),
        jnp.ones(5),
    )
    states = np.array(list(itertools.product([0, 1], repeat=5)))
    agreements = np.einsum("sjk,jk->s", states[:, :, None] == states[:, None], coupling_matrix(ising)) / 2
    exact = special.softmax(agreements - states @ np.asarray(ising.sparsity))
    draws = np.asarray(ising_moves.draw_from_prior(jax.random.key(0), ising, 4000, sweeps=100), int)
    shares = np.bincount(draws @ 2 ** np.arange(5)[::-1], minlength=32) / len(draws)
    assert (np.abs(shares - exact) <= LIMIT * np.sqrt(exact / len(draws)) + 1e-9).all()


@pytest.mark.parametrize("shape", [0.05, 0.7, 3.0, 500.0])
def test_gamma_draws_follow_scipy(shape):
    draws = jax.jit(gamma.log_gamma)(jax.random.key(0), jnp.full(20_000, shape))
    assert stats.kstest(np.asarray(draws), stats.loggamma(shape).cdf).pvalue > 1e-4


def enumerated(x, y, ising, concentration, gaussian, further=lambda labels: (0, [])):
    """Every labelled partition and selection of 4 samples, from SciPy's densities and plain loops.

    `further` gives the log evidence of added nodes for some labels, and their own features.
    """
    selections = np.array(list(itertools.product([0, 1], repeat=4)))
    agreements = np.einsum("sjk,jk->s", selections[:, :, None] == selections[:, None], coupling_matrix(ising)) / 2
    log_prior = agreements - selections @ np.asarray(ising.sparsity)

    def cluster(rows):
        """The log evidence of a cluster with each selection."""
        m, on, off = len(rows), np.zeros(4), np.zeros(4)
        for j in range(2 if m else 0):
            scatter = (np.eye(m) + 1 / gaussian.prior_count) * gaussian.variance_sum / gaussian.variance_count
            on[j] = stats.multivariate_t(np.full(m, gaussian.prior_mean), scatter, gaussian.variance_count).logpdf(
                x[rows, j]
            )
            off[j] = stats.norm(gaussian.null_mean, gaussian.null_variance**0.5).logpdf(x[rows, j]).sum()
            ones = y[rows, j].sum()
            on[2 + j] = special.betaln(1.5 + ones, 2 + m - ones) - special.betaln(1.5, 2)
            off[2 + j] = stats.bernoulli(0.4).logpmf(y[rows, j]).sum()
        return log_prior + selections @ on + (1 - selections) @ off

    weights, features = [], []
    for labels in map(np.array, itertools.product(range(H), repeat=4)):
        sizes, each = np.bincount(labels, minlength=H), [cluster(np.flatnonzero(labels == k)) for k in range(H)]
        sticks = sum(special.betaln(1 + sizes[k], concentration + sizes[k + 1 :].sum()) for k in range(H - 1))
        evidence, own = further(labels)
        weights.append(sticks + special.logsumexp(each, axis=1).sum() + evidence)
        features.append(
            np.r_[
                partition_code(labels) == CODES, (special.softmax(each, axis=1) @ selections)[labels].ravel(), own
            ]
        )
    return special.softmax(weights) @ np.array(features)


def partition_code(labels):
    first, second = np.triu_indices(4, 1)
    return (labels[first] == labels[second]) @ 2 ** np.arange(6)


CODES = np.unique([partition_code(np.array(labels)) for labels in itertools.product(range(H), repeat=4)])


def enumeration_error():
    """The largest error, in standard errors, of the chances of each partition and each sample's selections."""
    families, observations, prior = small_problem(["gaussian", "bernoulli"], 3, n=4, p=2)
    exact = enumerated(*(np.asarray(rows.values) for rows in observations), prior.ising, 1.3, families[0])

    def chain(key):
        target = gibbs.Target(families, prepared(families, observations), prior, observations[0].values)

        def step(chain, _):
            chain = gibbs.advance(chain, target)[0]
            labels, selected = chain.state.assignments, chain.state.selected
            return chain, jnp.r_[partition_code(labels) == CODES, selected[labels].ravel()]

        start = gibbs.Chain(simulate(jax.random.key(0), families, observations, prior)[0], key)
        return jax.lax.scan(step, start, length=250)[1][30:].mean(0)

    means = np.asarray(jax.lax.map(chain, jax.random.split(jax.random.key(1), 300)))
    return np.max(np.abs(means.mean(0) - exact) / stats.sem(means))


def test_sampled_posterior_matches_enumeration():
    assert enumeration_error() < LIMIT


RESPONSES = np.array([1.2, -0.9, 1.0, -0.2])


def responses(assignments, values):
    """A mean for each cluster, a scale that NUTS must transform, and a term that no single sample owns."""
    means = numpyro.sample("means", dist.Normal().expand([H]))
    scale = numpyro.sample("scale", dist.Uniform(0.4, 1.0))
    numpyro.sample("responses", dist.Normal(numpyro.deterministic("own", means[assignments]), scale), obs=values)
    numpyro.factor("relatives", 0.8 * (assignments[0] == assignments[1]))


def integrated_responses(labels):
    together = 1.0 * (labels[:, None] == labels)
    scales = np.linspace(0.4, 1, 41)[1::2]
    covariances = [together + scale**2 * np.eye(4) for scale in scales]
    evidence = [stats.multivariate_normal(cov=own).logpdf(RESPONSES) for own in covariances]
    means = [np.r_[together @ np.linalg.solve(own, RESPONSES), scale] for own, scale in zip(covariances, scales)]
    return special.logsumexp(evidence) + 0.8 * together[0, 1], special.softmax(evidence) @ np.array(means)


@pytest.mark.slow
def test_added_nodes_match_enumeration():
    families, observations, prior = small_problem(["gaussian", "bernoulli"], 3, n=4, p=2)
    given = *(np.asarray(rows.values) for rows in observations), prior.ising, 1.3, families[0]
    data = jax.jit(prepared)(families, observations)
    fitted = vb.run(vb.init(families, data, prior, jnp.full((4, H), 1 / H)), data, prior, vb.Settings(), 2)
    mcmc = MCMC(core.NebulaGibbs(fitted, responses), num_warmup=300, num_samples=40_000, progress_bar=False)
    target = gibbs.Target(families, data, prior, observations[0].values)
    mcmc.run(jax.random.key(0), target, values=RESPONSES, extra_fields=["state.selected"])

    draws, selected = jax.device_get((mcmc.get_samples(), mcmc.get_extra_fields()["state.selected"]))
    partitions = [partition_code(labels) == CODES for labels in draws["assignments"]]
    selections = np.take_along_axis(selected, draws["assignments"][..., None], 1).reshape(-1, 16)
    batches = np.c_[partitions, selections, draws["own"], draws["scale"]].reshape(200, 200, -1).mean(1)

    def error(exact):
        return np.max(np.abs(batches.mean(0)[: len(exact)] - exact) / stats.sem(batches)[: len(exact)])

    assert error(enumerated(*given, integrated_responses)) < LIMIT
    assert error(enumerated(*given)) > 3 * LIMIT, "the nodes must matter to the clusters"


def posterior_with(loadings):
    return SimpleNamespace(shared=SimpleNamespace(loadings=loadings, centers=np.ones((H, 2))))


def geweke_error(kinds, gaps, hold=False):
    """Sweeps alternate with new data. That must leave the model's joint distribution as it is."""
    families, observations, prior = small_problem(kinds, 1, n=5, p=4 // min(len(kinds), 2), gaps=gaps)
    tame = {"spread_degrees": 5.0, "tail_degrees": 6.0, "relevances": 2.0, "center_count": 0.7}
    tame["spread"] = jnp.array([[0.8, 0.3], [0.3, 1.5]])
    families = tuple(replace(f, **tame) if isinstance(f, core.FactorGaussian) else f for f in families)
    given = {}
    if hold:
        loadings = jax.random.normal(jax.random.key(3), (4, 2))
        families = (held(families[0], posterior_with(loadings)),)
        given = {"0/loadings": loadings, "0/precisions": jnp.tile(jnp.linalg.inv(tame["spread"]), (H, 1, 1))}
    points = jax.random.normal(jax.random.key(0), (5, 2))

    def features(state):
        own = state.assignments[0]
        leaves = [state.sticks, state.selected[own], state.selected.sum(1)]
        leaves += [state.assignments == own, jnp.bincount(state.assignments, length=H)]
        for variables in state.variables:
            leaves += [value[0].ravel()[:3] for value in jax.tree.leaves(variables)]
        values = jnp.arcsinh(jnp.concatenate([leaf.astype(float) for leaf in leaves]))
        return jnp.r_[values, values**2]

    def chain(key):
        def step(state, keys):
            drawn = simulate(keys[0], families, observations, prior, gibbs.sites(state))[1]
            state, draw = gibbs.sweep(
                keys[1], state, gibbs.Target(families, prepared(families, drawn), prior, points)
            )
            return state, (features(state), draw.jumped)

        first_key, key = jax.random.split(key)
        first = simulate(first_key, families, observations, prior, given)[0]
        later, jumped = jax.lax.scan(step, first, jax.random.split(key, (12, 2)))[1]
        return later[6:].mean(0) - features(first), jumped.mean()

    changes, jumped = jax.lax.map(chain, jax.random.split(jax.random.key(2), 3000))
    assert jumped.mean() > 0.02
    return np.max(np.abs(changes.mean(0)) / (stats.sem(np.asarray(changes)) + 1e-12))


@pytest.mark.parametrize(
    ("kinds", "gaps"), [(CONJUGATE[:3], False), (CONJUGATE[3:], True), (["factor"], False), (["factor"], True)]
)
@pytest.mark.slow
def test_geweke(kinds, gaps):
    assert geweke_error(kinds, gaps) < LIMIT


@pytest.mark.slow
def test_geweke_given_the_loadings_and_one_covariance():
    assert geweke_error(["factor"], True, hold=True) < LIMIT


def test_held_factors_have_the_evidence_of_a_gaussian_with_its_centre_integrated_out():
    rng = np.random.default_rng(0)
    (family,), (rows,), _ = small_problem(["factor"], 0, n=6, p=4)
    spread, factors, weights = np.array([[0.8, 0.3], [0.3, 1.5]]), rng.normal(size=(6, 2)), rng.gamma(3, size=6)
    family = held(replace(family, spread=spread), posterior_with(np.ones((4, 2))))
    members = (rng.random((6, 5)) < 0.6) | (np.arange(6) == 0)[:, None]
    variables = {"factors": factors, "weights": weights, "shifts": np.zeros((H, 4))}

    def gain(own):
        """Over a centre at zero."""
        apart = np.diag(1 / weights[own])
        normals = (
            stats.multivariate_normal(cov=np.kron(apart + shared, spread))
            for shared in (1 / family.center_count, 0)
        )
        return np.subtract(*(normal.logpdf(factors[own].ravel()) for normal in normals))

    found = family.collapse(family.prepare(rows), variables, 1.0 * members).common + np.log(family.center_count)
    np.testing.assert_allclose(found, list(map(gain, members.T)), rtol=1e-6)


@pytest.mark.slow
def test_enumeration_catches_a_slightly_wrong_split_ratio(monkeypatch):
    true = split_merge.log_acceptance
    monkeypatch.setattr(
        split_merge, "log_acceptance", lambda move, *rest: true(move, *rest) - 0.3 * move.log_ratio
    )
    assert enumeration_error() > LIMIT


@pytest.mark.lengthy
@pytest.mark.slow
def test_geweke_catches_slightly_wrong_sticks(monkeypatch):
    true = Sticks.given
    monkeypatch.setattr(Sticks, "given", lambda counts, concentration: true(counts, 1.15 * concentration))
    assert geweke_error(["bernoulli"], False) > LIMIT


@pytest.mark.slow
def test_numpyro_runs_thins_and_resumes_the_kernel():
    families, observations, prior = small_problem(["bernoulli"], 0)
    data = jax.jit(prepared)(families, observations)
    fitted = vb.run(vb.init(families, data, prior, jnp.full((24, H), 1 / H)), data, prior, vb.Settings(), 5)
    target = gibbs.Target(families, data, prior, observations[0].values)
    options = {"num_chains": 2, "thinning": 2, "chain_method": jax.vmap, "progress_bar": False}
    mcmc = MCMC(core.NebulaGibbs(fitted), num_warmup=4, num_samples=10, jit_model_args=True, **options)
    mcmc.run(jax.random.key(0), target)
    assert mcmc.get_samples(group_by_chain=True)["assignments"].shape == (2, 5, 24)

    last = mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(last.rng_key, target)
    by_hand = gibbs.run(jax.tree.map(lambda leaf: leaf[1], gibbs.Chain(last.state, last.rng_key)), target, 10)[1]
    np.testing.assert_array_equal(mcmc.get_samples(True)["assignments"][1], by_hand.assignments[1::2])
