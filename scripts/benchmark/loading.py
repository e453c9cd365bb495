"""Loading, against opensearch-py's bulk helper with one plain text field."""

import functools

from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import Table, format_with_ratio, measure_seconds

_TEMPORARY_INDEX = "bench-scratch"


def measure_loading(context: BenchmarkContext) -> Table:
    """Measure each loader's duration and the size of its index."""
    indices, count = context.indices, context.document_count // 10
    load = functools.partial(
        context.time_command, "index", "load", _TEMPORARY_INDEX, indices.create_corpus(count)
    )
    loaders = {
        "The bulk helper, `english` analyzer": lambda: indices.load_plain(
            [_TEMPORARY_INDEX], count
        ),
        "`lmir-es index load --language en`": lambda: load("--language", "en"),
        "`lmir-es index load`": load,
    }
    results = {}
    for label, loader in loaders.items():
        indices.delete(_TEMPORARY_INDEX)
        duration = measure_seconds(loader)
        # Merged, so that the size does not depend on which merges happen to be under way.
        context.client.indices.forcemerge(index=_TEMPORARY_INDEX, max_num_segments=1)
        segments = context.client.cat.segments(index=_TEMPORARY_INDEX, bytes="b", format="json")
        results[label] = duration, max(int(segment["size"]) for segment in segments) / 1e6
    indices.delete(_TEMPORARY_INDEX)
    plain_duration, plain_size = next(iter(results.values()))
    rows = [
        [
            label,
            format_with_ratio(duration, duration / plain_duration),
            format_with_ratio(size, size / plain_size),
        ]
        for label, (duration, size) in results.items()
    ]
    return Table([f"{count:,} documents", "seconds", "MB on disk"], rows)
