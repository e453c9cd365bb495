"""The public API of the local server: one node per OpenSearch version."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lmir_es.errors import InputError, LocalServerError
from lmir_es.local._directories import get_data_directory
from lmir_es.local._record import ProcessRecord, read_record
from lmir_es.local._releases import DEFAULT_VERSION, find_release

if TYPE_CHECKING:
    from lmir_es.local._node import LocalNode


_NO_ISOLATION_WARNING = "Every account of this machine can read and change its indices."


@dataclass(frozen=True)
class Status:
    """The state of a local server.

    Attributes:
        running: Whether it has started and is ready.
        url: Its URL, if it is running.
        pid: Its process id, if it is running.
        version: The OpenSearch version.
        data_dir: The directory of its indices and logs.
        isolated: Whether it is running and no other account can reach it.
    """

    running: bool
    url: str | None
    pid: int | None
    version: str
    data_dir: Path
    isolated: bool = False


def start(
    version: str = DEFAULT_VERSION, *, progress: bool = True, require_isolation: bool = False
) -> str:
    """Install and start the local server if necessary.

    Args:
        version: The OpenSearch version.
        progress: Report the slow steps on stderr.
        require_isolation: Fail, instead of warning on stderr, if a new server would be reachable
            by other accounts.

    Returns:
        The server's URL.

    Raises:
        InputError: `version` or LMIR_ES_HEAP is invalid.
        LocalServerError: The server could not be installed, isolated or started.
    """
    # Every CLI command takes this path, so a running server costs one request and no heavy import.
    record = read_record(_get_node_directory(version))
    if not (record and record.isolated is not None and record.is_responding()):
        record = _start_node(version, progress=progress, require_isolation=require_isolation)
    elif not (record.isolated or require_isolation):
        print(f"The local server is running. {_NO_ISOLATION_WARNING}", file=sys.stderr)
    return record.url


def _start_node(version: str, *, progress: bool, require_isolation: bool) -> ProcessRecord:
    from lmir_es.local._isolation import find_isolation_error

    with _open_node(version, "start", _get_heap_option()) as node:
        if reason := find_isolation_error():
            message = f"The local server cannot be isolated on this system: {reason}."
            if require_isolation and not node.find_running_record():
                raise LocalServerError(
                    f"{message} To run it open to every account of this machine, use "
                    "`lmir-es local start`; or give the URL of a cluster."
                )
            print(message, _NO_ISOLATION_WARNING, file=sys.stderr)
        return replace(node, isolate=not reason).start(progress=progress)


def status(version: str = DEFAULT_VERSION) -> Status:
    """Return the state of the local server of `version`. One that is starting is not running.

    Raises `InputError` for an unsupported `version`, and `LocalServerError` on an OS error.
    """
    with _open_node(version, "inspect") as node:
        record = node.find_running_record()
    if record and record.port:
        return Status(True, record.url, record.pid, version, node.directory, bool(record.isolated))
    return Status(False, None, None, version, node.directory)


def stop(version: str = DEFAULT_VERSION) -> bool:
    """Stop the local server of `version`, keeping its data, and return whether it was running.

    Raises `InputError` for an unsupported `version`, and `LocalServerError` if it does not stop.
    """
    with _open_node(version, "stop") as node:
        return node.stop()


def _get_node_directory(version: str) -> Path:
    return get_data_directory() / f"opensearch-{find_release(version).version}"


def _get_heap_option() -> str:
    heap = os.environ.get("LMIR_ES_HEAP") or "2g"
    if not re.fullmatch(r"[1-9][0-9]*[mMgG]", heap):
        raise InputError(f"LMIR_ES_HEAP must be a size such as 512m or 4g, not {heap!r}.")
    return f"-Xmx{heap}"


@contextmanager
def _open_node(version: str, action: str, *java_options: str) -> Iterator["LocalNode"]:
    _check_installation()
    from lmir_es.local._node import LocalNode

    try:
        yield LocalNode(find_release(version), _get_node_directory(version), java_options)
    except OSError as error:
        raise LocalServerError(f"Could not {action} the local server: {error}") from error


def _check_installation() -> None:
    from importlib.util import find_spec

    if sys.platform == "win32":
        raise LocalServerError("The local server needs Linux or macOS. Use WSL, or give a URL.")
    if missing := [name for name in ("filelock", "psutil", "rattler") if not find_spec(name)]:
        raise LocalServerError(
            f"The local server needs {', '.join(missing)}. "
            "Install lmir-es with its [local] extra, or give the URL of a cluster."
        )
