"""How a case ended, and whether that was expected."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from tensorkiln.diagnostics import Diagnostic, Outcome, Severity
from tensorkiln.triage.fingerprints import fingerprint
from tensorkiln.triage.settings import (
    ExpectedFailure,
)
from tensorkiln.triage.validation import Validation


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    EXPECTED_FAILURE = "failed as expected"
    FAILED_DIFFERENTLY = "failed differently"
    UNEXPECTED_PASS = "passed unexpectedly"

    @property
    def is_good(self) -> bool:
        return self in (Verdict.PASSED, Verdict.EXPECTED_FAILURE)


@dataclass(frozen=True)
class CaseResult:
    """A `.mlir` test has one result for each split."""

    name: str
    outcome: Outcome
    diagnostics: tuple[Diagnostic, ...]
    seconds: float = 0.0
    library_bytes: int | None = None
    validation: Validation | None = None
    expected: ExpectedFailure | None = None

    @property
    def fingerprint(self) -> str | None:
        return fingerprint(self.outcome, self.diagnostics)

    @property
    def verdict(self) -> Verdict:
        if self.expected is None:
            return Verdict.FAILED if self.fingerprint else Verdict.PASSED
        if self.fingerprint is None:
            return Verdict.UNEXPECTED_PASS
        return Verdict.EXPECTED_FAILURE if self.expected.covers(self.fingerprint) else Verdict.FAILED_DIFFERENTLY

    @property
    def summary(self) -> str:
        """One line on what went wrong."""
        if self.expected and self.outcome is Outcome.OK:
            return f"it passes now, so remove its expected failure ({self.expected.reason})"
        return "".join(found.message.partition("\n")[0] for found in self.most_telling(1))

    def most_telling(self, count: int) -> list[Diagnostic]:
        """Errors come before warnings, and a crash, which is reported last, before all."""
        in_order = self.diagnostics[::-1] if self.outcome is Outcome.CRASH else self.diagnostics
        return sorted(in_order, key=lambda found: found.severity is not Severity.ERROR)[:count]
