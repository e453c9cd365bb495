"""The cache of one index name, and its rule of validity.

A cached value has a version, which names the data that it was computed from, and is used only if
the cluster confirms that version in a request sent after the call began.

The versions are in `IndexState`: the indices' UUIDs for every value, and the revision for a value
that depends on the live documents. A call runs with the cached state and validates it in parallel
with its search (validation.py). On a mismatch it reloads the state and runs again (session.py).
The UUIDs cost a request of their own, which a call can skip if it reads no cached value and the
shards' counts confirm its totals.

Configuration can change without a write, and is too large to compare on every call. So mappings and
settings are also reloaded after `CONFIGURATION_TTL`.
"""

import functools
import os
import secrets
import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from cachetools import LRUCache

from lmir_es.collection.revision import Revision
from lmir_es.collection.schema import Schema
from lmir_es.transport.single_flight import SingleFlight

CONFIGURATION_TTL = 60.0  # seconds
_CAPACITY_BYTES = 64_000_000
_ENTRY_BYTES = 500  # a key, a small value and the LRU cache's bookkeeping


class StaleError(Exception):
    """Signals `open_search` that the cached `IndexState` is outdated. It never reaches a user."""


class VersionedStore:
    """A thread-safe LRU cache in which a value is found only by its key and an equal version."""

    def __init__(self, capacity_bytes: int = _CAPACITY_BYTES) -> None:
        # One per process, because a fork can copy a lock that another thread holds.
        self._get_lock_and_entries = functools.cache(
            lambda pid: (threading.Lock(), LRUCache[Hashable, Any](capacity_bytes, itemgetter(2)))
        )
        self._pinned: dict[Hashable, tuple[Any, object]] = {}

    def get_many(self, keys: Iterable[Hashable], version: object = None) -> list[Any]:
        """Return the value of each of `keys` at `version`, or None. It takes the lock once."""
        lock, entries = self._get_lock_and_entries(os.getpid())
        with lock:
            found = [entries.get(key) or self._pinned.get(key) for key in keys]
        return [entry[0] if entry and entry[1] == version else None for entry in found]

    def get(self, key: Hashable, version: object = None) -> Any:
        """Return the value of `key` at `version`, or None."""
        return self.get_many([key], version)[0]

    def put(self, key: Hashable, value: Any, version: object = None, size_bytes: int = 0) -> None:
        """Store `value`, unless its estimated `size_bytes` exceeds the capacity."""
        lock, entries = self._get_lock_and_entries(os.getpid())
        size_bytes += _ENTRY_BYTES
        if size_bytes <= entries.maxsize:
            with lock:
                entries[key] = value, version, size_bytes

    def pin(self, key: Hashable, value: Any, version: object = None) -> None:
        """Store `value`, and never evict it. The schema must bound the number of such keys.

        A field's totals or sample can cost a scan of the index, and one batch of searches can read
        enough term vectors to evict everything else.
        """
        self._pinned[key] = value, version


@dataclass(eq=False)
class IndexState:
    """An index as it was last loaded. Each time is the `perf_counter` before the request."""

    schema: Schema
    schema_loaded_at: float
    revision: Revision
    loaded_at: float
    store: VersionedStore
    """Replaced when a UUID changes."""
    generation: object
    """The version of the live documents, replaced when `revision` changes. `revision` itself can
    recur, when a document is added and then deleted."""
    validated_at: dict[Hashable, float] = field(default_factory=dict)
    """By check, the time at which it last passed."""
    mappings_revision: Revision | None = None
    """The last revision after which an approximate call found the mappings unchanged."""
    last_call_read_cache: bool = False
    """Predicts that the next call will too. A wrong prediction costs only time."""


@dataclass(eq=False)
class IndexCache:
    """The options and cached state of one index object, shared by its threads."""

    name: str
    fields: Sequence[str] = ()  # those that the user named
    budget: int | None = None
    state: IndexState | None = None
    # Replicas refresh at different moments, so all counts must come from the same shard copy.
    preference: str = field(default_factory=lambda: secrets.token_hex(4))
    single_flight: SingleFlight = field(default_factory=SingleFlight)

    @property
    def schema(self) -> Schema | None:
        """The schema as last loaded, without validation."""
        return self.state.schema if self.state else None
