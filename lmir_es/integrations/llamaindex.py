"""A LlamaIndex retriever."""

from typing import Any

from llama_index.core.base.base_retriever import BaseRetriever
from llama_index.core.callbacks import CallbackManager
from llama_index.core.schema import (
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters

from lmir_es.client.index import AsyncIndex, Index
from lmir_es.dsl.builders import all_of, any_of, build_condition, none_of
from lmir_es.formats import HEADINGS_FIELD, PARENT_FIELD, PASSAGE_NUMBER_FIELD
from lmir_es.integrations._conditions import build_comparison, build_substring_pattern
from lmir_es.integrations._search import CORRECTIONS_KEY, RetrievedHit, RetrieverSearch
from lmir_es.json_values import Json
from lmir_es.pipeline.saved_models import ModelLike

__all__ = ["LmirRetriever"]

_LOGICAL_OPERATORS = {"and": all_of, "or": any_of, "not": none_of}
_OPERATORS = {"nin": "not in", "any": "in"}
_MIN_VECTOR_DIMENSION = 32


class LmirRetriever(BaseRetriever):
    """A LlamaIndex retriever over an index.

    Args:
        index: The index. An `AsyncIndex` supports only `aretrieve`.
        model: The model's spec.
        similarity_top_k: The number of nodes.
        filters: Metadata filters that nodes must match.
        scale_score: Return normalized scores, from 0 to 1.
        callback_manager: LlamaIndex's callback manager.
        **options: Further arguments of `Index.search`, such as `where` and `filter`.
    """

    def __init__(
        self,
        index: Index | AsyncIndex,
        model: ModelLike = "auto",
        *,
        similarity_top_k: int = 4,
        filters: MetadataFilters | None = None,
        scale_score: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        super().__init__(callback_manager)
        self.similarity_top_k = similarity_top_k
        self.filters = filters
        self._search = RetrieverSearch(index, model, options)
        self._scale_score = scale_score

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = self._search.retrieve(query_bundle.query_str, *self._resolve_arguments())
        return list(map(self._to_node, hits))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        hits = await self._search.retrieve_async(query_bundle.query_str, *self._resolve_arguments())
        return list(map(self._to_node, hits))

    def _resolve_arguments(self) -> tuple[int, Json | None]:
        return self.similarity_top_k, _convert_filter(self.filters) if self.filters else None

    def _to_node(self, retrieved: RetrievedHit) -> NodeWithScore:
        hit, text, metadata = retrieved
        node = TextNode(id_=hit.id, text=text, metadata=metadata)
        if PARENT_FIELD in metadata:
            parent = RelatedNodeInfo(node_id=metadata[PARENT_FIELD])
            node.relationships[NodeRelationship.SOURCE] = parent
            # The title repeats the headings.
            node.excluded_llm_metadata_keys = [PASSAGE_NUMBER_FIELD, HEADINGS_FIELD]
        # LlamaIndex writes metadata into the prompt, where an embedding is thousands of tokens.
        node.excluded_llm_metadata_keys += [key for key in metadata if _is_vector(metadata[key])]
        if CORRECTIONS_KEY in metadata:  # it describes the query, so it is not part of the content
            node.excluded_llm_metadata_keys.append(CORRECTIONS_KEY)
            node.excluded_embed_metadata_keys.append(CORRECTIONS_KEY)
        return NodeWithScore(node=node, score=hit.normalized if self._scale_score else hit.score)


def _is_vector(value: Any) -> bool:
    if not isinstance(value, list) or len(value) < _MIN_VECTOR_DIMENSION:
        return False
    return all(isinstance(item, int | float) for item in value)


def _convert_filter(filters: MetadataFilters | MetadataFilter) -> Json:
    if isinstance(filters, MetadataFilters):
        condition = filters.condition.value if filters.condition and filters.filters else "and"
        return _LOGICAL_OPERATORS[condition](map(_convert_filter, filters.filters))
    key, operator, value = filters.key, filters.operator.value, filters.value
    if operator == "is_empty":
        return any_of([build_comparison(key, "==", None), build_condition(key, "empty_string")])
    if operator == "all":
        values = value if isinstance(value, list) else [value]
        return all_of(build_comparison(key, "==", item) for item in values)
    if operator.startswith("text_match"):
        # A substring of a keyword field, or a phrase in a text field.
        pattern = build_substring_pattern(str(value))
        wildcard = {"value": pattern, "case_insensitive": operator.endswith("insensitive")}
        matches = any_of([{"wildcard": {key: wildcard}}, {"match_phrase": {key: value}}])
        return all_of([build_condition(key, "exists"), matches])  # rejects an unknown field
    return build_comparison(key, _OPERATORS.get(operator, operator), value)
