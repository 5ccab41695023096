"""Structured logs: an event's name and its fields, always on one line."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

_LOGGER = logging.getLogger("ringserve")


class _Formatter(logging.Formatter):
    """Every value goes through JSON, so no text can start a line or a field of its own."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, fields = record.levelname.lower(), getattr(record, "fields", None)
        event = record.msg if fields is not None else record.name
        fields = dict(fields) if fields is not None else {"message": record.getMessage()}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            head = {"time": time, "level": level, "event": event, "pid": record.process}
            return json.dumps(head | fields, default=str)
        pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return " ".join([time, level, event, *pairs])


def configure_logs(form: str | None, level: str = "info") -> None:
    """Send our logs, and the warnings of libraries, to standard error."""
    least = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json" if form else not sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=max(logging.WARNING, least), force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(least)


def info(event: str, **fields: Any) -> None:
    _LOGGER.info(event, extra={"fields": fields})


def warning(event: str, **fields: Any) -> None:
    _LOGGER.warning(event, extra={"fields": fields})


def error(event: str, cause: BaseException | None = None, **fields: Any) -> None:
    _LOGGER.error(event, exc_info=cause, extra={"fields": fields})
