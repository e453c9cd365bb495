"""Prepares and reranks one search within its deadline. Any failure leaves the engine's order."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from lmir_es.dsl.mapping import FieldMapping
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.user_query import depends_on_field_types
from lmir_es.gateway.caller import CallerResources, IndexView
from lmir_es.gateway.config import Rule, RuleSet
from lmir_es.gateway.exchange import Outcome
from lmir_es.gateway.logs import describe_exception, log_event
from lmir_es.gateway.searches import CallerSearch
from lmir_es.gateway.upstream import Headers
from lmir_es.json_values import Json
from lmir_es.pipeline.window_models import DEFAULT_MODEL, rerank_with_model
from lmir_es.reranking.response import HitWindow, RawObject
from lmir_es.reranking.scoring import ResponsePage, keep_engine_order, rerank_window
from lmir_es.reranking.window import (
    RerankableSearch,
    WindowRequest,
    build_window_request,
    parse_search,
)

T = TypeVar("T")

# Work on more bytes than these runs in a thread, so that it does not stall the other requests.
_MAX_INLINE_BODY = 8 << 10
MAX_INLINE_RESPONSE = 128 << 10
_TIME_VALUE = re.compile(r"(\d{1,9})(ms|s)")
_DEADLINE_EXCEEDED = Passthrough("deadline", "reranking did not finish within the deadline")
_FALLBACK_CODES = frozenset(
    {"deadline", "exception", "model_failed", "window_refused", "response_too_large"}
)


@dataclass
class PreparedSearch:
    """A rerankable search, with its window request and its configuration."""

    request: WindowRequest
    index: IndexView
    rule: Rule
    rules: RuleSet
    remaining_seconds: float
    """The rest of the deadline. The search on the cluster does not count against it."""


def create_outcome(reason: Passthrough | None) -> Outcome:
    """Return the outcome for `reason`, which is None after reranking."""
    if reason is None:
        return Outcome("reranked")
    return Outcome("fallback" if reason.code in _FALLBACK_CODES else "passthrough", reason.code)


def convert_error(error: Exception) -> Passthrough:
    """Return the passthrough reason for `error`, and log it if it is unexpected."""
    if isinstance(error, TimeoutError):
        return _DEADLINE_EXCEEDED
    log_event(logging.ERROR, "rerank_failed", **describe_exception(error))
    return Passthrough("exception", "reranking failed; the gateway's log has the cause")


class SearchReranker:
    """Prepares and reranks the searches of one worker."""

    def __init__(self, resources: CallerResources, rules: RuleSet) -> None:
        self.rules = rules
        self._resources = resources
        self._executor = ThreadPoolExecutor(2, "lmir-es-rerank")
        self._refreshes: set[asyncio.Task[Any]] = set()

    async def run_cpu_task(self, is_small: bool, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(*arguments)`, called inline if `is_small` and otherwise in a thread."""
        if is_small:
            return function(*arguments)
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, function, *arguments
        )

    async def prepare_search(
        self, search: CallerSearch, headers: Headers
    ) -> PreparedSearch | Passthrough:
        """Return the window request, or the reason to send the search unchanged."""
        rules, started_at = self.rules, time.perf_counter()
        try:
            # In the path of the mapping request, such a name would select another endpoint.
            if search.index_name.startswith("_") or not search.index_name.strip("."):
                return Passthrough("invalid", "the index name is not valid")
            rule = rules.find_rule(search.index_name)
            if not rule.rerank:
                return Passthrough("config", "reranking is off for this index")
            is_small = len(search.body) <= _MAX_INLINE_BODY
            async with asyncio.timeout(rule.deadline_ms / 1000):
                parsed = await self.run_cpu_task(
                    is_small, parse_search, search.body, search.params, rule.window
                )
            if isinstance(parsed, Passthrough):
                return parsed
            timeout = search.params.get("timeout", parsed.request.body.get("timeout"))
            deadline = started_at + min(rule.deadline_ms / 1000, _parse_timeout(timeout))
            is_default_model = rules.stages[rule.model] == DEFAULT_MODEL
            index = await self._select_view(search, parsed, headers, deadline, is_default_model)
            mapping = await self._wait_for_mapping(index, headers, deadline)
            request = await self.run_cpu_task(is_small, build_window_request, parsed, mapping)
        except Exception as error:
            return convert_error(error)
        if isinstance(request, Passthrough):
            self._refresh_expired_mapping(index, headers)  # a stale mapping can be the cause
            return request
        return PreparedSearch(request, index, rule, rules, deadline - time.perf_counter())

    async def _select_view(
        self,
        search: CallerSearch,
        parsed: RerankableSearch,
        headers: Headers,
        deadline: float,
        is_default_model: bool,
    ) -> IndexView:
        """Return the shared view, unless it could reveal a field that the caller's role hides.

        A model's spec and a profile name fields, and the outcome can depend on a field's type.
        """
        shared = self._resources.get_shared_view(search.index_name)
        names_fields = not is_default_model or parsed.request.body.get("profile")
        if not (names_fields or shared.mapping.differs_by_caller):
            mapping = await self._wait_for_mapping(shared, headers, deadline)
            if not depends_on_field_types(parsed.clauses, mapping):
                return shared
        return self._resources.get_caller_index(headers, search.index_name).view

    async def _wait_for_mapping(
        self, index: IndexView, headers: Headers, deadline: float
    ) -> FieldMapping:
        if index.mapping.value is not None:
            return index.mapping.value
        async with asyncio.timeout(deadline - time.perf_counter()):
            return await asyncio.shield(self._load_mapping(index, headers))

    def _refresh_expired_mapping(self, index: IndexView, headers: Headers) -> None:
        if index.mapping.claim_refresh():
            self._load_mapping(index, headers)

    def _load_mapping(self, index: IndexView, headers: Headers) -> asyncio.Task[FieldMapping]:
        """Load it in a task that outlives the search, so that a slow response is still cached."""
        cached, previous = index.mapping, index.mapping.value

        async def load() -> FieldMapping:
            async with index.mapping_lock:
                if cached.value is not None and cached.value is not previous:
                    return cached.value
                return await self._resources.create_driver(headers).run(cached.load_mapping())

        task = asyncio.create_task(load())
        self._refreshes.add(task)
        task.add_done_callback(self._refreshes.discard)
        return task

    async def read_window(self, request: WindowRequest, response: RawObject) -> HitWindow:
        """Return the window in `response`; raise if it is not a search response."""
        is_small = len(response["hits"]) <= MAX_INLINE_RESPONSE
        return await self.run_cpu_task(is_small, HitWindow, request, response)

    async def rank_page(
        self, search: PreparedSearch, window: HitWindow, headers: Headers, elapsed: float = 0
    ) -> tuple[Json, Outcome]:
        """Return the caller's page. `elapsed` seconds of the deadline are already spent."""
        timeout = search.remaining_seconds - elapsed
        try:
            page = await self._rank_window(search, window, headers, timeout)
        except Exception as error:
            page = keep_engine_order(window, convert_error(error))
        index = search.index
        window.record_size(index.window_sizes)
        index.mapping.check_index_names(hit.index for hit in window.hits)
        self._refresh_expired_mapping(index, headers)  # after a success, so not under overload
        return page.response, create_outcome(page.passthrough)

    async def _rank_window(
        self, search: PreparedSearch, window: HitWindow, headers: Headers, timeout: float
    ) -> ResponsePage:
        if timeout <= 0:
            return keep_engine_order(window, _DEADLINE_EXCEEDED)
        stage = search.rules.stages[search.rule.model]
        ranker = search.rules.rankers[search.rule.embeddings]
        async with asyncio.timeout(timeout):
            if stage == DEFAULT_MODEL:
                is_small = window.byte_count <= MAX_INLINE_RESPONSE
                return await self.run_cpu_task(is_small, rerank_window, window, ranker)
            cache = self._resources.get_caller_index(headers, search.index.name).cache
            driver = self._resources.create_driver(headers)
            return await driver.run(rerank_with_model(window, stage, ranker, cache))

    def close(self) -> None:
        """Cancel the pending mapping requests and reranking work."""
        for task in self._refreshes:
            task.cancel()
        self._executor.shutdown(wait=False, cancel_futures=True)


def _parse_timeout(value: Any) -> float:
    """Return the seconds of a search's own `timeout`, or infinity."""
    match = _TIME_VALUE.fullmatch(value) if isinstance(value, str) else None
    return int(match[1]) / (1000 if match[2] == "ms" else 1) if match else float("inf")
