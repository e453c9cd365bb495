"""Add documents to an index, creating or updating the index to match the requested config."""

import contextlib
from collections.abc import Iterable
from itertools import chain, islice

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.search_pipeline import get_bypass_option
from lmir_es.errors import ClusterError, InputError, LmirError, UnsupportedError
from lmir_es.indexing import fields, indices, removal, upgrading
from lmir_es.indexing.definitions import (
    REPLICAS,
    SHARDS,
    InheritedConfig,
    RequestedConfig,
    build_replica_settings,
)
from lmir_es.indexing.numbers import NumberNormalizer
from lmir_es.indexing.records import IndexRecord, batch_records
from lmir_es.indexing.writing import BulkWriter, LoadReport, ProgressCallback
from lmir_es.json_values import Json
from lmir_es.source_fields import PARENT_FIELD
from lmir_es.transport.api import IndexSearch, run_search
from lmir_es.transport.drivers import Driver
from lmir_es.transport.plan import Plan

_RETRY_HINT = "Loading again is safe: a document replaces the one with its id."


def _open_or_create(name: str, config: RequestedConfig) -> Plan[IndexSchema]:
    if index := (yield from indices.find_managed_index(name)):
        return index
    # A concurrent load may create the index first.
    yield from indices.create_if_missing(name, config, InheritedConfig(), {})
    return (yield from indices.fetch_managed_index(name))


def _check_compatible(name: str, index: IndexSchema, config: RequestedConfig) -> None:
    requested = {"language": config.language, SHARDS: config.shards} | config.parse_fragment()[0]
    actual = {"language": index.meta["language"], **index.settings}
    for setting, value in requested.items():
        actual_value = actual.get(setting, None if index.settings else value)
        is_different = str(actual_value).lower() != str(value).lower()
        if value is not None and setting != REPLICAS and is_different:
            label = "shards" if setting == SHARDS else setting
            raise InputError(f"{name!r} exists with {label} {actual_value}, not {value}")
    if index.meta["format"] == 1 and config.types:
        raise UnsupportedError(
            f"{name!r} has format 1, with fixed types; run `lmir-es index upgrade {name}` first"
        )


def _apply_config(
    driver: Driver, name: str, index: IndexSchema, config: RequestedConfig
) -> IndexSchema:
    """Give the existing `index` the fields and replicas of `config`; return its new schema."""
    _check_compatible(name, index, config)
    replicas = config.parse_fragment()[0].get(REPLICAS, config.replicas)
    if replicas is not None and index.settings.get(REPLICAS) != str(replicas):
        driver.run(indices.update_settings(index.name, build_replica_settings(replicas)))
    if not (config.types or config.mapping):
        return index
    if index.meta["format"] > 1 and upgrading.needs_reindexing(index, config):
        upgrading.upgrade_index(driver, name, config, None)
    else:
        driver.run(indices.add_fields(index, config))
    return driver.run(indices.fetch_managed_index(name))


def _check_ids_are_free(target: str, index: IndexSchema, passages: list[IndexRecord]) -> Plan[None]:
    """Raise `InputError` if the generated id of a passage would replace an unsplit document."""
    origins = {record.id: record.origin for record in passages}
    body = {"size": 1, "_source": False, "query": removal.build_unsplit_query(origins)}
    response = yield from run_search(IndexSearch(target, body | get_bypass_option([index])))
    for hit in response["hits"]["hits"]:
        raise InputError(
            f"{origins[hit.id]}: its passage would replace the document {hit.id!r}; "
            "remove that document, or change one of the two ids"
        )


def _build_load_error(
    name: str, index: IndexSchema, report: LoadReport, failures: list[str], *, is_truncated: bool
) -> InputError:
    outcome = f"{report.loaded:,} documents were loaded into {name!r}"
    if report.rejected:
        outcome += f"; {report.rejected:,} were rejected"
    if is_truncated:
        outcome += "; the rest was not read"
    if report.rejected and index.meta["format"] == 1:
        outcome += f". After `lmir-es index upgrade {name}` it accepts values of any type"
    return InputError("\n".join([*failures, f"{outcome}. {_RETRY_HINT}"]))


def load_records(
    driver: Driver,
    name: str,
    records: Iterable[IndexRecord],
    config: RequestedConfig,
    progress: ProgressCallback,
    *,
    are_passages: bool,
    numbers: NumberNormalizer,
) -> LoadReport:
    """Index `records` into `name`; raise `InputError`, with the counts, if any is not loaded."""
    indices.validate_name(name)
    batches = batch_records(records)
    # Read first, so that a wrong path or format does not leave an empty index.
    first_batch = list(islice(batches, 1))
    initial_index = driver.run(_open_or_create(name, config))
    index = _apply_config(driver, name, initial_index, config)
    # Write to the name that survives an upgrade. Any other alias may have its own routing.
    target = name if index.meta.get("name") == name else index.name
    writer = BulkWriter(driver, index, target, numbers)
    report = writer.report
    report.index = target
    if index.name != initial_index.name:
        report.notes.append(f"The existing documents of {name} were reindexed with the new types.")

    def build_cleanup_query(batch: list[IndexRecord]) -> Json:
        # Passages that the caller split may arrive in any batch, so their siblings are kept.
        complete = (r for r in batch if are_passages or PARENT_FIELD not in r.source)
        return removal.build_outdated_query({r.id: r.source.get(PARENT_FIELD) for r in complete})

    def check_batch(batch: list[IndexRecord]) -> list[IndexRecord]:
        if are_passages:
            driver.run(_check_ids_are_free(target, index, batch))
        return batch

    has_passages = are_passages or PARENT_FIELD in index.properties
    try:
        if has_passages:
            driver.run(indices.refresh_index(target, index))
        checked_batches = map(check_batch, chain(first_batch, batches))
        cleanup = build_cleanup_query if has_passages else None
        input_error = writer.write_batches(checked_batches, progress, cleanup)
        driver.run(indices.refresh_index(target, index))
    except ClusterError as error:
        cause: object = error
        if error.kind == "cluster_block_exception":
            blocked_index = driver.run(indices.fetch_managed_index(target))
            cause = upgrading.describe_write_block(blocked_index) or error
        error.args = (f"{cause}. At least {report.loaded:,} documents were loaded. {_RETRY_HINT}",)
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"{report.loaded:,} documents were loaded into {name!r}. {_RETRY_HINT}")
        with contextlib.suppress(LmirError):
            driver.run(indices.refresh_index(target))
        raise
    if failures := writer.list_failures(input_error):
        raise _build_load_error(name, index, report, failures, is_truncated=bool(input_error))
    for field, mapping in index.properties.items() if report.replaced else ():
        is_vector = "vector" in (fields.get_field_type(mapping) or mapping["type"])
        if is_vector and all(field.partition(".")[0] not in r.source for r in first_batch[0]):
            report.notes.append(f"The replaced documents have no {field!r} now; embed= adds it.")
    return writer.finish_report(name)
