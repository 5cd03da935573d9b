"""The texts that a job went through, from its input to its assembly, each under the name of the pass that left it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from tensorkiln_service import schemas
from tensorkiln_service.dashboard.lines import Lines
from tensorkiln_workers.diffs import shared_blocks
from tensorkiln_workers.store.blobs import BlobStore
from tensorkiln_workers.store.tables import FileRole, Job
from tensorkiln_workers.views import DUMP_INDEX, IndexedDump, Origin, digest_of_text

MAX_TEXT_BYTES = 64 * 10**6
_INPUT_LANGUAGES = {".mlir": "mlir", **dict.fromkeys((".onnxtxt", ".onnxtext", ".txtpb", ".pbtxt", ".json"), "text")}
_LEAVE_NO_TEXT = ("weights", "link")
_DUMP_EVERY_PASS = {"--print-ir-before-all", "--print-ir-after-all"}


class Place(NamedTuple):
    """A pass of one split."""

    name: str
    split: int | None = None

    @property
    def key(self) -> str:
        """For an address. It is the same in another job."""
        return self.name.replace(" ", "-") + (f".{self.split}" if self.split else "")


INPUT = Place("input")


@dataclass(frozen=True, eq=False)
class Step:
    """`dumped_before` is the next pass, where the text was asked for by that one's name."""

    place: Place
    language: str
    file: schemas.File | schemas.Dump
    indexed: IndexedDump
    dumped_before: str | None = None


@dataclass(frozen=True, eq=False)
class Stop:
    """An entry in the viewer's list: a text, and the one to hold it against. Next and Previous go to notable ones."""

    place: Place
    step: Step
    base: Step | None
    is_notable: bool
    verdict: str | None = None


class Steps:
    """`passes` are all that ran, in order, and empty if that is not known. `all` has those that left a dump."""

    def __init__(self, job: Job, blobs: BlobStore) -> None:
        self.job, self._blobs, self._project = schemas.show_job(job), blobs, job.project
        stored = [file for file in job.files_in(FileRole.INDEX) if file.name == DUMP_INDEX]
        is_readable = stored and stored[0].size <= MAX_TEXT_BYTES
        self.origins, indexed = _read_index(blobs, job.project, stored[0].sha256) if is_readable else ([], {})
        self._diffs = {(each.base, each.digest): each.shared for each in indexed.values() if each.base}
        self.passes = _passes_run(self.job)
        self.all: dict[Place, Step] = {}
        for step in self._list(indexed):
            self.all.setdefault(step.place, step)

    def stops(self) -> list[Stop]:
        """Each text against the one before. Our IR and the input have no line in common."""
        stops = []
        for earlier, step in pairwise([None, *self.all.values()]):
            assert step is not None
            is_alike = earlier and (earlier.language, earlier.place.split) == (step.language, step.place.split)
            base = earlier if earlier and is_alike and earlier.place != INPUT else None
            stops.append(Stop(step.place, step, base, base is None or not self.is_same(base, step)))
        return stops

    def passes_between(self, base: Step, step: Step) -> list[str]:
        """Those whose changes a diff of the two holds."""
        if base.place not in self.passes or step.place not in self.passes:
            return []
        first, last = self.passes.index(base.place), self.passes.index(step.place)
        return [place.name for place in self.passes[first + 1 : last + 1]]

    def is_same(self, one: Step, other: Step) -> bool:
        """Either may be another job's, here and below."""
        return one.file.sha256 == other.file.sha256 or self._digest(one) == self._digest(other)

    def lines(self, step: Step) -> Lines:
        return _read_lines(self._blobs, self._project, step.file.sha256)

    def shared(self, base: Step, step: Step) -> Sequence[int]:
        """The blocks of `shared_blocks`, which the job's child has worked out where that is slow."""
        known = self._diffs.get((base.indexed.digest or "", step.indexed.digest))
        if known is not None:
            return known
        return _shared_blocks(self._blobs, self._project, base.file.sha256, step.file.sha256)

    def _digest(self, step: Step) -> str:
        if step.indexed.digest or step.file.size > MAX_TEXT_BYTES:
            return step.indexed.digest or step.file.sha256
        return _digest_of_blob(self._blobs, self._project, step.file.sha256)

    def _list(self, indexed: Mapping[str, IndexedDump]) -> Iterator[Step]:
        model = self.job.inputs[0]
        if language := _INPUT_LANGUAGES.get(PurePosixPath(model.name).suffix.lower()):
            spans = [number for at, (*_, line) in enumerate(self.origins) if line for number in (line, line, at)]
            yield Step(INPUT, language, model, IndexedDump(spans=spans))
        earlier = {place: before for before, place in pairwise(self.passes)}
        for dump in self.job.dumps:
            place, known = Place(dump.pass_name, dump.split), indexed.get(dump.name, IndexedDump())
            if dump.when == "after":
                yield Step(place, dump.language, dump, known)
            elif left_by := Place("llvm", dump.split) if dump.language == "llvm" else earlier.get(place):
                yield Step(left_by, dump.language, dump, known, dump.pass_name)
            else:
                yield Step(Place(f"before {dump.pass_name}", dump.split), dump.language, dump, known)


def _passes_run(job: schemas.Job) -> list[Place]:
    """A job whose process was killed has no timings, but its dumps may name every pass."""
    places = [Place(timing.pass_name, timing.split) for timing in job.timings]
    if not places and _DUMP_EVERY_PASS.intersection(job.flags):
        places = [Place(name, dump.split) for dump in job.dumps for name in ("parse", dump.pass_name)]
    return [place for place in dict.fromkeys(places) if place.name not in _LEAVE_NO_TEXT]


def _read_lines(blobs: BlobStore, project: str, sha256: str) -> Lines:
    return Lines(b"".join(blobs.read(project, sha256)))


# Stepping through the passes, and scrolling through one, ask for each of these again and again.
@lru_cache(maxsize=2)
def _read_index(blobs: BlobStore, project: str, sha256: str) -> tuple[list[Origin], dict[str, IndexedDump]]:
    index = json.loads(b"".join(blobs.read(project, sha256)))
    dumps, spans = {}, ()
    for name, each in index["dumps"].items():
        spans = each.get("spans", spans)
        dumps[name] = IndexedDump(each.get("digest"), spans, each.get("base"), each.get("shared", ()))
    return [Origin(*origin) for origin in index["origins"]], dumps


@lru_cache(maxsize=1000)
def _digest_of_blob(blobs: BlobStore, project: str, sha256: str) -> str:
    return digest_of_text("\n".join(_read_lines(blobs, project, sha256)))


@lru_cache(maxsize=4)
def _shared_blocks(blobs: BlobStore, project: str, old: str, new: str) -> Sequence[int]:
    return shared_blocks(*(list(_read_lines(blobs, project, each)) for each in (old, new)))
