"""A job's updates as server-sent events."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from functools import lru_cache
from typing import Any

from fastapi.sse import EventSourceResponse, format_sse_event
from starlette import types as asgi

from tensorkiln_service.schemas import show_job
from tensorkiln_service.watching import Update, Watcher
from tensorkiln_workers.refusals import RefusalError
from tensorkiln_workers.store.tables import Job

EVENT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "Server-sent events, until the job ends.", "content": {"text/event-stream": {}}}
}
# A proxy ends a connection that is silent for long, by default after a minute.
_PING_SECONDS = 15


class StreamsInTurn:
    """Streams open in crowds, as after a restart. They queue among themselves, so that other requests pass them."""

    def __init__(self, app: asgi.ASGIApp) -> None:
        self._app = app
        self._turns = asyncio.Lock()

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET" or not scope["path"].endswith("/events"):
            return await self._app(scope, receive, send)
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(self._turns)

            async def send_out_of_turn(message: asgi.Message) -> None:
                await turn.aclose()
                await send(message)

            return await self._app(scope, receive, send_out_of_turn)


def stream_events(watcher: Watcher, job: Job) -> EventSourceResponse:
    """Events that are due together go in one write, where FastAPI's own streams take several tasks for each."""
    return EventSourceResponse(_events(watcher, job), headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})


async def _events(watcher: Watcher, job: Job) -> AsyncIterator[bytes]:
    try:
        async with aclosing(watcher.follow(job, _PING_SECONDS)) as following:
            async for updates in following:
                yield b"".join(map(_event, updates)) or format_sse_event(comment="ping")
    except RefusalError as error:
        yield format_sse_event(comment=str(error))


def _event(update: Update) -> bytes:
    if isinstance(update, Job):
        return _job_event(update)
    return format_sse_event(event="progress", data_str=json.dumps(update))


# All who follow a job are given the same object, one after another.
@lru_cache(maxsize=4)
def _job_event(job: Job) -> bytes:
    return format_sse_event(event="job", data_str=show_job(job).model_dump_json())
