"""Runs a library for a check: here, or under an emulator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tensorkiln.flags import Flags
from tensorkiln.platforms import find_platform, is_host
from tensorkiln.runtime.model import load
from tensorkiln.triage.values import Datum

Runner: TypeAlias = Callable[[Sequence[Datum]], list[Datum]]


class CannotRunError(Exception):
    """This machine cannot run the library, which is no fault of the library's."""


def open_library(library: Path, flags: Flags) -> tuple[Runner, bool]:
    """A function that runs the library, and whether it does so natively."""
    platform = find_platform(flags.target_triple)
    if is_host(platform):
        return load(library).run, True
    raise CannotRunError(f"it is for {platform.triple}")


def as_compiled(value: Datum, flags: Flags) -> Datum:
    """A value in the type that the library has for it."""
    if isinstance(value, list):
        return [as_compiled(element, flags) for element in value]
    if flags.demote_f64_to_f32 and isinstance(value, np.ndarray) and value.dtype == np.float64:
        with np.errstate(over="ignore"):
            return value.astype(np.float32)
    return value
