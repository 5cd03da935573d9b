"""What a library says of its precision, in the form that is stored, sent and shown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

_LAYERS_SHOWN, _OUTPUTS_SHOWN = 3, 8


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share < 1 else f"{share:,.0%}"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class LayerPrecision(_Record):
    node: str
    operator: str | None = None
    count: int = Field(default=1, description="The equal layers that it stands for.")
    format: str = Field(description="`f32`, `bf16`, `int8` or `int4`.")
    work_share: float = Field(description="Of the multiplications of all products.")
    error_share: float | None = Field(default=None, description="Of the squared error. `--max-error` measures it.")


class MeasuredError(_Record):
    name: str
    error: float | None = Field(description="Relative L2, against f32. Null if it is not finite.")

    def describe(self) -> str:
        return "not finite" if self.error is None else percent(self.error)


class PrecisionReport(_Record):
    """Errors are measured only with calibration data."""

    narrowest: str
    max_error: float | None = None
    layers: tuple[LayerPrecision, ...] = ()
    outputs: tuple[MeasuredError, ...] = ()
    tuned_on: int = Field(default=0, description="The samples that chose the ranges and the formats.")
    checked_on: int = Field(default=0, description="The samples that were set aside to measure the errors.")

    @staticmethod
    def of(facts: Mapping[str, Any] | None) -> PrecisionReport | None:
        return PrecisionReport.model_validate(facts) if facts else None

    @property
    def work_by_format(self) -> dict[str, float]:
        """The largest share first."""
        shares: dict[str, float] = defaultdict(float)
        for layer in self.layers:
            shares[layer.format] += layer.work_share
        return dict(sorted(shares.items(), key=lambda entry: -entry[1]))

    @property
    def method(self) -> str:
        if self.checked_on:
            return f"on {_samples(self.checked_on)} set aside, after tuning on {self.tuned_on:,}"
        return f"on the {_samples(self.tuned_on)} that it was tuned on, too few to set any aside"

    def describe(self) -> list[str]:
        """A few lines for a person."""
        formats = ", ".join(f"{percent(share)} in {format}" for format, share in self.work_by_format.items())
        lines = [f"precision: of the products' work, {formats}" if formats else "precision: the model has no products"]
        if not self.outputs:
            return [*lines, "  its error was not measured: give --calibration-data"]
        budget = "" if self.max_error is None else f", within the budget of {percent(self.max_error)}"
        worst = sorted(self.outputs, key=lambda output: (output.error is not None, -(output.error or 0)))
        lines.append(f"  error against f32, {self.method}:")
        lines += [f"    {output.name}: {output.describe()}{budget}" for output in worst[:_OUTPUTS_SHOWN]]
        if worst[_OUTPUTS_SHOWN:]:
            lines.append(f"    and no more in the other {len(worst) - _OUTPUTS_SHOWN:,}")
        erring = sorted(((x.error_share, x) for x in self.layers if x.error_share), key=lambda entry: -entry[0])
        lines += ["  largest shares of the error:"] if erring else []
        return lines + [f"    {x.node} ({x.format}): {percent(share)}" for share, x in erring[:_LAYERS_SHOWN]]


def _samples(count: int) -> str:
    return f"{count:,} sample{'' if count == 1 else 's'}"
