"""Content-addressed files in a folder or a bucket. Each project has its own, so none learns what another holds."""

from __future__ import annotations

import errno
import hashlib
import os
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

from tensorkiln_workers.refusals import DiskFullError, NotFoundError, UnavailableError
from tensorkiln_workers.settings import Settings
from tensorkiln_workers.store.database import Database, in_batches
from tensorkiln_workers.store.tables import Blob, now

_READ_CHUNK_BYTES = 2**20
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
        """Stores the files. A row must come to name each within the grace period, or it is collected."""
        contents = [Content.of(file) for file in files]
        if not contents:
            return []
        with self._database.writing(project) as session:
            stored = {blob.sha256 for blob in _reserve(session, project, contents) if blob.stored}
        absent = {content: file for content, file in zip(contents, files, strict=True) if content.sha256 not in stored}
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

    def read(self, project: str, sha256: str, span: range | None = None) -> Iterator[bytes]:
        """Opens the blob at once, so that a failure comes before the first byte is sent."""
        with _explained_failures():
            key = _key(project, sha256)
            opened = self._objects.get(key, options={"range": (span.start, span.stop)} if span else None)

        def chunks() -> Iterator[bytes]:
            with _explained_failures():
                yield from map(bytes, opened.stream(_READ_CHUNK_BYTES))

        return chunks()

    def download(self, project: str, sha256: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(self.read(project, sha256))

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
    stored = select(Blob.sha256, Blob.size).filter_by(project=project, stored=True)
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
            raise NotFoundError("the blob store has lost a file that the database lists") from error
        raise UnavailableError("the blob store cannot be reached") from error
