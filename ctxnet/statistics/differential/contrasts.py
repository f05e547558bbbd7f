"""One variable as a comparison of rows, and the other values that it might have had given what is adjusted for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse, special

_COLLINEAR = 1e-5  # of the largest singular value, below which a function repeats the others
_RIDGE = 1e-6  # keeps a coefficient finite that no row with a weight informs
_PROPENSITY_STEPS = 25  # Newton's; where all rows of a stratum agree, each step takes one off the log odds
_CERTAIN = 1e-6  # a row that is so unlikely to have been otherwise says nothing


def orthonormal(functions: np.ndarray) -> np.ndarray:
    """(n, k) float32 columns that span these (n, F) ones."""
    return linalg.orth(functions.astype(float), rcond=_COLLINEAR).astype(np.float32)


def fitted(values: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(m, n) fits on an orthonormal (n, k) basis, by least squares with (1, n) or (m, n) weights.

    `values` are (m, n), and have been multiplied by the weights already.
    """
    k = basis.shape[1]
    if len(weights) == 1:
        grams = ((basis.T * weights) @ basis)[None]
    else:
        grams = np.stack([weights @ (basis * column[:, None]) for column in basis.T], axis=1)
    grams = grams + _RIDGE * (weights.max() + _RIDGE) * np.eye(k)
    products = values @ basis
    if len(weights) == 1:
        return np.linalg.solve(grams[0], products.T).T.astype(np.float32) @ basis.T
    return np.linalg.solve(grams, products[..., None])[..., 0].astype(np.float32) @ basis.T


@dataclass(frozen=True)
class Contrast:
    """Rows with positive `residuals` against those with negative ones.

    Under the null each group of rows has one of two values, with a mean of zero: its own, or its `others`.

    Attributes:
        residuals: (n,) the variable less its expectation given what is adjusted for.
        others: (n,) what those might have been, with the opposite sign.
        groups: (n,) numbers of independent groups.
        basis: (n, a) orthonormal functions that are adjusted for, which span a constant.
    """

    residuals: np.ndarray
    others: np.ndarray
    groups: np.ndarray
    basis: np.ndarray

    @classmethod
    def of_flags(cls, flags: np.ndarray, groups: np.ndarray, basis: np.ndarray) -> Contrast:
        """Of a binary variable, whose chances are those of a logistic regression."""
        logits, design = np.zeros(len(flags)), basis.astype(float)
        for _ in range(_PROPENSITY_STEPS):
            chances = special.expit(logits)
            hessian = (design.T * (chances * (1 - chances))) @ design
            logits += design @ np.linalg.lstsq(hessian, design.T @ (flags - chances))[0]
        residuals = flags - special.expit(logits)
        residuals *= np.abs(residuals) > _CERTAIN
        others = residuals - np.sign(residuals)
        return cls(residuals.astype(np.float32), others.astype(np.float32), groups, basis)

    @classmethod
    def of_numbers(cls, values: np.ndarray, groups: np.ndarray, basis: np.ndarray) -> Contrast:
        """Of a continuous variable.

        Any law of mean zero is a mixture of laws on two points, which match its positive and negative parts by
        their running sums (Pinelis 2009). So the others follow the variable's skew and tails, whatever they are.
        """
        residuals = values - basis @ (basis.T @ values)
        residuals *= np.abs(residuals) > _COLLINEAR**0.5 * values.std()
        others = np.zeros_like(residuals)
        above, below = (np.flatnonzero(sign * residuals > 0) for sign in (1, -1))
        if len(above) and len(below):
            sides = [rows[np.argsort(np.abs(residuals[rows]), kind="stable")] for rows in (above, below)]
            shares = [(np.cumsum(residuals[rows]) - residuals[rows] / 2) / residuals[rows].sum() for rows in sides]
            for own, other in ((0, 1), (1, 0)):
                others[sides[own]] = np.interp(shares[own], shares[other], residuals[sides[other]])
        return cls(residuals.astype(np.float32), others.astype(np.float32), groups, basis)

    @cached_property
    def variances(self) -> np.ndarray:
        """(n,) of the residuals under the null."""
        return -self.residuals * self.others

    @cached_property
    def sides(self) -> np.ndarray:
        """(2, n) weights of the rows above their expectation and of those below, each adding up to one."""
        parts = np.maximum([self.residuals, -self.residuals], 0)
        return parts / parts.sum(1, keepdims=True)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(2,) Kish's effective numbers of rows on the two sides."""
        return 1 / np.square(self.sides).sum(1)

    @cached_property
    def _membership(self) -> sparse.csr_array | None:
        n = len(self.groups)
        if self.groups.max() + 1 == n:
            return None
        return sparse.csr_array((np.ones(n, np.float32), (self.groups, np.arange(n))))

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """(..., groups) sums of (..., n) values. Independent rows stay as they are."""
        return values if self._membership is None else (self._membership @ values.T).T

    @cached_property
    def chances(self) -> np.ndarray:
        """(groups,) that each group has its own value, and not the other."""
        variances, squares = self.by_group(self.variances), self.by_group(self.residuals**2)
        return (variances / np.maximum(variances + squares, _CERTAIN**2)).clip(_CERTAIN, 1 - _CERTAIN)

    @cached_property
    def n_groups(self) -> int:
        """How many groups might have been otherwise."""
        return int(np.count_nonzero(self.by_group(self.variances)))

    @cached_property
    def freedom(self) -> float:
        """The share of the groups' variance that is left once they are adjusted."""
        totals = self.by_group(orthonormal(self.basis * self.variances[:, None] ** 0.5).T * self.residuals)
        used = np.sum(totals**2 / np.maximum(self.by_group(self.residuals**2), _CERTAIN**2))
        return float(1 - max(used, 1) / self.n_groups)

    def redrawn(self, rng: np.random.Generator) -> Contrast:
        """A draw from the null, adjusted again."""
        is_kept = rng.random(len(self.chances)) < self.chances
        factors = np.where(is_kept, 1, -self.chances / (1 - self.chances)).astype(np.float32)
        drawn = self.residuals * (factors if self._membership is None else factors[self.groups])
        drawn -= self.variances * fitted(drawn[None], self.variances[None], self.basis)[0]
        return Contrast(drawn, self.others, self.groups, self.basis)
