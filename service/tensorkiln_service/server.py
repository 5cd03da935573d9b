"""The `serve` process: the API, the sweep and, unless the deployment is distributed, the workers."""

from __future__ import annotations

import gc
import resource
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from types import FrameType

import uvicorn
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts

from tensorkiln_service.access import Doorkeeper, is_loopback
from tensorkiln_service.app import create_app
from tensorkiln_service.dashboard.rendering import prepare_pages
from tensorkiln_service.rates import RateLimit
from tensorkiln_service.stalls import ImpatientConnection, drop_stalled_readers
from tensorkiln_service.watching import Watcher
from tensorkiln_service.webhooks import POLL_SECONDS, deliver_webhooks
from tensorkiln_workers.deployment import Deployment, open_deployment
from tensorkiln_workers.dispatch.pool import working_in_threads
from tensorkiln_workers.dispatch.tickets import LocalTickets
from tensorkiln_workers.hosts import default_host
from tensorkiln_workers.jobs.sweep import sweeping
from tensorkiln_workers.refusals import BadRequestError
from tensorkiln_workers.repeating import repeating
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.tokens import tokens_are_required
from tensorkiln_workers.worker import open_worker

# Each waiter takes a descriptor, and most systems start a process with room for 1,024.
_DESCRIPTORS = 10_240
# A request waits for the interpreter dozens of times, and by default a busy thread keeps it for 5 ms each time.
_SWITCH_SECONDS = 0.001


class _Server(uvicorn.Server):
    """`on_exit` is not for the signal's handler, which may interrupt the holder of any lock."""

    def __init__(self, config: uvicorn.Config, on_exit: list[Callable[[], None]]) -> None:
        super().__init__(config)
        self._on_exit = on_exit
        self.hurry: Callable[[], None] = lambda: None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """At a second Ctrl-C uvicorn would cancel the open requests, and jobs would still run to their end."""
        if self.should_exit and sig == signal.SIGINT:
            self.hurry()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for action in self._on_exit:
            action()
        await super().shutdown(sockets)


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Tells `announce` its URL, and returns when it has drained, after SIGTERM or SIGINT."""
    default_host(settings)  # A wrong setting should stop the start, not each job.
    _allow_descriptors()
    sys.setswitchinterval(_SWITCH_SECONDS)
    closing = threading.Event()
    on_exit = [closing.set]
    with ExitStack() as stack:
        deployment = stack.enter_context(open_deployment(settings))
        listener = stack.enter_context(_listen(deployment))

        @asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
            host = f"[{settings.host}]" if listener.family == socket.AF_INET6 else settings.host
            announce(f"http://{host}:{listener.getsockname()[1]}")
            doorkeeper = Doorkeeper(deployment.database, is_exposed=not is_loopback(settings.host))
            state = {"deployment": deployment, "doorkeeper": doorkeeper, "rate_limit": RateLimit(settings)}
            async with Watcher(deployment, closing).running() as watcher:
                yield state | {"watcher": watcher}

        app = create_app(lifespan)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            http=ImpatientConnection,
            ws="none",
            timeout_graceful_shutdown=int(settings.drain_seconds) + 1,
        )
        server = _Server(config, on_exit)
        # uvicorn hears these only while it serves. Jobs run before that, and after.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, server.handle_exit)
        if isinstance(deployment.tickets, LocalTickets):
            worker = stack.enter_context(open_worker(deployment))
            stack.enter_context(working_in_threads(worker, deployment.tickets, settings.concurrency))
            on_exit.append(worker.drain)
            server.hurry = worker.hurry
        stack.enter_context(sweeping(deployment))
        stack.enter_context(repeating("webhooks", partial(deliver_webhooks, deployment), POLL_SECONDS))
        # What is loaded by now lives to the end, and looking through it for garbage would stall a request.
        gc.freeze()
        threading.Thread(target=_prepare, args=[app], name="preparing", daemon=True).start()
        server.run([listener])


def _prepare(app: FastAPI) -> None:
    """FastAPI builds each router's routes when a request first passes them, and holds up all others meanwhile."""
    list(iter_route_contexts(app.routes))
    prepare_pages()


def _allow_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _listen(deployment: Deployment) -> socket.socket:
    host, port = deployment.settings.host, deployment.settings.port
    if not is_loopback(host) and not tokens_are_required(deployment.database):
        raise BadRequestError(
            f"without a token the service listens only on loopback, not on {host}; "
            "make one with: tensorkiln token create PROJECT"
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadRequestError(f"cannot listen on port {port} of {host}: {error.strerror}") from error
    # Connections inherit this. asyncio sets it only on sockets of its own, and without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    drop_stalled_readers(listener, deployment.settings.max_stall_seconds)
    return listener
