"""A folder or a bucket, whose failures are told apart: one object's, which waiting does not mend, or the store's."""

from __future__ import annotations

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import BinaryIO

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from tensorkiln_workers.refusals import BadRequestError, DiskFullError, UnavailableError
from tensorkiln_workers.settings import Settings

_READ_CHUNK_BYTES = 2**20
# Each part in flight holds 5 MB.
_PARTS_IN_FLIGHT = 2
# No project can have this name.
_PROBES = "_readiness"
_LASTING_ERRORS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
# Of the statuses that blame the request, these may not come again. S3 gives its time-outs a 400.
_PASSING_ANSWERS = re.compile(r"status code: (408|409|429)|<Code>RequestTimeout<")


class ObjectRefusedError(Exception):
    """The store works, but not for this object. The text is its reason, without the object's address."""


class ObjectFailedError(ObjectRefusedError):
    """Likewise, with an error that may pass."""


class Objects:
    """An absent object is a FileNotFoundError, and a failure of the whole store an UnavailableError."""

    def __init__(self, settings: Settings) -> None:
        try:
            self._store = _open_store(settings)
        except (BaseError, OSError) as error:
            reason = str(error).partition("\n")[0]
            raise BadRequestError(f"the blob store cannot be opened (TENSORKILN_BLOB_URL): {reason}") from error
        # The data folder's own `blobs` is made again. A shared one that is gone may only be unmounted.
        self._shared_folder = self._store.prefix if settings.blob_url and isinstance(self._store, LocalStore) else None

    def size(self, key: str) -> int:
        """Starts a download, since S3 describes an archived object that it would not give."""
        with self._explained_failures():
            return self._store.get(key).meta["size"]

    def read(self, key: str) -> Iterator[bytes]:
        with self._explained_failures():
            if isinstance(self._store, LocalStore):
                # obstore passes a file between threads in small pieces, which takes many times as long.
                with Path(self._store.prefix or "", key).open("rb") as file:
                    yield from iter(partial(file.read, _READ_CHUNK_BYTES), b"")
            else:
                yield from map(bytes, self._store.get(key).stream(_READ_CHUNK_BYTES))

    def write(self, key: str, file: BinaryIO) -> None:
        self._check_folder()
        with self._explained_failures():
            self._store.put(key, file, max_concurrency=_PARTS_IN_FLIGHT)
            if isinstance(self._store, LocalStore):
                # obstore renames the file into place without syncing it.
                path = Path(self._store.prefix or "", key)
                for written in (path, path.parent):
                    descriptor = os.open(written, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._explained_failures():
            self._store.delete(key)

    def listed(self) -> Iterator[str]:
        with _as_outage():
            for batch in self._store.list():
                yield from (entry["path"] for entry in batch if not entry["path"].startswith(_PROBES))

    def check(self) -> None:
        self._check_folder()
        with _as_outage():
            self._store.list_with_delimiter(_PROBES)

    def _check_folder(self) -> None:
        if self._shared_folder is not None and not Path(self._shared_folder).is_dir():
            raise UnavailableError("the blob store's folder is missing")

    def _check_round_trip(self) -> None:
        """A store can list its objects while the servers that hold them are away."""
        key = f"{_PROBES}/{secrets.token_hex(8)}"
        with _as_outage():
            self._store.put(key, b"probe")
            try:
                self._store.get(key).bytes()
            finally:
                self._store.delete(key)

    @contextmanager
    def _explained_failures(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            # obstore keeps only the text of the system's error, and of S3's.
            text = str(error)
            if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
                raise DiskFullError from error
            # Wrong credentials are refused as one object is, and a missing bucket is not found as one object is.
            self.check()
            if isinstance(error, FileNotFoundError):
                raise
            if reason := self._lasting_reason(text):
                raise ObjectRefusedError(reason) from error
            self._check_round_trip()
            raise ObjectFailedError(_s3_reason(text) or "the transfer failed") from error

    def _lasting_reason(self, text: str) -> str | None:
        if isinstance(self._store, LocalStore):
            return next((reason for reason in map(os.strerror, _LASTING_ERRORS) if reason in text), None)
        return _s3_reason(text) if "status code: 4" in text and not _PASSING_ANSWERS.search(text) else None


def _open_store(settings: Settings) -> LocalStore | S3Store:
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


def _s3_reason(text: str) -> str | None:
    found = re.search(r"<Code>([\w.]+)<", text) or re.search(r"status code: (\d+)", text)
    return found[1] if found else None


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        match _s3_reason(str(error)):
            case None:
                raise UnavailableError("the blob store cannot be reached") from error
            case "NoSuchBucket":
                raise UnavailableError("the blob store's bucket does not exist") from error
            case reason:
                raise UnavailableError(f"the blob store cannot be used: it answers {reason}") from error
