"""The kinds of regularisation that a search chooses between.

Strengths are stated in units of sampling noise, so that one list serves every size of cohort.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctxnet.core import Penalties, Shrinkage
from ctxnet.fitting.constants import CONSTANTS


class RidgeUnits(NamedTuple):
    """The ridges that would remove all that pure noise produces, times the root of the number of samples.

    Attributes:
        encoder_prior: the precision of the encoder's weights before any of that.
        information: what a sample is worth, beside one without noise.
    """

    archetypes: float
    encoder: float
    encoder_prior: float = 0.0
    information: float = 1.0


@dataclass(frozen=True)
class Candidate:
    """A model and its penalties.

    Attributes:
        n_archetypes: zero for one pooled model.
        convex: whether the mixing weights are a softmax.
        threshold: the archetypes' sparsity, in standard errors of a pooled edge.
        ridge: a ridge on archetypes and encoder together, which shrinks the singular values of the
            rewiring. One would remove all that pure noise produces.
        base_threshold: likewise the base's sparsity.
        base_spread: the prior standard deviation of the base's entries.
        from_pooled: whether the base shrinks toward the pooled estimate, or toward the prior network.
    """

    n_archetypes: int = 0
    convex: bool = False
    threshold: float = 0.0
    ridge: float = 0.0
    base_threshold: float = 0.0
    base_spread: float = np.inf
    from_pooled: bool = False

    def penalties(self, n: float, units: RidgeUnits) -> Penalties:
        """The penalties for n independent samples."""
        n *= units.information
        standard_error = n**-0.5
        ridge = self.ridge * standard_error
        knee = CONSTANTS.knee * standard_error
        return Penalties(
            archetypes=Shrinkage(ridge * units.archetypes, 2 * self.threshold * standard_error, knee),
            base=Shrinkage(1 / (n * self.base_spread**2), 2 * self.base_threshold * standard_error, knee),
            encoder_ridge=ridge * units.encoder + units.encoder_prior / n,
            side_ridge=CONSTANTS.side_scale**2 / n,
        )


def network_units(p: int, n_features: int, information: float) -> RidgeUnits:
    """Noise alone gives the (p * p, features) matrix of scores singular values up to `p + sqrt(2 * features)`."""
    noise_edge = (p + np.sqrt(2 * n_features)) * CONSTANTS.context_scale
    balance = CONSTANTS.archetypes_to_encoder
    return RidgeUnits(noise_edge * balance, noise_edge / balance, CONSTANTS.context_scale**2, information)


def loss_units(n_parameters: int, n_features: int, linear_encoder: bool) -> RidgeUnits:
    """Likewise for any loss, by Marchenko and Pastur's edge."""
    noise_edge = np.sqrt(n_parameters) + np.sqrt(n_features)
    return RidgeUnits(noise_edge, noise_edge if linear_encoder else noise_edge * CONSTANTS.deep_encoder_ridge)


def network_candidates(
    n_archetypes: int | None, mixing: str, n_features: int, fixed_base: bool
) -> list[Candidate]:
    """Pooled networks, convex mixtures of a few sparse networks, and dense linear deviations.

    `fixed_base` is for a problem whose pooled network has been removed already.
    """
    near_pooled = Candidate(base_spread=0.1, from_pooled=True)
    found = [replace(near_pooled, base_spread=0.01), Candidate(base_threshold=CONSTANTS.base_threshold)]
    if n_features and mixing != "unconstrained":
        count = n_archetypes or CONSTANTS.convex_archetypes
        found += [
            Candidate(count, True, threshold, base_threshold=max(threshold, 1.0))
            for threshold in CONSTANTS.thresholds
        ]
        found.append(replace(near_pooled, n_archetypes=count, convex=True, threshold=1.0))
    if n_features and mixing != "convex":
        count = n_archetypes or min(n_features, CONSTANTS.most_network_archetypes)
        found += [replace(near_pooled, n_archetypes=count, ridge=ridge) for ridge in CONSTANTS.network_ridges]
    if fixed_base:
        found = [replace(one, base_threshold=0.0, base_spread=1e-3, from_pooled=False) for one in found]
    return list(dict.fromkeys(found))


def loss_candidates(n_archetypes: int, convex: bool, ridge: float | str) -> list[Candidate]:
    """Nothing is known of a user's parameters but that they are near one, so only the ridge varies."""
    pooled = Candidate(convex=convex, base_spread=np.sqrt(10))
    if not n_archetypes:
        return [pooled]
    ridges = CONSTANTS.loss_ridges if ridge == "auto" else [float(ridge)]
    return [replace(pooled, n_archetypes=n_archetypes, ridge=strength) for strength in ridges]
