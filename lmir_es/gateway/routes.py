"""Classifies a request by its method and path: a search, another read, or a write."""

import functools
import re
from typing import NamedTuple
from urllib.parse import unquote

_INDEX = r"(?!_|%5[fF])[^/]+|_all"
_TARGET = rf"(?:/(?:{_INDEX}))?"
_NAME = "/[^/]+"
_NAMES = f"(?:{_NAME})*"
_SEARCH = re.compile(rf"(?:/({_INDEX}))?/(_search|_msearch)/?")
_NODE_ADDRESSES = re.compile(rf"/_nodes(?:{_NAME})?/http/?")
_DOT_SEGMENT = re.compile(r"/(?:\.|%2[eE]){1,2}(?:/|$)")

# Reads that take a body, by GET or POST.
_QUERY_PATHS = (
    rf"{_TARGET}/(?:_search|_msearch)(?:/template)?",
    rf"{_TARGET}/_(?:count|mget|mtermvectors|field_caps|analyze|search_shards|rank_eval)",
    rf"{_TARGET}/_(?:terms_enum|knn_search|validate/query|eql/search|async_search|pit)",
    rf"{_TARGET}/_search/point_in_time",
    rf"/(?:{_INDEX})/_(?:explain|termvectors|mvt){_NAMES}",
    rf"/_(?:search/scroll|render/template)(?:{_NAME})?",
    r"/_(?:query|sql|sql/translate|sql/close)",
)
_LOOKUP_PATHS = (
    _TARGET,
    rf"/(?:{_INDEX})/_(?:doc|source){_NAME}",
    rf"{_TARGET}/_(?:mappings?|settings|alias|aliases|stats|segments|recovery){_NAMES}",
    rf"/_(?:cat/(?:indices|aliases|count|health|shards|segments)|cluster/health){_NAMES}",
    rf"/_(?:resolve/index|data_stream|template|index_template|component_template){_NAMES}",
    rf"/_async_search{_NAMES}",
    r"/_(?:search/point_in_time/_all|xpack|license)",
    _NODE_ADDRESSES.pattern,
)
# These close a scroll, a point in time or an async search.
_CLOSE_PATHS = (
    rf"/_search/(?:scroll|point_in_time)(?:{_NAME})?",
    "/_pit",
    f"/_async_search{_NAME}",
)
_READ_PATTERNS = {
    method: re.compile(f"(?:{'|'.join(patterns)})/?")
    for method, patterns in {
        "GET": _QUERY_PATHS + _LOOKUP_PATHS,
        "HEAD": _LOOKUP_PATHS,
        "POST": _QUERY_PATHS,
        "DELETE": _CLOSE_PATHS,
        "OPTIONS": (".*",),
    }.items()
}


class Route(NamedTuple):
    """The classification of a request."""

    endpoint: str
    """`search`, `msearch`, `nodes`, `read` or `write`."""
    index_name: str | None = None
    """The index expression in the path of a search."""


@functools.lru_cache(1024)
def classify_request(method: str, raw_path: str) -> Route:
    """Return the route of `method` and `raw_path`. Anything but a known read is a write."""
    if _DOT_SEGMENT.search(raw_path):  # a proxy could resolve it to another endpoint
        return Route("write")
    if method in ("GET", "POST") and (match := _SEARCH.fullmatch(raw_path)):
        return Route(match[2][1:], match[1] and unquote(match[1]))
    if method == "GET" and _NODE_ADDRESSES.fullmatch(raw_path):
        return Route("nodes")
    is_read = method in _READ_PATTERNS and _READ_PATTERNS[method].fullmatch(raw_path)
    return Route("read" if is_read else "write")
