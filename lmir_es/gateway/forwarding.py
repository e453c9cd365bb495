"""Forwards a caller's request, and streams the cluster's response back."""

import asyncio
import time
from collections.abc import AsyncIterable

import aiohttp
import msgspec

from lmir_es.gateway.exchange import UPSTREAM_ERROR, Exchange, GatewayError, Outcome, RawHeaders
from lmir_es.gateway.upstream import Headers, Upstream
from lmir_es.json_values import Json

RERANK_HEADER = "x-lmir-es-rerank"
_OUTCOME_HEADER = b"x-lmir-es"
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
)
_RAW_HOP_BY_HOP = frozenset(name.encode() for name in _HOP_BY_HOP)
_NOT_FORWARDED = _HOP_BY_HOP | {"expect", "host", "proxy-connection", RERANK_HEADER}
_BODY_HEADERS = ("content-length", "content-encoding", "content-md5", "accept-encoding")
_VENDOR_PREFIX = "application/vnd.elasticsearch+"
_PROBE_TIMEOUT = 2.0


class Forwarder:
    """Forwards the request of one exchange, and relays the response."""

    def __init__(
        self, upstream: Upstream, exchange: Exchange, *, handles_cors: bool, reports_outcome: bool
    ) -> None:
        self.upstream, self.exchange, self._reports_outcome = upstream, exchange, reports_outcome
        skipped = _NOT_FORWARDED - {"host"} if exchange.is_signed else _NOT_FORWARDED
        self.headers: Headers = [
            (name, value)
            for name, value in exchange.header_items
            if name not in skipped and not (handles_cors and name == "origin")
        ]
        if not upstream.is_safe_for_credentials and any(
            "auth" in name for name in exchange.headers
        ):
            raise GatewayError(
                400,
                Outcome("refused", "unencrypted"),
                "the credentials were not forwarded, because the connection is unencrypted; "
                "give lmir-es serve an https URL, or --allow-http",
            )

    def list_caller_headers(self) -> Headers:
        """Return the headers for a request with another body, whose response is decoded."""
        return [header for header in self.headers if header[0] not in _BODY_HEADERS]

    def list_json_headers(self) -> Headers:
        """Return the headers for a request that the gateway makes for this caller."""
        return [h for h in self.list_caller_headers() if h[0] not in ("accept", "content-type")]

    async def adapt_media_types(self) -> None:
        """Let Elasticsearch's clients reach OpenSearch, which refuses their media types."""
        exchange = self.exchange
        types = exchange.headers.get("accept", "") + exchange.headers.get("content-type", "")
        if _VENDOR_PREFIX not in types or exchange.is_signed:
            return
        if self.upstream.is_elasticsearch is None:
            try:
                async with asyncio.timeout(_PROBE_TIMEOUT):
                    headers = self.list_json_headers()
                    response = await self.upstream.send_request("HEAD", "/", "", headers, None)
                    response.release()
            except (TimeoutError, GatewayError):
                pass
        if not self.upstream.is_elasticsearch:  # both engines accept the plain types
            self.headers = [
                (name, value.replace(_VENDOR_PREFIX, "application/").partition(";")[0])
                if name in ("accept", "content-type") and _VENDOR_PREFIX in value
                else (name, value)
                for name, value in self.headers
            ]

    async def send_request(
        self, query_string: str, headers: Headers, body: bytes | AsyncIterable[bytes]
    ) -> aiohttp.ClientResponse:
        """Send the exchange's method and path with these arguments, and record the time taken."""
        exchange, started_at = self.exchange, time.perf_counter()
        try:
            return await self.upstream.send_request(
                exchange.method, exchange.raw_path, query_string, headers, body
            )
        finally:
            exchange.upstream_seconds += time.perf_counter() - started_at

    async def forward_request(self, outcome: Outcome, metadata: Json | None = None) -> None:
        """Send the request unchanged. `metadata` becomes the `lmir_es` key of a JSON response."""
        exchange, headers = self.exchange, self.headers
        exchange.outcomes = exchange.outcomes or [outcome]
        await exchange.buffer_body(0)
        if metadata:
            headers = [header for header in headers if header[0] != "accept-encoding"]
        body = bytes(exchange.body) if exchange.is_body_complete else exchange
        async with await self.send_request(exchange.query_string, headers, body) as response:
            # The original reason can depend on a mapping that a refused caller may not read.
            if response.status >= 400 and outcome.name != "forwarded":
                exchange.outcomes = [UPSTREAM_ERROR]
            await self.relay_response(response, metadata)

    async def relay_response(
        self, response: aiohttp.ClientResponse, metadata: Json | None = None
    ) -> None:
        """Stream `response` to the caller, with `metadata` as its `lmir_es` key if given."""
        exchange, started_at = self.exchange, time.perf_counter()
        headers = self.list_response_headers(response)
        try:
            chunk = await response.content.readany()
            if metadata and response.status == 200 and chunk.startswith((b'{"', b"{\n")):
                # The key is spliced in, so the response is still neither decoded nor buffered.
                key = b'"lmir_es":%b,' % msgspec.json.encode(metadata)
                chunk = b"{" + key + chunk[1:]
                headers = [
                    (name, b"%d" % (int(value) + len(key)) if name == b"content-length" else value)
                    for name, value in headers
                ]
            await exchange.start_response(response.status, headers)
            while not response.content.at_eof():
                await exchange.write_body(chunk, is_last=False)
                chunk = await response.content.readany()
        except aiohttp.ClientError:
            raise create_truncation_error() from None
        finally:
            exchange.upstream_seconds += time.perf_counter() - started_at
        await exchange.write_body(chunk, is_last=True)

    async def send_response(self, response: aiohttp.ClientResponse, content: bytes) -> None:
        """Respond with the status and headers of `response`, and the body `content`."""
        headers = self.list_response_headers(response)
        kept = (h for h in headers if h[0] not in (b"content-length", b"content-encoding"))
        await self.exchange.send_response(response.status, content, kept)

    def list_response_headers(self, response: aiohttp.ClientResponse) -> RawHeaders:
        """Return the end-to-end headers of `response`, and the outcome header."""
        headers = [(name.lower(), value) for name, value in response.raw_headers]
        headers = [header for header in headers if header[0] not in _RAW_HOP_BY_HOP]
        if self._reports_outcome:
            [outcome] = self.exchange.outcomes
            headers.append((_OUTCOME_HEADER, "; reason=".join(filter(None, outcome)).encode()))
        return headers

    async def forward_node_addresses(self) -> None:
        """Rewrite each node's `publish_address`, so that sniffing does not bypass the gateway."""
        exchange = self.exchange
        host = exchange.headers.get("host")
        if not host or exchange.is_signed:
            await self.forward_request(Outcome("forwarded"))
            return
        if ":" not in host.rpartition("]")[2]:
            host += ":443" if exchange.scheme == "https" else ":80"
        exchange.outcomes = [Outcome("forwarded")]
        await exchange.buffer_body(0)
        async with await self.send_request(
            exchange.query_string, self.list_caller_headers(), b""
        ) as response:
            if response.status != 200 or "json" not in response.content_type:
                await self.relay_response(response)
                return
            try:
                body = msgspec.json.decode(await response.read())
            except aiohttp.ClientError:
                raise create_truncation_error() from None
        for node in body.get("nodes", {}).values():
            if "publish_address" in node.get("http", {}):
                node["http"]["publish_address"] = host
        await self.send_response(response, msgspec.json.encode(body))


def create_truncation_error() -> GatewayError:
    """Return the error for an upstream response that ended early."""
    message = "the cluster closed the connection before the end of its response"
    return GatewayError(502, Outcome("error", "connection_lost"), message)
