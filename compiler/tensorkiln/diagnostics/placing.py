"""Lets an exception that knows no location carry the one at which the compiler was working."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from tensorkiln.diagnostics import Location

_PLACE = "tensorkiln_location"


class Located(Protocol):
    """An operation, or a graph or a builder, whose location moves on as it is written."""

    @property
    def location(self) -> Location: ...


@contextmanager
def placing(work: Located) -> Iterator[None]:
    """An exception from inside is placed where `work` is at that moment."""
    try:
        yield
    except Exception as error:
        place(error, work.location)
        raise


def place(error: Exception, location: Location) -> None:
    """The first place stays, since it is the innermost."""
    vars(error).setdefault(_PLACE, location.sources()[0])


def place_of(error: Exception) -> Location | None:
    return vars(error).get(_PLACE)
