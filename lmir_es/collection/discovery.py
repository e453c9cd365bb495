"""Loads the schema behind an index name, and detects changes to it, with read privileges only."""

import dataclasses
from collections.abc import Collection
from typing import TypeVar

from lmir_es.collection.index_schema import RANKABLE_TYPES, VALIDATED_SETTINGS, IndexSchema
from lmir_es.collection.routing import find_shards
from lmir_es.collection.schema import Schema, Shard
from lmir_es.collection.search_pipeline import fetch_pipeline_filters, list_pipeline_names
from lmir_es.collection.vectors import build_artificial_item
from lmir_es.dsl.wildcards import matches_any
from lmir_es.errors import (
    AccessError,
    ClusterError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
)
from lmir_es.json_values import Json
from lmir_es.transport.api import call_api, fetch_per_index, run_mtermvectors
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, catch_error, return_value, run_concurrently

T = TypeVar("T")

_ALIAS_RESTRICTIONS = frozenset({"filter", "search_routing"})
_DISABLE_SEQUENCE_NUMBERS = "index.disable_sequence_numbers"


def load_schema(name: str) -> Plan[Schema]:
    """Return the schema of the indices that `name` matches; raise `NotFoundError` if none does."""
    mappings, settings = yield from run_concurrently([fetch_mappings(name), _fetch_settings(name)])
    if not mappings:
        raise NotFoundError(f"no index matches {name!r}", status=404)
    names = sorted(mappings)
    indices = [IndexSchema(index, mappings[index], settings.get(index, {})) for index in names]
    for index in indices:
        if index.settings.get(_DISABLE_SEQUENCE_NUMBERS) == "true":
            raise UnsupportedError(
                f"{index.name!r} has {_DISABLE_SEQUENCE_NUMBERS}, so writes cannot be detected; "
                "`lmir-es index copy` creates an index that can be ranked"
            )
    has_replicas = any(index.get_integer_setting("number_of_replicas", 1) for index in indices)
    pipeline_filters, shards, restrictions, is_replicated, *indices = yield from run_concurrently(
        [
            fetch_pipeline_filters(name, indices),
            explain_alias_privileges(name, names, find_shards(indices)),
            _fetch_alias_restrictions(name) if names != [name] else return_value(frozenset()),
            _is_replicated(name) if has_replicas else return_value(False),
            *map(_probe_default_search, indices),
        ]
    )
    return Schema(
        name,
        indices,
        shards,
        alias_restrictions=restrictions,
        is_replicated=is_replicated,
        pipeline_filters=pipeline_filters,
    )


def _probe_default_search(index: IndexSchema) -> Plan[IndexSchema]:
    """Return `index` with `rejects_default_search`, if its hidden settings leave that unknown."""
    paths = {
        name: mapping.get("parent", name)
        for name, mapping in (() if index.settings else index.properties.items())
        if mapping["type"] in RANKABLE_TYPES and mapping.get("analyzer", "default") == "default"
        if "nested" not in mapping and mapping.get("index") is not False
    }
    if not paths:
        return index
    field = min(paths)
    schema, shard = Schema(index.name, [index], shards=[]), Shard(index.name, routing="0")
    item = build_artificial_item(schema, shard, [field], {paths[field]: "any"})
    item["per_field_analyzer"] = {field: "default_search"}
    error = yield from catch_error(run_mtermvectors([item]), ClusterError)
    if isinstance(error, UnavailableError):
        raise error
    is_rejected = isinstance(error, ClusterError) and "analyzer must not be null" in str(error)
    return dataclasses.replace(index, rejects_default_search=is_rejected)


def fetch_mappings(name: str) -> Plan[dict[str, Json]]:
    """Return the mappings of each index that `name` matches."""
    response = yield from fetch_per_index(build_index_path(name, "_mapping"))
    return {index: body.get("mappings", {}) for index, body in response.items()}


def has_same_mappings(schema: Schema) -> Plan[bool]:
    """Return whether the cluster still has the index names and mappings of `schema`."""
    mappings = yield from fetch_mappings(schema.name)
    return mappings == {name: index.mappings for name, index in schema.indices.items()}


def has_same_indices(schema: Schema) -> Plan[bool]:
    """Return whether the UUIDs, similarities, alias and pipeline of `schema` are unchanged."""
    indices = schema.indices.values()
    has_pipeline = schema.pipeline_filters is not None or list_pipeline_names(indices)
    patterns = ",".join(VALIDATED_SETTINGS)
    settings, restrictions, pipeline_filters = yield from run_concurrently(
        [
            _fetch_settings(schema.name, patterns) if schema.has_uuids else return_value(None),
            _fetch_alias_restrictions(schema.name)
            if schema.is_alias
            else return_value(frozenset()),
            fetch_pipeline_filters(schema.name, indices) if has_pipeline else return_value(None),
        ]
    )
    expected = {name: index.validated_settings for name, index in schema.indices.items()}
    return (
        settings in (None, expected)
        and restrictions == schema.alias_restrictions
        and pipeline_filters == schema.pipeline_filters
    )


def explain_alias_privileges(name: str, indices: Collection[str], plan: Plan[T]) -> Plan[T]:
    """Run `plan`, and add to its HTTP 403 that the `indices` behind alias `name` need privileges.

    Elasticsearch denies those indices to an API key that names only the alias.
    """
    try:
        return (yield from plan)
    except AccessError as error:
        if list(indices) == [name] or error.status != 403:
            raise
        raise AccessError(
            f"{error}. Statistics are read from the indices behind {name!r}, so the privilege is "
            f"needed on them too: {', '.join(indices)}",
            status=error.status,
            kind=error.kind,
        ) from None


def _fetch_settings(name: str, *patterns: str) -> Plan[dict[str, Json]]:
    """Return each index's flat settings, or nothing if the credentials may not read them."""
    path = build_index_path(name, "_settings", *patterns)
    response = yield from catch_error(fetch_per_index(path, flat_settings="true"), AccessError)
    if isinstance(response, Exception):
        return {}
    return {index: body["settings"] for index, body in response.items()}


def _fetch_alias_restrictions(name: str) -> Plan[frozenset[str]]:
    """Return the alias options that hide documents; all of them if aliases cannot be read."""
    response = yield from catch_error(
        fetch_per_index(build_index_path(name, "_alias")), AccessError
    )
    if isinstance(response, Exception):
        return _ALIAS_RESTRICTIONS
    return _ALIAS_RESTRICTIONS.intersection(
        option
        for index in response.values()
        for alias, options in index.get("aliases", {}).items()
        if matches_any(alias, name.split(","))
        for option in options
    )


def _is_replicated(name: str) -> Plan[bool]:
    request = call_api("GET", build_index_path(name, "_search_shards"), filter_path="shards.state")
    response = yield from catch_error(request, ClusterError)
    return isinstance(response, Exception) or any(
        sum(copy["state"] != "UNASSIGNED" for copy in copies) > 1
        for copies in response.get("shards", [])
    )
