"""Run docker-compose.yml on each image in LMIR_ES_TEST_IMAGE.

The Dockerfile is built on LMIR_ES_TEST_BASE_IMAGE if that is set, and otherwise on its default.
"""

import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import urllib3

from tests.support.responses import get_ids
from tests.support.targets import get_engine_name, list_images

COMPOSE_FILE = Path(__file__).parents[2] / "docker-compose.yml"

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not list_images(), reason="set LMIR_ES_TEST_IMAGE to run containers"),
]


@pytest.fixture
def run_compose(image: str) -> Iterator[Callable[..., str]]:
    """A function that runs Compose commands in a temporary project, on free ports."""
    engine = get_engine_name(image)
    plugin_check = subprocess.run(["docker", "compose", "version"], capture_output=True)
    program = ["docker", "compose"] if plugin_check.returncode == 0 else ["docker-compose"]
    options = [
        "-f",
        COMPOSE_FILE,
        "-p",
        f"lmir-es-test-{secrets.token_hex(4)}",
        "--profile",
        engine,
    ]
    variables = {
        f"{engine.upper()}_IMAGE": image,
        f"{engine.upper()}_PORT": "0",
        "SERVE_BASE_IMAGE": os.environ.get("LMIR_ES_TEST_BASE_IMAGE", ""),
        "SERVE_CLUSTER_URL": f"http://{engine}:9200",
        "SERVE_PORT": "0",
    }

    def run_command(*arguments: str) -> str:
        return subprocess.check_output(
            [*program, *options, *arguments],
            env={**os.environ, **variables, "LMIR_ES_HEAP": "1g"},
            text=True,
            timeout=600,
        ).strip()

    yield run_command
    run_command("--profile", "serve", "down", "--volumes", "--rmi", "local")


@pytest.mark.parametrize("image", list_images())
def test_compose_listens_on_loopback_and_persists_data(image, run_compose):
    engine = get_engine_name(image)
    run_compose("up", "--wait")
    assert run_compose("ps", "--services") == engine
    address = run_compose("port", engine, "9200")
    assert address.startswith("127.0.0.1:")
    created = urllib3.request("PUT", f"http://{address}/kept/_doc/1", json={"a": 1}, timeout=60)
    assert created.status == 201

    run_compose("down")
    run_compose("up", "--wait")
    address = run_compose("port", engine, "9200")
    document = urllib3.request("GET", f"http://{address}/kept/_source/1", timeout=60)
    assert document.json() == {"a": 1}


@pytest.mark.parametrize("image", list_images())
def test_compose_builds_a_gateway_that_reranks(image, run_compose):
    run_compose("--profile", "serve", "up", "--build", "--wait")
    engine_url = "http://" + run_compose("port", get_engine_name(image), "9200")
    gateway_url = "http://" + run_compose("--profile", "serve", "port", "serve", "9280")
    assert gateway_url.startswith("http://127.0.0.1:")
    assert run_compose("--profile", "serve", "exec", "-T", "serve", "id", "-un") == "lmir"

    # BM25 ties these, so the engine returns them in the order of indexing.
    texts = {"unrelated": "table tennis match score", "related": "table chair wooden furniture"}
    for document_id, text in texts.items():
        url = f"{engine_url}/products/_doc/{document_id}?refresh=true"
        assert urllib3.request("PUT", url, json={"text": text}, timeout=60).status == 201
    body = {"query": {"match": {"text": "oak dining table"}}}
    direct, reranked = (
        urllib3.request("POST", f"{url}/products/_search", json=body, timeout=60).json()
        for url in (engine_url, gateway_url)
    )
    assert reranked["lmir_es"]["ranked_by"] == "lmir_es"
    assert get_ids(direct) == ["unrelated", "related"]
    assert get_ids(reranked) == ["related", "unrelated"]
    assert urllib3.request("DELETE", f"{gateway_url}/products", timeout=60).status == 403
