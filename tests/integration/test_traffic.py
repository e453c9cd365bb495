"""Requests to a real node with the heap size and request limits of a hosted cluster."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

import lmir_es
from lmir_es.transport import api
from tests.fixtures import IndexSandbox
from tests.support.scores import TEA_DOCUMENTS, assert_matches_reference, create_reference_scorer


@pytest.fixture(scope="module")
def hosted_sandbox(server_pool):
    with server_pool.lock_exclusive_node() as node, IndexSandbox(node.url) as sandbox:
        yield sandbox


def test_search_works_when_explicit_index_names_are_disallowed(hosted_sandbox):
    properties = {"text": {"type": "text"}}
    index_names = [
        hosted_sandbox.create_plain_index(properties, {id_: {"text": text}})
        for id_, text in TEA_DOCUMENTS.items()
    ]
    for index in (
        hosted_sandbox.create_index(TEA_DOCUMENTS, shards=2),
        hosted_sandbox.cluster.index(",".join(index_names)),
    ):
        assert_matches_reference(
            index.search("tea lid", "rm3", source=True),
            create_reference_scorer(TEA_DOCUMENTS),
            "tea lid",
            10,
        )


def test_bulk_rejects_only_the_document_over_max_content_length(hosted_sandbox):
    index_name = hosted_sandbox.create_index(TEA_DOCUMENTS).name
    actions = [b'{"index":{}}\n{"text":"%b"}\n' % (b"x " * size) for size in (1, 6 << 20, 1)]

    async def run_bulk_async():
        async with lmir_es.connect_async(hosted_sandbox.url) as cluster:
            return await cluster._driver.run(api.run_bulk(index_name, actions))

    for results in (
        hosted_sandbox.cluster._driver.run(api.run_bulk(index_name, actions)),
        asyncio.run(run_bulk_async()),
    ):
        assert [result["status"] for result in results] == [201, 413, 201]


def test_batch_of_large_queries_does_not_cause_rejections_for_other_clients(hosted_sandbox):
    rng = random.Random(0)

    def generate_text(length):
        return " ".join(f"w{int(rng.paretovariate(0.25)) % 20_000}" for _ in range(length))

    index = hosted_sandbox.create_index({f"d{n}": generate_text(60) for n in range(3000)})
    queries = [generate_text(22_000) for _ in range(24)]
    finished = threading.Event()

    def poll_search():
        statuses, body = [], {"query": {"match": {"text": "w7"}}}
        while not finished.wait(0.02):
            url = f"{hosted_sandbox.url}/{index.name}/_search"
            statuses.append(urllib3.request("POST", url, json=body, retries=False).status)
        return statuses

    with ThreadPoolExecutor(1) as pool:
        statuses = pool.submit(poll_search)
        try:
            rankings = dict(index.run(queries, "dirichlet", 10))
        finally:
            finished.set()
    assert [len(ranking) for ranking in rankings.values()] == [10] * len(queries)
    assert set(statuses.result()) == {200}
    breakers = next(
        iter(hosted_sandbox.request_json("GET", "_nodes/stats/breaker")["nodes"].values())
    )["breakers"]
    assert not any(breaker["tripped"] for breaker in breakers.values())
