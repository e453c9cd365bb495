"""The combined schema of the indices behind one name."""

import dataclasses
import enum
import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from lmir_es.collection.index_schema import (
    INDEX_FORMAT,
    RANKABLE_TYPES,
    FieldSchema,
    IndexSchema,
)
from lmir_es.collection.search_pipeline import BYPASS_OPTION
from lmir_es.dsl.source import iter_source_values
from lmir_es.errors import InputError, UnsupportedError
from lmir_es.json_values import Json
from lmir_es.transport.api import IndexSearch
from lmir_es.transport.responses import KEY_FIELD


class Shard(NamedTuple):
    """A shard of an index, identified by a routing value that selects it."""

    index_name: str
    routing: str


class DocumentSecurity(enum.Enum):
    """How the credentials' role hides documents."""

    NONE = enum.auto()
    FILTER = enum.auto()  # Elasticsearch
    SCORING_CLAUSE = enum.auto()  # OpenSearch, whose role queries add to every score


class Schema:
    """The indices and shards behind an index name, alias, pattern or list."""

    def __init__(
        self,
        name: str,
        indices: list[IndexSchema],
        shards: list[Shard],
        *,
        alias_restrictions: frozenset[str] = frozenset(),
        is_replicated: bool = True,
        pipeline_filters: list[Json] | None = None,
        document_security: DocumentSecurity = DocumentSecurity.NONE,
    ) -> None:
        self.name = name
        # "filter" and "search_routing", if an alias may have them
        self.alias_restrictions = alias_restrictions
        self.is_routed = "search_routing" in alias_restrictions
        self.is_replicated = is_replicated  # a shard may have several active copies
        self.pipeline_filters = pipeline_filters  # None unless a search pipeline is bypassed
        self.document_security = document_security
        self.has_document_security = document_security is not DocumentSecurity.NONE
        self.indices = {index.name: index for index in indices}
        self.shards = shards
        self.concrete_names = ",".join(self.indices)
        self.is_alias = list(self.indices) != [name]  # or a pattern, or a list
        self.is_managed = all(index.meta for index in indices)
        self.has_source = all(index.has_source for index in indices)
        self.uuids = {index.name: index.settings.get("index.uuid") for index in indices}
        self.has_uuids = all(self.uuids.values())
        self.result_window = min(
            index.get_integer_setting("max_result_window") for index in indices
        )
        self.rescore_window = min(
            index.get_integer_setting(
                "max_rescore_window", index.get_integer_setting("max_result_window")
            )
            for index in indices
        )
        self._fields: dict[str, FieldSchema] = {}
        self._analyzers: dict[str, set[tuple[str | None, str, str]]] = {}
        self._first_shards = {shard.index_name: shard for shard in reversed(shards)}
        self._text_fields = self._list_fields(RANKABLE_TYPES)
        for index in indices:
            if index.meta.get("format", INDEX_FORMAT) not in range(1, INDEX_FORMAT + 1):
                raise UnsupportedError(f"{index.name!r} was made by a newer lmir_es; upgrade it")

    def with_restrictions(
        self, document_security: DocumentSecurity, masked_fields: Mapping[str, frozenset[str]]
    ) -> "Schema":
        """Return this schema with `document_security`, and the `masked_fields` of some indices."""
        indices = [
            dataclasses.replace(index, masked_fields=masked_fields.get(name, index.masked_fields))
            for name, index in self.indices.items()
        ]
        if document_security is self.document_security and indices == [*self.indices.values()]:
            return self
        return Schema(
            self.name,
            indices,
            self.shards,
            alias_restrictions=self.alias_restrictions,
            is_replicated=self.is_replicated,
            pipeline_filters=self.pipeline_filters,
            document_security=document_security,
        )

    @functools.cached_property
    def has_key_field(self) -> bool:
        """Whether every index maps `KEY_FIELD`, and the credentials may read it."""
        return self.is_managed and len(self.list_indices_with_field(KEY_FIELD)) == len(self.indices)

    def get_stable_sort(self) -> str:
        """Return the field by which a sample of hits is most repeatable."""
        return KEY_FIELD if self.has_key_field else "_doc"

    @functools.cached_property
    def has_reloadable_analysis(self) -> bool:
        """Whether synonyms can change while the settings stay the same."""
        keys = (key for index in self.indices.values() for key in index.settings)
        return any(key.endswith(".updateable") for key in keys)

    def build_search(
        self, target: str, body: Json, options: Mapping[str, Any] | None = None
    ) -> IndexSearch:
        """Return a search of `target` that no search pipeline changes, or filters."""
        bypass = {} if self.pipeline_filters is None else BYPASS_OPTION
        return IndexSearch(target, body | bypass, options or {})

    def get_first_shard(self, index_name: str) -> Shard:
        """Return the first shard of the index `index_name`."""
        return self._first_shards[index_name]

    def list_rankable_fields(self) -> list[str]:
        """Return the fields to rank when the user names none."""
        for index in self.indices.values():
            index.check_copied_title("text")  # the other fields alone are not what the user expects
        # Without any, `get_field` raises the reason, if there is one.
        return self._rankable_fields or [self.get_field(self.get_default_field()).name]

    @functools.cached_property
    def _rankable_fields(self) -> list[str]:
        names = (name for index in self.indices.values() for name in index.list_rankable_fields())
        return [name for name in dict.fromkeys(names) if not self._explain_unrankable(name)]

    @functools.cached_property
    def unrankable_reasons(self) -> list[str]:
        """The reason for each text field that cannot be ranked."""
        names = self._list_fields({*RANKABLE_TYPES, "match_only_text"})
        return list(filter(None, map(self._explain_unrankable, names)))

    def _explain_unrankable(self, name: str) -> str | None:
        try:
            return self.get_field(name).unscorable_reason
        except UnsupportedError as error:
            return str(error)

    def list_text_fields(self) -> list[str]:
        """Return the sorted names of all text fields and sub-fields."""
        return self._text_fields

    def _list_fields(self, types: set[str]) -> list[str]:
        properties = (item for index in self.indices.values() for item in index.properties.items())
        return sorted({name for name, mapping in properties if mapping["type"] in types})

    def get_default_field(self) -> str:
        """Return `text` or the only text field; raise `InputError` if there is neither."""
        names = self._text_fields
        if len(names) == 1 or "text" in names:
            return "text" if "text" in names else names[0]
        raise InputError(
            f"name the field to rank (--field); only auto ranks them all. {self._format_choices()}"
        )

    def _format_choices(self) -> str:
        return f"The text fields of {self.name!r}: {', '.join(self._text_fields) or 'none'}"

    def extract_display_text(self, source: Mapping[str, Any], field: str | None) -> str:
        """Return the text of `source` in `field`, or else in all text fields, for display."""
        names = [field] if field else ["text"] if self.is_managed else self._text_fields
        paths = dict.fromkeys(
            path
            for n in names
            for index in self.list_indices_with_field(n)
            for path in index.get_source_paths(n)
        )
        values = (value for path in paths for value in iter_source_values(source, path))
        return " · ".join(str(value) for value in values if value)

    def list_indices_with_field(self, field: str) -> list[IndexSchema]:
        """Return the indices that map `field`."""
        return [index for index in self.indices.values() if field in index.properties]

    def get_field(self, name: str) -> FieldSchema:
        """Return the schema that field `name` has in common over all indices.

        Raise `InputError` if no index maps it, and `UnsupportedError` if it cannot be ranked.
        """
        if name not in self._fields:
            if not (indices := self.list_indices_with_field(name)):
                raise InputError(f"there is no field {name!r}. {self._format_choices()}")
            self._fields[name] = self._merge_fields([index.get_field(name) for index in indices])
        return self._fields[name]

    def get_analyzer_digests(self, field: str) -> set[tuple[str | None, str, str]]:
        """Return the distinct (language, index analyzer, search analyzer) digests of `field`."""
        if field not in self._analyzers:
            self._analyzers[field] = {
                (
                    index.meta.get("language"),
                    index.hash_analyzer(index.get_field(field).index_analyzer),
                    index.hash_analyzer(index.get_field(field).search_analyzer),
                )
                for index in self.list_indices_with_field(field)
            }
        return self._analyzers[field]

    def has_default_analysis(self, field: str) -> bool:
        """Return whether `field` has the `default` language of format 2 or later.

        That analyzer keeps stop words and splits compounds.
        """
        metas = (index.meta for index in self.list_indices_with_field(field))
        return all(
            meta.get("format", 1) > 1 and meta.get("language") == "default" for meta in metas
        )

    def get_search_analyzer_key(self, field: str) -> Hashable:
        """Return a key that is equal for fields with the same search analyzer, in any schema."""
        [(_, _, digest)] = self.get_analyzer_digests(field)
        return digest

    def _merge_fields(self, fields: list[FieldSchema]) -> FieldSchema:
        first = fields[0]
        names = {(field.index_analyzer, field.search_analyzer) for field in fields}
        if len(names) > 1 or len(self.get_analyzer_digests(first.name)) > 1:
            raise UnsupportedError(
                f"the indices of {self.name!r} analyze {first.name!r} differently, "
                "so their statistics cannot be summed"
            )

        def get_common(attribute: str) -> Any:
            values = {getattr(field, attribute) for field in fields}
            return values.pop() if len(values) == 1 and len(fields) == len(self.indices) else None

        return dataclasses.replace(
            first,
            has_positions=all(field.has_positions for field in fields),
            stores_vectors=all(field.stores_vectors for field in fields),
            stores_positions=all(field.stores_positions for field in fields),
            has_postings=all(field.has_postings for field in fields),
            source_paths=tuple(
                dict.fromkeys(path for field in fields for path in field.source_paths)
            ),
            length_field=get_common("length_field"),
            stacked_field=get_common("stacked_field"),
            scripted_field=get_common("scripted_field"),
            scripted_similarity=get_common("scripted_similarity"),
            similarities={
                kind: similarity
                for kind, similarity in first.similarities.items()
                if all(field.similarities.get(kind) == similarity for field in fields)
            },
            unscorable_reason=next(
                (field.unscorable_reason for field in fields if field.unscorable_reason), None
            ),
        )
