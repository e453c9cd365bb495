"""Normalize the localized numbers of numeric fields, inferring each column's decimal separator."""

from collections import defaultdict
from collections.abc import Sequence

from lmir_es.collection.localized_numbers import is_ambiguous, parse_localized_number
from lmir_es.collection.values import MISSING_VALUE_MARKERS, NUMERAL_PATTERN
from lmir_es.errors import InputError
from lmir_es.formats import Cells, SemicolonSeparatedCells
from lmir_es.indexing import fields
from lmir_es.indexing.records import IndexRecord
from lmir_es.json_values import Json
from lmir_es.source_fields import DECIMAL_FIELD

_Column = tuple[str, str]  # a file name and a field name


class NumberNormalizer:
    """The number formats seen in one load. `decimal` resolves ambiguous values like `1.200`."""

    def __init__(self, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}")
        self.notes: dict[_Column, str] = {}
        self._decimal = decimal
        self._separators: dict[_Column, set[str]] = defaultdict(set)
        self._inferred: dict[_Column, tuple[IndexRecord, dict[str, str]]] = {}

    def normalize_batch(self, batch: Sequence[IndexRecord], mappings: Json) -> list[IndexRecord]:
        """Return `batch` with the parsed values of its numeric fields in `indexed`."""
        records = list(batch)
        for name in {key for record in batch for key in record.source}:
            kind = fields.get_field_type(mappings.get(name, {}))
            if kind in {"number", "integer", "open"}:
                self._normalize_field(records, name, is_open=kind == "open")
        return records

    def _normalize_field(self, records: list[IndexRecord], name: str, *, is_open: bool) -> None:
        values = {
            index: parse_localized_number(value)
            for index, record in enumerate(records)
            if type(value := record.source.get(name)) is str and value not in MISSING_VALUE_MARKERS
            if not is_open
            or isinstance(record.source, Cells)
            or record.source.get(DECIMAL_FIELD)  # a cell that is being reindexed
        }
        if is_open and 2 * sum(map(bool, values.values())) < len(values):
            return
        columns = {index: (records[index].origin.rpartition(":")[0], name) for index in values}
        for index, parsed in values.items():
            # A reindexed value that records its separator may come from another file.
            declared = records[index].source.get(DECIMAL_FIELD, [])
            if len(parsed) == 1 and f"{name}={min(parsed)}" not in declared:
                self._separators[columns[index]].update(parsed)
        for column in set(columns.values()) & self._inferred.keys():
            self._infer_separator(*self._inferred[column], column)  # new rows may contradict it
        for index, parsed in values.items():
            record, separator = records[index], next(iter(parsed), None)
            value, declared = record.source[name], record.source.get(DECIMAL_FIELD, [])
            if is_ambiguous(parsed):
                stored = (each for each in parsed if f"{name}={each}" in declared)
                separator = next(stored, self._decimal) or self._infer_separator(
                    record, parsed, columns[index]
                )
            is_explicit = self._decimal and is_ambiguous(parsed)
            if not separator or (parsed[separator] == value and not is_explicit):
                continue
            # Store the separator, so that reindexing parses the value in the same way.
            source = record.source
            if (entry := f"{name}={separator}") not in declared:
                source = type(source)(source | {DECIMAL_FIELD: [*declared, entry]})
            indexed = {**record.indexed, name: parsed[separator]}
            records[index] = record._replace(source=source, indexed=indexed)

    def _infer_separator(
        self, record: IndexRecord, parsed: dict[str, str], column: _Column
    ) -> str | None:
        name, separators = column[1], self._separators[column]
        value = record.source[name]
        # Only cells can fail a load. If stored strings could, an upgrade would fail too.
        if is_cell := isinstance(record.source, Cells):
            self._inferred.setdefault(column, (record, parsed))
        if len(separators) == 1 and not (separators == {","} and column in self.notes):
            return next(iter(separators))
        message = (
            f"{record.origin}: {value!r} in the column {name!r} is {parsed['.']} with a decimal "
            f"point and {parsed[',']} with a decimal comma"
        )
        fix = f"load with --decimal . or --decimal , (decimal= in Python), or --type {name}=keyword"
        if (is_cell and separators) or isinstance(record.source, SemicolonSeparatedCells):
            raise InputError(f"{message}; {fix}")
        if not (is_cell or NUMERAL_PATTERN.fullmatch(value)):
            return None
        self.notes.setdefault(column, f"{message}. The point was assumed; otherwise {fix}.")
        return "."
