"""The kinds of regularisation that the default fit chooses between.

Strengths are stated in units of sampling noise, so that one list serves every size of cohort.
"""

from dataclasses import dataclass, replace

import numpy as np

from ctxnet.core import Penalties, Shrinkage

# Features reach the trainer on these scales, which give each part a step size that suits it.
CONTEXT_SCALE = 2.0
SIDE_SCALE = 10.0

_KNEE = 4.0
_ARCHETYPES_TO_ENCODER = 1.5
_CONVEX_ARCHETYPES = 10
_MOST_ARCHETYPES = 32


@dataclass(frozen=True)
class Candidate:
    """A model and its penalties.

    Attributes:
        n_archetypes: zero for one pooled network.
        threshold: the archetypes' sparsity, in standard errors of a pooled edge.
        ridge: a ridge on archetypes and encoder together, which shrinks the singular values of the
            rewiring. One would remove all that pure noise produces.
        base_threshold, base_spread: the base's sparsity, and the prior standard deviation of its edges.
        from_pooled: whether the base shrinks toward the pooled estimate, or toward the prior network.
    """

    n_archetypes: int = 0
    convex: bool = False
    threshold: float = 0.0
    ridge: float = 0.0
    base_threshold: float = 0.0
    base_spread: float = np.inf
    from_pooled: bool = False

    def penalties(self, n: float, p: int, n_features: int) -> Penalties:
        """The penalties for n samples of p genes."""
        error = n**-0.5
        noise_edge = error * (p + np.sqrt(2 * n_features)) * CONTEXT_SCALE
        shared = self.ridge * noise_edge
        return Penalties(
            archetypes=Shrinkage(shared * _ARCHETYPES_TO_ENCODER, 2 * self.threshold * error, _KNEE * error),
            base=Shrinkage(1 / (n * self.base_spread**2), 2 * self.base_threshold * error, _KNEE * error),
            encoder_ridge=shared / _ARCHETYPES_TO_ENCODER + CONTEXT_SCALE**2 / n,
            side_ridge=SIDE_SCALE**2 / n,
        )


def candidates(
    n_archetypes: int | None, mixing: str, n_features: int, fixed_base: bool = False
) -> list[Candidate]:
    """Pooled networks, convex mixtures of a few sparse networks, and dense linear deviations.

    `fixed_base` is for a problem whose pooled network has been removed already.
    """
    loose = Candidate(base_spread=0.1, from_pooled=True)
    found = [loose, replace(loose, base_spread=0.01), Candidate(base_spread=0.05)]
    found += [Candidate(base_threshold=threshold) for threshold in (1.5, 3.0)]
    if n_features and mixing != "unconstrained":
        convex = Candidate(n_archetypes or _CONVEX_ARCHETYPES, convex=True)
        found += [replace(convex, threshold=size, base_threshold=max(size, 1.0)) for size in (0.7, 1.0, 1.6)]
        found.append(replace(loose, n_archetypes=convex.n_archetypes, convex=True, threshold=1.0))
    if n_features and mixing != "convex":
        linear = replace(loose, n_archetypes=n_archetypes or min(n_features, _MOST_ARCHETYPES))
        found += [replace(linear, ridge=ridge) for ridge in (0.35, 0.6, 1.0)]
    if fixed_base:
        found = [
            replace(candidate, base_threshold=0.0, base_spread=1e-3, from_pooled=False) for candidate in found
        ]
    return list(dict.fromkeys(found))
