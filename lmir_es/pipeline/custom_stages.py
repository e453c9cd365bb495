"""Custom stages: an application's own retriever or reranker, under a name."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lmir_es.collection.dsl_input import Dsl, parse_query_clause
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.models.scorer import ScoreScale
from lmir_es.pipeline.confidence import build_retriever_scale
from lmir_es.pipeline.external_hits import read_hits, resolve_hits
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.sources import fetch_sources
from lmir_es.pipeline.stage import Stage
from lmir_es.results import Explanation, MatchCriteria, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import CallStep, Plan, run_steps

PLACEHOLDER = "{{query}}"
_EXPLAIN_DEPTH = 1000
_VECTOR_QUERIES = {"knn", "neural", "semantic"}  # the engines score these from 0 to 1


class _CustomHits(NamedTuple):
    """The hits of a custom stage, and their score scale."""

    documents: Sequence[ScoredDocument]
    scale: ScoreScale = ScoreScale(is_logistic=True)
    missing_ids: Sequence[str] = ()


class _CustomStage(Stage):
    """A stage named `label`, whose subclass implements `_retrieve`."""

    label: str

    def __str__(self) -> str:
        return self.label

    def _retrieve(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int
    ) -> Plan[_CustomHits]:
        raise NotImplementedError

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        key = (self.label, query.text, k)
        hits = yield from searcher.memoize(key, self._retrieve(searcher, query, k))
        clause = self._build_clause(query, hits.documents)
        return Ranking(
            model=self.label,
            path="outside",
            proven=False,
            missing=tuple(hits.missing_ids),
            scored_documents=hits.documents,
            scale=hits.scale,
            match_criteria=MatchCriteria(clause=clause, filters=searcher.get_filters()),
        )

    def _build_clause(self, query: AnalyzedQuery, documents: Sequence[ScoredDocument]) -> Json:
        return {"terms": {"_id": [document.id for document in documents]}}

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        ranking = yield from self.rank(searcher, query, _EXPLAIN_DEPTH)
        index = ranking.find_index(document)
        note = "not among its hits" if index is None else "scored outside lmir_es"
        score = 0.0 if index is None else ranking.scores[index]
        return Explanation(id=document.id, model=self.label, score=score, notes=(note,))


class DslRetriever(_CustomStage):
    """Runs `dsl` in the engine, with the query's text in place of `PLACEHOLDER`."""

    dsl: Dsl = dataclasses.field(hash=False)

    def _build_clause(self, query: AnalyzedQuery, documents: Sequence[ScoredDocument]) -> Json:
        return dict(_fill_template(self.dsl, query.text))

    def _retrieve(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int
    ) -> Plan[_CustomHits]:
        return _run_clause(searcher, self._build_clause(query, ()), k)


class FunctionRetriever(_CustomStage):
    """Calls `function(text, k)` for hits, or for a query clause to run."""

    function: Callable[..., Any]

    def _retrieve(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int
    ) -> Plan[_CustomHits]:
        call = functools.partial(self.function, query.text, k)
        if "filter" in inspect.signature(self.function).parameters:
            call = functools.partial(call, filter=searcher.get_filters())
        [result] = yield from run_steps([CallStep(call)])
        if _is_clause(result):
            return (yield from _run_clause(searcher, parse_query_clause(result), k))
        hits = read_hits(result, self.label)
        # The function may ignore the filter, so its hits are looked up under it.
        documents, missing_ids = yield from resolve_hits(searcher, hits.documents, self.label)
        return _CustomHits(
            documents[:k], build_retriever_scale(documents[:k], hits.max_score), missing_ids
        )


class FunctionReranker(_CustomStage):
    """Calls `function(text, candidate_texts)` for the candidates' scores."""

    function: Callable[..., Any]

    def _retrieve(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int
    ) -> Plan[_CustomHits]:
        if searcher.candidates is None:
            raise InputError(f"{self} needs hits to rerank, as in rerank(auto,{self},depth=50)")
        sources = yield from fetch_sources(searcher, searcher.candidates, True)
        texts = {
            document: searcher.extract_text(source)
            for document, source in zip(searcher.candidates, sources, strict=True)
            if source is not None
        }
        if not texts:
            return _CustomHits([])
        call = functools.partial(self.function, query.text, list(texts.values()))
        scores = list(map(float, (yield from run_steps([CallStep(call)]))[0]))
        if len(scores) != len(texts):
            raise InputError(f"{self} returned {len(scores)} scores for {len(texts)} texts")
        if not all(map(math.isfinite, scores)):
            raise InputError(f"{self} returned a score that is not a finite number")
        documents = (
            document.with_score(score) for score, document in zip(scores, texts, strict=True)
        )
        return _CustomHits(sorted(documents, reverse=True)[:k])


def _run_clause(searcher: FilteredSearcher, clause: Json, k: int) -> Plan[_CustomHits]:
    documents = yield from searcher.fetch_top_k_by_query(clause, k)
    max_score = 1.0 if clause.keys() & _VECTOR_QUERIES else None
    return _CustomHits(documents, build_retriever_scale(documents, max_score))


def _fill_template(value: Any, text: str) -> Any:
    """Replace `PLACEHOLDER` in any JSON `value`. It works on unknown clause types too."""
    if isinstance(value, Mapping):
        return {key: _fill_template(item, text) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_fill_template(item, text) for item in value]
    if isinstance(value, str) and value != PLACEHOLDER and PLACEHOLDER in value:
        raise InputError(f"{PLACEHOLDER} must be a whole value, to prevent query injection")
    return text if value == PLACEHOLDER else value


def _is_clause(result: Any) -> bool:
    """Return whether `result` is a query clause, not a search response or scores by id."""
    if not isinstance(result, Mapping) or not result or "hits" in result:
        return False
    return all(isinstance(value, Mapping) for value in result.values())


def retriever(name: str, source: Dsl | Callable[..., Any]) -> Stage:
    """Wrap your own search as a stage.

    Args:
        name: The stage's name in specs and results.
        source: Query DSL that has the value "{{query}}", or a plain or async `function(text, k)`.
            The function returns any ranking that `fuse` takes, or a query clause such as `knn` for
            lmir_es to run. If it has a parameter `filter`, that receives the request's clauses.

    Returns:
        A stage to pass as a model, or to `register`.

    Raises:
        InputError: The DSL is not one clause, or has no "{{query}}" as a whole value.
    """
    if callable(source):
        return FunctionRetriever(label=name, function=source)
    dsl = parse_query_clause(source)
    if _fill_template(dsl, "") == dsl:
        raise InputError(f'source must contain the value "{PLACEHOLDER}" for the query text')
    return DslRetriever(label=name, dsl=dsl)


def reranker(name: str, function: Callable[[str, list[str]], Any]) -> Stage:
    """Wrap your own reranker as a stage.

    Args:
        name: The stage's name in specs and results.
        function: A plain or async `function(query, texts)` that returns a score for each text.
            A higher score is better, so it must negate a distance.

    Returns:
        A stage for the second part of `rerank(...)`, or to pass to `Index.rerank`.
    """
    return FunctionReranker(label=name, function=function)
