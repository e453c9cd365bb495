"""Runs that exclude some documents: those already judged, or the one with the query's id."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lmir_es.client.index import Index
from lmir_es.pipeline.query import QueryInput
from lmir_es.pipeline.request import check_count
from lmir_es.pipeline.saved_models import ModelLike
from lmir_es.results import Ranking


def run_with_exclusions(
    index: Index,
    queries: Mapping[str, QueryInput],
    model: ModelLike,
    k: int,
    excluded_ids: Mapping[str, Collection[str]],
    **options: Any,
) -> Iterator[tuple[str, Ranking]]:
    """Yield what `Index.run` does, with `k` hits per query after removing its `excluded_ids`."""
    depth = check_count("k", k) + max(map(len, excluded_ids.values()), default=0)
    for id_, ranking in index.run(queries, model, depth, **options):
        if depth > k:
            excluded = set(excluded_ids.get(id_, ()))
            hits = [hit for hit in ranking.scored_documents if hit.id not in excluded]
            ranking = ranking.with_documents(hits[:k])
        yield id_, ranking
