"""Structured logs: one line for each record, holding the fields passed as `extra`."""

import json
import logging
import re
from datetime import datetime, timezone

from npuq_pool.settings import Settings

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "data"}
_SECRETS = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*(?=@)|(?<=password=)[^&\s\"\\]+|\bnpuq_[0-9a-f]{48}\b")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), redact(record.getMessage())
        fields = {
            name: redact(value) if isinstance(value, str) else value
            for name, value in vars(record).items()
            if name not in _STANDARD_FIELDS
        }
        trace = redact(self.formatException(record.exc_info)) if record.exc_info else None
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message, **fields}
            return json.dumps(line | ({"traceback": trace} if trace else {}), default=str)
        words = [time[11:19], level, message, *(f"{name}={value}" for name, value in fields.items())]
        return " ".join(words) + (f"\n{trace}" if trace else "")


def redact(text: str) -> str:
    """Hide tokens, and the passwords in URLs."""
    return _SECRETS.sub("***", text)


def configure_logging(settings: Settings) -> None:
    """Send every record to standard error. Libraries speak only of trouble, unless the level is `debug`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    level = logging.getLevelName(settings.log_level.upper())
    logging.basicConfig(handlers=[handler], level=level if level != logging.INFO else logging.WARNING, force=True)
    for package in ("npuq_pool", "npuq_service", "npuq_worker"):
        logging.getLogger(package).setLevel(level)
