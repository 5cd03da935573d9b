"""The texts that a job went through, from its input to its assembly, and what each holds of a source node."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

from tensorkiln_service.dashboard.diffs import shared_lines
from tensorkiln_service.schemas import show_job
from tensorkiln_workers.store.blobs import BlobStore
from tensorkiln_workers.store.tables import FileRole, Job
from tensorkiln_workers.views import IndexedDump, Origin

MAX_TEXT_BYTES = 64 * 10**6
_INPUT_LANGUAGES = {".mlir": "mlir", **dict.fromkeys((".onnxtxt", ".onnxtext", ".txtpb", ".pbtxt", ".json"), "text")}


@dataclass(frozen=True, eq=False)
class Step:
    """`key` names it in an address, and is the same in another job."""

    key: str
    title: str
    language: str
    url: str
    sha256: str
    size: int
    indexed: IndexedDump
    split: int | None = None

    @property
    def is_changed(self) -> bool:
        return self.indexed.is_changed


class Steps:
    def __init__(self, job: Job, blobs: BlobStore) -> None:
        self.job, self._blobs = job, blobs
        stored = [file.sha256 for file in job.files_in(FileRole.INDEX) if file.size <= MAX_TEXT_BYTES]
        index = json.loads(b"".join(blobs.read(job.project, stored[0]))) if stored else {"origins": [], "dumps": {}}
        self.origins = [Origin(*origin) for origin in index["origins"]]
        self.all = list(self._list(index["dumps"]))

    def find(self, key: str) -> Step | None:
        return next((step for step in self.all if step.key == key), None)

    def before(self, step: Step) -> Step | None:
        """The step to compare this one with. Our IR and the input have no line in common."""
        earlier = self.all[: self.all.index(step)][-1:]
        alike = (other for other in earlier if (other.language, other.split) == (step.language, step.split))
        return next((other for other in alike if other.key != "input"), None)

    def runs(self) -> list[list[Step]]:
        """Each changed step alone, and the unchanged ones between them together."""
        grouped = groupby(self.all, lambda step: step.is_changed and step.key)
        return [list(run) for _, run in grouped]

    def lines(self, step: Step) -> list[str]:
        """The step may be another job's."""
        return _read_lines(self._blobs, self.job.project, step.sha256)

    def shared(self, base: Step, step: Step) -> Sequence[tuple[int, int]]:
        return _shared_lines(self._blobs, self.job.project, base.sha256, step.sha256)

    def traced(self, step: Step, node: str) -> Iterator[range]:
        """The lines that stem from a node, each once and in order."""
        wanted, reached = {at for at, origin in enumerate(self.origins) if origin.name == node}, 0
        for first, last, _ in sorted(span for span in step.indexed.each_span() if span[2] in wanted):
            yield range(max(first, reached + 1), last + 1)
            reached = max(reached, last)

    def sources(self, step: Step, numbers: Sequence[int]) -> dict[int, Origin]:
        """For these lines, which are in order, the first origin of the narrowest span around each."""
        sources: dict[int, Origin] = {}
        firsts = {(first, last): origin for first, last, origin in reversed(list(step.indexed.each_span()))}
        for first, last in sorted(firsts, key=lambda ends: ends[0] - ends[1]):
            covered = numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]
            sources |= dict.fromkeys(covered, self.origins[firsts[first, last]])
        return sources

    def _list(self, indexed: dict[str, Any]) -> Iterator[Step]:
        shown = show_job(self.job)
        model = shown.inputs[0]
        if language := _INPUT_LANGUAGES.get(PurePosixPath(model.name).suffix.lower()):
            spans = [number for at, (*_, line) in enumerate(self.origins) if line for number in (line, line, at)]
            yield Step("input", "input", language, model.url, model.sha256, model.size, IndexedDump(spans=spans))
        for dump in shown.dumps:
            title = dump.pass_name if dump.when == "after" else f"before {dump.pass_name}"
            key = title.replace(" ", "-") + (f".{dump.split}" if dump.split else "")
            known = IndexedDump(**indexed.get(dump.name, {}))
            yield Step(key, title, dump.language, dump.url, dump.sha256, dump.size, known, dump.split)


def _read_lines(blobs: BlobStore, project: str, sha256: str) -> list[str]:
    text = b"".join(blobs.read(project, sha256)).decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").rstrip("\n").split("\n")


@lru_cache(maxsize=4)
def _shared_lines(blobs: BlobStore, project: str, old: str, new: str) -> Sequence[tuple[int, int]]:
    """Scrolling through a diff asks for it again with each window."""
    return list(shared_lines(_read_lines(blobs, project, old), _read_lines(blobs, project, new)))
