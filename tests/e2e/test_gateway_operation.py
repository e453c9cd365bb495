"""The gateway under faults and load, and its configuration, metrics and log.

A proxy between the gateway and the real server injects the faults.
"""

import hashlib
import json
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme
import urllib3

import lmir_es
from lmir_es.limits import DEFAULT_WINDOW
from tests.fixtures import IndexSandbox
from tests.integration.test_pages import TEXT
from tests.integration.test_search_body import BOOSTED_QUERY, OAK_QUERY, create_product_index
from tests.support import rerankers
from tests.support.gateway import start_gateway, wait_until
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.responses import get_ids, get_scores

MAX_REQUESTS = 20
BODY = {"query": OAK_QUERY}
CONFIG = """
deadline_ms = 20000

[[index]]
pattern = "*-slow"
model = "rerank(auto,slow)"
deadline_ms = 300

[[index]]
pattern = "*-broken"
model = "rerank(auto,broken)"

[[index]]
pattern = "*-bm25"
model = "bm25"
window = 7

[[index]]
pattern = "*-off"
rerank = false
"""


@pytest.fixture(scope="module")
def shared_deployment(default_server_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    rerankers.install(directory)
    (directory / "serve.toml").write_text(CONFIG)
    options = [
        "--allow-writes",
        "--max-requests",
        MAX_REQUESTS,
        "--config",
        directory / "serve.toml",
    ]
    python_path = f"{directory}:{Path(__file__).parents[2]}"
    with (
        IndexSandbox(default_server_url) as sandbox,
        Proxy(sandbox.url) as proxy,
        start_gateway(proxy.url, *options, PYTHONPATH=python_path) as gateway,
    ):
        name = create_product_index(sandbox)
        for suffix in ("slow", "broken", "bm25", "off"):
            sandbox.request_json("PUT", f"{name}/_alias/{name}-{suffix}")
        engine_hits = sandbox.request_json("POST", f"{name}/_search", BODY)["hits"]
        yield SimpleNamespace(
            sandbox=sandbox, proxy=proxy, gateway=gateway, name=name, engine_hits=engine_hits
        )


@pytest.fixture
def deployment(shared_deployment):
    """The deployment with a cached mapping, no injected fault and no recorded requests."""
    shared_deployment.proxy.intercept = None
    shared_deployment.gateway.send(f"{shared_deployment.name}/_search", BODY)  # reads the mapping
    shared_deployment.proxy.requests.clear()
    return shared_deployment


@pytest.mark.parametrize(("suffix", "reason"), [("slow", "deadline"), ("broken", "exception")])
def test_a_faulty_reranker_falls_back_to_engine_order(deployment, suffix, reason):
    deployment.gateway.send(f"{deployment.name}-bm25/_search", BODY)
    count = deployment.gateway.read_metric(outcome="fallback", reason=reason)
    response = deployment.gateway.send(f"{deployment.name}-{suffix}/_search", BODY)
    assert response.json()["hits"] == deployment.engine_hits
    assert response.headers["x-lmir-es"] == f"fallback; reason={reason}"
    assert deployment.gateway.read_metric(outcome="fallback", reason=reason) == count + 1
    wait_until(lambda: deployment.gateway.count_lines(f'"reason":"{reason}"'))
    assert not deployment.gateway.count_lines("oak")


def test_a_slow_mapping_request_respects_the_search_timeout(deployment):
    release, alias = threading.Event(), f"{deployment.name}-cold"
    deployment.sandbox.request_json("PUT", f"{deployment.name}/_alias/{alias}")

    def delay_mapping(request, forward):
        return forward(request) if "_search" in request.path or release.wait(30) else None

    deployment.proxy.intercept = delay_mapping
    response = deployment.gateway.send(f"{alias}/_search", BODY | {"timeout": "200ms"})
    release.set()
    assert response.json()["hits"] == deployment.engine_hits
    assert response.headers["x-lmir-es"] == "fallback; reason=deadline"


@pytest.mark.parametrize(
    "fault",
    [ProxyResponse.from_error(400, "too_many_clauses"), ProxyResponse.from_json({"hits": 1})],
)
def test_a_failed_window_request_falls_back_to_the_original_request(deployment, fault):
    deployment.proxy.intercept = lambda request, forward: (
        fault if b'"size"' in request.body else forward(request)
    )
    response = deployment.gateway.send(f"{deployment.name}/_search", BODY)
    assert response.json()["hits"] == deployment.engine_hits
    assert response.headers["x-lmir-es"].startswith("fallback")


def test_only_the_rejected_searches_of_an_msearch_are_retried(deployment):
    words = " ".join(f"w{number}" for number in range(600))
    large_query = {
        "bool": {"must": OAK_QUERY, "should": {"match": {"name": {"query": words, "boost": 2}}}}
    }

    def reject_second_window(request, forward):
        response = forward(request)
        if b"post_filter" in request.body:
            body = response.json()
            body["responses"][1] = ProxyResponse.from_error(400, "too_many_clauses").json()
            return response.with_json(body)
        return response

    deployment.proxy.intercept = reject_second_window
    content = "".join(
        f"{{}}\n{json.dumps({'query': query})}\n" for query in (BOOSTED_QUERY, large_query)
    )
    first, second = deployment.gateway.send(f"{deployment.name}/_msearch", content.encode()).json()[
        "responses"
    ]
    assert (first["lmir_es"]["ranked_by"], second["lmir_es"]["ranked_by"]) == ("lmir_es", "engine")
    assert (
        second["hits"]
        == deployment.sandbox.request_json(
            "POST", f"{deployment.name}/_search", {"query": large_query}
        )["hits"]
    )


@pytest.mark.parametrize("suffix", ["", "-bm25"])
def test_a_search_rejected_with_429_is_not_retried(deployment, suffix):
    deployment.gateway.send(f"{deployment.name}{suffix}/_search", BODY)
    deployment.proxy.requests.clear()
    busy_response = ProxyResponse.from_error(429, "rejected_execution_exception")
    busy_response.headers["retry-after"] = "7"
    deployment.proxy.intercept = lambda request, forward: busy_response
    for _ in range(20):
        response = deployment.gateway.send(f"{deployment.name}{suffix}/_search", BODY)
        assert (response.status, response.headers["retry-after"], response.data) == (
            429,
            "7",
            busy_response.body,
        )
    assert sum("_search" in request.path for request in deployment.proxy.requests) == 20
    assert len(deployment.proxy.requests) <= 21  # a refresh of the mapping can be in flight


@pytest.mark.parametrize(
    ("method", "path"), [("PUT", "_doc/1"), ("DELETE", "_doc/1"), ("POST", "_doc")]
)
def test_a_write_whose_response_is_lost_is_not_retried(deployment, method, path):
    deployment.gateway.send("", method="GET")  # leaves a connection to reuse
    deployment.proxy.intercept = lambda request, forward: None
    assert deployment.gateway.send(f"{deployment.name}/{path}", {}, method).status == 502
    assert sum("_doc" in request.path for request in deployment.proxy.requests) == 1


def test_a_large_write_is_streamed(deployment):
    name = deployment.sandbox.generate_name()
    action = b'{"index":{}}\n{"text":"%b"}\n' % (b"word " * 2000)
    response = deployment.gateway.send(f"{name}/_bulk?refresh=true", action * 300)
    assert (response.status, response.json()["errors"]) == (200, False)
    assert deployment.gateway.send(f"{name}/_count").json()["count"] == 300


def test_excess_requests_are_rejected_and_disconnects_cancel_work(deployment):
    release, address = threading.Event(), urlsplit(deployment.gateway.url)

    def drop_response(request, forward):
        release.wait(30)

    deployment.proxy.intercept = drop_response
    content = json.dumps(BODY)
    request = (
        f"POST /{deployment.name}/_search HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
        f"content-length: {len(content)}\r\n\r\n{content}"
    )
    cancelled_count = deployment.gateway.read_metric(outcome="cancelled")
    try:
        with ExitStack() as connections:
            for _ in range(MAX_REQUESTS):
                connection = socket.create_connection((address.hostname, address.port))
                connections.enter_context(connection).sendall(request.encode())
            wait_until(lambda: len(deployment.proxy.requests) >= MAX_REQUESTS)
            rejection = deployment.gateway.send(f"{deployment.name}/_search", BODY)
            assert (rejection.status, rejection.headers["retry-after"]) == (429, "1")
            assert deployment.gateway.send("_lmir_es/health", method="GET").status == 200
            assert deployment.gateway.send("_lmir_es/ready", method="GET").status == 503
        wait_until(
            lambda: (
                deployment.gateway.read_metric(outcome="cancelled")
                == cancelled_count + MAX_REQUESTS
            )
        )
    finally:
        release.set()
    deployment.proxy.intercept = None
    assert deployment.gateway.send(f"{deployment.name}/_search", BODY).status == 200
    assert (
        sum("_search" in request.path for request in deployment.proxy.requests) == MAX_REQUESTS + 1
    )


def test_an_oversized_window_is_aborted_and_not_requested_again(deployment):
    documents = {f"d{n}": {"text": "oak table", "blob": "x" * 1_000_000} for n in range(12)}
    name = deployment.sandbox.create_plain_index({"text": TEXT}, documents, dynamic=False)
    for expected_sizes in ([DEFAULT_WINDOW, 1], [1]):
        deployment.proxy.requests.clear()
        response = deployment.gateway.send(f"{name}/_search", BODY | {"size": 1})
        assert response.headers["x-lmir-es"] == "fallback; reason=response_too_large"
        assert len(response.json()["hits"]["hits"][0]["_source"]["blob"]) == 1_000_000
        assert [r.json()["size"] for r in deployment.proxy.requests if r.body] == expected_sizes


def test_rules_apply_by_index_pattern(deployment):
    metadata = deployment.gateway.send(f"{deployment.name}-bm25/_search", BODY).json()["lmir_es"]
    assert (metadata["model"][:4], metadata["window"]) == ("bm25", 7)
    for expression in (f"{deployment.name}-off", f"{deployment.name},{deployment.name}-off"):
        response = deployment.gateway.send(f"{expression}/_search", BODY).json()
        assert (response["hits"], "lmir_es" in response) == (deployment.engine_hits, False)


def test_cached_statistics_are_not_shared_between_callers(deployment):
    def count_schema_loads(headers):
        deployment.proxy.requests.clear()
        response = deployment.gateway.send(f"{deployment.name}-bm25/_search", BODY, headers=headers)
        assert response.headers["x-lmir-es"] == "reranked"
        assert all(
            r.headers["x-proxy-user"] == headers["x-proxy-user"] for r in deployment.proxy.requests
        )
        # Validating a cached schema can read the mappings too, but never all the settings.
        return sum("/_settings?" in request.path for request in deployment.proxy.requests)

    assert count_schema_loads({"x-proxy-user": "ann", "x-opaque-id": "1"})
    assert not count_schema_loads({"x-proxy-user": "ann", "x-opaque-id": "2"})
    assert count_schema_loads({"x-proxy-user": "bob"})


@pytest.mark.parametrize("workers", [1, 2])
def test_reload_metrics_log_and_shutdown(deployment, workers, tmp_path):
    config, path = tmp_path / "serve.toml", f"{deployment.name}/_search?preference=secret-text"
    config.write_text("window = 20\ndeadline_ms = 20000\n")
    headers = {"connection": "close", "authorization": "Bearer secret-token"}

    def read_windows():
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda _: gateway.send(path, BODY, headers=headers), range(16))
        return {response.json()["lmir_es"]["window"] for response in replies}

    with start_gateway(deployment.proxy.url, "--config", config, workers=workers) as gateway:
        assert read_windows() == {20}
        config.write_text("window = 30\ndeadline_ms = 20000\n")
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.count_lines("config_reloaded") == workers)
        assert read_windows() == {30}
        config.write_text("window = 0\n")
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: gateway.count_lines("config_rejected"))
        assert read_windows() == {30}
        wait_until(lambda: gateway.read_metric(endpoint="search", outcome="reranked") == 48)
        for name in ("upstream", "added"):
            wait_until(lambda name=name: gateway.read_metric(f"lmir_es_{name}_seconds_count") == 48)

        request_arrived, release = threading.Event(), threading.Event()

        def delay_response(request, forward):
            request_arrived.set()
            release.wait(30)
            return forward(request)

        deployment.proxy.intercept = delay_response
        with ThreadPoolExecutor() as pool:
            response = pool.submit(gateway.send, path, BODY)
            assert request_arrived.wait(30)
            gateway.process.send_signal(signal.SIGTERM)
            wait_until(lambda: gateway.count_lines("Waiting for connections"))
            release.set()
            assert len(get_ids(response.result().json())) == 10
        gateway.process.wait(30)
    assert gateway.count_lines('"outcome":"reranked"') == 49
    assert not gateway.count_lines("secret")
    assert not gateway.count_lines("oak")


def test_tls_on_both_sides_failover_and_logged_queries(deployment, tmp_path):
    authority, certificate = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    context = ssl.create_default_context()
    authority.configure_trust(context)
    with socket.socket() as closed_socket, Proxy(deployment.sandbox.url, tls=True) as cluster:
        closed_socket.bind(("127.0.0.1", 0))  # bound and not listening, so connections are refused
        urls = f"https://127.0.0.1:{closed_socket.getsockname()[1]},{cluster.url}"
        options = [
            "--tls-cert",
            certificate,
            "--ca-cert",
            cluster.ca_file,
            "--log-queries",
            "--compress",
        ]
        with (
            start_gateway(urls, *options) as gateway,
            urllib3.PoolManager(ssl_context=context) as client,
        ):
            for _ in range(4):
                response = client.request(
                    "POST",
                    f"{gateway.url}/{deployment.name}/_search",
                    json=BODY,
                    headers={"connection": "close"},
                )
                assert response.json()["lmir_es"]["ranked_by"] == "lmir_es"
    assert gateway.url.startswith("https")
    assert gateway.count_lines("oak table") == 4


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        (["--api-key", "secret"], "", "no credentials"),
        (["--model", "nonsense"], "", "nonsense"),
        (["--tls-key", "key.pem"], "", "--tls-cert"),
        ([], "windw = 5", "windw"),
        ([], "[[index]]\nmodel = 'bm25'", "pattern"),
        ([], "window = ", "serve.toml"),
    ],
)
def test_invalid_options_fail_at_startup(default_sandbox, tmp_path, options, config, message):
    (tmp_path / "serve.toml").write_text(config)
    assert (
        message
        in default_sandbox.run_cli(
            "serve", "--config", tmp_path / "serve.toml", *options, status=2
        ).stderr
    )


def test_certificate_fingerprint_is_verified(deployment):
    with Proxy(deployment.sandbox.url, tls=True) as cluster:
        der = ssl.PEM_cert_to_DER_cert(cluster.authority.cert_pem.bytes().decode())
        for fingerprint, status in [(hashlib.sha256(der).hexdigest(), 200), ("0" * 64, 503)]:
            with start_gateway(cluster.url, "--fingerprint", fingerprint) as gateway:
                assert gateway.send(f"{deployment.name}/_search", BODY).status == status


def test_a_source_that_is_not_valid_unicode_is_still_returned(deployment):
    """JavaScript applications cut strings inside a surrogate pair."""
    name = deployment.sandbox.generate_name()
    deployment.gateway.send(
        f"{name}/_doc/1?refresh=true", b'{"text": "oak", "note": "\\ud83d"}', "PUT"
    )
    response = deployment.gateway.send(f"{name}/_search", BODY)
    assert response.json()["hits"]["hits"][0]["_source"] == {"text": "oak", "note": "\ud83d"}


def test_a_shard_failure_caused_by_a_hit_beyond_the_page_does_not_change_the_page(deployment):
    documents = {f"d{n}": {"text": "oak table"} for n in range(20)}
    documents["long"] = {"text": "oak " + "pine " * 100}
    settings = {"number_of_shards": 2, "highlight.max_analyzed_offset": 100}
    name = deployment.sandbox.create_plain_index({"text": TEXT}, documents, settings)
    body = BODY | {"highlight": {"fields": {"text": {}}}}
    assert (
        deployment.sandbox.request_json("POST", f"{name}/_search", body | {"size": 50})["_shards"][
            "failed"
        ]
        == 1
    )
    expected = deployment.sandbox.request_json("POST", f"{name}/_search", body)
    lines = f"{{}}\n{json.dumps(body)}\n".encode()
    for response in (
        deployment.gateway.send(f"{name}/_search", body).json(),
        deployment.gateway.send(f"{name}/_msearch", lines).json()["responses"][0],
        deployment.sandbox.cluster.index(name).search_body(body),
    ):
        assert (response["_shards"], response["hits"]) == (expected["_shards"], expected["hits"])


@pytest.mark.parametrize("interface", ["gateway", "library"])
def test_large_documents_get_a_smaller_window_regardless_of_the_fetch_size(deployment, interface):
    documents = {
        f"{word}{n}": {"text": f"{'x ' * (n % 7)}{word} {'y ' * (n % 5)}", "blob": "x" * size}
        for word, size in {"oak": 40_000, "pine": 1}.items()
        for n in range(70)
    }
    name = deployment.sandbox.create_plain_index({"text": TEXT}, documents, dynamic=False)
    with lmir_es.connect(deployment.proxy.url) as cluster:

        def search(word, **options):
            """Return the response, and the sizes that the cluster was asked for."""
            deployment.proxy.requests.clear()
            body = {"query": {"match": {"text": word}}, **options}
            if interface == "gateway":
                response = deployment.gateway.send(f"{name}/_search", body).json()
            else:
                response = cluster.index(name).search_body(body)
            return response, [r.json()["size"] for r in deployment.proxy.requests if r.body]

        (cold, cold_sizes), (warm, warm_sizes) = search("oak"), search("oak")
        assert (cold["lmir_es"]["window"], cold_sizes, warm_sizes) == (10, [DEFAULT_WINDOW], [12])
        assert cold["hits"] == warm["hits"]
        pages = [search("oak", size=7, **{"from": offset})[0] for offset in range(0, 70, 7)]
        assert [id_ for page in pages for id_ in get_ids(page)] == get_ids(
            search("oak", size=70)[0]
        )
        scores = [score for page in pages for score in get_scores(page)]
        assert scores == sorted(scores, reverse=True)
        (first, first_sizes), (second, second_sizes) = search("pine"), search("pine")
        assert (first_sizes, second_sizes) == ([12, DEFAULT_WINDOW], [DEFAULT_WINDOW])
        assert (first["hits"], first["lmir_es"]["window"]) == (second["hits"], DEFAULT_WINDOW)


def test_a_callers_invalid_search_is_not_counted_as_a_fallback(deployment):
    response = deployment.gateway.send(f"{deployment.name}/_search", BODY | {"unknown": 1})
    assert (response.status, response.headers["x-lmir-es"]) == (
        400,
        "passthrough; reason=upstream_error",
    )
