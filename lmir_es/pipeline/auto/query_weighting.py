"""Selects the terms of a query to search for, and weights them by the collection's statistics."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from lmir_es.counts import FieldStatistics, TermWeights
from lmir_es.patterns import Pattern, create_phrase
from lmir_es.pipeline.auto.weights import IdfTable, compute_brevity, compute_query_weight, is_bigram
from lmir_es.pipeline.auto.words import (
    QueryWord,
    list_simple_words,
    list_unseen_words,
    split_query_words,
)
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_COMMON_DOCUMENT_SHARE = 0.2
_MIN_COMMON_DOC_FREQ = 20
_MAX_PHRASES = 16


class WeightedQuery(NamedTuple):
    """The weighted terms of a query, with the statistics that the weights came from."""

    weights: TermWeights
    """The terms that retrieve documents. The weights include idf."""
    content_terms: list[str]
    """The terms of `weights` that are whole content words, or all terms if there are none."""
    keywords: set[frozenset[str]]
    """`content_terms` by word, since the analyzers may produce several terms for one word."""
    statistics: Sequence[FieldStatistics]
    idf_table: IdfTable
    unseen: tuple[str, ...]
    unseen_word_count: int  # content words only
    token_count: int


def count_terms(query: AnalyzedQuery, fields: Sequence[str]) -> dict[str, float]:
    """Return the weighted frequency in `query` of each term from the analyzers of `fields`."""
    counts: dict[str, float] = {}
    for field in {id(query.tokens[field]): field for field in fields}.values():
        counts |= query.get_term_weights(field)
    return counts


def supports_phrases(searcher: FilteredSearcher, fields: Sequence[str]) -> bool:
    """Return whether phrases can be searched for and counted in all of `fields`."""
    schemas = (searcher.fields[field] for field in fields)
    return all(schema.has_positions and schema.has_postings for schema in schemas)


def compute_term_weights(
    searcher: FilteredSearcher,
    query: AnalyzedQuery,
    fields: Sequence[str],
    burstiness: float,
    total_freqs: bool,
) -> Plan[WeightedQuery]:
    """Weight the terms of `query`. `burstiness` is the exponent of a term's mean frequency."""
    words_by_text = split_query_words(query, fields)
    words = [word for text_words in words_by_text.values() for word in text_words]
    counts = count_terms(query, fields)
    statistics, unseen = yield from searcher.look_up_terms(fields, counts, total_freqs=total_freqs)
    idf_table = IdfTable(statistics, [term for term in counts if term not in unseen])

    phrases = _move_common_words_to_phrases(words_by_text, idf_table)
    phrases = dict([*phrases.items()][:_MAX_PHRASES]) if supports_phrases(searcher, fields) else {}
    absent: Container[str] = ()
    if phrases:
        terms = [*counts, *phrases]
        statistics, absent = yield from searcher.look_up_terms(
            fields, terms, total_freqs=total_freqs
        )
        idf_table = IdfTable(statistics, [t for t in terms if t not in absent])

    positions = {term: word.position for word in reversed(words) for term in word.terms}
    skipped = set(positions) - {t for word in words if word.is_searched for t in word.terms}
    searched = dict.fromkeys(t for t in counts if t not in unseen and t not in skipped)
    simple_words = list_simple_words(words)
    whole_terms = {t for word in simple_words if not word.is_function for t in word.terms}
    content_terms = [t for t in searched if t in whole_terms and not is_bigram(t, searched)]
    content_terms = content_terms or list(searched)
    content_set = frozenset(content_terms)
    keywords = {content_set.intersection(word.terms) for word in simple_words} - {frozenset()}

    brevity = compute_brevity(len(keywords))
    query_weights = {
        t: compute_query_weight(count, positions.get(t, 0), brevity) for t, count in counts.items()
    }
    weights = {
        term: query_weights[term]
        * idf_table.compute_information(term, searched)
        * idf_table.get_mean_freq(term) ** burstiness
        for term in searched
    }
    for pattern, (word, neighbor) in phrases.items():
        if pattern not in absent:
            idf_gain = idf_table.compute_idf_gain(pattern, neighbor.terms[:1])
            weights[pattern] = query_weights[word.terms[0]] * idf_gain

    unseen_words = [
        word
        for text_words in words_by_text.values()
        for word in list_unseen_words(text_words, unseen)
    ]
    reported = {term for word in unseen_words for term in word.terms}
    return WeightedQuery(
        weights,
        content_terms,
        keywords,
        statistics,
        idf_table,
        tuple(term for term in unseen if term in reported or term not in positions),
        len({word.terms[0] for word in unseen_words if not word.is_function}),
        len(words),
    )


def _move_common_words_to_phrases(
    words_by_text: Mapping[str, Sequence[QueryWord]], idf_table: IdfTable
) -> dict[Pattern, tuple[QueryWord, QueryWord]]:
    """Clear `is_searched` on words such as the A of "vitamin A", and return a phrase for each."""
    phrases = {}
    max_doc_freq = max(_MIN_COMMON_DOC_FREQ, _COMMON_DOCUMENT_SHARE * idf_table.documents)
    for words in words_by_text.values():
        for word, neighbor in _iter_function_word_pairs(list_simple_words(words)):
            terms = [*word.terms, *neighbor.terms]
            is_plain = all(t in idf_table.idf and not isinstance(t, Pattern) for t in terms)
            if is_plain and idf_table.counts[word.terms[0]].doc_freq > max_doc_freq:
                word.is_searched = False
                ordered = sorted([word, neighbor], key=lambda w: w.start)
                phrases[create_phrase([w.terms[0] for w in ordered])] = word, neighbor
    return phrases


def _iter_function_word_pairs(words: Sequence[QueryWord]) -> Iterator[tuple[QueryWord, QueryWord]]:
    """Yield each searched function word with an adjacent content word, preferably the previous."""
    for index, word in enumerate(words):
        if word.is_function and word.is_searched:
            nearby = words[max(index - 1, 0) : index + 2]
            adjacent = [w for w in nearby if abs(w.position - word.position) == 1]
            yield from [(word, other) for other in adjacent if not other.is_function][:1]
