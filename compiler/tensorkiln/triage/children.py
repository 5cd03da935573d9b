"""Runs work in child processes, so that a signal or a hang ends only that work."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from tensorkiln.diagnostics import Diagnostic, Location, Note, Outcome
from tensorkiln.report import Observer

Item = TypeVar("Item")
Result = TypeVar("Result")

# A fork starts in milliseconds, with everything imported. Elsewhere than on Linux it is not safe.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_HEARTBEAT_SECONDS = 0.2
# A child whose parent was killed ends itself, this long after its time is up.
_ORPHAN_GRACE_SECONDS = 10

_to_parent: Connection | None = None


@dataclass(frozen=True)
class Stage:
    """What a child is doing. `position` counts from 0, towards `total`."""

    name: str
    position: int = 0
    total: int | None = None


@dataclass(frozen=True)
class Death:
    """How a child ended without a result."""

    outcome: Outcome
    code: str
    message: str
    stage: str
    trace: str | None = None

    def at(self, location: Location) -> Diagnostic:
        notes = (Note(self.trace),) if self.trace else ()
        advice = "this is a fault of the compiler; tensorkiln reduce makes a small case of it"
        help = advice if self.outcome is Outcome.CRASH else None
        return Diagnostic(self.code, self.message, location, self.stage, notes=notes, help=help)


def announce(stage: Stage) -> None:
    """Tells the parent what this child does now: for its progress, and for its account of a death."""
    if _to_parent is not None:
        _to_parent.send(("stage", stage))


class AnnouncingObserver(Observer):
    def pass_started(self, name: str, position: int, total: int) -> None:
        announce(Stage(name, position, total))


def call_in_child(
    function: Callable[[], Result], *, timeout: float | None = None, watch: Callable[[Stage], None] | None = None
) -> Result | Death:
    ((_, result),) = map_in_children(_call, [function], jobs=1, timeout=lambda _: timeout, watch=watch)
    return result


def map_in_children(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    jobs: int,
    timeout: Callable[[Item], float | None],
    watch: Callable[[Stage], None] | None = None,
) -> Iterator[tuple[Item, Result | Death]]:
    """Each item with its result, as it ends. `watch` hears the oldest child's stage several times a second."""
    waiting = list(items)[::-1]
    running: list[_Child[Item, Result]] = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                item = waiting.pop()
                running.append(_Child(function, item, timeout(item)))
            wait([child.connection for child in running], _HEARTBEAT_SECONDS)
            for child in list(running):
                if ending := child.poll():
                    running.remove(child)
                    child.close()
                    yield child.item, ending[0]
            if watch and running:
                watch(running[0].stage)
    finally:
        for child in running:
            child.close()


class _Child(Generic[Item, Result]):
    def __init__(self, function: Callable[[Item], Result], item: Item, timeout: float | None) -> None:
        self.item, self.stage = item, Stage("parse")
        self._timeout, self._start = timeout, time.monotonic()
        # The parent owns the child's temporary files, since a killed child cannot remove them.
        self._scratch = tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True)
        self.connection, theirs = _CONTEXT.Pipe(duplex=False)
        arguments = (partial(function, item), theirs, self._scratch.name, timeout)
        self._process = _CONTEXT.Process(target=_serve, args=arguments)
        self._process.start()
        theirs.close()

    def poll(self) -> tuple[Result | Death] | None:
        while self.connection.poll():
            try:
                kind, content = self.connection.recv()
            except (EOFError, OSError):
                return (self._explain_death(),)
            if kind == "result":
                return (content,)
            if kind == "exception":
                return (Death(Outcome.CRASH, "internal-error", content[0], self.stage.name, content[1]),)
            self.stage = content
        if self._timeout is not None and time.monotonic() - self._start > self._timeout:
            message = f"stopped in '{self.stage.name}' at the time limit of {self._timeout:g} s"
            return (Death(Outcome.LIMIT, "time-limit", message, self.stage.name),)
        return None

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._process.close()
        self.connection.close()
        self._scratch.cleanup()

    def _explain_death(self) -> Death:
        self._process.join()
        status, stage = self._process.exitcode, self.stage.name
        name = signal.Signals(-status).name if -status in set(signal.Signals) else None
        if name == "SIGKILL":
            return Death(Outcome.LIMIT, "memory-limit", f"killed in '{stage}', most likely for lack of memory", stage)
        how = f"was ended by {name}" if name else f"exited with status {status}"
        return Death(Outcome.CRASH, "process-died", f"the process {how} in '{stage}'", stage)


def _call(function: Callable[[], Result]) -> Result:
    return function()


def _serve(work: Callable[[], object], connection: Connection, scratch: str, timeout: float | None) -> None:
    global _to_parent
    _to_parent, tempfile.tempdir = connection, scratch
    # Ctrl-C reaches every process of the terminal. A child just ends, and the parent cleans up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if timeout is not None and sys.platform != "win32":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(min(int(timeout) + _ORPHAN_GRACE_SECONDS, 2**31 - 1))
    try:
        message: tuple[str, object] = ("result", work())
    except Exception as error:
        message = ("exception", (f"{type(error).__name__}: {error}", traceback.format_exc(limit=-6)))
    # The parent kills a child as soon as it has answered.
    sys.stdout.flush()
    sys.stderr.flush()
    connection.send(message)
