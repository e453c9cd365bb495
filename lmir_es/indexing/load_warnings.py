"""Collect warnings about the documents of a load."""

import shlex
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.values import DATE_PATTERN, MISSING_VALUE_MARKERS, NUMERAL_PATTERN
from lmir_es.dsl.source import iter_source_values
from lmir_es.indexing import fields
from lmir_es.indexing.analysis_scripts import get_segmentation_warning
from lmir_es.json_values import Json
from lmir_es.source_fields import LOADING_FIELDS, PARENT_FIELD

_SAMPLE_SIZE = 300
_VALUE_PATTERNS = {"integer": NUMERAL_PATTERN, "number": NUMERAL_PATTERN, "date": DATE_PATTERN}
_MAX_REPORTED_FIELDS = 10


class LoadWarningCollector:
    """Samples the loaded documents, and counts values that do not match their field's type."""

    def __init__(self, index: IndexSchema) -> None:
        self._index = index
        self._sample: list[Json] = []
        self._fields: Json = {}
        self._malformed_counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def observe_sources(self, sources: Iterable[Json], mappings: Json) -> None:
        """Record `sources`, whose fields have the flattened `mappings`."""
        self._fields = mappings
        patterns = {
            name: _VALUE_PATTERNS[kind]
            for name, mapping in mappings.items()
            if fields.is_inferred(mapping)
            and (kind := fields.get_field_type(mapping)) in _VALUE_PATTERNS
        }
        for source in sources if patterns else islice(sources, _SAMPLE_SIZE - len(self._sample)):
            if len(self._sample) < _SAMPLE_SIZE:
                self._sample.append(source)
            for name in patterns.keys() & source.keys():
                value = source[name]
                if type(value) is str and not (
                    value in MISSING_VALUE_MARKERS or patterns[name].fullmatch(value)
                ):
                    self._malformed_counts[name] += 1
                    self._examples.setdefault(name, value)

    def _get_sampled_texts(self, name: str) -> list[list[str]]:
        """Return the strings of the field `name`, for each sampled document that has any."""
        value_lists = (iter_source_values(source, name) for source in self._sample)
        texts = ([v for v in values if isinstance(v, str) and v] for values in value_lists)
        return list(filter(None, texts))

    def find_prose_fields(self) -> list[str]:
        """Return the keyword fields that look like prose."""
        seen = {key.partition(".")[0] for source in self._sample for key in source}
        is_format_1 = self._index.meta["format"] == 1
        candidates = [
            name
            for name, mapping in self._fields.items()
            if mapping["type"] == "keyword"
            and (is_format_1 or fields.is_inferred(mapping))
            and name.partition(".")[0] in seen - {PARENT_FIELD, *LOADING_FIELDS}
            and not (name == "headings" and PARENT_FIELD in seen)  # they are in the title
        ]
        prose = (
            name
            for name in candidates[:100]
            if fields.looks_like_prose(self._get_sampled_texts(name))
        )
        return list(islice(prose, _MAX_REPORTED_FIELDS))

    def build_notes(self, name: str, prose: list[str]) -> list[str]:
        """Return the warnings for the index `name`, whose `prose` fields are not searched."""
        notes = []
        if prose:
            types = [word for column in prose for word in ("--type", f"{column}=text")]
            notes.append(
                f"These columns look like prose, but are not searched: {', '.join(prose)}. "
                f"To search them, run: {shlex.join(['lmir-es', 'index', 'upgrade', name, *types])}"
            )
        for column, count in self._malformed_counts.most_common(_MAX_REPORTED_FIELDS):
            kind = "date" if self._fields[column]["type"] == "date" else "number"
            notes.append(
                f"{count:,} values of {column}, such as {self._examples[column]!r:.40}, are not "
                f"written as a {kind}. `where` matches them, but a range filter may not."
            )
        texts = map(" ".join, self._get_sampled_texts("text"))
        if warning := get_segmentation_warning(texts, self._index.meta["language"]):
            notes.append(f"{warning[0].upper()}{warning[1:]}.")
        return notes
