"""Fitted archetypes, whole or of low rank. Both give standardised networks with a zero diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ctxnet.cohort.storage.records import Record, saved_as

# Keeps a sample's diagonal, which is one on average, positive however far its context lies.
_SMALLEST_DIAGONAL = 0.05
# An axis with less than this share of the largest variance is rounding error.
_NEGLIGIBLE_VARIANCE = 1e-12


@saved_as("dense_archetypes")
@dataclass(frozen=True, eq=False)
class DenseArchetypes(Record):
    """(K, p, p) networks that mix linearly."""

    networks: np.ndarray

    def mix(self, weights: np.ndarray) -> np.ndarray:
        """(n, p, p) networks from (n, K) weights."""
        return np.tensordot(weights, self.networks, 1)

    linear = mix

    def deviations(self) -> np.ndarray:
        """(K, p, p) what each archetype adds for each unit of its weight."""
        return self.networks

    def without_loops(self) -> DenseArchetypes:
        """The same archetypes with their diagonals set to zero."""
        return DenseArchetypes(self.networks * ~np.eye(self.networks.shape[-1], dtype=bool))

    def is_symmetric(self) -> bool:
        """Whether every edge equals its reverse."""
        return np.allclose(self.networks, self.networks.mT, atol=1e-6)

    def among(self, genes: np.ndarray) -> DenseArchetypes:
        """The same edges, between the genes at these positions only."""
        return DenseArchetypes(self.networks[:, genes[:, None], genes])

    def predict(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        """`z[s] @ mix(weights)[s]` for (n, p) rows z."""
        return np.einsum("nk,knp->np", weights, z @ self.networks)

    def deviation_factors(self, weights: np.ndarray) -> np.ndarray | float:
        """The factors by which the networks themselves multiply each gene's standard deviation."""
        return 1.0

    def gram(self) -> np.ndarray:
        """(K, K) Frobenius inner products of the archetypes."""
        flat = self.networks.reshape(len(self.networks), -1).astype(float)
        return flat @ flat.T


@dataclass(frozen=True)
class LowRankArchetypes:
    """A precision or covariance `shared + loadings @ (weights . cores) @ loadings.T + weights . singles`.

    `shared` is (p, p) with a unit diagonal, `loadings` (p, r) and `cores` (K, r, r). The last archetypes may have
    `singles`, which are sparse, symmetric and (p, p).
    """

    shared: np.ndarray
    loadings: np.ndarray
    cores: np.ndarray
    is_covariance: bool
    singles: tuple[sparse.csr_array, ...] = ()

    def _with_singles(self) -> Iterator[tuple[int, sparse.csr_array]]:
        return enumerate(self.singles, start=len(self.cores) - len(self.singles))

    @cached_property
    def _diagonals(self) -> np.ndarray:
        return np.array([np.einsum("pr,pr->p", self.loadings @ core, self.loadings) for core in self.cores])

    def _diagonal(self, weights: np.ndarray) -> np.ndarray:
        return np.maximum(1 + weights @ self._diagonals, _SMALLEST_DIAGONAL)

    def among(self, genes: np.ndarray) -> LowRankArchetypes:
        """The same edges, between the genes at these positions only."""
        singles = tuple(single[genes][:, genes] for single in self.singles)
        return replace(
            self, shared=self.shared[np.ix_(genes, genes)], loadings=self.loadings[genes], singles=singles
        )

    def linear(self, weights: np.ndarray) -> np.ndarray:
        """The (n, p, p) off-diagonal parameters, before each sample's diagonal is scaled to one."""
        matrices = self.loadings @ np.tensordot(weights, self.cores, 1) @ self.loadings.T
        matrices += self.shared
        for number, single in self._with_singles():
            entries = single.tocoo()
            matrices[:, entries.row, entries.col] += np.outer(weights[:, number], entries.data)
        np.einsum("nii->ni", matrices)[:] = 0
        return matrices if self.is_covariance else np.negative(matrices, out=matrices)

    def deviations(self) -> np.ndarray:
        """(K, p, p) what each archetype adds for each unit of its weight."""
        count = len(self.cores)
        return self.linear(np.eye(count)) - self.linear(np.zeros((1, count)))

    def mix(self, weights: np.ndarray) -> np.ndarray:
        """(n, p, p) networks from (n, K) weights."""
        networks = self.linear(weights)
        roots = np.sqrt(self._diagonal(weights))
        networks /= roots[:, None]
        networks /= roots[:, :, None]
        return networks

    def predict(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        """`z[s] @ mix(weights)[s]` for (n, p) rows z, without any sample's network."""
        roots = np.sqrt(self._diagonal(weights))
        scaled = z / roots
        moved = np.einsum("nk,knr->nr", weights, scaled @ self.loadings @ self.cores) @ self.loadings.T
        for number, single in self._with_singles():
            moved += weights[:, [number]] * (scaled @ single)
        others = scaled @ self.shared + moved - scaled * (1 + weights @ self._diagonals)
        return (others if self.is_covariance else -others) / roots

    def deviation_factors(self, weights: np.ndarray) -> np.ndarray | float:
        """The factors by which the networks themselves multiply each gene's standard deviation."""
        return self._diagonal(weights) ** (0.5 if self.is_covariance else -0.5)

    def gram(self) -> np.ndarray:
        """(K, K) Frobenius inner products of the archetypes' off-diagonal deviations from `shared`."""
        loadings = self.loadings.astype(float)
        diagonals = self._diagonals.astype(float)
        products = self.cores @ (loadings.T @ loadings)
        gram = np.tensordot(products, products, ((1, 2), (2, 1))) - diagonals @ diagonals.T
        for number, single in self._with_singles():
            with_cores = np.tensordot(self.cores, loadings.T @ (single @ loadings))
            gram[number] += with_cores
            gram[:, number] += with_cores
            gram[number, -len(self.singles) :] += [np.sum(single * other, dtype=float) for other in self.singles]
        return gram


Archetypes = DenseArchetypes | LowRankArchetypes


def embedding_axes(archetypes: Archetypes) -> np.ndarray:
    """(K, d) axes such that distances between rows of `weights @ axes` are those between networks."""
    variances, directions = np.linalg.eigh(archetypes.gram())
    kept = variances >= _NEGLIGIBLE_VARIANCE * variances[-1]
    return (directions[:, kept] * np.sqrt(variances[kept].clip(0)))[:, ::-1]
