"""New samples under a fitted model. `observations` are keyed by the positions of their modalities."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ctxnet.cohort.jobs.programs import program
from ctxnet.cohort.storage.records import saved_as
from nebula_jax.core import Data, Family, Observations, gibbs, vb
from nebula_jax.core.families.factor_updates import has_gaps
from nebula_jax.fitting.novelty import Misfits

# With gaps, every sample has a factor covariance of its own in every cluster.
_ROWS_WITH_GAPS = 512


@saved_as("snapshot")
class Snapshot(NamedTuple):
    """One draw of what samples share, and the (H, K) shares of its clusters in the reported ones."""

    sites: gibbs.Sites
    shares: np.ndarray

    @classmethod
    def of(cls, state: gibbs.Sites, families: tuple[Family, ...], shares: np.ndarray) -> Snapshot:
        """Without the training samples' own variables."""
        variables = tuple(
            {name: value for name, value in drawn.items() if name not in family.local_sites}
            for family, drawn in zip(families, state.variables)
        )
        selected: Any = np.asarray(state.selected, bool)
        return cls(gibbs.Sites(state.sticks, state.assignments[:0], selected, variables), shares)


@program()
def _prepare(families: tuple[Family, ...], observations: tuple[Observations, ...]) -> list[Data]:
    return [family.prepare(rows) for family, rows in zip(families, observations)]


@program(n_static=1)
def _assess(
    learned: bool, state: vb.State, data: Sequence[Data], occupied: jax.Array
) -> tuple[jax.Array, list[Misfits]]:
    modalities = list(zip(state.families, data, state.posteriors, state.selection))
    expected = [family.expect(own, posterior, selection) for family, own, posterior, selection in modalities]
    log_joint = sum((log_likelihoods for _, log_likelihoods in expected), state.sticks.expected_log_weights())
    labels = jnp.where(occupied, log_joint, -jnp.inf).argmax(1)
    return log_joint, [
        Misfits(family.misfits(own, *found, labels, learned), own.n_values)
        for family, own, found in zip(state.families, data, expected)
    ]


def assess(
    state: vb.State, data: Sequence[Data], clusters: np.ndarray, learned: bool
) -> tuple[np.ndarray, list[Misfits]]:
    """(n, K) E log p(sample, cluster) less the baselines, and each modality's misfits in the best cluster."""
    state = vb.without_samples(jax.device_get(state))  # whose shapes would make each fit's a new program
    occupied = np.isin(np.arange(len(state.selection[0])), clusters)
    log_joint, misfits = jax.device_get(_assess(learned, state, data, occupied))
    return log_joint[:, clusters].astype(float), misfits


@program()
def _drawn(sites: gibbs.Sites, families: Sequence[Family], data: Sequence[Data]) -> jax.Array:
    return gibbs.log_joint(sites, families, data)[0]


def _chunks(given: tuple[Observations, ...]) -> list[tuple[Observations, ...]]:
    """All rows at once or, if they are dense and have gaps, a few at a time."""
    any_gaps = any(has_gaps(rows.observed) for rows in given)
    all_dense = all(isinstance(rows.values, jax.Array) for rows in given)
    if not (any_gaps and all_dense):
        return [given]
    on_host = jax.device_get(given)
    starts = range(0, len(given[0].sizes), _ROWS_WITH_GAPS)
    return [jax.tree.map(itemgetter(slice(start, start + _ROWS_WITH_GAPS)), on_host) for start in starts]


def _in_chunks[Other](
    relative: Callable[[list[Data]], tuple[np.ndarray, Other]],
    families: tuple[Family, ...],
    observations: dict[int, Observations],
) -> tuple[np.ndarray, Other]:
    """Log-densities of all rows, from a function that gives them `relative` to the baselines, and more."""
    results = []
    for chunk in _chunks(tuple(observations.values())):
        data = _prepare(families, chunk)
        baseline = sum(np.asarray(part.baseline, float)[:, None] for part in data)
        log_densities, others = relative(data)
        results.append((log_densities + baseline, others))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def _of_given(state: vb.State, observations: dict[int, Observations]) -> vb.State:
    fields = ("families", "posteriors", "selection")
    present: Any = {field: tuple(getattr(state, field)[k] for k in observations) for field in fields}
    return state._replace(**present)


def variational_log_joint(
    state: vb.State, clusters: np.ndarray, observations: dict[int, Observations]
) -> tuple[np.ndarray, list[Misfits]]:
    """(n, K) E log p(sample, cluster) for these of the state's clusters, and the given modalities' misfits."""
    state = _of_given(state, observations)
    return _in_chunks(lambda data: assess(state, data, clusters, learned=False), state.families, observations)


def log_joints_of_levels(
    levels: list[tuple[vb.State, np.ndarray]], observations: dict[int, Observations]
) -> list[np.ndarray]:
    """Likewise for several states and their clusters, less the baselines. They share a null, and so their data."""
    levels = [(_of_given(state, observations), clusters) for state, clusters in levels]

    def relative(data: list[Data]) -> tuple[np.ndarray, list[np.ndarray]]:
        log_joints = [assess(state, data, own, learned=False)[0].astype(np.float32) for state, own in levels]
        return log_joints[0], log_joints

    return _in_chunks(relative, levels[0][0].families, observations)[1]


@program()
@jax.default_matmul_precision("highest")
def _factor_means(
    family: Family, posterior: Any, selection: jax.Array, rows: Observations, clusters: jax.Array
) -> jax.Array:
    data = family.prepare(rows)
    found, log_likelihoods = family.expect(data, posterior, selection)
    best = clusters[log_likelihoods[:, clusters].argmax(1)]
    return found.local.means[best, jnp.arange(len(best))] * data.observed.max(1, keepdims=True)


def factor_scores(state: vb.State, clusters: np.ndarray, modality: int, rows: Observations) -> np.ndarray:
    """(n, K) posterior means of a modality's factors, scaled so that their variances add up to about one."""
    state = vb.without_samples(state)
    family, posterior, selection = (part[modality] for part in (state.families, state.posteriors, state.selection))
    means = [_factor_means(family, posterior, selection, chunk, clusters) for (chunk,) in _chunks((rows,))]
    _, lengths, axes = np.linalg.svd(state.posteriors[modality].shared.loadings, full_matrices=False)
    return np.concatenate(means) @ axes.T * (lengths / np.linalg.norm(lengths))


def mean_over_snapshots(snapshots: list[Snapshot], families: Sequence[Family], data: Sequence[Data]) -> np.ndarray:
    """(n, K) logs of the predictive density, over the baselines, times each cluster's mean probability."""
    densities = []
    probs = 1e-300
    for sites, shares in snapshots:
        sites = sites._replace(selected=sites.selected.astype(sites.sticks.dtype))
        joint = np.asarray(_drawn(sites, families, data), float)
        densities.append(special.logsumexp(joint, axis=1, keepdims=True))
        probs = probs + special.softmax(np.where(shares.any(1), joint, -np.inf), axis=1) @ shares
    return special.logsumexp(densities, axis=0) + np.log(probs) - 2 * np.log(len(snapshots))


def sampled_log_joint(
    state: vb.State, snapshots: list[Snapshot], observations: dict[int, Observations]
) -> np.ndarray:
    """(n, K) `mean_over_snapshots` with the baselines, from the modalities that are given."""
    families = tuple(state.families[k] for k in observations)
    modalities = np.repeat(np.arange(len(state.selection)), [part.shape[1] for part in state.selection])

    def of_given(sites: gibbs.Sites) -> gibbs.Sites:
        selected = sites.selected[:, np.isin(modalities, list(observations))]
        return sites._replace(selected=selected, variables=tuple(sites.variables[k] for k in observations))

    given = [Snapshot(of_given(sites), shares) for sites, shares in snapshots]
    return _in_chunks(lambda data: (mean_over_snapshots(given, families, data), None), families, observations)[0]
