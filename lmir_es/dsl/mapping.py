"""Resolves the fields that a query names to the `_source` paths that contain their text."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lmir_es.dsl.request import as_list
from lmir_es.dsl.wildcards import iter_path_prefixes, matches_pattern
from lmir_es.json_values import Json

_TEXT_TYPES = {"text", "match_only_text", "search_as_you_type", "annotated_text", "semantic_text"}
_MAX_CACHED_PATTERNS = 256
_DEFAULT_RESULT_WINDOW = 10_000


class QueriedField(NamedTuple):
    """A field that a query names, with the location of its text."""

    name: str
    source_paths: tuple[str, ...]
    """Includes the sources of `copy_to`. For an unmapped field, every prefix of its path."""
    type: str | None = None
    """None if the mapping does not have the field, or could not be read."""
    analysis: tuple[str, ...] = ()
    """Its analyzer's name, and the types and languages of that analyzer's components."""
    is_subfield: bool = False
    nested_path: str | None = None

    @property
    def is_text(self) -> bool:
        """Whether the field has a text type, which an unmapped field is assumed to have."""
        return self.type is None or self.type in _TEXT_TYPES

    @property
    def matches_prefixes(self) -> bool:
        """Whether the field's analyzer produces n-grams."""
        return any(part.lower().endswith("ngram") for part in self.analysis)


class FieldMapping:
    """The fields of an index expression. Without mappings, every field is assumed to be text."""

    def __init__(self, indices: Mapping[str, Json] | None = None) -> None:
        """`indices` is the response of `GET <index>`, or of `GET <index>/_mapping`."""
        self.index_names = frozenset(indices or ())
        self.max_result_window = _DEFAULT_RESULT_WINDOW
        self.default_fields: list[str] = []
        self._fields: dict[str, QueriedField] = {}
        for index in (indices or {}).values():
            settings = index.get("settings", {}).get("index", {})
            limit = int(settings.get("max_result_window", _DEFAULT_RESULT_WINDOW))
            self.max_result_window = min(self.max_result_window, limit)
            self.default_fields += as_list(settings.get("query", {}).get("default_field", "*"))
            for field in _iter_fields(index.get("mappings", {}), settings.get("analysis", {})):
                self._merge_field(field)
        self.default_fields = list(dict.fromkeys(self.default_fields)) or ["*"]
        self.resolve_pattern = functools.lru_cache(_MAX_CACHED_PATTERNS)(self._resolve_pattern)

    def _merge_field(self, field: QueriedField) -> None:
        previous = self._fields.get(field.name, field)
        paths = tuple(dict.fromkeys(previous.source_paths + field.source_paths))
        merged = previous if previous.is_text else field
        self._fields[field.name] = merged._replace(source_paths=paths)

    def _resolve_pattern(self, pattern: str, nested_path: str | None) -> tuple[QueriedField, ...]:
        """Return the fields that `pattern` matches, inside the `nested` query on `nested_path`."""
        if field := self._fields.get(pattern):
            return (field,)
        fields = tuple(
            field
            for field in (self._fields.values() if "*" in pattern else ())
            if field.nested_path == nested_path and matches_pattern(field.name, pattern)
        )
        if fields:
            return fields
        # The engine adds sub-fields such as `name._2gram` without listing them in the mapping.
        parent = self._fields.get(pattern.rpartition(".")[0])
        if parent and parent.type == "search_as_you_type":
            return (parent._replace(name=pattern, is_subfield=True),)
        return (QueriedField(pattern, tuple(iter_path_prefixes(pattern))),)


def _iter_fields(mappings: Json, analysis: Json) -> Iterator[QueriedField]:
    properties = dict(flatten_properties(mappings))
    source_paths = map_source_paths(properties)
    for name, definition in properties.items():
        target = definition.get("path", name) if definition["type"] == "alias" else name
        definition = properties.get(target, definition)
        if definition["type"] in {"object", "nested"}:
            continue
        yield QueriedField(
            name=name,
            source_paths=source_paths.get(target, (target,)),
            type=definition["type"],
            analysis=describe_analyzer(definition.get("analyzer", "default"), analysis),
            is_subfield="parent" in definition,
            nested_path=definition.get("nested"),
        )


def describe_analyzer(name: str, analysis: Json) -> tuple[str, ...]:
    """Return `name`, and the types and languages of its components in the `analysis` settings."""
    analyzer = analysis.get("analyzer", {}).get(name, {})
    parts = [name, analyzer.get("type")]
    for kind in ("tokenizer", "filter"):
        for component_name in as_list(analyzer.get(kind)):
            component = analysis.get(kind, {}).get(component_name, {"type": component_name})
            parts += [component.get("type"), component.get("language", component.get("name"))]
    return tuple(part for part in parts if isinstance(part, str))


def map_source_paths(properties: Mapping[str, Json]) -> dict[str, tuple[str, ...]]:
    """Return, for each of the flat `properties`, the paths copied to it and then its own path."""
    copy_sources = defaultdict(list)
    for name, definition in properties.items():
        for target in as_list(definition.get("copy_to")):
            copy_sources[target].append(name)
    paths = {name: definition.get("parent", name) for name, definition in properties.items()}
    return {name: (*copy_sources[path], path) for name, path in paths.items()}


def flatten_properties(
    mapping: Json, prefix: str = "", inherited: Json | None = None
) -> Iterator[tuple[str, Json]]:
    """Yield each field's full name and definition, with `parent` and `nested` where they apply."""
    inherited = inherited or {}
    for key, child in mapping.get("properties", {}).items():
        name = prefix + key
        yield name, {"type": "object"} | child | inherited
        for subfield, definition in child.get("fields", {}).items():
            yield f"{name}.{subfield}", definition | inherited | {"parent": name}
        nested = {"nested": name} if child.get("type") == "nested" else {}
        yield from flatten_properties(child, f"{name}.", inherited | nested)
