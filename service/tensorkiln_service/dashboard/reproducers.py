"""A reduced model as a page shows it, and the bug report that holds it."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from tensorkiln.diagnostics.rendering import render_text
from tensorkiln.triage.results.measurements import Blame
from tensorkiln_service.schemas import Job
from tensorkiln_workers.refusals import BadBlobError
from tensorkiln_workers.store.blobs import BlobStore
from tensorkiln_workers.store.run_tables import Group, Run

_MAX_TEXT_BYTES = 16_000
_MAX_REPORTED_DIAGNOSTICS = 3


@dataclass(frozen=True)
class ReducedText:
    """A model that needs its weights to fail is long, and then only its start is here."""

    text: str
    is_whole: bool


def read_reduced(reduction: Job | None, blobs: BlobStore, project: str) -> ReducedText | None:
    for file in reduction.artifacts if reduction and reduction.reproducer else ():
        if file.name == "model.mlir":
            try:
                start = b"".join(blobs.read(project, file.sha256, range(_MAX_TEXT_BYTES), file.name))
            except BadBlobError:
                return None  # The rest of the page is still of use, and the file's link says what is wrong.
            return ReducedText(start.decode(errors="replace").rstrip(), file.size <= _MAX_TEXT_BYTES)
    return None


def blame_of(failed: Job | None, reduction: Job | None) -> Blame | None:
    """The whole model's comes first, since it names the user's own node."""
    sources = (failed and failed.validation, reduction and reduction.reproducer)
    return next((source.blame for source in sources if source and source.blame), None)


def bug_report(
    group: Group, address: str, failed: Job | None, reduction: Job | None, reduced: ReducedText | None, run: Run | None
) -> str:
    """Markdown. All that a user wrote is inside a fence, where it stays text."""
    facts = {"fingerprint": group.fingerprint, "failures": f"{group.count:,} since {group.first_seen:%Y-%m-%d}"}
    if run:
        facts["first bad run"] = " ".join(filter(None, (run.suite, run.branch, run.commit)))
    if blame := blame_of(failed, reduction):
        facts["blame"] = f"{blame.node.describe_node()}, in {blame.stage or 'an unknown pass'}: {blame.reason}"
    command = None
    if failed:
        facts["compiler"] = failed.build or ""
        facts["target"] = f"{failed.target.triple} {failed.target.cpu}" if failed.target else ""
        command = shlex.join(["tensorkiln", "compile", failed.name, "-o", "model.so", *failed.flags])
    if reduction and reduction.reproducer:
        command = reduction.reproducer.command
    what = render_text(failed.diagnostics[:_MAX_REPORTED_DIAGNOSTICS]) if failed else group.message
    parts = ["### What happens", _fenced(what)]
    if command:
        parts += ["### To reproduce", _fenced(command, "sh")]
    if reduced and reduced.is_whole:
        parts += ["The reduced model, as MLIR:", _fenced(reduced.text, "mlir")]
    details = "\n".join(f"{name}: {value}" for name, value in facts.items() if value)
    return "\n\n".join([*parts, "### Details", _fenced(details), f"Its files are at <{address}>."])


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
