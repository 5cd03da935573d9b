"""A preloaded process that forks a child for each job.

multiprocessing's own would not do: it inherits the worker's environment, secrets included, and speaks pickle.

For each job the worker sends three descriptors: a leash, the child's channel, and a file for its output. When the
leash is closed, or its worker dies, the child's process group is killed. The child's exit code goes back on the
leash. Nothing of a job passes through this process, so no child finds another's data in its memory.
"""

from __future__ import annotations

import gc
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tensorkiln import own_process
from tensorkiln_workers.kinds import KINDS
from tensorkiln_workers.sandbox.child import run_child
from tensorkiln_workers.sandbox.confinement import missing_protections

# Beside a process of the usual priority, a job gets a tenth of a core.
_NICENESS = 10
_AUTOGROUP_TRIES, _AUTOGROUP_PAUSE_SECONDS = 50, 0.1


class ForkServer:
    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._leashes: dict[int, socket.socket] = {}
        self._deaths, self._death_notices = socket.socketpair()
        self._selector = selectors.PollSelector()

    def serve(self) -> None:
        self._death_notices.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._death_notices.fileno())
        for source in (self._requests, self._deaths):
            self._selector.register(source, selectors.EVENT_READ)
        self._requests.sendall(b"\0")
        try:
            while self._handle(self._selector.select()[0][0]):
                pass
        finally:
            for pid in self._leashes:
                _kill_group(pid)

    def _handle(self, ready: selectors.SelectorKey) -> bool:
        if ready.fileobj is self._requests:
            _, descriptors, _, _ = socket.recv_fds(self._requests, 1, 3)
            if not descriptors:
                return False
            self._fork(*descriptors)
        elif ready.fileobj is self._deaths:
            self._deaths.recv(4096)
            self._reap()
        else:
            self._selector.unregister(ready.fileobj)
            _kill_group(ready.data)
        return True

    def _fork(self, leash: int, channel: int, output: int) -> None:
        pid = os.fork()
        if pid == 0:
            _become_child(channel, output)
        # Both sides set the group, so that it exists whichever runs first.
        with suppress(OSError):
            os.setpgid(pid, pid)
        os.close(channel)
        os.close(output)
        self._leashes[pid] = socket.socket(fileno=leash)
        self._selector.register(self._leashes[pid], selectors.EVENT_READ, pid)

    def _reap(self) -> None:
        while self._leashes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            _kill_group(pid)
            with self._leashes.pop(pid) as leash, suppress(OSError):
                with suppress(KeyError):
                    self._selector.unregister(leash)
                leash.sendall(b"%d" % os.waitstatus_to_exitcode(status))


def _become_child(channel: int, output: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for source, destination in ((output, 1), (output, 2), (channel, 3)):
            os.dup2(source, destination, inheritable=destination < 3)
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        run_child(socket.socket(fileno=3))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _give_way() -> None:
    """Jobs fill every core, and the API and the heartbeats must not queue behind them.

    Linux may share the cores among sessions first, and ours is a new one, so that is made nice too: see sched(7).
    """
    niceness = os.nice(_NICENESS)
    with suppress(OSError):
        for _ in range(_AUTOGROUP_TRIES):
            # Without privileges, the whole machine may do this only ten times a second.
            with suppress(BlockingIOError):
                Path("/proc/self/autogroup").write_text(str(niceness))
                return
            time.sleep(_AUTOGROUP_PAUSE_SECONDS)


def main() -> None:
    own_process.claim()
    # A service manager signals every process at once, but it is for the worker to say when its jobs stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    missing_protections()  # For the libraries that it loads.
    for kind in KINDS.values():
        kind.preload()
    _give_way()
    # A collection in the child would otherwise touch, and so copy, every preloaded object.
    gc.freeze()
    with suppress(ConnectionError):
        ForkServer(socket.socket(fileno=int(sys.argv[1]))).serve()


if __name__ == "__main__":
    main()
