"""The samples of a large cohort that a model of the common types fits worst. Any rare type is among them."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from scipy import linalg, stats

from ctxnet.cohort.jobs.devices import pad_rows
from ctxnet.cohort.jobs.programs import bucket, program
from nebula_jax.core import Observations, vb
from nebula_jax.core.observations import Statistics
from nebula_jax.fitting.constants import Constants
from nebula_jax.fitting.embedding import Embedding, weighted_sums
from nebula_jax.fitting.prediction import variational_log_joint
from nebula_jax.fitting.problem import Problem
from nebula_jax.fitting.records import InputLayout
from nebula_jax.inputs.cohort import Inputs
from nebula_jax.statistics.geometry import around_random_rows, directions
from nebula_jax.statistics.mixtures import k_means

_ITERATIONS = 3
_MOST_RARE_AXES = 8  # of each modality
_FEWEST_OF_A_TYPE = 10


def _strangeness(misfits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n,) by how many robust deviations the worst of (n, S) misfits, with gaps, exceeds its cluster's median."""
    excess = misfits - pd.DataFrame(misfits).groupby(labels).transform("median").to_numpy()
    deviations = stats.median_abs_deviation(excess, nan_policy="omit")
    return np.nan_to_num(excess / (deviations + 1e-6)).max(1)


def by_strangeness(
    inputs: Inputs, layout: InputLayout, pilot: Problem, points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(n,) the positions of all samples, the strangest first.

    The `pilot` is of a random few, with these (m, d) points. Its clusters need only cover them, and not be right.
    """
    first = pilot.start(k_means(points, around_random_rows(points, pilot.max_clusters, rng)))
    state = vb.compact(pilot.padding.cropped(jax.device_get(pilot.advance(first, _ITERATIONS))))
    occupied = np.unique(np.argmax(state.responsibilities, axis=1))

    def of_chunk(observations: dict[int, Observations]) -> list[np.ndarray]:
        log_joint, misfits = variational_log_joint(state, occupied, observations)
        worst = np.full((len(log_joint), len(layout.modalities), 2), np.nan, np.float32)
        for number, (scores, counts) in zip(observations, misfits):
            worst[counts > 0, number] = scores[counts > 0][:, [0, -1]]
        return [worst.reshape(len(worst), -1), log_joint.argmax(1)]

    strangeness = _strangeness(*layout.in_chunks(inputs, first.responsibilities.dtype, of_chunk))
    return np.argsort(-strangeness, kind="stable")


@program()
def _scores(statistics: Statistics, coefficients: jax.Array) -> jax.Array:
    return statistics.scores((coefficients,))[0]


def _scores_along_strays(residuals: Statistics, basis: np.ndarray, strays: np.ndarray) -> np.ndarray:
    """(n, m) scores on the leading axes of what the (n, d) orthonormal basis leaves of the strays."""
    picks = np.zeros((len(basis), bucket(len(strays))), basis.dtype)
    picks[strays, np.arange(len(strays))] = 1
    (sums,) = jax.device_get(weighted_sums(residuals, (np.c_[basis, picks],)))
    loadings, values = np.split(sums, [basis.shape[1]])
    left = values[: len(strays)] - basis[strays] @ loadings
    squares, vectors = np.linalg.eigh(directions(left) @ directions(left).T)
    axes = directions(vectors[:, -_MOST_RARE_AXES:].T @ directions(left))
    scores = np.asarray(_scores(residuals, axes)) - basis @ (loadings @ axes.T)
    scores[strays] *= 1 - 1 / np.maximum(squares[-_MOST_RARE_AXES:], 1)  # less each one's own pull on the axis
    return scores


def with_rare_axes(embedding: Embedding, problem: Problem, strays: np.ndarray, constants: Constants) -> Embedding:
    """With any further axes on which several strays lie far from all the rest.

    A rare type's markers hardly vary in the cohort, and so its principal components ignore them.
    """
    assert problem.residuals is not None
    points, residuals = embedding.points, dict(zip(embedding.views, problem.residuals))
    basis = pad_rows(directions(points.T).T, problem.padding.padded_n).astype(problem.data[0].baseline.dtype)
    scores = np.hstack([_scores_along_strays(residuals[name], basis, strays) for name in embedding.joined])
    scores = scores[: len(points)]
    others = np.delete(scores, strays, axis=0)
    scores = (scores - others.mean(0)) / (others.std(0) + 1e-6)
    n_apart = [np.sum(sign * scores > constants.wide_separation, axis=0) for sign in (1, -1)]
    rare = scores[:, np.max(n_apart, axis=0) >= _FEWEST_OF_A_TYPE].astype(points.dtype)
    unit = points[:, -1].std()
    noise = linalg.block_diag(embedding.noise, unit**2 * np.eye(rare.shape[1]))
    return replace(embedding, points=np.c_[points, unit * (rare - rare.mean(0))], noise=noise)
