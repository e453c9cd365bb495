"""Build an index's settings and mappings from the requested and the inherited configuration."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from lmir_es.collection.index_schema import INDEX_FORMAT
from lmir_es.errors import InputError
from lmir_es.indexing import fields
from lmir_es.indexing.analysis import build_analysis_settings, build_text_mapping
from lmir_es.indexing.missing_modules import META_KEY, adapt_fields, adapt_templates
from lmir_es.json_values import Json
from lmir_es.models.engine import ENGINE_MODELS
from lmir_es.source_fields import ASIDE_FIELD, UNINDEXED_FIELD
from lmir_es.transport.engine_modules import ANALYSIS_COMMON
from lmir_es.transport.responses import KEY_FIELD

RESERVED_FIELDS: Json = {
    KEY_FIELD: {"type": "keyword", "index": False},
    ASIDE_FIELD: {"type": "object", "enabled": False},
    UNINDEXED_FIELD: {
        "type": "keyword",
        "doc_values": False,
        "ignore_above": fields.MAX_KEYWORD_CHARS,
    },
}
AUTO_REPLICAS = "index.auto_expand_replicas"
REPLICAS = "index.number_of_replicas"
SHARDS = "index.number_of_shards"
OBJECT_TYPES = {"object", "nested"}
_SIMILARITIES: Json = {
    "lmir_bm25": {"type": "BM25", "k1": 1.2, "b": 0.75},
    "lmir_dirichlet": {"type": "LMDirichlet", "mu": 1500},
    "lmir_jm": {"type": "LMJelinekMercer", "lambda": 0.3},
}
_MAPPING_KEYS = {"properties", "dynamic", "dynamic_templates", "runtime", "_routing", "_meta"}


@dataclass(frozen=True)
class InheritedConfig:
    """The configuration that a new index inherits. Settings and fields have dotted names."""

    language: str = "default"
    settings: Json = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    fields: Json = field(default_factory=dict)
    mappings: Json = field(default_factory=dict)  # the top-level keys other than `properties`


@dataclass(frozen=True)
class RequestedConfig:
    """The configuration that the user requested. An option that is None is inherited."""

    language: str | None = None
    shards: int | None = None
    replicas: int | None = None
    types: Mapping[str, str] | None = None
    mapping: Mapping[str, Any] | None = None
    parameters: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, count, minimum in (("shards", self.shards, 1), ("replicas", self.replicas, 0)):
            if count is not None and not (isinstance(count, int) and minimum <= count <= 1024):
                raise InputError(f"{name} must be an integer from {minimum} to 1024, not {count!r}")
        fields.validate_types(self.types or {})
        build_similarity_settings(self.parameters)
        for name, mapping in flatten_mapping(self.parse_fragment()[1]).items():
            only_adds_subfields = mapping["type"] == "text" and mapping.keys() <= {"type", "fields"}
            if name in RESERVED_FIELDS or (name in {"title", "text"} and not only_adds_subfields):
                raise InputError(
                    f"exact scores depend on the mapping of {name!r}; a fragment may only add "
                    'sub-fields to title and text, as in {"type": "text", "fields": {...}}'
                )

    def parse_fragment(self) -> tuple[Json, Json]:
        """Return the settings and mappings in `mapping`: an index body, mappings, or properties."""
        fragment: Any = self.mapping or {}
        if not isinstance(fragment, Mapping):
            raise InputError('mapping must be an object, such as {"properties": {"price": {...}}}')
        is_body = fragment.keys() <= {"settings", "mappings"}
        settings = fragment.get("settings", {}) if is_body else {}
        mappings = fragment.get("mappings", {}) if is_body else fragment
        if not (isinstance(settings, Mapping) and isinstance(mappings, Mapping)):
            raise InputError("the settings and the mappings must each be an object")
        if mappings and not mappings.keys() & _MAPPING_KEYS:
            mappings = {"properties": mappings}
        if unsupported := mappings.keys() - _MAPPING_KEYS:
            raise InputError(f"a mapping fragment cannot set {min(unsupported)!r}")
        return flatten_settings(settings), dict(mappings)

    def build_requested_fields(self, language: str) -> Json:
        """Return the mapping of each requested field, for an index of `language`."""
        _, mappings = self.parse_fragment()
        return _build_typed_fields(self.types or {}, language) | flatten_mapping(mappings)


def _build_typed_fields(types: Mapping[str, str], language: str) -> Json:
    """Return the mapping of each field in `types`, except `title` and `text`."""
    text = build_text_mapping(language, is_main=False)
    others = ((name, kind) for name, kind in types.items() if name not in {"title", "text"})
    return {name: fields.build_declared_mapping(kind, text) for name, kind in others}


def deep_merge(base: Json, extra: Mapping[str, Any]) -> Json:
    """Return `base` with `extra` merged into it recursively."""
    return base | {
        key: deep_merge(base[key], value)
        if isinstance(base.get(key), dict) and isinstance(value, Mapping)
        else value
        for key, value in extra.items()
    }


def flatten_settings(settings: Mapping[str, Any]) -> Json:
    """Return the nested `settings` as dotted keys that start with `index.`."""

    def flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping):
            for key, inner in value.items():
                yield from flatten(inner, f"{path}.{key}")
        else:
            yield "index." + path[1:].removeprefix("index."), value

    return dict(flatten(settings, ""))


def flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> Json:
    """Return the mapping of each field and object by dotted name, without its `properties`."""
    flat_fields: Json = {}
    children = mapping.get("properties", {})
    if not isinstance(children, Mapping):
        raise InputError("the properties of a mapping must be an object")
    for key, child in children.items():
        if not isinstance(child, Mapping):
            raise InputError(f'the mapping of {key!r} must be an object, such as {{"type": "ip"}}')
        parameters = {k: child[k] for k in child if k != "properties"}
        flat_fields[prefix + key] = {"type": "object"} | parameters
        flat_fields |= flatten_mapping(child, f"{prefix}{key}.")
    return flat_fields


def build_properties(flat_fields: Json, existing: Json) -> Json:
    """Invert `flatten_mapping`. Parent objects keep the type that they have in `existing`."""
    root: Json = {"properties": {}}
    for name in sorted(flat_fields, key=lambda name: name.count(".")):
        node, parts = root, name.split(".")
        for end, part in enumerate(parts, 1):
            kind = existing.get(".".join(parts[:end]), {}).get("type", "object")
            node = node.setdefault("properties", {}).setdefault(part, {"type": kind})
        node.update(flat_fields[name])
    properties: Json = root["properties"]
    return properties


def build_similarity_settings(parameters: Mapping[str, Any]) -> dict[str, Json]:
    """Validate the `parameters` k1, b, mu and lambda, and return their similarity settings."""
    names = {settings["type"]: name for name, settings in _SIMILARITIES.items()}
    similarities = {}
    for model in ENGINE_MODELS:
        if values := {name: value for name, value in parameters.items() if name in model.defaults}:
            model.textbook_class().with_values(values)
            similarities[names[model.similarity]] = {"type": model.similarity, **values}
    return similarities


def build_replica_settings(replicas: int) -> Json:
    """Return the settings that fix the number of `replicas`."""
    return {AUTO_REPLICAS: "false", REPLICAS: replicas}


def build_portable_definition(
    language: str, *, tables: bool, missing_modules: Collection[str] = ()
) -> Json:
    """Return the index body that works on both engines. mappings/ has it without `tables`."""
    normalizers = {} if ANALYSIS_COMMON in missing_modules else fields.NORMALIZERS
    meta = {META_KEY: sorted(missing_modules)} if missing_modules else {}
    text_fields = {
        "title": build_text_mapping(language, is_main=False) | {"copy_to": "text"},
        "text": build_text_mapping(language, is_main=True),
    }
    return {
        "settings": {
            "number_of_shards": 1,
            "auto_expand_replicas": "0-1",
            "mapping.total_fields.limit": 10_000,
            "similarity": _SIMILARITIES,
            "analysis": deep_merge(build_analysis_settings(language, tables=tables), normalizers),
        },
        "mappings": {
            "_meta": {"lmir_es": {"format": INDEX_FORMAT, "language": language} | meta},
            "_source": {"excludes": [KEY_FIELD, UNINDEXED_FIELD]},
            "dynamic_date_formats": fields.DATE_FORMATS,
            "dynamic_templates": adapt_templates(fields.build_dynamic_templates(), missing_modules),
            "properties": RESERVED_FIELDS | adapt_fields(text_fields, missing_modules),
        },
    }


def _load_opensearch_overrides() -> Json:
    package = Path(__file__).parents[1]
    # The directory is inside the package in a wheel, and beside it in a checkout.
    directory = package if (package / "mappings").is_dir() else package.parent
    return msgspec.json.decode((directory / "mappings/opensearch.json").read_bytes(), type=Json)


def add_scripted_subfields(flat_fields: Json, main: Json) -> Json:
    """Add the `scripted` sub-field of `main`, if any, to each field ranked in the cluster."""
    if not (scripted := main.get("fields", {}).get("scripted")):
        return flat_fields
    return flat_fields | {
        name: deep_merge(
            field, {"fields": {"scripted": scripted | {"analyzer": field["analyzer"]}}}
        )
        for name, field in flat_fields.items()
        if "length" in field.get("fields", {}) and "term_vector" in field
    }


def _get_component_path(setting: str) -> list[str]:
    return setting.split(".")[:4]  # as in index.analysis.filter.NAME


def build_definition(
    config: RequestedConfig,
    inherited: InheritedConfig,
    *,
    scripted: bool,
    missing_modules: Collection[str],
) -> Json:
    """Return the body that creates an index. `scripted` adds OpenSearch's scripted similarities."""
    language = config.language or inherited.language
    body = build_portable_definition(language, tables=True, missing_modules=missing_modules)
    requested_settings, requested_mappings = config.parse_fragment()

    analysis = flatten_settings({"analysis": body["settings"]["analysis"]})
    redefined = list(map(_get_component_path, analysis))
    settings = flatten_settings(body["settings"])
    settings |= {
        k: v for k, v in inherited.settings.items() if _get_component_path(k) not in redefined
    }
    settings |= flatten_settings({"similarity": build_similarity_settings(config.parameters)})
    if config.shards is not None:
        settings[SHARDS] = config.shards
    if (replicas := requested_settings.get(REPLICAS, config.replicas)) is not None:
        settings |= build_replica_settings(replicas)

    built_in = body["mappings"]["properties"]
    requested = config.build_requested_fields(language)
    inherited_fields = inherited.fields | _build_typed_fields(inherited.types, language)
    flat_fields = {
        name: mapping
        for name, mapping in inherited_fields.items()
        if not _has_type_conflict(name, mapping, requested)
    } | requested
    for name in built_in:  # built-in fields can be extended, but not replaced
        inherited_mapping = inherited_fields.get(name, {})
        if language != inherited.language:  # drop the search analyzers of the old language
            inherited_mapping = {
                key: inherited_mapping[key]
                for key in inherited_mapping.keys() & {"fields", "copy_to"}
            }
        flat_fields[name] = deep_merge(
            deep_merge(built_in[name], inherited_mapping), requested.get(name, {})
        )
    flat_fields = adapt_fields(flat_fields, missing_modules)
    if scripted:
        overrides = _load_opensearch_overrides()
        settings |= flatten_settings(overrides["settings"])
        main_mapping = overrides["mappings"]["properties"]["text"]
        flat_fields = add_scripted_subfields(flat_fields, main_mapping)

    mappings = deep_merge(body["mappings"], inherited.mappings)
    mappings = deep_merge(mappings, requested_mappings)
    mappings["properties"] = build_properties(flat_fields, {})
    mappings["_meta"] = deep_merge(mappings["_meta"], body["mappings"]["_meta"])
    layers = (requested_mappings, inherited.mappings, body["mappings"])
    mappings["dynamic_templates"] = [
        template for layer in layers for template in layer.get("dynamic_templates", ())
    ]
    return {"settings": settings | requested_settings, "mappings": mappings}


def _has_type_conflict(name: str, mapping: Json, requested: Json) -> bool:
    """Return whether the field `name` and a requested field nest under a non-object type."""
    return any(
        (name.startswith(f"{other}.") and requested[other]["type"] not in OBJECT_TYPES)
        or (other.startswith(f"{name}.") and mapping.get("type") not in OBJECT_TYPES)
        for other in requested
    )
