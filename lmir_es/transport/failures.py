"""The retry policy, and the conversion of the engines' error responses to `ClusterError`."""

import random
from collections.abc import Iterator
from typing import Any

from lmir_es.errors import AccessError, ClusterError, NotFoundError, UnavailableError
from lmir_es.transport.engine_modules import find_missing_module
from lmir_es.transport.plan import Request

AMAZON_SERVERLESS_MESSAGE = (
    "Amazon OpenSearch Serverless is not supported: it lacks APIs that exact scores need; "
    "use a managed domain"
)
_FIRST_DELAY = 0.05
_MAX_DELAY = 2.0
_RETRY_BUDGET = 8
# A retry costs 1 by default. A timeout or a failed first connection rarely recovers, so costs more.
_RETRY_COSTS = {"timeout": 5, "never_reached": 3}
_THROTTLED_RETRY_COST = _RETRY_BUDGET / 35  # about a minute of retries
TRANSIENT_STATUSES = {429, 502, 503, 504}
# A shard reports these, often with status 400 or 500, while it relocates or its node fails.
_TRANSIENT_ERROR_TYPES = (
    "rejected_execution",
    "circuit_breaking",
    "no_shard_available",
    "node_closed",
    "node_disconnected",
    "node_not_connected",
    "connect_transport",
    "illegal_index_shard_state",
    "shard_not_found",
    "search_context_missing",
    "task_cancelled",
    "unavailable_shards",
)
_READ_ENDPOINTS = {"_search", "_msearch", "_mtermvectors", "_mget"}
# Repeating one of these leaves the cluster in the same state as sending it once.
_IDEMPOTENT_ENDPOINTS = {
    *_READ_ENDPOINTS,
    *("_count", "_analyze", "_refresh", "_delete_by_query"),
    *("_mapping", "_settings", "_block", "_clone", "_aliases", "_close", "_open"),
}
_REQUIRED_PRIVILEGES = {
    "_mapping": "view_index_metadata (OpenSearch: indices:admin/mappings/get)",
    **dict.fromkeys(_READ_ENDPOINTS, "read (OpenSearch: read and cluster_composite_ops_ro)"),
    "_bulk": "write (OpenSearch: write and cluster_composite_ops)",
    "_delete_by_query": "read and delete (OpenSearch: also indices:data/read/scroll*)",
    "_analyze": "manage (OpenSearch: indices:admin/analyze)",
    **dict.fromkeys(("_block", "_clone", "_aliases", "_close", "_open"), "manage"),
    "_refresh": "maintenance or manage",
}


def is_retryable(request: Request) -> bool:
    """Return whether `request` may be sent again. An unlisted endpoint allows only GET and HEAD."""
    # A scroll advances even if its response is lost, so a retry would skip a page.
    if not request.allows_retry or request.path.startswith("/_search/scroll"):
        return False
    if request.method in ("GET", "HEAD"):
        return True
    if not request.endpoint:  # creating or deleting an index
        return request.method in ("PUT", "DELETE")
    return request.endpoint in _IDEMPOTENT_ENDPOINTS


class RetryBudget:
    """Exponential backoff: up to 8 retries in about 7 seconds since the last progress.

    `tolerates_throttling` retries HTTP 429 for a minute, for work that is costly to abandon.
    """

    def __init__(self, *, tolerates_throttling: bool = False) -> None:
        self._tolerates_throttling = tolerates_throttling
        self.reset()

    def reset(self) -> None:
        """Restore the whole budget, after progress."""
        self._retry_count = 0
        self._total_cost = 0.0

    def compute_delay(self, error: UnavailableError) -> float | None:
        """Charge a retry for `error`; return its jittered delay in seconds, or None to give up."""
        is_throttled = self._tolerates_throttling and error.status == 429
        self._total_cost += (
            _THROTTLED_RETRY_COST if is_throttled else _RETRY_COSTS.get(error.kind, 1)
        )
        if self._total_cost > _RETRY_BUDGET:
            return None
        seconds: float = min(_MAX_DELAY, _FIRST_DELAY * 2**self._retry_count)
        self._retry_count += 1
        return seconds * random.uniform(0.75, 1.25)


def parse_error_response(status: int | None, body: Any, endpoint: str) -> ClusterError:
    """Return the error for the `status` and `body` of a failed request or item of `endpoint`."""
    error = _classify_error(status, body, endpoint)
    error.body = body
    return error


def _classify_error(status: int | None, body: Any, endpoint: str) -> ClusterError:
    causes = list(_iterate_causes(body.get("error") if isinstance(body, dict) else None))
    error_types = " ".join(str(cause.get("type")) for cause in causes)
    cause: dict[str, Any] = next((cause for cause in reversed(causes) if cause.get("reason")), {})
    kind = str(cause.get("type", ""))
    reason = str(cause.get("reason", f"HTTP {status}"))[:500]
    if "index_not_found" in error_types:
        return NotFoundError(reason, status=404, kind="index_not_found_exception")
    if status == 401:
        return AccessError("the cluster did not accept the credentials (HTTP 401)", status=401)
    if status == 407:
        return AccessError("the proxy did not accept its credentials (HTTP 407)", status=407)
    if "Unsupported request type for filter level DLS" in reason:
        message = (
            f"OpenSearch refuses {endpoint} under filter-level document-level security, which a "
            "terms lookup in a role or plugins.security.dls.mode selects; search_body and the "
            "gateway work with the default model"
        )
        return AccessError(message, status=403, kind=kind)
    if status == 403 or "security_exception" in error_types:
        message = f"{endpoint} was forbidden ({reason})"
        if endpoint in _REQUIRED_PRIVILEGES and status != 400:
            message += f"; it needs the privilege {_REQUIRED_PRIVILEGES[endpoint]}"
        return AccessError(message, status=403, kind=kind)
    if status == 413:
        message = f"the {endpoint} request is too large for the cluster or its proxy (HTTP 413)"
        return ClusterError(message, status=413)
    if status in TRANSIENT_STATUSES or any(name in error_types for name in _TRANSIENT_ERROR_TYPES):
        message = f"{endpoint} failed on the cluster: {reason}"
        return UnavailableError(message, status=status, kind=kind)
    if kind == "index_closed_exception":
        reason = f"the index {cause.get('index')!r} is closed"
    if module := find_missing_module(reason):
        reason += f" (the module {module} is not installed)"
    return ClusterError(f"the cluster rejected {endpoint}: {reason}", status=status, kind=kind)


def find_partial_result_error(response: dict[str, Any]) -> ClusterError | None:
    """Return an error if the successful search `response` timed out or lacks a shard."""
    shards = response.get("_shards", {})
    if response.get("timed_out"):
        return UnavailableError("the search timed out on the cluster, so its results are partial")
    if shards.get("failed") or shards.get("successful") != shards.get("total"):
        reasons = [failed.get("reason", {}).get("reason") for failed in shards.get("failures", [])]
        return UnavailableError(
            f"only {shards.get('successful')} of {shards.get('total')} shards responded"
            + (f": {reasons[0]}" if reasons else "")
        )
    return None


def _iterate_causes(error: Any) -> Iterator[dict[str, Any]]:
    """Yield `error` and its causes, the most specific last."""
    if isinstance(error, str):
        yield {"reason": error}
    elif isinstance(error, dict):
        yield error
        yield from _iterate_causes(error.get("caused_by"))
        for shard in error.get("failed_shards", [])[:1]:
            yield from _iterate_causes(shard.get("reason"))
