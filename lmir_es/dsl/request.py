"""Merges a search request's body and URL parameters, and checks that it is sorted by score."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lmir_es.dsl.source import SourceFilter
from lmir_es.dsl.vectors import convert_hybrid_query, get_hybrid_options
from lmir_es.errors import InputError
from lmir_es.json_values import Json

_DEFAULT_SIZE = 10
_SOURCE_PARAMS = ("_source", "_source_includes", "_source_excludes")
_QUERY_PARAMS = {"q": "query", "df": "default_field", "default_operator": "default_operator"}
# These override keys of the body that the window request changes, so they move into the body.
_REWRITTEN_PARAMS = {"from", "size", "stored_fields", *_SOURCE_PARAMS}


@dataclass(frozen=True)
class Passthrough:
    """The reason why a search keeps the engine's order."""

    code: str
    """A short, fixed label for the gateway's metrics, log and response header."""
    message: str


@dataclass(frozen=True)
class ParsedRequest:
    """A search request whose hits are ordered by score."""

    body: Json
    """With the URL parameters that override its keys applied."""
    params: dict[str, str]
    """The other URL parameters."""
    query: Any
    """For reading and filtering. The engine scores the query of `body` or `params`."""
    offset: int
    size: int
    source_filter: SourceFilter | None
    """None if the hits have no `_source`."""
    has_metadata: bool
    """False under `stored_fields: _none_`, where hits have no `_id`."""
    is_sorted: bool
    """The hits have `sort` values, of which the first is the score."""


def parse_request(body: Json, params: Mapping[str, str]) -> ParsedRequest | Passthrough:
    """Merge `body` and `params`. A request with its own order, a cursor or no hits passes through.

    Raise `InputError` if `from`, `size` or `_source` is malformed.
    """
    if "scroll" in params or body.keys() & {"pit", "slice"}:
        return Passthrough("cursor", "the request uses a scroll or a point in time")
    body = body | _convert_params(params)
    sorts = as_list(body.get("sort")) + _parse_sort_param(params)
    if sorts and not _is_descending_score(sorts[0]):
        return Passthrough("sort", "the request has its own sort order")
    query = body.get("query")
    if "q" in params:
        options = {key: params[name] for name, key in _QUERY_PARAMS.items() if name in params}
        query = {"query_string": options}
    if query is None:
        if "retriever" in body:
            return Passthrough("own_ranking", "the request has a retriever")
        return Passthrough("no_text", "the request has no query")
    offset, size = parse_count(body, "from", 0), parse_count(body, "size", _DEFAULT_SIZE)
    if not size:
        return Passthrough("no_hits", "the request asks for no hits (size is 0)")
    if hybrid := get_hybrid_options(query):
        # Without it, scores are normalized over `size` hits, so the engine rejects a later page.
        if offset and "pagination_depth" not in hybrid:
            return Passthrough("invalid", "a hybrid query with from > 0 needs pagination_depth")
        query = convert_hybrid_query(hybrid)
    has_metadata = as_list(body.get("stored_fields")) != ["_none_"]
    source_filter = _parse_source_option(body)
    if not has_metadata and (source_filter is not None or "fields" in body):
        return Passthrough("invalid", "stored_fields is _none_, but fields are requested")
    return ParsedRequest(
        body=body,
        params={name: value for name, value in params.items() if name not in _REWRITTEN_PARAMS},
        query=query,
        offset=offset,
        size=size,
        source_filter=source_filter,
        has_metadata=has_metadata,
        is_sorted=bool(sorts),
    )


def format_params(params: Mapping[str, Any]) -> dict[str, str]:
    """Return `params` formatted as URL parameters, without the None values."""

    def format_value(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(format_value, value))
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {name: format_value(value) for name, value in params.items() if value is not None}


def as_list(value: Any) -> list[Any]:
    """Return `value` as a list. The engines accept one value wherever they accept an array."""
    return [] if value is None else list(value) if isinstance(value, list) else [value]


def parse_count(options: Json, key: str, default: int) -> int:
    """Return `options[key]` or `default`; raise `InputError` if it is not an integer >= 0."""
    value = options.get(key, default)
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 10:
        return int(value)
    if type(value) is not int or value < 0:
        raise InputError(f"{key} must be an integer >= 0: got {value!r:.40}")
    return value


def _convert_params(params: Mapping[str, str]) -> Json:
    body: Json = {name: params[name] for name in ("from", "size") if name in params}
    if "stored_fields" in params:
        body["stored_fields"] = params["stored_fields"].split(",")
    if params.keys() & _SOURCE_PARAMS:
        source = params.get("_source", "true")
        patterns = {
            "includes": params.get("_source_includes", "" if source == "true" else source),
            "excludes": params.get("_source_excludes", ""),
        }
        option = {key: names.split(",") for key, names in patterns.items() if names}
        body["_source"] = source != "false" and (option or True)
    return body


def _is_descending_score(sort: Any) -> bool:
    if not isinstance(sort, dict):
        return bool(sort == "_score")
    field, option = next(iter(sort.items()), (None, None))  # later keys are tie-breakers
    order = option.get("order", "desc") if isinstance(option, dict) else option
    return field == "_score" and str(order).lower() == "desc"


def _parse_sort_param(params: Mapping[str, str]) -> list[Any]:
    entries = (entry.partition(":") for entry in params.get("sort", "").split(",") if entry)
    return [{field: order} if order else field for field, _, order in entries]


def _parse_source_option(body: Json) -> SourceFilter | None:
    option = body.get("_source")
    if option is None or isinstance(option, bool):
        is_default = not body.keys() & {"stored_fields", "script_fields"}
        is_returned = is_default if option is None else option
        is_returned |= "_source" in as_list(body.get("stored_fields"))
        return SourceFilter() if is_returned else None
    option = option if isinstance(option, dict) else {"includes": option}
    includes = as_list(option.get("includes", option.get("include")))
    excludes = as_list(option.get("excludes", option.get("exclude")))
    if not all(isinstance(pattern, str) for pattern in includes + excludes):
        raise InputError("_source must contain only field names")
    return SourceFilter(tuple(includes), tuple(excludes))
