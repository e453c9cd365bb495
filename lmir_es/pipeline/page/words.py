"""Splits a query's text into words, for `min_match`, corrections and highlights."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from lmir_es.counts import Token
from lmir_es.dsl.builders import any_of
from lmir_es.json_values import Json
from lmir_es.models.scripting import build_terms_filter
from lmir_es.patterns import Pattern
from lmir_es.pipeline.page.cjk import join_characters
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.retrieval.searcher import FilteredSearcher

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # kana and Han
LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f])"
_WORD = re.compile(rf"(?P<character>[{_UNSPACED}])|[^\s,;，；、。{_UNSPACED}]+")


def convert_offsets(text: str, tokens: Sequence[Token]) -> Sequence[Token]:
    """Return `tokens` with Python string offsets in place of the engine's UTF-16 offsets."""
    astral_offsets = [
        match.start() + index for index, match in enumerate(re.finditer("[^\0-\uffff]", text))
    ]
    return [
        token._replace(
            start=token.start - bisect_left(astral_offsets, token.start),
            end=token.end - bisect_left(astral_offsets, token.end),
        )
        for token in tokens
    ]


def list_phrases(searcher: FilteredSearcher, query: AnalyzedQuery) -> list[tuple[str, ...]]:
    """Return the terms of `query` in all fields, and their alternatives, as term sequences."""
    alternatives = (
        term.alternatives if isinstance(term, Pattern) else [(term,)]
        for field in query.tokens
        for term in join_characters(searcher, query, field, query.get_term_weights(field))
    )
    return list(dict.fromkeys(terms for phrases in alternatives for terms in phrases))


def apply_spelling_corrections(text: str, query: AnalyzedQuery) -> str:
    """Return `text` with the corrections of `query` applied."""
    corrections = {
        word.lower(): correction for word, correction in (query.corrections or {}).items()
    }
    return re.sub(f"{LETTER}+", lambda word: corrections.get(word[0].lower(), word[0]), text)


def build_word_queries(
    searcher: FilteredSearcher, query: AnalyzedQuery, text: str, completions: list[Json]
) -> list[Json]:
    """Return a query for each distinct word of `text` that the analyzers keep.

    In Chinese, each character is a word. `completions` are alternatives for the last word.
    """
    fields, thesaurus = list(searcher.fields), query.parsed.thesaurus.entries
    tokens = min((searcher.tokens[field][text] for field in fields), key=len)
    sorted_tokens = sorted(convert_offsets(text, tokens), key=lambda token: token.start)
    starts = [token.start for token in sorted_tokens]
    query_tokens = [
        token
        for field in fields
        for token in convert_offsets(text, query.tokens[field].get(text, ()))
    ]
    match_options = {"fields": fields, "type": "cross_fields", "operator": "and"}
    words = list(_WORD.finditer(text))
    queries: dict[str, Json] = {}
    for word in words:
        first, stop = bisect_left(starts, word.start()), bisect_left(starts, word.end())
        word_tokens = sorted_tokens[first:stop]
        clauses = list(completions) if word is words[-1] else []
        if word_tokens and word["character"]:
            clauses.append(build_terms_filter(fields, [token.term for token in word_tokens]))
        elif word_tokens:
            corrected = apply_spelling_corrections(word[0], query)
            for spelling in (corrected, *thesaurus.get(word[0].lower(), ())):
                clauses.append({"multi_match": match_options | {"query": spelling}})
            span = (word_tokens[0].start, max(token.end for token in word_tokens))
            compound_terms = [t.term for t in word_tokens if (t.start, t.end) == span]
            if 0 < len(compound_terms) < len(word_tokens):  # Wi-Fi also matches wifi
                clauses.append(build_terms_filter(fields, compound_terms))
            variants = dict.fromkeys(t.term for t in query_tokens if (t.start, t.end) == span)
            clauses += [build_terms_filter(fields, list(variants))] if variants else []
        if clauses:
            queries[word[0].lower()] = any_of(clauses)
    return list(queries.values())
