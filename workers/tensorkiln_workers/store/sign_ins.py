"""Browsers that have signed in. Each holds a secret of its own, so that no cookie holds a token."""

from __future__ import annotations

import secrets
from datetime import timedelta

from sqlalchemy import delete, select

from tensorkiln_workers.store.database import Database
from tensorkiln_workers.store.tables import SignIn, Token, now
from tensorkiln_workers.store.tokens import digest_of

LIFETIME = timedelta(days=14)


def sign_in(database: Database, token: Token) -> str:
    secret = secrets.token_urlsafe(32)
    with database.writing(None) as session:
        session.execute(delete(SignIn).where(SignIn.expires_at < now()))
        session.add(SignIn(digest=digest_of(secret), token_id=token.id, expires_at=now() + LIFETIME))
    return secret


def sign_out(database: Database, secret: str) -> None:
    with database.writing(None) as session:
        session.execute(delete(SignIn).filter_by(digest=digest_of(secret)))


def find_signed_in(database: Database, secret: str) -> Token | None:
    """Revoking a token ends its sign-ins too."""
    current = (SignIn.digest == digest_of(secret), SignIn.expires_at > now(), Token.revoked_at.is_(None))
    with database.reading() as session:
        return session.scalar(select(Token).join(SignIn).where(*current))
