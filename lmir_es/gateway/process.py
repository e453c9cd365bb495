"""The main process: it starts the workers, and validates the configuration on SIGHUP."""

import contextlib
import logging
import os
import signal
import ssl
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from socket import socket

import uvicorn
from msgspec import structs
from uvicorn.supervisors import Multiprocess

from lmir_es.errors import InputError
from lmir_es.gateway.config import Rule, load_rules
from lmir_es.gateway.logs import LOG_CONFIG, log_event
from lmir_es.gateway.settings import Settings
from lmir_es.gateway.upstream import create_nodes

_SHUTDOWN_TIMEOUT = 30
# Longer than a load balancer's usual minute, so that it never reuses a socket that we closed.
_KEEP_ALIVE_TIMEOUT = 75
_WORKER_HEALTH_TIMEOUT = 30


class _Supervisor(Multiprocess):
    def __init__(
        self, config: uvicorn.Config, sockets: list[socket], reload_rules: Callable[[], None]
    ) -> None:
        super().__init__(config, sockets)
        self._reload_rules = reload_rules

    def handle_hup(self) -> None:
        self._reload_rules()


def run_gateway(
    settings: Settings,
    defaults: Rule,
    config_path: Path | None,
    *,
    host: str,
    port: int,
    workers: int,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> None:
    """Serve until SIGTERM or SIGINT. A bad option raises `InputError` before any worker starts."""
    create_nodes(settings)
    _check_certificate(tls_cert, tls_key)
    rules = load_rules(config_path, defaults)
    with tempfile.TemporaryDirectory(prefix="lmir-es-serve-") as directory:
        settings = structs.replace(settings, runtime_directory=directory)
        settings.publish_rules(rules)
        settings.export_to_environment()
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory  # read when the client is imported
        reload_lock = threading.Lock()

        def reload_rules() -> None:
            with reload_lock:
                try:
                    settings.publish_rules(load_rules(config_path, defaults))
                except InputError as error:
                    log_event(logging.ERROR, "config_rejected", error=str(error))

        def start_reload(*_: object) -> None:  # a table may have to be downloaded
            threading.Thread(target=reload_rules, daemon=True).start()

        config = uvicorn.Config(
            "lmir_es.gateway.app:create_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
            ws="none",
            log_config=LOG_CONFIG,
            access_log=False,
            date_header=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
            timeout_worker_healthcheck=_WORKER_HEALTH_TIMEOUT,
        )
        if workers > 1:
            listener = config.bind_socket()
            listener.listen(config.backlog)  # callers wait for the workers, and are not refused
            _Supervisor(config, [listener], start_reload).run()
            return
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, start_reload)
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn repeats the signal as it stops
            uvicorn.Server(config).run()


def _check_certificate(certificate: Path | None, key: Path | None) -> None:
    if certificate is None:
        if key is not None:
            raise InputError("--tls-key was given without --tls-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise InputError(
            f"cannot read --tls-cert {certificate} and its unencrypted key: {error.strerror}"
        ) from None
