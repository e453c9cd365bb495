"""Top-k retrieval that scores every match in the cluster."""

from collections.abc import Mapping, Sequence
from typing import Any

from lmir_es.collection.hits import HitQuery, fetch_hits, fetch_hits_by_id, fetch_top_k
from lmir_es.collection.search_context import SearchContext
from lmir_es.models.scripting import ScriptQuery
from lmir_es.results import DocumentLocation, ScoredDocument
from lmir_es.transport.plan import Plan, run_concurrently

# The hits to fetch from each part of a split query, and the factor by which a retry raises that.
_DEPTH_PER_HIT = 4
_MIN_DEPTH = 100
_DEPTH_GROWTH = 8


def fetch_ranked_hits(
    context: SearchContext,
    script: ScriptQuery,
    k: int,
    include_versions: bool,
    options: Mapping[str, Any],
) -> Plan[tuple[list[ScoredDocument], bool]]:
    """Return the top `k` by score and then id, and whether a tie at rank `k` was resolved."""
    if len(script.parts) > 1:
        return (yield from fetch_leading_hits(context, script, k, include_versions, options)), True
    query = HitQuery(
        script.parts[0], include_versions, options, unit=script.unit, offset=script.offset
    )
    return (yield from fetch_top_k(context, query, k, has_many_ties=script.has_many_ties))


def fetch_leading_hits(
    context: SearchContext,
    script: ScriptQuery,
    size: int,
    include_versions: bool,
    options: Mapping[str, Any],
) -> Plan[list[ScoredDocument]]:
    """Return the `size` highest-scoring hits of `script`, with ties in any order."""
    if len(script.parts) == 1:
        query = HitQuery(
            script.parts[0], include_versions, options, unit=script.unit, offset=script.offset
        )
        return (yield from fetch_hits(context, query, size))
    # Fagin's threshold algorithm: a document in no list scores at most the sum of the last scores.
    queries = [HitQuery(part, include_versions, options) for part in script.parts]
    depth = _DEPTH_PER_HIT * size + _MIN_DEPTH
    while True:
        hits_by_part = yield from run_concurrently(
            fetch_hits(context, query, depth) for query in queries
        )
        truncated = [index for index, hits in enumerate(hits_by_part) if len(hits) == depth]
        threshold = sum(hits_by_part[index][-1].score for index in truncated)
        ids = [hit.id for hits in hits_by_part for hit in hits]
        completed = yield from run_concurrently(
            fetch_hits_by_id(context, queries[index], ids) for index in truncated
        )
        for index, hits in zip(truncated, completed, strict=True):
            hits_by_part[index] = hits
        totals = _sum_part_scores(hits_by_part, script.required_count)
        is_complete = not truncated or any(
            index not in truncated for index in range(script.required_count)
        )
        if is_complete or (len(totals) >= size and totals[size - 1].score > threshold):
            return [
                hit.with_score(hit.score * script.unit + script.offset) for hit in totals[:size]
            ]
        depth *= _DEPTH_GROWTH


def _sum_part_scores(
    parts: Sequence[Sequence[ScoredDocument]], required_count: int
) -> list[ScoredDocument]:
    totals: dict[tuple[str, DocumentLocation], float] = {}
    for hits in parts:
        for hit in hits:
            totals[hit.key] = totals.get(hit.key, 0) + hit.score
    for hits in parts[:required_count]:
        totals = {hit.key: totals[hit.key] for hit in hits if hit.key in totals}
    return sorted((ScoredDocument(total, *key) for key, total in totals.items()), reverse=True)
