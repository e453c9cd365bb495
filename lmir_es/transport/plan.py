"""Plans: generators that describe I/O without doing it, shared by sync, async and batch calls.

A plan yields a list of steps and receives a list with one result per step; the result of a failed
step is an exception. `run_concurrently` advances many plans in lockstep, and `merge_steps` combines
their `MergeableStep`s, which turns a batch of searches into one request.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, overload

from lmir_es.errors import LmirError

T = TypeVar("T")
ErrorT = TypeVar("ErrorT", bound=LmirError)


class ClusterResource(Protocol):
    """State that a request opens on the cluster. The driver closes it if the plan is aborted."""

    def record_response(self, response: Any) -> None:
        """Store the handle that `response` contains."""

    def close(self) -> "Plan[None]":
        """Release the resource on the cluster."""


@dataclass(slots=True)
class Request:
    """An HTTP request. `is_retryable` derives from its method and path whether it is retried."""

    method: str
    path: str
    params: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    timeout_factor: float = 1  # multiplies the connection's timeout
    response_type: Any = Any  # the type that a successful response is decoded into
    resource: ClusterResource | None = None
    allows_retry: bool = True  # False disables the retries of an idempotent request too
    cost: int = 0  # see `backpressure`; by default, the length of the body

    @property
    def endpoint(self) -> str:
        """The API's name in the path, such as `_search`, or an empty string."""
        segments = self.path.split("/")
        return next((name for name in segments if name.startswith("_") and name != "_all"), "")


class Response(NamedTuple):
    """An HTTP response with its decoded body."""

    status: int
    body: Any


class Transport(Protocol):
    """Sends requests to a cluster. In an asynchronous transport both methods are coroutines."""

    def send(self, request: Request, timeout: float) -> Any:
        """Return the `Response` to `request`, or a `ClusterError` if none was received."""

    def close(self) -> Any:
        """Close the connections that the transport owns."""


class SleepStep(NamedTuple):
    """A step that sleeps."""

    seconds: float


class MergeableStep(NamedTuple):
    """Steps with equal `run_batch` share one call of it, which returns a result per `item`."""

    run_batch: "Callable[[list[Any]], Plan[list[Any]]]"
    item: Any


class CallStep(NamedTuple):
    """A step that calls a user's sync or async function. Its result is the value or exception."""

    function: Callable[[], Any]


class WaitStep(NamedTuple):
    """Waits for a `SingleFlight` leader. Its result is whether the plan had no other step."""

    future: Future[Any]


Step: TypeAlias = Request | SleepStep | MergeableStep | CallStep | WaitStep
Plan: TypeAlias = Generator[list[Step], list[Any], T]


def run_steps(steps: Iterable[Step]) -> Plan[list[Any]]:
    """Run `steps` concurrently and return their results; raise the first error."""
    steps = list(steps)
    results = (yield steps) if steps else []
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def return_value(value: T) -> Plan[T]:
    """Return a plan that has no steps and returns `value`."""
    yield from ()
    return value


def catch_error(plan: Plan[T], error_type: type[ErrorT]) -> Plan[T | ErrorT]:
    """Run `plan`, and return an error of `error_type` instead of raising it."""
    try:
        return (yield from plan)
    except error_type as error:
        return error


@overload
def run_concurrently(plans: Iterator[Plan[T]]) -> Plan[list[T]]: ...
@overload
def run_concurrently(plans: Iterable[Plan[Any]]) -> Plan[list[Any]]: ...
def run_concurrently(plans: Iterable[Plan[Any]]) -> Plan[list[Any]]:
    """Run `plans` in lockstep and return their results. If one raises, close the others."""
    running = list(plans)
    if len(running) == 1:
        return [(yield from running[0])]
    results: list[Any] = [None] * len(running)
    inputs: dict[int, Any] = dict.fromkeys(range(len(running)))
    try:
        while True:
            steps: list[Step] = []
            slices = {}
            for index, plan_input in inputs.items():
                try:
                    plan_steps = running[index].send(plan_input)
                except StopIteration as stop:
                    results[index] = stop.value
                else:
                    slices[index] = slice(len(steps), len(steps) + len(plan_steps))
                    steps += plan_steps
            if not slices:
                return results
            step_results = yield steps
            inputs = {index: step_results[span] for index, span in slices.items()}
    except BaseException:
        for plan in running:
            plan.close()
        raise


def merge_steps(plan: Plan[T]) -> Plan[T]:
    """Run `plan`, replacing each group of its `MergeableStep`s with the steps of one batch."""
    step_results: Any = None
    try:
        while True:
            try:
                steps = plan.send(step_results)
            except StopIteration as stop:
                result: T = stop.value
                return result
            if MergeableStep in map(type, steps):
                step_results = yield from _run_grouped(steps)
            else:
                step_results = yield steps
    finally:
        plan.close()


def _run_grouped(steps: list[Step]) -> Plan[list[Any]]:
    groups: dict[Any, list[int]] = {}
    items = []
    for position, step in enumerate(steps):
        run_batch, item = step if isinstance(step, MergeableStep) else (_run_unmerged, step)
        groups.setdefault(run_batch, []).append(position)
        items.append(item)
    batches = (
        catch_error(run_batch([items[position] for position in positions]), LmirError)
        for run_batch, positions in groups.items()
    )
    batch_results = yield from merge_steps(run_concurrently(batches))
    results: list[Any] = [None] * len(steps)
    for positions, batch in zip(groups.values(), batch_results, strict=True):
        for offset, position in enumerate(positions):
            results[position] = batch if isinstance(batch, LmirError) else batch[offset]
    return results


def _run_unmerged(steps: list[Step]) -> Plan[list[Any]]:
    return (yield steps)
