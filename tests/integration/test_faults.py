"""Failures injected by a proxy in front of a real server, and real servers that are killed."""

import itertools
import json
import random
import threading
import time

import pytest

import lmir_es
from lmir_es.errors import InputError, UnavailableError
from lmir_es.transport import failures
from scripts.soak import run_soak_test
from tests.fixtures import IndexSandbox
from tests.integration.test_properties import generate_text
from tests.support import nodes
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    create_reference_scorer,
    get_scored_ids,
)

REJECTED_RESPONSE = ProxyResponse.from_error(429, "rejected_execution_exception")


@pytest.fixture
def proxy(default_sandbox, monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_DELAY", 0.0002)
    with Proxy(default_sandbox.url) as running_proxy:
        yield running_proxy


def create_response_rewriter(endpoint, mutate):
    def rewrite_response(request, forward):
        response = forward(request)
        if endpoint not in request.path:
            return response
        body = response.json()
        mutate(body)
        return response.with_json(body)

    return rewrite_response


def _make_partial_response(body, **overrides):
    for response in body["responses"]:
        response.update(overrides)
        del response["hits"]["hits"][:1]


FAULTS = {
    "a silent shard": create_response_rewriter(
        "_msearch",
        lambda b: _make_partial_response(b, _shards={"total": 3, "successful": 2, "failed": 0}),
    ),
    "timed out": create_response_rewriter(
        "_msearch", lambda b: _make_partial_response(b, timed_out=True)
    ),
    "a search item": create_response_rewriter(
        "_msearch", lambda b: b["responses"].__setitem__(-1, REJECTED_RESPONSE.json())
    ),
    "a vector item": create_response_rewriter(
        "_mtermvectors", lambda b: b["docs"].__setitem__(-1, REJECTED_RESPONSE.json())
    ),
    "busy": lambda request, forward: REJECTED_RESPONSE,
    "a gateway's page": lambda request, forward: REJECTED_RESPONSE._replace(
        status=502, body=b"<html>"
    ),
    "a lost reply": lambda request, forward: forward(request) and None,
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_partial_response_is_retried_or_raised_and_never_cached(default_sandbox, proxy, fault):
    index = lmir_es.connect(proxy.url).index(
        default_sandbox.create_index(TEA_DOCUMENTS, shards=3).name
    )
    index.search("jar", "bm25")
    proxy.intercept = fault
    with pytest.raises(UnavailableError):
        index.search("tea", "rm3")
    assert len(proxy.requests) < 60

    rng = random.Random(0)
    proxy.intercept = lambda request, forward: (
        fault(request, forward) if rng.random() < 0.3 else forward(request)
    )
    for query in ("tea", "cup lid", "mug"):
        assert_matches_reference(
            index.search(query, "rm3"), create_reference_scorer(TEA_DOCUMENTS), query, 10
        )


def test_unresponsive_server_times_out(default_sandbox, proxy):
    index = lmir_es.connect(proxy.url, timeout=0.05).index(
        default_sandbox.create_index(TEA_DOCUMENTS).name
    )
    proxy.intercept = lambda request, forward: time.sleep(0.3)
    with pytest.raises(UnavailableError, match="timeout"):
        index.search("tea")
    assert len(proxy.requests) <= 6


def test_load_retries_only_rejected_items(default_sandbox, proxy, monkeypatch):
    monkeypatch.setattr(failures, "_MAX_DELAY", 0.01)
    calls = itertools.count()

    def reject_bulk_items(request, forward):
        if "_bulk" not in request.path or (call := next(calls)) >= 25:
            return forward(request)
        if call < 20:
            return REJECTED_RESPONSE
        lines = request.body.splitlines(keepends=True)
        response = forward(request._replace(body=b"".join(lines[:2])))
        return response.with_json(
            {
                "items": response.json()["items"]
                + [{"index": REJECTED_RESPONSE.json()}] * (len(lines) // 2 - 1)
            }
        )

    proxy.intercept = reject_bulk_items
    report = lmir_es.connect(proxy.url).load(
        default_sandbox.generate_name(), {f"d{n}": "tea" for n in range(50)}
    )
    assert (report.created, report.replaced) == (50, 0)
    assert default_sandbox.request_json("GET", f"{report.index}/_count")["count"] == 50


@pytest.mark.parametrize("is_managed", [True, False])
def test_handles_writes_between_search_and_term_vectors(default_sandbox, proxy, is_managed):
    documents = {
        id_: {"text": text, "tenant": "A"}
        for id_, text in (TEA_DOCUMENTS | {"d": "tea pot"}).items()
    }
    properties = {"text": {"type": "text"}, "tenant": {"type": "keyword"}}
    name = (
        default_sandbox.create_index(documents).name
        if is_managed
        else default_sandbox.create_plain_index(properties, documents)
    )

    def write_before_term_vectors(request, forward):
        if "_mtermvectors" in request.path and b'"_id"' in request.body:
            proxy.intercept = None
            default_sandbox.request_json(
                "PUT", f"{name}/_doc/a", {"text": "tea secret secret", "tenant": "B"}
            )
            default_sandbox.request_json("DELETE", f"{name}/_doc/b?refresh=true")
        return forward(request)

    proxy.intercept = write_before_term_vectors
    index = lmir_es.connect(proxy.url).index(name)
    ranking = index.search("tea", "rm3", where={"tenant": "A"})
    assert proxy.intercept is None
    assert set(ranking.ids) == {"c", "d"}
    assert "secret" not in ranking.terms
    expected = create_reference_scorer(
        {"a": "tea secret secret", "c": TEA_DOCUMENTS["c"], "d": "tea pot"}
    )
    stable_ranking = index.search("tea", "rm3", where={"tenant": "A"})
    assert stable_ranking.proven
    assert_matches_reference(stable_ranking, expected, "tea", 10, candidate_ids={"c", "d"})
    # `proven` may be true only if the search detected the writes and restarted.
    assert not ranking.proven or get_scored_ids(ranking) == get_scored_ids(stable_ranking)


def test_failed_run_preserves_existing_output_file(default_sandbox, proxy, tmp_path):
    index, run_path = default_sandbox.create_index(TEA_DOCUMENTS), tmp_path / "out" / "run"
    run_path.parent.mkdir()
    run_path.write_text("old")
    proxy.intercept = lambda request, forward: (
        ProxyResponse.from_error(400, "x") if b"poison" in request.body else forward(request)
    )
    queries = "".join(f"q{n}\ttea\n" for n in range(200)) + "last\tpoison\n"
    default_sandbox.run_cli(
        "run",
        index.name,
        "-",
        "-m",
        "jm",
        "-o",
        run_path,
        "--url",
        proxy.url,
        stdin=queries,
        status=2,
    )
    assert (list(run_path.parent.iterdir()), run_path.read_text()) == ([run_path], "old")


def test_failed_rebuild_leaves_alias_unchanged(default_sandbox, proxy):
    alias, cluster = default_sandbox.generate_name(), lmir_es.connect(proxy.url)
    original_index = cluster.rebuild(alias, TEA_DOCUMENTS).index
    with pytest.raises(InputError, match="was removed"):
        cluster.rebuild(alias, [{"id": n % 3000, "text": "jar"} for n in range(3001)])
    proxy.intercept = lambda request, forward: None if "_bulk" in request.path else forward(request)
    with pytest.raises(UnavailableError):
        cluster.rebuild(alias, {"z": "tea"})
    assert [(info.name, info.aliases) for info in cluster.indices(f"{alias}*")] == [
        (original_index, (alias,))
    ]


def test_failed_set_parameters_leaves_index_open(default_sandbox, proxy):
    index = default_sandbox.create_index(TEA_DOCUMENTS)
    proxy.intercept = lambda request, forward: (
        ProxyResponse.from_error(400, "x") if request.method == "PUT" else forward(request)
    )
    with pytest.raises(lmir_es.LmirError):
        lmir_es.connect(proxy.url).set_parameters(index.name, mu=10)
    assert len(index.search("tea", "engine-dirichlet")) == 3


def test_verify_detects_wrong_score_and_missing_document(default_sandbox, proxy):
    name = default_sandbox.create_index(TEA_DOCUMENTS).name

    def verify_with_modified_hits(mutate):
        def mutate_hits(body):
            for response in body["responses"]:
                hits = response["hits"]
                hit_count = len(hits["hits"])
                mutate(hits["hits"])
                if len(hits["hits"]) < hit_count:  # the total would reveal the dropped hit
                    hits["total"]["value"] = len(hits["hits"])

        proxy.intercept = create_response_rewriter("_msearch", mutate_hits)
        result = default_sandbox.run_cli(
            "verify",
            name,
            "-",
            "-m",
            "bm25",
            "--json",
            "--url",
            proxy.url,
            stdin="q\ttea\n",
            status=1,
        )
        return {check["path"]: check["problem"] for check in json.loads(result.stdout)["checks"]}

    problems = verify_with_modified_hits(
        lambda hits: [hit.update(_score=hit["_score"] * 1.001) for hit in hits[:1]]
    )
    assert "'a' scored" in problems["cluster"]
    assert problems["reranker"] is None
    assert (
        "got 2 hits"
        in verify_with_modified_hits(lambda hits: hits.__delitem__(slice(1)))["cluster"]
    )


def test_concurrent_searches_succeed_during_writes(default_sandbox):
    outcome = run_soak_test(default_sandbox.url, seconds=4, document_count=500)
    assert outcome.search_count >= 32
    assert outcome.write_count > 0


@pytest.fixture(scope="module")
def three_node_cluster():
    with nodes.start_three_node_cluster() as cluster:
        yield cluster


def test_run_survives_loss_of_one_of_three_nodes(default_sandbox, three_node_cluster, monkeypatch):
    rng = random.Random(5)
    texts = {f"d{n}": generate_text(rng, rng.randint(1, 60)) for n in range(6000)}
    queries = [generate_text(rng, 3) for _ in range(60)]
    single_node_rankings = dict(default_sandbox.create_index(texts).run(queries, "bm25+rm3", 20))

    sandbox, node_to_kill = IndexSandbox(three_node_cluster.urls[0]), three_node_cluster.nodes[2]
    cluster = lmir_es.connect(three_node_cluster.urls[::-1])  # connects to node_to_kill first
    index = cluster.create_index(sandbox.generate_name(), language="plain", shards=3)
    unreplicated = sandbox.create_index(TEA_DOCUMENTS, shards=3)
    sandbox.request_json(
        "PUT",
        f"{unreplicated.name}/_settings",
        {
            "auto_expand_replicas": "false",
            "number_of_replicas": 0,
            "index.routing.allocation.require._name": node_to_kill.name,
        },
    )
    settings = sandbox.request_json("GET", f"{index.name}/_settings")

    def generate_until_interrupted():
        for number, (id_, text) in enumerate(texts.items()):
            if number == 5500:
                raise KeyboardInterrupt
            yield {"id": id_, "text": text}

    with pytest.raises(KeyboardInterrupt):
        cluster.load(index.name, generate_until_interrupted())
    assert cluster.load(index.name, texts).loaded == len(texts)
    three_node_cluster.wait_for_health(
        wait_for_status="green", wait_for_no_relocating_shards="true"
    )
    assert sandbox.request_json("GET", f"{index.name}/_count")["count"] == len(texts)
    assert sandbox.request_json("GET", f"{index.name}/_settings") == settings

    for id_, ranking in index.run(queries, "bm25+rm3", 20):
        assert get_scored_ids(ranking) == get_scored_ids(single_node_rankings[id_])
        if id_ == "0":
            threading.Thread(target=node_to_kill.kill).start()
    three_node_cluster.wait_for_health(wait_for_nodes="2")
    monkeypatch.setattr(failures, "_FIRST_DELAY", 0.001)
    with pytest.raises(UnavailableError):
        unreplicated.search("tea")


def test_load_succeeds_on_retry_after_server_is_killed(server_pool, monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_DELAY", 0.001)
    texts = {f"d{n}": "tea cup" for n in range(15_000)}
    with server_pool.lock_exclusive_node() as node:
        sandbox = IndexSandbox(node.url)
        name = sandbox.cluster.create_index(sandbox.generate_name()).name
        settings = sandbox.request_json("GET", f"{name}/_settings")
        with pytest.raises(UnavailableError, match="Loading again is safe"):
            sandbox.cluster.load(name, texts, progress=lambda _: node.kill())
        node.start()
        sandbox.request_json("GET", f"_cluster/health/{name}?wait_for_status=yellow")
        report = sandbox.cluster.load(name, texts)
        assert (report.loaded, report.replaced > 0) == (len(texts), True)
        assert sandbox.request_json("GET", f"{name}/_count")["count"] == len(texts)
        assert sandbox.request_json("GET", f"{name}/_settings") == settings
