"""Runs blocking code, such as a load, in a thread whose requests go through asyncio."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from lmir_es.transport.drivers import AsyncDriver, Driver
from lmir_es.transport.plan import Plan

T = TypeVar("T")

_ITERATION_BATCH_SIZE = 100


class BridgeDriver(Driver):
    """A blocking driver for a worker thread, which executes plans on an `AsyncDriver`'s loop."""

    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver
        self._loop = asyncio.get_running_loop()
        self._pending: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._is_cancelled = False

    def _run_on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._is_cancelled:
                coroutine.close()
                raise CancelledError
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
            self._pending.add(future)
        try:
            return future.result()
        finally:
            with self._lock:
                self._pending.discard(future)

    def run(self, plan: Plan[T], cancelled: threading.Event | None = None) -> T:
        return self._run_on_loop(self._driver.run(plan))

    def make_blocking_iterator(self, items: AsyncIterable[T]) -> Iterator[T]:
        """Yield the asynchronous `items` in the calling thread."""
        iterator = aiter(items)

        async def read_batch() -> list[T]:  # a thread switch per item would dominate the time
            batch = []
            async for item in iterator:
                batch.append(item)
                if len(batch) == _ITERATION_BATCH_SIZE:
                    break
            return batch

        while batch := self._run_on_loop(read_batch()):
            yield from batch

    def make_blocking(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap `function` to run in the calling thread, and await its result on the event loop."""

        async def await_result(result: Awaitable[T]) -> T:
            return await result

        def call_function(*arguments: object) -> Any:
            result = function(*arguments)
            return (
                self._run_on_loop(await_result(result)) if inspect.isawaitable(result) else result
            )

        return call_function

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Schedule `function(*arguments)` on the event loop."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def cancel(self) -> None:
        """Cancel the pending plans, and make later ones raise `CancelledError`."""
        with self._lock:
            self._is_cancelled = True
            for future in self._pending:
                future.cancel()


async def run_in_thread(driver: AsyncDriver, function: Callable[[BridgeDriver], T]) -> T:
    """Call `function` in a thread, with a bridge to `driver`, and return its result."""
    bridge = BridgeDriver(driver)
    try:
        return await asyncio.to_thread(function, bridge)
    finally:
        bridge.cancel()
