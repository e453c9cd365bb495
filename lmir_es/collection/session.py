"""Opens a `SearchContext` whose statistics are current, and runs a call in it."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from lmir_es.collection.analysis import analyze_texts
from lmir_es.collection.cache import IndexCache, IndexState, StaleError, VersionedStore
from lmir_es.collection.discovery import explain_alias_privileges
from lmir_es.collection.filters import Filters
from lmir_es.collection.schema import Schema
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.statistics import add_term_counts
from lmir_es.collection.totals import fetch_approximate_totals, fetch_totals, get_cached_totals
from lmir_es.collection.validation import (
    is_expired,
    refresh_index_state,
    run_validated,
    validate_state,
)
from lmir_es.errors import AccessError, LmirError, UnavailableError
from lmir_es.transport.plan import Plan, run_concurrently

T = TypeVar("T")

# In a smaller index, a few deleted documents distort the shards' counts.
MIN_APPROXIMATE_DOCUMENTS = 2000


def open_search(
    cache: IndexCache,
    select_fields: Callable[[Schema], Sequence[str]],
    texts: Sequence[str],
    filters: Filters,
    work: Callable[[SearchContext], Plan[T]],
    *,
    variant_texts: Sequence[str] = (),
    extra_texts: Sequence[str] = (),
    reload_schema: bool = False,
    allow_approximate: bool = False,
) -> Plan[T]:
    """Run `work` with the cached `IndexState`; if that is stale, reload it and run `work` again.

    The terms of `texts` and `variant_texts` are analyzed and counted in the first request, and
    `extra_texts` are only analyzed. `reload_schema` skips the cached state. `allow_approximate`
    allows a large index to use the shards' statistics.
    """
    started_at = time.perf_counter()
    counted_texts = list(dict.fromkeys([*texts, *variant_texts]))

    def run_with_state(state: IndexState) -> Plan[T]:
        schema = state.schema
        context = SearchContext(
            cache=cache,
            state=state,
            schema=schema,
            # Without a UUID, a replaced index could go unnoticed, so nothing outlives the call.
            store=state.store if schema.has_uuids else VersionedStore(),
            fields={name: schema.get_field(name) for name in select_fields(schema)},
            filters=[*(schema.pipeline_filters or ()), *filters.build_clauses(schema)],
            started_at=started_at,
            is_approximate=allow_approximate
            and not schema.has_document_security  # the shards count hidden documents too
            and state.revision.document_count >= MIN_APPROXIMATE_DOCUMENTS,
            is_batch=len(texts) != 1,
        )
        load_counts = _load_shard_counts if context.is_approximate else _load_live_counts
        yield from run_concurrently(
            [load_counts(context, counted_texts, extra_texts), filters.check_preconditions(schema)]
        )
        return (yield from run_validated(context, work(context)))

    state = cache.state
    if state and not reload_schema and not is_expired(state, started_at):
        try:
            return (yield from run_with_state(state))
        except StaleError:
            pass
        except LmirError as error:
            is_unauthenticated = isinstance(error, AccessError) and error.status == 401
            if is_unauthenticated or isinstance(error, UnavailableError):
                raise
            reload_schema = True  # an outdated mapping or setting can be the cause
    state = yield from refresh_index_state(cache, started_at, reload_schema=reload_schema)
    plan = run_with_state(state)
    return (yield from explain_alias_privileges(cache.name, state.schema.indices, plan))


def _load_shard_counts(
    context: SearchContext, texts: list[str], extra_texts: Sequence[str]
) -> Plan[None]:
    counts_by_field = yield from analyze_texts(context, texts, extra_texts, list(context.fields))
    for name, counts in counts_by_field.items():
        add_term_counts(context, name, counts.terms)
        context.field_totals[name] = yield from fetch_approximate_totals(context, name, counts)


def _load_live_counts(
    context: SearchContext, texts: list[str], extra_texts: Sequence[str]
) -> Plan[None]:
    cached = get_cached_totals(context)
    uncached = [name for name in context.fields if name not in cached]
    # The shards' counts are of use only in a field without deleted documents.
    counted_fields = uncached + [
        name
        for name, totals in cached.items()
        if totals.document_count and not totals.has_deletions
    ]
    context.field_totals |= cached
    counts_by_field, *_ = yield from run_concurrently(
        [
            analyze_texts(context, texts, extra_texts, counted_fields),
            *(fetch_totals(context, name) for name in uncached),
        ]
    )
    unconfirmed = set(cached)
    for name, counts in counts_by_field.items():
        totals = context.get_totals(name)
        if counts.matches_totals(totals):
            add_term_counts(context, name, counts.terms)
            unconfirmed.discard(name)
        elif counts.terms and not totals.has_deletions:
            yield from validate_state(context)  # a write is likely, so do not waste a search
    context.cache_usage.is_read |= bool(unconfirmed)
