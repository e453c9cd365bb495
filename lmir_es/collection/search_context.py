"""The state of one call: its fields, filters, tokens and statistics."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

from msgspec import Struct

from lmir_es.collection.cache import IndexCache, IndexState, VersionedStore
from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.schema import Schema
from lmir_es.counts import Postings, TermCounts, TermVector, Token
from lmir_es.json_values import Json
from lmir_es.results import DocumentLocation
from lmir_es.transport.api import IndexSearch
from lmir_es.transport.plan import Plan

T = TypeVar("T")


class FieldTotals(NamedTuple):
    """A field's totals over the live documents that have a token in it."""

    document_count: int = 0
    token_count: int = 0
    has_deletions: bool = False  # the shards' counts include deleted or hidden documents
    is_exact: bool = True
    shard_token_count: int = 0  # including those of deleted documents
    max_length: float = math.inf  # an upper bound on a document's length
    has_stacked_tokens: bool = False
    unkeyed_count: int | None = None
    """The documents, with or without the field, that have no id in doc values."""


class DocumentTerms(Struct, gc=False):
    """The term vector of one field of one version of a document."""

    version: int
    vector: TermVector
    postings: Postings | None = None  # None if not requested, and empty if unavailable


@dataclass
class CacheUsage:
    """Whether a call depends on a cached value. The copies of a context share one instance."""

    is_read: bool = False


@dataclass(eq=False)
class SearchContext:
    """One call's view of an index, with the statistics that it has fetched so far."""

    cache: IndexCache
    state: IndexState
    schema: Schema
    store: VersionedStore
    """A reader must set `cache_usage`, as `get_cached` does, so that the UUIDs are validated."""
    fields: dict[str, FieldSchema]
    filters: list[Json]
    started_at: float
    is_approximate: bool
    """Statistics are the shards', with deleted documents, and lengths can be the engine's."""
    is_batch: bool
    cache_usage: CacheUsage = field(default_factory=CacheUsage)
    tokens: dict[str, Mapping[str, list[Token]]] = field(default_factory=dict)  # by field and text
    term_counts: dict[str, dict[str, TermCounts]] = field(default_factory=dict)  # by field
    doc_freqs: dict[tuple[str, ...], dict[str, int]] = field(default_factory=dict)  # by fields
    field_totals: dict[str, FieldTotals] = field(default_factory=dict)
    source_paths: tuple[str, ...] = ()
    """A search for a small number of hits also reads these paths of `_source`, into `sources`."""
    sources: dict[tuple[tuple[str, ...], str, DocumentLocation], Json] = field(default_factory=dict)
    """By `source_paths`, id and location without a version."""

    def with_filters(self, clauses: Iterable[Json]) -> Self:
        """Return a context that shares these statistics, and also filters hits by `clauses`."""
        narrowed = copy.copy(self)
        narrowed.filters = [*self.filters, *clauses]
        return narrowed

    def get_cached(self, keys: Iterable[Hashable], version: object = None) -> list[Any]:
        """Return the cached value of each of `keys` at `version`, or None."""
        self.cache_usage.is_read = True
        return self.store.get_many(keys, version)

    def get_or_compute(self, key: Hashable, compute: Callable[[], Plan[T]]) -> Plan[T]:
        """Return the result of `compute`, pinned under `key` until a document changes."""
        generation = self.state.generation

        def compute_and_store() -> Plan[T]:
            value = yield from compute()
            self.store.pin(key, value, generation)
            return value

        cached: T | None = self.get_cached([key], generation)[0]
        if cached is not None:
            return cached
        flight_key = self.store, generation, key
        return (yield from self.cache.single_flight.run_once(flight_key, compute_and_store))

    def build_count_search(
        self, query: Json, aggregations: Json, *, cached: bool = False
    ) -> IndexSearch:
        """Return a search that counts over the whole index, ignoring an alias's filter.

        `cached` enables the shards' request cache. It is off for term counts, which would evict
        other applications' entries.
        """
        body = {"size": 0, "track_total_hits": True, "query": query, "aggs": aggregations}
        options = {"request_cache": cached, "preference": self.cache.preference}
        return self.schema.build_search(self.schema.concrete_names, body, options)

    def get_totals(self, field: str) -> FieldTotals:
        """Return the totals of `field`."""
        return self.field_totals[field]

    def has_deletions(self, field: str) -> bool:
        """Return whether the shards' counts of `field` include deleted documents."""
        return self.field_totals[field].has_deletions

    def has_stacked_tokens(self, field: str) -> bool:
        """Return whether `field` can have several tokens at one position."""
        return self.field_totals[field].has_stacked_tokens

    def is_copy_target(self, field: str) -> bool:
        """Return whether all terms of `field` come from other open fields, through `copy_to`."""
        *origins, _ = self.fields[field].source_paths
        get_digests = self.schema.get_analyzer_digests
        if self.schema.is_managed or not origins:
            return False
        if not all(
            name in self.fields and get_digests(name) == get_digests(field) for name in origins
        ):
            return False
        totals = [self.get_totals(name) for name in (field, *origins)]
        is_exact = all(item.is_exact for item in totals)
        target_count, *origin_counts = (
            item.token_count if is_exact else item.shard_token_count for item in totals
        )
        return target_count == sum(origin_counts)

    @property
    def may_be_stale(self) -> bool:
        """Whether `state` predates this call. Only then may the call raise `StaleError`."""
        return self.state.loaded_at < self.started_at

    @property
    def document_count(self) -> int:
        """The number of live documents, whatever their fields."""
        return self.state.revision.document_count

    @property
    def has_exact_statistics(self) -> bool:
        """Whether all statistics are those of the live documents."""
        return not self.is_approximate and all(item.is_exact for item in self.field_totals.values())

    @property
    def is_filtered(self) -> bool:
        """Whether the user's filter or an alias can hide documents."""
        return bool(self.filters) or bool(self.schema.alias_restrictions)

    @property
    def has_lengths(self) -> bool:
        """Whether every field's exact lengths are in doc values."""
        return bool(self.fields) and all(field.length_field for field in self.fields.values())

    @property
    def unkeyed_count(self) -> int:
        """An upper bound on the documents with no id in doc values, as other clients write them."""
        counts = (totals.unkeyed_count for totals in self.field_totals.values())
        return next((count for count in counts if count is not None), self.document_count)

    @property
    def has_ids_in_doc_values(self) -> bool:
        """Whether every document has its id in doc values."""
        return self.has_lengths and not self.unkeyed_count
