"""How a case ended, whether that was expected, and how it differs from a baseline."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pydantic import Field, computed_field

from tensorkiln.diagnostics import Outcome
from tensorkiln.triage.profiling.latency import Latency
from tensorkiln.triage.results.expectations import ExpectedFailure
from tensorkiln.triage.results.measurements import Measurement


class Verdict(StrEnum):
    PASSED = "passed"
    COMPILED = "compiled-only"
    FAILED = "failed"
    UNCHECKED = "unchecked"
    ALLOWED_UNCHECKED = "unchecked-as-allowed"
    EXPECTED_FAILURE = "failed-as-expected"
    FAILED_DIFFERENTLY = "failed-differently"
    UNEXPECTED_PASS = "passed-unexpectedly"

    @property
    def is_good(self) -> bool:
        return self in (Verdict.PASSED, Verdict.COMPILED, Verdict.ALLOWED_UNCHECKED, Verdict.EXPECTED_FAILURE)


class Change(StrEnum):
    """Since the baseline, in the order in which a reader wants them."""

    NEW_FAILURE = "new-failure"
    FAILING_DIFFERENTLY = "failing-differently"
    STILL_FAILING = "still-failing"
    NO_LONGER_CHECKED = "no-longer-checked"
    FIXED = "fixed"
    ADDED = "added"
    UNCHANGED = "unchanged"


class Mark(StrEnum):
    """What else the comparison with earlier runs found. None of these changes a verdict."""

    FLAKY = "flaky"
    LARGER = "larger"
    SLOWER = "slower"


@dataclass(frozen=True)
class Before:
    """The baseline's result."""

    fingerprint: str | None
    library_bytes: int | None
    latency: Latency | None


class CaseResult(Measurement):
    name: str
    variant: str = Field(default="", description="The entry of the matrix.")
    expected: ExpectedFailure | None = None
    build: str | None = Field(default=None, description="The compiler that made the result.")
    cached: bool = False
    change: Change | None = Field(default=None, description="Null without a baseline, and until the run is done.")
    marks: tuple[Mark, ...] = ()
    before: Before | None = Field(default=None, description="Given where there is a change or a mark.")
    job: str | None = None
    group: str | None = None

    @staticmethod
    def of(measurement: Measurement, name: str, **more: Any) -> CaseResult:
        return CaseResult(**dict(measurement), name=name, **more)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fingerprint(self) -> str | None:
        return super().fingerprint

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Verdict:
        if self.is_unchecked:
            is_listed = self.expected is not None and self.expected.covers(self.fingerprint or Outcome.UNCHECKED)
            return Verdict.ALLOWED_UNCHECKED if self.unchecked_allowed or is_listed else Verdict.UNCHECKED
        if self.expected is None:
            return Verdict.FAILED if self.fingerprint else Verdict.COMPILED if self.compile_only else Verdict.PASSED
        if self.fingerprint is None:
            return Verdict.UNEXPECTED_PASS
        return Verdict.EXPECTED_FAILURE if self.expected.covers(self.fingerprint) else Verdict.FAILED_DIFFERENTLY

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """One line on what went wrong."""
        if self.is_unchecked:
            reasons = [found.message for found in self.diagnostics if found.stage == "validate"]
            return reasons[0].partition("\n")[0] if reasons else "its outputs were not checked"
        if self.outcome is Outcome.OK:
            return f"it passes now, so remove its expected failure ({self.expected.reason})" if self.expected else ""
        return "".join(found.message.partition("\n")[0] for found in self.most_telling(1))

    @property
    def case(self) -> str:
        return case_of(self.name, self.split)

    @property
    def title(self) -> str:
        return title_of(self.name, self.variant)


def case_of(name: str, split: int | None) -> str:
    return name.removesuffix(f"#{split}") if split else name


def title_of(name: str, variant: str) -> str:
    return f"{name} [{variant}]" if variant else name


def in_words(term: str) -> str:
    return term.replace("-", " ")
