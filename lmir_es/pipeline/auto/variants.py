"""Searches for other correct forms of a query's words: spellings, inflections and compounds.

The candidates are analyzed and counted in the request that analyzes the query. Those that the
index contains become alternatives of the original word's token.
"""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise, product
from typing import NamedTuple

from lmir_es.counts import Token
from lmir_es.patterns import Pattern, create_synonym_pattern
from lmir_es.pipeline.auto import lexicon
from lmir_es.pipeline.auto.words import FUNCTION_WORDS
from lmir_es.pipeline.page.words import convert_offsets
from lmir_es.pipeline.query import AnalyzedQuery, is_analyzed
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_MAX_WORDS = 32
_MAX_KEYWORDS = 6
_MIN_PART_LENGTH = 3
# On a large index, a more frequent word has enough hits without the search that a split needs.
_MAX_SPLIT_DOC_FREQ = 100
_WORD = re.compile(r"(?<![\w'’])([A-Za-z]{1,40})(?:['’]s)?(?![\w'’])")

Span = tuple[int, int]
Terms = tuple[str, ...]


class _VariantCandidate(NamedTuple):
    """Another form of a query word, before analysis."""

    words: tuple[str, ...]
    is_fallback: bool = False
    """Use it only if no document contains the original word."""
    original: str | None = None
    """For a compound, the query words that it joins."""


class _Variant(NamedTuple):
    """An analyzed candidate: `terms` are an alternative of the query's `token`."""

    token: Token
    terms: Terms
    is_fallback: bool
    text: str
    original: str


def _is_compound(first: str, second: str) -> bool:
    """A short part or a function word needs a dictionary entry: `set-up`, but not `drag-on`."""
    parts = (first, second)
    if min(map(len, parts)) >= _MIN_PART_LENGTH and FUNCTION_WORDS.isdisjoint(parts):
        return True
    return lexicon.has_lemma(f"{first}-{second}")


def _list_splits(word: str) -> list[tuple[str, str]]:
    return [
        (first, second)
        for first, second in ((word[:index], word[index:]) for index in range(2, len(word) - 1))
        if lexicon.has_lemma(first)
        and (second in FUNCTION_WORDS or lexicon.has_lemma(second))
        and _is_compound(first, second)
    ]


@functools.lru_cache(10_000)
def _list_word_candidates(word: str) -> list[_VariantCandidate]:
    if word in FUNCTION_WORDS:
        return []
    forms = lexicon.find_inflections(word) | dict.fromkeys(lexicon.get_spellings(word), False)
    # Without a stemmer, `colors` reaches `colour` only by way of `color`.
    singular = word.removesuffix("s") if word.removesuffix("s") in forms else ""
    forms = dict.fromkeys(lexicon.get_spellings(singular), True) | forms
    return [
        *(
            _VariantCandidate((form,), is_regular)
            for form, is_regular in forms.items()
            if form not in FUNCTION_WORDS
        ),
        *map(_VariantCandidate, _list_splits(word)),
        *(_VariantCandidate(parts, is_fallback=True) for parts in _list_splits(singular)),
    ]


def _list_candidates(text: str) -> dict[Span, list[_VariantCandidate]]:
    matches = list(islice(_WORD.finditer(text), _MAX_WORDS))
    candidates = {match.span(): [*_list_word_candidates(match[1].lower())] for match in matches}
    for left, right in pairwise(matches):
        first, second = left[1].lower(), right[1].lower()
        if text[left.end(1) : right.start()] in (" ", "-") and _is_compound(first, second):
            # As an alternative of both words, it scores above a document that has only one.
            for match in (left, right):
                candidates[match.span()].append(
                    _VariantCandidate((first + second,), original=f"{first} {second}")
                )
    if sum(match[1].lower() not in FUNCTION_WORDS for match in matches) <= _MAX_KEYWORDS:
        return candidates
    # In a long query, variants cost time and precision, so they are used only as fallbacks.
    return {
        span: [candidate._replace(is_fallback=True) for candidate in group]
        for span, group in candidates.items()
    }


def _join_words(candidates: Mapping[Span, Sequence[_VariantCandidate]]) -> str:
    words = (
        word for group in candidates.values() for candidate in group for word in candidate.words
    )
    return " ".join(dict.fromkeys(words))


def build_variant_text(text: str) -> str:
    """Return the words of all candidate variants of `text`, as one text to analyze."""
    return _join_words(_list_candidates(text))


def _index_by_span(text: str, tokens: Sequence[Token]) -> dict[Span, Token]:
    """Return `tokens` by span, omitting spans with several tokens, such as synonyms."""
    by_span: dict[Span, list[Token]] = {}
    for token, converted in zip(tokens, convert_offsets(text, tokens), strict=True):
        by_span.setdefault((converted.start, converted.end), []).append(token)
    return {span: span_tokens[0] for span, span_tokens in by_span.items() if len(span_tokens) == 1}


def _analyze_variants(
    searcher: FilteredSearcher, query: AnalyzedQuery, field: str, text: str
) -> Plan[list[_Variant]]:
    candidates = _list_candidates(text)
    if not (variant_text := _join_words(candidates)):
        return []
    tokens = searcher.tokens[field].get(variant_text)
    if tokens is None:  # the search was opened for another stage
        tokens = yield from searcher.analyze(field, variant_text)
    terms = {
        variant_text[start:end]: token.term
        for (start, end), token in _index_by_span(variant_text, tokens).items()
    }
    tokens_by_text = query.tokens[field]
    original_terms = {token.term for token in tokens_by_text[text]}
    # The caller's synonyms are found by the original term, so that term must stay as it is.
    entries = query.parsed.thesaurus.entries
    synonym_terms = {token.term for entry in entries for token in tokens_by_text.get(entry, ())}
    return [
        _Variant(token, variant_terms, is_fallback, " ".join(words), original or text[slice(*span)])
        for span, token in _index_by_span(text, tokens_by_text[text]).items()
        if not is_analyzed(token.term) and token.term not in synonym_terms
        for words, is_fallback, original in candidates.get(span, ())
        if all(word in terms for word in words)
        # An analyzer may have joined `dish-washer` already, but not as an alternative of its parts.
        and (
            (variant_terms := tuple(terms[word] for word in words))[0] not in original_terms
            or original
        )
    ]


def _select_variants(
    searcher: FilteredSearcher,
    fields: Sequence[str],
    original_terms: Iterable[str],
    variants: Sequence[_Variant],
) -> Plan[set[_Variant]]:
    """Return the variants that documents within the filter contain.

    The original terms are looked up too, so that a filter or deletions cost no second round trip.
    """
    terms = [term for variant in variants if not variant.is_fallback for term in variant.terms]
    counts, unseen = yield from searcher.look_up_terms(
        fields, dict.fromkeys([*original_terms, *terms])
    )

    def is_frequent(term: str) -> bool:
        doc_freq = max(field.terms[term].doc_freq for field in counts)
        return searcher.is_approximate and doc_freq > _MAX_SPLIT_DOC_FREQ

    selected = {
        variant
        for variant in variants
        if (variant.token.term in unseen or not variant.is_fallback)
        and unseen.keys().isdisjoint(variant.terms)
        and (len(variant.terms) == 1 or searcher.is_filtered or not is_frequent(variant.token.term))
    }
    # Only a search tells whether the parts of a split word are adjacent. Its count is cached.
    terms_by_variant = {variant: _build_term([variant.terms]) for variant in selected}
    _, absent = yield from searcher.look_up_terms(fields, dict.fromkeys(terms_by_variant.values()))
    return {variant for variant, term in terms_by_variant.items() if term not in absent}


def _build_term(alternatives: Sequence[Terms]) -> str:
    distinct = set(alternatives)
    is_single_term = distinct == {alternatives[0][:1]}
    return alternatives[0][0] if is_single_term else create_synonym_pattern(distinct)


def add_variants(
    searcher: FilteredSearcher, query: AnalyzedQuery, fields: Sequence[str], has_positions: bool
) -> Plan[AnalyzedQuery]:
    """Return `query` with each token's variants as its alternatives."""
    get_analyzer = searcher.schema.get_search_analyzer_key
    analyzer_fields = {get_analyzer(field): field for field in fields}
    variants_by_text = {}
    for (analyzer, field), text in product(analyzer_fields.items(), query.plain_texts):
        analyzed = yield from _analyze_variants(searcher, query, field, text)
        variants_by_text[analyzer, text] = [
            v for v in analyzed if has_positions or len(v.terms) == 1
        ]
    if not (variants := [variant for group in variants_by_text.values() for variant in group]):
        return query
    original_terms = [
        term
        for field in analyzer_fields.values()
        for term in query.get_term_weights(field)
        if has_positions or not isinstance(term, Pattern)
    ]
    if not (selected := (yield from _select_variants(searcher, fields, original_terms, variants))):
        return query

    def expand_tokens(field: str, text: str) -> list[Token]:
        tokens = query.tokens[field][text]
        alternatives: dict[Token, list[Terms]] = {token: [(token.term,)] for token in tokens}
        for variant in selected.intersection(variants_by_text.get((get_analyzer(field), text), ())):
            alternatives[variant.token].append(variant.terms)
        return [token._replace(term=_build_term(terms)) for token, terms in alternatives.items()]

    original_forms = dict(sorted((variant.text, variant.original) for variant in selected))
    return dataclasses.replace(query.map_tokens(expand_tokens), variants=original_forms)
