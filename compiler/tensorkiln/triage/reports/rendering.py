"""The files that a test writes, which are the same whether it ran here or on a service."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from enum import StrEnum

from pydantic import BaseModel, Field

from tensorkiln.triage.reports.junit import render_junit
from tensorkiln.triage.reports.markdown import render_markdown
from tensorkiln.triage.reports.sarif import render_results_sarif
from tensorkiln.triage.results.verdicts import CaseResult


class ReportFormat(StrEnum):
    JSON = "json"
    JUNIT = "junit"
    SARIF = "sarif"
    MARKDOWN = "markdown"


class Results(BaseModel):
    items: list[CaseResult] = Field(description="What fails the run comes first, with new failures on top.")
    removed: list[str] = Field(default=[], description="The baseline's cases that the run lacks.")


def render_report(
    format: ReportFormat, results: Results, verdict: str, about: Mapping[str, str], place: Callable[[str], str] = str
) -> bytes:
    """`about` describes the run, such as by its `suite` and `commit`. `place` gives a case's path from its name."""
    match format:
        case ReportFormat.JSON:
            return _encoded(json.dumps(results.model_dump(mode="python"), ensure_ascii=False))
        case ReportFormat.JUNIT:
            return render_junit(results.items, about.get("suite", "tensorkiln"))
        case ReportFormat.SARIF:
            return _encoded(json.dumps(render_results_sarif(results.items, place), ensure_ascii=False))
        case ReportFormat.MARKDOWN:
            return _encoded(render_markdown(results.items, f"Tensorkiln: {verdict}", about.items(), results.removed))


def _encoded(text: str) -> bytes:
    """Names in a model may hold lone surrogates, which pydantic too refuses to encode."""
    return text.encode(errors="replace")
