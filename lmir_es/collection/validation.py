"""Loads an `IndexState`, and validates a cached one by the rule in cache.py."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from lmir_es.collection.cache import (
    CONFIGURATION_TTL,
    IndexCache,
    IndexState,
    StaleError,
    VersionedStore,
)
from lmir_es.collection.discovery import (
    explain_alias_privileges,
    has_same_indices,
    has_same_mappings,
    load_schema,
)
from lmir_es.collection.revision import read_revision
from lmir_es.collection.role_restrictions import detect_document_security, find_masked_fields
from lmir_es.collection.search_context import SearchContext
from lmir_es.transport.plan import Plan, return_value, run_concurrently

T = TypeVar("T")


def is_expired(state: IndexState, now: float) -> bool:
    """Return whether the schema of `state` is older than `CONFIGURATION_TTL` at time `now`."""
    return now - state.schema_loaded_at >= CONFIGURATION_TTL


def refresh_index_state(
    cache: IndexCache, since: float, *, reload_schema: bool
) -> Plan[IndexState]:
    """Return a state loaded at time `since` or later. Concurrent callers share one load."""
    while True:
        state = cache.state
        if state and (state.schema_loaded_at if reload_schema else state.loaded_at) >= since:
            return state
        yield from cache.single_flight.run_once("state", lambda: _load_state(cache, reload_schema))


def _load_state(cache: IndexCache, reload_schema: bool) -> Plan[None]:
    previous, now = cache.state, time.perf_counter()
    if previous and not reload_schema and (yield from _is_schema_current(previous, now)):
        schema, schema_loaded_at = previous.schema, previous.schema_loaded_at
    else:
        schema, schema_loaded_at = (yield from load_schema(cache.name)), now
    # Masking shows only in a field that has documents.
    is_masking_known = previous and previous.schema is schema and previous.revision.document_count
    plans: list[Plan[Any]] = [
        read_revision(schema, cache.preference),
        detect_document_security(schema),
        return_value({}) if is_masking_known else find_masked_fields(schema, cache.preference),
    ]
    revision, document_security, masked_fields = yield from explain_alias_privileges(
        cache.name, schema.indices, run_concurrently(plans)
    )
    schema = schema.with_restrictions(document_security, masked_fields)
    store, generation = VersionedStore(), object()
    if (
        previous
        and previous.schema.uuids == schema.uuids
        and previous.schema.document_security is document_security
    ):
        store = previous.store
        if previous.revision == revision:
            generation = previous.generation
    cache.state = IndexState(schema, schema_loaded_at, revision, now, store, generation)


def _is_schema_current(state: IndexState, now: float) -> Plan[bool]:
    """A write can add to the mappings but cannot change the settings, which can be large."""
    if is_expired(state, now) or not state.schema.has_uuids:
        return False
    checks = [has_same_indices(state.schema), has_same_mappings(state.schema)]
    return all((yield from run_concurrently(checks)))


def run_validated(context: SearchContext, work: Plan[T]) -> Plan[T]:
    """Return the result of `work`; raise `StaleError` if it depended on an outdated state."""
    state, usage = context.state, context.cache_usage
    # These calls depend on the schema in ways that the revision and the totals do not confirm.
    depends_on_schema = context.is_approximate or context.schema.is_alias or bool(context.filters)
    depends_on_schema |= context.schema.pipeline_filters is not None
    check_indices = depends_on_schema or usage.is_read or state.last_call_read_cache
    validation = validate_state(context, check_indices=check_indices)
    result: T = (yield from run_concurrently([work, validation]))[0]
    state.last_call_read_cache = usage.is_read
    if usage.is_read:
        yield from validate_state(context)  # sends only the checks that have not passed yet
    return result


def validate_state(context: SearchContext, *, check_indices: bool = True) -> Plan[None]:
    """Raise `StaleError` if the cluster no longer matches `context.state`.

    `check_indices` includes the UUIDs, the similarities and the alias restrictions.
    """
    state, schema = context.state, context.schema

    def has_same_revision() -> Plan[bool]:
        return (yield from read_revision(schema, context.cache.preference)) == state.revision

    checks: dict[str, Callable[[], Plan[bool]]] = {}
    if check_indices:
        checks["indices"] = lambda: has_same_indices(schema)
    # An approximate call reads all its statistics itself, so it depends only on the schema.
    if not context.is_approximate or not schema.has_uuids:
        checks["revision"] = has_same_revision
    # The revision of one shard is cheap to read, and shares a request with the search.
    if context.is_approximate and schema.has_uuids and len(schema.shards) == 1:
        checks["mappings"] = lambda: _compare_mappings_after_write(context)
    # The revision stands for the mappings once they have been compared after it was read.
    elif context.is_approximate or not schema.has_uuids or "mappings" not in state.validated_at:
        checks["mappings"] = lambda: has_same_mappings(schema)

    # A check that another caller sent after this call began is valid for both.
    due = [
        name
        for name in checks
        if state.validated_at.get(name, state.loaded_at) < context.started_at
    ]
    now = time.perf_counter()
    if not all((yield from run_concurrently(checks[name]() for name in due))):
        raise StaleError
    state.validated_at.update(dict.fromkeys(due, now))


def _compare_mappings_after_write(context: SearchContext) -> Plan[bool]:
    """Return whether the mappings are unchanged. They are fetched only for a new revision."""
    state = context.state
    revision = yield from read_revision(state.schema, context.cache.preference)
    if revision != state.mappings_revision:
        if not (yield from has_same_mappings(state.schema)):
            return False
        state.mappings_revision = revision
    return True
