"""Why a request was not carried out. Each message is written for the person who made it."""

from __future__ import annotations

_REMEDY = "submit the job again with its files, which restores it"


class RefusalError(Exception):
    pass


class BadRequestError(RefusalError):
    pass


class NotFoundError(RefusalError):
    pass


class BadBlobError(RefusalError):
    """The blob store cannot give a file as it was stored. The next upload of its content restores it."""


class LostBlobError(BadBlobError, NotFoundError):
    def __init__(self, sha256: str, name: str | None) -> None:
        super().__init__(f"the blob store has lost {_describe_blob(sha256, name)}; {_REMEDY}")


class DamagedBlobError(BadBlobError):
    def __init__(self, sha256: str, name: str | None) -> None:
        super().__init__(f"{_describe_blob(sha256, name)} is damaged in the blob store: its SHA-256 differs; {_REMEDY}")


class ConflictError(RefusalError):
    """The request does not suit the state of what it names."""


class QueueFullError(RefusalError):
    pass


class UnavailableError(RefusalError):
    """The database or the blob store failed. Nothing was changed, and a later try may succeed."""


class DiskFullError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the service's disk is full; nothing was stored, and what it held before is intact")


def _describe_blob(sha256: str, name: str | None) -> str:
    return f"the file {name!r}" if name else f"the file {sha256}"
