"""One JSON object a line on standard error, with the ids of the request and the job at hand."""

from __future__ import annotations

import logging
from contextvars import ContextVar

from pythonjsonlogger.json import JsonFormatter

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
job_id: ContextVar[str | None] = ContextVar("job_id", default=None)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "name": "logger"}
    handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    handler.addFilter(_add_ids)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("tensorkiln_workers", "tensorkiln_service"):
        logging.getLogger(package).setLevel(logging.INFO)


def _add_ids(record: logging.LogRecord) -> bool:
    for variable in (request_id, job_id):
        if (value := variable.get()) is not None:
            vars(record).setdefault(variable.name, value)
    return True
