"""Shows a browser a page where a program would get a problem as JSON."""

from __future__ import annotations

from urllib.parse import urlencode

from fastapi import Request, Response
from starlette import types as asgi
from starlette.datastructures import Headers, MutableHeaders

from tensorkiln_service.dashboard.rendering import Page, see
from tensorkiln_service.gate import PAGE_ASSETS
from tensorkiln_service.problems import MEDIA_TYPE, Problem


class ForBrowsers:
    def __init__(self, app: asgi.ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith("/v1/"):
            return await self._app(scope, receive, send)
        request = Request(scope)
        withheld: Headers | None = None

        async def send_for_browser(message: asgi.Message) -> None:
            nonlocal withheld
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("content-type") == MEDIA_TYPE and "text/html" in request.headers.get("accept", ""):
                    withheld = headers
                elif scope["path"].startswith(f"{PAGE_ASSETS}/") and message["status"] == 200:
                    # An asset's address holds a hash of them all.
                    headers["Cache-Control"] = "max-age=31536000, immutable"
            if withheld is None:
                await send(message)
            elif message["type"] == "http.response.body":
                await _explain(request, Problem.model_validate_json(message["body"]), withheld)(scope, receive, send)

        return await self._app(scope, receive, send_for_browser)


def _explain(request: Request, problem: Problem, headers: Headers) -> Response:
    page = Page(request)
    if problem.status == 401:
        return see("/sign-in?" + urlencode({"next": page.address if request.method == "GET" else "/"}))
    response = page.show("problem.html", problem.status, problem=problem, request_id=headers.get("x-request-id"))
    response.headers.update(
        {name: headers[name] for name in ("x-request-id", "retry-after", "allow") if name in headers}
    )
    return response
