"""Connects to a cluster by URL, or through the application's own client."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from lmir_es.client.cluster import AsyncCluster, Cluster
from lmir_es.errors import InputError
from lmir_es.transport.client_transport import AsyncClientTransport, ClientTransport
from lmir_es.transport.credentials import (
    CREDENTIAL_OPTIONS,
    Address,
    UrlOptions,
    parse_address,
    resolve_addresses,
)
from lmir_es.transport.drivers import AsyncDriver, Driver

DEFAULT_TIMEOUT = 30.0


def _resolve_cluster(cluster: Any, timeout: float, options: UrlOptions) -> list[Address]:
    """Validate the arguments of `connect`, and return the addresses, or none for a client."""
    if not isinstance(timeout, int | float) or not 0 < timeout <= 86_400:
        raise InputError(f"timeout must be above 0 and at most 86400 seconds, not {timeout!r}")
    if unknown := options.keys() - UrlOptions.__optional_keys__:
        raise TypeError(f"connect() got an unexpected keyword argument {min(unknown)!r}")
    if cluster is None and not (cluster := os.environ.get("LMIR_ES_URL")):
        if any(map(options.get, CREDENTIAL_OPTIONS)):
            raise InputError("credentials were given, but no URL: pass --url or set LMIR_ES_URL")
        from lmir_es import local

        # The environment's credentials and options are never meant for the local server.
        return [parse_address(local.start(require_isolation=True))]
    if isinstance(cluster, str):
        cluster = cluster.split(",")
    if isinstance(cluster, Sequence) and all(isinstance(url, str) for url in cluster):
        return resolve_addresses(cluster, options)
    if options:
        raise InputError(
            f"{min(options)} applies only to a URL; configure it on the client instead"
        )
    return []


def connect(
    cluster: Any = None, *, timeout: float = DEFAULT_TIMEOUT, **options: Unpack[UrlOptions]
) -> Cluster:
    """Return a handle to a cluster. No request is sent yet.

    Args:
        cluster: A URL, several URLs, or an `Elasticsearch` or `OpenSearch` client. The default is
            LMIR_ES_URL, or else the local server, which is started if necessary.
        timeout: Seconds to wait for each response.
        **options: For URLs only. `user`, `password`, `api_key`, `client_cert` and `client_key`
            authenticate. `ca_cert`, `fingerprint` (the SHA-256 of the server's certificate or its
            CA's) and `verify_tls` set what is trusted. `allow_http` permits the environment's
            credentials over plain HTTP. `proxy` is an HTTP proxy's URL, and `compress` enables
            gzip. All but `verify_tls` and `compress` default to a variable such as LMIR_ES_API_KEY.

    Raises:
        InputError: A URL or an option is invalid.
        UnsupportedError: The cluster is Amazon OpenSearch Serverless.
        LocalServerError: The local server could not be started.
    """
    if addresses := _resolve_cluster(cluster, timeout, options):
        from lmir_es.transport.http_transport import HttpTransport

        return Cluster(Driver(HttpTransport(addresses), timeout))
    return Cluster(Driver(ClientTransport(cluster), timeout))


def connect_async(
    cluster: Any = None, *, timeout: float = DEFAULT_TIMEOUT, **options: Unpack[UrlOptions]
) -> AsyncCluster:
    """Connect for asyncio; see `connect`. A client is `AsyncElasticsearch` or `AsyncOpenSearch`."""
    if addresses := _resolve_cluster(cluster, timeout, options):
        from lmir_es.transport.async_http_transport import AsyncHttpTransport

        return AsyncCluster(AsyncDriver(AsyncHttpTransport(addresses), timeout))
    return AsyncCluster(AsyncDriver(AsyncClientTransport(cluster), timeout))
