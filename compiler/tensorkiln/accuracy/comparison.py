"""Whether an output is right, and by how much it is not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tensorkiln.accuracy.budgets import Sums, is_budgeted, sums_of
from tensorkiln.accuracy.limits import as_numbers, find_limits, judge
from tensorkiln.accuracy.precision import Precision
from tensorkiln.accuracy.tolerances import Tolerance
from tensorkiln.data.values import IGNORED, Datum, describe
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import STRING, Kind, dtype_of

MismatchKind = Literal["type", "shape", "nan", "value"]
_UNKNOWN = Precision()


@dataclass(frozen=True)
class OutputCheck:
    """`kind` is None for a match. `error` is the largest difference, and `largest` the largest expected magnitude.

    `excess` is the largest ratio of an element's error to what it is allowed. Under the default measure, `spread` is
    that of the ordinary values, and `relative` the error in spreads. `sums` are for a budget to judge.
    """

    name: str
    kind: MismatchKind | None = None
    message: str = ""
    error: float = 0.0
    largest: float = 0.0
    cosine: float | None = None
    relative: float | None = None
    spread: float = 0.0
    excess: float = math.inf
    is_ignored: bool = False
    sums: Sums | None = None


def compare_outputs(
    names: Sequence[str],
    actual: Sequence[Datum],
    expected: Sequence[Datum],
    tolerance: Tolerance,
    precisions: Sequence[Precision] = (),
) -> list[OutputCheck]:
    if len(actual) != len(expected):
        return [OutputCheck("outputs", "shape", f"there are {len(actual)}, but {len(expected)} are expected")]
    outputs = zip(names, actual, expected, precisions or [_UNKNOWN] * len(names), strict=True)
    return [compare(name, one, other, tolerance, precision) for name, one, other, precision in outputs]


def left_to_budget(check: OutputCheck, actual: Datum, expected: Datum, precision: Precision) -> OutputCheck:
    """A wrong type, shape or NaN stays wrong."""
    if check.kind not in (None, "value") or not is_budgeted(expected, precision):
        return check
    with np.errstate(all="ignore"):
        return replace(check, kind=None, message="", relative=None, sums=sums_of(actual, expected))


def compare(
    name: str, actual: Datum, expected: Datum, tolerance: Tolerance, precision: Precision = _UNKNOWN
) -> OutputCheck:
    if expected is IGNORED:
        return OutputCheck(name, is_ignored=True)
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        checks = [compare(name, one, other, tolerance, precision) for one, other in zip(actual, expected, strict=True)]
        wrong = [replace(c, message=f"in element {at}, {c.message}") for at, c in enumerate(checks) if c.kind]
        if wrong:
            return max(wrong, key=lambda check: check.excess)
        return max(checks, key=lambda check: check.error, default=OutputCheck(name))
    if isinstance(actual, dict) and isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return OutputCheck(name, "value", f"its keys are {list(actual)[:8]}, but {list(expected)[:8]} are expected")
        return compare(name, _map_values(actual, expected), _map_values(expected, expected), tolerance, precision)
    if actual is None and expected is None:
        return OutputCheck(name)
    are_arrays = isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)
    if are_arrays and actual.dtype == expected.dtype and actual.shape == expected.shape:
        with np.errstate(all="ignore"):
            return _compare_arrays(name, actual, expected, tolerance, precision)
    same_type = actual.dtype == expected.dtype if are_arrays else type(actual) is type(expected)
    message = f"it is {describe(actual)}, but {describe(expected)} is expected"
    return OutputCheck(name, "shape" if same_type else "type", message)


def _map_values(mapping: dict[object, Datum], order: dict[object, Datum]) -> Array:
    """A map's values may be Python's numbers or NumPy's, so only their kind has to agree."""
    values = np.array([np.asarray(mapping[key]).tolist() for key in order])
    return values.astype(object) if values.dtype.kind == "U" else values


def _compare_arrays(
    name: str, actual: Array, expected: Array, tolerance: Tolerance, precision: Precision
) -> OutputCheck:
    dtype = dtype_of(expected.dtype)
    if dtype is STRING:
        return _describe_wrong(OutputCheck(name), "value", np.asarray(actual != expected), actual, expected)

    def by_element(figures: Array) -> Array:
        return np.asarray(figures.reshape(-1, 2).max(axis=1)) if dtype.kind is Kind.COMPLEX else figures

    ours, theirs = as_numbers(actual), as_numbers(expected)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    unlike = ~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    ours, theirs = ours[finite], theirs[finite]
    errors, cosine = np.zeros(finite.shape), _cosine(ours, theirs)
    errors[finite] = np.abs(ours - theirs)
    largest = float(np.abs(theirs).max(initial=0))
    check = OutputCheck(name, error=float(errors.max(initial=0)), largest=largest, cosine=cosine)
    if unlike.any():
        return _describe_wrong(check, "nan", by_element(unlike), actual, expected)
    limits = find_limits(expected, tolerance, precision)
    if limits.cosine and cosine is not None and cosine >= limits.cosine:
        return check
    if limits.is_exact:
        return _describe_wrong(check, "value", (actual != expected).ravel(), actual, expected, errors)
    judgement, allowed = judge(ours, theirs, limits), np.zeros(finite.shape)
    allowed[finite] = judgement.allowed
    excess = np.where(errors > 0, errors / allowed, 0)
    spread = next((band.spread for band in limits.bands if band.spread), 0.0)
    check = replace(check, relative=judgement.relative, spread=spread, excess=float(excess.max(initial=0)))
    check = _describe_wrong(check, "value", by_element(~(errors <= allowed)), actual, expected, by_element(errors))
    if judgement.fault and not check.kind:
        return replace(check, kind="value", message=judgement.fault, excess=math.inf)
    return check


def _cosine(ours: Array, theirs: Array) -> float | None:
    cosine = float(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs)))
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
