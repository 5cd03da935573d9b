"""API tokens. A token is 256 random bits, so a plain hash of it is safe to store."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Sequence
from enum import StrEnum

from sqlalchemy import bindparam, exists, select

from tensorkiln_workers.refusals import BadRequestError, NotFoundError
from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import Project, Token, now

DEFAULT_PROJECT = "default"
# The name is part of every blob's path.
_PROJECT_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
# Built once, since every request asks one of them.
_LIVE_TOKEN = select(Token).filter_by(digest=bindparam("digest"), revoked_at=None)
_ANY_TOKEN = select(exists(Token))


class Scope(StrEnum):
    """Each scope includes those before it."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"

    def includes(self, other: Scope) -> bool:
        return list(Scope).index(self) >= list(Scope).index(other)


def create_token(database: Database, project: str, scope: Scope, note: str = "") -> tuple[Token, str]:
    """Gives the token's row and its secret, which cannot be had again."""
    if not _PROJECT_NAME.fullmatch(project):
        raise BadRequestError(f"a project's name is up to 63 lower-case letters, digits, '-' and '_', not {project!r}")
    token_id = secrets.token_hex(4)
    secret = f"tk_{token_id}_{secrets.token_hex(32)}"
    with database.writing(None) as session:
        session.merge(Project(name=project))
        session.flush()
        session.add(token := Token(id=token_id, project=project, scope=scope, note=note, digest=digest_of(secret)))
    return token, secret


def revoke_token(database: Database, token_id: str) -> None:
    with database.writing(None) as session:
        token = session.get(Token, token_id)
        if token is None:
            raise NotFoundError(f"no token has the id {token_id!r}; `tensorkiln token list` shows the ids")
        token.revoked_at = token.revoked_at or now()


def list_tokens(database: Database) -> Sequence[Token]:
    with database.reading() as session:
        return session.scalars(select(Token).order_by(Token.created_at)).all()


def find_token(database: Database, secret: str) -> Token | None:
    with database.reading() as session:
        return session.scalar(_LIVE_TOKEN, {"digest": digest_of(secret)})


def tokens_are_required(database: Database) -> bool:
    """Revoked tokens count, so that revoking the last one does not open the service."""
    with database.reading() as session:
        return bool(session.scalar(_ANY_TOKEN))


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
