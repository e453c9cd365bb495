"""Map the new fields of documents, and move values that conflict with a mapping to `lmir_aside`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from lmir_es.collection.aside_values import is_mappable_path
from lmir_es.collection.values import get_utf16_length
from lmir_es.formats import Cells, strip_data_uris
from lmir_es.indexing import fields
from lmir_es.indexing.definitions import OBJECT_TYPES, build_properties, flatten_mapping
from lmir_es.indexing.embedding import EmbeddingVector, build_vector_mapping
from lmir_es.indexing.missing_modules import adapt_fields, get_missing_modules
from lmir_es.json_values import Json
from lmir_es.source_fields import (
    ASIDE_FIELD,
    LOADING_FIELDS,
    PARENT_FIELD,
    UNINDEXED_FIELD,
)

MAX_MAPPED_KEYS = 1000  # each key maps up to five fields, and each field costs heap on every node
_MIN_VECTOR_LENGTH = 64
_SAFE_KEYWORD_CHARS = fields.MAX_KEYWORD_CHARS // 2  # a character is at most two UTF-16 units
# Other types, such as geo_point, have their own value formats, which the engine validates.
_SCALAR_TYPES = frozenset(
    """keyword text long integer short byte double float half_float scaled_float date date_nanos
    boolean ip""".split()  # noqa: SIM905
)
_OMITTED: Any = object()


def _get_ancestors(path: str) -> list[str]:
    return list(accumulate(path.split(".")[:-1], "{}.{}".format))


def _is_internal(path: str) -> bool:
    """Loading queries these keyword fields, so they are mapped even under `dynamic: false`."""
    return path.partition(".")[0] in (PARENT_FIELD, *LOADING_FIELDS)


def _flatten_list(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists, which the engine flattens too."""
    if isinstance(value, list):
        for item in value:
            yield from _flatten_list(item)
    else:
        yield value


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or value in ("true", "false")


class DynamicMapper:
    """Adapts documents to the `mappings` of an index, and extends those for new keys."""

    def __init__(self, mappings: Json) -> None:
        self.fields = flatten_mapping(mappings)
        self._missing_modules = get_missing_modules(mappings)
        self._is_dynamic = str(mappings.get("dynamic")).lower() != "false"
        self._scalar_fields = {
            name for name, field in self.fields.items() if field["type"] in _SCALAR_TYPES
        }
        self._boolean_fields = {
            name for name in self._scalar_fields if self.fields[name]["type"] == "boolean"
        }

    def _classify_path(self, path: str) -> str:
        """Return what `path` accepts: `scalar`, `object`, `any`, `none`, or `new` if unmapped."""
        if not is_mappable_path(path):
            return "none"
        is_dynamic = self._is_dynamic
        for name in (*_get_ancestors(path), path):
            if (field := self.fields.get(name)) is None:
                return "new" if is_dynamic or _is_internal(path) else "any"
            if name in self._scalar_fields:
                return "scalar" if name == path else "none"
            if field["type"] == "alias":
                return "none"
            if field["type"] not in OBJECT_TYPES or field.get("enabled") is False:
                return "any"
            is_dynamic = str(field.get("dynamic", is_dynamic)).lower() != "false"
        return "object"

    def build_mapping_update(self, sources: Iterable[Json]) -> Json:
        """Return the mapping update to send before `sources`; empty if none is needed."""
        values: dict[str, list[Any]] = defaultdict(list)
        object_counts: Counter[str] = Counter()
        from_cells: set[str] = set()
        vectors: Json = {}

        def visit(source: Json, prefix: str) -> None:
            for key, value in source.items():
                path = prefix + key
                if isinstance(value, EmbeddingVector) and path not in self.fields:
                    vectors[path], values[path] = build_vector_mapping(value), [value]
                    continue
                if path in self._scalar_fields or (
                    path not in values and self._classify_path(path) in {"none", "any"}
                ):
                    continue
                if "." in key:
                    object_counts.update(_get_ancestors(path))
                if isinstance(source, Cells):
                    from_cells.add(path)
                is_long_list = type(value) is list and len(value) >= _MIN_VECTOR_LENGTH
                if is_long_list and all(type(item) is float for item in value):
                    vectors[path] = {"type": "object", "enabled": False}
                for item in _flatten_list(value):
                    if isinstance(item, dict):
                        object_counts[path] += 1
                        visit(item, f"{path}.")
                    elif item is not None and path not in self.fields:
                        values[path].append(item)

        for source in sources:
            if not self._scalar_fields.issuperset(source):
                visit(source, "")

        # A key with both scalars and objects is mapped for the more frequent kind.
        leaves = {path for path in values if len(values[path]) >= object_counts[path]}
        path_counts = object_counts + Counter({path: len(values[path]) for path in values})
        unmapped = [
            path
            for path, _ in path_counts.most_common()
            if path not in self.fields and leaves.isdisjoint(_get_ancestors(path))
        ]
        new_fields: Json = {}
        for path in unmapped:
            if len(self.fields) + len(new_fields) >= MAX_MAPPED_KEYS and not _is_internal(path):
                continue
            new_fields |= {
                name: {"type": "object"} for name in _get_ancestors(path) if name not in self.fields
            }
            if path in vectors:
                new_fields[path] = vectors[path]
            elif path in leaves and _is_internal(path):
                new_fields[path] = fields.build_inferred_mapping("keyword")
            elif path in leaves:
                field_type = fields.infer_field_type(values[path], are_cells=path in from_cells)
                new_fields[path] = fields.build_inferred_mapping(field_type)
            else:
                new_fields[path] = {"type": "object"}
        # At the limit, disable dynamic mapping: if another client mapped a key later, filters on it
        # would miss the earlier documents.
        is_complete = new_fields.keys() >= set(unmapped)
        update: Json = {"dynamic": False} if self._is_dynamic and not is_complete else {}
        if new_fields:
            new_fields = adapt_fields(new_fields, self._missing_modules)
            update["properties"] = build_properties(new_fields, self.fields)
        return update

    def adapt_source(self, source: Json, indexed: Mapping[str, object]) -> Json:
        """Return a copy of `source` that the engine accepts and that reading can restore."""
        adapted, unindexed = dict(source), set[str]()
        for key, value in source.items():
            if key == "text" and type(value) is str and ";base64," in value:
                indexed = {**indexed, key: strip_data_uris(value)}
            elif isinstance(value, EmbeddingVector) or (
                key in {"text", "title"} and type(value) is str
            ):
                continue
            is_short = len(value) < _SAFE_KEYWORD_CHARS if type(value) is str else _is_scalar(value)
            is_scalar_field = key in self._scalar_fields and key not in self._boolean_fields
            if is_short and is_scalar_field and key not in indexed:
                continue
            if (kept := self._adapt_value(key, indexed.get(key, value), unindexed)) != value:
                aside = adapted.setdefault(ASIDE_FIELD, {"given": {}, "kept": {}})
                aside["given"][key] = value
                if kept is _OMITTED:
                    del adapted[key]
                else:
                    adapted[key] = aside["kept"][key] = kept
        if unindexed:
            adapted[UNINDEXED_FIELD] = sorted(unindexed)
        return adapted

    def _adapt_value(self, path: str, value: Any, unindexed: set[str]) -> Any:
        path_kind = "scalar" if path in self._scalar_fields else self._classify_path(path)
        if path_kind == "none":
            unindexed.update(self._scalar_fields.intersection(_get_ancestors(path)))
            return _OMITTED
        if path_kind == "any" or value is None:
            return value
        if isinstance(value, list):
            items = (self._adapt_value(path, item, unindexed) for item in value)
            return [item for item in items if item is not _OMITTED]
        if path_kind == "object" and isinstance(value, dict):
            pairs = (
                (k, self._adapt_value(f"{path}.{k}", item, unindexed)) for k, item in value.items()
            )
            return {key: item for key, item in pairs if item is not _OMITTED}
        is_invalid_boolean = path in self._boolean_fields and not _is_boolean(value)
        if path_kind != "scalar" or isinstance(value, dict) or is_invalid_boolean:
            unindexed.add(path)
            return _OMITTED
        is_long = type(value) is str and get_utf16_length(value) > fields.MAX_KEYWORD_CHARS
        if is_long and self.fields[path]["type"] != "text":
            unindexed.add(path)
        return value
