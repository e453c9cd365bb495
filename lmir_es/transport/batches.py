"""Sends many items in few multi-requests of bounded size, and retries only the failed items."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from lmir_es.errors import ClusterError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.transport.backpressure import MAX_BYTES_IN_FLIGHT
from lmir_es.transport.encoding import build_index_path, encode_json
from lmir_es.transport.failures import RetryBudget, parse_error_response
from lmir_es.transport.plan import Plan, Request, Response, SleepStep

_MAX_REQUEST_COST = MAX_BYTES_IN_FLIGHT // 2
_MAX_REQUEST_BYTES = 5 << 20  # small hosted nodes accept 10 MB
_WRITE_TIMEOUT_FACTOR = 10
_MAX_CONCURRENT_REQUESTS = 8
_MAX_PATH_LENGTH = 2000  # the engines limit a request line to 4 kB


class BatchEndpoint(NamedTuple):
    """A multi-request API, such as `_msearch` or `_bulk`."""

    name: str
    params: Mapping[str, str]
    response_type: Any
    split_response: Callable[[Json, str], list[Any]]  # returns a result or an error per item
    max_items: int
    is_ndjson: bool = False
    is_write: bool = False


class BatchItem(NamedTuple):
    """One encoded item of a multi-request."""

    index_name: str
    content: bytes  # starts with a JSON object that does not name the index
    cost: int  # see `backpressure`


def send_in_batches(endpoint: BatchEndpoint, items: list[BatchItem]) -> Plan[list[Any]]:
    """Return a result or an error per item; raise `ClusterError` if a whole request is rejected."""
    results: list[Any] = [None] * len(items)
    retry_budget = RetryBudget(tolerates_throttling=endpoint.is_write)
    queue = _partition_items(endpoint, items, list(range(len(items))))
    while queue:
        batches, queue = queue[:_MAX_CONCURRENT_REQUESTS], queue[_MAX_CONCURRENT_REQUESTS:]
        responses = yield [_build_request(endpoint, [items[i] for i in b]) for b in batches]
        retry_positions: list[int] = []
        for batch, response in zip(batches, responses, strict=True):
            batch_results = _parse_response(endpoint, response, len(batch))
            if isinstance(batch_results, ClusterError):
                error = batch_results
                if smaller_batches := _split_rejected_batch(error, items, batch):
                    queue = smaller_batches + queue
                    continue
                if not isinstance(error, UnavailableError) and error.status != 413:
                    raise error
                batch_results = [error] * len(batch)
            for position, result in zip(batch, batch_results, strict=True):
                results[position] = result
                if isinstance(result, UnavailableError):
                    retry_positions.append(position)
        if len(retry_positions) < sum(map(len, batches)):
            retry_budget.reset()
        if retry_positions:
            first_error = results[retry_positions[0]]
            if (delay := retry_budget.compute_delay(first_error)) is None:
                return [first_error if result is None else result for result in results]
            queue = _partition_items(endpoint, items, retry_positions) + queue
            yield [SleepStep(delay)]
    return results


def _partition_items(
    endpoint: BatchEndpoint, items: list[BatchItem], positions: list[int]
) -> list[list[int]]:
    """Group `positions` in `items` into batches within the limits on count, size and cost."""
    batches: list[list[int]] = []
    size = cost = 0
    for position in positions:
        item = items[position]
        size, cost = size + len(item.content), cost + item.cost
        is_full = not batches or len(batches[-1]) == endpoint.max_items
        if is_full or size > _MAX_REQUEST_BYTES or cost > _MAX_REQUEST_COST:
            batches.append([])
            size, cost = len(item.content), item.cost
        batches[-1].append(position)
    return batches


def _split_rejected_batch(
    error: ClusterError, items: list[BatchItem], batch: list[int]
) -> list[list[int]]:
    """Return smaller batches that avoid `error`, or none if splitting cannot help."""
    if error.status == 413 and len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    by_index: dict[str, list[int]] = {}
    if "explicit index in" in str(error):  # rest.action.multi.allow_explicit_index is false
        for position in batch:
            by_index.setdefault(items[position].index_name, []).append(position)
    return list(by_index.values()) if len(by_index) > 1 else []


def _build_request(endpoint: BatchEndpoint, items: list[BatchItem]) -> Request:
    # Some proxies and roles allow a multi-request only under an index's own path.
    path = build_index_path(items[0].index_name, endpoint.name)
    if len(path) <= _MAX_PATH_LENGTH and len({item.index_name for item in items}) == 1:
        contents = [item.content for item in items]
    else:
        path, key = f"/{endpoint.name}", b"index" if endpoint.is_ndjson else b"_index"
        contents = [
            b'{"%b":%b,%b' % (key, encode_json(item.index_name), item.content[1:]) for item in items
        ]
    if endpoint.is_ndjson:
        body, content_type = b"".join(contents), "application/x-ndjson"
    else:
        body, content_type = b'{"docs":[%b]}' % b",".join(contents), "application/json"
    request = Request("POST", path, endpoint.params, body, content_type)
    request.response_type = endpoint.response_type
    request.timeout_factor = _WRITE_TIMEOUT_FACTOR if endpoint.is_write else 1
    request.cost = sum(item.cost for item in items)
    return request


def _parse_response(
    endpoint: BatchEndpoint, response: Response | ClusterError, item_count: int
) -> list[Any] | ClusterError:
    if isinstance(response, ClusterError):
        return response
    if response.status >= 300:
        return parse_error_response(*response, endpoint.name)
    results = endpoint.split_response(response.body, endpoint.name)
    if len(results) != item_count:
        message = f"{endpoint.name} returned {len(results)} results for {item_count} items"
        return UnavailableError(message)
    return results
