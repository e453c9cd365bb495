"""A LangChain retriever."""

from collections.abc import Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.structured_query import Comparison, Operation
from pydantic import ConfigDict, Field

from lmir_es.client.index import AsyncIndex, Index
from lmir_es.dsl.builders import all_of, any_of, none_of
from lmir_es.errors import InputError
from lmir_es.integrations._conditions import build_comparison
from lmir_es.integrations._search import RetrievedHit, RetrieverSearch
from lmir_es.json_values import Json
from lmir_es.pipeline.saved_models import ModelLike

__all__ = ["LmirRetriever"]

_LOGICAL_OPERATORS = {"$and": all_of, "$or": any_of, "$not": none_of, "$nor": none_of}
_OPERATORS = {"$eq": "==", "$ne": "!=", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS |= {"$in": "in", "$nin": "not in", "$contain": "contains", "$like": "like"}


class LmirRetriever(BaseRetriever):
    """A LangChain retriever over an index.

    `invoke` also takes `k`, and a `where` or `filter` that is added to those given here.

    Args:
        index: The index. An `AsyncIndex` supports only `ainvoke`.
        model: The model's spec.
        k: The default number of documents.
        where: Exact field values that documents must have.
        filter: Query DSL, a structured query's filter, or such as `{"year": {"$gte": 2020}}`.
        search_kwargs: Further arguments of `Index.search`.
    """

    # By default, a misspelled filter would be ignored.
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    index: Index | AsyncIndex
    model: ModelLike = "auto"
    k: int = 4
    where: Mapping[str, Any] | None = None
    filter: Any = None
    search_kwargs: Mapping[str, Any] = Field(default_factory=dict)

    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        search = RetrieverSearch(self.index, self.model, self.search_kwargs)
        return list(map(_to_document, search.retrieve(query, *self._resolve_arguments(**kwargs))))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        search = RetrieverSearch(self.index, self.model, self.search_kwargs)
        hits = await search.retrieve_async(query, *self._resolve_arguments(**kwargs))
        return list(map(_to_document, hits))

    def _resolve_arguments(
        self, k: int | None = None, where: Any = None, filter: Any = None, verbose: bool = False
    ) -> tuple[int, list[Json]]:
        clauses = [{"where": condition} for condition in (self.where, where) if condition]
        clauses += [_convert_filter(item) for item in (self.filter, filter) if item is not None]
        return self.k if k is None else k, clauses


def _to_document(retrieved: RetrievedHit) -> Document:
    hit, text, metadata = retrieved
    scores = {"_score": hit.score, "_normalized": hit.normalized}
    return Document(text, id=hit.id, metadata=metadata | scores)


def _convert_filter(condition: Any) -> Json:
    if isinstance(condition, Operation):
        return _convert_entry(f"${condition.operator.value}", condition.arguments)
    if isinstance(condition, Comparison):
        # The query constructor writes a date as {"date": "2020-01-02", "type": "date"}.
        value = condition.value
        value = value.get(value.get("type"), value) if isinstance(value, dict) else value
        return _convert_entry(condition.attribute, {f"${condition.comparator.value}": value})
    if isinstance(condition, list | tuple):
        return all_of(map(_convert_filter, condition))
    if not isinstance(condition, Mapping):
        raise InputError(f"a filter must be a mapping or a list of them, not {condition!r}")
    return all_of(_convert_entry(key, value) for key, value in condition.items())


def _convert_entry(key: str, value: Any) -> Json:
    if key in _LOGICAL_OPERATORS:
        operands = value if isinstance(value, list | tuple) else [value]
        return _LOGICAL_OPERATORS[key](map(_convert_filter, operands))
    if not isinstance(value, Mapping):
        return build_comparison(key, "in" if isinstance(value, list | tuple | set) else "==", value)
    if not any(str(name).startswith("$") for name in value):
        return {key: value}  # query DSL
    return all_of(
        build_comparison(key, _OPERATORS.get(name) or name, v) for name, v in value.items()
    )
