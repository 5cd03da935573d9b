"""Why a request was not carried out. Each message is written for the person who made it."""

from __future__ import annotations


class RefusalError(Exception):
    pass


class BadRequestError(RefusalError):
    pass


class NotFoundError(RefusalError):
    pass


class ConflictError(RefusalError):
    """The request does not suit the state of what it names."""


class QueueFullError(RefusalError):
    pass


class UnavailableError(RefusalError):
    """The database or the blob store failed. Nothing was changed, and a later try may succeed."""


class DiskFullError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the service's disk is full; nothing was stored, and what it held before is intact")
