"""A Haystack retriever."""

import functools
from collections.abc import Mapping
from typing import Any

from haystack import Document, component, default_to_dict

from lmir_es.client.connection import connect
from lmir_es.client.index import AsyncIndex, Index
from lmir_es.dsl.builders import all_of, any_of, none_of
from lmir_es.errors import InputError
from lmir_es.integrations._conditions import build_comparison
from lmir_es.integrations._search import RetrievedHit, RetrieverSearch
from lmir_es.json_values import Json
from lmir_es.pipeline.saved_models import ModelLike

__all__ = ["LmirRetriever"]

_BUILTIN_FIELDS = {"id": "_id", "content": "text"}


@component
class LmirRetriever:
    """A Haystack retriever over an index.

    Args:
        index: An index, or its name on the cluster of LMIR_ES_URL. Only a name can be serialized.
        model: The model's spec.
        top_k: The default number of documents.
        filters: Haystack filters. Those of a run are added to these, and never replace them.
        scale_score: Return normalized scores, from 0 to 1.
        search_kwargs: Further arguments of `Index.search`.
    """

    def __init__(
        self,
        index: str | Index | AsyncIndex,
        model: ModelLike = "auto",
        *,
        top_k: int = 10,
        filters: dict[str, Any] | None = None,
        scale_score: bool = False,
        search_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.index = index
        self.model = model
        self.top_k = top_k
        self.filters = filters
        self.scale_score = scale_score
        self.search_kwargs = search_kwargs or {}

    @functools.cached_property
    def _search(self) -> RetrieverSearch:
        index = connect().index(self.index) if isinstance(self.index, str) else self.index
        return RetrieverSearch(index, self.model, self.search_kwargs)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the component. Raise `InputError` if `index` is not a name."""
        if not isinstance(self.index, str):
            raise InputError("a connection cannot be serialized: pass the index's name as index")
        names = ("index", "top_k", "filters", "scale_score", "search_kwargs")
        return default_to_dict(
            self, **{name: getattr(self, name) for name in names}, model=str(self.model)
        )

    @component.output_types(documents=list[Document])
    def run(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        """Return the `top_k` documents for `query` that match `filters`, under `documents`."""
        hits = self._search.retrieve(query, *self._resolve_arguments(top_k, filters))
        return {"documents": list(map(self._to_document, hits))}

    @component.output_types(documents=list[Document])
    async def run_async(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        """Return what `run` does, without blocking the event loop."""
        hits = await self._search.retrieve_async(query, *self._resolve_arguments(top_k, filters))
        return {"documents": list(map(self._to_document, hits))}

    def _resolve_arguments(self, top_k: int | None, filters: Any) -> tuple[int, list[Json]]:
        clauses = [_convert_filter(condition) for condition in (self.filters, filters) if condition]
        return self.top_k if top_k is None else top_k, clauses

    def _to_document(self, retrieved: RetrievedHit) -> Document:
        hit, text, metadata = retrieved
        score = hit.normalized if self.scale_score else hit.score
        return Document(id=hit.id, content=text, meta=metadata, score=score)


def _convert_filter(condition: Mapping[str, Any]) -> Json:
    match condition:
        case {"field": str(field), "operator": operator, "value": value}:
            name = _BUILTIN_FIELDS.get(field, field.removeprefix("meta."))
            return build_comparison(name, operator, value)
        case {"operator": "AND", "conditions": [*conditions]}:
            return all_of(map(_convert_filter, conditions))
        case {"operator": "OR", "conditions": [*conditions]}:
            return any_of(map(_convert_filter, conditions))
        case {"operator": "NOT", "conditions": [*conditions]}:
            return none_of([all_of(map(_convert_filter, conditions))])
    raise InputError(
        "a filter needs a field, an operator and a value, or the operator AND, OR or NOT and "
        f"conditions: {condition!r}"
    )
