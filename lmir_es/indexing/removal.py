"""Remove documents together with their passages."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lmir_es.collection.filters import Filters, Where
from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.schema import Schema
from lmir_es.collection.search_pipeline import fetch_pipeline_filters, get_bypass_option
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.errors import ClusterError, InputError, UnavailableError
from lmir_es.indexing.indices import call_admin_api, fetch_managed_index, refresh_index
from lmir_es.json_values import Json
from lmir_es.source_fields import PARENT_FIELD
from lmir_es.transport.api import IndexSearch, run_bulk, run_untyped_searches
from lmir_es.transport.encoding import build_index_path, encode_json
from lmir_es.transport.engine_modules import REINDEX, find_missing_module
from lmir_es.transport.plan import Plan, catch_error

_BATCH_SIZE = 10_000  # documents per delete request, and values per terms query
_MAX_STALLED_ROUNDS = 10


def _chunk_values(values: Iterable[str]) -> list[list[str]]:
    items = list(values)
    return [items[start : start + _BATCH_SIZE] for start in range(0, len(items), _BATCH_SIZE)]


def build_terms_query(field: str, values: Iterable[str]) -> Json:
    """Return a query for any number of `values` in `field`, within `max_terms_count`."""
    return any_of({"terms": {field: chunk}} for chunk in _chunk_values(values))


class _DeletionRound(NamedTuple):
    deleted_count: int
    is_final: bool  # no match remains
    has_failures: bool


def _delete_by_query(name: str, search: Json, page_size: int) -> Plan[_DeletionRound]:
    path = build_index_path(name, "_delete_by_query")
    body = search | {"conflicts": "proceed", "max_docs": _BATCH_SIZE}
    response = yield from call_admin_api("POST", path, body, scroll_size=str(page_size))
    return _DeletionRound(
        int(response["deleted"]),
        is_final=response["deleted"] < _BATCH_SIZE and not response["version_conflicts"],
        has_failures=bool(response["failures"] or response["timed_out"]),
    )


def _delete_by_bulk(name: str, search: Json, page_size: int) -> Plan[_DeletionRound]:
    """Delete one page of matches as `_delete_by_query` does, for a cluster without that API."""
    body = search | {"size": page_size, "_source": False, "seq_no_primary_term": True}
    [response] = yield from run_untyped_searches([IndexSearch(name, body)])
    actions = []
    for hit in response["hits"]["hits"]:
        action = {
            "_id": hit["_id"],
            "if_seq_no": hit["_seq_no"],
            "if_primary_term": hit["_primary_term"],
        }
        routing = {"routing": hit["_routing"]} if "_routing" in hit else {}
        actions.append(encode_json({"delete": action | routing}) + b"\n")
    statuses = [result["status"] for result in (yield from run_bulk(name, actions))]
    return _DeletionRound(
        statuses.count(200),
        is_final=len(actions) < page_size and 409 not in statuses,
        has_failures=not {200, 404, 409}.issuperset(statuses),
    )


def delete_matching(name: str, index: IndexSchema, query: Json, page_size: int = 1000) -> Plan[int]:
    """Delete and count the matches of `query` in `name`, which is `index` or an alias of it.

    A concurrently updated document must still match.
    """
    search = {"query": query} | get_bypass_option([index])
    delete_round, deleted_count, stalled_rounds = _delete_by_query, 0, 0
    while stalled_rounds < _MAX_STALLED_ROUNDS:
        result = yield from catch_error(delete_round(name, search, page_size), ClusterError)
        if isinstance(result, ClusterError):
            if find_missing_module(str(result)) == REINDEX and delete_round is _delete_by_query:
                delete_round = _delete_by_bulk
            elif "max_result_window" in str(result) and page_size > 1:
                page_size //= 10
            else:
                raise result
            continue
        deleted_count += result.deleted_count
        if result.has_failures:
            raise UnavailableError(f"only {deleted_count:,} documents of {name!r} could be removed")
        if result.is_final:
            return deleted_count
        stalled_rounds += not result.deleted_count
        yield from refresh_index(name)
    raise UnavailableError(f"repeated version conflicts while removing documents from {name!r}")


def build_outdated_query(parents: dict[str, str | None]) -> Json:
    """Return a query for outdated versions and passages. `parents` maps new ids to parent ids."""
    split_ids = {parent for parent in parents.values() if parent}
    unsplit_ids = [id_ for id_, parent in parents.items() if not parent]
    passages = build_terms_query(PARENT_FIELD, [*split_ids, *unsplit_ids])
    old_passages = all_of([passages], must_not=build_terms_query("_id", parents))
    return any_of([old_passages, build_unsplit_query(split_ids)])


def build_unsplit_query(ids: Iterable[str]) -> Json:
    """Return a query for the documents with `ids` that are not passages."""
    return all_of([build_terms_query("_id", ids)], must_not={"exists": {"field": PARENT_FIELD}})


def _parse_ids(values: Iterable[object] | str) -> list[str]:
    if isinstance(values, Mapping):
        raise InputError("ids must be a list, not a mapping; to match field values, use where")
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    ids = [getattr(item, "id", item) for item in values]  # hits are accepted too
    if invalid := [i for i in ids if not isinstance(i, str) and not hasattr(i, "__index__")]:
        raise InputError(f"an id must be a string or an integer, not {invalid[0]!r:.60}")
    return list(map(str, ids))


def remove_documents(
    name: str, ids: Iterable[object] | str | None, where: Where | None
) -> Plan[int]:
    """Remove the documents of `name` that match both `ids` and `where`; return their count."""
    if ids is None and not where:
        raise InputError("ids or where is required, to select the documents to remove")
    id_list = None if ids is None else _parse_ids(ids)
    index = yield from fetch_managed_index(name)
    yield from refresh_index(name, index)
    pipeline_filters = yield from fetch_pipeline_filters(name, [index])
    schema = Schema(name, [index], shards=[], pipeline_filters=pipeline_filters)
    filters = Filters(where=where)
    clauses = [*(pipeline_filters or ()), *filters.build_clauses(schema)]
    yield from filters.check_preconditions(schema)
    id_filters: list[Json] = [{"match_all": {}}]
    if id_list is not None:
        id_filters = [
            any_of([build_terms_query("_id", chunk), build_terms_query(PARENT_FIELD, chunk)])
            for chunk in _chunk_values(id_list)
        ]
    removed = 0
    for id_filter in id_filters:
        # Use `name` and not the concrete index, so that an alias's filter applies.
        removed += yield from delete_matching(name, index, all_of([id_filter, *clauses]))
    yield from refresh_index(name, index)
    return removed
