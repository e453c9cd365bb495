"""Executes an application's search body: fetches the window in one search, and reranks it."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from lmir_es.collection.cache import IndexCache
from lmir_es.collection.dsl_input import encode_dsl
from lmir_es.collection.mapping_cache import CachedMapping
from lmir_es.dsl.request import Passthrough, format_params
from lmir_es.errors import AccessError, ClusterError, InputError, NotFoundError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.window_models import rerank_with_model
from lmir_es.reranking.ranker import Ranker, get_ranker
from lmir_es.reranking.response import (
    WINDOW_REFUSED,
    HitWindow,
    RawObject,
    decode_raw_parts,
    find_window_defect,
)
from lmir_es.reranking.scoring import describe_passthrough
from lmir_es.reranking.window import build_window_request, check_window_size, parse_search
from lmir_es.reranking.window_size import WindowSizeEstimator
from lmir_es.transport.api import send_request
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import CallStep, Plan, Request, run_steps


class BodySearcher:
    """Implements `search_body` for one index name."""

    def __init__(self, cache: IndexCache) -> None:
        self._cache = cache
        self._mapping = CachedMapping(cache.name)
        self._window_sizes = WindowSizeEstimator()
        # A search with a point in time may not name an index.
        self._path = "/_search" if cache.name == "*" else build_index_path(cache.name, "_search")
        self._rankers: dict[str | None, Ranker] = {}

    def search(
        self,
        body: Mapping[str, Any] | bytes,
        model: ModelLike,
        params: Mapping[str, Any],
        window_size: int,
        embeddings: str | os.PathLike[str] | None,
    ) -> Plan[Json]:
        """Return the response to `body`, reranked if possible; see `Index.search_body`."""
        stage, url_params = resolve_model(model), format_params(params)
        check_window_size(window_size)
        if not isinstance(body, Mapping | bytes):
            raise InputError(f"body must be a mapping or bytes: got {body!r:.60}")
        content = body if isinstance(body, bytes) else encode_dsl(body)
        embeddings = None if embeddings is None else os.fspath(embeddings)
        if embeddings not in self._rankers:  # a `CallStep` keeps the download off the event loop
            [ranker] = yield from run_steps([CallStep(functools.partial(get_ranker, embeddings))])
            self._rankers[embeddings] = ranker
        window = yield from self.fetch_window(content, url_params, window_size)
        if isinstance(window, Passthrough):
            # If the body itself is invalid, this raises the engine's error for it.
            response = yield from send_request(
                Request("POST", self._path, url_params, content, response_type=Json)
            )
            return dict(response, lmir_es=describe_passthrough(window))
        page = yield from rerank_with_model(window, stage, self._rankers[embeddings], self._cache)
        return decode_raw_parts(page.response)

    def fetch_window(
        self, content: bytes, params: Mapping[str, str], window_size: int
    ) -> Plan[HitWindow | Passthrough]:
        """Return the top hits for the body `content`, or the reason to send it unchanged."""
        search = parse_search(content, params, window_size)
        if isinstance(search, Passthrough):
            return search
        mapping = self._mapping.value
        if mapping is None or self._mapping.claim_refresh():
            mapping = yield from self._mapping.load_mapping()
        request = build_window_request(search, mapping)
        if isinstance(request, Passthrough):
            return request
        for attempt in request.list_attempts(self._window_sizes):
            body = msgspec.json.encode(attempt.body)
            try:
                response = yield from send_request(
                    Request("POST", self._path, attempt.params, body, response_type=RawObject)
                )
            except (AccessError, NotFoundError, UnavailableError):
                raise
            except ClusterError as error:
                return Passthrough(WINDOW_REFUSED.code, str(error))
            if defect := find_window_defect(attempt, response):
                return defect
            window = HitWindow(attempt, response)
            if not window.is_truncated:
                break
        window.record_size(self._window_sizes)
        self._mapping.check_index_names(hit.index for hit in window.hits)
        return window
