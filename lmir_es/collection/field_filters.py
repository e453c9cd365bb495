"""Builds exact filters on one field of one index.

On an index of format 2 or later they use sub-fields that the engine fills itself
(indexing/fields.py), so they are exact whichever client wrote a document.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.localized_numbers import (
    LUCENE_PATTERN,
    is_ambiguous,
    normalize_number,
    parse_localized_number,
)
from lmir_es.collection.values import (
    CODE_PATTERN,
    LONG_LIMIT,
    MISSING_VALUE_MARKERS,
    get_utf16_length,
    is_date_math,
    parse_instant,
    parse_number,
)
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.dsl.wildcards import iter_path_prefixes
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import DOUBLE_INTEGER_LIMIT
from lmir_es.source_fields import UNINDEXED_FIELD

_VERBATIM_TYPES = {"keyword", "constant_keyword", "wildcard", "flattened"}
_TEXT_TYPES = {"text", "match_only_text", "search_as_you_type"}
# By numeric type, the magnitude below which it stores every integer exactly.
_EXACT_INTEGER_LIMITS = {
    **dict.fromkeys(("long", "integer", "short", "byte", "unsigned_long"), math.inf),
    **dict.fromkeys(("double", "scaled_float"), DOUBLE_INTEGER_LIMIT),
    "float": 2**24,
    "half_float": 2**11,
}
_TO_EXCLUSIVE = {"gte": "gt", "lte": "lt"}
_TO_INCLUSIVE = {"gt": "gte", "lt": "lte"}
_BOUND_KEYS = ("gte", "lte", "gt", "lt", "from", "to")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class FilterPrecondition(NamedTuple):
    """If each of `probe_queries` matches a document, the filter is rejected with `message`."""

    probe_queries: list[Json]
    message: str


class FieldFilter:
    """Translates the clauses on one field, and appends what they rely on to `preconditions`.

    A `translate_` method returns None if the original clause is exact, and raises `InputError` if
    no clause is.
    """

    def __init__(
        self, index: IndexSchema, name: str, preconditions: list[FilterPrecondition]
    ) -> None:
        self._index = index
        self._name: str = index.properties.get(name, {}).get("path", name)  # resolves an alias
        self._preconditions = preconditions
        paths = iter_path_prefixes(self._name)
        self._mapped_prefix = next((path for path in paths if path in index.properties), "")
        mapping = index.properties.get(self._mapped_prefix, {})
        self.is_mapped = bool(mapping) and (
            self._mapped_prefix == self._name or mapping["type"] in {"flattened", "flat_object"}
        )
        self._mapping = mapping if self.is_mapped else {}
        self._type = self._mapping.get("type")
        self._subfields = self._mapping.get("fields", {})
        self._is_format_1 = index.meta.get("format") == 1
        self._is_managed = "lmir_es" in self._mapping.get("meta", {})
        # A keyword whose sub-fields index those of its values that are numbers or dates.
        self._is_mixed_keyword = self._is_managed and "date" in self._subfields
        # A number or date that accepts any value, and indexes it in its keyword sub-field.
        self._is_lenient = "keyword" in self._subfields and (
            self._type in {"double", "long", "date"}
            if self._is_managed
            else self._is_format_1 and self._type == "double"
        )
        self.text_field = f"{self._name}.keyword" if self._is_lenient else self._name
        """The field or sub-field that has the values as strings."""
        self._upgrade_command = f"lmir-es index upgrade {index.meta.get('name', index.name)}"

    def translate_where(self, values: list[Any]) -> Json:
        """Return a clause for the documents that have one of `values`, on any index."""
        if not self.is_mapped:
            self.require_absence()
            return {"match_none": {}}
        values = self._add_boolean_spellings(values)
        if self._is_lenient or self._is_mixed_keyword:
            clause = self._match_mixed_values(values)
        elif self._type in _EXACT_INTEGER_LIMITS:
            clause = {"terms": {self._name: list(map(self._parse_exact_number, values))}}
        elif self._type == "date":
            clause = any_of(self._match_instant(v) or self._match_date(v) for v in values)
        elif self._type in {"boolean", "date_nanos", "ip", "version"}:
            self._require_uniform_values()
            clause = {"terms": {self._name: values}}
        else:
            clause = {"terms": {self._find_verbatim_field(values): values}}
        return self._wrap_nested(clause)

    def translate_condition(self, operator: str, value: Any) -> Json:
        """Return the clause for the arguments of `build_condition`, on any index."""
        if not self.is_mapped:
            return self.translate_where([])
        if operator == "empty_string":
            has_strings = self._type in _VERBATIM_TYPES | _TEXT_TYPES
            return self.translate_where([""]) if has_strings else {"match_none": {}}
        if operator == "wildcard":
            return self._wrap_nested(self._match_pattern(value))
        is_date = self._type in {"date", "date_nanos"} or (
            self._is_mixed_keyword and parse_instant(value)
        )
        if is_date and isinstance(value, str) and not is_date_math(value):
            value += "||"  # otherwise `gt` and `lte` round a day up to its last millisecond
        clause = None
        if self._index.meta:
            is_exists = operator == "exists"
            clause = (
                self.translate_exists() if is_exists else self.translate_range({operator: value})
            )
        return self._wrap_nested(clause or build_plain_condition(self._name, operator, value))

    def _match_pattern(self, pattern: str) -> Json:
        field = self._find_verbatim_field([])
        self.require_indexed_keywords()
        if self._type in _TEXT_TYPES:
            is_too_long = all_of([{"exists": {"field": self._name}}], {"exists": {"field": field}})
            message = f"some values of {self._name!r} are too long for a pattern (ignore_above)"
            self._reject_if(message, self._wrap_nested(is_too_long))
        return build_plain_condition(field, "wildcard", pattern)

    def _wrap_nested(self, clause: Json) -> Json:
        if path := self._mapping.get("nested"):
            return {"nested": {"path": path, "query": clause}}
        return clause

    def translate_terms(self, given: list[Any]) -> Json | None:
        """Return the replacement of a `term`, `terms` or `match` clause with the values `given`."""
        values = self._add_boolean_spellings(given)
        if self._is_lenient and self._type == "date":
            dates = [v for v in values if parse_instant(v) or is_date_math(v) or type(v) is int]
            as_strings = _build_terms(self._find_verbatim_field(values), values)
            return any_of(_build_terms(self._name, dates) + as_strings)
        if self._is_lenient or self._is_mixed_keyword:
            return self._match_mixed_values(values)
        if self._type == "keyword" and "normalizer" not in self._mapping:
            self._find_verbatim_field(values)  # rejects a value that is too long to be indexed
            return {"terms": {self._name: values}} if values != given else None
        self._require_uniform_values()
        return None

    def translate_exists(self) -> Json | None:
        """Return the replacement of an `exists` clause."""
        if self._is_format_1 or not self.is_mapped:  # `UNINDEXED_FIELD` names hidden fields too
            return None
        clauses = [{"exists": {"field": self._name}}, {"term": {UNINDEXED_FIELD: self._name}}]
        if self._is_managed and (self._is_lenient or self._is_mixed_keyword):
            is_missing = {"terms": {self.text_field: sorted(MISSING_VALUE_MARKERS)}}
            has_text = all_of([{"exists": {"field": self.text_field}}], must_not=is_missing)
            clauses = [has_text, *(clauses if self._is_lenient else clauses[1:])]
        return any_of(clauses)

    def translate_range(self, bounds: Json) -> Json | None:
        """Return the replacement of a `range` clause with the options `bounds`."""
        values = [bounds[key] for key in _BOUND_KEYS if bounds.get(key) is not None]
        is_numeric = any(parse_number(value) is not None for value in values)
        is_date = "format" in bounds or any(parse_instant(v) or is_date_math(v) for v in values)
        if self._type in {"keyword", *_TEXT_TYPES} and (is_numeric or is_date):
            if not self._is_mixed_keyword:
                raise InputError(self._explain_text_comparison("date" if is_date else "number"))
            if is_date:
                return {"range": {f"{self._name}.date": bounds}}
            self._require_parsed(".*[0-9].*", self._explain_text_comparison("number"))
            return self._match_numeric_range(bounds)
        if self._is_lenient and self._type != "date" and is_numeric:
            self._require_parsed(
                LUCENE_PATTERN,
                f"{self._name!r} has values with a decimal comma or digit grouping, or accounting "
                "negatives such as (30), that were not indexed as numbers, so a range would miss "
                "them; load them again with --decimal, or as plain numbers",
            )
            if self._is_format_1:
                return self._match_format_1_range(bounds)
            return self._match_numeric_range(bounds)
        self._require_uniform_values()
        return None

    def reject_rounding(self, clause_type: str) -> None:
        """Raise `InputError` if `clause_type` would round an integer of 2**53 or more."""
        if self._is_lenient and self._type == "double":
            raise InputError(
                f"{clause_type} would round a long number to compare it with {self._name!r}; "
                "use where, term or range"
            )

    def require_indexed_keywords(self) -> None:
        """Add the precondition that a keyword field has indexed all its values."""
        if self._type == "keyword" and not self._is_format_1:
            self._require_indexed(
                f"some values of {self._name!r} are too long for a keyword, or are objects"
            )

    def require_absence(self) -> None:
        """Add the precondition that no document has this unmapped field, which matches nothing."""
        index, name, prefix = self._index, self._name, self._mapped_prefix
        paths = [path for path in index.properties if name.startswith(f"{path}.")]
        parents = [index.mappings, *(index.properties[path] for path in paths)]
        dynamic = next((item["dynamic"] for item in reversed(parents) if "dynamic" in item), True)
        match_all: Json = {"match_all": {}}
        if any(parent.get("enabled") is False for parent in parents):
            self._reject_if(f"{name!r} is in an object with enabled: false", match_all)
        elif str(dynamic).lower() == "false":
            cause = ", which loading sets when there are too many keys" if index.meta else ""
            message = f"{name!r} is not indexed, as {index.name!r} has dynamic: false{cause}"
            self._reject_if(message, match_all)
        elif target := parents[-1].get("path"):
            resolved = target + name.removeprefix(prefix)
            self._reject_if(f"{prefix!r} is an alias; filter on {resolved!r}", match_all)
        elif prefix and parents[-1]["type"] not in {"object", "nested"}:
            self._require_indexed(f"{name!r} is not indexed, as {prefix!r} contains scalar values")

    def _require_uniform_values(self) -> None:
        if self._type in {"object", "boolean"}:
            self._require_indexed(
                f"{self._name!r} contains {self._type}s, and indexes no other value"
            )

    def _require_indexed(self, message: str) -> None:
        if UNINDEXED_FIELD in self._index.properties:
            self._reject_if(message, {"term": {UNINDEXED_FIELD: self._mapped_prefix}})

    def _require_parsed(self, pattern: str, message: str) -> None:
        """Reject the filter if a value that matches `pattern` is absent from the numeric field."""
        is_ignored = {"term": {"_ignored": self._get_typed_field("double")}}
        self._reject_if(message, all_of([is_ignored, {"regexp": {self.text_field: pattern}}]))

    def _require_single_spelling(self, values: list[Any]) -> None:
        """A later load can add 1.10 beside 1.1, and those can be different version numbers."""
        texts = [v for v in values if isinstance(v, str) and not v.lstrip("-").isdigit()]
        numbers = [number for number in map(parse_number, texts) if number is not None]
        if numbers and "code" in self._subfields:
            same_text = {"terms": {self.text_field: values}}
            same_number = {"terms": {self._get_typed_field("double"): numbers}}
            message = (
                f"{self._name!r} has other spellings of the number {numbers[0]}; to treat them as "
                f"equal, run `{self._upgrade_command} --type {self._name}=number`, or else =keyword"
            )
            other_spellings = self._exclude_codes(all_of([same_number], must_not=same_text))
            self._reject_if(message, same_text, other_spellings)

    def _reject_if(self, message: str, *probe_queries: Json) -> None:
        in_index = {"term": {"_index": self._index.name}}
        queries = [all_of([in_index, query]) for query in probe_queries]
        self._preconditions.append(FilterPrecondition(queries, message))

    def _add_boolean_spellings(self, values: list[Any]) -> list[Any]:
        """A CSV file's `True` can have been loaded into a field not inferred to be boolean."""
        spellings = [str(v) for v in values if isinstance(v, bool) and self._index.meta]
        has_strings = self._type == "keyword" or self._is_lenient
        return [*values, *spellings, *map(str.upper, spellings)] if has_strings else values

    def _add_normalized_numbers(self, values: list[Any]) -> list[Any]:
        """Loading indexes `25,5` as `25.5`, so a filter has to look for both."""
        localized = [value for value in values if parse_number(value) is None]
        for value in localized:
            if self._is_lenient and is_ambiguous(parsed := parse_localized_number(value)):
                raise InputError(
                    f"the value {value!r} for {self._name!r} is ambiguous; "
                    f"pass {parsed['.']} or {parsed[',']}"
                )
        return [*values, *(n for v in localized if (n := normalize_number(v)) != v)]

    def _explain_text_comparison(self, kind: str) -> str:
        command = self._upgrade_command
        remedy = f"`{command} --type {self._name}={kind}` changes its type"
        if self._is_format_1:
            remedy = f"the index has format 1, and `{command}` gives its fields their types"
        return f"{self._name!r} contains text, so a {kind} would compare as text; {remedy}"

    def _find_verbatim_field(self, values: list[Any]) -> str:
        """Return the field or sub-field that indexes `values` unchanged."""
        mappings = {self._name: self._mapping}
        mappings |= {f"{self._name}.{name}": item for name, item in self._subfields.items()}
        default_limit = self._index.settings.get("index.mapping.ignore_above", 2**31)
        limits = {
            name: int(mapping.get("ignore_above", default_limit))
            for name, mapping in mappings.items()
            if mapping.get("type") in _VERBATIM_TYPES
            and ("normalizer" not in mapping or (self._is_managed and name == self._name))
        }
        max_length = max((get_utf16_length(str(value)) for value in values), default=0)
        if usable := [name for name, limit in limits.items() if max_length <= limit]:
            return usable[0]
        if limits:
            cause = f"indexes no value over {max(limits.values())} characters (ignore_above)"
        elif any("normalizer" in mapping for mapping in mappings.values()):
            cause = "has a normalizer, which makes different values equal"
        elif self._type in _TEXT_TYPES:
            cause = "is analyzed text, in which different values can have the same terms"
        else:
            cause = f"is of type {self._type}, which has no exact values"
        raise InputError(f"{self._name!r} {cause}; filter on another field, or pass query DSL")

    def _parse_exact_number(self, value: Any) -> int | float:
        if (number := parse_number(value)) is None:
            raise InputError(f"{self._name!r} contains numbers, and {value!r} is not one")
        scaled = number * float(self._mapping.get("scaling_factor", 0))
        is_too_large = abs(number) >= _EXACT_INTEGER_LIMITS[str(self._type)]
        if is_too_large or not math.isclose(scaled, round(scaled)):
            raise InputError(
                f"{self._name!r} is a {self._type}, which cannot store {value} exactly"
            )
        return number

    def _match_instant(self, value: Any) -> Json | None:
        # A term query with a day would match any time of that day.
        if (instant := parse_instant(value)) is None:
            return None
        millis = (instant - _EPOCH) // timedelta(milliseconds=1)
        return {"range": {self._name: {"gte": millis, "lte": millis, "format": "epoch_millis"}}}

    def _match_date(self, value: Any) -> Json:
        if is_date_math(value):
            raise InputError(f"where takes a value of {self._name!r}; for {value!r} use a range")
        return {"term": {self._name: value}}

    def _match_mixed_values(self, values: list[Any]) -> Json:
        """Match `values` as strings, and also as the numbers or dates that they represent."""
        if self._type != "date" and not self._is_format_1:
            values = self._add_normalized_numbers(values)
        as_strings = _build_terms(self._find_verbatim_field(values), values)
        if self._type == "date":
            storable = (value for value in values if not _has_microseconds(value))
            return any_of([*as_strings, *filter(None, map(self._match_instant, storable))])
        if self._is_mixed_keyword:  # as a string, "1.10" differs from "1.1"
            values = [value for value in values if not isinstance(value, str)]
        self._require_single_spelling(values)
        numbers = [number for number in map(parse_number, values) if number is not None]
        doubles = [number for number in numbers if abs(number) < DOUBLE_INTEGER_LIMIT]
        as_numbers = _build_terms(self._get_typed_field("double"), doubles)
        if not self._is_format_1:
            longs = list(filter(_needs_long, numbers))
            as_numbers += _build_terms(self._get_typed_field("long"), longs)
        return any_of([*as_strings, *map(self._exclude_codes, as_numbers)])

    def _get_typed_field(self, field_type: str) -> str:
        return self._name if self._type == field_type else f"{self._name}.{field_type}"

    def _exclude_codes(self, clause: Json) -> Json:
        """The `code` sub-field indexes every numeral with a leading zero as `007`."""
        if "code" not in self._subfields:
            return clause
        field = f"{self._name}.code"
        if "normalizer" not in self._subfields["code"]:  # the cluster lacks analysis-common
            return all_of([clause], must_not={"regexp": {field: CODE_PATTERN}})
        return all_of([clause], must_not={"term": {field: "007"}})

    def _match_numeric_range(self, bounds: Json) -> Json:
        numbers = _parse_numeric_bounds(bounds)
        double_field = self._get_typed_field("double")
        exact = (parse_number(bound) for bound in bounds.values() if not isinstance(bound, float))
        if too_large := [number for number in exact if number and abs(number) >= LONG_LIMIT]:
            message = f"a range on {self._name!r} is exact only up to 64 bits"
            self._reject_if(message, {"terms": {double_field: too_large}})
        if not (rounded := {key: n for key, n in numbers.items() if _needs_long(n)}):
            return self._exclude_codes({"range": {double_field: numbers}})

        def match_doubles(operators: dict[str, str]) -> Json:
            renamed = {operators.get(k, k) if k in rounded else k: n for k, n in numbers.items()}
            return {"range": {double_field: renamed}}

        # The long field decides for the values that round to the same double as a bound.
        longs = {"range": {self._get_typed_field("long"): rounded}}
        at_bounds = all_of([match_doubles(_TO_INCLUSIVE), longs])
        return self._exclude_codes(any_of([match_doubles(_TO_EXCLUSIVE), at_bounds]))

    def _match_format_1_range(self, bounds: Json) -> Json:
        name, numbers = self._name, _parse_numeric_bounds(bounds)
        remedy = f"the index has format 1, and `{self._upgrade_command}` fixes that"
        if rounded := [
            number for number in numbers.values() if abs(number) >= DOUBLE_INTEGER_LIMIT
        ]:
            message = f"{name!r} has lost the last digits of numbers; {remedy}"
            self._reject_if(message, {"terms": {name: rounded}})
        self._require_parsed(
            r"-?(0|[1-9][0-9]*)(\.[0-9]+)?",
            f"{name!r} has numbers that were written as text, which no range matches; {remedy}",
        )
        return {"range": {name: numbers}}


def build_plain_condition(field: str, operator: str, value: Any) -> Json:
    """Return the engine's own clause for the arguments of `build_condition`."""
    if operator == "exists":
        return {"exists": {"field": field}}
    if operator == "empty_string":
        return {"term": {field: ""}}
    if operator == "wildcard":
        return {"wildcard": {field: {"value": value}}}
    return {"range": {field: {operator: value}}}


def _build_terms(field: str, values: list[Any]) -> list[Json]:
    return [{"terms": {field: values}}] if values else []


def _needs_long(number: float) -> bool:
    return DOUBLE_INTEGER_LIMIT <= abs(number) < LONG_LIMIT


def _has_microseconds(value: Any) -> bool:
    instant = parse_instant(value)
    return bool(instant and instant.microsecond % 1000)


def _parse_numeric_bounds(bounds: Json) -> dict[str, int | float]:
    operators = {
        "from": "gte" if bounds.get("include_lower", True) else "gt",
        "to": "lte" if bounds.get("include_upper", True) else "lt",
    }
    numbers = {}
    for key in _BOUND_KEYS:
        if bounds.get(key) is not None:
            if (number := parse_number(bounds[key])) is None:
                raise InputError(f"a range of numbers cannot have the bound {bounds[key]!r}")
            numbers[operators.get(key, key)] = number
    return numbers
