"""Isolates a server from the machine's other accounts, using `_relay`."""

import socket
import subprocess
import sys
from collections.abc import Mapping

import msgspec

from lmir_es.local import _relay
from lmir_es.local._directories import Account, get_server_account
from lmir_es.local._relay import HOST


def _build_relay_command(*settings: object) -> list[str]:
    arguments = (msgspec.json.encode(setting).decode() for setting in settings)
    return [sys.executable, "-I", "-S", _relay.__file__, *arguments]


def find_isolation_error() -> str | None:
    """Probe whether a server can be isolated here, and return the reason if it cannot."""
    if sys.platform != "linux":
        return "that needs Linux"
    command = _build_relay_command(get_server_account())
    probe = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if probe.returncode == 0:
        return None
    last_line = probe.stderr.strip().rpartition("\n")[2]
    return last_line or f"the probe exited with status {probe.returncode}"


def create_listener(preferred_port: int | None) -> socket.socket:
    """Return a loopback listener on `preferred_port`, or on any free port if that is in use."""
    try:
        return socket.create_server((HOST, preferred_port or 0), backlog=socket.SOMAXCONN)
    except OSError:
        return socket.create_server((HOST, 0), backlog=socket.SOMAXCONN)


def wrap_with_relay(
    command: list[str],
    listener: socket.socket,
    account: Account | None,
    environment: Mapping[str, str],
) -> list[str]:
    """Return a command that runs `command` in isolation. Its process must inherit `listener`."""
    return _build_relay_command(account, [listener.fileno(), environment]) + command
