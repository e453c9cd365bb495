"""Prepares a node's directory and launches its Java process."""

import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from lmir_es.local._directories import Account, get_server_account
from lmir_es.local._install import Installation
from lmir_es.local._isolation import wrap_with_relay
from lmir_es.local._relay import HOST

LOG_FILE = "server.log"
PORTS_FILE = "logs/http.ports"

NODE_SETTINGS = {
    "cluster.name": "lmir-es",
    "discovery.type": "single-node",
    "network.host": HOST,
    # The system picks free ports, and the node writes them to a file.
    "http.port": 0,
    "transport.port": 0,
    "node.portsfile": True,
    # The default watermarks make indices read-only on a disk with many gigabytes left.
    "cluster.routing.allocation.disk.threshold_enabled": False,
}

# The caller's environment can contain secrets, or options meant for another Java.
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}

_LOG4J_CONFIG = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1}] [%node_name]%marker %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""

# The options of bin/opensearch, without GC logging and AlwaysPreTouch. That script itself
# fails on paths with spaces and starts four other JVMs first.
_JAVA_OPTIONS = (
    "-Xss1m",
    "-XX:+UseG1GC",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:-OmitStackTraceInFastThrow",
    "--add-modules=jdk.incubator.vector",
    "-Dfile.encoding=UTF-8",
    "-Djava.awt.headless=true",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dio.netty.recycler.maxCapacityPerThread=0",
    "-Dio.netty.allocator.numDirectArenas=0",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
    "-Dopensearch.distribution.type=tar",
)


def format_name_argument(name: str) -> str:
    """Return the command-line argument that identifies the process of the node `name`."""
    return f"-Enode.name={name}"


def launch_process(
    installation: Installation,
    directory: Path,
    name: str,
    *,
    java_options: tuple[str, ...],
    settings: Mapping[str, object],
    detach: bool,
    listener: socket.socket | None,
) -> int:
    """Start the node and return its pid. With `listener`, it is reachable only through that."""
    account = get_server_account()
    if listener:
        # The address that the node publishes is then also valid outside its namespace.
        settings = {**settings, "http.port": listener.getsockname()[1], "transport.port": 9300}
    _prepare_directory(directory, settings, account)
    command = [
        str(installation.java_path),
        *_JAVA_OPTIONS,
        *installation.release.java_options,
        *java_options,
        f"-XX:ErrorFile={directory}/logs/crash.log",
        f"-Djava.io.tmpdir={directory}/tmp",
        f"-Dopensearch.path.home={installation.home}",
        f"-Dopensearch.path.conf={directory}/config",
        f"--class-path={installation.home}/lib/*",
        "org.opensearch.bootstrap.OpenSearch",
        format_name_argument(name),
    ]
    options: dict[str, Any] = {"env": _ENVIRONMENT}
    if listener:
        command = wrap_with_relay(command, listener, account, _ENVIRONMENT)
        options = {"pass_fds": [listener.fileno()]}
    elif account:
        options |= {"user": account.uid, "group": account.gid, "extra_groups": []}
    with (directory / LOG_FILE).open("wb") as log:
        process = subprocess.Popen(
            command,
            cwd=installation.home,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=detach,
            **options,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # reaps the child
    return process.pid


def _prepare_directory(
    directory: Path, settings: Mapping[str, object], account: Account | None
) -> None:
    # Access is revoked first and granted last, so that root never follows a planted symlink.
    directory.chmod(0o700)
    for subdirectory in ("config", "logs", "tmp"):
        if (directory / subdirectory).exists():
            shutil.rmtree(directory / subdirectory)
        (directory / subdirectory).mkdir(mode=0o700)
    (directory / "indices").mkdir(mode=0o700, exist_ok=True)

    paths = {"path.data": str(directory / "indices"), "path.logs": str(directory / "logs")}
    files = {
        "config/opensearch.yml": msgspec.json.encode(
            {**NODE_SETTINGS, **paths, **settings}
        ).decode(),
        "config/log4j2.properties": _LOG4J_CONFIG,
    }
    for file, text in files.items():
        (directory / file).write_text(text, encoding="utf-8")

    if account:
        for subdirectory in ("config", "logs", "tmp", "indices"):
            _change_owner(directory / subdirectory, account)
        os.chown(directory, -1, account.gid)
        directory.chmod(0o710)


def _change_owner(tree: Path, account: Account) -> None:
    """Give `tree` to `account`; version 0.1 gave it to `nobody`. The root marks completion."""
    if tree.stat().st_uid == account.uid:
        return
    for _, directories, files, parent in os.fwalk(tree.resolve()):
        for name in (*directories, *files):
            os.chown(name, *account, dir_fd=parent, follow_symlinks=False)
    os.chown(tree, *account)
