"""Loads the source and the HTML-escaped snippets of each hit on a page."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from lmir_es.dsl.builders import any_of
from lmir_es.errors import ClusterError, InputError
from lmir_es.json_values import Json
from lmir_es.pipeline.page.highlights import (
    FRAGMENT_COUNT,
    FRAGMENT_SIZE,
    FallbackHighlighter,
    list_stored_fields,
)
from lmir_es.pipeline.page.options import parse_field_names
from lmir_es.pipeline.page.words import list_phrases
from lmir_es.pipeline.query import AnalyzedQuery, QueryInput
from lmir_es.pipeline.request import OpenedSearch, SearchRequest
from lmir_es.pipeline.sources import (
    FieldSelection,
    attach_hits,
    build_source_option,
    fetch_raw_hits,
)
from lmir_es.pipeline.stage import apply_all_corrections
from lmir_es.results import Ranking
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_HIGHLIGHT_OPTIONS = {
    "encoder": "html",
    "fragment_size": FRAGMENT_SIZE,
    "number_of_fragments": FRAGMENT_COUNT,
    "order": "score",
}
_MAX_HIGHLIGHTED_TERMS = 200
# Each engine's option for highlighting only the start of a text, and its error without the option.
_LENGTH_ERROR_PATTERNS = {
    "max_analyzed_offset": r"max_analyzed_offset\] limit \[(\d+)\]",
    "max_analyzer_offset": r"has exceeded \[(\d+)\] - maximum allowed to be analyzed",
}


@dataclass(frozen=True)
class HitLoader:
    """Fetches the `source` fields of hits, and highlights `query` in the `highlight` fields."""

    searcher: FilteredSearcher
    query: AnalyzedQuery
    source: FieldSelection
    highlight: FieldSelection
    completions: Sequence[Json] = ()
    """Clauses for the completions of a prefix, which are highlighted too."""
    limit_option: Json = dataclasses.field(default_factory=dict)

    def with_highlight_limit(self, error: ClusterError) -> Self:
        """Return a loader that obeys the text length limit in `error`; re-raise any other error."""
        for option, pattern in _LENGTH_ERROR_PATTERNS.items():
            if match := re.search(pattern, str(error.body)):
                return dataclasses.replace(self, limit_option={option: int(match[1]) - 1})
        raise error

    def load_hits(self, ranking: Ranking) -> Plan[Ranking]:
        """Return `ranking` with its sources and highlights."""
        if not (self.source or self.highlight):
            return ranking
        documents, options = ranking.scored_documents, build_source_option(self.source)
        if not self.highlight:
            hits = yield from fetch_raw_hits(self.searcher, documents, options)
            return attach_hits(self.searcher, ranking, hits, source=True)
        fields = self._list_highlight_fields()
        phrases = list_phrases(self.searcher, self.query)
        options["highlight"] = self._build_highlight_option(fields, phrases)
        stored_fields = list_stored_fields(self.searcher, fields)
        for name in stored_fields:  # so that only an unreadable field has no snippet
            options["highlight"]["fields"][name]["no_match_size"] = 1
        fallback = FallbackHighlighter(self.searcher, fields, phrases)
        hits, sources = yield from run_concurrently(
            [fetch_raw_hits(self.searcher, documents, options), fallback.fetch_sources(documents)]
        )
        yield from fallback.add_missing_highlights(hits, sources)
        if any(hits):
            unread = [name for name in stored_fields if not _remove_unmatched_snippets(hits, name)]
            fallback = FallbackHighlighter(self.searcher, unread, phrases, stored=True)
            sources = yield from fallback.fetch_sources(documents)
            yield from fallback.add_missing_highlights(hits, sources)
        for hit in filter(None, hits):
            self._remove_copied_snippets(hit.get("highlight", {}))
        return attach_hits(self.searcher, ranking, hits, source=bool(self.source), highlight=True)

    def _list_highlight_fields(self) -> list[str]:
        schema, ranked_fields = self.searcher.schema, self.searcher.fields
        if self.highlight is True:
            origins = [name for field in ranked_fields for name in self._list_copy_origins(field)]
            return list(dict.fromkeys([*origins, *ranked_fields]))
        names = parse_field_names(self.highlight)
        for name in names:
            if not (indices := schema.list_indices_with_field(name)):
                raise InputError(f"{schema.name!r} has no field {name!r} to highlight")
            for index in indices:
                index.check_copied_title(name)
        return names

    def _build_highlight_option(
        self, fields: Sequence[str], phrases: Sequence[Sequence[str]]
    ) -> Json:
        ranked_fields = self.searcher.fields
        max_phrases = _MAX_HIGHLIGHTED_TERMS // (len(ranked_fields) or 1)
        clauses = [
            _build_phrase_query(name, terms)
            for name, field in ranked_fields.items()
            for terms in phrases[:max_phrases]
            if field.has_positions or len(terms) == 1
        ]
        return {
            **_HIGHLIGHT_OPTIONS,
            **self.limit_option,
            "fields": {name: {"require_field_match": name in ranked_fields} for name in fields},
            "highlight_query": any_of([*clauses, *self.completions]),
        }

    def _list_copy_origins(self, field: str) -> Sequence[str]:
        """Return the fields whose `copy_to` names `field`."""
        return self.searcher.schema.list_indices_with_field(field)[0].get_source_paths(field)[:-1]

    def _remove_copied_snippets(self, highlights: dict[str, list[str]]) -> None:
        """Remove from a `copy_to` target the snippets that its source fields already have."""
        for name in highlights.keys() & self.searcher.fields.keys():
            origins = self._list_copy_origins(name)
            copies = {snippet for origin in origins for snippet in highlights.get(origin, ())}
            highlights[name] = [snippet for snippet in highlights[name] if snippet not in copies]
            if not highlights[name]:
                del highlights[name]


def _remove_unmatched_snippets(hits: Sequence[Json | None], field: str) -> bool:
    """Remove the snippets of `no_match_size`, and return whether any hit had a snippet."""
    highlights = [hit["highlight"] for hit in hits if hit and field in hit.get("highlight", {})]
    for highlight in highlights:
        if not any("<em>" in snippet for snippet in highlight[field]):
            del highlight[field]
    return bool(highlights)


def _build_phrase_query(field: str, terms: Sequence[str]) -> Json:
    if len(terms) == 1:
        return {"term": {field: terms[0]}}
    return {"span_near": {"clauses": [{"span_term": {field: term}} for term in terms], "slop": 0}}


def add_snippets(request: SearchRequest, query: QueryInput, ranking: Ranking) -> Plan[Ranking]:
    """Return the finished `ranking` with sources, and with `query` highlighted."""
    return request.open([request.parse_query(query)], partial(_load_snippets, ranking))


def _load_snippets(ranking: Ranking, opened: OpenedSearch) -> Plan[Ranking]:
    searcher, stage, [query] = opened
    query = yield from apply_all_corrections(stage, searcher, query)
    loader = HitLoader(searcher, query, source=True, highlight=True)
    try:
        return (yield from loader.load_hits(ranking))
    except ClusterError as error:
        return (yield from loader.with_highlight_limit(error).load_hits(ranking))
