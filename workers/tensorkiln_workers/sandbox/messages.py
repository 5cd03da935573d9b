"""The lines of JSON that a worker and its child exchange. Nothing is pickled: the child may have been taken over."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tensorkiln_workers.records import DumpRecord, Progress, Record, Result


class Limits(Record):
    seconds: float
    memory_bytes: int
    disk_bytes: int
    dump_bytes: int
    unpacked_bytes: int


class Order(Record):
    kind: str
    request: dict[str, Any]
    name: str
    folder: Path
    limits: Limits


class Message(Record):
    """`exhausted` names the resource that ran out."""

    body: Progress | DumpRecord | Result | None = None
    exhausted: str | None = None
