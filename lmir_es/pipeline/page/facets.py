"""Counts the matches exactly: in total, and by the values of a field."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lmir_es.collection.schema import Schema
from lmir_es.dsl.builders import filtered, none_of
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_MAX_BUCKETS = 10_000


class _ValueField(NamedTuple):
    """A field whose values are in doc values, under `name`."""

    name: str
    type: str
    fallback_name: str = ""
    """The sub-field in which an lmir_es index keeps values that are not valid numbers or dates."""

    def convert_key(self, key: Any) -> Any:
        """Return a bucket's `key` as the value that `where` takes."""
        if self.type == "boolean":
            return bool(key)
        if self.type.startswith("date"):
            return f"{np.datetime64(key, 'ms')}Z"
        return int(key) if isinstance(key, float) and key.is_integer() else key


class _FacetField(NamedTuple):
    """The values of a facet that are in one field, among the documents that match `clause`."""

    facet: str
    field: _ValueField
    size: int
    clause: Json


class MatchCounts(NamedTuple):
    """The number of matches, and for each facet the number by value."""

    total: int
    facets: dict[str, dict[Any, int]]


def _resolve_value_field(schema: Schema, name: str) -> _ValueField:
    value_fields = set()
    for index in schema.list_indices_with_field(name):
        mapping = index.properties[name]
        if "nested" in mapping or mapping["type"] in {"object", "nested"}:
            raise InputError(f"{name!r} is an object or in a nested field; use a top-level field")
        if mapping["type"] not in {"text", "match_only_text"}:
            has_fallback = index.meta and "keyword" in mapping.get("fields", {})
            value_fields.add(
                _ValueField(name, mapping["type"], f"{name}.keyword" if has_fallback else "")
            )
            continue
        keywords = sorted(
            ("normalizer" in field, subfield_name)
            for subfield_name, field in mapping.get("fields", {}).items()
            if field.get("type") == "keyword"
        )
        if not keywords:
            raise InputError(f"{name!r} is analyzed text; facets and collapse need a keyword field")
        value_fields.add(_ValueField(f"{name}.{keywords[0][1]}", "keyword"))
    if not value_fields:
        raise InputError(f"no document of {schema.name!r} has a field {name!r}")
    if len({field.name for field in value_fields}) > 1:
        raise InputError(f"the indices of {schema.name!r} map {name!r} in different ways")
    return min(value_fields)


def resolve_collapse_field(schema: Schema, name: str) -> str:
    """Return the doc values field to collapse by; raise `InputError` if `name` has none."""
    field = _resolve_value_field(schema, name)
    return field.fallback_name or field.name


def count_matches(
    searcher: FilteredSearcher, query: Json, facets: Mapping[str, int], group: str | None
) -> Plan[MatchCounts]:
    """Count the documents that match `query`, or their groups by the field `group`."""
    parts = []
    for name, size in facets.items():
        field = _resolve_value_field(searcher.schema, name)
        parts.append(_FacetField(name, field, size, {"match_all": {}}))
        if field.fallback_name:
            invalid_values = none_of([{"exists": {"field": field.name}}])
            parts.append(
                _FacetField(name, _ValueField(field.fallback_name, "keyword"), size, invalid_values)
            )
    if group:
        plans = [
            _count_by_composite(searcher, filtered(query, [p.clause]), p.field, group)
            for p in parts
        ]
        group_counts, *part_counts = yield from run_concurrently(
            [_count_by_composite(searcher, query, None, group), *plans]
        )
        total = group_counts.get(None, 0)
    else:
        total, part_counts = yield from _count_by_terms(searcher, query, parts)
    counts: dict[str, dict[Any, int]] = {name: {} for name in facets}
    for part, value_counts in zip(parts, part_counts, strict=True):
        merged = [*counts[part.facet].items(), *sorted(value_counts.items())]
        counts[part.facet] = dict(sorted(merged, key=lambda item: -item[1])[: part.size])
    return MatchCounts(total, counts)


def _count_by_terms(
    searcher: FilteredSearcher, query: Json, parts: list[_FacetField]
) -> Plan[tuple[int, list[dict[Any, int]]]]:
    aggs = {}
    for index, part in enumerate(parts):
        terms = {"field": part.field.name, "size": part.size, "shard_size": _MAX_BUCKETS}
        aggs[str(index)] = {"filter": part.clause, "aggs": {"values": {"terms": terms}}}
    body = {"size": 0, "track_total_hits": True, "aggs": aggs}
    response = yield from searcher.search(query, body)
    part_counts = []
    for index, (_, field, _, clause) in enumerate(parts):
        values = response["aggregations"][str(index)]["values"]
        if values["doc_count_error_upper_bound"]:  # a shard truncated its buckets
            counts = yield from _count_by_composite(searcher, filtered(query, [clause]), field)
        else:
            counts = {field.convert_key(b["key"]): b["doc_count"] for b in values["buckets"]}
        part_counts.append(counts)
    return response["hits"]["total"]["value"], part_counts


def _count_by_composite(
    searcher: FilteredSearcher, query: Json, field: _ValueField | None, group: str | None = None
) -> Plan[dict[Any, int]]:
    """Count by paging through all buckets, since the `cardinality` aggregation is approximate."""
    sources: list[Json] = [{"value": {"terms": {"field": field.name}}}] if field else []
    if group:
        sources.append({"group": {"terms": {"field": group, "missing_bucket": True}}})
    composite: Json = {"sources": sources, "size": _MAX_BUCKETS}
    counts: Counter[Any] = Counter()
    while True:
        body = {"size": 0, "aggs": {"all": {"composite": composite}}}
        response = yield from searcher.search(query, body)
        page = response["aggregations"]["all"]
        for bucket in page["buckets"]:
            value = field.convert_key(bucket["key"]["value"]) if field else None
            # A document without the field is a group of its own.
            counts[value] += bucket["doc_count"] if bucket["key"].get("group") is None else 1
        if len(page["buckets"]) < _MAX_BUCKETS:
            return counts
        composite = composite | {"after": page["after_key"]}
