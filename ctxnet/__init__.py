"""A gene network for every sample, mixed from archetypes by an encoder of the sample's context."""

from typing import TYPE_CHECKING

from ctxnet.cohort.lazy import lazy_attributes

if TYPE_CHECKING:
    pass

__getattr__, __all__ = lazy_attributes(
    __name__,
    {
        ".analyses.gain": ["split_gain"],
        ".analyses.lioness": ["lioness"],
        ".analyses.rewiring": ["RewiringResult", "rewiring_test"],
        ".estimators.metagenes": ["Metagenes"],
        ".estimators.baselines": ["ClusterNetworks", "CohortNetworks", "PopulationNetworks"],
        ".estimators.contextualized": [
            "ContextualizedCorrelationNetworks",
            "ContextualizedMarkovNetworks",
            "ContextualizedNeighborhoodNetworks",
        ],
    },
)
