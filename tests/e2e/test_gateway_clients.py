"""Unmodified clients and frameworks, with `lmir-es serve --allow-writes` as their only URL."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import closing
from itertools import chain
from pathlib import Path

import elasticsearch.helpers
import opensearchpy.helpers
import pytest

from scripts.serving import run_gateway
from tests.support.gateway import read_samples
from tests.support.responses import get_ids

QUERY_TEXT = "oak table"
QUERY = {"match": {"text": QUERY_TEXT}}
CLIENT_CLASSES = {elasticsearch: elasticsearch.Elasticsearch, opensearchpy: opensearchpy.OpenSearch}
WORDS = "oak pine wooden dining kitchen chair tennis periodic chemistry football league water"


def generate_documents(count):
    """Every document matches `QUERY`."""
    generator, documents = random.Random(0), []
    for number in range(count):
        words = ["table", *generator.choices(WORDS.split(), k=generator.randint(2, 12))]
        generator.shuffle(words)
        documents.append({"key": f"d{number}", "text": " ".join(words)})
    return documents


DOCUMENTS = generate_documents(130)
ALL_IDS = sorted(document["key"] for document in DOCUMENTS)


@pytest.fixture(scope="module")
def gateway_url(default_server_url):
    # A long deadline, so that a busy machine does not cause a fallback to the engine's order.
    with run_gateway(default_server_url, "--allow-writes", "--deadline-ms", "30000") as url:
        yield url


def get_ranking(response):
    return [response["lmir_es"]["ranked_by"], get_ids(response)]


def compute_expected_ranking(sandbox, index_name):
    """Rerank with the library, directly on the server."""
    ids = get_ids(sandbox.cluster.index(index_name).search_body({"query": QUERY}))
    assert ids != get_ids(sandbox.request_json("POST", f"{index_name}/_search", {"query": QUERY}))
    return ["lmir_es", ids]


def count_search_outcomes(gateway_url):
    samples = read_samples(gateway_url, "lmir_es_requests_total", endpoint="search")
    return Counter({(s.labels["outcome"], s.labels["reason"]): s.value for s in samples})


def load_documents(library, client, index_name):
    client.indices.create(index=index_name, body={"settings": {"number_of_replicas": 0}})
    actions = ({"_index": index_name, "_id": d["key"], "_source": d} for d in DOCUMENTS)
    assert library.helpers.bulk(client, actions, refresh=True) == (len(DOCUMENTS), [])


def run_script(command, options, **variables):
    output = subprocess.check_output(
        command, input=json.dumps(options), env=os.environ | variables, text=True, timeout=120
    )
    return json.loads(output)


def require_opensearch(sandbox):
    if not sandbox.cluster.engine().startswith("OpenSearch"):
        pytest.skip("this test uses an API or a backend that is specific to OpenSearch")


@pytest.mark.parametrize("gzip", [False, True], ids=["identity", "gzip"])
@pytest.mark.parametrize("library", CLIENT_CLASSES, ids=lambda library: library.__name__)
def test_python_client(default_sandbox, gateway_url, library, gzip):
    name, body = default_sandbox.generate_name(), {"query": QUERY}
    with closing(CLIENT_CLASSES[library](gateway_url, http_compress=gzip)) as client:
        assert client.ping()
        assert client.info()["version"] == default_sandbox.request_json("GET", "")["version"]
        assert not client.indices.exists(index=name)
        load_documents(library, client, name)
        assert client.indices.exists(index=name)
        assert client.cluster.health(index=name)["status"] == "green"

        expected = compute_expected_ranking(default_sandbox, name)
        assert get_ranking(client.search(index=name, body=body)) == expected
        searches = [{}, body, {"index": f"{name}-absent"}, body, {}, body | {"sort": "_doc"}]
        reranked, missing, sorted_by_doc = client.msearch(index=name, body=searches)["responses"]
        assert get_ranking(reranked) == expected
        assert (missing["status"], missing["error"]["type"]) == (404, "index_not_found_exception")
        assert get_ranking(sorted_by_doc) == ["engine", [f"d{number}" for number in range(10)]]

        assert client.count(index=name, body=body)["count"] == len(DOCUMENTS)
        assert client.get(index=name, id="d1")["_source"] == DOCUMENTS[1]
        documents = client.mget(index=name, body={"ids": ["d1", "absent"]})["docs"]
        assert [document["found"] for document in documents] == [True, False]
        hits = library.helpers.scan(client, {"query": QUERY}, index=name, size=40)
        assert sorted(hit["_id"] for hit in hits) == ALL_IDS
        with pytest.raises(library.NotFoundError, match="index_not_found_exception"):
            client.search(index=f"{name}-absent", body=body)


@pytest.mark.parametrize("gzip", [False, True], ids=["identity", "gzip"])
def test_point_in_time_returns_each_document_of_its_snapshot(default_sandbox, gateway_url, gzip):
    require_opensearch(default_sandbox)
    name = default_sandbox.generate_name()
    with closing(opensearchpy.OpenSearch(gateway_url, http_compress=gzip)) as client:
        load_documents(opensearchpy, client, name)
        pit_id = client.create_pit(index=name, params={"keep_alive": "1m"})["pit_id"]
        client.index(index=name, id="later", body={"text": QUERY_TEXT}, refresh=True)
        body = {"query": QUERY, "pit": {"id": pit_id}, "sort": ["_score", "_doc"], "size": 40}
        ids = []
        while hits := client.search(body=body)["hits"]["hits"]:
            ids += [hit["_id"] for hit in hits]
            body["search_after"] = hits[-1]["sort"]
        assert sorted(ids) == ALL_IDS
        assert client.delete_pit(body={"pit_id": [pit_id]})["pits"][0]["successful"]


@pytest.mark.parametrize("library", CLIENT_CLASSES, ids=lambda library: library.__name__)
def test_sniffing_client_stays_on_the_gateway(default_sandbox, gateway_url, library):
    name = default_sandbox.generate_name()
    options = {
        elasticsearch: {"sniff_before_requests": True, "min_delay_between_sniffing": 0},
        opensearchpy: {"sniffer_timeout": 1e-6},
    }[library]
    client = CLIENT_CLASSES[library](gateway_url, sniff_on_start=True, sniff_timeout=10, **options)
    with closing(client):
        load_documents(library, client, name)
        rankings = [get_ranking(client.search(index=name, body={"query": QUERY})) for _ in range(6)]
    assert rankings == [compute_expected_ranking(default_sandbox, name)] * 6


@pytest.mark.parametrize("gzip", [False, True], ids=["identity", "gzip"])
@pytest.mark.parametrize("library", ["@elastic/elasticsearch", "@opensearch-project/opensearch"])
def test_javascript_client(default_sandbox, gateway_url, library, gzip):
    if not (modules := os.environ.get("LMIR_ES_TEST_NODE_MODULES")):
        pytest.skip("set LMIR_ES_TEST_NODE_MODULES to the node_modules that has both clients")
    name = default_sandbox.generate_name()
    options = {"library": library, "node": gateway_url, "index": name, "gzip": gzip}
    results = run_script(
        ["node", Path(__file__).with_name("gateway_clients.js")],
        options | {"documents": DOCUMENTS, "query": QUERY},
        NODE_PATH=modules,
    )
    expected = compute_expected_ranking(default_sandbox, name)
    assert results == {
        "ping": True,
        "version": default_sandbox.request_json("GET", "")["version"]["number"],
        "exists": [False, True],
        "bulk": [len(DOCUMENTS), 0],
        "search": expected,
        "msearch": expected,
        "count": len(DOCUMENTS),
        "get": DOCUMENTS[1],
        "mget": [True, False],
        "scan": ALL_IDS,
        "health": "green",
        "missing": [404, "index_not_found_exception"],
        "sniff": {"urls": [gateway_url], "search": expected},
    }


def test_wagtail_paginates_across_the_end_of_the_window(default_sandbox, gateway_url):
    require_opensearch(default_sandbox)
    outcomes_before = count_search_outcomes(gateway_url)
    urls = {"gateway_url": gateway_url, "engine_url": default_sandbox.url}
    pages = run_script(
        [sys.executable, Path(__file__).with_name("wagtail_site.py")],
        {
            "settings": urls | {"index_prefix": default_sandbox.generate_name()},
            # The fourth page has hits 46 to 60, on both sides of the window's 50.
            "search": {"documents": DOCUMENTS, "query": QUERY_TEXT, "page_size": 15},
        },
    )
    assert [len(page) for page in pages["gateway"]] == [15] * 8 + [10]
    ids, engine_ids = (list(chain(*pages[backend])) for backend in ("gateway", "engine"))
    assert sorted(ids) == ALL_IDS
    assert ids[:50] != engine_ids[:50]
    assert ids[50:] == engine_ids[50:]
    outcomes = count_search_outcomes(gateway_url) - outcomes_before
    assert outcomes == {("reranked", ""): 4, ("passthrough", "past_window"): 5}


def test_haystack_bm25_retriever_is_reranked(default_sandbox, gateway_url):
    from haystack import Document
    from haystack_integrations.components.retrievers.opensearch import OpenSearchBM25Retriever
    from haystack_integrations.document_stores.opensearch import OpenSearchDocumentStore

    name = default_sandbox.generate_name()
    # The default mapping and settings need the k-NN plugin.
    store, engine_store = (
        OpenSearchDocumentStore(
            hosts=url,
            index=name,
            mappings={"properties": {"content": {"type": "text"}}},
            settings={"number_of_replicas": 0},
        )
        for url in (gateway_url, default_sandbox.url)
    )
    documents = [Document(id=d["key"], content=d["text"]) for d in DOCUMENTS]
    assert store.write_documents(documents) == len(DOCUMENTS)
    assert store.count_documents() == len(DOCUMENTS)

    outcomes_before = count_search_outcomes(gateway_url)
    reranked, direct = (
        OpenSearchBM25Retriever(document_store=source, top_k=50).run(QUERY_TEXT)["documents"]
        for source in (store, engine_store)
    )
    assert count_search_outcomes(gateway_url) - outcomes_before == {("reranked", ""): 1}
    assert [d.id for d in reranked] != [d.id for d in direct]
    assert {d.id: d.content for d in reranked} == {d.id: d.content for d in direct}
    scores = [document.score for document in reranked]
    assert scores == sorted(scores, reverse=True)
