"""Content-addressed files in a folder or a bucket. Each project has its own, so none learns what another holds.

Every fetch checks the hash. A blob that fails counts as not stored, until an upload or a job writes it again.
"""

from __future__ import annotations

import errno
import hashlib
import logging
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from tensorkiln_workers.refusals import (
    BadBlobError,
    DamagedBlobError,
    DiskFullError,
    LostBlobError,
    NotFoundError,
    UnavailableError,
)
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.database import Database, in_batches
from tensorkiln_workers.store.tables import Blob, now

log = logging.getLogger(__name__)

_READ_CHUNK_BYTES = 2**20
# Up to this much waits in memory while its blob is checked. More is fetched a second time.
_HELD_BYTES = 2**23
# Each part in flight holds 5 MB.
_PARTS_IN_FLIGHT = 2
_REMOVALS_PER_TRANSACTION = 100


@dataclass(frozen=True)
class Content:
    sha256: str
    size: int

    @staticmethod
    def of(source: Path | BinaryIO) -> Content:
        with _opened(source) as file:
            digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
            return Content(digest.hexdigest(), file.seek(0, os.SEEK_END))


class BlobStore:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._objects = _open_objects(settings)

    def put(self, project: str, files: Sequence[Path | BinaryIO]) -> list[Content]:
        """Stores the files, over any damaged copy. One that no row names within the grace period is collected."""
        contents = [Content.of(file) for file in files]
        if not contents:
            return []
        with self._database.writing(project) as session:
            stored = {blob.sha256 for blob in _reserve(session, project, contents) if blob.stored}
        whole = {sha256 for sha256 in stored if self.is_whole(project, sha256)}
        absent = {content: file for content, file in zip(contents, files, strict=True) if content.sha256 not in whole}
        for content, file in absent.items():
            self._write(_key(project, content.sha256), file)
        if absent:
            with self._database.writing(project) as session:
                for blob in _reserve(session, project, absent):
                    blob.stored = True
        return contents

    def find(self, project: str, sha256: str) -> Content:
        with self._database.reading() as session:
            return Content(sha256, stored_sizes(session, project, [sha256])[sha256])

    def missing(self, project: str, hashes: Collection[str]) -> list[str]:
        """Those that are not stored. The others start their grace anew, since the caller will not send them."""
        with self._database.writing(project) as session:
            touch = update(Blob).filter_by(project=project, stored=True).values(touched_at=now()).returning(Blob.sha256)
            batches = in_batches(hashes)
            stored = {found for batch in batches for found in session.scalars(touch.where(Blob.sha256.in_(batch)))}
        return [sha256 for sha256 in dict.fromkeys(hashes) if sha256 not in stored]

    def read(self, project: str, sha256: str, span: range | None = None, name: str | None = None) -> Iterator[bytes]:
        """Checks the whole blob at once, so that a failure comes before the first byte. `name` is for its message."""
        held: list[bytes] = []
        size = 0
        for piece in self._fetch(project, sha256, span, name):
            size += len(piece)
            if size <= _HELD_BYTES:
                held.append(piece)
        return iter(held) if size <= _HELD_BYTES else self._fetch(project, sha256, span, name)

    def download(self, project: str, sha256: str, path: Path, name: str | None = None) -> None:
        """After a failure, `path` holds nothing of use."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(self._fetch(project, sha256, None, name))

    def verify(self, project: str, sha256: str, name: str | None = None) -> None:
        deque(self._fetch(project, sha256, None, name), maxlen=0)

    def is_whole(self, project: str, sha256: str) -> bool:
        try:
            self.verify(project, sha256)
        except BadBlobError:
            return False
        return True

    def check(self) -> None:
        with _explained_failures():
            self._objects.list_with_delimiter("_readiness")

    def collect(self, untouched_since: datetime) -> None:
        """Removes the blobs that no row names."""
        unused = (Blob.touched_at < untouched_since, Blob.is_unreferenced())
        with self._database.reading() as session:
            projects = session.scalars(select(Blob.project).where(*unused).distinct()).all()
        for project in projects:
            with self._database.writing(project) as session:
                session.execute(update(Blob).filter_by(project=project).where(*unused).values(stored=False))
            condemned = select(Blob).filter_by(project=project, stored=False).where(*unused)
            while True:
                # The lock keeps an upload of the same content from slipping in before the object goes.
                with self._database.writing(project) as session:
                    blobs = session.scalars(condemned.limit(_REMOVALS_PER_TRANSACTION)).all()
                    for blob in blobs:
                        with _explained_failures(), suppress(FileNotFoundError):
                            self._objects.delete(_key(project, blob.sha256))
                        session.delete(blob)
                if len(blobs) < _REMOVALS_PER_TRANSACTION:
                    break

    def _fetch(self, project: str, sha256: str, span: range | None, name: str | None) -> Iterator[bytes]:
        """Holds the last piece back until the hash is known, so that nobody gets all of a damaged file."""
        digest, position, last = hashlib.sha256(), 0, b""
        with _explained_failures():
            try:
                for chunk in map(bytes, self._objects.get(_key(project, sha256)).stream(_READ_CHUNK_BYTES)):
                    digest.update(chunk)
                    piece = chunk[max(span.start - position, 0) : max(span.stop - position, 0)] if span else chunk
                    position += len(chunk)
                    if piece:
                        yield last
                        last = piece
            except FileNotFoundError as error:
                self._strike_off(project, sha256, "lost")
                raise LostBlobError(sha256, name) from error
        if digest.hexdigest() != sha256:
            self._strike_off(project, sha256, "damaged")
            raise DamagedBlobError(sha256, name)
        yield last

    def _strike_off(self, project: str, sha256: str, fault: str) -> None:
        """Clients are then asked to send it, and the cache passes over the jobs that made it."""
        log.error("a blob is %s", fault, extra={"project": project, "sha256": sha256})
        with self._database.writing(project) as session:
            session.execute(update(Blob).filter_by(project=project, sha256=sha256).values(stored=False))

    def _write(self, key: str, source: Path | BinaryIO) -> None:
        with _opened(source) as file, _explained_failures():
            self._objects.put(key, file, max_concurrency=_PARTS_IN_FLIGHT)
            if isinstance(self._objects, LocalStore):
                # obstore renames the file into place without syncing it.
                path = Path(self._objects.prefix or "", key)
                for written in (path, path.parent):
                    descriptor = os.open(written, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)


def stored_sizes(session: Session, project: str, hashes: Collection[str]) -> dict[str, int]:
    """A blob that failed a check counts while a job names it: the next fetch finds it restored, or says why not."""
    stored = select(Blob.sha256, Blob.size).filter_by(project=project).where(Blob.stored | ~Blob.is_unreferenced())
    batches = in_batches(set(hashes))
    sizes = {
        sha256: size for batch in batches for sha256, size in session.execute(stored.where(Blob.sha256.in_(batch)))
    }
    for sha256 in hashes:
        if sha256 not in sizes:
            raise NotFoundError(f"there is no blob {sha256}")
    return sizes


def _opened(source: Path | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if isinstance(source, Path):
        return source.open("rb")
    source.seek(0)
    return nullcontext(source)


def _reserve(session: Session, project: str, contents: Iterable[Content]) -> list[Blob]:
    sizes, ours = {content.sha256: content.size for content in contents}, select(Blob).filter_by(project=project)
    known = [blob for batch in in_batches(sizes) for blob in session.scalars(ours.where(Blob.sha256.in_(batch)))]
    for blob in known:
        blob.touched_at = now()
        del sizes[blob.sha256]
    session.add_all(new := [Blob(project=project, sha256=sha256, size=size) for sha256, size in sizes.items()])
    return known + new


def _key(project: str, sha256: str) -> str:
    return f"{project}/{sha256[:2]}/{sha256}"


def _open_objects(settings: Settings) -> LocalStore | S3Store:
    url = settings.blob_url
    if url is None:
        return LocalStore(settings.data / "blobs", mkdir=True)
    if url.startswith("file:"):
        return LocalStore.from_url(url, mkdir=True)
    # By default obstore retries for three minutes, gives a whole download 30 s, and refuses an http:// endpoint.
    return S3Store.from_url(
        url,
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        client_options={"timeout": timedelta(hours=6), "read_timeout": timedelta(seconds=60), "allow_http": True},
    )


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        # obstore keeps only the text of the system's error.
        if os.strerror(errno.ENOSPC) in str(error):
            raise DiskFullError from error
        if isinstance(error, FileNotFoundError):
            raise NotFoundError("the blob store has lost its folder or its bucket") from error
        raise UnavailableError("the blob store cannot be reached") from error
