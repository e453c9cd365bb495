"""Reindex an index under the same name, in the current format or with other field types.

Documents are copied while other clients keep writing. Writes are then blocked while the last
changes are copied, and one request replaces the old index with an alias of the new one.
"""

import contextlib
import dataclasses
import secrets
from collections.abc import Generator
from itertools import islice

from lmir_es.collection.index_schema import INDEX_FORMAT, IndexSchema
from lmir_es.errors import ClusterError, LmirError, UnavailableError, UnsupportedError
from lmir_es.indexing import fields, indices, inherited_config, staging
from lmir_es.indexing.definitions import (
    OBJECT_TYPES,
    RESERVED_FIELDS,
    SHARDS,
    InheritedConfig,
    RequestedConfig,
    flatten_mapping,
)
from lmir_es.indexing.dynamic_mapping import MAX_MAPPED_KEYS
from lmir_es.indexing.records import IndexRecord
from lmir_es.indexing.scanning import count_documents, scan_hits
from lmir_es.indexing.staging import StagedIndex
from lmir_es.indexing.writing import LoadReport, ProgressCallback
from lmir_es.json_values import Json
from lmir_es.source_fields import restore_source
from lmir_es.transport.api import call_api, run_bulk
from lmir_es.transport.drivers import Driver
from lmir_es.transport.encoding import build_index_path, encode_json
from lmir_es.transport.plan import Plan, catch_error
from lmir_es.transport.responses import RawHit

_WRITE_BLOCK = "index.blocks.write"
_UPGRADE_FLAG = "blocked_for_upgrade"  # in _meta; distinguishes this write block from the user's
_PIPELINES = ("index.default_pipeline", "index.final_pipeline")
_IDS_PER_QUERY = 5000


def list_upgrade_benefits(index: IndexSchema) -> list[str]:
    """Return a phrase for each benefit of upgrading `index`; none if it is up to date."""
    if index.meta.get("format", INDEX_FORMAT) >= INDEX_FORMAT:
        return []
    benefits = ["smaller term vectors and faster writes"]
    if index.meta["language"] == "default":
        benefits.append("-20, .5 and 2,5 are read as those numbers, and loreal finds L'Oréal")
    if index.meta["format"] > 1:
        return benefits
    benefits += [
        "ranges on dates, on numbers that were loaded as text and on 64-bit integers",
        "documents are accepted even if their metadata conflicts with the mapping",
        "--type, which makes other columns searchable",
        "highlights in documents without a title",
    ]
    if index.meta["language"] == "default":
        benefits.append(
            "words such as WHO, IT and C++ are kept, and read_csv is found by its parts"
        )
    if index.meta["language"] in {"default", "zh"}:
        benefits.append("Unicode forms, and traditional and simplified Chinese, match each other")
    return benefits


def describe_write_block(index: IndexSchema) -> str | None:
    """Return the error message for `index` if an upgrade blocks its writes, or else None."""
    if _UPGRADE_FLAG not in index.meta:
        return None
    name = index.meta.get("name", index.name)
    return (
        f"{name!r} is being upgraded, and writes are blocked until that ends; "
        f"if it was interrupted, repeat `lmir-es index upgrade {name}`"
    )


def needs_reindexing(index: IndexSchema, config: RequestedConfig) -> bool:
    """Return whether the existing documents must be reindexed to get the fields of `config`."""
    existing = flatten_mapping(index.mappings)
    requested = config.build_requested_fields(index.meta["language"])

    def is_satisfied(name: str, mapping: Json) -> bool:
        if (current := existing.get(name)) is None:
            ancestors = (m for other, m in existing.items() if name.startswith(f"{other}."))
            are_objects = all(m["type"] in OBJECT_TYPES and "enabled" not in m for m in ancestors)
            return are_objects and "dynamic" not in index.mappings
        if kind := fields.get_field_type(mapping):
            return fields.get_field_type(current) == kind and not fields.is_inferred(current)
        # The engine omits default parameters from a mapping, so it must compare those itself.
        has_subfields = mapping.get("fields", {}).keys() <= current.get("fields", {}).keys()
        has_same_type = current["type"] == mapping["type"] and not fields.get_field_type(current)
        return has_subfields and has_same_type

    def get_template_names(mappings: Json) -> set[str]:
        return {name for template in mappings.get("dynamic_templates", ()) for name in template}

    fragment = config.parse_fragment()[1]
    new_templates = get_template_names(fragment) - get_template_names(index.mappings)
    if new_templates or fragment.keys() - index.mappings.keys():
        return True
    return not all(is_satisfied(name, mapping) for name, mapping in requested.items())


def _build_inherited_config(old: IndexSchema) -> InheritedConfig:
    source = old.mappings.get("_source", {})
    if source.keys() - {"excludes"} or {*source.get("excludes", ())} - RESERVED_FIELDS.keys():
        raise UnsupportedError(f"the _source of {old.name!r} excludes some fields")
    if not old.settings:
        raise UnsupportedError(
            f"the credentials lack permission to read the settings of {old.name!r}"
        )
    inherited = inherited_config.inherit_config(old, keep_inferred=True)
    root: Json = {
        k: old.mappings[k] for k in ("_routing", "runtime", "derived") if k in old.mappings
    }
    # Below the limit on keys, it was the user who set `dynamic`.
    if "dynamic" in old.mappings and len(flatten_mapping(old.mappings)) < MAX_MAPPED_KEYS:
        root["dynamic"] = old.mappings["dynamic"]
    # The ingest pipelines have already processed these documents.
    settings = inherited.settings | dict.fromkeys(_PIPELINES, "_none")
    return dataclasses.replace(inherited, settings=settings, mappings=inherited.mappings | root)


def _check_unrestricted_access(index: IndexSchema) -> Plan[None]:
    """Raise `UnsupportedError` if a role hides content, which would be deleted with `index`.

    A reader cannot detect hidden fields, but both engines reject every update under such a role.
    """
    path = build_index_path(index.name, "_update", secrets.token_hex(16))  # no document has this id
    error = yield from catch_error(call_api("POST", path, {"doc": {}}), ClusterError)
    if isinstance(error, UnavailableError):
        raise error
    if isinstance(error, ClusterError) and error.kind == "security_exception":
        raise UnsupportedError(
            f"upgrading {index.name!r} needs a role that can write it and that hides or masks no "
            f"document or field, because hidden content would be lost: {error}"
        )


def _set_upgrade_flag(index: IndexSchema, *, blocked: bool) -> Plan[None]:
    lmir_meta = {key: value for key, value in index.meta.items() if key != _UPGRADE_FLAG}
    if blocked:
        lmir_meta[_UPGRADE_FLAG] = True
    meta = index.mappings["_meta"] | {"lmir_es": lmir_meta}
    yield from indices.update_mapping(index.name, {"_meta": meta})


def _block_writes(index: IndexSchema) -> Plan[None]:
    if index.settings.get(_WRITE_BLOCK) != "true":
        yield from _set_upgrade_flag(index, blocked=True)
        response = yield from indices.block_writes(index.name)
        if not (response["acknowledged"] and response["shards_acknowledged"]):
            raise UnavailableError(
                f"not every shard of {index.name!r} acknowledged the write block"
            )


def _unblock_writes(name: str) -> Plan[IndexSchema]:
    [index] = yield from indices.fetch_schemas(name)
    if _UPGRADE_FLAG in index.meta:
        yield from indices.update_settings(index.name, {_WRITE_BLOCK: None})
        yield from _set_upgrade_flag(index, blocked=False)
        [index] = yield from indices.fetch_schemas(name)
    return index


def _fetch_checkpoints(index: IndexSchema) -> Plan[dict[str, int]]:
    """Return, for each shard, a sequence number up to which all writes are searchable."""
    path = build_index_path(index.name, "_stats", "docs")
    stats = yield from call_api("GET", path, level="shards")
    shards = stats["indices"][index.name]["shards"]
    yield from indices.refresh_index(index.name, index)
    numbers = map(str, range(int(index.settings[SHARDS])))
    return {
        number: min(
            (copy["seq_no"]["global_checkpoint"] for copy in shards.get(number, ())), default=-1
        )
        for number in numbers
    }


def _get_routing_option(hit: RawHit) -> Json:
    return {"routing": hit.routing} if hit.routing else {}


def _scan_changes(
    driver: Driver, old: IndexSchema, checkpoints: dict[str, int]
) -> Generator[IndexRecord, None, None]:
    for shard, checkpoint in checkpoints.items():
        body = {"query": {"range": {"_seq_no": {"gt": checkpoint}}}, "version": True}
        scan = scan_hits(driver, old.name, [old], body, preference=f"_shards:{shard}")
        with contextlib.closing(scan) as hits:
            for hit in hits:
                version = {"version": hit.version, "version_type": "external_gte"}
                options = _get_routing_option(hit) | version
                source = restore_source(hit.source)
                yield IndexRecord(hit.id, source, f"document {hit.id!r}", options)


def _propagate_deletes(driver: Driver, old: IndexSchema, new: IndexSchema) -> None:
    surplus = driver.run(count_documents(new)) - driver.run(count_documents(old))
    with contextlib.closing(scan_hits(driver, new.name, [new], {"_source": False})) as hits:
        while surplus > 0 and (copied := list(islice(hits, _IDS_PER_QUERY))):
            body = {"_source": False, "query": {"terms": {"_id": [hit.id for hit in copied]}}}
            remaining = {(hit.id, hit.routing) for hit in scan_hits(driver, old.name, [old], body)}
            deleted = [hit for hit in copied if (hit.id, hit.routing) not in remaining]
            actions = [
                encode_json({"delete": {"_id": hit.id} | _get_routing_option(hit)}) + b"\n"
                for hit in deleted
            ]
            driver.run(run_bulk(new.name, actions))
            surplus -= len(deleted)
    driver.run(indices.refresh_index(new.name, new))


def _copy_changes(
    driver: Driver,
    old: IndexSchema,
    staged: StagedIndex,
    since: dict[str, int],
    progress: ProgressCallback,
) -> dict[str, int]:
    """Copy the changes after the checkpoints `since`, and return the new checkpoints."""
    checkpoints = driver.run(_fetch_checkpoints(old))
    changes = _scan_changes(driver, old, dict.fromkeys(checkpoints, -1) | since)
    with contextlib.closing(changes):
        staged.write_records(changes, progress)
    _propagate_deletes(driver, old, staged.index)
    return checkpoints


def _swap_indices(old: IndexSchema, staged: StagedIndex) -> Plan[int]:
    new = staged.index.name
    document_count = yield from count_documents(old)
    [current] = yield from indices.fetch_schemas(old.name)
    before, after = (
        inherited_config.inherit_config(index, keep_inferred=False) for index in (old, current)
    )
    is_blocked = current.settings.get(_WRITE_BLOCK) == "true"
    if not is_blocked or document_count != (yield from count_documents(staged.index)):
        raise UnavailableError(f"{old.name!r} was modified during the final step of the upgrade")
    if (before.fields, before.types) != (after.fields, after.types):
        raise UnavailableError(f"the mapping of {old.name!r} changed during the upgrade; try again")
    aliases = yield from indices.fetch_aliases(old.name)
    # The old name becomes an alias, so that a write to it cannot auto-create an index.
    names: Json = {old.name: {}} | aliases
    actions: list[Json] = [{"remove_index": {"index": old.name}}]
    actions += [{"add": {"index": new, "alias": name, **names[name]}} for name in names]
    restored = {key: old.settings.get(key) for key in (*_PIPELINES, _WRITE_BLOCK, "index.hidden")}
    yield from staged.publish(actions, restored)
    return document_count


def upgrade_index(
    driver: Driver, name: str, config: RequestedConfig, progress: ProgressCallback
) -> LoadReport:
    """Reindex `name` if its format is outdated or `config` requires it."""
    index = driver.run(indices.fetch_managed_index(name))
    concrete, stable_name = index.name, index.meta.get("name", index.name)
    if stable_name not in {concrete, *driver.run(indices.fetch_aliases(concrete))}:
        stable_name = concrete  # a rebuild has moved the alias to another index
    driver.run(staging.discard_staged_indices(stable_name))
    old = driver.run(_unblock_writes(concrete))
    if old.meta["format"] == INDEX_FORMAT and not needs_reindexing(old, config):
        driver.run(indices.add_fields(old, config))
        return LoadReport(name)
    driver.run(_check_unrestricted_access(old))
    try:
        with staging.stage_index(
            driver, stable_name, config, _build_inherited_config(old), {"name": stable_name}
        ) as staged:
            checkpoints = _copy_changes(driver, old, staged, {}, progress)
            checkpoints = _copy_changes(driver, old, staged, checkpoints, None)
            driver.run(_block_writes(old))
            _copy_changes(driver, old, staged, checkpoints, None)
            document_count = driver.run(_swap_indices(old, staged))
    except BaseException:
        with contextlib.suppress(LmirError):
            # While the staged index exists, a queued alias swap could still publish it.
            if not driver.run(staging.list_staged_indices(stable_name)):
                driver.run(_unblock_writes(concrete))
        raise
    return dataclasses.replace(
        staged.writer.finish_report(name), index=name, created=document_count, replaced=0
    )
