"""Dirichlet-process clustering of multi-modal data, with feature selection smoothed over a gene graph."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` need not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
