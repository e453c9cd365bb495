"""The `serve` command."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from lmir_es.cli import options
from lmir_es.cli.connection import ConnectionOptions
from lmir_es.errors import InputError, UnsupportedError
from lmir_es.limits import DEFAULT_WINDOW, MAX_WINDOW

_CREDENTIAL_OPTIONS = ("user", "password", "api_key", "client_cert", "client_key")


def serve_command(
    connection: ConnectionOptions,
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on.")] = 9280,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    allow_writes: Annotated[
        bool, Option("--allow-writes", help="Forward every request, and not only reads.")
    ] = False,
    model: options.ModelSpec = "auto",
    window: Annotated[
        int, Option(min=1, max=MAX_WINDOW, help="How many of the engine's top hits to rerank.")
    ] = DEFAULT_WINDOW,
    deadline_ms: Annotated[
        int, Option(min=1, help="Reranking timeout; past it, the engine's order is returned.")
    ] = 1000,
    embeddings: Annotated[
        str | None,
        Option(metavar="MODEL", help="A Model2Vec model: a directory, or a name on the model hub."),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="TOML rules by index pattern. SIGHUP reloads it.")
    ] = None,
    workers: Annotated[int, Option(min=1, help="Worker processes; each uses one core.")] = 1,
    max_requests: Annotated[
        int, Option(min=1, help="Concurrent requests per worker. Others get HTTP 429.")
    ] = 128,
    max_body: Annotated[
        int, Option(min=1, metavar="BYTES", help="A larger search body is not reranked.")
    ] = 1 << 20,
    max_callers: Annotated[
        int, Option(min=1, help="Credentials whose statistics a worker caches, for other models.")
    ] = 32,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, Option(metavar="FILE", help="The private key, if in a separate file.")
    ] = None,
    log_queries: Annotated[
        bool, Option("--log-queries", help="Log search bodies, which contain users' text.")
    ] = False,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="An origin that CORS allows; repeatable.")
    ] = None,
    budget: Annotated[
        int | None, Option(min=1, help="Documents to read for exact statistics, for other models.")
    ] = None,
) -> None:
    """Run a gateway in front of a cluster: it reranks searches and forwards other requests.

    Example: lmir-es serve --url http://127.0.0.1:9200 --port 9280
    """
    if not all(map(find_spec, ("aiohttp", "prometheus_client", "starlette", "uvicorn"))):
        raise UnsupportedError("serve needs more packages: install lmir-es[serve]")
    from lmir_es.gateway.config import Rule
    from lmir_es.gateway.process import run_gateway
    from lmir_es.gateway.settings import Settings

    connection_arguments = connection.get_connect_arguments()
    if any(map(connection_arguments.get, _CREDENTIAL_OPTIONS)) or "@" in (connection.url or ""):
        raise InputError("serve takes no credentials: it forwards those of each client")
    # Only this account can reach the local server, so it is never exposed by default.
    if not (urls := connection.url or os.environ.get("LMIR_ES_URL")):
        raise InputError("serve needs a cluster: pass --url or set LMIR_ES_URL")
    settings = Settings(
        urls=urls.split(","),
        timeout=connection_arguments.pop("timeout"),
        connection=connection_arguments,
        allow_writes=allow_writes,
        budget=budget,
        max_body=max_body,
        max_callers=max_callers,
        max_requests=max_requests,
        log_queries=log_queries,
        origins=allow_origin or [],
    )
    defaults = Rule(model=model, window=window, deadline_ms=deadline_ms, embeddings=embeddings)
    run_gateway(
        settings,
        defaults,
        config,
        host=host,
        port=port,
        workers=workers,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
