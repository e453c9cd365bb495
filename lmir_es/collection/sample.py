"""A deterministic sample of the live documents: those whose ids have the highest hashes."""

import heapq
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lmir_es.collection.hits import HitQuery, fetch_top_k, get_location
from lmir_es.collection.script_support import run_with_script_fallback
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.statistics import fetch_field_statistics
from lmir_es.collection.vectors import read_field_terms
from lmir_es.counts import FieldStatistics, TermVector
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.errors import UnsupportedError
from lmir_es.json_values import Json
from lmir_es.results import ScoredDocument
from lmir_es.transport.api import Scroll
from lmir_es.transport.plan import Plan
from lmir_es.transport.responses import KEY_FIELD

_MAX_SAMPLE_SIZE = 500
_MIN_SAMPLE_SIZE = 20
_SAMPLE_TOKENS = 200_000
_RESERVOIR_SIZE = 2 * _MAX_SAMPLE_SIZE  # so that deletions seldom require another scan
_NO_THRESHOLD = (0.0, "")
_HASH_MULTIPLIER = 0x9E3779B1  # Knuth's, because consecutive ids have consecutive hash codes
_HASH_SCRIPT = (
    f"def key = doc['{KEY_FIELD}']; if (key.size() == 0) {{ return 0; }}"
    f"int hash = key.value.hashCode(); return (hash * {_HASH_MULTIPLIER - 2**32}) >>> 8;"
)


class _Reservoir(NamedTuple):
    """All documents before `next_seq_no` whose hash and id are at least `threshold`."""

    ids: list[str]
    threshold: tuple[float, str]
    next_seq_no: int


def estimate_from_sample(
    context: SearchContext,
    field: str,
    estimator: Callable[[Sequence[TermVector], FieldStatistics], float],
) -> Plan[float]:
    """Return the result of `estimator` on a sample of `field`, cached until a document changes."""
    if reason := context.fields[field].unscorable_reason:
        raise UnsupportedError(reason)

    def compute() -> Plan[float]:
        hits = yield from sample_documents(context, field)
        documents = yield from read_field_terms(context, context.fields[field], hits)
        vectors = [terms.vector for terms in documents if terms and terms.vector.length]
        terms = dict.fromkeys(term for vector in vectors for term in vector.freqs)
        return estimator(vectors, (yield from fetch_field_statistics(context, field, terms)))

    return (yield from context.get_or_compute(("estimate", field, estimator), compute))


def sample_documents(context: SearchContext, field: str) -> Plan[list[ScoredDocument]]:
    """Return documents that have `field`, regardless of shards, load order and writing client."""
    totals = context.get_totals(field)
    average_length = totals.token_count / totals.document_count if totals.token_count else 1
    size = max(_MIN_SAMPLE_SIZE, min(_MAX_SAMPLE_SIZE, int(_SAMPLE_TOKENS / average_length)))
    exists: Json = {"exists": {"field": field}}
    if not context.has_ids_in_doc_values:
        return (yield from _sample_by_scan(context, field, exists, size))
    hashed = {"query": exists, "script_score": {"script": _HASH_SCRIPT}, "boost_mode": "replace"}
    query = HitQuery({"function_score": hashed}, ignores_filters=True)

    def sample_by_script() -> Plan[list[ScoredDocument]]:
        return (yield from fetch_top_k(context, query, size))[0]

    return (
        yield from run_with_script_fallback(
            context,
            "score",
            sample_by_script,
            lambda: _sample_by_scan(context, field, exists, size),
        )
    )


def _sample_by_scan(
    context: SearchContext, field: str, exists: Json, size: int
) -> Plan[list[ScoredDocument]]:
    """A script cannot read `_id`, so all ids are scanned once, and later only the new ones."""
    hits: list[ScoredDocument] = []
    threshold = _NO_THRESHOLD
    if reservoir := context.get_cached([("reservoir", field)])[0]:
        ids, threshold, next_seq_no = reservoir
        candidates = any_of([{"terms": {"_id": ids}}, {"range": {"_seq_no": {"gte": next_seq_no}}}])
        hits = yield from _scan_highest_hashes(context, all_of([exists, candidates]))
        hits = [hit for hit in hits if (hit.score, hit.id) >= threshold]
    if not reservoir or (len(hits) < size and threshold != _NO_THRESHOLD):
        hits, threshold = (yield from _scan_highest_hashes(context, exists)), _NO_THRESHOLD
    if len(hits) == _RESERVOIR_SIZE:
        threshold = hits[-1].score, hits[-1].id
    ids, next_seq_no = [hit.id for hit in hits], context.state.revision.min_next_seq_no
    context.store.pin(("reservoir", field), _Reservoir(ids, threshold, next_seq_no))
    return hits[:size]


def _scan_highest_hashes(context: SearchContext, query: Json) -> Plan[list[ScoredDocument]]:
    size = min(5000, context.schema.result_window)
    body = {"size": size, "sort": ["_doc"], "_source": False, "query": query}
    options = {"preference": context.cache.preference}
    scroll = Scroll(context.schema.build_search(context.schema.concrete_names, body, options))
    highest: list[ScoredDocument] = []
    while hits := (yield from scroll.fetch_page()):
        page = [ScoredDocument(_hash_id(hit.id), hit.id, get_location(hit)) for hit in hits]
        highest = heapq.nlargest(_RESERVOIR_SIZE, highest + page)
    yield from scroll.close()
    return highest


def _hash_id(id_: str) -> float:
    """Return the value of `_HASH_SCRIPT`, which multiplies Java's `String.hashCode`."""
    value = 0
    for [unit] in struct.iter_unpack("<H", id_.encode("utf-16-le")):
        value = (31 * value + unit) % 2**32
    return float(value * _HASH_MULTIPLIER % 2**32 >> 8)
