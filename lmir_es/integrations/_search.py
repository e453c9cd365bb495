"""The search that the LangChain, LlamaIndex and Haystack retrievers share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmir_es.client.index import AsyncIndex, Index
from lmir_es.errors import InputError
from lmir_es.integrations._contains import (
    ContainsFilter,
    list_contains_filters,
    replace_contains_filters,
)
from lmir_es.pipeline.custom_stages import retriever
from lmir_es.pipeline.saved_models import ModelLike
from lmir_es.results import Hit, Ranking

CORRECTIONS_KEY = "_corrections"
_PROBE_SIZE = 100
_MATCH_ALL = retriever("match_all", lambda text, k: {"match_all": {}})


class RetrievedHit(NamedTuple):
    """A hit, with its `_source` split into text and metadata."""

    hit: Hit
    text: str
    metadata: dict[str, Any]


@dataclass(frozen=True)
class RetrieverSearch:
    """An index, a model and `options` of `Index.search`. A call can add filters, not remove any."""

    index: Index | AsyncIndex
    model: ModelLike
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.index, Index | AsyncIndex):
            raise InputError(f"index must come from connect().index(name): got {self.index!r}")

    def retrieve(self, query: str, k: int, *filters: Any) -> list[RetrievedHit]:
        """Return the top `k` hits that match `filters`. Raise `InputError` on an `AsyncIndex`."""
        if isinstance(self.index, AsyncIndex):
            raise InputError("an AsyncIndex supports only async calls; an Index supports both")
        clauses = self._list_clauses(filters)
        samples = {
            item: self.index.search(query, **options)
            for item, options in self._build_probes(clauses).items()
        }
        ranking = self.index.search(query, self.model, k, **self._build_options(clauses, samples))
        return self._convert_ranking(ranking)

    async def retrieve_async(self, query: str, k: int, *filters: Any) -> list[RetrievedHit]:
        """Return the top `k` hits that match `filters`. A sync `Index` runs in a thread."""
        if isinstance(self.index, Index):
            return await asyncio.to_thread(self.retrieve, query, k, *filters)
        clauses = self._list_clauses(filters)
        samples = {
            item: await self.index.search(query, **options)
            for item, options in self._build_probes(clauses).items()
        }
        options = self._build_options(clauses, samples)
        ranking = await self.index.search(query, self.model, k, **options)
        return self._convert_ranking(ranking)

    def _list_clauses(self, filters: tuple[Any, ...]) -> list[Any]:
        all_filters = [item for item in (self.options.get("filter"), *filters) if item is not None]
        lists = (item if isinstance(item, list | tuple) else [item] for item in all_filters)
        return [clause for clauses in lists for clause in clauses]

    def _build_probes(self, clauses: list[Any]) -> dict[ContainsFilter, dict[str, Any]]:
        """Return the arguments of `Index.search` that resolve each `contains` in `clauses`."""
        return {
            item: {
                "model": _MATCH_ALL,
                "k": _PROBE_SIZE,
                "source": [item.field],
                "where": self.options.get("where"),
                "filter": [
                    item.build_probe(),
                    *(clause for clause in clauses if not list_contains_filters(clause)),
                ],
            }
            for item in list_contains_filters(clauses)
        }

    def _build_options(
        self, clauses: list[Any], samples: Mapping[ContainsFilter, Ranking]
    ) -> dict[str, Any]:
        resolved = {item: item.build_clause(sample.sources) for item, sample in samples.items()}
        filters = replace_contains_filters(clauses, resolved)
        return {"source": True, **self.options, "filter": filters}

    def _convert_ranking(self, ranking: Ranking) -> list[RetrievedHit]:
        hits = [self._convert_hit(hit) for hit in ranking]
        if ranking.corrections:
            for retrieved in hits:
                retrieved.metadata[CORRECTIONS_KEY] = dict(ranking.corrections)
        return hits

    def _convert_hit(self, hit: Hit) -> RetrievedHit:
        """The text is that of the fields that the index was opened with; the rest is metadata."""
        metadata, texts, cache = dict(hit.source or {}), [], self.index._cache
        for field in cache.fields or [""]:
            value = metadata.pop(field or "text", None)
            if value is None and cache.schema:  # such as a sub-field, or a target of copy_to
                value = cache.schema.extract_display_text(hit.source or {}, field or None)
            texts += value if isinstance(value, list) else [value]
        return RetrievedHit(hit, "\n\n".join(str(text) for text in texts if text), metadata)
