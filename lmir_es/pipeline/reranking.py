"""The `rerank` stage."""

import dataclasses

from lmir_es.errors import InputError
from lmir_es.limits import MAX_K
from lmir_es.models.parameters import Parameter, declare_parameter
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.stage import WrapperStage
from lmir_es.results import Explanation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import CandidateSearcher, FilteredSearcher
from lmir_es.transport.plan import Plan


class RerankStage(WrapperStage):
    """Reranks the top `depth` hits of the first part with the second part."""

    name = "rerank"
    supports_parts = True

    depth: int = declare_parameter(
        100, Parameter(1, MAX_K, is_integer=True, grid=(20, 50, 100, 200))
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.parts) != 2:
            raise InputError("rerank takes two models, as in rerank(bm25,dirichlet,depth=100)")

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        query = yield from self.correct_query(searcher, query)
        first = yield from self.parts[0].rank(searcher, query, self.depth)
        return (yield from self._rerank(searcher, query, first, k))

    def _rerank(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, first: Ranking, k: int
    ) -> Plan[Ranking]:
        candidates = CandidateSearcher(searcher, first.scored_documents[: self.depth])
        second = yield from self.parts[1].rank(candidates, query, k)
        base = second if second.terms else first  # a custom reranker reports no terms
        return dataclasses.replace(
            base.with_documents(second.scored_documents),
            model=str(self),
            path=second.path,
            proven=False,
            corrections={**first.corrections, **second.corrections},
            missing=tuple(dict.fromkeys(first.missing + second.missing)),
            scale=second.scale,
            match_criteria=base.match_criteria._replace(filters=candidates.get_filters()),
        )

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        query = yield from self.correct_query(searcher, query)
        first = yield from self.parts[0].rank(searcher, query, self.depth)
        index = first.find_index(document)
        hits = [*first.scored_documents, document] if index is None else first.scored_documents
        candidates = CandidateSearcher(searcher, hits)
        explanation = yield from self.parts[1].explain(candidates, query, document)
        position = f"not in its top {self.depth}" if index is None else f"rank {index + 1}"
        notes = (f"{first.model}: {position}", *explanation.notes)
        return dataclasses.replace(explanation, model=str(self), notes=notes)
