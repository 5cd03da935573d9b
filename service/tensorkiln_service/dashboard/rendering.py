"""Templates, and what every page has in common."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tensorkiln.diagnostics.rendering import printable
from tensorkiln_service.access import Caller
from tensorkiln_service.dashboard import formats
from tensorkiln_service.dashboard.highlighting import highlight_block, highlight_line
from tensorkiln_service.gate import PAGE_ASSETS
from tensorkiln_workers.store.tokens import Scope

STATIC_FOLDER = Path(__file__).parent / "static"

_ASSETS_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(STATIC_FOLDER.iterdir())))).hexdigest()[:10]
# Browsers read `//host` and `/\host` as another site, and skip tabs and newlines in doing so.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _as_text(value: object) -> object:
    """Escaping stops markup. This also stops a name from reordering or hiding the text around it."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return "" if value is None else value
    return printable(value)


_TEMPLATES = Environment(
    loader=PackageLoader("tensorkiln_service.dashboard"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= formats.FILTERS | {"highlight": highlight_block, "highlight_line": highlight_line}
_TEMPLATES.globals["asset"] = lambda name: f"{PAGE_ASSETS}/{name}?v={_ASSETS_HASH}"


def prepare_pages() -> None:
    """Compiles the templates and the lexers, for which each page's first visitor would otherwise wait."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)
    for language in ("llvm", "asm", "bash", "python", "text"):
        highlight_block("", language)


class Page:
    """The request that a template answers."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.path = quote(request.scope["path"])
        self.query = request.query_params
        self.caller: Caller | None = getattr(request.state, "caller", None)

    @property
    def may_act(self) -> bool:
        return self.caller is not None and self.caller.scope.includes(Scope.SUBMIT)

    @property
    def origin(self) -> str:
        return str(self.request.base_url).rstrip("/")

    @property
    def address(self) -> str:
        return self.link()

    def link(self, **changes: object) -> str:
        """This page's address with other parameters. None removes one."""
        parameters = {key: value for key, value in (dict(self.query) | changes).items() if value not in (None, "")}
        return f"{self.path}?{urlencode(parameters)}" if parameters else self.path

    def show(self, template: str, status_code: int = 200, /, **context: Any) -> Response:
        return HTMLResponse(_TEMPLATES.get_template(template).render(context, page=self), status_code, _HEADERS)


def see(address: str) -> Response:
    return RedirectResponse(address, 303)


def see_own(address: str) -> Response:
    """For an address that came with the request."""
    return see(address if _OWN_PATH.fullmatch(address) else "/")


async def _page(request: Request) -> Page:
    return Page(request)


Showing = Annotated[Page, Depends(_page)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
