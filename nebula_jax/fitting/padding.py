"""Rows and columns that give cohorts of nearby shapes the same compiled programs, and that change no fit.

Nothing is observed of such a row. Such a column holds zeros, and is never selected.
"""

from dataclasses import dataclass

import jax
import numpy as np

from ctxnet.cohort.jobs.devices import SAMPLES, pad_rows, padded_length
from ctxnet.cohort.jobs.programs import bucket
from nebula_jax.core import Ising, vb

NEVER_SELECTED = 1e9  # as an eta
_NARROW = 40  # features, up to which their number decides how many components and factors there are
_MOST_ENTRIES = 2**25  # beyond which a padded copy would cost more than compiling


@dataclass(frozen=True)
class Padding:
    """The true numbers of samples and of each modality's features, and those on the device."""

    n: int
    widths: tuple[int, ...]
    padded_n: int
    padded_widths: tuple[int, ...]
    is_bucketed: bool

    @classmethod
    def of(cls, n: int, widths: tuple[int, ...], mesh: jax.sharding.Mesh | None, is_wanted: bool) -> Padding:
        """If buckets are not wanted, there are only the rows that make a mesh divide the samples."""
        if not is_wanted or n * sum(widths) > _MOST_ENTRIES:
            return cls(n, widths, padded_length(n, mesh, SAMPLES), widths, False)
        padded_widths = tuple(p if p <= _NARROW else bucket(p) for p in widths)
        return cls(n, widths, padded_length(bucket(n), mesh, SAMPLES), padded_widths, True)

    def features(self, modality: int) -> np.ndarray | None:
        """Flags of its true columns, if it might have others."""
        return np.arange(self.padded_widths[modality]) < self.widths[modality] if self.is_bucketed else None

    @property
    def positions(self) -> np.ndarray:
        """(P,) of all true features among the padded ones."""
        starts = np.cumsum([0, *self.padded_widths])
        return np.concatenate([start + np.arange(p) for start, p in zip(starts, self.widths)])

    def ising(self, prior: Ising) -> Ising:
        """Spare memberships are of a spare set, which couples nothing."""
        if not self.is_bucketed:
            return prior
        positions = self.positions.astype(np.int32)
        sparsity = np.full(sum(self.padded_widths), NEVER_SELECTED, prior.sparsity.dtype)
        weights = np.ones_like(sparsity)
        sparsity[positions], weights[positions] = prior.sparsity, prior.weights
        n_memberships, n_sets = len(prior.members), len(prior.couplings)
        if not n_memberships:
            return jax.device_put(prior._replace(sparsity=sparsity, weights=weights))  # type: ignore[arg-type]
        members = pad_rows(positions[np.asarray(prior.members)], bucket(n_memberships))
        sets = pad_rows(prior.sets, len(members), n_sets)
        couplings = pad_rows(prior.couplings, bucket(n_sets + 1))
        return jax.device_put(Ising(sparsity, members, sets, couplings, weights))  # type: ignore[arg-type]

    def cropped(self, state: vb.State) -> vb.State:
        """Of the true samples and features."""
        if not self.is_bucketed:
            return state
        modalities = zip(state.families, state.posteriors, self.widths)
        families, posteriors = zip(*(family.cropped(posterior, self.n, p) for family, posterior, p in modalities))
        return state._replace(
            families=families,
            posteriors=posteriors,
            selection=tuple(own[:, :p] for own, p in zip(state.selection, self.widths)),
            responsibilities=state.responsibilities[: self.n],
        )
