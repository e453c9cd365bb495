"""Both engines' Java clients, with `lmir-es serve --allow-writes` as their only URL."""

import subprocess
from collections import Counter
from pathlib import Path

import pytest

from scripts.serving import run_gateway
from tests.e2e.test_gateway_clients import (
    DOCUMENTS,
    QUERY,
    QUERY_TEXT,
    require_opensearch,
    run_script,
)
from tests.fixtures import IndexSandbox
from tests.support.distributions import ELASTICSEARCH_VERSIONS, start_elasticsearch
from tests.support.maven import needs_maven
from tests.support.responses import get_ids

pytestmark = needs_maven

PROJECT_DIRECTORY = Path(__file__).with_name("java_clients")
KIND_DOCUMENTS = [document | {"kind": "xyz"[n % 3]} for n, document in enumerate(DOCUMENTS)]
JAVA_OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def compile_driver(profile, class_name, output_directory):
    """Compile `class_name` against the client of the Maven `profile`, and return its command."""
    class_path_file = output_directory / "class_path"
    command = ["mvn", "--quiet", "--batch-mode", f"-P{profile}", "dependency:build-classpath"]
    subprocess.run(
        [*command, f"-Dmdep.outputFile={class_path_file}"], cwd=PROJECT_DIRECTORY, check=True
    )
    class_path = ["-cp", f"{output_directory}:{class_path_file.read_text()}"]
    command = ["javac", *(f"-J{option}" for option in JAVA_OPTIONS), "-proc:none", *class_path]
    source = PROJECT_DIRECTORY / f"{class_name}.java"
    command += ["-sourcepath", PROJECT_DIRECTORY, "-d", output_directory]
    subprocess.run([*command, source], check=True)
    return ["java", *JAVA_OPTIONS, *class_path, class_name]


def list_hits(response):
    """The high-level client keeps a score in single precision."""
    return [
        [hit["_id"], pytest.approx(hit["_score"]), hit["_source"], hit.get("highlight", {})]
        for hit in response["hits"]["hits"]
    ]


def compute_expected_results(sandbox, name):
    """Return what a driver must print, from the library and the engine, without the gateway."""
    index, body = sandbox.cluster.index(name), {"query": QUERY}
    highlighted = index.search_body(body | {"highlight": {"fields": {"text": {}}}})
    engine_ids = get_ids(sandbox.request_json("POST", f"{name}/_search", body | {"size": 200}))
    assert get_ids(highlighted) != engine_ids[:10]
    sorted_body = body | {"sort": ["_score", "key.keyword"], "size": 200}
    return {
        "bulk_errors": False,
        "get": KIND_DOCUMENTS[0],
        "search": list_hits(highlighted),
        "total": len(DOCUMENTS),
        "kinds": Counter(document["kind"] for document in KIND_DOCUMENTS),
        "msearch": list_hits(index.search_body(body)),
        "msearch_error": "index_not_found_exception",
        "scroll": engine_ids,
        "scroll_cleared": True,
        "search_after": get_ids(index.search_body(sorted_body)),
        "error": [404, "index_not_found_exception"],
    }


def assert_driver_results(sandbox, command):
    # A long deadline, so that a busy machine does not cause a fallback to the engine's order.
    with run_gateway(sandbox.url, "--allow-writes", "--deadline-ms", "30000") as url:
        for gzip in (False, True):
            name = sandbox.generate_name()
            options = {"url": url, "index": name, "text": QUERY_TEXT, "gzip": gzip}
            results = run_script(command, options | {"documents": KIND_DOCUMENTS})
            assert results == compute_expected_results(sandbox, name), f"gzip={gzip}"


@pytest.mark.parametrize(
    ("profile", "class_name"),
    [("opensearch", "OpenSearchDriver"), ("opensearch-high-level", "HighLevelDriver")],
)
def test_opensearch_client(default_sandbox, tmp_path, profile, class_name):
    require_opensearch(default_sandbox)
    assert_driver_results(default_sandbox, compile_driver(profile, class_name, tmp_path))


@pytest.mark.parametrize("version", ELASTICSEARCH_VERSIONS)
def test_elasticsearch_client(tmp_path, version):
    major = version.partition(".")[0]
    command = compile_driver(f"elasticsearch-{major}", f"Elasticsearch{major}Driver", tmp_path)
    with start_elasticsearch(version) as node, IndexSandbox(node.url) as sandbox:
        assert_driver_results(sandbox, command)
