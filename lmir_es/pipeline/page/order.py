"""The order of all matches, of which a page is a slice.

The documents that the model scores come first. The other matches, such as completions of a prefix,
follow in the engine's order. The order never depends on the requested page.
"""

from collections.abc import Sequence
from typing import Any

from lmir_es.dsl.builders import filtered, none_of
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.rescoring import append_below, list_tail
from lmir_es.pipeline.sources import fetch_raw_hits
from lmir_es.pipeline.stage import Stage
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_MAX_DEPTH = 10_000
_VALUES_PER_CLAUSE = 10_000
_PREFERENCE = "lmir_es"  # the engine's scores differ between the copies of a shard


def has_more_matches(searcher: FilteredSearcher, match_query: Json, count: int) -> Plan[bool]:
    """Return whether more than `count` documents match `match_query`."""
    response = yield from searcher.search(match_query, {"size": 0, "track_total_hits": count + 1})
    return bool(response["hits"]["total"]["value"] > count)


def append_unscored(
    searcher: FilteredSearcher, match_query: Json, documents: Sequence[ScoredDocument], k: int
) -> Plan[Sequence[ScoredDocument]]:
    """Return `documents`, extended to `k` with the other documents that match `match_query`."""
    if len(documents) >= k:
        return documents
    matches = yield from searcher.fetch_top_k_by_query(match_query, k, preference=_PREFERENCE)
    return append_below(documents, list_tail(matches, documents), k)


def get_collapse_depth(group_count: int) -> int:
    """Return how many hits to rank at first, in order to find `group_count` groups."""
    return min(4 * group_count, _MAX_DEPTH)


class Collapser:
    """Collects the best hit for each value of `field`. A hit without a value is its own group."""

    def __init__(self, searcher: FilteredSearcher, match_query: Json, field: str) -> None:
        self._searcher, self._match_query, self._field = searcher, match_query, field
        self._best_documents: list[ScoredDocument] = []
        self._values: set[Any] = set()
        self._ungrouped_ids: list[str] = []

    def collapse(
        self,
        stage: Stage,
        query: AnalyzedQuery,
        documents: Sequence[ScoredDocument],
        group_count: int,
    ) -> Plan[list[ScoredDocument]]:
        """Return the best hits of the top `group_count` groups, starting from the top `documents`.

        A few large groups could fill any depth, so after every `_MAX_DEPTH` documents the search
        restarts without the groups found so far.
        """
        searcher, depth, read_count = self._searcher, get_collapse_depth(group_count), 0
        while True:
            documents = yield from append_unscored(searcher, self._match_query, documents, depth)
            yield from self._add_documents(documents[read_count:])
            if len(self._best_documents) >= group_count or len(documents) < depth:
                return self._best_documents[:group_count]
            exclusion = self._build_exclusion_filter()
            remaining = filtered(self._match_query, [exclusion])
            if not (yield from has_more_matches(self._searcher, remaining, 0)):
                return self._best_documents
            if depth < _MAX_DEPTH:
                depth, read_count = min(8 * depth, _MAX_DEPTH), depth
            else:
                searcher, read_count = self._searcher.with_filters([exclusion]), 0
            documents = (yield from stage.rank(searcher, query, depth)).scored_documents

    def _add_documents(self, documents: Sequence[ScoredDocument]) -> Plan[None]:
        options = {"_source": False, "docvalue_fields": [self._field]}
        hits = yield from fetch_raw_hits(self._searcher, documents, options)
        for document, hit in zip(documents, hits, strict=True):
            if hit is None:
                continue
            value, *other_values = hit.get("fields", {}).get(self._field, [None])
            if other_values:
                raise InputError(
                    f"cannot collapse by {self._field!r}: a document has several values in it"
                )
            if value in self._values:
                continue
            if value is None:
                self._ungrouped_ids.append(document.id)
            else:
                self._values.add(value)
            # A restarted search may add a bonus to its first hits.
            max_score = self._best_documents[-1].score if self._best_documents else document.score
            self._best_documents.append(document.with_score(min(document.score, max_score)))

    def _build_exclusion_filter(self) -> Json:
        excluded = ((self._field, list(self._values)), ("_id", self._ungrouped_ids))
        return none_of(
            {"terms": {field: values[start : start + _VALUES_PER_CLAUSE]}}
            for field, values in excluded
            for start in range(0, len(values), _VALUES_PER_CLAUSE)
        )
