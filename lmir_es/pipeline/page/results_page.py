"""A page of results: the matches of a search box's text, with counts and highlights."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from lmir_es.dsl.builders import any_of, filtered, none_of
from lmir_es.errors import ClusterError, InputError
from lmir_es.json_values import Json
from lmir_es.models.scripting import build_terms_filter
from lmir_es.pipeline.page.completions import Completions, find_completions
from lmir_es.pipeline.page.facets import MatchCounts, count_matches, resolve_collapse_field
from lmir_es.pipeline.page.options import PageOptions, parse_facets, parse_min_match, parse_offset
from lmir_es.pipeline.page.order import (
    Collapser,
    append_unscored,
    get_collapse_depth,
    has_more_matches,
)
from lmir_es.pipeline.page.phrases import build_phrase_filter, build_required_phrase_filter
from lmir_es.pipeline.page.snippets import HitLoader
from lmir_es.pipeline.page.stages import build_match_filter, to_pageable_stage
from lmir_es.pipeline.page.syntax import SearchBoxInput, parse_search_box
from lmir_es.pipeline.page.words import apply_spelling_corrections, build_word_queries
from lmir_es.pipeline.query import AnalyzedQuery, QueryInput, is_analyzed, parse_weighted_texts
from lmir_es.pipeline.request import OpenedSearch, SearchRequest
from lmir_es.pipeline.stage import apply_all_corrections
from lmir_es.results import MatchCriteria, Ranking
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, return_value, run_concurrently


class ResultsPage:
    """One search with `PageOptions`. The constructor raises `InputError` for an invalid option."""

    def __init__(
        self,
        request: SearchRequest,
        query: QueryInput,
        relevant: Iterable[Any],
        options: PageOptions,
    ) -> None:
        self._request, self._options = request, options
        self._offset = parse_offset(options, request.k)
        self._end = self._offset + request.k
        self._facets = parse_facets(options)
        self._parsed = request.parse_query(query, relevant)
        # Of several weighted texts, the first is the user's input.
        text = next(iter(self._parsed.texts), "")
        if is_analyzed(text) and any(map(options.get, ("syntax", "prefix", "min_match"))):
            raise InputError("syntax, prefix and min_match need a text, not a ranking's terms")
        self._input = parse_search_box(text) if options.get("syntax") else SearchBoxInput(text)
        self._completions = Completions(self._input.text)

    def search(self) -> Plan[Ranking]:
        """Return the page."""
        if self._options.get("prefix") and self._input.allows_prefix:
            self._completions = yield from find_completions(self._request, self._input.text)
        (_, weight), *other_texts = self._parsed.texts.items() or [("", 1.0)]
        texts = {
            text: weight * text_weight
            for text, text_weight in self._completions.get_weighted_texts().items()
        }
        parsed = dataclasses.replace(
            self._parsed, texts=parse_weighted_texts(texts | dict(other_texts))
        )
        words = self._completions.words
        return (yield from self._request.open([parsed], self._build_page, extra_texts=words))

    def _build_page(self, opened: OpenedSearch) -> Plan[Ranking]:
        searcher, stage, [query] = opened
        query = self._completions.remove_duplicate_stems(query)
        query = yield from stage.correct_query(searcher, query)
        corrected = yield from apply_all_corrections(stage, searcher, query)
        completions = self._completions.build_clauses(searcher)
        highlight = self._options.get("highlight") or False
        loader = HitLoader(searcher, corrected, self._request.source, highlight, completions)
        filters = yield from self._build_filters(searcher, corrected, completions)
        if self._request.first_stage:  # its hits need not contain a query term
            filters.append((yield from build_match_filter(stage, searcher, corrected, completions)))
        searcher, stage = searcher.with_filters(filters), to_pageable_stage(stage, completions)

        collapse_field = self._get_collapse_field(searcher)
        depth = get_collapse_depth(self._end) if collapse_field else self._end
        ranking = yield from self._request.rank(searcher, stage, query, depth)
        match_query = any_of([_build_match_query(ranking), *completions])
        if collapse_field:
            stage = self._request.add_first_stage(stage)
            collapser = Collapser(searcher, match_query, collapse_field)
            hits = yield from collapser.collapse(stage, query, ranking.scored_documents, self._end)
            ranking = ranking.with_documents(hits)
        try:
            page = yield from self._load_page(
                searcher, loader, ranking, match_query, collapse_field
            )
        except ClusterError as error:
            loader = loader.with_highlight_limit(error)
            page = yield from self._load_page(
                searcher, loader, ranking, match_query, collapse_field
            )
        return dataclasses.replace(
            page,
            corrections=corrected.corrections or ranking.corrections,
            match_criteria=_add_completions(ranking, completions, searcher.get_filters()),
        )

    def _build_filters(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, completions: list[Json]
    ) -> Plan[list[Json]]:
        """Return the clauses for required phrases, excluded phrases and `min_match`."""
        required = [
            build_required_phrase_filter(searcher, apply_spelling_corrections(t, query))
            for t in self._input.required
        ]
        excluded = [build_phrase_filter(searcher, text) for text in self._input.excluded]
        clauses: list[Json] = yield from run_concurrently([*required, *excluded])
        filters, exclusions = clauses[: len(required)], clauses[len(required) :]
        if exclusions:
            filters.append(none_of(exclusions))
        if min_match := self._options.get("min_match"):
            words = build_word_queries(searcher, query, self._completions.text, completions)
            if (minimum := parse_min_match(min_match, len(words))) > 1:
                filters.append({"bool": {"should": words, "minimum_should_match": minimum}})
        return filters

    def _get_collapse_field(self, searcher: FilteredSearcher) -> str | None:
        # An empty index has no mapping to validate field names against.
        name = self._options.get("collapse") if searcher.document_count else None
        return resolve_collapse_field(searcher.schema, str(name)) if name else None

    def _load_page(
        self,
        searcher: FilteredSearcher,
        loader: HitLoader,
        ranking: Ranking,
        match_query: Json,
        collapse_field: str | None,
    ) -> Plan[Ranking]:
        """Return the page's slice of `ranking` with its sources, highlights and counts."""
        hits = ranking.scored_documents
        # Unscored matches are rare, so the check for them shares the page's request.
        is_short = not collapse_field and len(hits) < self._end
        page: Ranking
        page, counts, has_unscored = yield from run_concurrently(
            [
                loader.load_hits(ranking.with_documents(hits[self._offset :])),
                self._count_matches(searcher, match_query, collapse_field),
                has_more_matches(searcher, match_query, len(hits))
                if is_short
                else return_value(False),
            ]
        )
        if has_unscored:
            hits = yield from append_unscored(searcher, match_query, hits, self._end)
            page = yield from loader.load_hits(ranking.with_documents(hits[self._offset :]))
        total = counts.total if self._options.get("total") else None
        return dataclasses.replace(page, offset=self._offset, total=total, facets=counts.facets)

    def _count_matches(
        self, searcher: FilteredSearcher, match_query: Json, collapse_field: str | None
    ) -> Plan[MatchCounts]:
        if searcher.document_count and (self._facets or self._options.get("total")):
            return count_matches(searcher, match_query, self._facets, collapse_field)
        return return_value(MatchCounts(0, {name: {} for name in self._facets}))


def _build_match_query(ranking: Ranking) -> Json:
    """Return a query for the matches of `ranking.to_dsl()` that stays within the clause limit."""
    criteria = ranking.match_criteria
    terms = [term for term in ranking.terms if term not in ranking.expansion]
    if criteria.parts:
        query = any_of(map(_build_match_query, criteria.parts))
    elif criteria.clause or criteria.needs_every_term or not terms:
        return ranking.to_dsl()
    else:
        query = build_terms_filter(list(criteria.fields), terms)
    return filtered(query, [dict(clause) for clause in criteria.filters])


def _add_completions(
    ranking: Ranking, completions: Sequence[Json], filters: Sequence[Json]
) -> MatchCriteria:
    if not completions:
        return ranking.match_criteria
    return MatchCriteria(clause=any_of([ranking.to_dsl(), *completions]), filters=filters)
