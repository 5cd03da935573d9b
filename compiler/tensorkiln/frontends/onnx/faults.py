"""A fault that many nodes run into."""

from __future__ import annotations

from tensorkiln.diagnostics import InvalidError


class SharedFaultError(InvalidError):
    """It is reported once for its `subject`, such as a missing file, at the first node that meets it."""

    def __init__(self, subject: str, code: str, message: str, *, help: str | None = None) -> None:
        super().__init__(code, message, help=help)
        self.subject = subject
