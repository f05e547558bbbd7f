"""Placing samples and jobs on devices."""

from typing import Any

import jax
import numpy as np


def stack(trees: list[Any]) -> Any:
    """Like pytrees as one, with a new first axis, on the host."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: Any) -> list[Any]:
    """The inverse of `stack`."""
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [structure.unflatten(own) for own in zip(*leaves)]
