"""One data set on the device, and the ways of fitting it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from nebula_jax.core import AdjustedCategorical, Data, FactorGaussian, Family, Observations, Prior, vb
from nebula_jax.core.components import noise_edge
from nebula_jax.estimators.embedding import Embedding, components

_ITERATIONS_PER_CHUNK = 20
_FACTOR_BUCKET = 4
_SWEEP_BYTES = 2**30


@partial(jax.jit, static_argnames="fit_null")
def _fitted(family: Family, observations: Observations, groups: jax.Array, fit_null: bool) -> Family:
    return family.fit_null(observations, groups) if fit_null else family.anchored(observations)


def _prepare(family: Family, values: Any, rest: Observations) -> Data:
    return family.prepare(rest._replace(values=values))


_prepare_keeping = jax.jit(_prepare)
_prepare_in_place = jax.jit(_prepare, donate_argnums=1)


def prepare(family: Family, observations: Observations, in_place: bool = False) -> Data:
    """`family.prepare`, compiled. `in_place` spends the values' memory on the first statistic."""
    reusable = (
        in_place and isinstance(observations.values, jax.Array) and not isinstance(family, AdjustedCategorical)
    )
    function = _prepare_in_place if reusable else _prepare_keeping
    return function(family, observations.values, observations._replace(values=None))


def _with_room_for_its_factors(family: FactorGaussian, data: Data, p: int) -> FactorGaussian:
    """Fewer factor slots, where the spectrum shows that no partition could use them all."""
    assert data.components is not None
    edge = np.asarray(noise_edge(float(np.asarray(data.observed).max(1).sum()), p))
    rank = p if p <= family.max_factors else np.count_nonzero(np.asarray(data.components.variances) > edge)
    return replace(family, max_factors=min(family.max_factors, _FACTOR_BUCKET * (int(rank) // _FACTOR_BUCKET + 1)))


@dataclass(frozen=True)
class Problem:
    """What every VB run on one data set shares."""

    families: tuple[Family, ...]
    data: tuple[Data, ...]
    prior: Prior
    settings: vb.Settings
    max_clusters: int
    max_iterations: int
    factorized: bool

    def start(self, responsibilities: np.ndarray, coarse: np.ndarray | None = None) -> vb.State:
        """The first state, from (n, H) responsibilities or (n,) labels.

        Given the labels of a `coarse` partition, the families start as if that were all they knew.
        """
        dtype = self.data[0].baseline.dtype
        if responsibilities.ndim == 1:
            responsibilities = np.eye(self.max_clusters)[responsibilities]
        first = known = responsibilities.astype(dtype)
        if coarse is not None:
            known = np.array([first[coarse == label].mean(0) for label in range(coarse.max() + 1)])[coarse]
        state = vb.init(self.families, self.data, self.prior, known, self.max_iterations, self.factorized)
        return state._replace(responsibilities=jnp.asarray(first))

    def advance(self, state: vb.State, steps: int) -> vb.State:
        """Up to `steps` more iterations."""
        return vb.run(state, self.data, self.prior, self.settings, steps)

    def finish(self, state: vb.State, bar: tqdm) -> vb.State:
        """Run to convergence or to the cap."""
        while vb.unfinished(jax.device_get(state._replace(families=(), posteriors=())), self.settings):
            state = self.advance(state, _ITERATIONS_PER_CHUNK)
            bar.update()
        return state

    def sweep(self, start: np.ndarray, priors: list[Prior]) -> vb.Outcome:
        """The outcome of one start under each prior. They differ in their numbers, and not in their graph."""
        varied = [(prior.concentration, prior.ising.sparsity, prior.ising.couplings) for prior in priors]
        concentrations, sparsities, couplings = map(np.stack, zip(*varied))
        stacked = Prior(concentrations, self.prior.ising._replace(sparsity=sparsities, couplings=couplings))
        state = self.start(start)
        # A batch waits for its slowest fit, which only pays where there are idle lanes to fill.
        fitting = _SWEEP_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(state))
        batch_size = None if jax.default_backend() == "cpu" else int(np.clip(fitting, 1, len(priors)))
        return jax.device_get(vb.sweep(state, self.data, stacked, self.settings, batch_size))


def prepare_modalities(
    modalities: Iterable[tuple[Family, Callable[[], Observations], np.ndarray]],
    groups: np.ndarray,
    fit_null: bool,
    embed: bool,
) -> tuple[tuple[Family, ...], tuple[Data, ...], Embedding | None]:
    """Fit nulls and compute statistics, one modality at a time so that raw values can be freed.

    Each modality comes as its family, a function that loads it, and the features that starts may use.
    """
    families, data, parts = [], [], []
    for family, load, mask in modalities:
        observations = load()
        family = _fitted(family, observations, jnp.asarray(groups, observations.sizes.dtype), fit_null)
        part = prepare(family, observations, in_place=not embed)
        if isinstance(family, FactorGaussian):
            part = part._replace(components=components(family, observations, part, np.ones_like(mask)))
        if embed and mask.any():
            found = part.components if mask.all() else None
            found = found or components(family, observations, part, mask)
            parts.append((family, found, int(mask.sum()), np.asarray(part.observed).max(1)))
        families.append(
            _with_room_for_its_factors(family, part, len(mask)) if isinstance(family, FactorGaussian) else family
        )
        data.append(jax.block_until_ready(part))
        del observations
    return tuple(families), tuple(data), Embedding.join(parts) if embed else None
