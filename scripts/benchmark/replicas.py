"""A plain index with replicas and deletions, on a temporary cluster of three nodes."""

from dataclasses import replace

from opensearchpy import OpenSearch, helpers

from scripts.benchmark import gateway
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import Table
from scripts.serving import run_gateway
from tests.support.nodes import start_three_node_cluster


def measure_replicas(context: BenchmarkContext) -> Table:
    """Measure `serve` and the library's `auto`, before and after 10% of documents are deleted."""
    count, rows = context.document_count // 20, []
    with start_three_node_cluster() as cluster, run_gateway(cluster.urls[0]) as gateway_url:
        context = replace(context, url=cluster.urls[0])
        client = context.client
        name = context.indices.create_plain(count, shard_count=2)
        client.indices.put_settings(index=name, body={"number_of_replicas": 1})
        cluster.wait_for_health(wait_for_status="green", wait_for_no_relocating_shards="true")
        search = gateway.create_search(name, gateway.create_top_ten_body)

        def add_rows(label: str) -> None:
            runners_by_interface = {
                "`serve`": gateway.create_request_runners(context, OpenSearch(gateway_url), search),
                "Library": context.create_search_runners(name, "auto"),
            }
            for interface, runners in runners_by_interface.items():
                rows.append([f"{interface}, {label}", *gateway.measure_latencies(context, runners)])

        add_rows(f"2 shards with 1 replica each, {count:,} documents")
        deletions = ({"_op_type": "delete", "_id": f"d{number}"} for number in range(0, count, 10))
        helpers.bulk(client, deletions, index=name, refresh=True)
        add_rows("the same with 10% deleted")
    return Table(gateway.format_latency_headers("lmir_es"), rows)
