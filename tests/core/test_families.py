"""What a family tells the code above the core, so that none of it asks which family it has."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from nebula_jax import core
from nebula_jax.core.components import leading_components
from nebula_jax.core.families.factor import SPARE_COMPONENTS

WITHOUT_FACTORS = [
    (core.Gaussian(), "gaussian"),
    (core.Bernoulli(), "bernoulli"),
    (core.Categorical.uniform(3), "categorical"),
    (core.AdjustedCategorical(jnp.zeros(3)), "categorical"),
    (core.Poisson(), "poisson"),
    (core.NegativeBinomial(), "negative_binomial"),
]


def with_components(family, rank, p=80, n=300):
    """Prepared data whose features share `rank` strong factors, and have equal noise."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n, rank)) @ rng.choice([-1, 1], (rank, p)) + rng.normal(size=(n, p))
    data = family.prepare(core.Observations.complete((values - values.mean(0)) / values.std(0)))
    return data._replace(components=leading_components(data.statistics, jnp.ones(n), family.n_components))


@pytest.mark.parametrize(("family", "name"), WITHOUT_FACTORS)
def test_families_without_factors(family, name):
    assert family.likelihood_name == name
    assert not family.has_factors
    assert family.n_components == 20
    assert family.sized_for(core.Bernoulli().prepare(core.Observations.complete(np.eye(3)))) is family


def test_the_factor_family():
    family = core.FactorGaussian(7)
    assert family.likelihood_name == "gaussian"
    assert family.has_factors
    assert family.n_components == 7 + SPARE_COMPONENTS
    assert "has_factors" not in {field.name for field in dataclasses.fields(family)}  # fields are saved


def test_a_family_of_ones_own_goes_by_its_class():
    @struct.dataclass
    class Exponential(core.Conjugate):
        null = fit_null = likelihood = statistics = natural = posterior = log_normalizer = None

    assert Exponential().likelihood_name == "Exponential"


@pytest.mark.parametrize(("rank", "room"), [(0, 8), (5, 8), (9, 10)])
def test_room_for_factors_follows_the_rank_up_to_the_limit(rank, room):
    family = core.FactorGaussian(10, shift_variance=2.0)
    data = with_components(family, rank)
    assert data.components.rank in (rank, rank + 1)  # noise may just pass the edge
    sized = family.sized_for(data)
    assert sized == dataclasses.replace(family, max_factors=room)
    assert type(sized.max_factors) is int


def test_few_features_keep_room_for_a_free_covariance():
    family = core.FactorGaussian(30)
    assert family.sized_for(with_components(family, rank=0, p=8)).max_factors == 16


def test_components_are_those_of_the_features_that_vary_most():
    rng = np.random.default_rng(0)
    loud, quiet = rng.normal(size=(2, 200, 1))
    spreads = np.where(np.arange(600) < 60, 3.0, 1.0)
    values = np.where(spreads > 1, loud, quiet) * rng.choice([-1, 1], 600) + rng.normal(size=(200, 600))
    data = core.FactorGaussian().prepare(core.Observations.complete((values - values.mean(0)) / values.std(0)))
    for given, expected in ((spreads, loud), (np.ones(600), quiet)):
        found = leading_components(data.statistics, jnp.ones(200), 10, given)
        assert abs(np.corrcoef(found.scores[:, 0], expected[:, 0])[0, 1]) > 0.97 and found.rank in (2, 3)


def test_sizing_for_factors_asks_for_components():
    family = core.FactorGaussian()
    with pytest.raises(ValueError, match=r"data\.components"):
        family.sized_for(family.prepare(core.Observations.complete(np.eye(3))))
