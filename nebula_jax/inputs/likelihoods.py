"""Which likelihood a modality has, and the family that stands for it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ctxnet.cohort.checks import check_choice, some
from ctxnet.cohort.errors import InputError
from ctxnet.cohort.statistics.rescaling import Matrix
from ctxnet.cohort.tables import Table
from nebula_jax import core

COUNTS = ("counts", "poisson", "negative_binomial")
NAMES = ("gaussian", "bernoulli", "categorical", *COUNTS)
MOST_CATEGORIES = 20
_FEW_VALUES = 6
_FEW_FEATURES = 100
_ENTRIES_AT_ONCE = 2**18


def _stored(values: Matrix) -> np.ndarray:
    return np.asarray(values.data) if sparse.issparse(values) else values.ravel(order="K")


def first_value(values: Matrix, condition: Callable[[np.ndarray], np.ndarray]) -> float | None:
    """The first stored value that meets a vectorised condition, looking no further than needed."""
    stored = _stored(values)
    for start in range(0, len(stored), _ENTRIES_AT_ONCE):
        chunk = stored[start : start + _ENTRIES_AT_ONCE]
        if (met := condition(chunk)).any():
            return float(chunk[met.argmax()])
    return None


def _not_binary(chunk: np.ndarray) -> np.ndarray:
    return (chunk != 0) & (chunk != 1) & ~np.isnan(chunk)


def _fractional(chunk: np.ndarray) -> np.ndarray:
    return np.abs(chunk - np.rint(chunk)) > 0


def _are_mostly_whole(values: Matrix) -> bool:
    """Estimated counts are whole but for the reads that could belong to several genes. Ones may be a ceiling."""
    stored = _stored(values)
    some_values = stored[:: max(1, len(stored) // _ENTRIES_AT_ONCE) | 1]
    whole = some_values[(some_values > 1) & ~_fractional(some_values)]
    return 2 * len(whole) > int(np.sum(some_values > 1)) and len(np.unique(whole)) > _FEW_VALUES


def distinct_values(values: Matrix, limit: int) -> np.ndarray | None:
    """The sorted values that occur, or `None` if there are more than `limit`."""
    has_implicit_zeros = sparse.issparse(values) and len(_stored(values)) < np.prod(values.shape)
    found = np.array([0.0] if has_implicit_zeros else [])
    while (new := first_value(values, lambda chunk: ~np.isin(chunk, found) & ~np.isnan(chunk))) is not None:  # noqa: B023
        found = np.append(found, new)
        if len(found) > limit:
            return None
    return np.sort(found)


def infer_likelihood(table: Table, name: str, as_given: bool) -> str:
    """The likelihood that the values call for. `as_given` knows only the paper's two."""
    if first_value(table.values, _not_binary) is None:
        return "bernoulli"
    if as_given:
        return "gaussian"
    whole = first_value(table.values, _fractional) is None
    if whole and distinct_values(table.values, _FEW_VALUES) is not None:
        return "categorical"
    if (whole or _are_mostly_whole(table.values)) and first_value(table.values, lambda chunk: chunk < 0) is None:
        return "counts"
    if table.values.shape[1] < _FEW_FEATURES:
        values = table.dense()
        binary = ~_not_binary(values).any(0) & (values == 0).any(0) & (values == 1).any(0)
        if binary.any():
            raise InputError(
                f"Modality {name!r} mixes continuous with binary columns: {some(table.feature_names[binary])}. "
                f"Give those as a modality of their own, or pass likelihoods={{{name!r}: 'gaussian'}}."
            )
    return "gaussian"


def likelihood_name(likelihood: str | core.Family) -> str:
    """The name of a likelihood that the user chose. A family of their own goes by that of its class."""
    if isinstance(likelihood, core.Family):
        return likelihood.likelihood_name
    check_choice("A likelihood", likelihood, NAMES)
    return likelihood


def check_support(table: Table, name: str, likelihood: str) -> None:
    """Raise if the modality holds a value that its likelihood cannot give."""
    if likelihood == "bernoulli":
        wrong = first_value(table.values, _not_binary)
        expected = "0 or 1"
    elif likelihood in COUNTS:
        # Estimated counts are fractional, which only the exact count likelihoods mind.
        exact = likelihood != "counts"
        wrong = first_value(table.values, lambda chunk: (chunk < 0) | (exact & _fractional(chunk)))
        expected = "whole numbers from 0" if exact else "0 or more"
    else:
        return
    if wrong is not None:
        column = table.feature_names[(table.values == wrong).nonzero()[1][:1]]
        raise InputError(
            f"Modality {name!r} is {likelihood}, so its values must be {expected}; "
            f"column {some(column)} has {wrong:g}."
        )


def default_family(likelihood: str, n_categories: int, max_factors: int, adjusted: bool) -> core.Family:
    """The family of a named likelihood. It is `adjusted` if there are covariates."""
    if likelihood in ("gaussian", "counts"):
        return core.FactorGaussian(max_factors) if max_factors else core.Gaussian()
    if likelihood in COUNTS:
        return core.Poisson() if likelihood == "poisson" else core.NegativeBinomial()
    if adjusted:
        return core.AdjustedCategorical(jnp.zeros(max(n_categories, 2)))
    return core.Bernoulli() if likelihood == "bernoulli" else core.Categorical.uniform(n_categories)
