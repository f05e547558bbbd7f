"""Dirichlet-process clustering of multi-modal data, with feature selection smoothed over a gene graph."""

from typing import TYPE_CHECKING

from ctxnet.cohort.lazy import lazy_attributes

if TYPE_CHECKING:
    pass

__getattr__, __all__ = lazy_attributes(
    __name__,
    {
        ".analyses.selection": ["Selection", "select"],
        ".analyses.stability": ["stability"],
        ".estimators.graph": ["Graph"],
        ".estimators.nebula": ["Nebula"],
    },
)
