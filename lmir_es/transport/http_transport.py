"""Sends blocking requests to a cluster's URLs with urllib3."""

import functools
import os
from collections.abc import Sequence
from http.client import HTTPException
from typing import Any

import urllib3

from lmir_es.errors import ClusterError
from lmir_es.transport.credentials import Address, create_proxy_headers, remove_credentials
from lmir_es.transport.nodes import (
    CONNECT_TIMEOUT,
    MAX_CONNECTIONS_PER_NODE,
    ClusterNode,
    NodeSelector,
)
from lmir_es.transport.plan import Request, Response


class HttpTransport:
    """A `Transport` with one connection pool per node and process."""

    def __init__(self, addresses: Sequence[Address]) -> None:
        self._selector = NodeSelector(addresses)
        # Keyed by pid: a forked child that shared its parent's sockets could read its responses.
        self._get_pools = functools.cache(
            lambda pid: dict[ClusterNode, urllib3.HTTPConnectionPool]()
        )

    def send(self, request: Request, timeout: float) -> Response | ClusterError:
        """Send `request` once to the current node, and return its response or the error."""
        node = self._selector.current_node
        target, headers, body = node.encode_request(request)
        is_forwarded = node.proxy_url and node.address.scheme == "http"  # HTTPS is tunneled
        connect_timeout = min(timeout, CONNECT_TIMEOUT)
        try:
            if node.is_pin_pending:
                node.pin_certificate(connect_timeout)
            response = self._get_pool(node).urlopen(
                request.method,
                (node.address.url if is_forwarded else node.address.path_prefix) + target,
                body,
                headers,
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=urllib3.Timeout(connect=connect_timeout, read=timeout),
            )
        except (urllib3.exceptions.HTTPError, HTTPException, OSError, UnicodeError) as error:
            return self._selector.handle_error(node, error)
        return self._selector.handle_response(
            node, response.status, response.data, request.response_type
        )

    def _get_pool(self, node: ClusterNode) -> urllib3.HTTPConnectionPool:
        pools = self._get_pools(os.getpid())
        return pools.get(node) or pools.setdefault(node, _create_pool(node))

    def close(self) -> None:
        """Close this process's connections. A later request opens new ones."""
        pools = list(self._get_pools(os.getpid()).values())
        self._get_pools.cache_clear()
        for pool in pools:
            pool.close()


def _create_pool(node: ClusterNode) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"maxsize": MAX_CONNECTIONS_PER_NODE, "block": True}
    if node.ssl_context:
        options["ssl_context"] = node.ssl_context
        if not node.ssl_context.check_hostname:
            options["assert_hostname"] = False  # or urllib3 would check it itself
    if node.proxy_url:
        manager: urllib3.PoolManager = urllib3.ProxyManager(
            remove_credentials(node.proxy_url),
            proxy_headers=create_proxy_headers(node.proxy_url),
            proxy_ssl_context=node.ssl_context,
            **options,
        )
    else:
        manager = urllib3.PoolManager(**options)
    return manager.connection_from_url(node.address.url)
