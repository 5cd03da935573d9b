"""What running a case showed, in the form that is stored and sent. The API imports this, so it needs no NumPy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tensorkiln.diagnostics import Diagnostic, Location, Outcome, Severity
from tensorkiln.triage.profiling.latency import Latency, format_seconds
from tensorkiln.triage.results.fingerprints import fingerprint
from tensorkiln.triage.results.precision_reports import PrecisionReport, percent

Status = Literal["matched", "mismatch", "inconclusive", "not-run"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Blame:
    """`stage` is `lower` for an operator's definition, `generate` for a kernel, another pass, or None if unknown."""

    node: Location
    stage: str | None
    reason: str
    is_certain: bool


class OutputError(_Record):
    """How far one output is from what is right. A figure that is not finite is None."""

    name: str
    kind: str | None = Field(description="Null for a match, or `type`, `shape`, `nan` or `value`.")
    message: str
    error: float | None = Field(description="The largest difference.")
    largest: float | None = Field(description="The largest expected magnitude.")
    cosine: float | None
    relative: float | None = Field(
        default=None, description="The whole error as a share of the values' spread, under the default measure."
    )
    relative_l2: float | None = Field(default=None, description="Over all the data, where there is a `budget`.")
    budget: float | None = Field(default=None, description="The relative L2 error that narrow formats may cause.")

    def describe(self) -> str:
        if self.relative_l2 is not None and self.budget is not None:
            return f"relative L2 error {percent(self.relative_l2)}, against a budget of {percent(self.budget)}"
        if self.kind not in (None, "value") or self.error is None or self.largest is None:
            return self.message
        cosine = f", cosine {self.cosine:.6f}" if self.cosine is not None else ""
        overall = cosine if self.relative is None else f", overall {self.relative:.3g} of their spread"
        return f"largest error {self.error:.3g} in values up to {self.largest:.3g}{overall}"


class ValidationSummary(_Record):
    """`against` names the test data or the oracle."""

    status: Status
    against: str
    outputs: tuple[OutputError, ...]
    latency: Latency | None
    blame: Blame | None

    @property
    def is_undecided(self) -> bool:
        return self.status in ("inconclusive", "not-run")

    def describe(self) -> list[str]:
        """Lines for a person: the verdict, each output's error, and the latency."""
        lines = [f"validation: {self.status}" + (f" against {self.against}" if self.against else "")]
        lines += [f"  {output.name}: {output.describe()}" for output in self.outputs]
        if self.latency:
            lines.append(f"  latency: {format_seconds(self.latency.median)}, the median of {self.latency.runs:,} runs")
        return lines


class Measurement(_Record):
    """Of a case, or of one `split` of a `.mlir` test that has several."""

    split: int | None = Field(default=None, ge=1, lt=2**31)
    outcome: Outcome
    diagnostics: tuple[Diagnostic, ...] = ()
    seconds: float = Field(default=0, ge=0, lt=1e9)
    compile_seconds: float | None = Field(default=None, ge=0, lt=1e9)
    library_bytes: int | None = Field(default=None, ge=0, lt=2**53)
    validation: ValidationSummary | None = None
    precision: PrecisionReport | None = None
    compile_only: bool = Field(default=False, description="It compiled, and had nothing to be checked against.")
    unchecked_allowed: bool = Field(default=False, description="It is unchecked, under `--allow-unchecked`.")

    @property
    def is_unchecked(self) -> bool:
        """It has data or asks for validation, and nothing showed it right or wrong."""
        is_undecided = self.validation is not None and self.validation.is_undecided
        return self.outcome is Outcome.UNCHECKED or (self.outcome is Outcome.OK and is_undecided)

    @property
    def was_checked(self) -> bool:
        """Its outputs were held against what is right."""
        return self.validation is not None and not self.validation.is_undecided

    @property
    def fingerprint(self) -> str | None:
        return fingerprint(self.outcome, self.diagnostics)

    @property
    def latency(self) -> Latency | None:
        return self.validation.latency if self.validation else None

    def name_in(self, case: str) -> str:
        return f"{case}#{self.split}" if self.split else case

    def most_telling(self, count: int | None = None) -> list[Diagnostic]:
        return most_telling_first(self.outcome, self.diagnostics)[:count]


def most_telling_first(outcome: Outcome, diagnostics: tuple[Diagnostic, ...]) -> list[Diagnostic]:
    """Errors come before warnings, and a crash, which is reported last, before all."""
    in_order = diagnostics[::-1] if outcome is Outcome.CRASH else diagnostics
    return sorted(in_order, key=lambda found: found.severity is not Severity.ERROR)
