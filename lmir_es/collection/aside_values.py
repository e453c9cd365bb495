"""Restores only those values of `lmir_aside` that the credentials may read.

Field-level security removes a field from the mappings and from its own key, but not from there.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from lmir_es.dsl.wildcards import iter_path_prefixes
from lmir_es.json_values import Json
from lmir_es.limits import MAX_NESTING
from lmir_es.source_fields import ASIDE_FIELD, restore_source

_METADATA_FIELDS = frozenset(
    """_id _index _source _routing _version _seq_no _primary_term _field_names _ignored _size _tier
    _nested_path _doc_count _feature _data_stream_timestamp _ignored_source _index_mode _tsid
    _ts_routing_hash _inference_fields""".split()  # noqa: SIM905
)


def is_mappable_path(path: str) -> bool:
    """Return whether the engines accept a field with the dotted name `path`."""
    parts = path.split(".")
    is_reserved = parts[0] in _METADATA_FIELDS
    return len(parts) < MAX_NESTING and not is_reserved and all(map(str.strip, parts))


def restore_visible_source(source: Json, properties: Mapping[str, Json]) -> Json:
    """Like `restore_source`, but restore no value whose field is not in the flat `properties`."""
    if aside := source.get(ASIDE_FIELD):
        kept_paths = {path for item in aside.get("kept", {}).items() for path in _iter_paths(*item)}
        given = {
            key: value
            for key, value in aside.get("given", {}).items()
            if all(p in kept_paths or _is_visible(p, properties) for p in _iter_paths(key, value))
        }
        source = source | {ASIDE_FIELD: aside | {"given": given}}
    restored: Json = restore_source(source)
    return restored


def _iter_paths(path: str, value: Any) -> Iterator[str]:
    yield path
    if isinstance(value, list):
        for item in value:
            yield from _iter_paths(path, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_paths(f"{path}.{key}", item)


def _is_visible(path: str, properties: Mapping[str, Json]) -> bool:
    """Loading removes a value only at or below a mapped field, or where no field can be."""
    if not is_mappable_path(path):
        return True
    for prefix in iter_path_prefixes(path):
        if prefix in properties:
            return prefix == path or properties[prefix]["type"] not in {"object", "nested"}
    return False
