"""Limits and behaviour of the engines and their clients, mostly simulated by a proxy."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import elasticsearch
import opensearchpy
import pytest

import lmir_es
from lmir_es.errors import ClusterError, UnavailableError
from lmir_es.transport import api, backpressure, failures
from lmir_es.transport.api import IndexSearch, Scroll
from lmir_es.transport.plan import run_concurrently
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import TEA_DOCUMENTS, get_scored_ids


@pytest.fixture
def proxy(default_sandbox, monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_DELAY", 0.0002)
    with Proxy(default_sandbox.url) as running_proxy:
        yield running_proxy


@pytest.fixture
def index_name(default_sandbox):
    documents = {f"d{n}": {"text": "tea"} for n in range(9)}
    return default_sandbox.create_plain_index({"text": {"type": "text"}}, documents)


def count_open_scrolls(sandbox, index_name):
    return sandbox.request_json("GET", f"{index_name}/_stats/search")["_all"]["total"]["search"][
        "scroll_current"
    ]


def fetch_two_pages(index_name):
    scroll = Scroll(IndexSearch(index_name, {"size": 2}))
    hits = (yield from scroll.fetch_page()) + (yield from scroll.fetch_page())
    yield from scroll.close()
    return hits


@pytest.mark.parametrize(
    "client",
    [
        str,
        elasticsearch.Elasticsearch,
        elasticsearch.AsyncElasticsearch,
        opensearchpy.OpenSearch,
        opensearchpy.AsyncOpenSearch,
    ],
)
def test_lost_scroll_page_raises_with_every_client(default_sandbox, proxy, index_name, client):
    if "Elasticsearch" in client.__name__:
        default_sandbox.skip_unless_elasticsearch()

    def drop_scroll_page(request, forward):
        response = forward(request)
        if (request.method, request.path) != ("POST", "/_search/scroll"):
            return response
        proxy.intercept = None
        return ProxyResponse.from_json({}, 502)

    async def scroll_async():
        connection = client(proxy.url)
        try:
            await lmir_es.connect_async(connection)._driver.run(fetch_two_pages(index_name))
        finally:
            await connection.close()

    def run_scroll():
        if client.__name__.startswith("Async"):
            return asyncio.run(scroll_async())
        return lmir_es.connect(client(proxy.url))._driver.run(fetch_two_pages(index_name))

    proxy.intercept = drop_scroll_page
    with pytest.raises(UnavailableError):
        run_scroll()
    assert count_open_scrolls(default_sandbox, index_name) == 0


@pytest.mark.parametrize("endpoint", ["_search?", "_search/scroll"])
def test_interrupt_and_cancellation_clear_open_scrolls(
    default_sandbox, proxy, index_name, endpoint
):
    def create_interrupting_interceptor(interrupt):
        def interrupt_request(request, forward):
            response = forward(request)
            if endpoint in request.path:
                proxy.intercept = None
                interrupt()
                time.sleep(0.05)  # keep the response in flight during the interrupt
            return response

        return interrupt_request

    async def run_and_cancel():
        async with lmir_es.connect_async(proxy.url) as cluster:
            task = asyncio.create_task(
                cluster._driver.run(run_concurrently(map(fetch_two_pages, [index_name] * 2)))
            )
            loop = asyncio.get_running_loop()
            proxy.intercept = create_interrupting_interceptor(
                lambda: loop.call_soon_threadsafe(task.cancel)
            )
            await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run_and_cancel())
    assert count_open_scrolls(default_sandbox, index_name) == 0

    main_thread_id = threading.main_thread().ident
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    proxy.intercept = create_interrupting_interceptor(
        lambda: signal.pthread_kill(main_thread_id, signal.SIGUSR1)
    )
    with pytest.raises(KeyboardInterrupt):
        lmir_es.connect(proxy.url)._driver.run(fetch_two_pages(index_name))
    signal.signal(signal.SIGUSR1, previous_handler)
    assert count_open_scrolls(default_sandbox, index_name) == 0


def test_failed_plan_clears_scrolls_of_concurrent_plans(default_sandbox, index_name):
    with pytest.raises(ClusterError):
        default_sandbox.cluster._driver.run(
            run_concurrently(map(fetch_two_pages, [index_name, default_sandbox.generate_name()]))
        )
    assert count_open_scrolls(default_sandbox, index_name) == 0


def test_requests_are_split_after_http_413(default_sandbox, proxy):
    proxy.intercept = lambda request, forward: (
        ProxyResponse.from_json("too large", 413)
        if len(request.body) > 20_000
        else forward(request)
    )
    cluster, index_name = (
        lmir_es.connect(proxy.url),
        default_sandbox.create_index(TEA_DOCUMENTS).name,
    )
    documents = {f"d{n}": f"tea w{n % 50} " * 20 for n in range(1000)}
    assert cluster.load(index_name, documents).created == len(documents)

    queries = [f"tea w{n}" for n in range(50)]
    proxied, direct = (
        c.index(index_name).run(queries, "jm", 5) for c in (cluster, default_sandbox.cluster)
    )
    assert [get_scored_ids(ranking) for _, ranking in proxied] == [
        get_scored_ids(ranking) for _, ranking in direct
    ]

    actions = [b'{"index":{}}\n{"text":"%b"}\n' % (b"x " * size) for size in (1, 20_000, 1)]
    results = cluster._driver.run(api.run_bulk(index_name, actions))
    assert [result["status"] for result in results] == [201, 413, 201]


def test_supports_cluster_that_forbids_explicit_index_in_body(default_sandbox, proxy, index_name):
    def reject_explicit_index(request, forward):
        for endpoint, key in (
            ("_msearch", b'"index"'),
            ("_mget", b'"_index"'),
            ("_bulk", b"_index"),
        ):
            if endpoint in request.path and key in request.body:
                reason = "explicit index in multi search is not allowed"
                return ProxyResponse.from_error(400, "illegal_argument_exception", reason)
        return forward(request)

    proxy.intercept = reject_explicit_index
    cluster = lmir_es.connect(proxy.url)
    loaded_index_name = cluster.load(default_sandbox.generate_name(), TEA_DOCUMENTS).index
    for target in (
        loaded_index_name,
        f"{index_name},{default_sandbox.create_plain_index({}, {'z': {'text': 'tea tea'}})}",
    ):
        proxied, direct = (c.index(target, "text") for c in (cluster, default_sandbox.cluster))
        assert proxied.search("tea", "rm3", source=True) == direct.search("tea", "rm3", source=True)


def test_batch_size_decreases_with_expected_response_size(proxy, index_name):
    run = lmir_es.connect(proxy.url)._driver.run
    assert len(run(api.run_searches([IndexSearch(index_name, {"size": 10_000})] * 20))) == 20
    assert len(proxy.requests) == 2
    assert (
        len(
            run(
                api.run_mtermvectors(
                    [{"_index": index_name, "_id": "d1"}] * 6, average_length=200_000
                )
            )
        )
        == 6
    )
    assert len(proxy.requests) == 5


@pytest.mark.parametrize("concurrency", ["threads", "tasks"])
def test_bytes_in_flight_are_bounded(proxy, index_name, concurrency):
    sizes, peaks = [], []

    def record_bytes_in_flight(request, forward):
        sizes.append(len(request.body))
        peaks.append(sum(sizes))
        response = forward(request)
        sizes.remove(len(request.body))
        return response

    def build_large_search_plan():
        return api.run_searches(
            [IndexSearch(index_name, {"query": {"ids": {"values": ["x" * 400] * 500}}})] * 8
        )

    async def run_tasks():
        async with lmir_es.connect_async(proxy.url) as cluster:
            return await asyncio.gather(
                *(cluster._driver.run(build_large_search_plan()) for _ in range(6))
            )

    proxy.intercept = record_bytes_in_flight
    if concurrency == "tasks":
        results = asyncio.run(run_tasks())
    else:
        with lmir_es.connect(proxy.url) as cluster, ThreadPoolExecutor(6) as pool:
            results = list(
                pool.map(cluster._driver.run, [build_large_search_plan() for _ in range(6)])
            )
    assert list(map(len, results)) == [8] * 6
    assert max(peaks) <= backpressure.MAX_BYTES_IN_FLIGHT
