"""Counts terms with searches, which exclude deleted documents."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from lmir_es.collection.frequency_queries import (
    SATURATED_SCORE,
    build_frequency_query,
    build_frequency_script,
    build_intervals_query,
)
from lmir_es.collection.frequency_sums import aggregate_frequencies
from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.schema import DocumentSecurity
from lmir_es.collection.score_scaling import SCALE, scale_query
from lmir_es.collection.script_support import run_with_script_fallback
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.shard_counts import fetch_shard_counts
from lmir_es.collection.vectors import fetch_term_vectors
from lmir_es.counts import TermCounts
from lmir_es.dsl.builders import any_of
from lmir_es.errors import UnsupportedError
from lmir_es.json_values import Json
from lmir_es.patterns import Pattern
from lmir_es.results import ScoredDocument
from lmir_es.transport.api import IndexSearch, run_search, run_searches
from lmir_es.transport.plan import Plan, run_concurrently

_TERMS_PER_SEARCH = 5000  # a response can have 65,535 buckets
_TERMS_PER_GROUP = 128
_MAX_UNSCREENED_TERMS = 8  # with more, the shards' counts first show which terms need a search
_DOCUMENTS_PER_READ = 32


def count_live_doc_freqs(
    context: SearchContext, fields: Sequence[str], terms: Sequence[str]
) -> Plan[dict[str, int]]:
    """Return how many live documents contain each of `terms` in any of `fields`."""
    freqs: list[int] = []
    for start in range(0, len(terms), _TERMS_PER_SEARCH):
        request = _build_doc_freq_search(context, fields, terms[start : start + _TERMS_PER_SEARCH])
        results = (yield from run_search(request))["aggregations"]
        for group in (results[str(number)] for number in range(len(results))):
            freqs += [bucket["doc_count"] for bucket in group.get("terms", group)["buckets"]]
    return dict(zip(terms, freqs, strict=True))


def _build_doc_freq_search(
    context: SearchContext, fields: Sequence[str], terms: Sequence[str]
) -> IndexSearch:
    def match_any(terms: Sequence[str]) -> Json:
        words = [word for term in terms for word in _get_first_words(term)]
        return any_of({"terms": {field: words}} for field in fields)

    def count_each(terms: Sequence[str]) -> Json:
        filters = [any_of(_match_term(context.fields[f], term) for f in fields) for term in terms]
        return {"filters": {"filters": filters}}

    # Every filter is evaluated on every document that reaches it, so many are put in groups.
    groups = [terms[i : i + _TERMS_PER_GROUP] for i in range(0, len(terms), _TERMS_PER_GROUP)]
    aggregations = {
        str(number): {"filter": match_any(group), "aggs": {"terms": count_each(group)}}
        if len(groups) > 1
        else count_each(group)
        for number, group in enumerate(groups)
    }
    return context.build_count_search(match_any(terms), aggregations)


def _get_first_words(term: str) -> list[str]:
    return [words[0] for words in term.alternatives] if isinstance(term, Pattern) else [term]


def _match_term(field: FieldSchema, term: str) -> Json:
    if not isinstance(term, Pattern):
        return {"term": {field.name: term}}
    if field.has_positions:
        return build_frequency_query(field, term)
    if all(len(words) == 1 for words in term.alternatives):
        return {"terms": {field.name: _get_first_words(term)}}
    raise UnsupportedError(f"{field.name!r} is indexed without positions, which {term} needs")


def count_live_terms(
    context: SearchContext, name: str, terms: Sequence[str]
) -> Plan[dict[str, TermCounts]]:
    """Return the counts of `terms` in field `name` over the live documents."""
    field, totals = context.fields[name], context.get_totals(name)
    if not terms or (field.has_positions and len(terms) <= _MAX_UNSCREENED_TERMS):
        return (yield from _sum_frequencies(context, field, terms))
    words = [word for term in terms for word in _get_first_words(term)]
    shards, live_freqs = yield from run_concurrently(
        [fetch_shard_counts(context, name, words), count_live_doc_freqs(context, [name], terms)]
    )
    counts, unresolved = {}, []
    # Exact totals after a deletion mean that all lengths were read from term vectors.
    is_small = totals.has_deletions and totals.is_exact
    can_estimate = not context.schema.has_document_security  # from counts of hidden documents
    for term, doc_freq in live_freqs.items():
        word_counts = [shards.terms[word] for word in _get_first_words(term)]
        shard_df, shard_ttf = map(sum, zip(*word_counts, strict=True))
        # No deleted document contains the term, or no document contains it twice.
        if not doc_freq or (not isinstance(term, Pattern) and shard_df in (doc_freq, shard_ttf)):
            counts[term] = TermCounts(doc_freq, doc_freq and shard_ttf - shard_df + doc_freq)
        elif field.has_positions or is_small or not can_estimate:
            unresolved.append(term)
        elif not totals.has_deletions:
            counts[term] = TermCounts(doc_freq, shard_ttf)
        else:  # an estimate, like the totals
            counts[term] = TermCounts(doc_freq, round(shard_ttf * doc_freq / max(shard_df, 1)))
    if field.has_positions:
        return counts | (yield from _sum_frequencies(context, field, unresolved))
    queries = {term: (_match_term(field, term), live_freqs[term]) for term in unresolved}
    freqs = yield from _read_frequencies(context, name, queries)
    return counts | {term: TermCounts(live_freqs[term], sum(freqs[term])) for term in unresolved}


def _sum_frequencies(
    context: SearchContext, field: FieldSchema, terms: Sequence[str]
) -> Plan[dict[str, TermCounts]]:
    """Sum each term's frequencies in a search, in which a script recovers them from the scores."""

    def build_search(term: str) -> IndexSearch:
        scored = (
            dataclasses.replace(field, scripted_field=None) if isinstance(term, Pattern) else field
        )
        query, score = build_frequency_query(field, term), "_score.doubleValue()"
        if context.schema.document_security is DocumentSecurity.SCORING_CLAUSE:
            query, score = scale_query(query), f"{score} / {SCALE}"
        script = build_frequency_script(scored, score, -1.0) + "return tf;"
        aggregations = {"tf": {"stats": {"script": {"source": script}}}}
        return context.build_count_search(query, aggregations)

    def aggregate_by_script() -> Plan[list[Json]]:
        responses = yield from run_searches(map(build_search, terms))
        return [response["aggregations"]["tf"] for response in responses]

    def aggregate_by_counting() -> Plan[list[Json]]:
        return run_concurrently(aggregate_frequencies(context, field.name, term) for term in terms)

    results = yield from run_with_script_fallback(
        context, "aggs", aggregate_by_script, aggregate_by_counting
    )
    stats = dict(zip(terms, results, strict=True))
    # The script returns -1 where the score is saturated. Those frequencies come from term vectors.
    max_saturated = 1 + int(
        context.get_totals(field.name).shard_token_count * (1 - SATURATED_SCORE) / SATURATED_SCORE
    )
    queries = {
        term: (build_intervals_query(field.name, term), min(tf["count"], max_saturated))
        for term, tf in stats.items()
        if tf["count"] and tf["min"] < 0
    }
    freqs = yield from _read_frequencies(context, field.name, queries, min_score=SATURATED_SCORE)
    return {
        term: TermCounts(tf["count"], int(tf["sum"]) + sum(n + 1 for n in freqs.get(term, ())))
        for term, tf in stats.items()
    }


def _read_frequencies(
    context: SearchContext, field: str, queries: Mapping[str, tuple[Json, int]], **body: Any
) -> Plan[dict[str, list[int]]]:
    """Return each term's frequencies in the hits of its (query, size), reading a document once."""
    hits_by_term = yield from run_concurrently(
        fetch_hits(
            context, HitQuery(query, include_versions=True, ignores_filters=True), size, **body
        )
        for query, size in queries.values()
    )
    terms_by_hit: dict[ScoredDocument, list[str]] = {}
    for term, hits in zip(queries, hits_by_term, strict=True):
        for hit in hits:
            terms_by_hit.setdefault(hit.with_score(0.0), []).append(term)
    hits, patterns = list(terms_by_hit), [term for term in queries if isinstance(term, Pattern)]
    freqs: dict[str, list[int]] = {term: [] for term in queries}
    for start in range(0, len(hits), _DOCUMENTS_PER_READ):
        batch = hits[start : start + _DOCUMENTS_PER_READ]
        documents = yield from fetch_term_vectors(context, [field], batch, patterns)
        for hit, document in zip(batch, documents, strict=True):
            for term in terms_by_hit[hit]:
                freqs[term].append(document[0].freqs.get(term, 1) if document else 1)
    return freqs
