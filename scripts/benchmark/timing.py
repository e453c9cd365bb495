"""Interleaved timing of runners, and Markdown tables of the results."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

TimedRunner = Callable[[list[str]], float]
"""Runs a list of queries, and returns the measured duration in seconds."""


class Table(NamedTuple):
    """A table whose `str` is Markdown."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        lines = [self.headers, ["---", *["--:"] * (len(self.headers) - 1)], *self.rows]
        return "\n".join(f"| {' | '.join(map(_format_cell, line))} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 999 else f"{value:,.0f}"
    return str(value)


def format_with_ratio(value: float, ratio: float) -> str:
    """Format `value`, followed by its `ratio` to a baseline."""
    return f"{_format_cell(value)} ({ratio:.1f}×)"


def measure_seconds(function: Callable[[], object]) -> float:
    """Call `function`, and return its duration in seconds."""
    started_at = time.perf_counter()
    function()
    return time.perf_counter() - started_at


def create_runner(run_query: Callable[[str], object]) -> TimedRunner:
    """Return a runner that calls `run_query` for each query and discards the results."""
    return lambda queries: measure_seconds(lambda: [run_query(query) and None for query in queries])


def measure_mean_latencies(
    runners: Mapping[str, TimedRunner],
    queries: list[str],
    warm_up_queries: list[str],
    round_count: int,
) -> dict[str, float]:
    """Return each runner's mean ms per query. Each round has new queries and a new runner order."""
    for runner in runners.values():
        runner(warm_up_queries)
    names, totals = list(runners), dict.fromkeys(runners, 0.0)
    for round_index in range(round_count):
        first_index = round_index % len(names)
        for name in names[first_index:] + names[:first_index]:
            totals[name] += runners[name](queries[round_index::round_count])
    return {name: 1000 * total / len(queries) for name, total in totals.items()}
