"""The servers that the integration tests run on, selected by environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock

from lmir_es.local._releases import DEFAULT_VERSION
from tests.support.distributions import start_elasticsearch
from tests.support.nodes import (
    TemporaryNode,
    create_node,
    create_temporary_directory,
    create_test_release,
)

_HOSTED_SETTINGS = {
    "http.max_content_length": "10mb",
    "rest.action.multi.allow_explicit_index": "false",
}


class Target(NamedTuple):
    """A server to test on. `source` is a URL, an image or a version, according to `kind`."""

    name: str
    kind: Literal["url", "image", "opensearch", "elasticsearch"]
    source: str
    optimizing_compiler: bool = False


def list_targets() -> list[Target]:
    """Return the targets that the LMIR_ES_TEST_* variables select."""
    # URLs are numbered because one may contain a password, and names appear in test reports.
    targets = [
        Target(f"url{number}", "url", url)
        for number, url in enumerate(_split_variable("LMIR_ES_TEST_URL"), start=1)
    ]
    targets += [Target(image.rpartition("/")[2], "image", image) for image in list_images()]
    names = _split_variable("LMIR_ES_TEST_VERSIONS") or [DEFAULT_VERSION]
    return targets or list(map(_parse_version, names))


def _parse_version(name: str) -> Target:
    if (version := name.removeprefix("elasticsearch-")) != name:
        return Target(name, "elasticsearch", version)
    return Target(f"opensearch-{name}", "opensearch", name)


def start_elasticsearch_targets(stack: ExitStack) -> dict[str, str]:
    """Start the Elasticsearch targets until `stack` closes, and return their URLs by version."""
    return {
        target.source: stack.enter_context(start_elasticsearch(target.source)).url
        for target in list_targets()
        if target.kind == "elasticsearch"
    }


def list_images() -> list[str]:
    """Return the container images in LMIR_ES_TEST_IMAGE."""
    return _split_variable("LMIR_ES_TEST_IMAGE")


def get_engine_name(image: str) -> str:
    """Return "elasticsearch" or "opensearch", according to the name of `image`."""
    return "elasticsearch" if "elasticsearch" in image.rpartition("/")[2] else "opensearch"


@contextmanager
def create_shared_directory() -> Iterator[Path]:
    """Yield the directory of the nodes that all workers share, and kill those nodes on exit."""
    with create_temporary_directory(in_memory=True) as directory:
        try:
            yield directory
        finally:
            for node_directory in directory.iterdir():
                # A node is found by its directory, whatever its release.
                create_node(create_test_release(DEFAULT_VERSION), node_directory).kill()


class ServerPool(ExitStack):
    """Starts each target on first use, and stops its containers on exit.

    OpenSearch nodes are in `shared_directory`, so that one worker starts each for all of them.
    """

    def __init__(self, shared_directory: Path, elasticsearch_urls: Mapping[str, str]) -> None:
        super().__init__()
        self._shared_directory = shared_directory
        self._elasticsearch_urls = elasticsearch_urls
        self._urls: dict[Target, str] = {}

    def get_url(self, target: Target) -> str:
        """Return the URL of `target`, after starting it if necessary."""
        if target not in self._urls:
            self._urls[target] = self._start_target(target)
        return self._urls[target]

    @contextmanager
    def lock_exclusive_node(self) -> Iterator[TemporaryNode]:
        """Yield a running node that no other worker uses until the block ends.

        It has the heap size, garbage collector and request limits of a small hosted cluster.
        """
        directory = self._shared_directory / "exclusive"
        directory.mkdir(exist_ok=True)
        release = create_test_release(DEFAULT_VERSION, g1_collector=True)
        with FileLock(directory / "test.lock"):
            node = create_node(release, directory, "1g", _HOSTED_SETTINGS)
            node.start()
            yield node

    def _start_target(self, target: Target) -> str:
        if target.kind == "elasticsearch":
            return self._elasticsearch_urls[target.source]
        if target.kind == "url":
            return target.source
        if target.kind == "image":
            return self.enter_context(_start_container(target.source))
        release = create_test_release(target.source, optimizing_compiler=target.optimizing_compiler)
        compiler = "c2" if target.optimizing_compiler else "c1"
        node = create_node(release, self._shared_directory / f"{target.source}-{compiler}", "2g")
        node.start()
        return node.url


def _split_variable(name: str) -> list[str]:
    return os.environ.get(name, "").replace(",", " ").split()


@contextmanager
def _start_container(image: str) -> Iterator[str]:
    # Importing testcontainers is slow.
    from testcontainers.community.elasticsearch import ElasticSearchContainer
    from testcontainers.community.opensearch import OpenSearchContainer

    if get_engine_name(image) == "elasticsearch":
        container = ElasticSearchContainer(image).with_env("ES_JAVA_OPTS", "-Xms1g -Xmx1g")
        container.with_env("discovery.type", "single-node")
    else:
        container = OpenSearchContainer(image).with_env("OPENSEARCH_JAVA_OPTS", "-Xms1g -Xmx1g")
        container.with_env("DISABLE_INSTALL_DEMO_CONFIG", "true")
    container.with_env("cluster.routing.allocation.disk.threshold_enabled", "false")
    # The server has no authentication, and the default is to publish it on every interface.
    container.ports = {"9200": ("127.0.0.1", None)}
    with container:
        yield f"http://{container.get_container_host_ip()}:{container.get_exposed_port(9200)}"
