"""The file that records a node's most recent process, and checks that the process responds."""

import os
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from lmir_es.local._relay import HOST, get_socket_owner, open_socket_table

_RECORD_FILE = "server.json"


class ProcessRecord(NamedTuple):
    """A node's process. Pids and ports are reused, so only the unique `name` identifies it.

    `port` is None until the node is ready. `isolated` is None if version 0.1 started it.
    """

    name: str
    pid: int
    port: int | None = None
    isolated: bool | None = None

    @property
    def url(self) -> str:
        """The node's URL."""
        return f"http://{HOST}:{self.port}"

    def is_responding(self) -> bool:
        """Return whether this node is serving its port."""
        if self.port is None or self.is_relay_down():
            return False
        return fetch_json(self.port, "/").get("name") == self.name

    def is_relay_down(self) -> bool:
        """Return whether the relay has lost its port, where another account could then respond."""
        if not (self.isolated and self.port):
            return False
        with open_socket_table() as table:
            return get_socket_owner(table, (HOST, self.port)) != os.geteuid()


def read_record(directory: Path) -> ProcessRecord | None:
    """Return the record in `directory`, or None if it is missing or invalid."""
    try:
        return ProcessRecord(**msgspec.json.decode((directory / _RECORD_FILE).read_bytes()))
    except (OSError, msgspec.DecodeError, ValueError, TypeError):
        return None


def write_record(directory: Path, record: ProcessRecord) -> None:
    """Store `record` in `directory`."""
    # Readers take no lock, so the file is replaced atomically.
    temporary = directory / f"{_RECORD_FILE}.new"
    temporary.write_bytes(msgspec.json.encode(record._asdict()))
    temporary.replace(directory / _RECORD_FILE)


def remove_record(directory: Path) -> None:
    """Delete the record in `directory`, if there is one."""
    (directory / _RECORD_FILE).unlink(missing_ok=True)


def fetch_json(port: int, path: str) -> dict[str, Any]:
    """GET `path` from the local `port`; return the JSON object, or an empty one on failure."""
    connection = HTTPConnection(HOST, port, timeout=2)
    try:
        connection.request("GET", path)
        body = msgspec.json.decode(connection.getresponse().read())
    except (OSError, HTTPException, msgspec.DecodeError, ValueError):
        return {}
    finally:
        connection.close()
    return body if isinstance(body, dict) else {}
