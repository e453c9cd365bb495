"""Reads the searches in a `_search` or `_msearch` request."""

import zlib
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec

from lmir_es.dsl.request import Passthrough, format_params
from lmir_es.gateway.exchange import Exchange
from lmir_es.gateway.forwarding import RERANK_HEADER
from lmir_es.gateway.routes import Route
from lmir_es.json_values import Json

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MAX_SEARCHES = 100
_NON_JSON_FORMATS = ("yaml", "cbor", "smile")


class CallerSearch(NamedTuple):
    """One search as the caller sent it."""

    index_name: str
    body: bytes
    params: dict[str, str]
    header_line: bytes = b""
    """Empty unless the search is an item of an `_msearch`."""


class SearchBatch(NamedTuple):
    """The searches in one request."""

    searches: list[CallerSearch]
    params: dict[str, str]
    """The URL parameters, without a body given as `source`."""


async def read_searches(
    exchange: Exchange, route: Route, max_body: int
) -> SearchBatch | Passthrough:
    """Return the searches in the request of `exchange`, or the reason to forward it unchanged."""
    headers = exchange.headers
    if headers.get(RERANK_HEADER, "").lower() in ("false", "off", "no", "0"):
        return Passthrough("header", "the request turned reranking off")
    if exchange.is_signed:
        return Passthrough("signed", "a signed request cannot be rewritten")
    params = _parse_query_string(exchange.query_string)
    if params is None:
        return Passthrough("invalid", "the query string is not UTF-8")
    await exchange.buffer_body(max_body)
    if len(exchange.body) > max_body:
        return Passthrough("body_too_large", f"the body has over {max_body} bytes")
    content = _decompress(bytes(exchange.body), headers.get("content-encoding"), max_body)
    if isinstance(content, Passthrough):
        return content
    content_type = headers.get("content-type")
    if not content and params.keys() >= {"source", "source_content_type"}:
        content, content_type = params.pop("source").encode(), params.pop("source_content_type")
    response_format = params.get("format") or headers.get("accept", "")
    if (content and "json" not in (content_type or "")) or any(
        name in response_format for name in _NON_JSON_FORMATS
    ):
        return Passthrough("not_json", "the request or its response is not JSON")
    index = route.index_name or params.get("index") or "*"
    if route.endpoint == "search":
        return SearchBatch([CallerSearch(_normalize_index(index), content, params)], params)
    searches = _split_msearch(content, index)
    return searches if isinstance(searches, Passthrough) else SearchBatch(searches, params)


def _normalize_index(expression: str) -> str:
    return "*" if expression == "_all" else expression


def _parse_query_string(query_string: str) -> dict[str, str] | None:
    try:  # the engines also accept `;` as a separator
        pairs = parse_qsl(query_string.replace(";", "&"), keep_blank_values=True, errors="strict")
        query_string.encode()
    except UnicodeError:
        return None
    return dict(pairs)


def _decompress(content: bytes, encoding: str | None, max_body: int) -> bytes | Passthrough:
    if not content or encoding in (None, "identity"):
        return content
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        content = decompressor.decompress(content, max_body + 1)
    except zlib.error:
        return Passthrough("invalid", "the body is neither gzip nor deflate")
    if len(content) > max_body:
        return Passthrough("body_too_large", f"the body has over {max_body} bytes")
    if not decompressor.eof or decompressor.unused_data:
        return Passthrough("invalid", "the body is not one complete gzip stream")
    return content


def _split_msearch(content: bytes, default_index: str) -> list[CallerSearch] | Passthrough:
    lines = content.rstrip().split(b"\n")
    # The engines disagree on whether a blank first line is a header.
    if not content.endswith(b"\n") or not lines[0] or len(lines) % 2:
        return Passthrough("invalid", "the body is not pairs of lines")
    if len(lines) > 2 * _MAX_SEARCHES:
        return Passthrough("body_too_large", f"the body has over {_MAX_SEARCHES} searches")
    searches = []
    for header_line, body in zip(lines[::2], lines[1::2], strict=True):
        try:
            header = format_params(msgspec.json.decode(header_line.strip() or b"{}", type=Json))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return Passthrough("not_json", "a header line is not a JSON object")
        index = header.get("index") or header.get("indices") or default_index
        searches.append(CallerSearch(_normalize_index(index), body, {}, header_line))
    return searches
