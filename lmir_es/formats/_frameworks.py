"""Read the document objects of LangChain, LlamaIndex and Haystack, without importing them."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from lmir_es.formats._columns import rename_reserved_keys
from lmir_es.json_values import to_json_value


def is_document_object(item: object) -> bool:
    """Return whether `item` is a document object of a supported framework."""
    return _unpack_document(item) is not None


def convert_document_objects(items: Iterable[Any]) -> Iterator[Any]:
    """Convert each document object in `items` to a row, and yield other items unchanged."""
    generated_ids: set[str] = set()
    for number, item in enumerate(items, 1):
        if isinstance(item, dict) or (parts := _unpack_document(item)) is None:
            yield item
            continue
        doc_id, text, metadata = parts
        columns = to_json_value(metadata or {}, f"row {number}")
        row = rename_reserved_keys(columns, "_id", "text") | {"text": text}
        if doc_id in (None, ""):
            # A content hash makes loading idempotent.
            doc_id = hashlib.sha256(msgspec.json.encode(row, order="sorted")).hexdigest()[:32]
            if doc_id in generated_ids:
                continue
            generated_ids.add(doc_id)
        yield row | {"_id": doc_id}


def _unpack_document(item: Any) -> tuple[Any, Any, Any] | None:
    """Return the id, text and metadata of `item`, or None if it is not a document object."""
    if hasattr(item, "_asdict"):
        return None
    if hasattr(item, "page_content") and hasattr(item, "metadata"):  # LangChain
        return getattr(item, "id", None), item.page_content, item.metadata
    if hasattr(item, "node_id") and hasattr(item, "get_content"):  # LlamaIndex
        return item.node_id, item.get_content(metadata_mode="none"), item.metadata
    if hasattr(item, "content") and hasattr(item, "meta"):  # Haystack
        return getattr(item, "id", None), item.content, item.meta
    return None
