"""Transactions on SQLite or PostgreSQL, which behave alike under one rule: a writer locks its project."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    String,
    column,
    create_engine,
    event,
    exc,
    func,
    inspect,
    make_url,
    select,
    table,
    text,
)
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from tensorkiln_workers.refusals import BadRequestError, ConflictError, DiskFullError, UnavailableError
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.tables import Project

_POSTGRES_DISK_FULL = "53100"
_POSTGRES_READ_ONLY = "25006"
# Both databases limit the parameters of a statement.
_BATCH_SIZE = 500
# Any further connection is closed after one use, and opening it costs several times what a request does.
_KEPT_CONNECTIONS = 15
# A process that froze inside a transaction must not keep its project locked. PgBouncer takes no start-up option.
_LIMIT_IDLING = text("SET LOCAL idle_in_transaction_session_timeout = '60s'")

Key = TypeVar("Key")


class Database:
    """Rows stay readable after their transaction ends; relationships must be loaded inside it."""

    def __init__(self, settings: Settings) -> None:
        url = _url_of(settings)
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(url) if self._is_sqlite else _postgres_engine(url, settings.concurrency)
        # In READ COMMITTED a transaction gives a reader nothing, and costs it two more exchanges with the server.
        self._read_engine = self.engine.execution_options(
            **{} if self._is_sqlite else {"isolation_level": "AUTOCOMMIT"}
        )
        self._write_engine = self.engine.execution_options(sqlite_begin="BEGIN IMMEDIATE")
        # SQLite's own waiting sleeps for up to 100 ms between tries; threads take turns at once on this.
        self._write_turn: AbstractContextManager[object] = threading.Lock() if self._is_sqlite else nullcontext()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with _explained_failures(), Session(self._read_engine) as session:
            yield session

    @contextmanager
    def writing(self, project: str | None) -> Iterator[Session]:
        """A transaction that is alone in changing the project's jobs and blobs. None is for rows of no project."""
        with (
            _explained_failures(),
            self._write_turn,
            Session(self._write_engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            if not self._is_sqlite:
                session.execute(_LIMIT_IDLING)
                if project is not None:
                    session.execute(select(Project.name).filter_by(name=project).with_for_update(key_share=True))
            yield session

    def check(self) -> None:
        with self.reading() as session:
            session.execute(select(Project.name).limit(1))

    def migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "tensorkiln_workers.store:migrations")
        with _explained_unfitness(), self.writing(None) as session:
            if not self._is_sqlite:
                # Any number of processes may start at once.
                session.execute(select(func.pg_advisory_xact_lock(func.hashtext("tensorkiln migrations"))))
                if not inspect(session.connection()).has_table("alembic_version"):
                    _refuse_to_hide_tables(session.connection())
                    _refuse_narrow_encoding(session.connection())
            config.attributes["connection"] = session.connection()
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise ConflictError(f"the database was written by a newer Tensorkiln: {error}") from error


def in_batches(keys: Iterable[Key]) -> Iterator[list[Key]]:
    """Lists that are short enough for `IN (…)`."""
    rest = iter(keys)
    return iter(lambda: list(islice(rest, _BATCH_SIZE)), [])


def _url_of(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.database_file))
    # SQLAlchemy's own message might quote the password.
    with suppress(exc.ArgumentError, ValueError):
        url = make_url(settings.database_url.get_secret_value())
        if url.get_backend_name() in ("postgresql", "postgres", "sqlite"):
            return url
    raise BadRequestError("TENSORKILN_DATABASE_URL must be as in postgresql://USER:PASSWORD@HOST:PORT/NAME?OPTION=…")


class _SqliteCompiler(SQLiteCompiler):
    def visit_ilike_case_insensitive_operand(self, element: Any, **options: Any) -> str:
        """SQLite's LIKE ignores the same cases that `lower` would fold, and is over twice as quick without it."""
        return self.process(element.element, **options)


def _sqlite_engine(url: URL) -> Engine:
    Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        url, connect_args={"timeout": 30, "isolation_level": None}, pool_size=_KEPT_CONNECTIONS, max_overflow=-1
    )
    engine.dialect.statement_compiler = _SqliteCompiler

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON;")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql(connection.get_execution_options().get("sqlite_begin", "BEGIN"))

    return engine


def _postgres_engine(url: URL, concurrency: int) -> Engine:
    engine = create_engine(
        url.set(
            drivername="postgresql+psycopg", query={"connect_timeout": "5", "client_encoding": "utf8", **url.query}
        ),
        pool_pre_ping=True,
        pool_size=_KEPT_CONNECTIONS,
        # Every job's thread may wait for a project's lock, and the heartbeat must still get a connection.
        max_overflow=concurrency,
        # Whatever the server's default, a writer must see what was committed while it waited for its lock.
        isolation_level="READ COMMITTED",
        # Behind PgBouncer the next transaction may get another connection, which lacks what this one prepared.
        connect_args={"prepare_threshold": None},
    )

    @event.listens_for(engine, "handle_error")
    def leave_a_standby(context: ExceptionContext) -> None:
        """After a failover only a new connection finds the server that writes."""
        if getattr(context.original_exception, "sqlstate", None) == _POSTGRES_READ_ONLY:
            context.is_disconnect = True

    return engine


def _refuse_narrow_encoding(connection: Connection) -> None:
    """SQL_ASCII keeps whatever bytes it is given."""
    if (encoding := connection.scalar(text("SHOW server_encoding"))) not in ("UTF8", "SQL_ASCII"):
        raise BadRequestError(
            f"the database's encoding {encoding} cannot hold every name; create it with ENCODING UTF8"
        )


def _refuse_to_hide_tables(connection: Connection) -> None:
    """Revision 0001 was written without regard to `search_path`. Empty tables in its place would look like a loss."""
    tables = inspect(connection)
    for schema in ("public", connection.scalar(select(func.current_user()))):
        if all(tables.has_table(name, schema) for name in ("alembic_version", "job_files")):
            revision = select(column("version_num", String)).select_from(table("alembic_version", schema=schema))
            if connection.scalar(revision) == "0001":
                raise ConflictError(
                    f"an earlier release kept its tables in the schema {schema!r}, which the search_path hides; "
                    "take `options` out of TENSORKILN_DATABASE_URL, or move them with ALTER TABLE … SET SCHEMA"
                )


@contextmanager
def _explained_unfitness() -> Iterator[None]:
    """As of a role without rights, a schema that does not exist, or a file that is no database."""
    try:
        yield
    except exc.DBAPIError as error:
        reason = str(error.orig).partition("\n")[0]
        raise BadRequestError(f"the database cannot be used: {reason}") from error


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = getattr(error, "orig", error)
        code = getattr(cause, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_ERROR:
            raise  # A statement that it does not understand, which Python classes with the outages.
        if (
            code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
            or getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL
        ):
            raise DiskFullError from error
        if getattr(cause, "sqlstate", None) == _POSTGRES_READ_ONLY:
            raise UnavailableError("the database takes no writes, as during a failover") from error
        if isinstance(error, exc.DBAPIError) and not (
            isinstance(error, exc.OperationalError) or error.connection_invalidated
        ):
            raise
        raise UnavailableError("the database cannot be reached") from error
