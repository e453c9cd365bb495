"""Reads documents' term vectors, with or without positions."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import TypeAlias

from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.schema import Schema, Shard
from lmir_es.collection.search_context import DocumentTerms, SearchContext
from lmir_es.counts import Postings, TermVector
from lmir_es.errors import UnsupportedError
from lmir_es.json_values import Json
from lmir_es.patterns import Pattern
from lmir_es.results import DocumentLocation, ScoredDocument
from lmir_es.transport.api import run_mget, run_mtermvectors
from lmir_es.transport.plan import Plan, run_concurrently
from lmir_es.transport.responses import FieldVector, TermEntry

DocumentFields: TypeAlias = list[DocumentTerms] | None
"""One document's terms in each field, or None if the document no longer exists."""

_EMPTY_VECTOR = FieldVector()
_TERM_BYTES = 80


def build_artificial_item(
    schema: Schema, shard: Shard, fields: Sequence[str], source: Json
) -> Json:
    """Return a `_mtermvectors` item with which `shard` analyzes `fields` of `source`."""
    if "_data_stream_timestamp" in schema.indices[shard.index_name].mappings:
        source = {"@timestamp": 0} | source
    address = {"_index": shard.index_name, "routing": shard.routing}
    return {**address, "doc": source, "fields": fields, "field_statistics": False}


def get_field_vector(response: Json, field: str) -> FieldVector:
    """Return the vector of `field` in one item's `response`, which is empty if it has none."""
    return response.get("term_vectors", {}).get(field) or _EMPTY_VECTOR


def fetch_term_vectors(
    context: SearchContext,
    fields: Sequence[str],
    hits: Sequence[ScoredDocument],
    patterns: Collection[Pattern] = (),
) -> Plan[list[list[TermVector] | None]]:
    """Return each hit's vector in each of `fields`, or None if the document has changed since.

    The frequencies include those of `patterns`, and the lengths do not. Raise `UnsupportedError`
    if a pattern needs positions that a field cannot provide.
    """
    if any(len(words) > 1 for pattern in patterns for words in pattern.alternatives):
        for name in fields:
            if not context.fields[name].has_postings:
                raise UnsupportedError(
                    f"a phrase needs the positions in {name!r}, which are neither stored with its "
                    "term vectors nor recoverable from _source"
                )
    results = yield from fetch_document_terms(context, fields, hits, positions=bool(patterns))
    return [
        [_add_patterns(terms, patterns) if patterns else terms.vector for terms in document]
        if document
        else None
        for document in results
    ]


def _add_patterns(terms: DocumentTerms, patterns: Collection[Pattern]) -> TermVector:
    freqs = dict(terms.vector.freqs)
    for pattern in patterns:
        first_words = [words[0] for words in pattern.alternatives if words[0] in freqs]
        if first_words and not terms.postings:
            freqs[pattern] = sum(freqs[word] for word in first_words)
        elif first_words and (frequency := pattern.count_occurrences(terms.postings or {})):
            freqs[pattern] = frequency
    return TermVector(freqs, terms.vector.length)


def fetch_document_terms(
    context: SearchContext, names: Sequence[str], hits: Sequence[ScoredDocument], *, positions: bool
) -> Plan[list[DocumentFields]]:
    """Return the terms of `hits` in the fields `names`, through the cache."""
    store, keys = context.store, [_get_cache_key(context, hit) for hit in hits]
    cached_by_field = [context.get_cached(("vector", name, key) for key in keys) for name in names]
    results: list[DocumentFields] = []
    for cached in zip(*cached_by_field, strict=True):
        usable = [t for t in cached if t and (t.postings is not None or not positions)]
        results.append(usable if len(usable) == len(names) else None)
    if not (missing := [index for index, document in enumerate(results) if document is None]):
        return results

    def read_and_store() -> Plan[dict[Hashable, DocumentFields]]:
        fields = [context.fields[name] for name in names]
        stored = yield from read_document_terms(
            context, fields, [hits[i] for i in missing], positions
        )
        unchanged: dict[Hashable, DocumentFields] = {}
        for index, document in zip(missing, stored, strict=True):
            if document and hits[index].location.version in (0, document[0].version):
                unchanged[keys[index]] = document
                for name, terms in zip(names, document, strict=True):
                    store.put(("vector", name, keys[index]), terms, None, _estimate_bytes(terms))
        return unchanged

    flight_key = (store, *names, positions, *(keys[index] for index in missing))
    fetched = yield from context.cache.single_flight.run_once(flight_key, read_and_store)
    return [document or fetched.get(key) for key, document in zip(keys, results, strict=True)]


def _get_cache_key(context: SearchContext, hit: ScoredDocument) -> Hashable:
    """A sequence number is never reused, but `_version` is, after its document is deleted."""
    if hit.location.seq_no >= 0:
        return hit.key
    # An approximate call does not validate the revision, so its entries serve only that call.
    return hit.key, context.started_at if context.is_approximate else context.state.generation


def _estimate_bytes(terms: DocumentTerms) -> int:
    size = _TERM_BYTES * (8 + len(terms.vector.freqs))
    return 3 * size + _TERM_BYTES * terms.vector.length // 2 if terms.postings else size


def read_field_terms(
    context: SearchContext, field: FieldSchema, hits: Sequence[ScoredDocument]
) -> Plan[list[DocumentTerms | None]]:
    """Return the terms of each hit in `field`, or None if it was deleted, bypassing the cache."""
    results = yield from read_document_terms(context, [field], hits)
    return [document[0] if document else None for document in results]


def read_document_terms(
    context: SearchContext,
    fields: Sequence[FieldSchema],
    hits: Sequence[ScoredDocument],
    positions: bool = False,
) -> Plan[list[DocumentFields]]:
    """Return the current terms of `hits` in `fields`, bypassing the cache."""
    results = yield from _read_routed_terms(context, fields, hits, positions)
    # Under field-level security, OpenSearch omits a hit's routing, so every shard is tried.
    retries = [
        (number, ScoredDocument(0.0, hit.id, DocumentLocation(*shard)))
        for number, hit in enumerate(hits)
        if not results[number] and hit.location.version and not hit.location.routing
        for shard in context.schema.shards
        if shard.index_name == hit.location.index_name and len(context.schema.shards) > 1
    ]
    found = yield from _read_routed_terms(context, fields, [hit for _, hit in retries], positions)
    matches = defaultdict(list)
    for (number, _), document in zip(retries, found, strict=True):
        if document and document[0].version == hits[number].location.version:
            matches[number].append(document)
    for number, documents in matches.items():
        results[number] = documents[0] if len(documents) == 1 else None
    return results


def _read_routed_terms(
    context: SearchContext,
    fields: Sequence[FieldSchema],
    hits: Sequence[ScoredDocument],
    positions: bool,
) -> Plan[list[DocumentFields]]:
    if not hits:
        return []
    # The engines rebuild a vector from the field's own path in _source, which a sub-field or a
    # target of copy_to does not have. Parsing the source as an artificial document fills them.
    reparsed = [
        f for f in fields if not f.has_stored_vectors(positions) and f.source_paths != (f.name,)
    ]
    direct = [field for field in fields if field not in reparsed]
    readers = [(_read_by_id, direct), (_read_from_source, reparsed)]
    groups = yield from run_concurrently(
        read(context, group, hits, positions) for read, group in readers if group
    )
    responses_by_field = [groups[-1] if field in reparsed else groups[0] for field in fields]
    results: list[DocumentFields] = []
    for responses in zip(*responses_by_field, strict=True):
        version = responses[0].get("_version")
        if all(response["found"] and response["_version"] == version for response in responses):
            pairs = zip(responses, fields, strict=True)
            results.append([_parse_terms(item, field.name, positions) for item, field in pairs])
        else:
            results.append(None)
    return results


def _build_address(hit: ScoredDocument) -> Json:
    address = {"_index": hit.location.index_name, "_id": hit.id}
    return address | {"routing": hit.location.routing} if hit.location.routing else address


def _read_by_id(
    context: SearchContext,
    fields: list[FieldSchema],
    hits: Sequence[ScoredDocument],
    positions: bool,
) -> Plan[list[Json]]:
    options: Json = {"fields": [field.name for field in fields], "field_statistics": False}
    if positions:
        options |= {"positions": True}
        # Naming an analyzer makes the engine rebuild a vector that it stores without positions.
        if rebuilt := [
            f for f in fields if f.stores_vectors and not f.has_stored_vectors(positions)
        ]:
            options["per_field_analyzer"] = {field.name: field.index_analyzer for field in rebuilt}
    totals = filter(None, (context.field_totals.get(field.name) for field in fields))
    mean_length = sum(item.token_count / max(item.document_count, 1) for item in totals)
    return run_mtermvectors([_build_address(hit) | options for hit in hits], mean_length)


def _read_from_source(
    context: SearchContext,
    fields: list[FieldSchema],
    hits: Sequence[ScoredDocument],
    positions: bool,
) -> Plan[list[Json]]:
    schema, names = context.schema, [field.name for field in fields]
    paths = {"_source": sorted({path for field in fields for path in field.source_paths})}
    stored = yield from run_mget([_build_address(hit) | paths for hit in hits])
    items = []
    for hit, document in zip(hits, stored, strict=True):
        shard = schema.get_first_shard(hit.location.index_name)
        item = build_artificial_item(schema, shard, names, document.get("_source", {}))
        items.append(item | {"positions": positions})
    return [
        {**response, "found": document["found"], "_version": document.get("_version")}
        for document, response in zip(stored, (yield from run_mtermvectors(items)), strict=True)
    ]


def _parse_terms(response: Json, field: str, positions: bool) -> DocumentTerms:
    parsed = get_field_vector(response, field)
    if not positions:
        return DocumentTerms(response["_version"], parsed.vector)
    has_positions = next(iter(parsed.entries.values()), TermEntry()).decode_occurrences()
    postings = _LazyPostings(parsed.entries) if has_positions else {}
    return DocumentTerms(response["_version"], parsed.vector, postings)


class _LazyPostings(Postings):
    """Decodes a term's positions on access."""

    def __init__(self, entries: Mapping[str, TermEntry]) -> None:
        self._entries = entries

    def __getitem__(self, term: str) -> list[int]:
        return [token.position for token in self._entries[term].decode_occurrences()]

    def __contains__(self, term: object) -> bool:
        return term in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
