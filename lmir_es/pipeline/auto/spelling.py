"""Corrects the query words that no document contains and that look misspelled."""

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import islice

from lmir_es.counts import Token
from lmir_es.pipeline.auto.lexicon import is_dictionary_word
from lmir_es.pipeline.auto.suggestions import Correction, find_correction
from lmir_es.pipeline.auto.words import HAN, QueryWord, list_unseen_words, split_query_words
from lmir_es.pipeline.query import AnalyzedQuery, is_analyzed
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_MIN_WORD_LENGTH = 4
_MAX_WORD_LENGTH = 40
_MAX_CORRECTIONS = 8
_MAX_DICTIONARY_LOOKUPS = 64  # each takes up to 2 ms


def correct_spelling(
    searcher: FilteredSearcher, query: AnalyzedQuery, fields: Sequence[str], unseen: Container[str]
) -> Plan[AnalyzedQuery]:
    """Return `query` with `corrections` set, and its misspelled `unseen` terms replaced."""
    words = _list_misspelled_words(searcher, query, fields, unseen)
    results = yield from run_concurrently(find_correction(searcher, fields, word) for word in words)
    corrected = [(word, result) for word, result in zip(words, results, strict=True) if result]
    spellings = {word.text: correction.spelling for word, correction in corrected}
    query = dataclasses.replace(query, corrections=spellings)
    if not corrected:
        return query
    get_analyzer = searcher.schema.get_search_analyzer_key
    analyzer_fields = {get_analyzer(field): field for field in query.tokens}
    analyses = yield from run_concurrently(
        run_concurrently(
            [
                _analyze_correction(searcher, field, correction, len(analyzer_fields))
                for _, correction in corrected
            ]
        )
        for field in analyzer_fields.values()
    )
    replacements = {
        analyzer: {
            term: tokens
            for (word, _), tokens in zip(corrected, token_lists, strict=True)
            for term in word.terms
        }
        for analyzer, token_lists in zip(analyzer_fields, analyses, strict=True)
    }

    def correct_tokens(field: str, text: str) -> list[Token]:
        return _replace_tokens(query.tokens[field][text], replacements[get_analyzer(field)])

    return query.map_tokens(correct_tokens)


def _list_misspelled_words(
    searcher: FilteredSearcher, query: AnalyzedQuery, fields: Sequence[str], unseen: Container[str]
) -> list[QueryWord]:
    words_by_text = split_query_words(query, fields)
    candidates = {
        word.text: word
        for text in query.plain_texts
        for word in _iter_correctable_words(text, words_by_text[text], unseen)
    }
    if candidates:
        synonyms = {text.lower() for text in query.parsed.thesaurus.entries}
        candidates = {text: w for text, w in candidates.items() if text.lower() not in synonyms}
    analyzers = {searcher.fields[field].search_analyzer for field in fields}
    misspelled = (
        word
        for word in islice(candidates.values(), _MAX_DICTIONARY_LOOKUPS)
        if not is_dictionary_word(word.text.lower(), analyzers)
    )
    return list(islice(misspelled, _MAX_CORRECTIONS))


def _iter_correctable_words(
    text: str, words: Sequence[QueryWord], unseen: Container[str]
) -> Iterator[QueryWord]:
    is_all_capitals = text.isupper() and len(words) > 1
    for word in list_unseen_words(words, unseen):
        is_acronym = word.text.isupper() and not is_all_capitals
        if (
            _MIN_WORD_LENGTH <= len(word.text) <= _MAX_WORD_LENGTH
            and word.text.isalpha()
            and not (word.is_function or word.is_code or is_acronym or HAN.search(word.text))
            and not any(map(is_analyzed, word.terms))
        ):
            yield word


def _analyze_correction(
    searcher: FilteredSearcher, field: str, correction: Correction, analyzer_count: int
) -> Plan[list[Token]]:
    # The term was found in one field, and another field's analyzer may stem the word differently.
    if correction.term and analyzer_count == 1:
        return [Token(0, 0, len(correction.spelling), correction.term)]
    return (yield from searcher.analyze(field, correction.spelling))


def _replace_tokens(
    tokens: Sequence[Token], replacements: Mapping[str, Sequence[Token]]
) -> list[Token]:
    """Apply `replacements`. Offsets refer to the original text, where a split word has no space."""
    result: list[Token] = []
    split_positions: set[int] = set()
    for token in tokens:
        position = token.position + sum(split < token.position for split in split_positions)
        if not (parts := replacements.get(token.term)):
            result.append(token._replace(position=position))
        elif not parts[-1].start:
            result.append(token._replace(position=position, term=parts[0].term))
        else:
            boundary = token.start + parts[-1].start - 1
            result.append(Token(position, token.start, boundary, parts[0].term))
            result.append(Token(position + 1, boundary, token.end, parts[-1].term))
            split_positions.add(token.position)
    return result
