"""Maps passages to their parent documents, for judgements that name the documents."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from lmir_es.client.index import Index
from lmir_es.collection.filters import Filters
from lmir_es.collection.hits import get_location
from lmir_es.collection.scan import open_context
from lmir_es.dsl.builders import filtered
from lmir_es.limits import MAX_K
from lmir_es.pipeline.query import QueryInput
from lmir_es.pipeline.sources import fetch_sources
from lmir_es.results import Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.source_fields import PARENT_FIELD

_IDS_PER_QUERY = 5000
_DEPTH_FACTOR = 4


class PassageMap:
    """The `lmir_parent` values of one index, fetched on demand and cached."""

    def __init__(self, index: Index) -> None:
        self._driver = index._driver
        plan = open_context(index._cache, lambda schema: (), [], Filters())
        self._context = self._driver.run(plan)
        self.has_passages = bool(self._context.schema.list_indices_with_field(PARENT_FIELD))
        self._parent_ids: dict[str, str] = {}

    def find_passages(self, document_ids: Iterable[str]) -> dict[str, list[str]]:
        """Return the passage ids of each document that has passages."""
        schema = self._context.schema
        ids = sorted(set(document_ids)) if self.has_passages else []
        passage_ids: dict[str, list[str]] = {}
        for start in range(0, len(ids), _IDS_PER_QUERY):
            parents = {"terms": {PARENT_FIELD: ids[start : start + _IDS_PER_QUERY]}}
            query = filtered(parents, self._context.filters)
            size = min(_IDS_PER_QUERY, schema.result_window)
            body = {"size": size, "sort": ["_doc"], "_source": False, "query": query}
            for page in self._driver.scroll_hits(schema.build_search(schema.name, body)):
                hits = [ScoredDocument(0.0, raw_hit.id, get_location(raw_hit)) for raw_hit in page]
                for hit, parent_id in zip(hits, self.get_parent_ids(hits), strict=True):
                    passage_ids.setdefault(parent_id, []).append(hit.id)
        return passage_ids

    def expand_documents(self, ids_by_query: Mapping[str, Collection[str]]) -> dict[str, list[str]]:
        """Replace the id of each document that has passages with the ids of its passages."""
        passage_ids = self.find_passages(id_ for ids in ids_by_query.values() for id_ in ids)
        return {
            query_id: [passage_id for id_ in ids for passage_id in passage_ids.get(id_, [id_])]
            for query_id, ids in ids_by_query.items()
        }

    def get_parent_ids(
        self, hits: Sequence[ScoredDocument], judged_ids: Collection[str] = ()
    ) -> list[str]:
        """Return the parent id of each of `hits`, or its own if it has none or is judged."""
        if uncached := [hit for hit in hits if hit.id not in self._parent_ids]:
            plan = fetch_sources(FilteredSearcher(self._context), uncached, [PARENT_FIELD])
            fetched = self._driver.run(plan)
            for hit, source in zip(uncached, fetched, strict=True):
                self._parent_ids[hit.id] = str((source or {}).get(PARENT_FIELD) or hit.id)
        return [hit.id if hit.id in judged_ids else self._parent_ids[hit.id] for hit in hits]

    def rank_documents(
        self,
        run: Callable[[Mapping[str, QueryInput], int], Iterable[tuple[str, Ranking]]],
        queries: Mapping[str, QueryInput],
        k: int,
        judged_ids: Collection[str] = (),
    ) -> Iterator[tuple[str, Ranking]]:
        """Yield each query's top `k` documents, each with the score of its best passage.

        `run(queries, depth)` ranks passages. It is repeated at a greater depth for a query whose
        passages belong to fewer than `k` documents.
        """
        first_depth = min(_DEPTH_FACTOR * k, MAX_K)
        for query_id, ranking in run(queries, first_depth):
            depth, passages = first_depth, ranking
            hits = self._collapse_hits(passages.scored_documents, judged_ids)
            while len(hits) < k and len(passages) >= depth and depth < MAX_K:
                depth = min(_DEPTH_FACTOR * depth, MAX_K)
                [(_, passages)] = run({query_id: queries[query_id]}, depth)
                hits = self._collapse_hits(passages.scored_documents, judged_ids)
            yield query_id, passages.with_documents(hits[:k])

    def _collapse_hits(
        self, hits: Sequence[ScoredDocument], judged_ids: Collection[str]
    ) -> list[ScoredDocument]:
        best_hits: dict[str, ScoredDocument] = {}
        for hit, parent_id in zip(hits, self.get_parent_ids(hits, judged_ids), strict=True):
            best_hits.setdefault(parent_id, ScoredDocument(hit.score, parent_id, hit.location))
        return sorted(best_hits.values(), reverse=True)
