"""Temporary nodes that the local server cannot be: Elasticsearch, and OpenSearch with plugins.

Each runs its distribution's own launcher, in a private copy of the distribution.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from lmir_es.local._directories import get_server_account
from lmir_es.local._install import install_release
from lmir_es.local._launch import LOG_FILE, NODE_SETTINGS, PORTS_FILE
from lmir_es.local._releases import DEFAULT_VERSION, find_release
from tests.support.accounts import get_user_options
from tests.support.maven import fetch_artifact
from tests.support.nodes import SHORT_LIVED_JAVA_OPTIONS, create_temporary_directory

ELASTICSEARCH_VERSIONS = ("8.19.21", "9.5.4")
# The security and neural-search plugins were not available for 3.5.0.
PLUGIN_VERSION = "2.19.1"

_START_TIMEOUT = 240


class DistributionNode(NamedTuple):
    """A node whose HTTP port is bound. A security plugin may still be initializing."""

    port: int
    home: Path

    @property
    def url(self) -> str:
        """The node's URL, unless its settings enable TLS."""
        return f"http://127.0.0.1:{self.port}"


@contextmanager
def start_elasticsearch(
    version: str,
    *,
    settings: Mapping[str, object] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Iterator[DistributionNode]:
    """Yield a node of Elastic's minimal distribution, which has no Painless and few analyzers.

    `settings` override elasticsearch.yml. `files` maps paths under `config` to their content.
    """
    archive = fetch_artifact(
        f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip"
    )
    java_path = install_release(find_release(DEFAULT_VERSION), progress=True).java_path
    settings = {"xpack.security.enabled": False, **(settings or {})}
    with create_temporary_directory(in_memory=True) as directory:
        shutil.unpack_archive(archive, directory)
        home = directory / f"elasticsearch-{version}"
        with _run_node("elasticsearch", home, java_path, settings, files or {}) as node:
            yield node


@contextmanager
def start_opensearch_with_plugins(
    version: str,
    plugins: Iterable[str],
    *,
    settings: Mapping[str, object] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Iterator[DistributionNode]:
    """Yield an OpenSearch node with `plugins`, such as "opensearch-security".

    `settings` override opensearch.yml. `files` maps paths under `config` to their content, and
    replaces the defaults that a plugin puts in `config/PLUGIN`.
    """
    installation = install_release(find_release(version), progress=True)
    with create_temporary_directory(in_memory=True) as directory:
        home = shutil.copytree(installation.home, directory / "opensearch")
        for plugin in plugins:
            archive = fetch_artifact(f"org.opensearch.plugin:{plugin}:{version}.0:zip")
            shutil.unpack_archive(archive, home / "plugins" / plugin)
            if (config_directory := home / "plugins" / plugin / "config").exists():
                config_directory.rename(home / "config" / plugin)
        with _run_node(
            "opensearch", home, installation.java_path, settings or {}, files or {}
        ) as node:
            yield node


@contextmanager
def _run_node(
    engine: Literal["elasticsearch", "opensearch"],
    home: Path,
    java_path: Path,
    settings: Mapping[str, object],
    files: Mapping[str, bytes],
) -> Iterator[DistributionNode]:
    files = {f"{engine}.yml": json.dumps({**NODE_SETTINGS, **settings}).encode(), **files}
    for name, content in files.items():
        (path := home / "config" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (home / "tmp").mkdir()
    # A zip archive is unpacked without its modes.
    for script in (home / "bin").iterdir():
        script.chmod(0o755)
    prefix = "ES" if engine == "elasticsearch" else "OPENSEARCH"
    environment = {
        "PATH": os.defpath,
        "LC_ALL": "C.UTF-8",
        f"{prefix}_JAVA_HOME": str(java_path.parents[1]),
        f"{prefix}_JAVA_OPTS": " ".join(
            ["-Xms1g", "-Xmx1g", "-XX:-AlwaysPreTouch", *SHORT_LIVED_JAVA_OPTIONS]
        ),
        f"{prefix}_TMPDIR": str(home / "tmp"),
    }
    options = {}
    if account := get_server_account():
        options = get_user_options(account.uid)
        for path in (home, *home.rglob("*")):
            os.chown(path, *account, follow_symlinks=False)
    with (home / LOG_FILE).open("wb") as log:
        process = psutil.Popen(
            [home / "bin" / engine],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **options | {"cwd": home},
        )
    try:
        yield DistributionNode(_wait_for_port(process, home), home)
    finally:
        _kill_process_tree(process)


def _wait_for_port(process: psutil.Popen, home: Path) -> int:
    deadline = time.monotonic() + _START_TIMEOUT
    while not (home / PORTS_FILE).exists():
        if process.poll() is not None or time.monotonic() > deadline:
            log = (home / LOG_FILE).read_text("utf-8", errors="replace")
            raise RuntimeError(f"{home.name} did not start. Its log ends with:\n{log[-5000:]}")
        time.sleep(0.1)
    return int((home / PORTS_FILE).read_text().rpartition(":")[2])


def _kill_process_tree(process: psutil.Popen) -> None:
    """Kill `process` and its children: Elasticsearch's server is a child of its launcher."""
    if process.poll() is not None:
        return
    children = process.children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    # The launcher reaps its child, so no zombie is left where there is no init process.
    psutil.wait_procs(children, timeout=10)
    with suppress(psutil.NoSuchProcess):
        process.kill()
    process.wait()
