"""Remembers results that depend only on sizes. A model's layers repeat, and so do the questions about their sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import wraps
from typing import Any, Generic, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_CAPACITY = 20_000


def _key(arguments: Iterable[Any]) -> Hashable:
    """Equal expressions may differ in what is known of their symbols' ranges, so each gives its `fingerprint`."""
    return tuple([x if type(x) is int else _key_of_other(x) for x in arguments])


def _key_of_other(argument: Any) -> Hashable:
    if isinstance(argument, (tuple, list)):
        return _key(argument)
    # True equals 1, but is not the same answer.
    key: Hashable = getattr(argument, "fingerprint", None) or (type(argument).__name__, argument)
    return key


def remembered(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """For a pure function of dims and sequences of them."""
    results: dict[Hashable, Result] = {}

    @wraps(function)
    def recall(*arguments: *Arguments) -> Result:
        result = results.get(key := _key(arguments))
        if result is None:
            if len(results) >= _CAPACITY:
                results.clear()
            result = results[key] = function(*arguments)
        return result

    return recall


class cached_field(Generic[Result]):
    """As `functools.cached_property`, whose lock, before Python 3.12, costs more than our small fields do."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, owner: object, _: object = None) -> Result:
        value = owner.__dict__[self._compute.__name__] = self._compute(owner)
        return value
