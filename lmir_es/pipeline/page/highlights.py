"""Highlights the fields that the engine cannot.

OpenSearch reads no text at all for a target of `copy_to` if the document lacks one of the fields
that are copied to it, nor for a stored field under field-level security. A highlighting library
would not have the index's analyzer, so these documents are highlighted here, from the engine's
tokens.
"""

import html
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lmir_es.counts import Token
from lmir_es.dsl.source import iter_source_values
from lmir_es.json_values import Json
from lmir_es.pipeline.page.words import convert_offsets
from lmir_es.pipeline.sources import fetch_raw_hits
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, return_value, run_concurrently

FRAGMENT_SIZE = 150
FRAGMENT_COUNT = 3
_MAX_TEXT_LENGTH = 1_000_000  # the engines' own limit


def list_stored_fields(searcher: FilteredSearcher, fields: Iterable[str]) -> list[str]:
    """Return those of `fields` that are ranked, and that the engine reads from a stored copy."""
    get_indices = searcher.schema.list_indices_with_field
    ranked = (name for name in fields if name in searcher.fields)
    return [n for n in ranked if any(index.properties[n].get("store") for index in get_indices(n))]


class FallbackHighlighter:
    """Highlights `phrases` in the ranked `fields` that are `stored`, or else `copy_to` targets."""

    def __init__(
        self,
        searcher: FilteredSearcher,
        fields: Iterable[str],
        phrases: Sequence[Sequence[str]],
        *,
        stored: bool = False,
    ) -> None:
        self._searcher, self._phrases, self._stored = searcher, phrases, stored
        self._paths_by_field = {
            name: paths
            for name in fields
            for index in searcher.schema.list_indices_with_field(name)
            if name in searcher.fields
            and (len(paths := index.get_source_paths(name)) > 1 or stored)
            and bool(index.properties[name].get("store")) == stored
        }

    def fetch_sources(self, documents: Sequence[ScoredDocument]) -> Plan[list[Json | None]]:
        """Return each document's hit, with the texts that `add_missing_highlights` needs."""
        paths = sorted({path for paths in self._paths_by_field.values() for path in paths})
        if not paths:
            return return_value([None] * len(documents))
        return fetch_raw_hits(self._searcher, documents, {"_source": paths})

    def add_missing_highlights(
        self, hits: Sequence[Json | None], sources: Sequence[Json | None]
    ) -> Plan[None]:
        """Add to `hits` the snippets that the engine omitted, from the matching `sources`."""
        texts = [
            (hit, field, text)
            for hit, source in zip(hits, sources, strict=True)
            if hit and source
            for field, text in self._iter_unhighlighted_texts(hit, source.get("_source"))
        ]
        analyses = yield from run_concurrently(
            self._searcher.analyze(field, text) for _, field, text in texts
        )
        for (hit, field, text), tokens in zip(texts, analyses, strict=True):
            if matches := _find_phrase_tokens(tokens, self._phrases):
                fragments = hit.setdefault("highlight", {}).setdefault(field, [])
                fragments += _build_fragments(text, _merge_spans(convert_offsets(text, matches)))
                del fragments[FRAGMENT_COUNT:]

    def _iter_unhighlighted_texts(
        self, hit: Json, source: Json | None
    ) -> Iterator[tuple[str, str]]:
        for field, paths in self._paths_by_field.items():
            values_by_path = [list(iter_source_values(source, path)) for path in paths]
            is_unread = self._stored or not all(values_by_path)
            if is_unread and field not in hit.get("highlight", {}):
                for values in values_by_path:
                    yield from ((field, str(value)[:_MAX_TEXT_LENGTH]) for value in values)


def _find_phrase_tokens(tokens: Sequence[Token], phrases: Sequence[Sequence[str]]) -> list[Token]:
    by_term: dict[str, dict[int, Token]] = defaultdict(dict)
    for token in tokens:
        by_term[token.term][token.position] = token
    return [
        by_term[term][position]
        for terms in phrases
        for start in by_term[terms[0]]
        if all(position in by_term[term] for position, term in enumerate(terms, start))
        for position, term in enumerate(terms, start)
    ]


def _merge_spans(tokens: Sequence[Token]) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in sorted((token.start, token.end) for token in tokens):
        if spans and start < spans[-1][1]:
            start, end = spans[-1][0], max(spans.pop()[1], end)
        spans.append((start, end))
    return spans


def _build_fragments(text: str, spans: Sequence[tuple[int, int]]) -> Iterator[str]:
    """Yield fragments that begin and end at spaces where possible, with `spans` in `<em>`."""
    pending = list(reversed(spans))
    offset = 0
    while pending:
        first_start, first_end = pending[-1]
        min_start = max(offset, min(first_start - FRAGMENT_SIZE // 3, len(text) - FRAGMENT_SIZE))
        offset = (text.find(" ", min_start, first_start) + 1 or min_start) if min_start else 0
        end = max(offset + FRAGMENT_SIZE, first_end)
        fragment = ""
        while pending and pending[-1][0] < end:
            start, stop = pending.pop()
            fragment += f"{html.escape(text[offset:start])}<em>{html.escape(text[start:stop])}</em>"
            offset = stop
        if end < len(text) and (space := text.rfind(" ", offset, end + 1)) >= 0:
            end = space
        yield (fragment + html.escape(text[offset:end])).strip()
        offset = max(offset, end)
