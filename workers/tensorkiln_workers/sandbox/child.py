"""The life of a job's process, from the fork to its result."""

from __future__ import annotations

import errno
import faulthandler
import json
import math
import os
import resource
import socket
import tempfile
import traceback

from tensorkiln.diagnostics import Outcome
from tensorkiln_workers.kinds import KINDS
from tensorkiln_workers.kinds.kind import JobFolder, Workspace
from tensorkiln_workers.records import Result
from tensorkiln_workers.sandbox.confinement import confine
from tensorkiln_workers.sandbox.messages import Limits, Message, Order

_EXHAUSTED = {errno.ENOMEM: "memory", errno.EFBIG: "disk", errno.ENOSPC: "space", errno.EDQUOT: "space"}


def run_child(channel: socket.socket) -> None:
    order = Order.model_validate_json(channel.makefile("rb").readline())
    folder = JobFolder(order.folder)
    _enter(folder, order.limits)

    def send(message: Message) -> None:
        # Names in a model may hold lone surrogates, which pydantic refuses to encode.
        channel.sendall(json.dumps(message.model_dump(), ensure_ascii=False).encode(errors="replace") + b"\n")

    kind = KINDS[order.kind]
    try:
        workspace = Workspace(folder, order.name, lambda news: send(Message(body=news)))
        last = Message(body=kind.run(kind.request_type.model_validate(order.request), workspace))
    except MemoryError:
        last = Message(exhausted="memory")
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _EXHAUSTED:
            last = Message(exhausted=_EXHAUSTED[error.errno])
        else:
            traceback.print_exc()
            text = f"internal error: {type(error).__name__}: {error}"
            last = Message(body=Result.failure(Outcome.CRASH, "internal-error", text, order.name))
    send(last)


def _enter(folder: JobFolder, limits: Limits) -> None:
    os.chdir(folder.temporary)
    tempfile.tempdir = os.environ["TMPDIR"] = os.environ["HOME"] = str(folder.temporary)
    os.environ["TENSORKILN_MAX_UNPACKED_BYTES"] = str(limits.unpacked_bytes)
    faulthandler.enable(all_threads=False)
    for limit, value in (
        # Not the address space, because weights that are mapped from their file cost no memory.
        (resource.RLIMIT_DATA, limits.memory_bytes),
        (resource.RLIMIT_FSIZE, limits.disk_bytes),
        # The worker keeps the time. This ends a child that has lost its worker.
        (resource.RLIMIT_CPU, math.ceil(limits.seconds + 1) * (os.cpu_count() or 1)),
        (resource.RLIMIT_CORE, 0),
    ):
        _, ceiling = resource.getrlimit(limit)
        lowered = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(limit, (lowered, lowered))
    confine(readable=[folder.inputs], writable=[folder.outputs, folder.temporary])
