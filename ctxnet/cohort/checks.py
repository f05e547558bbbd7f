"""Checks of users' arguments, with messages that say what to change."""

from collections.abc import Collection, Iterable
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType

import numpy as np

from ctxnet.cohort.errors import InputError, MissingExtraError

Seed = int | np.random.Generator | np.random.RandomState | None
_NAMES_SHOWN = 5


def some(names: Iterable[object]) -> str:
    """The first few names, for a message."""
    shown = [repr(name.item() if isinstance(name, np.generic) else name) for name in names]
    rest = len(shown) - _NAMES_SHOWN
    return ", ".join(shown[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise unless `value` is one of `choices`."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1, optional: bool = False) -> None:
    """Raise unless `value` is a whole number of at least `least`, or `None` where `optional`."""
    if optional and value is None:
        return
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}; got {value!r}.")


def check_between(name: str, value: object, low: float = 0, high: float = np.inf, closed: bool = False) -> None:
    """Raise unless `low < value < high`. With `closed`, `value` may equal `low`."""
    is_inside = isinstance(value, Real) and (low < float(value) < high or (closed and value == low))
    if not is_inside:
        bracket = "[" if closed else "("
        raise InputError(f"{name} must be a number in {bracket}{low}, {high}); got {value!r}.")


def check_present(owner: str, kind: str, name: object, names: Collection[object]) -> None:
    """Raise unless `name` is among `names`, as in "C has no column 'age'"."""
    if name not in names:
        alike = [other for other in names if str(other).casefold() == str(name).casefold()]
        raise InputError(f"{owner} has no {kind} {name!r}. It has {some(alike or names)}.")


def random_generator(random_state: Seed) -> np.random.Generator:
    """A generator from any of scikit-learn's forms of `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if isinstance(random_state, Real | str):
        check_count("The seed", random_state, least=0)
    return np.random.default_rng(random_state)


def optional(module: str, extra: str) -> ModuleType:
    """Import a package that only some features need, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'This needs {error.name}. Install ctxnet with its extra: "ctxnet[{extra}]".'
        ) from error
