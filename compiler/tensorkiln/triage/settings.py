"""The TOML files that describe cases: a case's own `case.toml`, and a suite's list of expected failures."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.flag_parsing import ParsedFlags, UsageError, parse_flags
from tensorkiln.triage.comparison import Tolerance

CASE_SETTINGS = "case.toml"


class SettingsError(UsageError):
    """A TOML file is wrong."""

    @property
    def diagnostic(self) -> Diagnostic:
        return Diagnostic("bad-case-settings", str(self), Location(CASE_SETTINGS), "parse")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


Table = TypeVar("Table", bound=_Table)


class ExpectedFailure(_Table):
    """`fingerprint` may stop short at a colon, and then covers every failure that begins so."""

    fingerprint: str
    reason: str = Field(min_length=1)

    @field_validator("fingerprint")
    @classmethod
    def _starts_with_an_outcome(cls, fingerprint: str) -> str:
        outcomes = [outcome.value for outcome in Outcome if outcome is not Outcome.OK]
        if fingerprint.partition(":")[0] not in outcomes:
            raise ValueError(f"it should start with one of {', '.join(outcomes)}")
        return fingerprint

    def covers(self, fingerprint: str) -> bool:
        return f"{fingerprint}:".startswith(f"{self.fingerprint}:")


class ListedFailure(ExpectedFailure):
    """`cases` are names or shell patterns, of a case's whole path in its suite or of the end of it."""

    cases: list[str] = Field(min_length=1)

    def names(self, case: str) -> bool:
        return any(fnmatchcase(f"/{case}", f"*/{pattern}") or case == pattern for pattern in self.cases)


class CaseSettings(_Table):
    model: Literal["model.onnx", "model.mlir"] | None = None
    flags: str | list[str] = []
    input_shapes: dict[str, str | list[int | str]] = {}
    comparison: Tolerance | None = None
    expected_failure: ExpectedFailure | None = None
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    def parse_flags(self) -> ParsedFlags:
        parsed = parse_flags(self.flags)
        shapes = {name: "x".join(map(str, s)) if isinstance(s, list) else s for name, s in self.input_shapes.items()}
        fixed = parse_flags([f"--input-shape={name}:{shape}" for name, shape in shapes.items()])
        return ParsedFlags(parsed.flags.overridden_by(fixed.flags), parsed.warnings)


class _FailureList(_Table):
    expected_failure: list[ListedFailure] = []


def read_case_settings(folder: Path) -> CaseSettings:
    path = folder / CASE_SETTINGS
    settings = _read_table(path, CaseSettings) if path.is_file() else CaseSettings()
    try:
        settings.parse_flags()
    except UsageError as error:
        raise SettingsError(f"{path.name}: {error}") from None
    return settings


def read_expected_failures(path: Path) -> list[ListedFailure]:
    return _read_table(path, _FailureList).expected_failure


def find_expected_failure(listed: Sequence[ListedFailure], case: str) -> ExpectedFailure | None:
    return next((entry for entry in listed if entry.names(case)), None)


def _read_table(path: Path, table: type[Table]) -> Table:
    try:
        return table.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path.name} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path.name}: {error}") from None
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        reason = "there is no such key" if problem["type"] == "extra_forbidden" else problem["msg"]
        key = ".".join(map(str, problem["loc"]))
        raise SettingsError(f"{path.name}: {key}: {reason.removeprefix('Value error, ')}") from None
