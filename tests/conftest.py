"""The servers and the data that tests share. docs/testing.md lists the settings."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.targets import (
    ServerPool,
    create_shared_directory,
    list_targets,
    start_elasticsearch_targets,
)

pytest_plugins = ["tests.support.missing_modules", "tests.fixtures"]

# Every run tries the same examples, and a slow response does not fail a test.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

os.environ["COLUMNS"] = "120"  # the CLI truncates text to the terminal's width
os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"
# Idle BLAS threads spin, which takes CPU time from the server and the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The default threshold spends a sixth of the import time on collections that free nothing.
gc.set_threshold(20_000)

_TARGETS = list_targets()
_SHARED_DIRECTORY = pytest.StashKey[Path]()
_ELASTICSEARCH_URLS = pytest.StashKey[dict[str, str]]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "integration: runs on every target, through `server_url`")
    if hasattr(config, "workerinput"):
        config.stash[_SHARED_DIRECTORY] = Path(config.workerinput["shared_directory"])
        config.stash[_ELASTICSEARCH_URLS] = config.workerinput["elasticsearch_urls"]
    else:
        # The controller owns the shared nodes, because it outlives every xdist worker.
        stack = ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_SHARED_DIRECTORY] = stack.enter_context(create_shared_directory())
        config.stash[_ELASTICSEARCH_URLS] = start_elasticsearch_targets(stack)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node) -> None:
    node.workerinput["shared_directory"] = str(node.config.stash[_SHARED_DIRECTORY])
    node.workerinput["elasticsearch_urls"] = node.config.stash[_ELASTICSEARCH_URLS]


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if "server_url" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def server_pool(pytestconfig: pytest.Config) -> Iterator[ServerPool]:
    stash = pytestconfig.stash
    with ServerPool(stash[_SHARED_DIRECTORY], stash[_ELASTICSEARCH_URLS]) as pool:
        yield pool


@pytest.fixture(scope="session", params=_TARGETS, ids=lambda target: target.name)
def server_url(request: pytest.FixtureRequest, server_pool: ServerPool) -> str:
    """The URL of each target in turn."""
    return server_pool.get_url(request.param)


@pytest.fixture(scope="session")
def default_server_url(server_pool: ServerPool) -> str:
    """The URL of the first target, for tests that do not depend on the engine."""
    return server_pool.get_url(_TARGETS[0])


@pytest.fixture(scope="session")
def data_directory() -> Path:
    """The directory of public test collections."""
    name = os.environ.get("LMIR_ES_DATA")
    if not name:
        pytest.skip("set LMIR_ES_DATA to a directory of test collections")
    if not Path(name).is_dir():
        pytest.fail(f"LMIR_ES_DATA is not a directory: {name}")
    return Path(name).resolve()


@pytest.fixture(scope="session")
def collection_server_url(data_directory: Path, server_pool: ServerPool) -> str:
    """The URL of the first target, tuned for the public collections; needs `LMIR_ES_DATA`."""
    return server_pool.get_url(_TARGETS[0]._replace(optimizing_compiler=True))
