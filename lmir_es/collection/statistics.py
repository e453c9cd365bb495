"""Term counts over the live documents of the whole index.

They come from the cache, from the shards' statistics if those include no deleted documents, or from
a search. The queries of a batch share one lookup.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lmir_es.collection.live_counts import count_live_doc_freqs, count_live_terms
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.shard_counts import fetch_shard_counts
from lmir_es.counts import FieldStatistics, TermCounts
from lmir_es.patterns import Pattern
from lmir_es.transport.plan import MergeableStep, Plan, run_concurrently, run_steps

_Fields: TypeAlias = str | tuple[str, ...]
"""A name stands for that field's `TermCounts`, and a tuple for doc freqs in any of its fields."""


class _Lookup(NamedTuple):
    context: SearchContext
    fields: _Fields
    terms: list[str]


def fetch_field_statistics(
    context: SearchContext, field: str, terms: Collection[str], *, total_freqs: bool = True
) -> Plan[FieldStatistics]:
    """Return the totals of `field` and the counts of `terms` in it.

    Total frequencies cost a search each after deletions. Without `total_freqs` they can be 0.
    """
    totals, counts = context.get_totals(field), context.term_counts.setdefault(field, {})
    if context.is_approximate:
        _add_synonym_counts(counts, terms, totals.document_count)
    if missing := [term for term in terms if term not in counts]:
        if totals.is_exact and not totals.document_count:
            counts.update(dict.fromkeys(missing, TermCounts()))
        elif total_freqs:
            yield from _schedule_lookup(_Lookup(context, field, missing))
        else:
            freqs = yield from fetch_doc_freqs(context, [field], missing)
            counts = {term: counts.get(term) or TermCounts(freqs[term]) for term in terms}
    return FieldStatistics(field, totals.document_count, totals.token_count, counts)


def fetch_doc_freqs(
    context: SearchContext, fields: Sequence[str], terms: Collection[str]
) -> Plan[Mapping[str, int]]:
    """Return how many documents contain each of `terms` in any of `fields`, by one search."""
    freqs = context.doc_freqs.setdefault(tuple(fields), {})
    if missing := [term for term in terms if term not in freqs]:
        _derive_doc_freqs(context, tuple(fields), missing)
    if missing := [term for term in missing if term not in freqs]:
        yield from _schedule_lookup(_Lookup(context, tuple(fields), missing))
    return freqs


def add_term_counts(context: SearchContext, field: str, counts: Mapping[str, TermCounts]) -> None:
    """Add `counts` to those that `context` has for `field`."""
    context.term_counts.setdefault(field, {}).update(counts)


def _add_synonym_counts(counts: dict[str, TermCounts], terms: Iterable[str], limit: int) -> None:
    """Estimate the counts of each set of single words as the sum of theirs, to save a search."""
    for term in terms:
        if isinstance(term, Pattern) and term.words and counts.keys() >= set(term.words):
            doc_freq = sum(counts[word].doc_freq for word in term.words)
            total_freq = sum(counts[word].total_freq for word in term.words)
            counts.setdefault(term, TermCounts(min(doc_freq, limit), total_freq))


def _derive_doc_freqs(context: SearchContext, fields: tuple[str, ...], terms: list[str]) -> None:
    """A term that occurs in at most one of `fields` needs no search."""
    counts_by_field = [context.term_counts.get(field, {}) for field in fields]
    for term in terms:
        if all(term in counts for counts in counts_by_field):
            freqs = [counts[term].doc_freq for counts in counts_by_field]
            if max(freqs) == sum(freqs):
                context.doc_freqs[fields][term] = sum(freqs)


def _schedule_lookup(lookup: _Lookup) -> Plan[Any]:
    if lookup.context.is_batch:
        return run_steps([MergeableStep(_merge_lookups, lookup)])
    return _run_lookup(*lookup)  # unmerged, its search shares a request with the revision check


def _merge_lookups(lookups: list[_Lookup]) -> Plan[list[None]]:
    merged: dict[tuple[int, _Fields], _Lookup] = {}
    for context, fields, terms in lookups:
        # `with_filters` returns contexts that share their counts.
        key = id(context.term_counts), fields
        merged.setdefault(key, _Lookup(context, fields, [])).terms.extend(terms)
    yield from run_concurrently(_run_lookup(*lookup) for lookup in merged.values())
    return [None] * len(lookups)


def _run_lookup(context: SearchContext, fields: _Fields, terms: list[str]) -> Plan[None]:
    counts: dict[str, Any] = (
        context.term_counts[fields] if isinstance(fields, str) else context.doc_freqs[fields]
    )
    terms = list(dict.fromkeys(terms))
    if context.is_approximate:  # it does not validate the revision, which is the version of counts
        counts.update((yield from _count_terms(context, fields, terms)))
        return
    store, generation = context.store, context.state.generation
    cached = context.get_cached((("counts", fields, term) for term in terms), generation)
    counts.update((term, hit) for term, hit in zip(terms, cached, strict=True) if hit is not None)

    def count_and_store() -> Plan[Mapping[str, Any]]:
        counted = yield from _count_terms(context, fields, missing)
        for term, value in counted.items():
            store.put(("counts", fields, term), value, generation, len(term))
        return counted

    if missing := [term for term in terms if term not in counts]:
        flight_key = (store, generation, fields, *missing)
        counts.update(
            (yield from context.cache.single_flight.run_once(flight_key, count_and_store))
        )


def _count_terms(
    context: SearchContext, fields: _Fields, terms: list[str]
) -> Plan[Mapping[str, Any]]:
    names = [fields] if isinstance(fields, str) else fields
    counts: dict[str, TermCounts] = {}
    words = [term for term in terms if not isinstance(term, Pattern)]
    if len(names) == 1 and words and not context.has_deletions(names[0]):
        from_shards = yield from fetch_shard_counts(context, names[0], words)
        if from_shards.matches_totals(context.get_totals(names[0])):
            counts = from_shards.terms
    remaining = [term for term in terms if term not in counts]
    if isinstance(fields, str):
        return counts | (yield from count_live_terms(context, fields, remaining))
    freqs = {term: count.doc_freq for term, count in counts.items()}
    return freqs | (yield from count_live_doc_freqs(context, fields, remaining))
