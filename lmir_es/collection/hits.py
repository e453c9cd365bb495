"""Fetches a query's hits to any depth, and resolves ties at the cutoff by id."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lmir_es.collection.schema import DocumentSecurity, Schema
from lmir_es.collection.score_scaling import scale_query, scale_search_options, unscale_score
from lmir_es.collection.search_context import SearchContext
from lmir_es.dsl.builders import filtered, none_of
from lmir_es.errors import ClusterError
from lmir_es.json_values import Json
from lmir_es.results import DocumentLocation, ScoredDocument
from lmir_es.transport.api import IndexSearch, Scroll, check_hit_count, run_search
from lmir_es.transport.plan import Plan, return_value, run_concurrently
from lmir_es.transport.responses import KEY_FIELD, RawHit

_HAS_KEY: Json = {"exists": {"field": KEY_FIELD}}
_SCORE_THEN_KEY = ["_score", {KEY_FIELD: "desc"}]
_KEY_ONLY: Json = {"stored_fields": "_none_", "docvalue_fields": [KEY_FIELD]}
# Hits fetched beyond rank k, so that a tie there usually ends among them.
_MIN_SLACK = 8
_HITS_PER_SLACK = 16
_UNKEYED_GROWTH = 8  # of the number of hits, until they contain the whole tie
_IDS_PER_SEARCH = 5000
_MAX_HITS_WITH_SOURCE = 150
_WINDOW_ERROR = re.compile(r"is too large.{0,30}? must be less than[a-z :]*\[(\d+)]")


@dataclass(frozen=True)
class HitQuery:
    """A query, with the options for fetching its hits."""

    query: Json
    include_versions: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    ignores_filters: bool = False  # ignore the user's filter and the alias's
    unit: float = 1.0
    offset: float = 0.0  # the returned score is the engine's score * unit + offset

    def with_filter(self, clause: Json) -> Self:
        """Return this query restricted to the documents that match `clause`."""
        return replace(self, query=filtered(self.query, [clause]))


def add_tie_slack(k: int) -> int:
    """Return the number of hits to fetch so that a tie at rank `k` usually ends among them."""
    return k + _MIN_SLACK + k // _HITS_PER_SLACK


def _contains_whole_tie(documents: Sequence[ScoredDocument], k: int, size: int) -> bool:
    return len(documents) < size or documents[-1].score < documents[k - 1].score


def get_location(hit: RawHit) -> DocumentLocation:
    """Return the index, routing and version of `hit`."""
    return DocumentLocation(hit.index, hit.routing, hit.version, hit.seq_no)


def fetch_hits(
    context: SearchContext, query: HitQuery, size: int, **body: Any
) -> Plan[list[ScoredDocument]]:
    """Return the first `size` hits of `query` in the engine's order; `body` has search options."""
    unit, offset = query.unit, query.offset
    paths = context.source_paths if size <= _MAX_HITS_WITH_SOURCE else ()
    if context.has_ids_in_doc_values and not paths:
        # Doc values are faster to read than the stored field _id.
        hits = yield from _search_hits(context, query, size, body | _KEY_ONLY)
        documents = [
            ScoredDocument(hit.score * unit + offset, key.id, get_location(hit))
            for hit in hits
            if (key := hit.fields.key) is not None
        ]
        if len(documents) == len(hits):  # unless another client has since written without the key
            return documents
    hits = yield from _search_hits(context, query, size, body | {"_source": paths or False})
    for hit in hits if paths else ():
        context.sources[paths, hit.id, DocumentLocation(hit.index, hit.routing)] = hit.source or {}
    return [ScoredDocument(hit.score * unit + offset, hit.id, get_location(hit)) for hit in hits]


def _search_hits(
    context: SearchContext, query: HitQuery, size: int, body: Json
) -> Plan[list[RawHit]]:
    if context.schema.document_security is not DocumentSecurity.SCORING_CLAUSE:
        return (yield from _send_hit_search(context, query, size, body))
    query = replace(query, query=scale_query(query.query))
    hits = yield from _send_hit_search(context, query, size, scale_search_options(body))
    for hit in () if "rescore" in body else hits:
        hit.score = hit.score and unscale_score(hit.score)
    return hits


def _send_hit_search(
    context: SearchContext, query: HitQuery, size: int, body: Json
) -> Plan[list[RawHit]]:
    schema, window = context.schema, context.schema.result_window
    index_name = schema.concrete_names if query.ignores_filters else schema.name
    # Counting up to the size costs nothing, and reveals a search pipeline that drops hits.
    body = body | dict.fromkeys(("size", "track_total_hits"), min(size, window))
    body["query"] = query.query if query.ignores_filters else filtered(query.query, context.filters)
    if query.include_versions:
        body["version"] = body["seq_no_primary_term"] = True
    request = schema.build_search(index_name, body, query.options)
    try:
        if size > window:
            return (yield from _scroll_hits(request, size))
        hits = check_hit_count((yield from run_search(request)), size)
    except ClusterError as error:
        if (
            "rescore" in body
            or not record_window_limit(schema, error)
            or schema.result_window >= window
        ):
            raise
        return (yield from _send_hit_search(context, query, size, body))
    return hits


def record_window_limit(schema: Schema, error: ClusterError) -> bool:
    """Return whether `error` reports a window limit, and if so record the limit in `schema`.

    This is the only way to learn the limit without the privilege to read index settings.
    """
    if match := _WINDOW_ERROR.search(str(error)):
        schema.result_window = schema.rescore_window = int(match[1])
    return bool(match)


def _scroll_hits(request: IndexSearch, size: int) -> Plan[list[RawHit]]:
    scroll = Scroll(request)
    hits: list[RawHit] = []
    while len(hits) < size and (page := (yield from scroll.fetch_page())):
        hits += page
    yield from scroll.close()
    return hits[:size]


def fetch_top_k(
    context: SearchContext, query: HitQuery, k: int, *, has_many_ties: bool = False
) -> Plan[tuple[list[ScoredDocument], bool]]:
    """Return the top `k` by score and then id, and whether a tie at rank `k` was resolved."""
    if not (has_many_ties and context.has_ids_in_doc_values):
        documents = yield from fetch_hits(context, query, add_tie_slack(k))
        if _contains_whole_tie(documents, k, add_tie_slack(k)):
            return sorted(documents, reverse=True)[:k], True
    if context.has_ids_in_doc_values:
        documents = yield from fetch_hits(context, query, k, sort=_SCORE_THEN_KEY)
        return sorted(documents, reverse=True), True
    keyed: Plan[list[ScoredDocument]] = return_value([])
    if context.unkeyed_count < context.document_count:
        keyed = fetch_hits(context, query.with_filter(_HAS_KEY), k, sort=_SCORE_THEN_KEY)
        query = query.with_filter(none_of([_HAS_KEY]))
    unkeyed = _fetch_unkeyed_top_k(context, query, k)
    keyed_documents, (unkeyed_documents, is_resolved) = yield from run_concurrently(
        [keyed, unkeyed]
    )
    return sorted(keyed_documents + unkeyed_documents, reverse=True)[:k], is_resolved


def _fetch_unkeyed_top_k(
    context: SearchContext, query: HitQuery, k: int
) -> Plan[tuple[list[ScoredDocument], bool]]:
    """The engines cannot sort by _id, so fetch the whole tie at rank `k`, within the budget."""
    limit = k + (context.cache.budget or math.inf)
    size = add_tie_slack(k)
    while True:
        size = int(min(limit, size * _UNKEYED_GROWTH))
        documents = yield from fetch_hits(context, query, size)
        if (is_resolved := _contains_whole_tie(documents, k, size)) or size >= limit:
            return documents, is_resolved


def fetch_hits_by_id(
    context: SearchContext, query: HitQuery, ids: Iterable[str]
) -> Plan[list[ScoredDocument]]:
    """Return the hits of `query` that have one of `ids`."""
    unique_ids = list(dict.fromkeys(ids))
    documents: list[ScoredDocument] = []
    chunk_size = min(_IDS_PER_SEARCH, context.schema.result_window)  # Elasticsearch 9's limit
    # With custom routing, even one index can have the same id on each of its shards.
    hits_per_id = len(
        context.schema.indices if context.has_ids_in_doc_values else context.schema.shards
    )
    for start in range(0, len(unique_ids), chunk_size):
        chunk = unique_ids[start : start + chunk_size]
        size = len(chunk) * hits_per_id
        documents += yield from fetch_hits(
            context, query.with_filter({"ids": {"values": chunk}}), size
        )
    return documents


def locate_documents(context: SearchContext, ids: Iterable[str]) -> Plan[list[ScoredDocument]]:
    """Return the documents with one of `ids` that exist and pass the filters."""
    return (
        yield from fetch_hits_by_id(
            context, HitQuery({"match_all": {}}, include_versions=True), ids
        )
    )
