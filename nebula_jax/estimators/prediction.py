"""New samples under a fitted model."""

import jax
import numpy as np

from nebula_jax.core import Observations, vb
from nebula_jax.core.families.factor_updates import has_gaps

# With gaps, every sample has a factor covariance of its own in every cluster.
_ROWS_WITH_GAPS = 512


@jax.jit
def _log_joint(state: vb.State, observations: tuple[Observations, ...]) -> tuple[jax.Array, jax.Array]:
    data = [family.prepare(rows) for family, rows in zip(state.families, observations)]
    return vb.expected_log_joint(state, data)[1], sum((part.baseline for part in data[1:]), data[0].baseline)


def log_joint(state: vb.State, observations: dict[int, Observations]) -> np.ndarray:
    """(n, H) E log p(sample, cluster), from the modalities at the positions that `observations` has."""
    fields = ("families", "posteriors", "selection")
    state = state._replace(**{field: tuple(getattr(state, field)[k] for k in observations) for field in fields})
    given = tuple(observations.values())
    chunks = [given]
    if any(has_gaps(rows.observed) for rows in given) and all(
        isinstance(rows.values, jax.Array) for rows in given
    ):
        on_host, starts = jax.device_get(given), range(0, len(given[0].sizes), _ROWS_WITH_GAPS)
        chunks = [jax.tree.map(lambda rows, at=at: rows[at : at + _ROWS_WITH_GAPS], on_host) for at in starts]
    results = [jax.device_get(_log_joint(state, chunk)) for chunk in chunks]
    return np.vstack([relative + baseline.astype(float)[:, None] for relative, baseline in results])
