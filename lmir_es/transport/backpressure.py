"""Limits the load that one connection puts on the cluster, across threads and tasks.

A request's cost is measured in bytes of query DSL, each of which takes about 30 bytes of the
cluster's heap once parsed. Documents, hits and term vectors are converted to that unit.
"""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

MAX_BYTES_IN_FLIGHT = 2 << 20
# Cheaper requests never queue behind a batch; the connection pool's size limits them.
MIN_LIMITED_COST = 32 << 10
COST_PER_HIT = 8
COST_PER_TOKEN = 2
DOCUMENT_BYTES_PER_COST_UNIT = 8


class InFlightByteLimit:
    """A weighted FIFO semaphore. A request that exceeds the whole limit runs alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._available = MAX_BYTES_IN_FLIGHT
        self._queue: deque[tuple[int, Future[None]]] = deque()

    @contextmanager
    def reserve_capacity(self, cost: int) -> Iterator[Future[None]]:
        """Reserve `cost` for the block, and yield a future that completes when it is granted."""
        cost = min(cost, MAX_BYTES_IN_FLIGHT)
        granted: Future[None] = Future()
        granted.set_running_or_notify_cancel()  # only exiting the block cancels a reservation
        with self._lock:
            self._queue.append((cost, granted))
            self._grant_reservations()
        try:
            yield granted
        finally:
            with self._lock:
                if granted.done():
                    self._available += cost
                else:
                    self._queue.remove((cost, granted))
                self._grant_reservations()

    def _grant_reservations(self) -> None:
        while self._queue and self._queue[0][0] <= self._available:
            cost, granted = self._queue.popleft()
            self._available -= cost
            granted.set_result(None)
