"""Sums a term's frequencies without a script: the sum over n of the documents with tf >= n."""

from lmir_es.collection.frequency_queries import (
    SATURATED_SCORE,
    build_intervals_query,
    build_min_frequency_filter,
    compute_min_score,
)
from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.search_context import SearchContext
from lmir_es.json_values import Json
from lmir_es.transport.api import run_search
from lmir_es.transport.plan import Plan

_LEVELS_PER_SEARCH = 16
_MAX_COUNTED_FREQUENCY = 2000  # below the saturation of the score
_MAX_FETCHED_HITS = 500


def aggregate_frequencies(context: SearchContext, field: str, term: str) -> Plan[Json]:
    """Return the `count` and `sum` of the frequencies of `term`, like a `stats` aggregation.

    A frequency that saturates the score counts as -1, and `min` is then negative.
    """
    # Most terms are repeated in few documents, so the first search counts only tf >= 2.
    counts = yield from _count_by_min_frequency(context, field, term, range(1, 3))
    while counts[-1] > _MAX_FETCHED_HITS and len(counts) < _MAX_COUNTED_FREQUENCY:
        levels = range(len(counts) + 1, len(counts) + 1 + _LEVELS_PER_SEARCH)
        counts += yield from _count_by_min_frequency(context, field, term, levels)
    level, freqs = len(counts), []
    if counts[-1]:
        query = HitQuery(build_intervals_query(field, term), ignores_filters=True)
        hits = yield from fetch_hits(context, query, counts[-1], min_score=compute_min_score(level))
        freqs = [-1 if h.score > SATURATED_SCORE else round(h.score / (1 - h.score)) for h in hits]
    total = sum(counts) + sum(freq - level for freq in freqs)
    return {"count": counts[0], "sum": total, "min": min([1, *freqs])}


def _count_by_min_frequency(
    context: SearchContext, field: str, term: str, levels: range
) -> Plan[list[int]]:
    """Return, for each of `levels`, the number of documents with at least that frequency."""
    query, *filters = (build_min_frequency_filter(field, term, level) for level in levels)
    aggregations: Json = {}
    for clause in reversed(filters):  # nested, so that each sees only its parent's documents
        aggregations = {"level": {"filter": clause, "aggs": aggregations}}
    response = yield from run_search(context.build_count_search(query, aggregations))
    counts, bucket = [response["hits"]["total"]["value"]], response["aggregations"]
    while bucket := bucket.get("level"):
        counts.append(bucket["doc_count"])
    return counts
