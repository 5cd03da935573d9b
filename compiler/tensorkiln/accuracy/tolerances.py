"""How close is close enough: what users may state, and which statement counts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tensorkiln.flags import Flags
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import BF16, F16, F32, F64, DType

# With this many weights a model sums long rows, and the order of summing shows in its small outputs.
_WHOLE_MODEL_WEIGHTS = 4096
_THRESHOLDS = {dtype: f"{dtype}_threshold" for dtype in (F16, BF16, F32, F64)}


class Tolerance(BaseModel):
    """An element may be off by `atol + rtol * |expected| + of_largest * max|expected|`. Integers are exact.

    With `cosine`, floats and 8-bit integers that miss this still pass if the whole outputs are that similar.
    `by_spread` replaces all four with the measure of `limits.py`. A type's threshold is all that an element of that
    type may be off by, whatever else is stated.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rtol: float = Field(default=1e-3, ge=0)
    atol: float = Field(default=1e-5, ge=0)
    of_largest: float = Field(default=0, ge=0)
    cosine: float | None = Field(default=None, gt=0, le=1)
    by_spread: bool = False
    f16_threshold: float | None = Field(default=None, ge=0)
    bf16_threshold: float | None = Field(default=None, ge=0)
    f32_threshold: float | None = Field(default=None, ge=0)
    f64_threshold: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _check_one_measure(self) -> Self:
        others = self.model_dump(include={"rtol", "atol", "of_largest", "cosine"}, exclude_defaults=True)
        if self.by_spread and others:
            raise ValueError(f"by_spread leaves no use for {' and '.join(others)}")
        return self

    def threshold_for(self, dtype: DType) -> float | None:
        return getattr(self, _THRESHOLDS[dtype]) if dtype in _THRESHOLDS else None


def choose_tolerance(
    module: Operation,
    flags: Flags,
    stated: Tolerance | None,
    thresholds: Mapping[DType, float] | None = None,
    *,
    is_recorded: bool,
) -> Tolerance:
    """The flags count first, then what the case has `stated`, then a data set's `thresholds`.

    By default a small model is held closely to recorded outputs.
    """
    given = {"rtol": flags.validate_rtol, "atol": flags.validate_atol}
    if overrides := {name: value for name, value in given.items() if value is not None}:
        kept = stated.model_dump(include={"rtol", "atol", "of_largest", "cosine"}) if stated else {}
        return Tolerance.model_validate(kept | overrides)
    if stated is not None:
        return stated
    by_type = dict(thresholds or {})
    if flags.demote_f64_to_f32 and F64 in by_type:
        by_type.setdefault(F32, by_type[F64])
    limits = {_THRESHOLDS[dtype]: threshold for dtype, threshold in by_type.items()}
    return Tolerance.model_validate({"by_spread": not is_recorded or _is_whole_model(module), **limits})


def _is_whole_model(module: Operation) -> bool:
    constants = (operation.attributes.get("value") for operation in module.walk())
    shapes = (getattr(value.type, "shape", ()) for value in constants if isinstance(value, Elements))
    return sum(map(math.prod, shapes)) >= _WHOLE_MODEL_WEIGHTS
