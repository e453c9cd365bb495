"""User callbacks and single-flight execution under both drivers. No request is sent."""

import asyncio
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from lmir_es.errors import InputError, UnavailableError
from lmir_es.transport.drivers import AsyncDriver, Driver
from lmir_es.transport.failures import is_retryable
from lmir_es.transport.plan import (
    CallStep,
    MergeableStep,
    Request,
    SleepStep,
    run_concurrently,
    run_steps,
)
from lmir_es.transport.single_flight import SingleFlight

SYNC_DRIVER, ASYNC_DRIVER = Driver(None, 1), AsyncDriver(None, 1)
with_both_drivers = pytest.mark.parametrize(
    "run",
    [SYNC_DRIVER.run, lambda plan: asyncio.run(ASYNC_DRIVER.run(plan))],
    ids=["sync", "async"],
)


async def compute_reciprocal(value):
    await asyncio.sleep(0)
    return 1 / value


@with_both_drivers
def test_call_step_returns_result_or_exception(run):
    def call_functions():
        functions = (
            lambda: 1,
            lambda: compute_reciprocal(2),
            lambda: 1 / 0,
            lambda: compute_reciprocal(0),
        )
        return (yield list(map(CallStep, functions)))

    one, half, *errors = run(call_functions())
    assert (one, half, *map(type, errors)) == (1, 0.5, ZeroDivisionError, ZeroDivisionError)


def test_sync_driver_runs_coroutines_in_nested_event_loops():
    async def run_nested_plan():
        return SYNC_DRIVER.run(run_steps([CallStep(lambda: compute_reciprocal(4))]))

    async def run_in_event_loop():
        return SYNC_DRIVER.run(run_steps([CallStep(run_nested_plan)]))

    assert asyncio.run(run_in_event_loop()) == [[0.25]]


def test_blocking_functions_do_not_block_event_loop():
    async def main():
        def block_on_event_loop():
            return asyncio.run_coroutine_threadsafe(compute_reciprocal(1), loop).result(5)

        loop = asyncio.get_running_loop()
        plans = (run_steps([CallStep(block_on_event_loop)]) for _ in range(5))
        return await ASYNC_DRIVER.run(run_steps([CallStep(block_on_event_loop)])), [
            r async for r in ASYNC_DRIVER.stream_results(plans)
        ]

    assert asyncio.run(main()) == ([1], [[1]] * 5)


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("GET", "/docs/_stats/docs", True),
        ("POST", "/_all/_search", True),
        ("PUT", "/docs", True),
        ("PUT", "/docs/_mapping", True),
        ("POST", "/_search/scroll", False),
        ("POST", "/docs/_doc", False),
        ("POST", "/docs/_update/_search", False),
        ("PUT", "/docs/_create/1", False),
        ("POST", "/_reindex", False),
    ],
)
def test_only_idempotent_requests_are_retryable(method, path, expected):
    assert is_retryable(Request(method, path)) == expected
    assert not is_retryable(Request(method, path, allows_retry=False))


class SharedWork:
    def __init__(self, *failures):
        self.flight, self.started, self.failures = SingleFlight(), Counter(), list(failures)

    def get(self, key, seconds=0.001):
        def run_work():
            self.started[key] += 1
            for _ in range(3):
                yield [SleepStep(seconds)]
            if self.failures:
                raise self.failures.pop()
            return key

        return self.flight.run_once(key, run_work)


@with_both_drivers
def test_concurrent_plans_share_one_execution(run):
    work = SharedWork()
    assert run(run_concurrently(map(work.get, "abaab"))) == list("abaab")
    assert work.started == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("failures", "start_count", "failure_count"),
    [([], 1, 0), ([InputError("x")], 2, 1), ([UnavailableError("x")], 1, 8)],
)
def test_threads_share_execution_and_handle_leader_failure(failures, start_count, failure_count):
    work, barrier = SharedWork(*failures), threading.Barrier(8)

    def run_after_barrier():
        barrier.wait()
        return SYNC_DRIVER.run(work.get("a", 0.05))

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(run_after_barrier) for _ in range(8)]
    assert [o.result() for o in futures if not o.exception()] == ["a"] * (8 - failure_count)
    assert work.started["a"] == start_count


def test_cancelled_leader_or_follower_does_not_affect_other_callers():
    async def main():
        tasks = [asyncio.create_task(ASYNC_DRIVER.run(work.get("a", 0.01))) for _ in range(5)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        tasks[1].cancel()
        return await asyncio.gather(*tasks[2:])

    work = SharedWork()
    assert asyncio.run(main()) == ["a"] * 3
    assert work.started["a"] == 2


def test_nested_shared_and_merged_plans_do_not_deadlock():
    flight = SingleFlight()

    def run_random_plan(rng, depth):
        yield [SleepStep(0.0002)]
        if depth:
            yield from run_concurrently(create_random_subplan(rng, depth - 1) for _ in range(2))

    def create_random_subplan(rng, depth):
        if rng.random() < 0.6:
            return flight.run_once(rng.randrange(3), lambda: run_random_plan(rng, depth))
        return run_steps([MergeableStep(run_concurrently, run_random_plan(rng, depth))])

    threads = [
        threading.Thread(
            target=SYNC_DRIVER.run, args=[run_random_plan(random.Random(seed), 4)], daemon=True
        )
        for seed in range(24)
    ]
    deadline = time.monotonic() + 20
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    assert not any(thread.is_alive() for thread in threads)
