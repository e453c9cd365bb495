"""Builds the queries for a quoted phrase, and for a word with a + or - prefix."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lmir_es.counts import Token
from lmir_es.dsl.builders import any_of
from lmir_es.json_values import Json
from lmir_es.pipeline.page.words import convert_offsets
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_MAX_COMPOUND_PARTS = 4
_MAX_PART_LENGTH = 12
_MAX_WORDS = 8  # each word needs a clause for every suffix
_SUFFIX = re.compile(rf"(?:[^\W\d_]{{1,{_MAX_PART_LENGTH}}}|\d{{1,{_MAX_PART_LENGTH}}})\Z")


def build_phrase_filter(searcher: FilteredSearcher, text: str) -> Plan[Json]:
    """Return a query for the documents that contain the phrase `text`."""
    fields = [name for name in searcher.fields if _has_split_compounds(searcher, name)]
    analyses = yield from run_concurrently(searcher.analyze(name, text) for name in fields)
    compound_queries = (
        _build_compound_query(name, text, words)
        for name, tokens in zip(fields, analyses, strict=True)
        if 0 < len(words := _list_whole_words(convert_offsets(text, tokens))) <= _MAX_WORDS
    )
    return any_of([*_build_phrase_queries(searcher, text), *compound_queries])


def build_required_phrase_filter(searcher: FilteredSearcher, text: str) -> Plan[Json]:
    """Like `build_phrase_filter`, but match everything if every analyzer drops all of `text`."""
    zero_terms_query = {
        "bool": {"filter": _build_phrase_queries(searcher, text, zero_terms_query="all")}
    }
    return any_of([(yield from build_phrase_filter(searcher, text)), zero_terms_query])


def _build_phrase_queries(searcher: FilteredSearcher, text: str, **options: str) -> list[Json]:
    """Return a query for each field. A field without positions must contain all the words."""
    match_options = {"query": text, **options}
    return [
        {"match_phrase": {name: match_options}}
        if field.has_positions
        else {"match": {name: match_options | {"operator": "and"}}}
        for name, field in searcher.fields.items()
    ]


def _has_split_compounds(searcher: FilteredSearcher, field: str) -> bool:
    is_default = searcher.schema.has_default_analysis(field)
    return is_default and searcher.fields[field].has_positions


def _list_whole_words(tokens: Sequence[Token]) -> list[Token]:
    words: list[Token] = []
    for token in sorted(tokens, key=lambda token: (token.start, -token.end, -len(token.term))):
        if not words or token.start >= words[-1].end:
            words.append(token)
    return words


def _build_compound_query(field: str, text: str, words: Sequence[Token]) -> Json:
    """Return a query for the phrase `words` that also matches across split compounds.

    `MacBook Pro` is indexed as macbook/mac, book, pro, which `"macbook pro"` would miss. So a gap
    is allowed between two words if a suffix of the first fills its last position.
    """

    def match_term(word: Token) -> Json:
        return {"match": {"query": word.term, "analyzer": "keyword"}}

    def match_in_order(rules: list[Json], max_gaps: int) -> Json:
        return {"all_of": {"intervals": rules, "ordered": True, "max_gaps": max_gaps}}

    def build_query(rule: Json) -> Json:
        return {"intervals": {field: rule}}

    clauses = [
        build_query(
            match_in_order([*map(match_term, words)], (_MAX_COMPOUND_PARTS - 1) * (len(words) - 1))
        )
    ]
    for word, following in pairwise(words):
        rules = [match_in_order([match_term(word), match_term(following)], 0)]
        if suffix := _SUFFIX.search(text[word.start + 1 : word.end].lower()):
            suffixes = [{"match": {"query": suffix[0][start:]}} for start in range(len(suffix[0]))]
            suffix_rule = match_in_order(
                [{"any_of": {"intervals": suffixes}}, match_term(following)], 0
            )
            rules.append(match_in_order([match_term(word), suffix_rule], _MAX_COMPOUND_PARTS - 2))
        clauses.append(any_of([*map(build_query, rules)]))
    return {"bool": {"filter": clauses}}
