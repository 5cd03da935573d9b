"""Gives each request an id, a line in the log and a place in the metrics."""

from __future__ import annotations

import logging
import re
import secrets
import time
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from starlette import types as asgi
from starlette.datastructures import Headers, MutableHeaders

from tensorkiln_service.problems import problem_for
from tensorkiln_workers import logs

log = logging.getLogger(__name__)

PROCESS_METRICS = CollectorRegistry()
ProcessCollector(registry=PROCESS_METRICS)
_REQUEST_SECONDS = Histogram(
    "tensorkiln_http_request_seconds", "Time to answer.", ["method", "route", "status"], registry=PROCESS_METRICS
)
_ACCEPTABLE_ID = re.compile(r"[\w.:-]{1,100}", re.ASCII)


class Observation:
    def __init__(self, app: asgi.ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        offered = Headers(scope=scope).get("x-request-id", "")
        request_id = offered if _ACCEPTABLE_ID.fullmatch(offered) else secrets.token_hex(8)
        logs.request_id.set(request_id)
        started, status = time.perf_counter(), 0

        async def send_with_id(message: asgi.Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update({"X-Request-Id": request_id, "X-Content-Type-Options": "nosniff"})
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception as error:
            if status:
                raise
            await problem_for(error)(scope, receive, send_with_id)
        finally:
            _record(scope, status, time.perf_counter() - started)


def _record(scope: asgi.Scope, status: int, seconds: float) -> None:
    # Labels come from closed sets, so that a client cannot make new series.
    route = getattr(scope.get("route"), "path", "")
    _REQUEST_SECONDS.labels(scope["method"] if scope["method"] in list(HTTPMethod) else "", route, status).observe(
        seconds
    )
    details = {"method": scope["method"], "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
    if caller := scope["state"].get("caller"):
        details["project"] = caller.project
    if job_id := scope.get("path_params", {}).get("job_id"):
        details["job_id"] = job_id
    is_good_probe = route in ("/healthz", "/readyz") and status == 200
    log.log(logging.DEBUG if is_good_probe else logging.INFO, "request", extra=details)
