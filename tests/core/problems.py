"""Small Nebula problems that cover every likelihood family."""

import jax.numpy as jnp
import numpy as np

from nebula_jax import core

CONJUGATE = ["gaussian", "bernoulli", "categorical", "adjusted", "poisson", "negative_binomial"]


def family_and_values(kind, labels, p, rng):
    shifts = rng.normal(size=(labels.max() + 1, p))[labels]
    noisy = shifts + rng.normal(size=shifts.shape)
    return {
        "gaussian": (core.Gaussian(variance_count=3.0, prior_mean=0.3, null_variance=4.0), 2 + noisy),
        "factor": (core.FactorGaussian(2), noisy + 2 * rng.normal(size=(len(labels), 1)) * rng.normal(size=p)),
        "bernoulli": (core.Bernoulli(0.4, 1.5, 2.0), noisy > 0),
        "categorical": (core.Categorical.uniform(3), np.digitize(noisy, [-0.5, 0.5])),
        "adjusted": (core.AdjustedCategorical(jnp.zeros(3)), np.digitize(noisy, [-0.5, 0.5])),
        "poisson": (core.Poisson(2.0), rng.poisson(np.exp(shifts))),
        "negative_binomial": (core.NegativeBinomial(2.0), rng.poisson(np.exp(noisy))),
    }[kind]


def random_ising(n_features, rng, strength=0.6):
    """A triangle and three edges, one of which lies inside it."""
    order = rng.permutation(n_features)
    sets = [order[:3], order[:2], order[[2, -1]], order[[0, -1]]]
    members, numbers = np.concatenate(sets), np.repeat(np.arange(4), [len(s) for s in sets])
    arrays = rng.uniform(0, 1, n_features), members, numbers, strength * rng.uniform(0.5, 1.5, 4)
    return core.Ising(*map(jnp.asarray, arrays), jnp.asarray(rng.uniform(0.7, 1.3, n_features)))


def coupling_matrix(ising):
    members, sets, weights = np.asarray(ising.members), np.asarray(ising.sets), np.asarray(ising.weights)
    matrix = np.zeros((len(weights), len(weights)))
    for number, coupling in enumerate(np.asarray(ising.couplings)):
        matrix[np.ix_(members[sets == number], members[sets == number])] += coupling
    np.fill_diagonal(matrix, 0)
    return matrix * np.outer(weights, weights)


def small_problem(kinds, seed, n=24, p=4, gaps=False, fitted=False):
    """Families, observations and a prior. With `fitted`, nulls are fitted and there is a covariate."""
    rng = np.random.default_rng(seed)
    labels, families, observations = rng.integers(2, size=n), [], []
    covariates = rng.normal(size=(n, int(fitted)))
    for kind in kinds:
        family, values = family_and_values(kind, labels, p, rng)
        observed = (rng.random((n, p)) > 0.2) | (np.arange(p) == 0) if gaps else np.ones((n, 1))
        arrays = values * observed, observed, covariates, rng.uniform(0.5, 2, (n, 1))
        rows = core.Observations(*(jnp.asarray(array, float) for array in arrays))
        families.append(family.fit_null(rows, jnp.ones((n, 1))) if fitted else family.anchored(rows))
        observations.append(rows)
    return tuple(families), tuple(observations), core.Prior(1.3, random_ising(p * len(kinds), rng))
