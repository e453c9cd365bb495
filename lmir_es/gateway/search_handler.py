"""Handles `_search` and `_msearch`: one upstream request, whose windows are then reranked."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import msgspec

from lmir_es.dsl.filter_path import apply_filter_path
from lmir_es.dsl.request import Passthrough
from lmir_es.gateway.exchange import UPSTREAM_ERROR, GatewayError, Outcome
from lmir_es.gateway.forwarding import Forwarder
from lmir_es.gateway.reranker import (
    MAX_INLINE_RESPONSE,
    PreparedSearch,
    SearchReranker,
    convert_error,
    create_outcome,
)
from lmir_es.gateway.routes import Route
from lmir_es.gateway.searches import CallerSearch, SearchBatch, read_searches
from lmir_es.gateway.settings import Settings
from lmir_es.gateway.window_responses import (
    RESPONSE_TOO_LARGE,
    WINDOW_ERROR_STATUSES,
    BufferedResponse,
    MemoryBudget,
    WindowFetcher,
)
from lmir_es.json_values import Json
from lmir_es.reranking.response import (
    WINDOW_REFUSED,
    RawObject,
    decode_raw_object,
    decode_raw_parts,
    find_window_defect,
)
from lmir_es.reranking.scoring import describe_passthrough

Prepared: TypeAlias = PreparedSearch | Passthrough
RerankResult: TypeAlias = tuple[BufferedResponse, Json | None]
"""The cluster's response, and the reranked body, which is None for an error response."""

_SUSPENSION_SECONDS = 60.0
_MAX_SUSPENSIONS = 1024
_decode_objects = msgspec.json.Decoder(list[RawObject]).decode


class SearchHandler:
    """Fetches the windows for a request's searches, and responds with the reranked pages."""

    def __init__(self, reranker: SearchReranker, settings: Settings) -> None:
        self._reranker, self._settings = reranker, settings
        self._budget = MemoryBudget()
        self._suspended_until: dict[int, float] = {}

    async def handle_request(self, forwarder: Forwarder, route: Route) -> None:
        """Respond with reranked pages, or else forward the caller's request unchanged."""
        exchange = forwarder.exchange
        batch = await read_searches(exchange, route, self._settings.max_body)
        if isinstance(batch, Passthrough):
            await forwarder.forward_request(create_outcome(batch))
            return
        if self._settings.log_queries:
            bodies = [search.body.decode(errors="replace") for search in batch.searches]
            exchange.log_fields["bodies"] = bodies
        prepared = await self._prepare_batch(forwarder, batch)
        reasons = [item for item in prepared if isinstance(item, Passthrough)]
        if len(reasons) < len(prepared):
            try:
                reason = await self._respond_with_pages(forwarder, route, batch, prepared)
            except Exception as error:
                if exchange.status or isinstance(error, GatewayError):
                    raise
                reason = convert_error(error)
            if reason is None:
                return
            if reason == RESPONSE_TOO_LARGE:
                self._suspend_similar_requests(prepared)
            reasons = [reason] * len(prepared)
        exchange.outcomes = [create_outcome(reason) for reason in reasons]
        is_annotated = (
            route.endpoint == "search"
            and reasons[0].code != "config"
            and "filter_path" not in batch.params
        )
        metadata = describe_passthrough(reasons[0]) if is_annotated else None
        await forwarder.forward_request(exchange.outcomes[0], metadata)

    async def _prepare_batch(self, forwarder: Forwarder, batch: SearchBatch) -> list[Prepared]:
        headers = forwarder.list_json_headers()
        coroutines = [self._reranker.prepare_search(search, headers) for search in batch.searches]
        prepared = (
            await asyncio.gather(*coroutines) if len(coroutines) > 1 else [await coroutines[0]]
        )
        suspended_until = self._suspended_until
        if suspended_until and time.monotonic() < suspended_until.get(
            _hash_request_structure(prepared), 0
        ):
            return [RESPONSE_TOO_LARGE] * len(prepared)
        return prepared

    def _suspend_similar_requests(self, prepared: Sequence[Prepared]) -> None:
        """Skip the windows of similar requests for a while, as they would be too large too."""
        if len(self._suspended_until) >= _MAX_SUSPENSIONS:
            self._suspended_until.clear()
        self._suspended_until[_hash_request_structure(prepared)] = (
            time.monotonic() + _SUSPENSION_SECONDS
        )

    async def _respond_with_pages(
        self, forwarder: Forwarder, route: Route, batch: SearchBatch, prepared: Sequence[Prepared]
    ) -> Passthrough | None:
        """Send the response, or return the reason to forward the caller's request instead."""
        accepts_gzip = bool(self._settings.connection.get("compress"))
        with WindowFetcher(forwarder, self._budget, accepts_gzip=accepts_gzip) as fetcher:
            if route.endpoint == "search" and isinstance(search := prepared[0], PreparedSearch):
                result = await self._rerank_search(forwarder, fetcher, search)
            else:
                result = await self._rerank_msearch(forwarder, fetcher, batch, prepared)
            if isinstance(result, Passthrough):
                return result
            fetched, body = result
            if body is None:
                forwarder.exchange.outcomes = [UPSTREAM_ERROR]
                content = fetched.content
            else:
                content = msgspec.json.encode(body)
                if batch.params.get("pretty", "false") != "false":
                    content = msgspec.json.format(content) + b"\n"
            await forwarder.send_response(fetched.response, content)
        return None

    async def _rerank_search(
        self, forwarder: Forwarder, fetcher: WindowFetcher, search: PreparedSearch
    ) -> RerankResult | Passthrough:
        for request in search.request.list_attempts(search.index.window_sizes):
            result = await fetcher.fetch_response(request.params, msgspec.json.encode(request.body))
            if isinstance(result, Passthrough):
                return result
            fetched = result
            if fetched.response.status != 200:
                return fetched, None
            body = await self._decode_response(fetched)
            if defect := find_window_defect(request, body):
                return defect
            window = await self._reranker.read_window(request, body)
            if not window.is_truncated:
                break
        page, outcome = await self._reranker.rank_page(
            search, window, forwarder.list_json_headers()
        )
        forwarder.exchange.outcomes = [outcome]
        return fetched, page

    async def _rerank_msearch(
        self,
        forwarder: Forwarder,
        fetcher: WindowFetcher,
        batch: SearchBatch,
        prepared: Sequence[Prepared],
    ) -> RerankResult | Passthrough:
        params = {name: value for name, value in batch.params.items() if name != "filter_path"}
        windows = (
            search._replace(body=msgspec.json.encode(item.request.body))
            if isinstance(item, PreparedSearch)
            else search
            for search, item in zip(batch.searches, prepared, strict=True)
        )
        fetched = await fetcher.fetch_response(params, _encode_msearch(windows))
        if isinstance(fetched, Passthrough):
            return fetched
        if fetched.response.status != 200:
            return fetched, None
        body = await self._decode_response(fetched)
        items = [*zip(prepared, _decode_objects(body["responses"]), strict=True)]
        reasons = {
            index: reason
            for index, item in enumerate(items)
            if (reason := _find_item_defect(*item))
        }
        if reasons:
            originals = _encode_msearch(batch.searches[index] for index in reasons)
            retried = await fetcher.fetch_response(params, originals)
            if isinstance(retried, Passthrough):
                return retried
            if retried.response.status != 200:
                return retried, None
            responses = _decode_objects((await self._decode_response(retried))["responses"])
            for index, response in zip(reasons, responses, strict=True):
                items[index] = reasons[index], response
        started_at = time.perf_counter()
        results = [await self._rerank_item(forwarder, *item, started_at) for item in items]
        forwarder.exchange.outcomes = [outcome for _, outcome in results]
        result: Json = {**body, "responses": [page for page, _ in results]}
        if filter_path := batch.params.get("filter_path"):
            result = apply_filter_path(decode_raw_parts(result), filter_path)
        return fetched, result

    async def _rerank_item(
        self, forwarder: Forwarder, search: Prepared, response: RawObject, started_at: float
    ) -> tuple[Json, Outcome]:
        if "error" in response:
            return response, UPSTREAM_ERROR
        if isinstance(search, Passthrough):
            return {**response, "lmir_es": describe_passthrough(search)}, create_outcome(search)
        await asyncio.sleep(0)  # yield to other requests between the items
        window = await self._reranker.read_window(search.request, response)
        headers, elapsed = forwarder.list_json_headers(), time.perf_counter() - started_at
        return await self._reranker.rank_page(search, window, headers, elapsed)

    async def _decode_response(self, fetched: BufferedResponse) -> RawObject:
        is_small = len(fetched.content) <= MAX_INLINE_RESPONSE
        return await self._reranker.run_cpu_task(is_small, decode_raw_object, fetched.content)


def _encode_msearch(searches: Iterable[CallerSearch]) -> bytes:
    return b"".join(b"%b\n%b\n" % (search.header_line, search.body) for search in searches)


def _find_item_defect(search: Prepared, response: RawObject) -> Passthrough | None:
    if not isinstance(search, PreparedSearch):
        return None
    if "error" in response:
        status = int(bytes(response.get("status", b"500")))
        return WINDOW_REFUSED if status in WINDOW_ERROR_STATUSES else None
    return find_window_defect(search.request, response)


def _hash_request_structure(prepared: Sequence[Prepared]) -> int:
    """Return a hash that is equal for requests that differ only in their query text."""
    return hash(
        tuple(
            (item.index.name, item.request.size_key, item.request.body["size"], *item.request.body)
            if isinstance(item, PreparedSearch)
            else None
            for item in prepared
        )
    )
