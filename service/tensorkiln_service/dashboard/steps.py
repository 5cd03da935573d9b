"""The texts that a job went through, from its input to its assembly, and what each holds of a source node."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

from tensorkiln_service.schemas import show_job
from tensorkiln_workers.store.blobs import BlobStore
from tensorkiln_workers.store.tables import FileRole, Job
from tensorkiln_workers.views import Origin

MAX_TEXT_BYTES = 64 * 10**6
_INPUT_LANGUAGES = {".mlir": "mlir", **dict.fromkeys((".onnxtxt", ".onnxtext", ".txtpb", ".pbtxt", ".json"), "text")}


@dataclass(frozen=True)
class Step:
    """`key` names it in an address, and is the same in another job. `spans` are as `views.Span` has them."""

    key: str
    title: str
    language: str
    url: str
    sha256: str
    size: int
    split: int | None = None
    is_changed: bool = True
    spans: Sequence[Any] = ()


class Steps:
    def __init__(self, job: Job, blobs: BlobStore) -> None:
        self.job, self._blobs = job, blobs
        stored = [self._read(file.sha256) for file in job.files_in(FileRole.INDEX) if file.size <= MAX_TEXT_BYTES]
        # A `views.DumpIndex`, left as JSON: checking a large model's takes longer than the rest of the page.
        index = json.loads(stored[0]) if stored else {"origins": [], "dumps": {}}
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
        text = self._read(step.sha256).decode("utf-8-sig", errors="replace")
        return text.replace("\r\n", "\n").rstrip("\n").split("\n")

    def traced(self, step: Step, node: str) -> Iterator[range]:
        """The lines that stem from a node, each once and in order."""
        wanted, reached = {at for at, origin in enumerate(self.origins) if origin.name == node}, 0
        for first, last, _ in sorted(span for span in step.spans if wanted and not wanted.isdisjoint(span[2])):
            yield range(max(first, reached + 1), last + 1)
            reached = max(reached, last)

    def sources(self, step: Step, numbers: Sequence[int]) -> dict[int, Origin]:
        """For these lines, which are in order, the first origin of the narrowest span around each."""
        sources = {}
        for first, last, origins in sorted(step.spans, key=lambda span: span[0] - span[1]):
            for number in numbers[bisect_left(numbers, first) : bisect_right(numbers, last)]:
                sources[number] = self.origins[origins[0]]
        return sources

    def _read(self, sha256: str) -> bytes:
        return b"".join(self._blobs.read(self.job.project, sha256))

    def _list(self, indexed: dict[str, Any]) -> Iterator[Step]:
        shown = show_job(self.job)
        model = shown.inputs[0]
        if language := _INPUT_LANGUAGES.get(PurePosixPath(model.name).suffix.lower()):
            spans = [(origin.line, origin.line, [at]) for at, origin in enumerate(self.origins) if origin.line]
            yield Step("input", "input", language, model.url, model.sha256, model.size, spans=spans)
        for dump in shown.dumps:
            title = dump.pass_name if dump.when == "after" else f"before {dump.pass_name}"
            key = title.replace(" ", "-") + (f".{dump.split}" if dump.split else "")
            step = Step(key, title, dump.language, dump.url, dump.sha256, dump.size, dump.split)
            known = indexed.get(dump.name)
            yield replace(step, is_changed=known["is_changed"], spans=known["spans"]) if known else step
