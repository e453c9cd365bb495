"""Single queries, against a `match` query through opensearch-py."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from scripts.benchmark import corpus
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import (
    Table,
    TimedRunner,
    format_with_ratio,
    measure_mean_latencies,
    measure_seconds,
)

_MODELS = ("auto", "bm25", "dirichlet", "rm3")
_WRITES_PER_SECOND = 50
_THREAD_COUNT = 32
# This value disables the scripted similarity, which is never used on Elasticsearch.
_UNSCRIPTED_SETTINGS = {"index.search.concurrent_segment_search.mode": "auto"}


def measure_single_queries(context: BenchmarkContext) -> Table:
    """Time each model on each kind of index, with short and long queries."""
    indices, native_name = context.indices, context.indices.create_native(context.document_count)
    names = {
        "Made by lmir_es": native_name,
        "The same, with Elasticsearch's requests": indices.clone(
            native_name, "unscripted", _UNSCRIPTED_SETTINGS
        ),
        "A plain index": indices.create_plain(context.document_count),
    }
    rows = []
    for kind, queries in (("short", context.short_queries), ("long", context.long_queries[:100])):
        for label, name in names.items():
            warm_up_queries = context.warm_up_queries[: 200 if kind == "short" else 30]
            times = measure_mean_latencies(
                context.create_search_runners(name, *_MODELS), queries, warm_up_queries, 5
            )
            cells = (
                format_with_ratio(times[model], times[model] / times["match"]) for model in _MODELS
            )
            rows.append([f"{label}, {kind} queries", times["match"], *cells])
    indices.delete(f"{native_name}-unscripted")
    return Table(["ms", "`match`", *(f"`{model}`" for model in _MODELS)], rows)


def measure_stress(context: BenchmarkContext) -> Table:
    """Time `auto` under writes, on many shards, on an alias and from many threads."""
    indices, document_count, rows = context.indices, context.document_count, []

    def add_row(label: str, runners: dict[str, TimedRunner], count: int, round_count: int) -> None:
        engine_ms, auto_ms = measure_mean_latencies(
            runners, context.generate_short_queries(count), context.warm_up_queries, round_count
        ).values()
        rows.append([label, engine_ms, format_with_ratio(auto_ms, auto_ms / engine_ms)])

    name = indices.clone(indices.create_native(document_count // 5, shard_count=2), "changing", {})
    with overwrite_documents(context, name, document_count // 5, corpus.create_prose_document):
        label = f"{_WRITES_PER_SECOND} overwrites a second, {document_count // 5:,} documents"
        add_row(label, context.create_search_runners(name, "auto"), 1000, 20)
    indices.delete(name)

    small_count = document_count // 50
    name = indices.create_with_deletions(small_count, shard_count=30)
    add_row(
        f"30 shards with deletions, {small_count:,} documents",
        context.create_search_runners(name, "auto"),
        250,
        5,
    )
    name = indices.create_alias(small_count, index_count=30)
    add_row(
        f"An alias of 30 plain indices, {small_count:,} documents",
        context.create_search_runners(name, "auto"),
        250,
        5,
    )

    name = indices.create_native(document_count // 20)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        runners = {
            key: run_in_threads(pool, runner)
            for key, runner in context.create_search_runners(name, "auto").items()
        }
        add_row(f"{_THREAD_COUNT} threads, {document_count // 20:,} documents", runners, 3000, 3)
    return Table(["ms a query", "The engine's own", "`auto`"], rows)


def run_in_threads(pool: ThreadPoolExecutor, runner: TimedRunner) -> TimedRunner:
    """Return a runner that distributes the queries of `runner` over `pool`."""
    return lambda queries: measure_seconds(
        lambda: list(pool.map(runner, ([query] for query in queries)))
    )


@contextmanager
def overwrite_documents(
    context: BenchmarkContext, name: str, count: int, create_document: Callable
) -> Iterator[None]:
    """Overwrite each document of index `name` with the next one's source, in the background."""
    stop_event = threading.Event()

    def write_documents() -> None:
        corpus_rows = corpus.read_corpus(context.indices.create_corpus(count, create_document))
        started_at = time.perf_counter()
        for number, ((id_, _), (_, source)) in enumerate(itertools.pairwise(corpus_rows)):
            if stop_event.wait(started_at + number / _WRITES_PER_SECOND - time.perf_counter()):
                return
            context.client.index(index=name, id=id_, body=source)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write_documents)
        try:
            yield
        finally:
            stop_event.set()
        writer.result()
