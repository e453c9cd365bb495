"""Adapts a stage for paging, so that its set of matches does not depend on `k`."""

import dataclasses
from collections.abc import Sequence

from lmir_es.dsl.builders import any_of
from lmir_es.json_values import Json
from lmir_es.models.scripting import build_terms_filter
from lmir_es.pipeline.custom_stages import FunctionRetriever
from lmir_es.pipeline.fusion import FusionStage
from lmir_es.pipeline.page.cjk import has_cjk_words, join_characters
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.reranking import RerankStage
from lmir_es.pipeline.rescoring import append_below, list_tail
from lmir_es.pipeline.stage import Stage, WrapperStage
from lmir_es.results import MatchCriteria, Ranking
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_RETRIEVER_DEPTH = 1000


def to_pageable_stage(
    stage: Stage, completions: Sequence[Json], *, is_fused: bool = False
) -> Stage:
    """Return the pageable form of `stage`. `completions` match the completions of a prefix.

    `is_fused` is set for the parts of a fusion, which already fixes their depth.
    """
    if isinstance(stage, FunctionRetriever):
        return stage if is_fused else _FixedDepthRetriever(parts=(stage,))
    if not stage.parts:
        return _QueryTermMatches(parts=(stage,), completions=completions)
    is_fused = is_fused or isinstance(stage, FusionStage)
    parts = [to_pageable_stage(part, completions, is_fused=is_fused) for part in stage.parts]
    if isinstance(stage, RerankStage):  # its second part retrieves no documents
        stage_class = _FusedReranking if is_fused else _RerankingWithTail
        return stage_class(parts=(parts[0], stage.parts[1]), depth=stage.depth)
    return dataclasses.replace(stage, parts=tuple(parts))


def build_match_filter(
    stage: Stage, searcher: FilteredSearcher, query: AnalyzedQuery, completions: Sequence[Json]
) -> Plan[Json]:
    """Return a filter for the documents that contain a word of `query` or match `completions`."""
    terms_by_field = yield from stage.list_match_terms(searcher, query)
    clauses = [
        build_terms_filter([field], join_characters(searcher, query, field, terms))
        for field, terms in terms_by_field.items()
        if terms
    ]
    return any_of([*clauses, *completions])


class _PagingWrapper(WrapperStage):
    """A wrapper that does not appear in the spec."""

    def __str__(self) -> str:
        return str(self.parts[0])


class _QueryTermMatches(_PagingWrapper):
    """Lets feedback terms and single CJK characters reorder the matches, but not add any."""

    completions: Sequence[Json] = dataclasses.field(hash=False)

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        [stage] = self.parts
        query = yield from self.correct_query(searcher, query)
        if stage.has_expansion(query) or has_cjk_words(query):
            match_filter = yield from build_match_filter(stage, searcher, query, self.completions)
            searcher = searcher.with_filters([match_filter])
        return (yield from stage.rank(searcher, query, k))


class _FixedDepthRetriever(_PagingWrapper):
    """Requests the same number of hits for every page, since a vector search always fills `k`."""

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        ranking = yield from self.parts[0].rank(searcher, query, _RETRIEVER_DEPTH)
        return ranking.with_documents(ranking.scored_documents[:k])


class _FusedReranking(RerankStage):
    """A rerank stage whose matches are its hits, even those without a term of the second part."""

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        ranking = yield from super().rank(searcher, query, k)
        clause = {"terms": {"_id": ranking.ids}}
        criteria = MatchCriteria(clause=clause, filters=searcher.get_filters())
        return dataclasses.replace(ranking, match_criteria=criteria)


class _RerankingWithTail(RerankStage):
    """A rerank stage that appends the first part's remaining matches, in their original order."""

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        query = yield from self.correct_query(searcher, query)
        first = yield from self.parts[0].rank(searcher, query, max(k, self.depth))
        ranking = yield from self._rerank(searcher, query, first, k)
        tail = list_tail(first.scored_documents, ranking.scored_documents)
        # The first part's scores may be negative, so reciprocal ranks replace them.
        tail = [hit.with_score(1 / rank) for rank, hit in enumerate(tail, 1)]
        ranking = ranking.with_documents(append_below(ranking.scored_documents, tail, k))
        return dataclasses.replace(ranking, match_criteria=MatchCriteria(parts=[first]))
