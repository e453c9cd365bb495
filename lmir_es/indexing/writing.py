"""Write documents in bulk. No index setting is changed, so none needs restoring after a failure."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.errors import ClusterError, InputError, UnavailableError
from lmir_es.indexing import indices, removal
from lmir_es.indexing.dynamic_mapping import DynamicMapper
from lmir_es.indexing.embedding import check_vector_fields
from lmir_es.indexing.load_warnings import LoadWarningCollector
from lmir_es.indexing.numbers import NumberNormalizer
from lmir_es.indexing.records import IndexRecord
from lmir_es.json_values import Json
from lmir_es.source_fields import DECIMAL_FIELD
from lmir_es.transport.api import fetch_per_index, run_bulk
from lmir_es.transport.drivers import Driver
from lmir_es.transport.encoding import build_index_path, encode_json
from lmir_es.transport.plan import Plan, catch_error
from lmir_es.transport.responses import KEY_FIELD

ProgressCallback: TypeAlias = Callable[[int], None] | None

_MAX_MESSAGES = 5
_MAPPING_ATTEMPTS = 5


@dataclass
class LoadReport:
    """The result of a load. Every document that was read is created, replaced or rejected.

    Attributes:
        index: The index that was written to.
        created: The number of new documents.
        replaced: The number of documents that replaced one with the same id.
        rejected: The number of documents that the engine rejected.
        reasons: The error messages of the first few rejected documents.
        removed: The number of outdated passages or unsplit versions that were deleted.
        missing: The number of documents that remain although their files were deleted.
        pruned: The number of such documents that `prune` removed.
        prose: The columns that look like prose but are not searched.
        notes: Messages for the user.
    """

    index: str
    created: int = 0
    replaced: int = 0
    rejected: int = 0
    reasons: list[str] = field(default_factory=list)
    removed: int = 0
    missing: int = 0
    pruned: int = 0
    prose: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def loaded(self) -> int:
        """The number of documents that were created or replaced."""
        return self.created + self.replaced


class BulkWriter:
    """Writes batches to `target`: the name of `index`, or an alias of only that index."""

    def __init__(
        self,
        driver: Driver,
        index: IndexSchema,
        target: str,
        numbers: NumberNormalizer | None = None,
        **params: str,
    ) -> None:
        self.report = LoadReport(index.name)
        self._numbers = numbers or NumberNormalizer()
        self._warnings = LoadWarningCollector(index)
        self._driver = driver
        self._index = index
        self._target = target
        self._params = params
        self._is_adaptive = index.meta["format"] > 1  # format 1 has no `lmir_aside` field
        self._mapper = DynamicMapper(index.mappings)
        self._report_lock = threading.Lock()

    def write_batches(
        self,
        batches: Iterable[list[IndexRecord]],
        progress: ProgressCallback,
        build_cleanup_query: Callable[[list[IndexRecord]], Json] | None = None,
    ) -> InputError | None:
        """Write `batches`, and return the `InputError` that stopped the input, if any.

        `build_cleanup_query` matches the documents to delete after a batch is written.
        """
        input_errors: list[InputError] = []

        def generate_plans() -> Iterator[Plan[None]]:
            try:
                for batch in batches:
                    if self._is_adaptive:
                        self._driver.run(self._map_new_keys(batch))
                        batch = self._numbers.normalize_batch(batch, self._mapper.fields)
                        localized = [record for record in batch if DECIMAL_FIELD in record.source]
                        self._driver.run(self._map_new_keys(localized[:1]))
                    check_vector_fields(batch, self._mapper.fields)
                    sources = ({**r.source, **r.indexed} if r.indexed else r.source for r in batch)
                    self._warnings.observe_sources(sources, self._mapper.fields)
                    actions = list(map(self._encode_action, batch))
                    yield self._send_batch(batch, actions, build_cleanup_query)
            except InputError as error:  # in-flight batches must finish and be counted
                input_errors.append(error)

        with closing(self._driver.stream_results(generate_plans())) as written:
            for _ in written:
                if progress:
                    progress(self.report.loaded)
        return next(iter(input_errors), None)

    def list_failures(self, input_error: InputError | None) -> list[str]:
        """Return the messages of `input_error` and of the first few rejected documents."""
        return ([str(input_error)] if input_error else []) + self.report.reasons

    def finish_report(self, name: str) -> LoadReport:
        """Return the report with its warnings, which refer to the index as `name`."""
        self.report.prose = self._warnings.find_prose_fields()
        self.report.notes += islice(self._numbers.notes.values(), _MAX_MESSAGES)
        self.report.notes += self._warnings.build_notes(name, self.report.prose)
        return self.report

    def _map_new_keys(self, batch: list[IndexRecord]) -> Plan[None]:
        for _ in range(_MAPPING_ATTEMPTS):
            if not (additions := self._mapper.build_mapping_update(r.source for r in batch)):
                return
            request = indices.update_mapping(self._target, additions)
            error = yield from catch_error(request, ClusterError)
            mappings = yield from fetch_per_index(build_index_path(self._target, "_mapping"))
            [latest] = mappings.values()
            previous, self._mapper = self._mapper, DynamicMapper(latest["mappings"])
            if not isinstance(error, ClusterError):
                return
            if error.status != 400 or previous.fields == self._mapper.fields:
                raise error  # not a conflict with another client's mapping update
        raise UnavailableError(f"repeated conflicts while updating the mapping of {self._target!r}")

    def _encode_action(self, record: IndexRecord) -> bytes:
        if self._is_adaptive:
            source = self._mapper.adapt_source(record.source, record.indexed)
        else:
            source = dict(record.source)
        source[KEY_FIELD] = record.id
        metadata = encode_json({"_id": record.id, **record.options})
        return b'{"index":%b}\n%b\n' % (metadata, encode_json(source))

    def _send_batch(
        self,
        batch: list[IndexRecord],
        actions: list[bytes],
        build_cleanup_query: Callable[[list[IndexRecord]], Json] | None,
    ) -> Plan[None]:
        results = yield from run_bulk(self._target, actions, **self._params)
        accepted, version_conflicts, report = [], [], self.report
        with self._report_lock:  # count in the plan, so that an interrupted load includes it
            for record, result in zip(batch, results, strict=True):
                if "error" not in result:
                    report.created += result["status"] == 201
                    report.replaced += result["status"] != 201
                    accepted.append(record)
                elif result["status"] == 409 and "version" in record.options:
                    # The original was deleted and recreated, which reset its version.
                    routing = {k: v for k, v in record.options.items() if k == "routing"}
                    version_conflicts.append(record._replace(options=routing))
                else:
                    report.rejected += 1
                    if len(report.reasons) < _MAX_MESSAGES:
                        reason = str(result["error"].get("reason"))[:300]
                        report.reasons.append(f"{record.origin}: {reason}")
        if version_conflicts:
            actions = list(map(self._encode_action, version_conflicts))
            yield from self._send_batch(version_conflicts, actions, None)
        if build_cleanup_query and accepted:
            query = build_cleanup_query(accepted)
            removed = yield from removal.delete_matching(self._target, self._index, query)
            with self._report_lock:
                report.removed += removed
