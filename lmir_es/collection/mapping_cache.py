"""Caches the mapping with which `search_body` and the gateway resolve field names.

Unlike `IndexCache`, it can be shared by callers with different credentials, and searches do not
validate it. It only locates a field's text in `_source`, so a stale or missing mapping can make an
order worse but never changes which documents match. It expires after `CONFIGURATION_TTL`.
"""

import time
from collections.abc import Iterable

from lmir_es.collection.cache import CONFIGURATION_TTL
from lmir_es.dsl.mapping import FieldMapping, flatten_properties
from lmir_es.errors import AccessError, ClusterError
from lmir_es.json_values import Json
from lmir_es.transport.api import send_request
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, Request

_RETRY_INTERVAL = 1.0
_SETTINGS = (
    *("uuid", "max_result_window", "query.default_field", "analysis.analyzer"),
    *("analysis.*.*.type", "analysis.*.*.language", "analysis.*.*.name"),
)
_FILTER_PATH = ",".join(["**.mappings", *(f"**.settings.index.{name}" for name in _SETTINGS)])


class CachedMapping:
    """The `FieldMapping` of one index name. `value` is None until it is first loaded.

    `differs_by_caller` is set once an index has lost a field, which only field-level security does.
    """

    def __init__(self, index_name: str) -> None:
        self.value: FieldMapping | None = None
        self.differs_by_caller = False
        self._index_name = index_name
        self._field_names: dict[tuple[str, str | None], set[str]] = {}  # by index name and UUID
        self._loaded_at = self._expires_at = 0.0

    def claim_refresh(self) -> bool:
        """Return True to the one caller that must reload an expired mapping."""
        if (now := time.monotonic()) < self._expires_at:
            return False
        self._expires_at = now + _RETRY_INTERVAL
        return True

    def load_mapping(self) -> Plan[FieldMapping]:
        """Reload and return `value`. On failure, keep the previous mapping or use an empty one."""
        try:
            indices = yield from self._fetch_indices()
            value, is_final = FieldMapping(indices), True
            self._compare_field_names(indices)
        except ClusterError as error:
            if error.status == 401:  # it concerns this caller only, and others share the cache
                return self.value or FieldMapping()
            value, is_final = self.value or FieldMapping(), error.status in (400, 403)
        self.value, self._loaded_at = value, time.monotonic()
        self._expires_at = self._loaded_at + (CONFIGURATION_TTL if is_final else _RETRY_INTERVAL)
        return value

    def _compare_field_names(self, indices: dict[str, Json]) -> None:
        previous, self._field_names = self._field_names, {}
        for name, index in indices.items():
            key = name, index.get("settings", {}).get("index", {}).get("uuid")
            names = self._field_names[key] = {*dict(flatten_properties(index.get("mappings", {})))}
            self.differs_by_caller |= not names.issuperset(previous.get(key, ()))

    def _fetch_indices(self) -> Plan[dict[str, Json]]:
        def fetch(path: str, params: dict[str, str]) -> Plan[dict[str, Json]]:
            return send_request(
                Request("GET", path, params, response_type=dict[str, Json], allows_retry=False)
            )

        try:
            return (
                yield from fetch(build_index_path(self._index_name), {"filter_path": _FILTER_PATH})
            )
        except AccessError as error:  # on OpenSearch, reading the settings is another privilege
            if error.status != 403:
                raise
            return (yield from fetch(build_index_path(self._index_name, "_mapping"), {}))

    def check_index_names(self, names: Iterable[str]) -> None:
        """Expire the mapping if a hit is from an index that it lacks, as after an alias swap."""
        known = self.value.index_names if self.value else frozenset()
        # The mapping of a remote cluster's index is never known.
        if known and any(name not in known and ":" not in name for name in names):
            self._expires_at = min(self._expires_at, self._loaded_at + _RETRY_INTERVAL)
