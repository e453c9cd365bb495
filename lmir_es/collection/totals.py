"""Counts the live documents that have a field, and their tokens."""

from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.search_context import FieldTotals, SearchContext
from lmir_es.collection.shard_counts import ShardCounts, fetch_shard_counts
from lmir_es.collection.vectors import read_field_terms
from lmir_es.errors import AccessError, ClusterError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.transport.api import call_api, run_search
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, catch_error, run_concurrently
from lmir_es.transport.responses import KEY_FIELD

# Lengths are read from term vectors up to these limits, unless the index has a `budget`.
_MAX_MEASURED_DOCUMENTS = 2000
_MAX_MEASURED_TOKENS = 25_000_000
_TOKENS_PER_BATCH = 200_000
_MAX_SCANNED_TOKENS = 100_000_000  # a shard scans their postings in about a second
_ANY_TERM = ["any"]  # shards report a field's totals only with some term's counts


def get_cached_totals(context: SearchContext) -> dict[str, FieldTotals]:
    """Return the cached totals of those fields of `context` that have them.

    The caller must confirm them by the shards' counts, or else set `context.cache_usage`.
    """
    keys = (("totals", name) for name in context.fields)
    cached = context.store.get_many(keys, context.state.generation)
    return {name: totals for name, totals in zip(context.fields, cached, strict=True) if totals}


def fetch_totals(context: SearchContext, name: str) -> Plan[None]:
    """Add the totals of field `name` over the live documents to `context.field_totals`."""
    field = context.fields[name]
    count = _count_from_doc_values if field.length_field else _count_from_postings
    totals = yield from context.get_or_compute(("totals", name), lambda: count(context, field))
    context.field_totals[name] = totals


def fetch_approximate_totals(
    context: SearchContext, name: str, counts: ShardCounts
) -> Plan[FieldTotals]:
    """Return the shards' totals of field `name`, from `counts` if that has any term."""
    if not counts.terms:
        counts = yield from fetch_shard_counts(context, name, _ANY_TERM)
    return FieldTotals(
        counts.document_count,
        counts.token_count,
        shard_token_count=counts.token_count,
        max_length=counts.token_count,
        has_stacked_tokens=True,
        # A search that returns a hit without its id in doc values is repeated.
        unkeyed_count=0
        if context.fields[name].length_field and context.schema.has_key_field
        else None,
    )


def compute_batch_size(document_count: int, token_count: int) -> int:
    """Return how many term vectors to read at once, in a field with these totals."""
    return min(500, 1 + _TOKENS_PER_BATCH * document_count // max(token_count, 1))


def _count_from_doc_values(context: SearchContext, field: FieldSchema) -> Plan[FieldTotals]:
    subfields = {"length": field.length_field, "stacked": field.stacked_field}
    stats = {key: {"stats": {"field": name}} for key, name in subfields.items() if name}
    aggregations = {
        "unkeyed": {"missing": {"field": KEY_FIELD}},
        "field": {"filter": {"range": {field.length_field: {"gt": 0}}}, "aggs": stats},
    }
    request = context.build_count_search({"match_all": {}}, aggregations, cached=True)
    response, shards = yield from run_concurrently(
        [run_search(request), fetch_shard_counts(context, field.name, _ANY_TERM)]
    )
    result = response["aggregations"]["field"]
    documents, tokens = result["doc_count"], int(sum(result[key]["sum"] for key in stats))
    # Each value of a multi-valued field, such as a title and a text, has a length of its own.
    max_value_count = result["length"]["count"] - documents + 1
    max_value_length = int(sum(result[key]["max"] or 0 for key in stats))
    return FieldTotals(
        documents,
        tokens,
        has_deletions=(documents, tokens) != (shards.document_count, shards.token_count),
        shard_token_count=shards.token_count,
        max_length=min(tokens, max_value_count * max_value_length),
        has_stacked_tokens=tokens > result["length"]["sum"],
        unkeyed_count=response["aggregations"]["unkeyed"]["doc_count"],
    )


def _count_from_postings(context: SearchContext, field: FieldSchema) -> Plan[FieldTotals]:
    exists = {"exists": {"field": field.name}}
    flight_key = context.schema, context.state.generation
    shards, exists_count, may_have_deletions = yield from run_concurrently(
        [
            fetch_shard_counts(context, field.name, _ANY_TERM),
            _count_matches(context, exists),
            context.cache.single_flight.run_once(flight_key, lambda: _may_have_deletions(context)),
        ]
    )
    shard_totals = FieldTotals(
        shards.document_count, shards.token_count, shard_token_count=shards.token_count
    )
    # The shards' counts can come from a replica that has not refreshed yet.
    is_in_sync = exists_count == shards.document_count or not context.schema.is_replicated
    if not may_have_deletions and is_in_sync:
        return shard_totals
    has_tokens = {"range": {field.name: {"gte": ""}}}
    nonempty_count = yield from _count_nonempty(context, has_tokens, shards)
    if nonempty_count == shards.document_count or (
        nonempty_count is None and not may_have_deletions
    ):
        return shard_totals
    count = exists_count if nonempty_count is None else nonempty_count
    if context.cache.budget:
        is_measurable = count <= context.cache.budget
    else:
        is_measurable = (
            count <= _MAX_MEASURED_DOCUMENTS and shards.token_count <= _MAX_MEASURED_TOKENS
        )
    # The shards' mean length includes hidden documents, so a sample of visible ones replaces it.
    if (is_measurable or context.schema.has_document_security) and not field.unscorable_reason:
        # `exists` matches empty texts, but a shard without deletions omits them from its count.
        query, size = (
            (exists, context.document_count) if nonempty_count is None else (has_tokens, count)
        )
        is_complete = count <= (limit := context.cache.budget or _MAX_MEASURED_DOCUMENTS)
        lengths = yield from _read_lengths(
            context, field, query, size if is_complete else limit, shards
        )
        documents, tokens = sum(map(bool, lengths)), sum(lengths)
        if not is_complete:
            factor = count / max(len(lengths), 1)
            return shard_totals._replace(
                document_count=round(documents * factor),
                token_count=round(tokens * factor),
                has_deletions=True,
                is_exact=False,
            )
        has_deletions = (documents, tokens) != (shards.document_count, shards.token_count)
        return FieldTotals(documents, tokens, has_deletions, shard_token_count=shards.token_count)
    # There are too many to read, so assume that the deleted documents were of average length.
    documents = min(count, shards.document_count)
    tokens = round(shards.token_count * documents / max(shards.document_count, 1))
    return FieldTotals(
        documents, tokens, has_deletions=True, is_exact=False, shard_token_count=shards.token_count
    )


def _count_matches(context: SearchContext, query: Json) -> Plan[int]:
    response = yield from run_search(context.build_count_search(query, {}, cached=True))
    return int(response["hits"]["total"]["value"])


def _may_have_deletions(context: SearchContext) -> Plan[bool]:
    if context.schema.has_document_security:  # a hidden document counts like a deleted one
        return True
    path = build_index_path(context.schema.name, "_stats", "docs")
    stats = yield from catch_error(
        call_api("GET", path, filter_path="_shards,_all.total"), ClusterError
    )
    if isinstance(stats, Exception) or stats["_shards"]["failed"]:
        return True
    return bool(stats.get("_all", {}).get("total", {}).get("docs", {}).get("deleted"))


def _count_nonempty(context: SearchContext, query: Json, shards: ShardCounts) -> Plan[int | None]:
    """Return None if `query` is too expensive. Each segment caches its matches across writes."""
    if shards.token_count > _MAX_SCANNED_TOKENS * len(context.schema.shards):
        return None
    try:
        return (yield from _count_matches(context, query))
    except (AccessError, UnavailableError):
        raise
    except ClusterError:  # search.allow_expensive_queries is off
        return None


def _read_lengths(
    context: SearchContext, field: FieldSchema, query: Json, size: int, shards: ShardCounts
) -> Plan[list[int]]:
    """Return the lengths of `size` hits of `query`, reading only those written since last time."""
    hits = yield from fetch_hits(
        context, HitQuery(query, include_versions=True, ignores_filters=True), max(size, 1)
    )
    cached = context.get_cached([("lengths", field.name)])[0] or {}  # keyed by sequence number
    lengths = {hit.key: cached[hit.key] for hit in hits if hit.key in cached}
    unread = [hit for hit in hits if hit.key not in cached]
    step = compute_batch_size(shards.document_count, shards.token_count)
    for start in range(0, len(unread), step):
        batch = unread[start : start + step]
        for hit, terms in zip(
            batch, (yield from read_field_terms(context, field, batch)), strict=True
        ):
            lengths[hit.key] = terms.vector.length if terms else 0
    context.store.pin(("lengths", field.name), lengths)
    return list(lengths.values())
