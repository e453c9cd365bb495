"""The engines' APIs as plans. Each returns a complete result, or raises after bounded retries."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lmir_es.errors import AccessError, ClusterError, NotFoundError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.transport.backpressure import (
    COST_PER_HIT,
    COST_PER_TOKEN,
    DOCUMENT_BYTES_PER_COST_UNIT,
)
from lmir_es.transport.batches import BatchEndpoint, BatchItem, send_in_batches
from lmir_es.transport.encoding import build_index_path, encode_json
from lmir_es.transport.failures import (
    RetryBudget,
    find_partial_result_error,
    is_retryable,
    parse_error_response,
)
from lmir_es.transport.plan import (
    MergeableStep,
    Plan,
    Request,
    Response,
    SleepStep,
    catch_error,
    run_steps,
)
from lmir_es.transport.responses import (
    MultiDocumentResponse,
    MultiSearchResponse,
    RawHit,
    RawSearchResponse,
)

_SCROLL_PATH = "/_search/scroll"
_SCROLL_KEEP_ALIVE = "5m"


class IndexSearch(NamedTuple):
    """One search. `options` is its `_msearch` header."""

    index_name: str
    body: Json
    options: Mapping[str, Any] = {}


def send_request(request: Request) -> Plan[Any]:
    """Return the body of the successful response to `request`; raise `ClusterError` otherwise."""
    retry_budget = RetryBudget()
    while True:
        [result] = yield [request]
        if isinstance(result, Response):
            if result.status < 300:
                return result.body
            result = parse_error_response(
                *result, request.endpoint or f"{request.method} {request.path}"
            )
        if not isinstance(result, UnavailableError) or not is_retryable(request):
            raise result
        if (delay := retry_budget.compute_delay(result)) is None:
            raise result
        yield [SleepStep(delay)]


def call_api(
    method: str, path: str, body: Any = None, *, timeout_factor: float = 1, **params: str
) -> Plan[Any]:
    """Send `body` as JSON with the URL parameters `params`, and return the response's object."""
    content = None if body is None else encode_json(body)
    request = Request(method, path, params, content, response_type=Json)
    request.timeout_factor = timeout_factor
    return (yield from send_request(request))


def fetch_per_index(path: str, **params: str) -> Plan[dict[str, Json]]:
    """GET `path`, whose response is keyed by index name, for open indices only."""
    request = Request(
        "GET", path, {"expand_wildcards": "open", **params}, response_type=dict[str, Json]
    )
    return send_request(request)


def run_search(request: IndexSearch) -> Plan[Json]:
    """Return the response to `request`, with `RawHit`s. Concurrent searches share an `_msearch`."""
    response: Json = (yield from run_steps([MergeableStep(_send_searches, request)]))[0]
    return response


def run_searches(requests: Iterable[IndexSearch]) -> Plan[list[Json]]:
    """Return the response to each of `requests`, as `run_search` does."""
    return (yield from run_steps(MergeableStep(_send_searches, request) for request in requests))


def check_hit_count(response: Json, size: int) -> list[RawHit]:
    """Return the hits of a search that counted up to `size`; raise if they were resized."""
    hits: list[RawHit] = response["hits"]["hits"]
    # The total can be too low: OpenSearch omits empty texts from that of an `exists` query.
    if not (expected := min(size, response["hits"]["total"]["value"])) <= len(hits) <= size:
        raise ClusterError(
            f"a search returned {len(hits)} hits instead of {expected}; "
            "the index's default search pipeline may have changed them"
        )
    return hits


def run_untyped_searches(requests: Iterable[IndexSearch]) -> Plan[list[Json]]:
    """Return the response to each of `requests` as plain dicts, with every key of the engine's."""
    endpoint = _MSEARCH._replace(response_type=Json)
    return _raise_first_error((yield from send_in_batches(endpoint, _encode_searches(requests))))


def run_mtermvectors(items: Sequence[Json], average_length: float = 0) -> Plan[list[Json]]:
    """Return the term vectors of each `_mtermvectors` item, as of the last refresh.

    `average_length` is in tokens, so that long documents are fetched in smaller requests.
    """
    step = MergeableStep(
        _send_vector_items, _encode_documents(items, int(average_length * COST_PER_TOKEN))
    )
    results: list[Json] = (yield from run_steps([step]))[0] if items else []
    return _raise_first_error(results)


def run_mget(items: Sequence[Json]) -> Plan[list[Json]]:
    """Return the document of each `_mget` item, as of the last refresh."""
    return _raise_first_error((yield from send_in_batches(_MGET, _encode_documents(items))))


def run_bulk(index: str, actions: Sequence[bytes], **params: str) -> Plan[list[Json]]:
    """Return the `status` of each of `actions`, and its `error` if it is permanently rejected.

    An action is its newline-terminated lines, without an index name. It must be idempotent,
    because it is retried if the response is lost.
    """
    endpoint = _BULK._replace(params={**_BULK.params, **params})
    items = [
        BatchItem(index, action, len(action) // DOCUMENT_BYTES_PER_COST_UNIT) for action in actions
    ]
    results = yield from send_in_batches(endpoint, items)
    for position, result in enumerate(results):
        if isinstance(result, ClusterError) and result.status == 413:
            results[position] = {"status": 413, "error": {"reason": str(result)}}
    return _raise_first_error(results)


def _raise_first_error(results: list[Any]) -> list[Json]:
    for result in results:
        if isinstance(result, ClusterError):
            raise result
    return results


def _split_search_response(body: Json, endpoint: str) -> list[Any]:
    return [
        parse_error_response(response.get("status"), response, endpoint)
        if "error" in response
        else find_partial_result_error(response) or response
        for response in body["responses"]
    ]


def _split_document_response(body: Json, endpoint: str) -> list[Any]:
    return [
        parse_error_response(None, item, endpoint) if "error" in item else item
        for item in body["docs"]
    ]


def _split_bulk_response(body: Json, endpoint: str) -> list[Any]:
    results = [result for item in body.get("items", ()) for result in item.values()]
    for position, result in enumerate(results):
        if "error" in result:
            error = parse_error_response(result["status"], result, endpoint)
            if isinstance(error, UnavailableError | AccessError | NotFoundError):
                results[position] = error
    return results


_MSEARCH = BatchEndpoint(
    "_msearch", {}, MultiSearchResponse, _split_search_response, max_items=500, is_ndjson=True
)
_MGET = BatchEndpoint(
    "_mget", {"realtime": "false"}, MultiDocumentResponse, _split_document_response, max_items=500
)
_MTERMVECTORS = BatchEndpoint(
    "_mtermvectors",
    dict.fromkeys(("realtime", "positions", "offsets", "payloads"), "false"),
    MultiDocumentResponse,
    _split_document_response,
    max_items=128,  # a shard reads all the vectors of one request on one thread
)
_BULK = BatchEndpoint(
    "_bulk",
    {"filter_path": "error,items.*.status,items.*.error"},
    Json,
    _split_bulk_response,
    max_items=10_000,
    is_ndjson=True,
    is_write=True,
)


def _encode_documents(documents: Iterable[Json], response_cost: int = 0) -> list[BatchItem]:
    items = []
    for document in map(dict, documents):
        index, content = document.pop("_index"), encode_json(document)
        items.append(BatchItem(index, content, len(content) + response_cost))
    return items


def _encode_searches(requests: Iterable[IndexSearch]) -> list[BatchItem]:
    items = []
    for index, body, options in requests:
        header = {"allow_partial_search_results": False, **options}
        content = b"%b\n%b\n" % (encode_json(header), encode_json(body))
        hit_count = size if isinstance(size := body.get("size"), int) and size > 0 else 0
        items.append(BatchItem(index, content, len(content) + hit_count * COST_PER_HIT))
    return items


def _send_searches(requests: list[IndexSearch]) -> Plan[list[Any]]:
    return send_in_batches(_MSEARCH, _encode_searches(requests))


def _send_vector_items(groups: list[list[BatchItem]]) -> Plan[list[Any]]:
    items = [item for group in groups for item in group]
    results = iter((yield from send_in_batches(_MTERMVECTORS, items)))
    return [[next(results) for _ in group] for group in groups]


class Scroll:
    """Pages through every hit of a search, beyond `max_result_window`, at one point in time."""

    def __init__(self, request: IndexSearch) -> None:
        self._request = request
        self._scroll_id: str | None = None
        self._remaining_count: int | None = None

    def record_response(self, response: Any) -> None:
        """Store the scroll id in `response`."""
        if isinstance(response, Response) and response.status < 300:
            self._scroll_id = response.body.get("_scroll_id", self._scroll_id)

    def fetch_page(self) -> Plan[list[RawHit]]:
        """Return the next hits, or none at the end. Close the scroll on `ClusterError`."""
        try:
            response = yield from send_request(self._build_request())
            if error := find_partial_result_error(response):
                raise error
            hits: list[RawHit] = response["hits"]["hits"]
            if self._remaining_count is None:
                check_hit_count(response, self._request.body["size"])
                self._remaining_count = response["hits"]["total"]["value"]
            self._remaining_count -= len(hits)
            if not hits and self._remaining_count > 0:
                raise UnavailableError(f"the scroll ended {self._remaining_count} documents early")
        except ClusterError:
            yield from self.close()
            raise
        return hits

    def _build_request(self) -> Request:
        if self._remaining_count is not None:
            body = encode_json({"scroll": _SCROLL_KEEP_ALIVE, "scroll_id": self._scroll_id})
            return Request(
                "POST", _SCROLL_PATH, {}, body, response_type=RawSearchResponse, resource=self
            )
        index, search_body, options = self._request
        params = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in options.items()
        }
        params |= {"scroll": _SCROLL_KEEP_ALIVE, "allow_partial_search_results": "false"}
        path = build_index_path(index, "_search")
        body = encode_json(search_body | {"track_total_hits": True})
        return Request("POST", path, params, body, response_type=RawSearchResponse, resource=self)

    def close(self) -> Plan[None]:
        """Clear the scroll. A failure is ignored, since the scroll also expires."""
        if self._scroll_id is not None:
            body = encode_json({"scroll_id": [self._scroll_id]})
            yield from catch_error(
                send_request(Request("DELETE", _SCROLL_PATH, {}, body)), ClusterError
            )
            self._scroll_id = None
