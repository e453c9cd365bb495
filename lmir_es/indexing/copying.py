"""Build an lmir_es index from the stored documents of any other index."""

import dataclasses
from collections.abc import Generator
from contextlib import closing

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.schema import Schema
from lmir_es.collection.search_pipeline import BYPASS_OPTION, fetch_pipeline_filters
from lmir_es.dsl.builders import all_of
from lmir_es.dsl.request import as_list
from lmir_es.dsl.source import iter_source_values
from lmir_es.errors import ClusterError, InputError, UnsupportedError
from lmir_es.formats import Columns, read_documents
from lmir_es.indexing import indices, inherited_config, scanning, staging
from lmir_es.indexing.analysis import build_text_mapping
from lmir_es.indexing.definitions import (
    AUTO_REPLICAS,
    REPLICAS,
    InheritedConfig,
    RequestedConfig,
    deep_merge,
    flatten_mapping,
)
from lmir_es.indexing.records import IndexRecord
from lmir_es.indexing.writing import LoadReport, ProgressCallback
from lmir_es.json_values import Json
from lmir_es.source_fields import restore_source
from lmir_es.transport.drivers import Driver
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, catch_error
from lmir_es.transport.responses import KEY_FIELD

_ROLES = ("title", "text")
# The types that have the parameter `ignore_malformed`.
_LENIENT_TYPES = {"long", "integer", "short", "byte", "double", "float", "date", "ip", "geo_point"}


class _CopySource:
    """The indices to copy, and the fields of theirs that become `title` and `text`."""

    def __init__(self, schema: Schema, field: str | None, title_field: str | None) -> None:
        self.schema = schema
        self._fields = {"text": field or schema.get_default_field()}
        self._has_standard_fields = (
            schema.is_managed and self._fields["text"] == "text" and not title_field
        )
        if title_field or self._has_standard_fields:
            self._fields["title"] = title_field or "title"
        paths = {role: self._get_source_paths(name) for role, name in self._fields.items()}
        titles = paths.get("title", [])
        self._paths = {"title": titles, "text": [p for p in paths["text"] if p not in titles]}
        # A field that reaches the text only through `copy_to` also remains a separate field.
        self._moved_fields = {KEY_FIELD, *(n for r, n in self._fields.items() if self._can_move(r))}

    def _can_move(self, role: str) -> bool:
        """Return whether the field of `role` can be renamed, instead of being duplicated."""
        name = self._fields[role]
        targets = {
            target
            for index in self.schema.list_indices_with_field(name)
            for target in _list_copy_targets(index, name)
        }
        # `copy_to` is not transitive, but would apply to the values merged from other fields.
        would_copy_others = len(self._paths[role]) > 1 and targets - {*self._fields.values()}
        return self._has_standard_fields or not ("." in name or would_copy_others)

    def _get_source_paths(self, field: str) -> list[str]:
        if not (schemas := self.schema.list_indices_with_field(field)):
            self.schema.get_field(field)  # raises the error for an unknown field
        for index in schemas:
            if excluded := index.find_excluded_source_path(field):
                raise UnsupportedError(f"the _source of {index.name!r} does not keep {excluded!r}")
        return list(
            dict.fromkeys(path for index in schemas for path in index.get_source_paths(field))
        )

    def scan_rows(self, driver: Driver) -> Generator[Json, None, None]:
        """Yield each document as a row with `_id`, `title` and `text`."""
        schemas = self.schema.indices.values()
        # The copy has no search pipeline, so it must not get the documents that one hides.
        filters = driver.run(fetch_pipeline_filters(self.schema.name, schemas))
        body = {} if filters is None else {"query": all_of(filters)} | BYPASS_OPTION
        with closing(scanning.scan_hits(driver, self.schema.name, schemas, body)) as hits:
            for hit in hits:
                source = restore_source(hit.source)
                row = source if self._has_standard_fields else self._rearrange_source(source)
                yield {"_id": hit.id, "title": None, "text": ""} | row

    def _rearrange_source(self, source: Json) -> Json:
        row = {
            _rename_reserved_field(key): source[key]
            for key in source
            if key not in self._moved_fields
        }
        for role, paths in self._paths.items():
            if values := [v for path in paths for v in iter_source_values(source, path)]:
                row[role] = values[0] if len(values) == 1 else values
        return row

    def build_notes(self) -> list[str]:
        """Return the messages about renamed fields and fields that were not copied."""
        notes = [
            f"The field {role} is now original_{role}; {option} {role} keeps it as the {role}."
            for role, option in zip(_ROLES, ("--title-field", "--field"), strict=True)
            if role not in self._fields.values() and self.schema.list_indices_with_field(role)
        ]
        if excluded := self._list_excluded_fields():
            notes.append(f"Not copied, because _source excludes them: {', '.join(excluded)}.")
        return notes

    def _list_excluded_fields(self) -> list[str]:
        """Return the fields that cannot be copied, because `_source` excludes them."""
        return sorted(
            {
                name
                for index in self.schema.indices.values()
                for name, mapping in flatten_mapping(index.mappings).items()
                if mapping["type"] not in {"object", "alias"}
                and not name.startswith("lmir_")
                and index.find_excluded_source_path(name)
            }
        )

    def build_inherited_config(self, *, keeps_language: bool) -> InheritedConfig:
        """Merge the configs of all indices. A field with conflicting mappings is inferred again."""
        configs = [self._inherit_from_index(index) for index in self.schema.indices.values()]
        with_text = [config for config in configs if "text" in config.fields]
        if keeps_language and len({config.language for config in with_text}) > 1:
            raise UnsupportedError(
                f"the indices of {self.schema.name!r} analyse the text differently; "
                "choose one analyzer with --language"
            )
        mappings = [item for config in configs for item in config.fields.items()]
        merged = dict(mappings)
        conflicts = {name for name, mapping in mappings if mapping != merged[name]}
        dropped_fields = {*conflicts, *self._list_excluded_fields()} - {*_ROLES}
        dropped = tuple(f"{name}." for name in dropped_fields)
        return dataclasses.replace(
            with_text[0],
            settings={key: value for config in configs for key, value in config.settings.items()},
            fields={name: merged[name] for name in merged if not f"{name}.".startswith(dropped)},
        )

    def _inherit_from_index(self, index: IndexSchema) -> InheritedConfig:
        if index.meta:
            inherited = inherited_config.inherit_config(index, keep_inferred=True)
            settings = inherited_config.select_mapping_settings(inherited.settings)
            if self._has_standard_fields:
                return dataclasses.replace(inherited, settings=settings)
            other_fields = {
                name: self._retarget_copy_to(index, name, mapping)
                for name, mapping in inherited.fields.items()
                if name not in {*self._moved_fields, *_ROLES}
            }
            text_mapping = build_text_mapping(inherited.language, is_main=False)
            for role in {*_ROLES} - self._moved_fields:
                if "copy_to" in (mapping := self._retarget_copy_to(index, role, text_mapping)):
                    other_fields[_rename_reserved_field(role)] = mapping
            other_fields |= {role: self._build_role_copy_to(index, role) for role in self._fields}
            types = {n: kind for n, kind in inherited.types.items() if n not in self._moved_fields}
            return InheritedConfig(inherited.language, settings, types, other_fields)
        analyzers, fields = inherited_config.SourceAnalyzers(index), {}
        moved_prefixes = tuple(f"{name}." for name in self._moved_fields)
        for name, mapping in flatten_mapping(index.mappings).items():
            is_alias_of_moved = mapping.get("path") in {*self._moved_fields, *_ROLES}
            if f"{name}.".startswith(moved_prefixes) or is_alias_of_moved:
                continue
            mapping = self._retarget_copy_to(index, name, mapping)
            if mapping["type"] == "text" and "index" not in mapping:
                language = analyzers.resolve_language(mapping)
                text_mapping = build_text_mapping(language, is_main=False)
                extras = analyzers.get_search_analyzers(mapping)
                extras["fields"] = inherited_config.get_custom_subfields(mapping)
                mapping = deep_merge(
                    {**mapping, "fields": {}, "index_options": "positions"} | text_mapping, extras
                )
            elif mapping["type"] in _LENIENT_TYPES:  # a later "n/a" must not be rejected
                mapping["ignore_malformed"] = True
            fields[_rename_reserved_field(name)] = mapping
        text = index.properties.get(self._fields["text"], {})
        search_analyzers = analyzers.get_search_analyzers(text)
        for role, name in self._fields.items():
            if mapping := index.properties.get(name, {}):
                subfields = inherited_config.get_custom_subfields(mapping)
                # The title is part of the text, and is analysed like it.
                fields[role] = {"fields": subfields} | search_analyzers
                fields[role] |= self._build_role_copy_to(index, role)
                if name in self._moved_fields - {*_ROLES}:  # for filters on the old name
                    fields[name] = {"type": "alias", "path": role}
        return InheritedConfig(analyzers.resolve_language(text), analyzers.settings, {}, fields)

    def _retarget_copy_to(self, index: IndexSchema, name: str, mapping: Json) -> Json:
        """Return `mapping` with the `copy_to` of field `name`, as the copy names its targets."""
        # The title and the text already contain the values that were copied to their fields.
        targets = [t for t in _list_copy_targets(index, name) if t not in self._moved_fields]
        result = {key: value for key, value in mapping.items() if key != "copy_to"}
        return result | ({"copy_to": list(map(_rename_reserved_field, targets))} if targets else {})

    def _build_role_copy_to(self, index: IndexSchema, role: str) -> Json:
        """Return the `copy_to` parameter that `role` takes over from its field, if any."""
        name = self._fields[role]
        mapping = self._retarget_copy_to(index, name, {}) if name in self._moved_fields else {}
        return (
            {"copy_to": ["text", *mapping["copy_to"]]} if mapping and role == "title" else mapping
        )


def _list_copy_targets(index: IndexSchema, name: str) -> list[str]:
    """Return the `copy_to` of field `name`, except the built-in fields of an lmir_es index."""
    targets = as_list(index.properties.get(name, {}).get("copy_to"))
    return [target for target in targets if not (index.meta and target in _ROLES)]


def _rename_reserved_field(name: str) -> str:
    return f"original_{name}" if name.partition(".")[0] in _ROLES else name


def _clone_index(staged: IndexSchema, name: str) -> Plan[None]:
    """Clone `staged` as `name`. The clone hard-links its files, so it is never partial."""
    yield from indices.block_writes(staged.name)
    replicas = {k: staged.settings[k] for k in (AUTO_REPLICAS, REPLICAS) if k in staged.settings}
    body = {"settings": replicas | {"index.blocks.write": None, "index.hidden": None}}
    path = build_index_path(staged.name, "_clone") + build_index_path(name)
    response = yield from catch_error(indices.call_admin_api("POST", path, body), ClusterError)
    if isinstance(response, ClusterError):
        # If the first response was lost, the retry fails because the clone already exists.
        clone = yield from indices.find_managed_index(name)
        if clone is None or clone.meta.get("built_as") != staged.name:
            raise response


def _finish_copy(name: str, staged_name: str) -> Plan[int]:
    """Delete the staged index once its clone `name` is searchable; return the document count."""
    path = "/_cluster/health" + build_index_path(name)
    health = indices.call_admin_api("GET", path, wait_for_no_initializing_shards="true")
    # The wait needs a cluster privilege. Without it, the count fails until every shard has started.
    yield from catch_error(health, ClusterError)
    index = yield from indices.fetch_managed_index(name)
    document_count = yield from scanning.count_documents(index)
    yield from staging.discard_staged_indices(name, only=staged_name)
    return document_count


def copy_index(
    driver: Driver,
    source: str,
    name: str,
    fields: tuple[str | None, str | None],
    config: RequestedConfig,
    progress: ProgressCallback,
) -> LoadReport:
    """Copy `source` to the new index `name`. `fields` become its text and its title."""
    if existing := driver.run(indices.find_schemas(name)):
        meta = existing[0].meta
        was_interrupted = meta.get("built_as") in driver.run(staging.list_staged_indices(name))
        if not (was_interrupted and meta.get("copied_from") == source):
            raise InputError(f"the index {name!r} already exists")
        return LoadReport(name, created=driver.run(_finish_copy(name, meta["built_as"])))

    schemas = driver.run(indices.fetch_schemas(source))
    original = _CopySource(Schema(source, schemas, shards=[]), *fields)
    inherited = original.build_inherited_config(keeps_language=config.language is None)
    with staging.stage_index(driver, name, config, inherited, {"copied_from": source}) as staged:
        with closing(original.scan_rows(driver)) as rows:
            documents = read_documents(rows, columns=Columns("_id", "title", "text"))
            staged.write_records((IndexRecord(*document) for document in documents), progress)
        driver.run(_clone_index(staged.index, name))
    driver.run(_finish_copy(name, staged.index.name))
    report = staged.writer.finish_report(name)
    report.index = name
    report.notes += original.build_notes()
    return report
