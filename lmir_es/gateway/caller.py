"""The gateway's own requests, for mappings and statistics, sent with the caller's credentials."""

import asyncio
import functools
from typing import NamedTuple
from urllib.parse import urlencode

import aiohttp

from lmir_es.collection.cache import IndexCache
from lmir_es.collection.mapping_cache import CachedMapping
from lmir_es.errors import ClusterError
from lmir_es.gateway.exchange import GatewayError
from lmir_es.gateway.settings import Settings
from lmir_es.gateway.upstream import Headers, Upstream
from lmir_es.reranking.window_size import WindowSizeEstimator
from lmir_es.transport.drivers import AsyncDriver
from lmir_es.transport.failures import TRANSIENT_STATUSES
from lmir_es.transport.plan import Request, Response

_MAX_SHARED_INDICES = 1024
_MAX_INDICES_PER_CALLER = 16
# Any other header could identify the caller.
_NON_IDENTITY_HEADERS = frozenset(
    {
        "user-agent",
        "x-opaque-id",
        "x-request-id",
        "traceparent",
        "tracestate",
        "x-elastic-client-meta",
    }
)


class _CallerTransport:
    """Its failures are not `UnavailableError`, so no plan retries against a busy cluster."""

    def __init__(self, upstream: Upstream, headers: Headers) -> None:
        self._upstream, self._headers = upstream, headers

    async def send(self, request: Request, timeout: float) -> Response | ClusterError:
        headers = [
            *self._headers,
            ("accept", "application/json"),
            ("content-type", request.content_type),
        ]
        query_string = urlencode(request.params)
        try:
            async with asyncio.timeout(timeout):
                pending_response = self._upstream.send_request(
                    request.method, request.path, query_string, headers, request.body
                )
                async with await pending_response as response:
                    content = await response.read()
        except (GatewayError, aiohttp.ClientError, TimeoutError):
            return ClusterError("the cluster did not answer")
        if response.status in TRANSIENT_STATUSES:
            return ClusterError(f"the cluster is busy (HTTP {response.status})")
        return self._upstream.nodes[0].decode_response(
            response.status, content, request.response_type
        )

    async def close(self) -> None:
        pass


class IndexView:
    """The mapping and the window sizes of one index name, for one caller or for all."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.mapping = CachedMapping(name)
        self.mapping_lock = asyncio.Lock()
        self.window_sizes = WindowSizeEstimator()


class CallerIndex(NamedTuple):
    """What is cached of one index name for one caller."""

    view: IndexView
    cache: IndexCache


class CallerResources:
    """Provides drivers and caches. Statistics and term vectors are cached per caller."""

    def __init__(self, upstream: Upstream, settings: Settings) -> None:
        self._upstream = upstream
        self._driver = AsyncDriver(_CallerTransport(upstream, []), settings.timeout)
        # Callers share a view where they can, so that a new caller adds no request.
        self.get_shared_view = functools.lru_cache(_MAX_SHARED_INDICES)(IndexView)
        self._get_caches = functools.lru_cache(settings.max_callers)(
            lambda identity: functools.lru_cache(_MAX_INDICES_PER_CALLER)(
                lambda name: CallerIndex(IndexView(name), IndexCache(name, budget=settings.budget))
            )
        )

    def create_driver(self, headers: Headers) -> AsyncDriver:
        """Return a driver whose requests carry the caller's `headers`."""
        return self._driver.copy_with_transport(_CallerTransport(self._upstream, headers))

    def get_caller_index(self, headers: Headers, index_name: str) -> CallerIndex:
        """Return the caches of `index_name` for the caller that `headers` identify."""
        identity = tuple(header for header in headers if header[0] not in _NON_IDENTITY_HEADERS)
        return self._get_caches(identity)(index_name)
