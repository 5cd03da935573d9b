"""Who is calling, and what they may do."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param

from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tokens import DEFAULT_PROJECT, Scope, find_token, tokens_are_required


@dataclass(frozen=True)
class Caller:
    project: str
    scope: Scope

    def require(self, scope: Scope) -> None:
        if not self.scope.includes(scope):
            raise HTTPException(403, f"this needs a token with the scope '{scope}', and yours has '{self.scope}'")


class Doorkeeper:
    """With `is_exposed`, other machines can connect, so a token is needed whatever the database says."""

    def __init__(self, database: Database, *, is_exposed: bool) -> None:
        self._database = database
        self._needs_token = is_exposed

    def identify(self, request: Request) -> Caller:
        self._needs_token = self._needs_token or tokens_are_required(self._database)
        if not self._needs_token:
            _refuse_foreign_pages(request)
            return Caller(DEFAULT_PROJECT, Scope.ADMIN)
        scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
        if scheme.lower() != "bearer":
            raise _unauthorized("this service needs a token: send `Authorization: Bearer TOKEN`")
        token = find_token(self._database, secret.strip())
        if token is None:
            raise _unauthorized("the token is unknown or was revoked")
        return Caller(token.project, Scope(token.scope))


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
