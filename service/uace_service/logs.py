"""Log lines, as JSON or as text, that carry the ids of the request and the job that they are about."""

import json
import logging
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

context: ContextVar[Mapping[str, str]] = ContextVar("context", default=MappingProxyType({}))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **context.get(),
            **getattr(record, "fields", {}),
        }
        return json.dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return " ".join([super().formatMessage(record), *(f"{key}={value}" for key, value in context.get().items())])


def configure(style: str, level: int = logging.INFO) -> None:
    """Set up logging, as `json` or as text. `level` is that of our own loggers: libraries only warn."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("uace", "uace_service", "uace_workers"):
        logging.getLogger(package).setLevel(level)
