"""Add the vectors of the caller's embedding function to documents."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from lmir_es.errors import InputError
from lmir_es.formats import strip_data_uris
from lmir_es.indexing.fields import get_field_type
from lmir_es.indexing.records import IndexRecord, batch_records
from lmir_es.json_values import Json

EmbedFunction: TypeAlias = Callable[[list[str]], Any]

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class EmbeddingVector(list[float]):
    """An embedding, as distinct from a column that contains a list of numbers."""


def build_vector_mapping(vector: EmbeddingVector) -> Json:
    """Return the default mapping of a vector field: stored in `_source`, and not indexed."""
    meta = {"lmir_es": "vector", "told": "true", "dimension": str(len(vector))}
    return {"type": "float", "index": False, "doc_values": False, "meta": meta}


def check_vector_fields(batch: list[IndexRecord], mappings: Json) -> None:
    """Raise `InputError` if the type or dimension of the vector field does not match `batch`."""
    for record in batch:
        for name, value in record.source.items():
            if not isinstance(value, EmbeddingVector):
                continue
            mapping = mappings.get(name, {})
            if (kind := get_field_type(mapping)) not in (None, "vector"):
                raise InputError(f"vector_field {name!r} has the type {kind}; choose another name")
            parameters = mapping | mapping.get("meta", {})
            expected = int(parameters.get("dims") or parameters.get("dimension") or len(value))
            if len(value) != expected:
                raise InputError(
                    f"embed returned vectors of dimension {len(value)}, but the field {name!r} "
                    f"has dimension {expected}; use another vector_field, or rebuild the index"
                )
            return


def embed_records(
    records: Iterator[IndexRecord], embed: EmbedFunction | None, field: str, batch_size: int
) -> Iterator[IndexRecord]:
    """Return `records` with the vector of each text under `field`; unchanged if `embed` is None."""
    if embed is None:
        return records
    if not callable(embed):
        raise InputError(f"embed must be a function of a list of texts, not {embed!r:.60}")
    if type(batch_size) is not int or batch_size < 1:
        raise InputError(f"embed_batch_size must be a positive integer, not {batch_size!r}")
    is_name = isinstance(field, str) and field.isidentifier()
    if not is_name or field.startswith(("_", "lmir_")) or field in {"title", "text"}:
        raise InputError(f"vector_field must be an identifier that is not reserved, not {field!r}")
    return _add_vectors(records, embed, field, batch_size)


def _add_vectors(
    records: Iterable[IndexRecord], embed: EmbedFunction, field: str, batch_size: int
) -> Iterator[IndexRecord]:
    dimension = None
    # All passages of a document are embedded before any is yielded, so that a failure leaves the
    # stored version of the document intact.
    for group in batch_records(records, batch_size):
        if conflict := next((record for record in group if field in record.source), None):
            raise InputError(
                f"{conflict.origin}: has a column {field!r}; choose another vector_field"
            )
        with_text = [record for record in group if _get_text(record)]
        for start in range(0, len(with_text), batch_size):
            batch = with_text[start : start + batch_size]
            for record, result in zip(batch, _call_embed(embed, batch), strict=True):
                record.source[field] = vector = _parse_vector(result, record, dimension)
                dimension = len(vector)
        yield from group


def _get_text(record: IndexRecord) -> str:
    text = record.source.get("text", "")
    text = "\n\n".join(text) if isinstance(text, list) else text
    return str(strip_data_uris(text) if text.strip() else record.source.get("title", ""))


def _call_embed(embed: EmbedFunction, batch: list[IndexRecord]) -> list[Any]:
    context = f"{batch[0].origin}: embed, called with {len(batch)} texts from {batch[0].id!r},"
    try:
        result = embed([_get_text(record) for record in batch])
        vectors = list(result) if isinstance(result, Iterable) else None
    except Exception as error:
        raise InputError(f"{context} raised {type(error).__name__}: {error}") from error
    if inspect.iscoroutine(result):
        result.close()
        raise InputError("embed is an async function, which needs the client of connect_async")
    if vectors is None or len(vectors) != len(batch):
        actual = type(result).__name__ if vectors is None else f"{len(vectors)} vectors"
        raise InputError(f"{context} returned {actual}; expected one vector for each text")
    return vectors


def _parse_vector(result: Any, record: IndexRecord, dimension: int | None) -> EmbeddingVector:
    context = f"{record.origin}: the vector that embed returned for {record.id!r}"
    try:
        array = np.asarray(result.tolist() if hasattr(result, "tolist") else result)
    except ValueError:  # ragged
        array = np.empty(0)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "fiu":
        raise InputError(f"{context} is not a list of numbers: {result!r:.60}")
    if dimension not in (None, array.size):
        raise InputError(f"{context} has dimension {array.size}; expected {dimension}")
    if not (np.abs(array) <= _FLOAT32_MAX).all():
        raise InputError(f"{context} contains NaN or a number outside the range of float32")
    return EmbeddingVector(array.tolist())
