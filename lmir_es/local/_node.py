"""The lifecycle of one OpenSearch node, which any process can manage through its directory."""

import re
import secrets
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from filelock import FileLock

from lmir_es.errors import LocalServerError
from lmir_es.local._directories import create_accessible_directory
from lmir_es.local._install import install_release
from lmir_es.local._isolation import create_listener
from lmir_es.local._launch import LOG_FILE, PORTS_FILE, format_name_argument, launch_process
from lmir_es.local._record import (
    ProcessRecord,
    fetch_json,
    read_record,
    remove_record,
    write_record,
)
from lmir_es.local._releases import Release

_START_TIMEOUT = 180
_STOP_TIMEOUT = 30
_EXEC_TIMEOUT = 10
_POLL_INTERVAL = 0.1
# A node is red while it recovers. One that stays red and idle has a broken index, and must still
# start, or the index could never be deleted.
_MAX_IDLE_RED_POLLS = 30


@dataclass(frozen=True)
class LocalNode:
    """A node's configuration. `settings` override opensearch.yml.

    With `detach`, it outlives the terminal. With `isolate`, only the account that starts it can
    reach it.
    """

    release: Release
    directory: Path
    java_options: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    detach: bool = True
    isolate: bool = False

    def start(self, *, progress: bool = False) -> ProcessRecord:
        """Start the node unless it is running, and return its record once it can be searched."""
        create_accessible_directory(self.directory.parent)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        with self._create_lock():
            record, port = self.find_running_record(), None
            if record and (reason := self._get_restart_reason(record)):
                if progress:
                    print(f"Restarting the local server: {reason}", file=sys.stderr)
                port = record.port  # running programs may still use its URL
                self._terminate(kill=False)
            elif record:
                # It is overloaded, still starting for a caller that was killed, or shutting down.
                try:
                    return self._wait_until_ready(record)
                except LocalServerError:
                    if self.find_running_record():
                        raise
            record = self._launch(port, progress=progress)
            try:
                return self._wait_until_ready(record)
            except BaseException:
                self._terminate(kill=True)
                raise

    def find_running_record(self) -> ProcessRecord | None:
        """Return the record of the node's process, or None if it is not running."""
        record = read_record(self.directory)
        return record if record and _find_process(record) else None

    def stop(self, *, kill: bool = False) -> bool:
        """Stop the node, immediately with `kill`, and return whether it was running."""
        if not self.directory.exists():
            return False
        with self._create_lock():
            return self._terminate(kill=kill)

    def _create_lock(self) -> FileLock:
        return FileLock(self.directory / "server.lock")

    def _get_restart_reason(self, record: ProcessRecord) -> str | None:
        if self.isolate and record.isolated is None:
            return "an earlier lmir_es started it without isolation"
        return "its relay has stopped" if record.is_relay_down() else None

    def _launch(self, port: int | None, *, progress: bool) -> ProcessRecord:
        installation = install_release(self.release, progress=progress)
        if progress:
            print(f"Starting OpenSearch {self.release.version}", file=sys.stderr)
        name = f"lmir-es-{secrets.token_hex(8)}"
        with create_listener(port) if self.isolate else nullcontext() as listener:
            pid = launch_process(
                installation,
                self.directory,
                name,
                java_options=self.java_options,
                settings=self.settings,
                detach=self.detach,
                listener=listener,
            )
        record = ProcessRecord(name, pid, isolated=self.isolate)
        write_record(self.directory, record)
        return record

    def _wait_until_ready(self, record: ProcessRecord) -> ProcessRecord:
        process = None
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(record.pid)
        deadline = time.monotonic() + _START_TIMEOUT
        idle_red_polls = 0
        while process and _is_alive(process):
            port = self._read_port()
            health = fetch_json(port, "/_cluster/health?timeout=1s") if port else {}
            pending = health.get("initializing_shards"), health.get("number_of_pending_tasks")
            idle_red_polls = idle_red_polls + 1 if pending == (0, 0) else 0
            if health.get("status") in ("green", "yellow") or idle_red_polls > _MAX_IDLE_RED_POLLS:
                record = record._replace(port=port, isolated=bool(record.isolated))
                write_record(self.directory, record)
                return record
            if time.monotonic() > deadline:
                raise self._create_error(f"did not respond within {_START_TIMEOUT} s")
            time.sleep(_POLL_INTERVAL)
        raise self._create_error("stopped while starting")

    def _read_port(self) -> int | None:
        try:
            return int((self.directory / PORTS_FILE).read_text().rpartition(":")[2])
        except (FileNotFoundError, ValueError):
            return None

    def _terminate(self, *, kill: bool) -> bool:
        record = read_record(self.directory)
        if process := _find_process(record) if record else None:
            with suppress(psutil.NoSuchProcess):
                if not kill:
                    process.terminate()
                if kill or not _wait_for_exit(process):
                    process.kill()
            if not _wait_for_exit(process):
                raise self._create_error(f"(pid {process.pid}) did not stop")
        remove_record(self.directory)
        return process is not None

    def _create_error(self, event: str) -> LocalServerError:
        log = self.directory / LOG_FILE
        cause = _extract_cause(log.read_text(encoding="utf-8", errors="replace"))
        return LocalServerError(f"OpenSearch {self.release.version} {event}: {cause} (log: {log})")


def _find_process(record: ProcessRecord) -> psutil.Process | None:
    """Return the process of `record`, and never another that has reused its pid."""
    with suppress(psutil.Error, TypeError, ValueError):
        process = psutil.Process(record.pid)
        if format_name_argument(record.name) in _read_arguments(process):
            return process
    return None


def _read_arguments(process: psutil.Process) -> list[str]:
    """Return the command line of `process`, retrying while an exec leaves it empty."""
    deadline = time.monotonic() + _EXEC_TIMEOUT  # a kernel thread's is always empty
    while not (arguments := process.cmdline()) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
    return arguments


def _is_alive(process: psutil.Process) -> bool:
    try:
        # Java's main thread becomes a zombie while the others still hold the ports and the data.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _wait_for_exit(process: psutil.Process) -> bool:
    # psutil's own wait never returns for an orphan in a container that has no init to reap it.
    deadline = time.monotonic() + _STOP_TIMEOUT
    while _is_alive(process) and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)
    return not _is_alive(process)


def _extract_cause(log: str) -> str:
    """Return the innermost Java exception in `log`, or else its last lines."""
    exceptions: list[str] = re.findall(r"\w+(?:Exception|Error)(?:: |\[).*", log)
    lines = exceptions[-1:] or log.strip().splitlines()[-3:] or ["its log is empty"]
    return " ".join(lines)[:400]
