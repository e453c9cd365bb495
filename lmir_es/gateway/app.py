"""The ASGI application: it admits, routes, counts and logs each request."""

import asyncio
import gc
import logging
import signal
import time

import msgspec
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from lmir_es.gateway import metrics
from lmir_es.gateway.caller import CallerResources
from lmir_es.gateway.config import RuleSet
from lmir_es.gateway.exchange import Exchange, GatewayError, Outcome
from lmir_es.gateway.forwarding import Forwarder
from lmir_es.gateway.logs import describe_exception, flush_log, log_event
from lmir_es.gateway.reranker import SearchReranker
from lmir_es.gateway.routes import Route, classify_request
from lmir_es.gateway.search_handler import SearchHandler
from lmir_es.gateway.settings import Settings
from lmir_es.gateway.upstream import Upstream

_RULES_POLL_INTERVAL = 0.25
_READY_TIMEOUT = 2.0


class Gateway:
    """The ASGI application of one worker. Create it on the event loop that it will serve on."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upstream = Upstream(settings)
        self._rules = settings.read_rules()
        self._reranker = SearchReranker(
            CallerResources(self._upstream, settings), RuleSet(self._rules)
        )
        self._search_handler = SearchHandler(self._reranker, settings)
        self._active_count = 0
        self._readiness: asyncio.Task[bool] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request, or the lifespan protocol."""
        if scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
            return
        exchange = Exchange(scope, receive, send)
        if exchange.raw_path.startswith("/_lmir_es/") and exchange.method in ("GET", "HEAD"):
            await self._serve_admin_endpoint(exchange)
            return
        route = classify_request(exchange.method, exchange.raw_path)
        self._active_count += 1
        try:
            await self._dispatch(exchange, route)
        except asyncio.CancelledError:
            exchange.outcomes = [Outcome("cancelled")]
            if not exchange.is_disconnected:
                raise
        except Exception as error:
            await self._send_failure(exchange, error)
        finally:
            self._active_count -= 1
            exchange.close()
            _record_exchange(exchange, route)

    async def _dispatch(self, exchange: Exchange, route: Route) -> None:
        settings = self._settings
        if route.endpoint == "write" and not settings.allow_writes:
            message = (
                f"lmir-es serve forwards only reads, and {exchange.method} "
                f"{exchange.raw_path!a:.200} is not one; "
                "start it with --allow-writes to forward every request"
            )
            raise GatewayError(403, Outcome("refused", "write"), message)
        if self._active_count > settings.max_requests:
            message = (
                f"this worker has {settings.max_requests} requests in progress (--max-requests)"
            )
            raise GatewayError(429, Outcome("refused", "overload"), message)
        forwarder = Forwarder(
            self._upstream,
            exchange,
            handles_cors=bool(settings.origins),
            # An `_msearch` has an outcome for each search, and the cluster can refuse any of them.
            reports_outcome=route.endpoint == "search",
        )
        await forwarder.adapt_media_types()
        if route.endpoint in ("search", "msearch"):
            await self._search_handler.handle_request(forwarder, route)
        elif route.endpoint == "nodes":
            await forwarder.forward_node_addresses()
        else:
            await forwarder.forward_request(Outcome("forwarded"))

    async def _send_failure(self, exchange: Exchange, error: Exception) -> None:
        if not isinstance(error, GatewayError):
            log_event(logging.ERROR, "request_failed", **describe_exception(error))
            message = "lmir-es serve could not forward the request; its log has the cause"
            error = GatewayError(502, Outcome("error", "internal"), message)
        exchange.outcomes = [error.outcome]
        if exchange.status is None:  # otherwise the server closes the connection, as it must
            await exchange.send_error(error)

    async def _serve_admin_endpoint(self, exchange: Exchange) -> None:
        """Serve health, readiness and metrics, which bypass admission control."""
        name = exchange.raw_path.removeprefix("/_lmir_es/")
        if name == "metrics":
            content = await asyncio.to_thread(metrics.render_metrics)
            await exchange.send_response(200, content, [(b"content-type", metrics.CONTENT_TYPE)])
        elif name == "health":
            await exchange.send_response(200, msgspec.json.encode({"status": "alive"}))
        elif name != "ready":
            message = "the gateway's own endpoints are health, ready and metrics"
            await exchange.send_error(GatewayError(404, Outcome("refused", "path"), message))
        else:
            if not self._readiness or self._readiness.done():
                self._readiness = asyncio.create_task(self._probe_cluster())
            if await asyncio.shield(self._readiness):
                await exchange.send_response(200, msgspec.json.encode({"status": "ready"}))
            else:
                error = GatewayError(
                    503, Outcome("error", "unreachable"), "the cluster does not answer"
                )
                await exchange.send_error(error)

    async def _probe_cluster(self) -> bool:
        """Return whether the cluster is up. HTTP 401 counts, so the probe needs no credentials."""
        try:
            async with asyncio.timeout(_READY_TIMEOUT):
                async with await self._upstream.send_request("HEAD", "/", "", [], None) as response:
                    return response.status < 500
        except (TimeoutError, GatewayError):
            return False

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        watcher = asyncio.create_task(self._watch_rules())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        watcher.cancel()
        self._reranker.close()
        await self._upstream.close()
        flush_log()  # a worker ends by its signal, without running exit handlers
        await send({"type": "lifespan.shutdown.complete"})

    async def _watch_rules(self) -> None:
        """Poll for new rules, which the main process has already validated."""
        while True:
            await asyncio.sleep(_RULES_POLL_INTERVAL)
            try:
                if (rules := self._settings.read_rules()) != self._rules:
                    self._rules = rules
                    self._reranker.rules = await asyncio.to_thread(RuleSet, rules)
                    log_event(logging.INFO, "config_reloaded", rule_count=len(rules))
            except Exception as error:
                log_event(logging.ERROR, "config_rejected", **describe_exception(error))


def _record_exchange(exchange: Exchange, route: Route) -> None:
    added_seconds = time.perf_counter() - exchange.started_at - exchange.upstream_seconds
    for outcome in exchange.outcomes:
        metrics.count_request(route.endpoint, *outcome)
    if exchange.upstream_seconds:
        metrics.record_times(route.endpoint, exchange.upstream_seconds, added_seconds)
    names, reasons = (
        ",".join(filter(None, dict.fromkeys(labels)))
        for labels in zip(*exchange.outcomes, strict=True)
    )
    log_event(
        logging.WARNING if "fallback" in names or "error" in names else logging.INFO,
        "request",
        method=exchange.method,
        endpoint=route.endpoint,
        index=route.index_name,
        status=exchange.status,
        outcome=names,
        reason=reasons,
        upstream_ms=round(1000 * exchange.upstream_seconds, 2),
        added_ms=round(1000 * added_seconds, 2),
        **exchange.log_fields,
    )


def create_app() -> ASGIApp:
    """Return a worker's application, configured by the settings in the environment."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it is for the main process
    settings = Settings.read_from_environment()
    gateway = Gateway(settings)
    gc.freeze()  # a full collection would otherwise visit every imported object, for tens of ms
    if not settings.origins:
        return gateway
    return CORSMiddleware(
        gateway, allow_origins=settings.origins, allow_methods=["*"], allow_headers=["*"]
    )
