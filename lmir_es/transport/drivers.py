"""The two drivers that execute plans: one with threads and one with asyncio."""

import asyncio
import copy
import functools
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, Self, TypeVar

from lmir_es.transport.api import IndexSearch, Scroll
from lmir_es.transport.backpressure import MIN_LIMITED_COST, InFlightByteLimit
from lmir_es.transport.plan import (
    CallStep,
    ClusterResource,
    Plan,
    Request,
    SleepStep,
    Step,
    Transport,
    WaitStep,
    merge_steps,
)
from lmir_es.transport.responses import RawHit
from lmir_es.transport.single_flight import is_flight_leader

T = TypeVar("T")

# Enough to keep the cluster busy while this process parses a response, with bounded memory.
_MAX_CONCURRENT_PLANS = 3
_SENDER_THREADS = 16
_NEVER_CANCELLED = threading.Event()
_THREAD_STATE = threading.local()


def _get_sleep_seconds(steps: list[Step]) -> float:
    return max((step.seconds for step in steps if isinstance(step, SleepStep)), default=0)


def _get_cost(request: Request) -> int:
    return request.cost or len(request.body or b"")


def _get_blocking_futures(steps: list[Step]) -> list[Future[Any]]:
    """Return the futures of `steps` if all are `WaitStep`s, and otherwise none."""
    futures = [step.future for step in steps if isinstance(step, WaitStep)]
    return futures if len(futures) == len(steps) else []


async def _await_result_or_error(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except Exception as error:
        return error


@functools.cache
def _get_background_loop(pid: int, depth: int) -> asyncio.AbstractEventLoop:
    """Return a permanent loop, because the clients in users' coroutines are bound to one loop.

    A blocking search made inside such a coroutine uses the loop of the next `depth`.
    """
    loop = asyncio.new_event_loop()
    loop.call_soon(setattr, _THREAD_STATE, "depth", depth + 1)
    threading.Thread(target=loop.run_forever, name="lmir-es-loop", daemon=True).start()
    return loop


def _start_call(call: CallStep) -> Any:
    """Return the value or exception of `call`, or a future of it if the function is async."""
    try:
        result = call.function()
    except Exception as error:
        return error
    if not inspect.isawaitable(result):
        return result
    loop = _get_background_loop(os.getpid(), getattr(_THREAD_STATE, "depth", 0))
    return asyncio.run_coroutine_threadsafe(_await_result_or_error(result), loop)


class Driver:
    """Executes plans on the calling thread, with a thread pool for concurrent requests."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport = transport
        self._timeout = timeout
        # Keyed by pid: a forked child would wait forever for its parent's threads.
        self._get_executor = functools.cache(
            lambda pid: ThreadPoolExecutor(_SENDER_THREADS, "lmir-es")
        )
        self._get_byte_limit = functools.cache(lambda pid: InFlightByteLimit())

    def _send_request(self, request: Request) -> Any:
        timeout = self._timeout * request.timeout_factor
        if (cost := _get_cost(request)) < MIN_LIMITED_COST:
            response = self._transport.send(request, timeout)
        else:
            with self._get_byte_limit(os.getpid()).reserve_capacity(cost) as granted:
                granted.result()
                response = self._transport.send(request, timeout)
        if request.resource:
            request.resource.record_response(response)
        return response

    def _execute_steps(
        self,
        steps: list[Step],
        resources: dict[ClusterResource, Future[Any]],
        cancelled: threading.Event,
    ) -> list[Any]:
        if futures := _get_blocking_futures(steps):
            if not is_flight_leader():
                wait(futures, return_when=FIRST_COMPLETED)
            return [True] * len(steps)
        if (seconds := _get_sleep_seconds(steps)) and cancelled.wait(seconds):
            raise CancelledError
        results: list[Any] = [None] * len(steps)
        calls = [(index, step) for index, step in enumerate(steps) if isinstance(step, CallStep)]
        inline = None  # one request is sent from this thread, which would otherwise be idle
        try:
            for index, step in enumerate(steps):
                if not isinstance(step, Request):
                    continue
                # Ctrl-C must not interrupt a response that has a resource's handle.
                if inline or calls or step.resource:
                    executor = self._get_executor(os.getpid())
                    results[index] = executor.submit(self._send_request, step)
                    if step.resource:
                        resources[step.resource] = results[index]
                else:
                    inline = index, step
            if inline:
                index, request = inline
                results[index] = self._send_request(request)
            for index, call in calls:
                results[index] = _start_call(call)
            return [result.result() if isinstance(result, Future) else result for result in results]
        except BaseException:
            for result in results:
                if isinstance(result, Future):
                    result.cancel()
            raise

    def run(self, plan: Plan[T], cancelled: threading.Event = _NEVER_CANCELLED) -> T:
        """Return the result of `plan`; raise `CancelledError` once `cancelled` is set.

        If the plan fails or is interrupted, close the resources that it opened on the cluster.
        """
        plan = merge_steps(plan)
        resources: dict[ClusterResource, Future[Any]] = {}
        step_results: Any = None
        try:
            while True:
                try:
                    steps = plan.send(step_results)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                if cancelled.is_set():
                    raise CancelledError
                step_results = self._execute_steps(steps, resources, cancelled)
        except BaseException:
            plan.close()
            for resource, pending_response in resources.items():
                if not pending_response.cancelled():
                    wait([pending_response])
                self.run(resource.close())
            raise

    def stream_results(self, plans: Iterable[Plan[T]]) -> Generator[T, None, None]:
        """Yield the results of `plans` in order, running a few of them concurrently."""
        running: deque[Future[T]] = deque()
        cancelled = threading.Event()
        # Exiting waits for the requests in flight, so that none arrives after the caller's next.
        with ThreadPoolExecutor(_MAX_CONCURRENT_PLANS, thread_name_prefix="lmir-es") as executor:
            try:
                for plan in plans:
                    running.append(executor.submit(self.run, plan, cancelled))
                    if len(running) > _MAX_CONCURRENT_PLANS:
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                cancelled.set()

    def scroll_hits(self, request: IndexSearch) -> Generator[list[RawHit], None, None]:
        """Yield every hit of `request`, one scroll page at a time."""
        scroll = Scroll(request)
        try:
            while hits := self.run(scroll.fetch_page()):
                yield hits
        finally:
            self.run(scroll.close())

    def close(self) -> None:
        """Stop the thread pool and close the transport."""
        self._get_executor(os.getpid()).shutdown()
        self._get_executor.cache_clear()
        self._transport.close()


class AsyncDriver:
    """Executes plans on the running event loop."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport = transport
        self._timeout = timeout
        self._byte_limit = InFlightByteLimit()
        # These outlive a caller that is cancelled twice.
        self._cleanup_tasks: set[asyncio.Task[None]] = set()

    def copy_with_transport(self, transport: Transport) -> Self:
        """Return a driver that uses `transport` and shares this one's limit on bytes in flight."""
        driver = copy.copy(self)
        driver._transport = transport
        return driver

    async def _send_request(self, request: Request) -> Any:
        timeout = self._timeout * request.timeout_factor
        if (cost := _get_cost(request)) < MIN_LIMITED_COST:
            response = await self._transport.send(request, timeout)
        else:
            with self._byte_limit.reserve_capacity(cost) as granted:
                await asyncio.wrap_future(granted)
                response = await self._transport.send(request, timeout)
        if request.resource:
            request.resource.record_response(response)
        return response

    async def _execute_call(self, call: CallStep) -> Any:
        if inspect.iscoroutinefunction(call.function):
            return await call.function()
        result = await asyncio.to_thread(call.function)
        return await result if inspect.isawaitable(result) else result

    async def _execute_step(self, step: Step, resources: dict[ClusterResource, Any]) -> Any:
        if isinstance(step, CallStep):
            return await _await_result_or_error(self._execute_call(step))
        if not isinstance(step, Request):
            return None
        if not step.resource:
            return await self._send_request(step)
        # Cancellation must not interrupt a response that has a resource's handle.
        resources[step.resource] = asyncio.create_task(self._send_request(step))
        return await asyncio.shield(resources[step.resource])

    async def _execute_steps(
        self, steps: list[Step], resources: dict[ClusterResource, Any]
    ) -> list[Any]:
        if futures := _get_blocking_futures(steps):
            if not is_flight_leader():
                awaitables = [asyncio.wrap_future(future) for future in futures]
                await asyncio.wait(awaitables, return_when=FIRST_COMPLETED)
            return [True] * len(steps)
        if seconds := _get_sleep_seconds(steps):
            await asyncio.sleep(seconds)
        if len(steps) == 1:
            return [await self._execute_step(steps[0], resources)]
        return await asyncio.gather(*(self._execute_step(step, resources) for step in steps))

    async def _close_resources(self, resources: dict[ClusterResource, Any]) -> None:
        await asyncio.wait(resources.values())
        for resource in resources:
            await self.run(resource.close())

    async def run(self, plan: Plan[T]) -> T:
        """Return the result of `plan`. If it fails or is cancelled, close its resources."""
        plan = merge_steps(plan)
        resources: dict[ClusterResource, Any] = {}
        step_results: Any = None
        try:
            while True:
                try:
                    steps = plan.send(step_results)
                except StopIteration as stop:
                    result: T = stop.value
                    return result
                step_results = await self._execute_steps(steps, resources) if steps else []
        except (Exception, asyncio.CancelledError, KeyboardInterrupt):
            plan.close()
            if resources:
                cleanup = asyncio.create_task(self._close_resources(resources))
                self._cleanup_tasks.add(cleanup)
                cleanup.add_done_callback(self._cleanup_tasks.discard)
                await asyncio.shield(cleanup)
            raise

    async def stream_results(self, plans: Iterable[Plan[T]]) -> AsyncGenerator[T, None]:
        """Yield the results of `plans` in order, running a few of them concurrently."""
        running: deque[asyncio.Task[T]] = deque()
        try:
            for plan in plans:
                running.append(asyncio.create_task(self.run(plan)))
                if len(running) >= _MAX_CONCURRENT_PLANS:
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def close(self) -> None:
        """Wait for pending cleanups, and close the transport."""
        await asyncio.gather(*self._cleanup_tasks)
        await self._transport.close()
