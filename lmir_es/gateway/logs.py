"""Logs as JSON Lines on standard error. A slow reader loses lines, and never blocks a request."""

import logging
import sys
import threading
import time
import traceback
from collections import deque
from datetime import UTC, datetime
from typing import Any

import msgspec

_MAX_BUFFERED_LINES = 10_000
_FLUSH_INTERVAL = 0.1
_EXIT_TIMEOUT = 1.0

LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": "lmir_es.gateway.logs.JsonHandler"}},
    "loggers": {"uvicorn": {"handlers": ["json"], "level": "INFO", "propagate": False}},
}


class _LogBuffer:
    def __init__(self) -> None:
        self.entries: deque[tuple[float, int, dict[str, Any]]] = deque(maxlen=_MAX_BUFFERED_LINES)
        self._write_lock = threading.Lock()
        threading.Thread(target=self._flush_periodically, name="lmir-es-log", daemon=True).start()

    def _flush_periodically(self) -> None:
        while True:
            time.sleep(_FLUSH_INTERVAL)
            self.flush()

    def flush(self) -> None:
        if not self._write_lock.acquire(timeout=_EXIT_TIMEOUT):
            return
        try:
            # One write for each line, so that the lines of several workers do not interleave.
            with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stream:
                while self.entries:
                    timestamp, level, fields = self.entries.popleft()
                    header = {
                        "time": datetime.fromtimestamp(timestamp, UTC),
                        "level": logging.getLevelName(level).lower(),
                    }
                    stream.write(msgspec.json.encode(header | fields) + b"\n")
        except (OSError, ValueError):  # standard error is closed
            self.entries.clear()
        finally:
            self._write_lock.release()


_BUFFER = _LogBuffer()


def log_event(level: int, event: str, **fields: Any) -> None:
    """Queue a log line for `event` with `fields`, without blocking."""
    _BUFFER.entries.append((time.time(), level, {"event": event, **fields}))


def flush_log() -> None:
    """Write the queued log lines."""
    _BUFFER.flush()


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the type and frames of `error`, without its message, which can contain a query."""
    frames = traceback.extract_tb(error.__traceback__)[-8:]
    return {
        "exception": type(error).__name__,
        "frames": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }


class JsonHandler(logging.Handler):
    """Routes uvicorn's messages to the JSON log."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        details = describe_exception(error) if error else {}
        log_event(record.levelno, "server", message=record.getMessage(), **details)

    def flush(self) -> None:
        flush_log()
