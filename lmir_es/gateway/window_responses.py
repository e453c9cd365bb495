"""Sends the gateway's rewritten searches, and buffers their responses within bounded memory."""

import time
import zlib
from typing import NamedTuple, Self
from urllib.parse import urlencode

import aiohttp

from lmir_es.dsl.request import Passthrough
from lmir_es.gateway.forwarding import Forwarder, create_truncation_error
from lmir_es.reranking.response import WINDOW_REFUSED

MAX_RESPONSE_BYTES = 8 << 20
_MAX_BUFFERED_BYTES = 128 << 20
# The window request can cause these where the caller's own request would not.
WINDOW_ERROR_STATUSES = (400, 413, 500)
RESPONSE_TOO_LARGE = Passthrough(
    "response_too_large", f"the window's response has over {MAX_RESPONSE_BYTES} bytes"
)


class BufferedResponse(NamedTuple):
    """A response and its whole, decompressed body."""

    response: aiohttp.ClientResponse
    content: bytes


class MemoryBudget:
    """Counts the bytes of responses that one worker has buffered."""

    def __init__(self) -> None:
        self.used_bytes = 0


class WindowFetcher:
    """Fetches one exchange's windows, which count against the budget until its block exits."""

    def __init__(self, forwarder: Forwarder, budget: MemoryBudget, *, accepts_gzip: bool) -> None:
        self._forwarder, self._budget, self._accepts_gzip = forwarder, budget, accepts_gzip
        self._reserved_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.used_bytes -= self._reserved_bytes

    async def fetch_response(
        self, params: dict[str, str], content: bytes
    ) -> BufferedResponse | Passthrough:
        """Send `content` with `params`; return the response, or the reason to send the original."""
        headers = self._forwarder.list_caller_headers()
        if not self._forwarder.exchange.body:  # the search was given in the URL
            accept = dict(headers).get("accept", "")
            content_type = accept if "vnd.elasticsearch" in accept else "application/json"
            headers = [header for header in headers if header[0] != "content-type"]
            headers.append(("content-type", content_type))
        if self._accepts_gzip:
            headers.append(("accept-encoding", "gzip"))
        query_string = urlencode({name: params[name] for name in params if name != "pretty"})
        async with await self._forwarder.send_request(query_string, headers, content) as response:
            if response.status in WINDOW_ERROR_STATUSES:
                return WINDOW_REFUSED
            return await self._buffer_response(response)

    async def _buffer_response(
        self, response: aiohttp.ClientResponse
    ) -> BufferedResponse | Passthrough:
        chunks: list[bytes] = []
        size, started_at = 0, time.perf_counter()
        is_compressed = response.headers.get("content-encoding") == "gzip"
        decompressor = zlib.decompressobj(16 + zlib.MAX_WBITS) if is_compressed else None
        try:
            while max(size, response.content_length or 0) <= MAX_RESPONSE_BYTES:
                if self._budget.used_bytes > _MAX_BUFFERED_BYTES:
                    return Passthrough("response_too_large", "too many windows are in memory")
                if not (chunk := await response.content.readany()):
                    return BufferedResponse(response, b"".join(chunks))
                if decompressor:
                    chunk = decompressor.decompress(chunk, MAX_RESPONSE_BYTES + 1 - size)
                chunks.append(chunk)
                size += len(chunk)
                self._reserved_bytes += len(chunk)
                self._budget.used_bytes += len(chunk)
        except aiohttp.ClientError:
            raise create_truncation_error() from None
        finally:
            self._forwarder.exchange.upstream_seconds += time.perf_counter() - started_at
        return RESPONSE_TOO_LARGE
