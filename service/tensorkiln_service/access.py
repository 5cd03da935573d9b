"""Who is calling, and what they may do."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param

from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.sign_ins import find_signed_in
from tensorkiln_workers.store.tokens import DEFAULT_PROJECT, Scope, find_token, tokens_are_required

COOKIE = "tensorkiln_session"
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class Caller:
    project: str
    scope: Scope
    has_token: bool = True

    def require(self, scope: Scope) -> None:
        if not self.scope.includes(scope):
            raise HTTPException(403, f"this needs a token with the scope '{scope}', and yours has '{self.scope}'")


class Doorkeeper:
    """With `is_exposed`, other machines can connect, so a token is needed whatever the database says."""

    def __init__(self, database: Database, *, is_exposed: bool) -> None:
        self._database = database
        self._needs_token = is_exposed

    def needs_token(self) -> bool:
        self._needs_token = self._needs_token or tokens_are_required(self._database)
        return self._needs_token

    def identify(self, request: Request) -> Caller:
        if not self.needs_token():
            _refuse_foreign_pages(request)
            return Caller(DEFAULT_PROJECT, Scope.ADMIN, has_token=False)
        if COOKIE in request.cookies and "authorization" not in request.headers:
            return self._identify_browser(request)
        scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
        if scheme.lower() != "bearer":
            raise _unauthorized("this service needs a token: send `Authorization: Bearer TOKEN`")
        token = find_token(self._database, secret.strip())
        if token is None:
            raise _unauthorized("the token is unknown or was revoked")
        return Caller(token.project, Scope(token.scope))

    def _identify_browser(self, request: Request) -> Caller:
        token = find_signed_in(self._database, request.cookies[COOKIE])
        if token is None:
            raise _unauthorized("the sign-in has ended; sign in again")
        refuse_forgery(request)
        return Caller(token.project, Scope(token.scope))


def refuse_forgery(request: Request) -> None:
    """A browser sends its cookie for any page, but says which page it acts for in headers that no page can set."""
    if request.method in SAFE_METHODS:
        return
    site, (_, _, origin) = request.headers.get("sec-fetch-site"), request.headers.get("origin", "").partition("://")
    # Over plain HTTP, browsers send only `Origin`.
    if not (site == "same-origin" if site else origin and origin.lower() == request.headers.get("host", "").lower()):
        raise HTTPException(403, "this request did not come from a page of the dashboard")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _refuse_foreign_pages(request: Request) -> None:
    """A page in the user's browser can reach loopback too: by posting a form, or by rebinding its own name."""
    host = request.headers.get("host", "")
    name, colon, port = host.rpartition(":")
    if not is_loopback(name if colon and port.isdigit() else host):
        raise HTTPException(403, f"without tokens this service answers only to localhost, not to the host {host!r}")
    origin = request.headers.get("origin")
    if origin is not None and origin.lower() != f"http://{host}".lower():
        raise HTTPException(403, f"without tokens this service refuses requests from pages of the origin {origin!r}")


def _unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


# The gate has read the header already. This puts it in the OpenAPI document.
_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="Made by `tensorkiln token create`.")


async def _project(request: Request, needed: SecurityScopes, _: Annotated[Any, Depends(_BEARER)]) -> str:
    caller: Caller = request.state.caller
    caller.require(Scope(needed.scope_str))
    return caller.project


# The caller's project, for a route that needs the scope.
Reader = Annotated[str, Security(_project, scopes=[Scope.READ])]
Submitter = Annotated[str, Security(_project, scopes=[Scope.SUBMIT])]
Admin = Annotated[str, Security(_project, scopes=[Scope.ADMIN])]
