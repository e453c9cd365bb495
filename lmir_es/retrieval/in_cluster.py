"""Top-k retrieval with scores computed in the cluster."""

import math
from collections.abc import Sequence
from itertools import takewhile

from lmir_es.collection.hits import add_tie_slack
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.vectors import fetch_term_vectors
from lmir_es.json_values import Json
from lmir_es.models.scorer import Scorer
from lmir_es.models.scripting import UNSCORED, ScriptQuery, build_sum_queries, group_terms
from lmir_es.patterns import Pattern, create_phrase
from lmir_es.results import ScoredDocument
from lmir_es.retrieval import exhaustive
from lmir_es.retrieval.calibration import GLOBAL_STATISTICS, get_search_options
from lmir_es.retrieval.rescore_window import RescoreWindow
from lmir_es.retrieval.script_fields import IndexScriptField
from lmir_es.retrieval.threshold import estimate_threshold
from lmir_es.retrieval.vector_scoring import TopK, score_from_vectors
from lmir_es.transport.plan import Plan

# The largest ratio of a script's offset to a score at which float32 keeps a relative error of 5e-6.
_MAX_CANCELLATION = 30
# How the number of hits beyond rank k grows while the tie at rank k continues past them.
_TIE_GROWTH = 4
_TIE_EXTRA_HITS = 100


def fetch_top_k_by_similarity(
    context: SearchContext, scorer: Scorer, field: str, k: int
) -> Plan[TopK]:
    """Return the top `k` by the engine similarity that `field` is indexed with."""
    pairs = zip(scorer.terms, scorer.weights.tolist(), strict=True)
    clauses = [
        _build_native_clause(scorer.fields[0], field, term, weight) for term, weight in pairs
    ]
    script = ScriptQuery(build_sum_queries(clauses, group_terms(scorer.terms, 1)))
    hits, proven = yield from exhaustive.fetch_ranked_hits(
        context, script, k, False, GLOBAL_STATISTICS
    )
    return TopK(hits, "engine", proven)


def _build_native_clause(positions_field: str, field: str, term: str, weight: float) -> Json:
    """Return the query for `term`. A pattern scores as the words of its best alternative."""
    if not isinstance(term, Pattern):
        return {"term": {field: {"value": term, "boost": weight}}}
    alternatives = [
        {
            "bool": {
                "must": [{"term": {field: word}} for word in words],
                "filter": [{"intervals": {positions_field: create_phrase(words).rule}}]
                * (len(words) > 1),
            }
        }
        for words in term.alternatives
    ]
    return {"dis_max": {"queries": alternatives, "boost": weight}}


def fetch_top_k_by_script(
    context: SearchContext,
    scorer: Scorer,
    script_fields: Sequence[IndexScriptField],
    script: ScriptQuery,
    k: int,
    include_versions: bool,
) -> Plan[TopK]:
    """Return the top `k` by `script`, skipping documents where the scorer has a bound.

    Hits that the script cannot score precisely are rescored from their term vectors.
    """
    curve, size = scorer.get_bound_curve(), k
    options = (
        get_search_options(context)
        if any(script_field.engine_bm25 for script_field in script_fields)
        else {}
    )
    while True:
        hits, proven = None, True
        if curve:
            estimate = yield from estimate_threshold(context, scorer, curve, size)
            window = RescoreWindow(context, scorer, curve, script_fields, estimate)
            hits = yield from _fetch_with_skipping(window, script, size, include_versions)
        if hits is None:
            hits, proven = yield from exhaustive.fetch_ranked_hits(
                context, script, size, include_versions, options
            )
        unscored = list(takewhile(lambda hit: hit.score > UNSCORED * script.unit / 2, hits))
        scored = hits[len(unscored) :]
        has_vectors = not context.fields[scorer.fields[0]].unscorable_reason
        imprecise = _find_imprecise(scored, script.offset) if has_vectors else []
        if not unscored and not imprecise:
            return TopK(hits[:k], "cluster", proven)
        # Their exact scores may rank them below documents that have not been fetched.
        if len(hits) < size or len(scored) >= add_tie_slack(k):
            break
        size = add_tie_slack(k) + 2 * len(unscored)
    to_rescore = unscored + imprecise
    patterns = [term for term in scorer.terms if isinstance(term, Pattern)]
    term_vectors = yield from fetch_term_vectors(context, scorer.fields, to_rescore, patterns)
    hits = score_from_vectors(scorer, to_rescore, term_vectors, matches_only=True)
    hits += set(scored).difference(imprecise)
    return TopK(sorted(hits, reverse=True)[:k], "cluster", proven)


def _find_imprecise(hits: Sequence[ScoredDocument], offset: float) -> list[ScoredDocument]:
    """Return the `hits` whose scores lost precision because they are small beside `offset`."""
    if offset > -_MAX_CANCELLATION or not hits or hits[0].score < offset / _MAX_CANCELLATION:
        return []
    return [hit for hit in hits if abs(hit.score) < -offset / _MAX_CANCELLATION]


def _fetch_with_skipping(
    window: RescoreWindow, script: ScriptQuery, k: int, include_versions: bool
) -> Plan[list[ScoredDocument] | None]:
    """Return the top `k` from `window`, or None where scoring every match is cheaper."""
    size = add_tie_slack(k)
    while batch := (yield from window.fetch_candidates(script, size, include_versions)):
        hits = batch.hits
        kth_score = hits[k - 1].score if len(hits) >= k else -math.inf
        is_proven = window.prove_or_grow(batch, kth_score)
        is_tie_truncated = batch.unfetched_bound >= kth_score > -math.inf
        if is_tie_truncated:
            size += _TIE_GROWTH * (size - k) + _TIE_EXTRA_HITS
        elif is_proven:
            return sorted(hits, reverse=True)[:k]
    return None
