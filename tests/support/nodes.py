"""Temporary OpenSearch nodes, standalone or as a cluster."""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import urllib3

from lmir_es.local._node import LocalNode
from lmir_es.local._releases import DEFAULT_VERSION, Release, find_release

_NO_VERIFICATION_OPTIONS = ("-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote")
SHORT_LIVED_JAVA_OPTIONS = (
    *_NO_VERIFICATION_OPTIONS,
    "-XX:TieredStopAtLevel=1",
    # Without C2 the default code cache is 48 MB, which compiled scripts would fill.
    "-XX:ReservedCodeCacheSize=240m",
)

# These save a seventh of a node's CPU time. G1's write barriers are slow without C2.
_SERIAL_COLLECTOR_OPTIONS = (
    "-XX:-UseG1GC",
    "-XX:+UseSerialGC",
    "-XX:+UseTransparentHugePages",
)

_RAM_DIRECTORY = Path("/dev/shm")
_MIN_FREE_RAM_BYTES = 4 << 30


class TemporaryNode:
    """A node that keeps its URL and its data when it is killed and started again."""

    def __init__(self, node: LocalNode) -> None:
        self._node = node
        self.url = ""
        self.name = ""  # as in _cat/shards; each start has a new one

    def start(self) -> None:
        """Start the node unless it is running, and wait until it is ready."""
        record = self._node.start(progress=True)
        self.url, self.name = record.url, record.name
        self._node = replace(self._node, settings={**self._node.settings, "http.port": record.port})

    def kill(self) -> None:
        """Send SIGKILL to the node and wait for its exit."""
        self._node.stop(kill=True)


class TemporaryCluster:
    """Temporary nodes that form one cluster."""

    def __init__(self, nodes: list[TemporaryNode]) -> None:
        self.nodes = nodes

    @property
    def urls(self) -> list[str]:
        """The URL of each node."""
        return [node.url for node in self.nodes]

    def start(self) -> None:
        """Start the nodes concurrently, because none is ready without a quorum."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(TemporaryNode.start, self.nodes))
        self.wait_for_health(wait_for_nodes=str(len(self.nodes)))

    def wait_for_health(self, **conditions: str) -> None:
        """Wait for cluster health `conditions`, such as `wait_for_status="green"`."""
        fields = {**conditions, "timeout": "60s"}
        url = f"{self.nodes[0].url}/_cluster/health"
        response = urllib3.request("GET", url, fields=fields, timeout=70)
        assert response.status == 200, response.data


def create_test_release(
    version: str, *, optimizing_compiler: bool = False, g1_collector: bool = False
) -> Release:
    """Return release `version` with JVM options that cut the CPU time of a short-lived node.

    The optimizing compiler (C2) costs more than it saves unless the node indexes large collections.
    Such a node, and one with `g1_collector`, keeps the garbage collector of a production node.
    """
    release = find_release(version)
    # OpenSearch 3's agent checks the permissions of plugins, and a test node has no plugins.
    # Without it, starting a node and creating an index take a third less CPU time.
    options = [option for option in release.java_options if not option.startswith("-javaagent:")]
    if len(options) < len(release.java_options):
        options.append(f"-Xbootclasspath/a:agent/opensearch-agent-bootstrap-{version}-SNAPSHOT.jar")
    options += _NO_VERIFICATION_OPTIONS if optimizing_compiler else SHORT_LIVED_JAVA_OPTIONS
    if not (optimizing_compiler or g1_collector):
        options += _SERIAL_COLLECTOR_OPTIONS
    return release._replace(java_options=tuple(options))


def create_node(
    release: Release,
    directory: Path,
    heap: str = "1g",
    settings: Mapping[str, object] | None = None,
) -> TemporaryNode:
    """Return the node whose files are in `directory`, without starting it."""
    settings, java_options = dict(settings or {}), (f"-Xmx{heap}",)
    if "-XX:+UseSerialGC" in release.java_options:
        # This collector lets garbage fill the heap, which would trip the parent circuit breaker.
        settings["indices.breaker.total.use_real_memory"] = False
        java_options += ("-Xms384m", "-Xmn192m")
    return TemporaryNode(LocalNode(release, directory, java_options, settings, detach=False))


@contextmanager
def create_temporary_directory(*, in_memory: bool = False) -> Iterator[Path]:
    """Yield a directory that the server's account can enter, unlike root's `tmp_path`.

    With `in_memory`, it is on a RAM disk if there is a usable one, so that fsync costs nothing.
    """
    parent = _RAM_DIRECTORY if in_memory and _has_ram_disk() else None
    with tempfile.TemporaryDirectory(prefix="lmir-es-test-", dir=parent) as name:
        directory = Path(name).resolve()
        directory.chmod(0o711)
        yield directory


@contextmanager
def start_single_node(
    version: str = DEFAULT_VERSION,
    *,
    heap: str = "1g",
    settings: Mapping[str, object] | None = None,
) -> Iterator[TemporaryNode]:
    """Yield a running node that no other test uses. `settings` override opensearch.yml."""
    with _create_temporary_node(version, heap, settings) as node:
        node.start()
        yield node


@contextmanager
def start_three_node_cluster(version: str = DEFAULT_VERSION) -> Iterator[TemporaryCluster]:
    """Yield a running cluster of three nodes."""
    ports = _find_free_ports(3)
    addresses = [f"127.0.0.1:{port}" for port in ports]
    discovery = {
        "discovery.type": "zen",
        "discovery.seed_hosts": addresses,
        "cluster.initial_cluster_manager_nodes": addresses,
    }
    with ExitStack() as stack:
        nodes = [
            _create_temporary_node(version, "512m", {**discovery, "transport.port": port})
            for port in ports
        ]
        cluster = TemporaryCluster([stack.enter_context(node) for node in nodes])
        cluster.start()
        yield cluster


@contextmanager
def _create_temporary_node(
    version: str, heap: str, settings: Mapping[str, object] | None
) -> Iterator[TemporaryNode]:
    with create_temporary_directory(in_memory=True) as directory:
        node = create_node(create_test_release(version), directory, heap, settings)
        try:
            yield node
        finally:
            node.kill()


def _has_ram_disk() -> bool:
    return (
        os.access(_RAM_DIRECTORY, os.W_OK)
        and shutil.disk_usage(_RAM_DIRECTORY).free >= _MIN_FREE_RAM_BYTES
        # The JVM loads native libraries from the node's directory.
        and not os.statvfs(_RAM_DIRECTORY).f_flag & os.ST_NOEXEC
    )


def _find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]
