"""Evaluates every point of a grid on each query, from term vectors that are fetched once."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from lmir_es.evaluation.experiments import Experiment
from lmir_es.evaluation.in_memory_searcher import InMemorySearcher, MatchScores
from lmir_es.evaluation.rank_measures import QueryEvaluator
from lmir_es.limits import MAX_K
from lmir_es.pipeline.model_stage import ModelStage
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.request import SearchRequest
from lmir_es.pipeline.stage import Stage
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, return_value

# About 350 MB as matrices. A larger index is swept on a pool of documents of this size.
TOKENS_IN_MEMORY = 25_000_000
_POOLING_POINTS = 4


class Sweep:
    """Computes `measure` for each of `stages` on the queries of `experiment`."""

    def __init__(self, experiment: Experiment, stages: Sequence[Stage], measure: str) -> None:
        self._experiment, self._measure = experiment, measure
        index, driver = experiment.index, experiment.index._driver
        request = SearchRequest(index._cache, Stage(parts=tuple(stages)), 1, **experiment.options)
        parsed_queries = list(map(request.parse_query, experiment.queries.values()))
        searcher, resolved, queries = driver.run(
            request.open(parsed_queries, return_value, fresh=True)
        )
        self.stages: Sequence[Stage] = resolved.parts
        self._queries = dict(zip(experiment.queries, queries, strict=True))
        token_count = sum(searcher.get_totals(field).token_count for field in searcher.fields)
        self.is_pooled, self.is_exact = token_count > TOKENS_IN_MEMORY, searcher.schema.is_managed
        pool = self._build_pool(searcher, token_count) if self.is_pooled else None
        self._searcher = InMemorySearcher(searcher, driver, pool)
        self._ids = [id_ for id_, _ in self._searcher.document_keys]
        self._numbers, self._depth_factor = self._searcher.numbers_by_id, 1
        if experiment.passages:
            passages = [ScoredDocument(0.0, *key) for key in self._searcher.document_keys]
            parent_ids = experiment.passages.get_parent_ids(passages, experiment.judged_ids)
            self._ids = sorted(set(parent_ids), reverse=True)  # the order that breaks ties
            self._numbers = {id_: number for number, id_ in enumerate(self._ids)}
            self._parent_numbers = np.array([self._numbers[id_] for id_ in parent_ids])
            # A stage without a scorer returns a fixed number of passages, which may belong to
            # fewer than k documents.
            self._depth_factor = math.ceil(2 * len(passages) / max(1, len(self._ids)))
            self.is_exact = False

    def _build_pool(self, searcher: FilteredSearcher, token_count: int) -> list[ScoredDocument]:
        """Return the top documents of a few points across the grid, as many as fit in memory."""
        experiment = self._experiment
        max_pool_size = max(1, TOKENS_IN_MEMORY * searcher.document_count // token_count)
        indices = np.linspace(0, len(self.stages) - 1, _POOLING_POINTS).round().astype(int)
        ranks = dict.fromkeys((id_ for ids in experiment.relevant_ids.values() for id_ in ids), 0)
        for stage_index in set(indices.tolist()):
            stage = self.stages[stage_index]
            for _, ranking in experiment.index.run(
                experiment.queries, stage, experiment.k, **experiment.options
            ):
                for position, id_ in enumerate(ranking.ids):
                    ranks[id_] = min(position, ranks.get(id_, position))
        ids = sorted(ranks, key=lambda id_: (ranks[id_], id_))[:max_pool_size]
        return experiment.index._driver.run(searcher.locate(ids))

    def evaluate_query(self, id_: str) -> Plan[list[float]]:
        """Return the measure's value for query `id_` under each stage."""
        experiment, searcher = self._experiment, self._searcher
        seen_ids = experiment.seen_ids.get(id_, [])
        evaluator = QueryEvaluator(
            self._ids, self._numbers, self._measure, experiment.qrels[id_], experiment.k, seen_ids
        )
        numbers = map(searcher.numbers_by_id.get, experiment.relevant_ids.get(id_, ()))
        keys = [searcher.document_keys[number] for number in numbers if number is not None]
        relevant = [ScoredDocument(0.0, *key) for key in keys]
        query, values = dataclasses.replace(self._queries[id_], relevant=relevant), []
        searcher.clear_query_cache()
        depth = (experiment.k + len(seen_ids)) * self._depth_factor
        for stage in self.stages:
            scores = yield from self._score(stage, query, min(depth, MAX_K))
            if scores and experiment.passages:
                scores = self._collapse_scores(scores)
            values.append(evaluator(scores) if scores else 0.0)
        return values

    def _collapse_scores(self, passages: MatchScores) -> MatchScores:
        best_scores = np.full(len(self._ids), -np.inf)
        np.maximum.at(best_scores, self._parent_numbers[passages.documents], passages.scores)
        documents = np.flatnonzero(best_scores > -np.inf)
        return MatchScores(documents, best_scores[documents])

    def _score(self, stage: Stage, query: AnalyzedQuery, k: int) -> Plan[MatchScores | None]:
        searcher = self._searcher
        # A single scorer scores all matches at once, so the hits need no sorting.
        if isinstance(stage, ModelStage) and (
            scorer := (yield from stage.bind(searcher, query)).scorer
        ):
            return (yield from searcher.score_all(scorer))
        documents = (yield from stage.rank(searcher, query, k)).scored_documents
        numbers = searcher.numbers_by_id
        hits = sorted((numbers[hit.id], hit.score) for hit in documents if hit.id in numbers)
        return MatchScores(*map(np.array, zip(*hits, strict=True))) if hits else None
