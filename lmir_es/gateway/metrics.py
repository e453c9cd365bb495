"""Prometheus metrics. Each worker writes its own file, and a scrape adds up all the files."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

_REQUESTS = Counter(
    "lmir_es_requests",
    "Requests by outcome and reason. Each search of an _msearch counts as one.",
    ["endpoint", "outcome", "reason"],
    registry=None,
)
_UPSTREAM_SECONDS = Histogram(
    "lmir_es_upstream_seconds",
    "Time that a request spent on the cluster and in transfer.",
    ["endpoint"],
    buckets=_BUCKETS,
    registry=None,
)
_ADDED_SECONDS = Histogram(
    "lmir_es_added_seconds",
    "The rest of the time that a request spent in the gateway.",
    ["endpoint"],
    buckets=_BUCKETS,
    registry=None,
)


def count_request(endpoint: str, outcome: str, reason: str) -> None:
    """Increment the request counter with these labels."""
    _REQUESTS.labels(endpoint, outcome, reason).inc()


def record_times(endpoint: str, upstream_seconds: float, added_seconds: float) -> None:
    """Record one request's time upstream and in the gateway."""
    _UPSTREAM_SECONDS.labels(endpoint).observe(upstream_seconds)
    _ADDED_SECONDS.labels(endpoint).observe(added_seconds)


def render_metrics() -> bytes:
    """Return the metrics of all workers in Prometheus's text format."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)
