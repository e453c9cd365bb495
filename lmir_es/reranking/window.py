"""Widens an application's search to the window that is reranked, with the same matches."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from lmir_es.dsl.mapping import FieldMapping
from lmir_es.dsl.request import ParsedRequest, Passthrough, as_list, parse_count, parse_request
from lmir_es.dsl.source import SourceFilter
from lmir_es.dsl.traversal import Boost, Clause, TextClause, list_scoring_clauses
from lmir_es.dsl.user_query import UserQuery, extract_user_query
from lmir_es.dsl.vectors import set_default_k
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import MAX_WINDOW
from lmir_es.reranking.window_size import WindowSizeEstimator

BOOST_NAME_PREFIX = "lmir_es_boost_"
_MAX_BOOSTS = 256
_DEFAULT_RESCORE_WINDOW = 10


@dataclass(frozen=True)
class RerankableSearch:
    """An application's search that can be reranked, with its scoring clauses."""

    request: ParsedRequest
    clauses: list[Clause]
    window_size: int
    cursor: list[Any] | None
    """The `search_after` values, if they are those of a reranked hit."""


@dataclass(frozen=True)
class WindowRequest:
    """The request that fetches the window of `search`, and what is needed to undo its changes."""

    search: RerankableSearch
    window_size: int
    """The number of hits before `limit_window_size` applies."""
    query: UserQuery
    boosts: list[Boost]
    """The boost at index i is named `BOOST_NAME_PREFIX` + i."""
    body: Json
    params: dict[str, str]
    has_mapping: bool
    widened_source_filter: SourceFilter | None  # None if the request's own filter was sent

    @property
    def size_key(self) -> Hashable:
        """Equal for the searches of one index whose windows should have similar sizes."""
        return self.window_size, self.search.request.source_filter, self.query.source_paths

    def list_attempts(self, estimator: WindowSizeEstimator) -> list["WindowRequest"]:
        """Return the requests to send until a window is not truncated, the smallest first."""
        request, estimate = self.search.request, estimator.estimate_size(self.size_key)
        size = max(estimate or math.inf, request.offset + request.size)
        if self.search.cursor or size >= self.body["size"]:
            return [self]
        return [replace(self, body=self.body | {"size": size}), self]


def check_window_size(window: int) -> int:
    """Return `window`, or raise `InputError` if it is not an integer from 1 to `MAX_WINDOW`."""
    if type(window) is not int or not 1 <= window <= MAX_WINDOW:
        raise InputError(f"window must be an integer from 1 to {MAX_WINDOW}: got {window!r}")
    return window


def parse_search(
    content: bytes, params: Mapping[str, str], window_size: int
) -> RerankableSearch | Passthrough:
    """Parse the search body `content` and the URL `params`, for a window of `window_size` hits.

    A malformed body passes through too, so that the engine reports the error.
    """
    try:
        body = msgspec.json.decode(content.strip() or b"{}", type=Json)
        request = parse_request(body, params)
        if isinstance(request, ParsedRequest) and b'"knn"' in content:
            request = parse_request(set_default_k(body, request.size), params)
        if isinstance(request, Passthrough):
            return request
        return _classify_search(request, window_size)
    except InputError as error:
        return Passthrough("invalid", str(error))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # The engines also accept comments, and a string that was cut inside a surrogate pair.
        return Passthrough("not_json", f"the body is not a strict JSON object: {error}")


def _classify_search(request: ParsedRequest, window_size: int) -> RerankableSearch | Passthrough:
    clauses = list_scoring_clauses(request.query, request.body.get("rescore"))
    if isinstance(clauses, Passthrough):
        return clauses
    if not any(isinstance(clause, TextClause) for clause in clauses):
        return Passthrough("no_text", "the query does not score a text")
    # A wider window would mix rescored hits with hits that the application never sees.
    for rescorer in as_list(request.body.get("rescore")):
        window_size = min(
            window_size, parse_count(rescorer, "window_size", _DEFAULT_RESCORE_WINDOW)
        )
    if request.offset >= window_size:
        message = f"the page starts past the window: from={request.offset}, window={window_size}"
        return Passthrough("past_window", message)
    cursor = request.body.get("search_after")
    if cursor is not None and not (
        request.is_sorted
        and not request.offset
        and isinstance(cursor, list)
        and is_reranked_score(next(iter(cursor), None))
    ):
        return Passthrough("cursor", "the request continues a search_after cursor")
    return RerankableSearch(request, clauses, window_size, cursor)


def is_reranked_score(score: Any) -> bool:
    """Return whether `score` belongs to a reranked hit: unlike the engine's, it is not a float32.

    Passed to the engine, a cursor with that score would repeat some hits and skip others.
    """
    if type(score) is not float or not abs(score) < 1e38:
        return False
    rounded = np.float32(score)
    return score != float(rounded) and score != float(f"{score:.9g}")


def mark_reranked_score(score: float) -> float:
    """Return the nearest value above `score`, or `score`, for which `is_reranked_score` holds."""
    while abs(score) < 1e38 and not is_reranked_score(score):
        score = math.nextafter(score, math.inf) if score else 1e-30 / 3
    return score


def build_window_request(
    search: RerankableSearch, mapping: FieldMapping
) -> WindowRequest | Passthrough:
    """Return the request for the window of `search`, with the `_source` that reranking needs.

    Return a `Passthrough` if the query scores no text field, or has too many boosts.
    """
    request = search.request
    query = extract_user_query(search.clauses, mapping)
    if isinstance(query, Passthrough):
        return query
    boosts = list({repr(boost): boost for boost in query.boosts}.values())
    if len(boosts) > _MAX_BOOSTS:
        message = f"the query has {len(boosts)} boost clauses; the limit is {_MAX_BOOSTS}"
        return Passthrough("too_many_boosts", message)
    body = {
        key: value for key, value in request.body.items() if key not in ("from", "search_after")
    }
    window_size = min(search.window_size, mapping.max_result_window)
    if search.cursor:
        body["size"] = min(window_size + request.size, mapping.max_result_window)
    else:
        body["size"] = max(window_size, request.offset + request.size)
    if not request.has_metadata:
        del body["stored_fields"]
    if boosts:
        body["post_filter"] = _build_boost_post_filter(boosts, body.get("post_filter"))

    # Without the mapping, any field could be the source of a `copy_to`.
    paths = query.source_paths if mapping.index_names else ("*",)
    original = request.source_filter
    widened = SourceFilter(paths) if original is None else original.add_paths(paths)
    if widened != original:
        option = body.get("_source")
        is_vector_option = isinstance(option, dict) and "exclude_vectors" in option
        others = {"exclude_vectors": body["_source"]["exclude_vectors"]} if is_vector_option else {}
        body["_source"] = widened._asdict() | others
    return WindowRequest(
        search=search,
        window_size=window_size,
        query=query,
        boosts=boosts,
        body=body,
        params={name: value for name, value in request.params.items() if name != "filter_path"},
        has_mapping=bool(mapping.index_names),
        widened_source_filter=widened if widened != original else None,
    )


def _build_boost_post_filter(boosts: list[Boost], post_filter: Any) -> Json:
    """Return a `post_filter` under which `matched_queries` lists the boosts that a hit matches.

    Optional clauses of a filter change no hit and no score, so `query` itself needs no rewriting.
    """
    named = [
        {
            "bool": {
                "filter": _remove_inner_hits(boost.query),
                "_name": f"{BOOST_NAME_PREFIX}{index}",
            }
        }
        for index, boost in enumerate(boosts)
    ]
    return {"bool": {"filter": post_filter or {"match_all": {}}, "should": named}}


def _remove_inner_hits(query: Any) -> Any:
    """The engine refuses two definitions of the same inner hits."""
    if isinstance(query, list):
        return [_remove_inner_hits(item) for item in query]
    if isinstance(query, dict):
        is_join = "query" in query
        return {
            key: _remove_inner_hits(value)
            for key, value in query.items()
            if not (is_join and key == "inner_hits")
        }
    return query
