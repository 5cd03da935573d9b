"""Whether an output is right, and by how much it is not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import BF16, STRING, Kind, dtype_of
from tensorkiln.triage.values import IGNORED, Datum, describe

MismatchKind = Literal["type", "shape", "nan", "value"]

# Two units in the last place of a bfloat16, which the ONNX suite allows whatever its tolerance.
_BF16_RTOL = 2**-6


class Tolerance(BaseModel):
    """An element may be off by `atol + rtol * |expected| + of_largest * max|expected|`. Integers are exact.

    With `cosine`, floats and 8-bit integers that miss this still pass if the whole outputs are that similar.
    A type's threshold is all that an element of that type may be off by, in place of the rest.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rtol: float = Field(default=1e-3, ge=0)
    atol: float = Field(default=1e-5, ge=0)
    of_largest: float = Field(default=0, ge=0)
    cosine: float | None = Field(default=None, gt=0, le=1)
    f16_threshold: float | None = Field(default=None, ge=0)
    bf16_threshold: float | None = Field(default=None, ge=0)
    f32_threshold: float | None = Field(default=None, ge=0)
    f64_threshold: float | None = Field(default=None, ge=0)


@dataclass(frozen=True)
class OutputCheck:
    """`kind` is None for a match. `error` is the largest difference, and `largest` the largest expected magnitude."""

    name: str
    kind: MismatchKind | None = None
    message: str = ""
    error: float = 0.0
    largest: float = 0.0
    cosine: float | None = None
    is_telling: bool = True


def compare_outputs(
    names: Sequence[str], actual: Sequence[Datum], expected: Sequence[Datum], tolerance: Tolerance
) -> list[OutputCheck]:
    if len(actual) != len(expected):
        return [OutputCheck("outputs", "shape", f"there are {len(actual)}, but {len(expected)} are expected")]
    return [compare(name, one, other, tolerance) for name, one, other in zip(names, actual, expected, strict=True)]


def compare(name: str, actual: Datum, expected: Datum, tolerance: Tolerance) -> OutputCheck:
    if expected is IGNORED:
        return OutputCheck(name, message="ignored", is_telling=False)
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        checks = [compare(name, one, other, tolerance) for one, other in zip(actual, expected, strict=True)]
        for position, check in enumerate(checks):
            if check.kind:
                return replace(check, message=f"in element {position}, {check.message}")
        return max(checks, key=lambda check: check.error, default=OutputCheck(name))
    if isinstance(actual, dict) and isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return OutputCheck(name, "value", f"its keys are {list(actual)[:8]}, but {list(expected)[:8]} are expected")
        return compare(name, _map_values(actual, expected), _map_values(expected, expected), tolerance)
    if actual is None and expected is None:
        return OutputCheck(name)
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    if are_arrays and actual.dtype == expected.dtype and actual.shape == expected.shape:
        return _compare_arrays(name, actual, expected, tolerance)
    same_type = actual.dtype == expected.dtype if are_arrays else type(actual) is type(expected)
    message = f"it is {describe(actual)}, but {describe(expected)} is expected"
    return OutputCheck(name, "shape" if same_type else "type", message)


def _map_values(mapping: dict[object, Datum], order: dict[object, Datum]) -> Array:
    """A map's values may be Python's numbers or NumPy's, so only their kind has to agree."""
    values = np.array([np.asarray(mapping[key]).tolist() for key in order])
    return values.astype(object) if values.dtype.kind == "U" else values


def _compare_arrays(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> OutputCheck:
    dtype = dtype_of(expected.dtype)
    if dtype is STRING:
        return _describe_wrong(OutputCheck(name), "value", np.asarray(actual != expected), actual, expected)
    wide = np.complex128 if dtype.kind is Kind.COMPLEX else np.float64
    with np.errstate(all="ignore"):
        ours, theirs = actual.astype(wide).ravel(), expected.astype(wide).ravel()
        finite = np.isfinite(ours) & np.isfinite(theirs)
        unlike = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
        errors, largest = np.abs(ours - theirs), float(np.abs(theirs).max(initial=0))
        cosine = _cosine(ours, theirs)
        check = OutputCheck(name, error=float(errors.max(initial=0)), largest=largest, cosine=cosine)
        if unlike.any():
            return _describe_wrong(check, "nan", unlike, actual, expected)
        is_exact = dtype.is_integer or dtype.kind is Kind.BOOL
        if (threshold := getattr(tolerance, f"{dtype}_threshold", None)) is not None:
            return _describe_wrong(check, "value", errors > threshold, actual, expected, errors)
        may_be_similar = not is_exact or dtype.bits == 8
        if tolerance.cosine and may_be_similar and cosine is not None and cosine >= tolerance.cosine:
            return check
        rtol = max(tolerance.rtol, _BF16_RTOL) if dtype is BF16 else tolerance.rtol
        allowed = tolerance.atol + rtol * np.abs(theirs) + tolerance.of_largest * largest
        wrong = (actual != expected).ravel() if is_exact else errors > allowed
    return _describe_wrong(check, "value", wrong, actual, expected, errors)


def _cosine(ours: Array, theirs: Array) -> float | None:
    cosine = float((ours * theirs.conj()).real.sum() / np.sqrt((abs(ours) ** 2).sum() * (abs(theirs) ** 2).sum()))
    return cosine if math.isfinite(cosine) else None


def _describe_wrong(
    check: OutputCheck, kind: MismatchKind, wrong: Array, actual: Array, expected: Array, errors: Array | None = None
) -> OutputCheck:
    if not wrong.any():
        return check
    worst = np.argmax(wrong if errors is None else np.where(wrong, errors, -1))
    index = tuple(int(position) for position in np.unravel_index(worst, expected.shape))
    one, other = (repr(array[index]) if array.dtype == object else str(array[index]) for array in (actual, expected))
    message = f"it is {one}, but {other} is expected"
    if expected.size > 1:
        count = int(wrong.sum())
        message = (
            f"{count:,} of {expected.size:,} elements {'is' if count == 1 else 'are'} wrong: at {list(index)} {message}"
        )
    return replace(check, kind=kind, message=message)
