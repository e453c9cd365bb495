"""Connections to the cluster's nodes. A request is sent once, with its caller's headers alone."""

import asyncio
import time
from collections.abc import AsyncIterable, Sequence
from http.client import HTTPException
from typing import TypeAlias

import aiohttp
from yarl import URL

from lmir_es.gateway.exchange import GatewayError, Outcome
from lmir_es.gateway.settings import Settings
from lmir_es.transport.credentials import UrlOptions, resolve_addresses
from lmir_es.transport.nodes import CONNECT_TIMEOUT, ClusterNode

Headers: TypeAlias = list[tuple[str, str]]

_FAILURE_COOLDOWN = 5.0
_MAX_HEADER_BYTES = 1 << 16
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_AUTOMATIC_HEADERS = ("accept", "accept-encoding", "user-agent", "content-type")


def create_nodes(settings: Settings) -> list[ClusterNode]:
    """Return the nodes in `settings`; raise `InputError` for a bad URL or certificate."""
    options: UrlOptions = settings.connection  # type: ignore[assignment]
    return list(map(ClusterNode, resolve_addresses(settings.urls, options, anonymous=True)))


class _RequestLostError(Exception):
    """Hides a lost connection from aiohttp, which would send a PUT or a DELETE again."""


async def _send_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await handler(request)
    except _CONNECT_ERRORS:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _RequestLostError from error


class Upstream:
    """Selects nodes round-robin, and tries one that was recently unreachable last."""

    def __init__(self, settings: Settings) -> None:
        self.nodes = create_nodes(settings)
        self._failed_at = dict.fromkeys(self.nodes, -_FAILURE_COOLDOWN)
        self.is_elasticsearch: bool | None = None
        """None until a response has identified the engine."""
        self._request_count = 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            auto_decompress=False,
            skip_auto_headers=_AUTOMATIC_HEADERS,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            read_bufsize=1 << 18,
            middlewares=(_send_once,),
        )

    @property
    def is_safe_for_credentials(self) -> bool:
        """Whether callers' credentials may be sent to every node."""
        return all(node.address.is_safe_for_credentials for node in self.nodes)

    async def send_request(
        self,
        method: str,
        raw_path: str,
        query_string: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes] | None,
    ) -> aiohttp.ClientResponse:
        """Return the response once its headers arrive; raise `GatewayError` on a network error."""
        for node in self._order_nodes():
            try:
                if node.is_pin_pending:
                    await asyncio.to_thread(node.pin_certificate)
            except (OSError, HTTPException) as error:
                self._failed_at[node], failure = time.monotonic(), _describe_failure(node, error)
                continue
            address = node.address
            url = URL.build(
                scheme=address.scheme,
                host=f"[{address.host}]" if ":" in address.host else address.host,
                port=address.port,
                path=address.path_prefix + raw_path,
                query_string=query_string,
                encoded=True,
            )
            try:
                response = await self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=body or None,
                    allow_redirects=False,
                    ssl=node.ssl_context or True,
                    proxy=node.proxy_url,
                )
            except _CONNECT_ERRORS as error:
                self._failed_at[node], failure = time.monotonic(), _describe_failure(node, error)
                continue  # nothing was sent, so another node can take the request
            except (aiohttp.ClientError, _RequestLostError) as error:
                message = _describe_failure(node, error)
                raise GatewayError(502, Outcome("error", "connection_lost"), message) from None
            has_product_header = "x-elastic-product" in response.headers
            if has_product_header or response.status < 300:  # an error can come from a proxy
                self.is_elasticsearch = has_product_header
            return response
        raise GatewayError(503, Outcome("error", "unreachable"), failure)

    def _order_nodes(self) -> Sequence[ClusterNode]:
        if len(self.nodes) == 1:
            return self.nodes
        self._request_count += 1
        first, now = self._request_count % len(self.nodes), time.monotonic()
        nodes = self.nodes[first:] + self.nodes[:first]
        return sorted(nodes, key=lambda node: now - self._failed_at[node] < _FAILURE_COOLDOWN)

    async def close(self) -> None:
        """Close the connections."""
        await self._session.close()


def _describe_failure(node: ClusterNode, error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # its text contains the URL and headers
        return f"{node.address.url} did not answer with valid HTTP (status {error.status})"
    return str(node.convert_error(error))
