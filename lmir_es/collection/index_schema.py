"""Interprets one index's mappings and settings for ranking."""

import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmir_es.dsl.mapping import describe_analyzer, flatten_properties, map_source_paths
from lmir_es.dsl.request import as_list
from lmir_es.dsl.source import SourceFilter
from lmir_es.dsl.wildcards import matches_any
from lmir_es.errors import UnsupportedError
from lmir_es.json_values import Json

INDEX_FORMAT = 3
CONCURRENT_SEARCH_SETTING = "index.search.concurrent_segment_search.mode"
RANKABLE_TYPES = {"text", "search_as_you_type"}
SEARCH_PIPELINE_SETTING = "index.search.default_pipeline"
# Compared on every call.
VALIDATED_SETTINGS = ("index.uuid", "index.similarity.*", SEARCH_PIPELINE_SETTING)
# A sub-field with one of these serves completion or sorting, and its terms would outweigh words.
_NON_WORD_ANALYSIS = re.compile(r"'(\w*n_?gram|shingle|phonetic|reverse|keyword)'", re.IGNORECASE)
# The types of similarities by name, for credentials that may not read the settings.
_SIMILARITY_TYPES = {
    "default": "BM25",
    "lmir_bm25": "BM25",
    "lmir_dirichlet": "LMDirichlet",
    "lmir_jm": "LMJelinekMercer",
}

# The sub-fields that lmir_es adds, each with an option and a part of its value that identify it.
_SUBFIELD_SIGNATURES = {
    **dict.fromkeys(("scripted", "dirichlet", "jm"), ("similarity", "lmir_")),
    **dict.fromkeys(("length", "stacked"), ("type", "token_count")),
    **dict.fromkeys(("keyword", "code"), ("type", "keyword")),
    **dict.fromkeys(("double", "long"), ("ignore_malformed", "True")),
    "date": ("format", "||basic_date||epoch_millis"),
}


class Similarity(NamedTuple):
    """The engine similarity that scores a field or sub-field."""

    field: str
    name: str
    parameters: dict[str, float]
    is_legacy: bool = False
    """LegacyBM25 keeps the factor k1 + 1, which OpenSearch 3 dropped from BM25."""


@dataclass(frozen=True)
class FieldSchema:
    """How a text field is analyzed, indexed and stored."""

    name: str
    input_path: str  # the path of its text in a document; for a sub-field, the parent
    index_analyzer: str
    search_analyzer: str
    analysis: tuple[str, ...]  # the names of its analyzer and of that analyzer's components
    has_positions: bool
    stores_vectors: bool
    stores_positions: bool  # in its term vectors
    has_postings: bool  # a document's positions can be read, from its term vectors or its source
    source_paths: tuple[str, ...]  # the paths in _source that its text comes from
    length_field: str | None  # exact lengths in doc values, without stacked tokens
    stacked_field: str | None
    scripted_field: str | None  # set only if concurrent segment search, which breaks it, is off
    scripted_similarity: str | None
    similarities: Mapping[str, Similarity]  # by type
    unscorable_reason: str | None  # why no textbook model can score it

    def has_stored_vectors(self, positions: bool) -> bool:
        """Return whether the stored term vectors suffice, with `positions` if any are available."""
        return self.stores_positions if positions and self.has_postings else self.stores_vectors


def _is_hidden_parent(mapping: Json) -> bool:
    """Return whether `mapping` has only the sub-fields of a field that the role hides.

    The engines show such a field as an object. Its sub-fields have the same values.
    """

    def is_subfield(name: str, child: Json) -> bool:
        option, value = _SUBFIELD_SIGNATURES.get(name, ("", ""))
        is_match = option in child and value in str(child[option])
        is_keyword = child.get("type") == "keyword"
        is_bare = not child.keys() & {"meta", "fields"}
        return is_match and is_bare and (not is_keyword or "ignore_above" in child)

    children = mapping.get("properties", {})
    return bool(children) and all(is_subfield(*item) for item in children.items())


@dataclass(frozen=True)
class IndexSchema:
    """The mappings and flat settings of one concrete index."""

    name: str
    mappings: Json
    settings: Mapping[str, Any]  # empty if the credentials may not read them
    rejects_default_search: bool = False  # the name of that analyzer; known only without `settings`
    masked_fields: frozenset[str] = frozenset()

    @property
    def meta(self) -> Json:
        """The `_meta` that lmir_es wrote, which is empty if another client created the index."""
        meta: Json = self.mappings.get("_meta", {}).get("lmir_es", {})
        return meta

    @property
    def has_source(self) -> bool:
        """Whether `_source` is enabled."""
        return self.mappings.get("_source", {}).get("enabled", True) is not False

    @functools.cached_property
    def properties(self) -> dict[str, Json]:
        """Each visible field's mapping by full name, with `parent` and `nested` if they apply."""
        properties = dict(flatten_properties(self.mappings))
        for name, mapping in list(properties.items()) if self.meta else ():
            if _is_hidden_parent(mapping):
                for path in (name, *(f"{name}.{child}" for child in mapping["properties"])):
                    del properties[path]
        return properties

    def check_copied_title(self, name: str) -> None:
        """Raise `UnsupportedError` if field `name` has a copy of a `title` that the role hides."""
        if self._has_hidden_title(name):
            raise UnsupportedError(
                f"the role hides or masks 'title' in {self.name!r}, but not 'text', which has a "
                "copy of it; allow both, or hide both"
            )

    def _has_hidden_title(self, name: str) -> bool:
        is_text = name in self.properties and self.properties[name].get("parent", name) == "text"
        is_hidden = "title" not in self.properties or "title" in self.masked_fields
        return bool(self.meta) and is_text and is_hidden and "text" not in self.masked_fields

    def _is_masked(self, name: str) -> bool:
        return self.properties[name].get("parent", name) in self.masked_fields

    @functools.cached_property
    def validated_settings(self) -> Json:
        """The settings that match `VALIDATED_SETTINGS`."""
        return {
            k: value for k, value in self.settings.items() if matches_any(k, VALIDATED_SETTINGS)
        }

    @functools.cached_property
    def _source_paths(self) -> dict[str, tuple[str, ...]]:
        return map_source_paths(self.properties)

    def get_field(self, name: str) -> FieldSchema:
        """Return the schema of field `name`; raise `UnsupportedError` if it cannot be ranked."""
        mapping = self.properties[name]
        is_text = mapping["type"] in RANKABLE_TYPES
        if not is_text or mapping.get("index") is False:
            kind = "not indexed" if is_text else f"a {mapping['type']} field"
            raise UnsupportedError(
                f"{name!r} in {self.name!r} is {kind}; ranking needs a text field"
            )
        if "nested" in mapping:
            raise UnsupportedError(
                f"{name!r} is inside the nested field {mapping['nested']!r}, whose statistics "
                "count nested objects; copy it to a top-level field with copy_to"
            )
        if self._is_masked(name):
            raise UnsupportedError(f"the role masks {name!r} in {self.name!r}")
        self.check_copied_title(name)
        term_vector = mapping.get("term_vector", "no")
        sources = self.get_source_paths(name)
        has_text = not self.find_excluded_source_path(name) or bool(
            mapping.get("store") and sources == (name,)
        )
        is_serial = self.settings.get(CONCURRENT_SEARCH_SETTING) == "none"
        analyzer = mapping.get("analyzer", "default")
        return FieldSchema(
            name=name,
            input_path=mapping.get("parent", name),
            index_analyzer=analyzer,
            search_analyzer=mapping.get("search_analyzer") or self._get_search_analyzer(analyzer),
            analysis=self._describe_analyzer(analyzer),
            has_positions=mapping.get("index_options", "positions") in {"positions", "offsets"},
            stores_vectors=term_vector != "no",
            stores_positions="positions" in term_vector,
            has_postings="positions" in term_vector or has_text,
            source_paths=sources,
            length_field=self._find_managed_field(f"{name}.length"),
            stacked_field=self._find_managed_field(f"{name}.stacked"),
            scripted_field=self._find_managed_field(f"{name}.scripted") if is_serial else None,
            scripted_similarity=self.properties.get(f"{name}.scripted", {}).get("similarity"),
            similarities=self._find_similarities(name),
            unscorable_reason=self._explain_unscorable(
                name, is_readable=term_vector != "no" or has_text
            ),
        )

    def _get_search_analyzer(self, index_analyzer: str) -> str:
        # Elasticsearch fails on an undefined analyzer, and OpenSearch falls back to the default.
        may_be_defined = (
            self.get_analysis_component("analyzer", "default_search")
            if self.settings
            else not self.rejects_default_search
        )
        return (
            "default_search" if index_analyzer == "default" and may_be_defined else index_analyzer
        )

    def _find_managed_field(self, name: str) -> str | None:
        return name if self.meta and name in self.properties else None

    def _find_similarities(self, name: str) -> dict[str, Similarity]:
        similarities: dict[str, Similarity] = {}
        mapping = self.properties[name]
        for field in [name, *(f"{name}.{subfield}" for subfield in mapping.get("fields", {}))]:
            other = self.properties[field]
            if other["type"] in RANKABLE_TYPES and other.get("analyzer") == mapping.get("analyzer"):
                label = other.get("similarity", "default")
                options = self._get_settings_group(f"index.similarity.{label}.")
                kind = str(options.get("type") or _SIMILARITY_TYPES.get(label, label))
                keys = [key for key in ("k1", "b", "mu", "lambda") if options.get(key)]
                parameters = {key: float(options[key]) for key in keys}
                similarity = Similarity(field, label, parameters, kind.startswith("Legacy"))
                similarities.setdefault(kind.removeprefix("Legacy"), similarity)
        return similarities

    def _explain_unscorable(self, name: str, *, is_readable: bool) -> str | None:
        if self.properties[name].get("index_options") == "docs":
            return f"{name!r} has index_options: docs, so the index keeps no term frequencies"
        if is_readable:
            return None
        path = self.find_excluded_source_path(name)
        return f"{name!r} stores no term vectors, and _source does not keep {path!r}"

    def hash_analyzer(self, analyzer: str) -> str:
        """Return a digest of the definition of `analyzer`, which can contain long tables."""
        return hashlib.sha256(self._format_analyzer(analyzer).encode()).hexdigest()

    def get_analysis_component(self, kind: str, name: str) -> Json:
        """Return the settings of the analyzer, tokenizer or filter `name`, if the index has any."""
        return self._get_settings_group(f"index.analysis.{kind}.{name}.")

    def _get_settings_group(self, prefix: str) -> Json:
        keys = sorted(key for key in self.settings if key.startswith(prefix))
        return {key.removeprefix(prefix): self.settings[key] for key in keys}

    def _format_analyzer(self, analyzer: str) -> str:
        """Return the definition with its components expanded, or the name if there is none."""
        definition = self.get_analysis_component("analyzer", analyzer)
        for kind in definition.keys() & {"char_filter", "tokenizer", "filter"}:
            definition[kind] = [
                self.get_analysis_component(kind, n) or n for n in as_list(definition[kind])
            ]
        name = "standard" if analyzer == "default" and self.settings else analyzer
        return repr(definition or {"type": name})

    def _describe_analyzer(self, analyzer: str) -> tuple[str, ...]:
        components: Json = {}
        for key, value in self.settings.items():
            match key.split("."):
                case ["index", "analysis", kind, name, option]:
                    components.setdefault(kind, {}).setdefault(name, {})[option] = value
        return describe_analyzer(analyzer, components)

    def get_integer_setting(self, name: str, default: int = 10_000) -> int:
        """Return the integer setting `index.<name>`, or `default`."""
        return int(self.settings.get(f"index.{name}", default))

    def list_rankable_fields(self) -> list[str]:
        """Return the rankable text fields, except those that only repeat the terms of others."""
        candidates = [name for name in self.properties if self._is_rankable(name)]
        if self.meta:
            return [name for name in candidates if "parent" not in self.properties[name]]
        distinct: dict[tuple[str, str], str] = {}  # by input path and analyzer
        paths = set()
        for field in map(self.get_field, candidates):
            definition = self._format_analyzer(field.index_analyzer)
            if field.input_path not in paths or not _NON_WORD_ANALYSIS.search(definition):
                distinct.setdefault((field.input_path, definition), field.name)
            paths.add(field.input_path)
        # A target of copy_to can have text of its own, unless it is excluded from _source.
        return [
            name
            for (path, _), name in distinct.items()
            if self._is_in_source(path)
            or not (origins := self.get_source_paths(name)[:-1])
            or not paths.issuperset(origins)
        ]

    def _is_rankable(self, name: str) -> bool:
        mapping = self.properties[name]
        parent = self.properties[mapping.get("parent", name)]
        is_text = mapping["type"] in RANKABLE_TYPES and parent["type"] in {
            *RANKABLE_TYPES,
            "keyword",
        }
        is_indexed = mapping.get("index") is not False and "nested" not in mapping
        if self._is_masked(name) or self._has_hidden_title(name):
            return False
        return is_text and is_indexed and not self.get_field(name).unscorable_reason

    def get_source_paths(self, name: str) -> tuple[str, ...]:
        """Return the paths of the fields that are copied to field `name`, then its own path."""
        return self._source_paths[name]

    def find_excluded_source_path(self, name: str) -> str | None:
        """Return a path that has text of field `name` but is not kept in `_source`, if any."""
        # A target of copy_to is often excluded from _source, which never contained it anyway.
        paths = self.get_source_paths(name)
        return next((path for path in paths[:-1] or paths if not self._is_in_source(path)), None)

    def _is_in_source(self, path: str) -> bool:
        options = self.mappings.get("_source", {})
        includes, excludes = (tuple(options.get(key, ())) for key in ("includes", "excludes"))
        return self.has_source and SourceFilter(includes, excludes).keeps_path(path)
