"""The sparse part of a network of many genes: the edges that stand out once broad programmes are removed."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from ctxnet.statistics.sampling import Sampling
from ctxnet.statistics.scan import Edges, discoveries, scan

# A programme is a component so many times larger than noise would give, and spread over so many genes.
_ABOVE_NOISE = 2.0
_FEWEST_GENES = 15
_ROUNDS = 2  # the second finds the edges that the first round's hid
_ROWS_PER_COEFFICIENT = 8  # in any gene's regression
_FOUND_SPREAD = 0.5  # prior standard deviations: of an edge that was found, and about a prior network's
_PRIOR_SPREAD = 0.1
_PRIOR_EDGES_PER_GENE = 10  # the strongest, as many as a scan keeps
_LEAST_FREE = 0.05  # of a row, from its own fit
_LARGEST_MOVE = 0.9  # of all of a gene's partial correlations together, in any context


def without_programmes(z: np.ndarray, sampling: Sampling, most: int) -> np.ndarray:
    """(n, p) standard scores less their broad principal components."""
    n, p = z.shape
    _, lengths, axes = randomized_svd(sampling.weighted(z), min(most, n, p), random_state=0)
    variances = lengths**2 / n
    noises = (p - np.cumsum(variances)) / p
    is_large = variances > _ABOVE_NOISE * noises * (1 + np.sqrt(p / sampling.counts.sum())) ** 2
    axes = axes[is_large & (np.sum(axes**4, axis=1) < 1 / _FEWEST_GENES)]
    return z - z @ axes.T @ axes


def _bounding(pairs: Edges, slopes: np.ndarray, functions: np.ndarray, p: int) -> np.ndarray:
    """(edges,) factors for (edges, k) slopes, under which no gene's edges move further than a precision's can."""
    factors = np.ones(p)
    contexts = np.unique(functions, axis=0)
    ends, edges = np.concatenate(pairs), np.tile(np.arange(len(slopes)), 2)
    for gene in np.unique(ends):
        largest = np.linalg.norm(contexts @ slopes[edges[ends == gene]].T, axis=1).max()
        factors[gene] = _LARGEST_MOVE / max(largest, _LARGEST_MOVE)
    return np.minimum(factors[pairs.sources], factors[pairs.targets])


class Regressions(NamedTuple):
    """Each gene on its neighbours, in standard scores.

    Attributes:
        coefficients: (edges, 1 + k) partial correlations, and their slopes on the functions of the context.
        statistics: (edges, 2) chi-squared statistics of the former, and of the latter.
        errors: (n, p) what is left of each gene.
    """

    coefficients: np.ndarray
    statistics: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Support:
    """The edges that a sparse network may have.

    Attributes:
        codes: (edges,) as `Edges.codes` gives them, the surest first.
        varies: (edges,) whether each may depend on the context.
        priors: (edges,) what each is shrunk toward.
        is_found: (edges,) whether the data show it, and not only a prior network.
    """

    codes: np.ndarray
    varies: np.ndarray
    priors: np.ndarray
    is_found: np.ndarray

    @classmethod
    def of_prior(cls, prior: np.ndarray | None) -> Support:
        """The strongest edges of a (p, p) prior network, or none."""
        upper = np.zeros((1, 1)) if prior is None else np.triu(prior + prior.T, 1) / 2
        codes = np.flatnonzero(upper)
        codes = codes[np.argsort(-np.abs(upper.flat[codes]), kind="stable")[: _PRIOR_EDGES_PER_GENE * len(upper)]]
        return cls(codes, np.zeros(len(codes), bool), upper.flat[codes], np.zeros(len(codes), bool))

    def take(self, positions: np.ndarray) -> Support:
        return Support(*(part[positions] for part in vars(self).values()))

    def with_found(self, codes: np.ndarray, varying: np.ndarray) -> Support:
        """With further edges, and further ones that vary."""
        found = np.r_[self.codes[self.is_found], varying, codes]
        everyone = np.r_[found, self.codes]
        everyone = everyone[np.sort(np.unique(everyone, return_index=True)[1])]
        priors = dict(zip(self.codes, self.priors))
        varies = np.isin(everyone, np.r_[self.codes[self.varies], varying])
        return Support(
            everyone, varies, np.array([priors.get(code, 0.0) for code in everyone]), np.isin(everyone, found)
        )

    def affordable(self, p: int, k: int, n: float) -> Support:
        """Without the least sure edges of any gene that has too many for n rows."""
        room = np.full(p, n / _ROWS_PER_COEFFICIENT)
        kept = []
        for number, (code, varies) in enumerate(zip(self.codes, self.varies)):
            ends, cost = list(divmod(code, p)), 1 + k * varies
            if room[ends].min() >= cost:
                room[ends] -= cost
                kept.append(number)
        return self.take(np.array(kept, int))

    def regress(self, z: np.ndarray, functions: np.ndarray, sampling: Sampling) -> Regressions:
        """For (n, p) standard scores, and (n, k) white functions of the context."""
        (n, p), k, m = z.shape, functions.shape[1], len(self.codes)
        sources, targets = Edges.of(self.codes, p)
        responses, predictors = np.r_[sources, targets], np.r_[targets, sources]
        by_gene = sparse.csr_array((np.ones(2 * m), (responses, np.arange(2 * m))), shape=(p, 2 * m))
        columns, errors = np.ascontiguousarray(z.T), np.array(z.T, order="C")
        terms = np.r_[np.ones((1, n), z.dtype), functions.T.astype(z.dtype)]
        is_free = np.c_[np.ones(m, bool), self.varies[:, None].repeat(k, axis=1)]
        penalties = np.where(self.is_found, _FOUND_SPREAD, _PRIOR_SPREAD) ** -2.0
        slopes, scores, deviations = np.zeros((2 * m, 1 + k)), np.zeros((2 * m, 1 + k)), np.ones(p)
        for gene in np.unique(responses):
            arrows = by_gene.indices[by_gene.indptr[gene] : by_gene.indptr[gene + 1]]
            positions, term = np.nonzero(is_free[arrows % m])
            arrows, edges = arrows[positions], arrows[positions] % m
            design = columns[predictors[arrows]] * terms[term]
            weighted = design * sampling.counts
            inverse = np.linalg.inv(weighted @ design.T + np.diag(penalties[edges]))
            found = inverse @ (weighted @ columns[gene] + penalties[edges] * self.priors[edges] * (term == 0))
            errors[gene] -= found.astype(z.dtype) @ design
            deviations[gene] = np.sqrt(sampling.means(errors[gene] ** 2))
            slopes[arrows, term] = found
            # The jackknife's variance, since a few rows of a rare context can carry a whole slope.
            sensitivities = inverse.astype(z.dtype) @ weighted
            leverages = np.einsum("kn,kn->n", sensitivities, design)
            held_out = errors[gene] / np.maximum(1 - leverages, _LEAST_FREE)
            variances = np.maximum(
                np.square(sensitivities) @ held_out**2, np.diag(inverse) * deviations[gene] ** 2
            )
            scores[arrows, term] = found**2 / variances
        slopes *= (deviations[predictors] / deviations[responses])[:, None]
        scores = (scores[:m] + scores[m:]) / 2
        coefficients = (slopes[:m] + slopes[m:]) / 2
        coefficients[self.varies, 1:] *= _bounding(
            Edges.of(self.codes[self.varies], p), coefficients[self.varies, 1:], functions, p
        )[:, None]
        return Regressions(coefficients, np.c_[scores[:, 0], scores[:, 1:].sum(1)], errors.T)


def find_support(z: np.ndarray, functions: np.ndarray, sampling: Sampling, prior: np.ndarray | None) -> Support:
    """Scan for edges among what is still unexplained, and drop those that others account for."""
    p, k = z.shape[1], functions.shape[1]
    n_edges = p * (p - 1) // 2
    support, errors = Support.of_prior(prior), z
    for round_number in range(_ROUNDS):
        errors = sampling.standardize(errors)
        # Given its neighbours a gene's error is free of their values, though not of their errors.
        varying = scan(errors, sampling, functions).codes(p) if k else np.empty(0, int)
        support = support.with_found(scan(errors, sampling).codes(p), varying).affordable(
            p, k, sampling.counts.sum()
        )
        if not support.is_found.any():
            break
        pooled, moving = support.regress(z, functions, sampling).statistics.T
        varies = support.varies & discoveries(moving, max(k, 1), n_edges)
        is_found = support.is_found & (varies | discoveries(pooled, 1, n_edges))
        support = replace(support, varies=varies, is_found=is_found).take(
            np.flatnonzero(is_found | (support.priors != 0))
        )
        if round_number + 1 < _ROUNDS:
            errors = support.regress(z, functions, sampling).errors
    return support
