"""Attributes that pick one of a few alternatives."""

from __future__ import annotations

from collections.abc import Collection

from tensorkiln.diagnostics import InvalidError


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InvalidError("bad-attribute", f"{name} is {value!r}, and must be one of: {', '.join(map(repr, choices))}")
