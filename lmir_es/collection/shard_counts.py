"""The shards' term statistics, which need no search but count deleted and overwritten documents."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lmir_es.collection.search_context import FieldTotals, SearchContext
from lmir_es.collection.vectors import build_artificial_item, get_field_vector
from lmir_es.counts import TermCounts
from lmir_es.json_values import Json
from lmir_es.transport.api import run_mtermvectors
from lmir_es.transport.plan import Plan

_TERMS_PER_REQUEST = 10_000


class ShardCounts(NamedTuple):
    """One field's counts summed over the shards. Without a term, they report no totals."""

    document_count: int
    token_count: int
    terms: dict[str, TermCounts]

    def matches_totals(self, live: FieldTotals) -> bool:
        """Return whether these totals equal `live`, which means that no deleted document counts."""
        return live.is_exact and (self.document_count, self.token_count) == (
            live.document_count,
            live.token_count,
        )


def build_count_items(
    context: SearchContext, analyzers: Mapping[str, str], texts: Sequence[str]
) -> list[Json]:
    """Return an item per shard that counts the terms of `texts` in each field of `analyzers`."""
    items = []
    for shard in context.schema.shards:
        properties = context.schema.indices[shard.index_name].properties
        if mapped := {name: analyzer for name, analyzer in analyzers.items() if name in properties}:
            source = {context.fields[name].input_path: texts for name in mapped}
            item = build_artificial_item(context.schema, shard, list(mapped), source)
            item |= {"term_statistics": True, "field_statistics": True}
            items.append(item | {"per_field_analyzer": mapped})
    return items


def sum_shard_counts(responses: Iterable[Json], field: str) -> ShardCounts:
    """Return the counts of `field` in the `responses` to `build_count_items`."""
    document_count = token_count = 0
    counts: dict[str, TermCounts] = {}
    for response in responses:
        vector = get_field_vector(response, field)
        document_count += vector.field_statistics.get("doc_count", 0)
        token_count += vector.field_statistics.get("sum_ttf", 0)
        for term, entry in vector.entries.items():
            if term not in counts:
                counts[term] = TermCounts(entry.doc_freq, entry.ttf)
            elif entry.doc_freq:
                doc_freq, total_freq = counts[term]
                counts[term] = TermCounts(doc_freq + entry.doc_freq, total_freq + entry.ttf)
    return ShardCounts(document_count, token_count, counts)


def fetch_shard_counts(
    context: SearchContext, field: str, terms: Sequence[str]
) -> Plan[ShardCounts]:
    """Return the counts of `terms` that the engine's similarities use. No live count is higher."""
    result, counts = ShardCounts(0, 0, {}), dict.fromkeys(terms, TermCounts())
    for start in range(0, len(terms), _TERMS_PER_REQUEST):
        chunk = terms[start : start + _TERMS_PER_REQUEST]
        responses = yield from run_mtermvectors(
            build_count_items(context, {field: "keyword"}, chunk)
        )
        result = sum_shard_counts(responses, field)
        counts |= result.terms
    return result._replace(terms=counts)
