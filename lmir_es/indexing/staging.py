"""Build an index under a temporary name, and publish it atomically.

A staged index is hidden and has a marker alias that ends in `-unfinished`. The request that
publishes the index also removes the marker, so an index that still has one is unpublished.
"""

import contextlib
import re
import secrets
import time
from collections.abc import Iterable, Iterator

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.errors import ClusterError, InputError, LmirError, UnavailableError
from lmir_es.indexing import indices
from lmir_es.indexing.definitions import InheritedConfig, RequestedConfig
from lmir_es.indexing.numbers import NumberNormalizer
from lmir_es.indexing.records import IndexRecord, batch_records
from lmir_es.indexing.writing import BulkWriter, ProgressCallback
from lmir_es.json_values import Json
from lmir_es.transport.api import fetch_per_index
from lmir_es.transport.drivers import Driver
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, catch_error

_MARKER_SUFFIX = "-unfinished"


def list_staged_indices(name: str) -> Plan[list[str]]:
    """Return the unpublished indices that were staged for `name`."""
    path = build_index_path(f"{name}-*", "_alias")
    bodies = yield from fetch_per_index(path, expand_wildcards="all")
    pattern = re.compile(re.escape(name) + r"-\d{8}-\d{6}-[0-9a-f]{4}")
    return [
        index
        for index, body in bodies.items()
        if pattern.fullmatch(index) and index + _MARKER_SUFFIX in body.get("aliases", ())
    ]


def discard_staged_indices(name: str, only: str | None = None) -> Plan[None]:
    """Delete the unpublished indices of `name`, or just the one named `only`."""
    for index in (yield from list_staged_indices(name)):
        if only not in (None, index):
            continue
        # A barrier: this no-op completes after any alias swap that the cluster has queued. If it
        # times out, the swap may still publish the index, so deleting it is unsafe.
        barrier = indices.update_settings(index, {"index.priority": None})
        error = yield from catch_error(barrier, ClusterError)
        if isinstance(error, UnavailableError) and error.kind != "cluster_block_exception":
            raise error
        if index in (yield from list_staged_indices(name)):
            yield from indices.delete_if_exists(index)


class StagedIndex:
    """A hidden index that is being filled."""

    def __init__(
        self, driver: Driver, index: IndexSchema, numbers: NumberNormalizer | None
    ) -> None:
        self.index = index
        self._driver = driver
        self._marker = index.name + _MARKER_SUFFIX
        # If another command discards the index, writes must fail instead of auto-creating it.
        self.writer = BulkWriter(driver, index, self._marker, numbers, require_alias="true")

    def write_records(self, records: Iterable[IndexRecord], progress: ProgressCallback) -> None:
        """Index `records` and refresh; raise `InputError` if any is invalid or rejected."""
        input_error = self.writer.write_batches(batch_records(records), progress)
        if failures := self.writer.list_failures(input_error):
            raise InputError("\n".join(failures))
        self._driver.run(indices.refresh_index(self.index.name, self.index))

    def publish(self, actions: list[Json], settings: Json | None = None) -> Plan[None]:
        """Apply `settings`, then remove the marker and run the alias `actions` atomically."""
        name = self.index.name
        yield from indices.update_settings(name, {"index.hidden": None} | (settings or {}))
        body = {"actions": [{"remove": {"index": name, "alias": self._marker}}, *actions]}
        request = indices.call_admin_api("POST", "/_aliases", body)
        response = yield from catch_error(request, ClusterError)
        # If the first response was lost, the retry fails because the swap has already happened.
        if not isinstance(response, ClusterError):
            return
        if self._marker in (yield from indices.fetch_aliases(name)):
            raise response


@contextlib.contextmanager
def stage_index(
    driver: Driver,
    name: str,
    config: RequestedConfig,
    inherited: InheritedConfig,
    meta: Json,
    numbers: NumberNormalizer | None = None,
) -> Iterator[StagedIndex]:
    """Create a staged index for `name`, and delete it if the block raises before publishing."""
    driver.run(discard_staged_indices(name))
    index = f"{name}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
    overrides = {
        "settings": {"index.hidden": True},
        "mappings": {"_meta": {"lmir_es": meta | {"built_as": index}}},
        "aliases": {index + _MARKER_SUFFIX: {"is_hidden": True}},
    }
    try:
        # The index already exists if the request was retried after a lost response.
        driver.run(indices.create_if_missing(index, config, inherited, overrides))
        yield StagedIndex(driver, driver.run(indices.fetch_managed_index(index)), numbers)
    except BaseException as error:
        outcome = "was removed"
        try:
            driver.run(discard_staged_indices(name, only=index))
        except LmirError:
            outcome = "is hidden, and repeating the command removes it"
        if isinstance(error, LmirError):
            error.args = (f"{error}\nThe unfinished index {index!r} {outcome}.",)
        raise
