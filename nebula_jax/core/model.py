"""Nebula's joint density, stated once, as a NumPyro model."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpyro
from numpyro import distributions as dist

from nebula_jax.core.families.base import Family
from nebula_jax.core.ising import Ising
from nebula_jax.core.ising_moves import draw_from_prior
from nebula_jax.core.observations import Observations
from nebula_jax.core.sticks import LogitBeta, log_weights


class Prior(NamedTuple):
    """The Dirichlet process's concentration (the paper's alpha), and the prior on selection."""

    concentration: chex.Numeric
    ising: Ising


class IsingIndicators(dist.Distribution):
    """(H, P) indicators, each row from `ising`. `log_prob` leaves out H log Z, which is intractable."""

    support = dist.constraints.independent(dist.constraints.boolean, 2)
    pytree_data_fields = ("ising",)

    def __init__(self, ising: Ising, n_clusters: int) -> None:
        self.ising = ising
        super().__init__((), (n_clusters, len(ising.sparsity)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        shape = self.shape(sample_shape)
        return draw_from_prior(key, self.ising, prod(shape[:-1])).reshape(shape).astype(int)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        rows = jnp.asarray(value, self.ising.sparsity.dtype).reshape(-1, self.event_shape[1])
        return self.ising.log_potential(rows).reshape(value.shape[:-1]).sum(-1)


def by_modality(array: jax.Array, widths: Sequence[int]) -> list[jax.Array]:
    """Cut an (H, P) array over all features into one for each modality."""
    return jnp.split(array, list(accumulate(widths[:-1])), axis=-1)


def scopes(count: int, names: Sequence[str] | None) -> Iterator[Any]:
    """A handler for each modality, which puts its name or position before those of its sites."""
    return (numpyro.handlers.scope(prefix=str(name)) for name in names or range(count))


def model(
    families: Sequence[Family],
    observations: Sequence[Observations],
    prior: Prior,
    n_clusters: int,
    names: Sequence[str] | None = None,
    observe: bool = True,
) -> jax.Array:
    """The model of Zhao et al. 2021, truncated at H = `n_clusters`. Returns the (n,) assignments.

    Its sites are "sticks" (H - 1 logits), "assignments", "selected" (H, P), and for each modality
    "<name>/values" beside those of its family. Observations must be dense. Without `observe` they give
    only the shapes, covariates and size factors, and the values are simulated.
    """
    sticks = numpyro.sample("sticks", LogitBeta(jnp.ones(n_clusters - 1), prior.concentration).to_event(1))
    clusters = dist.Categorical(logits=log_weights(sticks)).expand([len(observations[0].values)])
    assignments = numpyro.sample("assignments", clusters.to_event(1))
    selected = numpyro.sample("selected", IsingIndicators(prior.ising, n_clusters))
    parts = by_modality(selected, [rows.values.shape[1] for rows in observations])
    for scope, family, rows, part in zip(scopes(len(families), names), families, observations, parts):
        with scope:
            likelihood = family.model(rows, part, assignments)
            values = rows.values.astype(int) if likelihood.is_discrete else rows.values
            seen = likelihood.expand(values.shape).mask(rows.observed > 0).to_event(2)
            numpyro.sample("values", seen, obs=values if observe else None)
    return assignments
