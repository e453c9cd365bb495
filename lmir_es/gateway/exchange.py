"""One caller's request and its response, over ASGI."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple, TypeAlias

import msgspec
from starlette.types import Receive, Scope, Send

from lmir_es.errors import LmirError
from lmir_es.json_values import Json

RawHeaders: TypeAlias = list[tuple[bytes, bytes]]

JSON_CONTENT_TYPE = (b"content-type", b"application/json; charset=UTF-8")
_PRODUCT_HEADER = b"x-elastic-product"


class Outcome(NamedTuple):
    """The labels of a request in the metrics and the log."""

    name: str
    reason: str = ""


UPSTREAM_ERROR = Outcome("passthrough", "upstream_error")


class GatewayError(LmirError):
    """An error response that the gateway generates, with its HTTP `status` and its `outcome`."""

    def __init__(self, status: int, outcome: Outcome, message: str) -> None:
        super().__init__(message)
        self.status, self.outcome = status, outcome


class Exchange:
    """One HTTP request and its response, with their timings and outcomes."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.raw_path: str = scope["raw_path"].decode(errors="surrogateescape")
        self.query_string: str = scope["query_string"].decode(errors="surrogateescape")
        self.header_items = [
            (name.decode("latin-1"), value.decode(errors="surrogateescape"))
            for name, value in scope["headers"]
        ]
        self.headers = dict(self.header_items)
        self.scheme: str = scope["scheme"]
        self.started_at = time.perf_counter()
        self.upstream_seconds = 0.0
        self.outcomes: list[Outcome] = []
        self.log_fields: Json = {}
        self.status: int | None = None
        self.is_disconnected = False
        self.body = bytearray()
        """What `buffer_body` has read."""
        self.is_body_complete = False
        self._receive, self._send = receive, send
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def is_elasticsearch_client(self) -> bool:
        """Whether the request comes from an official Elasticsearch client."""
        headers = self.headers
        return "x-elastic-client-meta" in headers or "vnd.elasticsearch" in headers.get(
            "accept", ""
        )

    @property
    def is_signed(self) -> bool:
        """Whether the request has a signature, which covers its host, path and body."""
        return (
            self.headers.get("authorization", "").startswith(("AWS4-", "Signature "))
            or "signature" in self.headers
            or "X-Amz-Signature=" in self.query_string
        )

    async def buffer_body(self, limit: int) -> None:
        """Read the body until it ends, or has more than `limit` bytes."""
        while not self.is_body_complete and len(self.body) <= limit:
            self.body += await self._read_chunk()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Yield the whole body, from its buffered start."""
        yield bytes(self.body)
        while not self.is_body_complete:
            yield await self._read_chunk()

    async def _read_chunk(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._cancel_work()
            raise asyncio.CancelledError
        if not message.get("more_body"):
            self.is_body_complete = True
            self._watcher = asyncio.create_task(self._watch_for_disconnect())
        chunk: bytes = message.get("body", b"")
        return chunk

    async def _watch_for_disconnect(self) -> None:
        await self._receive()
        self._cancel_work()

    def _cancel_work(self) -> None:
        self.is_disconnected = True
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()

    def close(self) -> None:
        """Stop watching for the caller's disconnection."""
        self._task = None
        if self._watcher:
            self._watcher.cancel()

    async def start_response(self, status: int, headers: RawHeaders) -> None:
        """Send `status` and `headers`."""
        # Elasticsearch's clients refuse a response without it, which OpenSearch does not send.
        if self.is_elasticsearch_client and all(name != _PRODUCT_HEADER for name, _ in headers):
            headers = [*headers, (_PRODUCT_HEADER, b"Elasticsearch")]
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write_body(self, chunk: bytes, *, is_last: bool) -> None:
        """Send `chunk` of the response body, and end the response if `is_last`."""
        if is_last:
            self.close()
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    async def send_response(
        self,
        status: int,
        content: bytes,
        headers: Iterable[tuple[bytes, bytes]] = (JSON_CONTENT_TYPE,),
    ) -> None:
        """Send a whole response with the body `content`."""
        await self.start_response(status, [*headers, (b"content-length", b"%d" % len(content))])
        await self.write_body(content, is_last=True)

    async def send_error(self, error: GatewayError) -> None:
        """Send `error` in the engines' error format, which their clients parse."""
        cause = {"type": f"lmir_es_{error.outcome.reason}_exception", "reason": str(error)}
        body = {"error": {"root_cause": [cause], **cause}, "status": error.status}
        headers = [JSON_CONTENT_TYPE] + [(b"retry-after", b"1")] * (error.status == 429)
        await self.send_response(error.status, msgspec.json.encode(body), headers)
