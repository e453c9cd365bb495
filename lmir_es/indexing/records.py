"""The documents of a load, and their batching."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lmir_es.errors import InputError
from lmir_es.indexing.definitions import RESERVED_FIELDS
from lmir_es.json_values import Json
from lmir_es.source_fields import PARENT_FIELD
from lmir_es.transport.encoding import encode_json

_BATCH_DOCUMENTS = 2500
_BATCH_CHARACTERS = 4 << 20


class IndexRecord(NamedTuple):
    """A document to index."""

    id: str
    source: Json
    origin: str
    options: Mapping[str, object] = {}  # parameters of its bulk action
    indexed: Mapping[str, Any] = {}  # values to index instead of those in `source`


def _estimate_size(value: object) -> int:
    if type(value) is str:
        return len(value)
    return 8 if type(value) is int else len(encode_json(value))


def batch_records(
    records: Iterable[IndexRecord], max_count: int | None = None
) -> Iterator[list[IndexRecord]]:
    """Yield `records` in batches, keeping the passages of a document together.

    An `InputError` is raised only after the records that precede it have been yielded.
    """
    batch: list[IndexRecord] = []
    size, last_parent = 0, None
    try:
        for record in records:
            if not RESERVED_FIELDS.keys().isdisjoint(record.source):
                key = min(RESERVED_FIELDS.keys() & record.source.keys())
                raise InputError(f"{record.origin}: the key {key!r} is reserved; rename it")
            parent = record.source.get(PARENT_FIELD)
            is_full = size >= _BATCH_CHARACTERS or len(batch) >= (max_count or _BATCH_DOCUMENTS)
            if is_full and (parent is None or parent != last_parent):
                yield batch
                batch, size = [], 0
            batch.append(record)
            size += sum(map(_estimate_size, record.source.values()))
            last_parent = parent
    except InputError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
