"""Sends asynchronous requests to a cluster's URLs with aiohttp."""

import asyncio
from collections.abc import Sequence
from http.client import HTTPException

from lmir_es.errors import ClusterError, UnsupportedError
from lmir_es.transport.credentials import Address
from lmir_es.transport.nodes import CONNECT_TIMEOUT, MAX_CONNECTIONS_PER_NODE, NodeSelector
from lmir_es.transport.plan import Request, Response

try:
    import aiohttp
    from yarl import URL
except ImportError:
    raise UnsupportedError("connect_async needs aiohttp: install lmir-es[async]") from None


class AsyncHttpTransport:
    """An asynchronous `Transport` with one session per event loop."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self._selector = NodeSelector(addresses)
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    def _get_session(self) -> aiohttp.ClientSession:
        """A session is bound to one loop, and a program can call `asyncio.run` many times."""
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            for closed_loop in [other for other in list(self._sessions) if other.is_closed()]:
                self._sessions.pop(closed_loop, None)
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS_PER_NODE),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("accept-encoding",),
            )
        return self._sessions[loop]

    async def send(self, request: Request, timeout: float) -> Response | ClusterError:
        """Send `request` to the current node, and return its response or the error."""
        node = self._selector.current_node
        target, headers, body = node.encode_request(request)
        try:
            if node.is_pin_pending:
                await asyncio.to_thread(node.pin_certificate, min(timeout, CONNECT_TIMEOUT))
            async with self._get_session().request(
                request.method,
                URL(f"{URL(node.address.url)}{target}", encoded=True),
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=node.proxy_url,
                ssl=node.ssl_context or True,
                timeout=aiohttp.ClientTimeout(timeout, sock_connect=CONNECT_TIMEOUT),
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, HTTPException, OSError, ValueError) as error:
            return self._selector.handle_error(node, error)
        return self._selector.handle_response(node, response.status, content, request.response_type)

    async def close(self) -> None:
        """Close the running loop's session. A later request opens a new one."""
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()
