"""The index and the queries that an application would write without lmir_es."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from opensearchpy import OpenSearch, helpers

from scripts.effectiveness.datasets import Dataset, generate_index_name


@contextmanager
def create_plain_index(
    client: OpenSearch, dataset: Dataset, analyzer: str = "english"
) -> Iterator[str]:
    """Yield the name of a temporary plain index of `dataset`, with a catch-all field `all`."""
    name, text = generate_index_name(), {"type": "text", "analyzer": analyzer}
    properties = {field: text | {"copy_to": "all"} for field in dataset.fields} | {"all": text}
    mappings = {"dynamic": False, "properties": properties}
    client.indices.create(index=name, body={"mappings": mappings})
    try:
        with (dataset.directory / "corpus.jsonl").open("rb") as lines:
            helpers.bulk(client, map(msgspec.json.decode, lines), index=name)
        client.indices.refresh(index=name)
        yield name
    finally:
        client.indices.delete(index=name)


def build_baseline_queries(fields: Sequence[str]) -> dict[str, dict]:
    """Return seven `multi_match` queries over `fields`, by name."""
    boosted_fields = ["title^3" if field == "title" else field for field in fields]
    boosted_options = {"fields": boosted_fields, "tie_breaker": 0.3}
    return {
        "one field": {"fields": ["all"]},
        "best_fields": {"type": "best_fields", "fields": fields},
        "best_fields, title^3": {"type": "best_fields", **boosted_options},
        "most_fields": {"type": "most_fields", "fields": fields},
        "most_fields, title^3": {"type": "most_fields", "fields": boosted_fields},
        "cross_fields, title^3": {"type": "cross_fields", **boosted_options},
        "most_fields, fuzzy": {"type": "most_fields", "fields": fields, "fuzziness": "AUTO"},
    }


def _build_bodies(dataset: Dataset, multi_match: dict) -> list[dict]:
    queries = ({"multi_match": multi_match | {"query": text}} for text in dataset.queries.values())
    return [{"query": query, "size": 10, "_source": False} for query in queries]


def _compute_ndcg(dataset: Dataset, responses: Iterable[dict]) -> float:
    # By rank, so that ties stay in the order in which the application would show them.
    run = {
        id_: {hit["_id"]: -float(rank) for rank, hit in enumerate(response["hits"]["hits"])}
        for id_, response in zip(dataset.queries, responses, strict=True)
    }
    return dataset.evaluate(run)["nDCG@10"]


def measure_ndcg(client: OpenSearch, name: str, dataset: Dataset, multi_match: dict) -> float:
    """Return the nDCG@10 of the `multi_match` query on index `name`."""
    lines = [line for body in _build_bodies(dataset, multi_match) for line in ({}, body)]
    return _compute_ndcg(dataset, client.msearch(index=name, body=lines)["responses"])
