"""Limits a window by the bytes of its sources, which bounds the cost of large documents.

The size depends only on the hits, so all pages and processes agree on it. The estimate only
decides how many hits are fetched. If it was too low, the search is sent again in full.
"""

import math
from collections.abc import Hashable, Iterable

SOURCE_BYTES_PER_HIT = 5000
MIN_WINDOW = 10
_MARGIN = 1.2
_DECAY = 0.98  # for each smaller window, so that a varied index rarely costs a second request
_MAX_KEYS = 16


def limit_window_size(source_sizes: Iterable[int], window_size: int) -> int:
    """Return `window_size`, or the fewer hits whose sources reach its limit in bytes."""
    remaining_bytes = window_size * SOURCE_BYTES_PER_HIT
    for hit_count, size in enumerate(source_sizes, 1):
        remaining_bytes -= size
        if remaining_bytes <= 0 and hit_count >= MIN_WINDOW:
            return min(hit_count, window_size)
    return window_size


class WindowSizeEstimator:
    """The recent window sizes of one index name. A race between threads only loses an update."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, float] = {}

    def estimate_size(self, key: Hashable) -> int | None:
        """Return how many hits to fetch for searches like `key`, or None if none was recorded."""
        size = self._sizes.get(key)
        return None if size is None else math.ceil(size * _MARGIN)

    def record_size(self, key: Hashable, size: int) -> None:
        """Record that a search like `key` had a window of `size` hits."""
        if key not in self._sizes and len(self._sizes) >= _MAX_KEYS:
            self._sizes = {}
        self._sizes[key] = max(size, _DECAY * self._sizes.get(key, 0))
