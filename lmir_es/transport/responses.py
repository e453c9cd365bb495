"""Typed structs for large responses.

Decoding a thousand hits into dicts takes longer than the search, mostly in garbage collection.
"""

from typing import Any, TypedDict

from msgspec import Raw, Struct, field, json

from lmir_es.counts import TermVector

KEY_FIELD = "lmir_id"  # a copy of _id in doc values: cheap to fetch, and sortable for ties


class KeyDocValue(Struct, gc=False, frozen=True, array_like=True):
    """The one-element array of doc values in `KEY_FIELD`."""

    id: str


class DocValues(Struct, gc=False, frozen=True):
    """The `fields` of a hit."""

    key: KeyDocValue | None = field(default=None, name=KEY_FIELD)


class RawHit(
    Struct, gc=False, rename=lambda name: name if name in {"fields", "sort"} else f"_{name}"
):
    """A hit as the engine returns it."""

    score: Any = None
    id: str = ""
    index: str = ""
    routing: str = ""
    version: int = 0
    seq_no: int = -1
    fields: DocValues = DocValues()
    sort: tuple[Any, ...] = ()
    source: Any = None
    explanation: Any = None


class _Hits(TypedDict, total=False):
    total: Any
    hits: list[RawHit]


class RawSearchResponse(TypedDict, total=False):
    """A `_search` response, or one item of an `_msearch` response."""

    status: int
    error: Any
    timed_out: bool
    _shards: Any
    _scroll_id: str
    hits: _Hits
    aggregations: Any


class MultiSearchResponse(TypedDict):
    """An `_msearch` response."""

    responses: list[RawSearchResponse]


class Occurrence(Struct, gc=False):
    """The position and offsets of one token."""

    position: int = 0
    start_offset: int = 0
    end_offset: int = 0


_OCCURRENCES_DECODER = json.Decoder(list[Occurrence])


class TermEntry(Struct, gc=False):
    """One term of a term vector, with its statistics."""

    tokens: Raw = Raw(b"[]")  # most of a response, but needed only for the query's terms
    term_freq: int = 0
    doc_freq: int = 0
    ttf: int = 0

    def decode_occurrences(self) -> list[Occurrence]:
        """Decode and return the term's tokens."""
        return _OCCURRENCES_DECODER.decode(self.tokens)


_ENTRIES_DECODER = json.Decoder(dict[str, TermEntry])


class FieldVector(Struct, gc=False):
    """The term vector of one field of one document."""

    content: Raw = field(default=Raw(b"{}"), name="terms")
    field_statistics: dict[str, int] = {}
    entries: dict[str, TermEntry] = {}
    vector: TermVector = TermVector({}, 0)

    def __post_init__(self) -> None:
        # Decoding here overlaps with the requests still in flight. Without the copy, one cached
        # document would keep the whole response in memory.
        self.entries = _ENTRIES_DECODER.decode(self.content.copy())
        freqs = {term: entry.term_freq for term, entry in self.entries.items()}
        self.vector = TermVector(freqs, sum(freqs.values()))


class _DocumentResponse(TypedDict, total=False):
    error: Any
    found: bool
    _version: int
    _source: Any
    term_vectors: dict[str, FieldVector]


class MultiDocumentResponse(TypedDict):
    """An `_mget` or `_mtermvectors` response."""

    docs: list[_DocumentResponse]
