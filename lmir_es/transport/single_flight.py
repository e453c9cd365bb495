"""Deduplicates concurrent plans with the same key, across threads and tasks."""

import copy
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from lmir_es.errors import UnavailableError
from lmir_es.transport.plan import Plan, WaitStep

T = TypeVar("T")

_OWNED_FLIGHTS: ContextVar[tuple[Future[Any], ...]] = ContextVar("owned_flights", default=())
_ABORTED = object()
_MAX_IDLE_ROUNDS = 16


class _LeaderFailure(NamedTuple):
    error: UnavailableError


def is_flight_leader() -> bool:
    """Return whether others can be waiting for this thread or task, which then must not block."""
    return any(not flight.done() for flight in _OWNED_FLIGHTS.get())


class SingleFlight:
    """It retains no result, so a shared plan should fill a cache that callers check first."""

    def __init__(self) -> None:
        self._flights: dict[Hashable, Future[Any]] = {}

    def run_once(self, key: Hashable, create_plan: Callable[[], Plan[T]]) -> Plan[T]:
        """Return the result of the plan in flight for `key`, or else run `create_plan()`.

        If the leader is cancelled or fails, a follower takes over. `UnavailableError` is raised in
        all followers, so that they do not exhaust their retries one after another.
        """
        key = (os.getpid(), key)  # a forked child has none of its parent's leaders
        own_flight: Future[Any] = Future()
        own_flight.set_running_or_notify_cancel()  # so that no follower can cancel it
        while (flight := self._flights.setdefault(key, own_flight)) is not own_flight:
            idle_rounds = 0
            while not flight.done():
                [was_idle] = yield [WaitStep(flight)]
                idle_rounds = idle_rounds + 1 if was_idle else 0
                if idle_rounds == _MAX_IDLE_ROUNDS:  # the leaders can be waiting for each other
                    return (yield from create_plan())
            result: T = flight.result()
            if isinstance(result, _LeaderFailure):
                raise copy.copy(result.error)
            if result is not _ABORTED:
                return result
        outcome: Any = _ABORTED
        try:
            active_flights = (flight for flight in _OWNED_FLIGHTS.get() if not flight.done())
            _OWNED_FLIGHTS.set((*active_flights, own_flight))
            result = outcome = yield from create_plan()
            return result
        except UnavailableError as error:
            outcome = _LeaderFailure(copy.copy(error))
            raise
        finally:
            del self._flights[key]
            own_flight.set_result(outcome)
