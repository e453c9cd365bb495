"""The same request through `lmir-es serve` and directly to the engine, on plain indices."""

import asyncio
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from opensearchpy import OpenSearch

import lmir_es
from scripts.benchmark import corpus
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.searches import overwrite_documents, run_in_threads
from scripts.benchmark.timing import (
    Table,
    TimedRunner,
    create_runner,
    format_with_ratio,
    measure_mean_latencies,
    measure_seconds,
)
from scripts.serving import run_gateway

_QUERY_COUNT = 1000
_ROUND_COUNT = 20
_SHARD_COUNT = 30
_CALLER_COUNT = 32
Request = Callable[[OpenSearch, str], object]


def create_top_ten_body(query: str) -> dict:
    """Return the body of a `match` search for `query`."""
    return {"query": {"match": {"text": query}}}


def create_page_body(query: str) -> dict:
    """Return the body of a filtered product search with highlights and two aggregations."""
    text_query = {"multi_match": {"query": query, "fields": ["title", "text"]}}
    return {
        "query": {"bool": {"must": text_query, "filter": {"range": {"price": {"lte": 200}}}}},
        "highlight": {"fields": {"text": {}}},
        "aggs": {field: {"terms": {"field": field}} for field in ("brand", "category")},
    }


def check_reranked(response: dict) -> dict:
    """Assert that `response` was reranked, and return it."""
    assert response["lmir_es"]["ranked_by"] == "lmir_es", response["lmir_es"]
    return response


def create_search(index_name: str, create_body: Callable[[str], dict]) -> Request:
    """Return a request that searches `index_name` and checks that a gateway reranked the hits."""

    def search(client: OpenSearch, query: str) -> object:
        response = client.search(index=index_name, body=create_body(query))
        return check_reranked(response) if "lmir_es" in response else response

    return search


def create_request_runners(
    context: BenchmarkContext, gateway: OpenSearch, request: Request
) -> dict[str, TimedRunner]:
    """Return runners that send `request` directly to the engine and through `gateway`."""
    clients = {"engine": context.client, "gateway": gateway}
    return {
        name: create_runner(functools.partial(request, client)) for name, client in clients.items()
    }


def measure_latencies(
    context: BenchmarkContext, runners: dict[str, TimedRunner], query_count: int = _QUERY_COUNT
) -> list[object]:
    """Return the mean, p50 and p99 of two `runners` as table cells; the first is the baseline."""
    samples: dict[str, list[float]] = {name: [] for name in runners}

    def record_latencies(name: str, queries: list[str]) -> float:
        durations = [runners[name]([query]) for query in queries]
        samples[name] += [1000 * duration for duration in durations]
        return sum(durations)

    recorders = {name: functools.partial(record_latencies, name) for name in runners}
    measure_mean_latencies(
        recorders,
        context.generate_short_queries(query_count),
        context.warm_up_queries,
        _ROUND_COUNT,
    )
    baseline, measured = (
        [float(np.mean(times)), *np.percentile(times, [50, 99]).tolist()]
        for times in (values[-query_count:] for values in samples.values())  # without the warm-up
    )
    pairs = zip(measured, baseline, strict=True)
    return [
        *baseline,
        *(format_with_ratio(value, value / baseline_value) for value, baseline_value in pairs),
    ]


def format_latency_headers(label: str) -> list[str]:
    """Return the headers for `measure_latencies` of the engine and the system named `label`."""
    statistics = ("mean", "p50", "p99")
    return ["ms", *(f"{system}: {name}" for system in ("Engine", label) for name in statistics)]


def measure_gateway(context: BenchmarkContext) -> Table:
    """Measure the latency of each kind of request with and without the gateway."""
    indices, count, rows = context.indices, context.document_count, []
    searches = {
        "Top 10 with sources": (corpus.create_prose_document, create_top_ten_body),
        "A page with highlights and two aggregations": (
            corpus.create_product_document,
            create_page_body,
        ),
    }
    with run_gateway(context.url) as url:
        gateway = OpenSearch(url)

        def add_row(label: str, request: Request, query_count: int = _QUERY_COUNT) -> None:
            runners = create_request_runners(context, gateway, request)
            rows.append([label, *measure_latencies(context, runners, query_count)])

        for label, (create_document, create_body) in searches.items():
            name = indices.create_plain(count, create_document)
            add_row(f"{label}, {count:,} documents", create_search(name, create_body))
            clone = indices.clone(name, "changing", {})
            with overwrite_documents(context, clone, count, create_document):
                add_row("The same under 50 writes a second", create_search(clone, create_body))
            indices.delete(clone)
            name = indices.create_plain(count // 5, create_document, _SHARD_COUNT)
            label = f"The same on {_SHARD_COUNT} shards, {count // 5:,} documents"
            add_row(label, create_search(name, create_body))
        name = indices.create_plain(count // 100, corpus.create_long_document)
        label = f"Top 10 of {count // 100:,} documents of 20 kB"
        add_row(label, create_search(name, create_top_ten_body), _QUERY_COUNT // 2)
        name, ids = indices.create_plain(count), itertools.count()
        add_row("A forwarded `get`", lambda client, _: client.get(index=name, id=f"d{next(ids)}"))
    with run_gateway(context.url, "--window", "30") as url:
        search = create_search(indices.create_plain(count), create_top_ten_body)
        cells = measure_latencies(context, create_request_runners(context, OpenSearch(url), search))
        rows.append(["The first row with `--window 30`", *cells])
    return Table(format_latency_headers("`serve`"), rows)


def measure_throughput(context: BenchmarkContext) -> Table:
    """Measure searches per second under concurrent callers, with and without the gateway."""
    search = create_search(
        context.indices.create_plain(context.document_count), create_top_ten_body
    )
    with (
        run_gateway(context.url, "--workers", "2") as url,
        ThreadPoolExecutor(_CALLER_COUNT) as pool,
    ):
        gateway = OpenSearch(url, pool_maxsize=_CALLER_COUNT)
        runners = {
            name: run_in_threads(pool, runner)
            for name, runner in create_request_runners(context, gateway, search).items()
        }
        engine_ms, gateway_ms = measure_mean_latencies(
            runners, context.generate_short_queries(6000), context.warm_up_queries, 6
        ).values()
    label = f"{_CALLER_COUNT} callers, top 10 with sources, {context.document_count:,} documents"
    row = [label, 1000 / engine_ms, f"{1000 / gateway_ms:,.0f} ({engine_ms / gateway_ms:.0%})"]
    return Table(["Searches a second", "Engine", "`serve --workers 2`"], [row])


def measure_search_body(context: BenchmarkContext) -> Table:
    """Time the top 10 with sources through each interface, on a small and a large index."""
    sizes = (context.document_count // 100, context.document_count)
    with run_gateway(context.url) as url, asyncio.Runner() as loop:
        async_cluster = lmir_es.connect_async(context.url)
        columns = []
        for name in map(context.indices.create_plain, sizes):
            search, gateway = create_search(name, create_top_ten_body), OpenSearch(url)
            index, async_index = context.open_index(name), async_cluster.index(name)

            async def search_async(
                queries: list[str], index: lmir_es.AsyncIndex = async_index
            ) -> None:
                for query in queries:
                    check_reranked(await index.search_body(create_top_ten_body(query)))

            runners = {
                "The engine": create_runner(functools.partial(search, context.client)),
                "`search_body`": create_runner(
                    lambda q, i=index: check_reranked(i.search_body(create_top_ten_body(q)))
                ),
                "`search_body`, async": lambda qs, f=search_async: measure_seconds(
                    lambda: loop.run(f(qs))
                ),
                "`serve`": create_runner(functools.partial(search, gateway)),
            }
            columns.append(
                measure_mean_latencies(
                    runners,
                    context.generate_short_queries(_QUERY_COUNT),
                    context.warm_up_queries,
                    _ROUND_COUNT,
                )
            )
        loop.run(async_cluster.close())
    rows = [
        [
            label,
            *(
                format_with_ratio(times[label], times[label] / times["The engine"])
                for times in columns
            ),
        ]
        for label in columns[0]
    ]
    return Table(["ms", *(f"{size:,} documents" for size in sizes)], rows)
