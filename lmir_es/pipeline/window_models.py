"""Runs any model spec over the engine's window. `auto` without parameters is the default ranker."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lmir_es.collection.cache import IndexCache
from lmir_es.counts import FloatArray
from lmir_es.dsl.mapping import QueriedField
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.user_query import UserQuery
from lmir_es.errors import LmirError
from lmir_es.json_values import Json
from lmir_es.models.scorer import ScoreScale
from lmir_es.pipeline.auto import AutoStage
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.request import SearchRequest
from lmir_es.pipeline.stage import Stage
from lmir_es.reranking.ranker import Ranker
from lmir_es.reranking.response import HitWindow, create_explanation
from lmir_es.reranking.scoring import (
    ResponsePage,
    describe_reranking,
    keep_engine_order,
    list_approximate_matches,
    rerank_window,
    score_window,
)
from lmir_es.results import DocumentLocation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

DEFAULT_MODEL = AutoStage()


class _DefaultRankerStage(Stage):
    """Supplies the default ranker's scores to a composite spec."""

    scores: dict[tuple[str, str], float] = dataclasses.field(hash=False)
    """By index name and id."""

    def __str__(self) -> str:
        return str(DEFAULT_MODEL)

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        yield from ()
        hits = [
            hit.with_score(self.scores[hit.location.index_name, hit.id])
            for hit in searcher.candidates or ()
        ]
        hits.sort(key=lambda hit: -hit.score)
        scale = ScoreScale(unit=max(self.scores.values()))
        return Ranking(
            model=str(self), path="reranker", proven=False, scored_documents=hits[:k], scale=scale
        )


def rerank_with_model(
    window: HitWindow, stage: Stage, ranker: Ranker, cache: IndexCache
) -> Plan[ResponsePage]:
    """Return the page in the order of `stage`, or the engine's if that cannot score the window."""
    if stage == DEFAULT_MODEL or not window.is_in_score_order:
        return rerank_window(window, ranker)
    query = window.request.query
    stage = _bind_fields(stage, query, window, ranker)
    documents = [
        ScoredDocument(0.0, hit.id, DocumentLocation(hit.index, hit.routing)) for hit in window.hits
    ]
    ranking = Ranking(model=str(stage), path="reranker", proven=False)
    try:
        if documents:
            # Under this filter, a term that only hidden documents contain cannot change a score.
            request = SearchRequest(
                cache, stage, len(documents), filter=window.request.search.request.query
            )
            [ranking] = yield from request.search_all([request.parse_query(query.text)], documents)
    except LmirError as error:
        reason = Passthrough("model_failed", f"{stage} cannot rank the hits: {error}")
        return keep_engine_order(window, reason)
    if documents and not ranking:
        reason = Passthrough("model_failed", f"{stage} can score none of the hits")
        return keep_engine_order(window, reason)
    return _build_page(window, ranking, ranker)


def _bind_fields(stage: Stage, query: UserQuery, window: HitWindow, ranker: Ranker) -> Stage:
    if stage == DEFAULT_MODEL:
        keys = ((hit.index, hit.id) for hit in window.hits)
        scores = score_window(window, ranker)[0].tolist()
        return _DefaultRankerStage(scores=dict(zip(keys, scores, strict=True)))
    if stage.parts:
        parts = tuple(_bind_fields(part, query, window, ranker) for part in stage.parts)
        return dataclasses.replace(stage, parts=parts)
    # Sub-fields repeat their parent's text, so only the one with the highest boost is ranked.
    by_source: dict[tuple[str, ...], QueriedField] = {}
    for field in sorted(query.fields, key=lambda f: (-query.fields[f], f.is_subfield, f.name)):
        if field.type or not window.request.has_mapping:
            by_source.setdefault(field.source_paths, field)
    boosts = {field.name: query.fields[field] for field in by_source.values()}
    if len(set(boosts.values())) > 1:
        return stage.with_fields(boosts)
    # A model that was tuned for these fields keeps its weights.
    spec = getattr(stage, "model", stage)
    is_tuned = {name for name, _ in getattr(spec, "fields", ())} == boosts.keys()
    return stage.with_fields(dict.fromkeys(boosts), keep=is_tuned)


def _build_page(window: HitWindow, ranking: Ranking, ranker: Ranker) -> ResponsePage:
    scores_by_key = {
        (document.location.index_name, document.id): document.score
        for document in ranking.scored_documents
    }
    model_scores = [scores_by_key.get((hit.index, hit.id)) for hit in window.hits]
    scores, offset = _fill_missing_scores(model_scores, window)
    notes = ranking.notes
    if None in model_scores:
        notes += ("hits that the model does not score come last, in the engine's order",)

    def explain(index: int, engine_explanation: Json) -> Json:
        details = [
            create_explanation(scores[index] - offset, f"lmir_es {ranking.model}"),
            create_explanation(offset, "offset that keeps the window above the later hits"),
            create_explanation(0, "the engine's score, which it replaces:", [engine_explanation]),
        ]
        return create_explanation(scores[index], "sum of:", details)

    # These models do not score fuzzy and prefix matches, so each one counts as a boost.
    boosts = window.list_boost_matches() + list_approximate_matches(window, ranker)
    metadata = describe_reranking(
        window, ranking.model, exact_statistics=ranking.exact_statistics, notes=notes
    )
    if ranking.corrections:
        metadata["corrections"] = dict(ranking.corrections)
    return ResponsePage(window.build_reranked_page(scores, boosts, explain, metadata))


def _fill_missing_scores(
    model_scores: Sequence[float | None], window: HitWindow
) -> tuple[FloatArray, float]:
    """Return a score for every hit, and the offset added so that no later hit scores higher."""
    scores = np.array(model_scores, np.float64)
    if not len(scores):
        return scores, 0.0
    min_score = np.nanmin(scores)
    scores[np.isnan(scores)] = min_score - (min_score / 2 if min_score > 0 else 1)
    is_full = len(scores) == window.size
    offset = max(0.0, window.engine_scores[-1] - scores.min()) if is_full else 0.0
    return np.maximum(scores + offset, window.engine_scores[-1] if is_full else -np.inf), offset
