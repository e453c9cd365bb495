"""Create, inspect, change and delete indices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.schema import Schema
from lmir_es.errors import (
    AccessError,
    ClusterError,
    InputError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
)
from lmir_es.indexing.analysis import has_known_analyzer
from lmir_es.indexing.definitions import (
    AUTO_REPLICAS,
    REPLICAS,
    RESERVED_FIELDS,
    SHARDS,
    InheritedConfig,
    RequestedConfig,
    add_scripted_subfields,
    build_definition,
    build_properties,
    build_similarity_settings,
    deep_merge,
    flatten_mapping,
)
from lmir_es.indexing.fields import get_field_type
from lmir_es.indexing.missing_modules import FALLBACKS, adapt_fields, get_missing_modules
from lmir_es.json_values import Json
from lmir_es.source_fields import LOADING_FIELDS
from lmir_es.transport.api import call_api, fetch_per_index
from lmir_es.transport.drivers import Driver
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.engine_info import EngineInfo, fetch_engine_info
from lmir_es.transport.engine_modules import (
    ANALYSIS_COMMON,
    CORE_ANALYZERS,
    build_missing_module_error,
    find_missing_module,
)
from lmir_es.transport.plan import Plan, SleepStep, catch_error, run_concurrently

_ADMIN_TIMEOUT_FACTOR = 10.0
_MAX_REPLICA_POLLS, _REPLICA_POLL_SECONDS = 600, 0.1
_NOT_A_SINGLE_NAME = re.compile(r"[*?,<>]|^[-+_]|^\.*$")


@dataclass(frozen=True)
class IndexInfo:
    """A summary of one index.

    Attributes:
        name: The concrete index.
        documents: The document count, or None if the statistics are unavailable.
        bytes: The size of the primary shards, or None likewise.
        language: The analysis, or None unless lmir_es created the index.
        format: The version of lmir_es's index format, or None likewise.
        parameters: The parameters of the `engine-*` models.
        types: The type of each field.
    """

    name: str
    documents: int | None
    bytes: int | None
    shards: int
    language: str | None
    format: int | None
    aliases: tuple[str, ...] = ()
    parameters: Mapping[str, float] = field(default_factory=dict)
    text_fields: tuple[str, ...] = ()
    replicas: int = 0
    types: Mapping[str, str] = field(default_factory=dict)


def validate_name(name: str) -> str:
    """Return `name`; raise `InputError` if it could match several indices."""
    if not isinstance(name, str) or _NOT_A_SINGLE_NAME.search(name):
        raise InputError(f"{name!r} must name one index; wildcards and lists are not allowed")
    return name


def call_admin_api(method: str, path: str, body: Any = None, **params: str) -> Plan[Any]:
    """Send a request that may wait for shards, with a longer timeout."""
    return call_api(method, path, body, timeout_factor=_ADMIN_TIMEOUT_FACTOR, **params)


def update_settings(name: str, settings: Json) -> Plan[Any]:
    """Apply `settings` to the index `name`. None resets a setting."""
    return call_admin_api("PUT", build_index_path(name, "_settings"), settings)


def update_mapping(name: str, mapping: Json) -> Plan[Any]:
    """Merge `mapping` into the mapping of the index `name`."""
    return call_admin_api("PUT", build_index_path(name, "_mapping"), mapping)


def block_writes(name: str) -> Plan[Any]:
    """Make the index `name` read-only. Unlike the setting, this waits for in-flight writes."""
    return call_admin_api("PUT", build_index_path(name, "_block", "write"))


def create_index(name: str, config: RequestedConfig) -> Plan[None]:
    """Create the index `name`; raise `InputError` if it exists."""
    if not (yield from create_if_missing(name, config, InheritedConfig(), {})):
        raise InputError(f"the index {name!r} already exists")


def create_if_missing(
    name: str, config: RequestedConfig, inherited: InheritedConfig, overrides: Json
) -> Plan[bool]:
    """Create the index `name`, with `overrides` merged into its body. Return False if it exists."""
    path = build_index_path(validate_name(name))
    engine = yield from catch_error(fetch_engine_info(), AccessError)
    scripted = isinstance(engine, EngineInfo) and engine.can_disable_concurrent_search
    if isinstance(engine, EngineInfo) and engine.is_serverless:
        raise UnsupportedError(
            "Elastic Serverless supports neither the shard settings nor the _source filter of an "
            "lmir_es index, so none can be created there"
        )
    auto_expand_replicas = True
    # The errors reveal these. Listing a cluster's modules would need a cluster privilege.
    missing_modules: set[str] = set()
    while True:
        definition = build_definition(
            config, inherited, scripted=scripted, missing_modules=missing_modules
        )
        body = deep_merge(definition, overrides)
        if not auto_expand_replicas:
            del body["settings"][AUTO_REPLICAS]
        error = yield from catch_error(call_admin_api("PUT", path, body), ClusterError)
        if not isinstance(error, ClusterError):
            return True
        if error.kind == "resource_already_exists_exception" or "exists as alias" in str(error):
            return False
        if error.status != 400:
            raise error
        if "awareness" in str(error) and auto_expand_replicas:
            auto_expand_replicas = False  # the cluster's default replica count fits its zones
        elif module := find_missing_module(str(error)):
            if module in missing_modules or module not in FALLBACKS:
                raise _explain_missing_module(config.language or inherited.language, module, error)
            missing_modules.add(module)
        elif scripted:
            scripted = False  # a hosted cluster may forbid it, and it is only an optimization
        elif f"[{config.language}]" in str(error) and "analyzer" in str(error):
            raise InputError(
                f"unknown language {config.language!r}: choose default, en, zh, chars, plain, "
                "or an analyzer that the cluster has"
            )
        else:
            raise error


def _explain_missing_module(language: str, module: str, error: ClusterError) -> UnsupportedError:
    if module != ANALYSIS_COMMON or language in CORE_ANALYZERS or not has_known_analyzer(language):
        return build_missing_module_error("the index definition", module, str(error))
    remedy = f"choose one of its analyzers with --language: {', '.join(CORE_ANALYZERS)}"
    return build_missing_module_error(f"the language {language!r}", module, remedy)


def refresh_index(name: str, index: IndexSchema | None = None) -> Plan[None]:
    """Refresh `name`. Given its schema `index`, also wait for segment replication."""
    response = yield from call_admin_api("POST", build_index_path(name, "_refresh"))
    if response["_shards"]["failed"]:
        raise UnavailableError(f"not every shard of {name!r} could be refreshed")
    if not index or index.settings.get("index.replication.type") != "SEGMENT":
        return
    # Under OpenSearch's segment replication, replicas copy the new segments afterwards.
    for _ in range(_MAX_REPLICA_POLLS):
        stats = yield from call_api("GET", build_index_path(name, "_stats", "segments"))
        lag = stats["_all"]["primaries"]["segments"].get("segment_replication", {})
        if not lag.get("max_bytes_behind"):
            return
        yield [SleepStep(_REPLICA_POLL_SECONDS)]
    raise UnavailableError(f"timed out waiting for the segment replication of {name!r}")


def fetch_schemas(name: str) -> Plan[list[IndexSchema]]:
    """Return the schemas of `name` with all their settings, or with none if access is denied."""
    mappings = fetch_per_index(build_index_path(name, "_mapping"))
    settings = catch_error(
        fetch_per_index(build_index_path(name, "_settings"), flat_settings="true"), AccessError
    )
    mapped, flat = yield from run_concurrently([mappings, settings])
    if not mapped:
        raise NotFoundError(f"no index matches {name!r}", status=404)
    flat = {} if isinstance(flat, Exception) else flat
    return [
        IndexSchema(index, mapped[index]["mappings"], flat.get(index, {}).get("settings", {}))
        for index in sorted(mapped)
    ]


def find_schemas(name: str) -> Plan[list[IndexSchema]]:
    """Return the schemas of the index or alias `name`, or an empty list if it does not exist."""
    schemas = yield from catch_error(fetch_schemas(validate_name(name)), NotFoundError)
    return [] if isinstance(schemas, NotFoundError) else schemas


def fetch_managed_index(name: str) -> Plan[IndexSchema]:
    """Return the schema of `name`; raise unless it is a single index that lmir_es created."""
    schema = Schema(name, (yield from fetch_schemas(validate_name(name))), shards=[])
    if len(schema.indices) > 1:
        raise InputError(f"{name!r} resolves to several indices: {schema.concrete_names}")
    if not schema.is_managed:
        raise UnsupportedError(f"lmir_es did not create {name!r}, so it will not change it")
    return schema.indices[schema.concrete_names]


def find_managed_index(name: str) -> Plan[IndexSchema | None]:
    """Like `fetch_managed_index`, but return None if `name` does not exist."""
    index = yield from catch_error(fetch_managed_index(name), NotFoundError)
    return None if isinstance(index, NotFoundError) else index


def fetch_aliases(index: str) -> Plan[Json]:
    """Return each alias of the concrete `index`, with its filter and routing."""
    [body] = (yield from fetch_per_index(build_index_path(index, "_alias"))).values()
    return dict(body["aliases"])


def add_fields(index: IndexSchema, config: RequestedConfig) -> Plan[None]:
    """Add the fields of `config` to `index`. The engine rejects a conflicting mapping."""
    existing = flatten_mapping(index.mappings)
    requested = config.build_requested_fields(index.meta["language"])
    new_fields = {
        name: mapping
        for name, mapping in requested.items()
        if name not in {"title", "text"} and not (name in existing and get_field_type(mapping))
    }
    if new_fields:
        new_fields = adapt_fields(new_fields, get_missing_modules(index.mappings))
        new_fields = add_scripted_subfields(new_fields, existing["text"])
        body = {"properties": build_properties(new_fields, existing)}
        yield from update_mapping(index.name, body)


def delete_index(name: str, *, force: bool) -> Plan[None]:
    """Delete the index `name`. `force` is required if lmir_es did not create it."""
    path = build_index_path(validate_name(name))
    mappings = yield from fetch_per_index(f"{path}/_mapping")
    schemas = [IndexSchema(index, body["mappings"], {}) for index, body in mappings.items()]
    # An upgraded index has its old name as an alias.
    if len(schemas) != 1 or name not in {schemas[0].name, schemas[0].meta.get("name")}:
        raise InputError(
            f"{name!r} is an alias of {', '.join(mappings)}; specify the concrete index"
        )
    if not force and not schemas[0].meta:
        raise UnsupportedError(f"lmir_es did not create {name!r}; deleting it requires --force")
    yield from delete_if_exists(schemas[0].name)


def delete_if_exists(name: str) -> Plan[None]:
    """Delete the concrete index `name`. A retry after a lost response finds it already deleted."""
    yield from catch_error(call_admin_api("DELETE", build_index_path(name)), NotFoundError)


def set_parameters(driver: Driver, name: str, parameters: Mapping[str, float]) -> None:
    """Change the similarity `parameters` of `name`. The index is closed, and always reopened."""
    if not (similarities := build_similarity_settings(parameters)):
        raise InputError("at least one of mu, lambda, k1 and b is required")
    index = driver.run(fetch_managed_index(name)).name
    try:
        driver.run(call_admin_api("POST", build_index_path(index, "_close")))
        driver.run(update_settings(index, {"similarity": similarities}))
    finally:
        driver.run(
            call_admin_api("POST", build_index_path(index, "_open"), wait_for_active_shards="1")
        )


def fetch_index_info(name: str) -> Plan[list[IndexInfo]]:
    """Return a summary of each open index that matches `name`."""
    definitions = fetch_per_index(build_index_path(name), flat_settings="true")
    sizes = call_api("GET", build_index_path(name, "_stats", "docs,store"), expand_wildcards="open")
    bodies, stats = yield from run_concurrently([definitions, catch_error(sizes, ClusterError)])
    stats = {} if isinstance(stats, ClusterError) else stats["indices"]
    return [
        _build_index_info(index, body, stats.get(index, {}).get("primaries", {}))
        for index, body in sorted(bodies.items())
    ]


def _build_index_info(name: str, body: Json, primaries: Json) -> IndexInfo:
    index = IndexSchema(name, body["mappings"], body["settings"])
    similarities = index.get_field("text").similarities.values() if index.meta else ()
    return IndexInfo(
        name=name,
        documents=primaries.get("docs", {}).get("count"),
        bytes=primaries.get("store", {}).get("size_in_bytes"),
        shards=int(index.settings.get(SHARDS, 1)),
        language=index.meta.get("language"),
        format=index.meta.get("format"),
        aliases=tuple(body.get("aliases", ())),
        parameters={key: value for s in similarities for key, value in s.parameters.items()},
        text_fields=tuple(
            path
            for path, mapping in index.properties.items()
            if mapping["type"] == "text" and not (index.meta and "parent" in mapping)
        ),
        replicas=int(index.settings.get(REPLICAS, 0)),
        types={
            path: (get_field_type(mapping) or mapping["type"]).replace("open", "keyword")
            for path, mapping in flatten_mapping(index.mappings).items()
            if path not in RESERVED_FIELDS and mapping["type"] != "object"
            if path.partition(".")[0] not in LOADING_FIELDS
        },
    )
