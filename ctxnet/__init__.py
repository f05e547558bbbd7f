"""A gene network for every sample, mixed from archetypes by an encoder of the sample's context."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `--help` need not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
