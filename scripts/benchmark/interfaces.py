"""The same searches through the library, the async API and the CLI, at two index sizes."""

import asyncio
import time

import lmir_es
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import Table, TimedRunner, measure_mean_latencies


def measure_interfaces(context: BenchmarkContext) -> Table:
    """Time single queries and batches through each interface."""
    sizes = (context.document_count // 10, context.document_count)
    with asyncio.Runner() as loop:
        cluster = lmir_es.connect_async(context.url)
        small, large = (_measure_column(context, size, loop, cluster) for size in sizes)
        loop.run(cluster.close())
    rows = [[label, small[label], large[label]] for label in small]
    return Table(["ms a query", *(f"{size:,} documents" for size in sizes)], rows)


def _measure_column(
    context: BenchmarkContext,
    size: int,
    loop: asyncio.Runner,
    cluster: lmir_es.AsyncCluster,
) -> dict[str, float]:
    name = context.indices.create_native(size)
    index, search_runners = cluster.index(name), context.create_search_runners(name, "auto")

    async def time_async_searches(queries: list[str]) -> float:
        started_at = time.perf_counter()
        for query in queries:
            list(await index.search(query))
        return time.perf_counter() - started_at

    async def time_async_batch(queries: list[str]) -> float:
        started_at = time.perf_counter()
        async for _, ranking in index.run(queries):
            list(zip(ranking.ids, ranking.scores, strict=True))
        return time.perf_counter() - started_at

    def time_search_commands(queries: list[str]) -> float:
        return sum(context.time_command("search", name, query) for query in queries)

    single_query_runners: dict[str, TimedRunner] = {
        "Top 10: `match`": search_runners["match"],
        "Top 10: library": search_runners["auto"],
        "Top 10: async": lambda queries: loop.run(time_async_searches(queries)),
    }
    batch_runners: dict[str, TimedRunner] = {
        "Batch of top 1000: library": context.create_batch_runner(name, "auto"),
        "Batch of top 1000: async": lambda queries: loop.run(time_async_batch(queries)),
        "Batch of top 1000: `lmir-es run`": context.create_cli_runner(name, "auto"),
    }
    queries, warm_up_queries = context.short_queries, context.warm_up_queries[:50]
    return (
        measure_mean_latencies(single_query_runners, queries, warm_up_queries, 5)
        | measure_mean_latencies(batch_runners, queries, warm_up_queries, 1)
        | measure_mean_latencies(
            {"A whole `lmir-es search` process": time_search_commands},
            queries[:5],
            warm_up_queries[:1],
            1,
        )
    )
