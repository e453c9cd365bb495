"""Completes the last word of a query, which may be a prefix.

The index contains stems, and `calibrati` is not a prefix of `calibr`. So a few documents are
sampled for each possible stem, and their text shows which completions exist.
"""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from lmir_es.dsl.builders import any_of
from lmir_es.dsl.source import iter_source_values
from lmir_es.json_values import Json
from lmir_es.pipeline.page.words import LETTER
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.request import OpenedSearch, SearchRequest
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_WORD = re.compile(rf"{LETTER}+")
_MAX_WORD_LENGTH = 64
_MAX_SUFFIX_LENGTH = 10
_MIN_STEM_LENGTH = 2
_MIN_UNCONFIRMED_STEM_LENGTH = 5
_SAMPLE_SIZE = 15
_MAX_COMPLETIONS = 50
_MAX_RANKED_COMPLETIONS = 6
_ALTERNATIVE_WEIGHT = 0.3


class _SampledDocument(NamedTuple):
    """A hit's words, and its score for the text before the prefix."""

    score: float
    words: frozenset[str]


class Completions(NamedTuple):
    """A text split into `head` and `prefix`, with the `words` that complete it, likeliest first."""

    head: str
    prefix: str = ""
    words: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The text with its likeliest completion."""
        return self.head + next(iter(self.words), self.prefix)

    def get_weighted_texts(self) -> dict[str, float]:
        """Return the texts to rank: `text`, and a few other completions at a lower weight."""
        alternatives = self.words[1:_MAX_RANKED_COMPLETIONS]
        return {self.text: 1.0} | dict.fromkeys(alternatives, _ALTERNATIVE_WEIGHT)

    def remove_duplicate_stems(self, query: AnalyzedQuery) -> AnalyzedQuery:
        """Return `query` without the completions that add no term to it."""
        if len(self.words) < 2:
            return query
        tokens_by_text = next(iter(query.tokens.values()), {})
        texts: dict[str, float] = {}
        seen: set[str] = set()
        for text, weight in query.parsed.texts.items():
            terms = {token.term for token in tokens_by_text.get(text, ())}
            if not (texts and text in self.words and terms <= seen):
                texts[text] = weight
            seen |= terms
        return dataclasses.replace(query, parsed=dataclasses.replace(query.parsed, texts=texts))

    def build_clauses(self, searcher: FilteredSearcher) -> list[Json]:
        """Return clauses that together match every completion. `words` must be analyzed."""
        if not self.prefix:
            return []
        clauses = _build_prefix_queries(list(searcher.fields), self.prefix)
        for field, tokens in searcher.tokens.items():
            if stems := {t.term for word in self.words for t in tokens[word] if t.start == 0}:
                clauses.append({"terms": {field: sorted(stems)}})
        return clauses


def find_completions(request: SearchRequest, text: str) -> Plan[Completions]:
    """Return the completions of `text` from the documents that pass the filter of `request`."""
    stripped = text.rstrip()
    match = re.search(rf"{LETTER}+\Z", stripped[-_MAX_WORD_LENGTH - 1 :])
    if not match or len(match[0]) > _MAX_WORD_LENGTH:
        return Completions(text)
    head, prefix = stripped.removesuffix(match[0]), match[0]
    words = yield from request.open([], functools.partial(_find_words, head, prefix))
    return Completions(head, prefix, words[:_MAX_COMPLETIONS])


def _build_prefix_queries(fields: Sequence[str], prefix: str) -> list[Json]:
    # A prefix query is not analyzed, and the index may or may not fold case and accents.
    forms = dict.fromkeys([prefix, prefix.lower(), _fold_word(prefix)])
    return [{"prefix": {field: form}} for field in fields for form in forms]


def _find_words(head: str, prefix: str, opened: OpenedSearch) -> Plan[list[str]]:
    """Return the words that start with `prefix`, from the best matches of `head` first."""
    searcher = opened.searcher
    fields, word = list(searcher.fields), prefix.lower()

    def build_text_query(text: str) -> Json:
        return {"multi_match": {"query": text, "fields": fields, "operator": "and"}}

    def build_stem_query(stem: str) -> Json:
        exact = [{"terms": {field: [stem, _fold_word(stem)]}} for field in fields]
        return any_of([*exact, build_text_query(stem)])  # study is indexed as studi

    min_length = max(_MIN_STEM_LENGTH, len(word) - _MAX_SUFFIX_LENGTH)
    lengths = reversed(range(min_length, len(word)))
    stems = [word[:length] for length in lengths] if word.isalpha() else []
    queries = [build_text_query(prefix), any_of(_build_prefix_queries(fields, prefix))]
    queries += map(build_stem_query, stems)
    samples = yield from run_concurrently(
        _sample_documents(searcher, query, head, prefix) for query in queries
    )
    word_sample, prefix_sample, *stem_samples = samples
    if words := _rank_words(word, [document for sample in samples for document in sample]):
        if not word_sample:
            return words
        # A complete word ranks first, unless a longer word's documents match `head` better.
        is_best = not prefix_sample or word_sample[0].score >= prefix_sample[0].score
        return list(dict.fromkeys([word, *words] if is_best else [words[0], word, *words]))
    # The completion may be in an unsampled document, so fall back to a word with the same stem.
    for stem, sample in zip(stems, stem_samples, strict=True):
        is_partial = len(sample) == _SAMPLE_SIZE
        if not word_sample and is_partial and len(stem) >= _MIN_UNCONFIRMED_STEM_LENGTH:
            return _rank_words(stem, sample)[:1]
    return []


def _sample_documents(
    searcher: FilteredSearcher, query: Json, head: str, prefix: str
) -> Plan[list[_SampledDocument]]:
    schema, fields = searcher.schema, list(searcher.fields)
    paths = sorted(
        {
            path
            for name in fields
            for index in schema.list_indices_with_field(name)
            for path in index.get_source_paths(name)
        }
    )
    head_query = {"multi_match": {"query": head, "fields": fields}}
    response = yield from searcher.search(
        {"bool": {"filter": query, "should": head_query}},
        {"size": _SAMPLE_SIZE, "_source": paths, "track_total_hits": False},
        preference=prefix,  # so that every page gets the same words
    )
    documents = []
    for hit in response["hits"]["hits"]:
        values = (value for path in paths for value in iter_source_values(hit.get("_source"), path))
        words = _WORD.findall(" ".join(map(str, values)).lower())
        documents.append(_SampledDocument(hit["_score"], frozenset(words)))
    return documents


def _rank_words(prefix: str, documents: list[_SampledDocument]) -> list[str]:
    prefix = _fold_word(prefix)
    scores: dict[str, list[float]] = {}
    for score, words in set(documents):
        for word in words:
            if _fold_word(word).startswith(prefix):
                scores.setdefault(word, []).append(score)
    return sorted(scores, key=lambda word: (-max(scores[word]), -len(scores[word]), word))


def _fold_word(word: str) -> str:
    if word.isascii():
        return word.lower()
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word.lower()))
