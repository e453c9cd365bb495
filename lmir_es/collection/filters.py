"""Translates the user's `filter` and `where` into exact query DSL, or rejects them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any, TypeAlias

from lmir_es.collection.discovery import fetch_mappings
from lmir_es.collection.dsl_input import Dsl, parse_query_clause
from lmir_es.collection.field_filters import FieldFilter, FilterPrecondition, build_plain_condition
from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.schema import Schema
from lmir_es.dsl.builders import CONDITION_CLAUSE, all_of, any_of, filtered
from lmir_es.dsl.query_string import QueryTerm, list_all_terms
from lmir_es.dsl.request import as_list
from lmir_es.dsl.traversal import map_leaf_clauses
from lmir_es.dsl.wildcards import matches_pattern
from lmir_es.errors import InputError, UnsupportedError
from lmir_es.json_values import Json, to_json_value
from lmir_es.limits import DOUBLE_INTEGER_LIMIT
from lmir_es.transport.api import run_searches
from lmir_es.transport.encoding import encode_json
from lmir_es.transport.plan import Plan, return_value, run_concurrently

Where: TypeAlias = Mapping[str, Any]

_VALUE_KEYS = {"term": "value", "terms": "", "match": "query", "match_phrase": "query"}
_PATTERN_TYPES = {"prefix", "wildcard", "regexp", "fuzzy"}
_TRANSLATED_TYPES = {*_VALUE_KEYS, *_PATTERN_TYPES, "exists", "range", "terms_set"}
_METADATA_FIELDS = {"_id", "_index", "_routing", "_ignored"}
_LONG_NUMBER = re.compile(r"\d{16,}")
_FIELD_AND_BOUND = re.compile(
    r'(?<![\w.@])([\w@][\w.@-]*):[\s(+]*(?:[<>]=?|[\[{]\s*(?:\*\s+TO\s+)?)"?([^\s\]})"]+)'
)


@dataclass(frozen=True)
class Filters:
    """The `filter` and `where` arguments of a call."""

    dsl: Dsl | Sequence[Dsl] | None = None
    where: Where | None = None

    def build_clauses(self, schema: Schema) -> list[Json]:
        """Return the filter clauses for `schema`; raise `InputError` if they cannot be exact."""
        return _FilterTranslator(self, schema).clauses if self.dsl or self.where else []

    def check_preconditions(self, schema: Schema) -> Plan[None]:
        """Raise an error if the documents, or a newer mapping, would make the clauses inexact.

        Most filters need no request for it.
        """
        if not (self.dsl or self.where):
            return
        translator = _FilterTranslator(self, schema)
        body, pipeline_filters = {"size": 0, "track_total_hits": 1}, schema.pipeline_filters or ()
        probes = run_searches(
            schema.build_search(schema.name, body | {"query": filtered(query, pipeline_filters)})
            for precondition in translator.preconditions
            for query in precondition.probe_queries
        )
        current = fetch_mappings(schema.name) if translator.unmapped else return_value({})
        mappings, responses = yield from run_concurrently([current, probes])
        for index_name, name in translator.unmapped:
            if name in IndexSchema(index_name, mappings.get(index_name, {}), {}).properties:
                raise UnsupportedError(f"{name!r} was added to {index_name!r} just now; try again")
        counts = (response["hits"]["total"]["value"] for response in responses)
        for precondition in translator.preconditions:
            if min(islice(counts, len(precondition.probe_queries))):
                raise InputError(precondition.message)


class _FilterTranslator:
    """Builds `clauses`, and collects the `preconditions` and `unmapped` fields they rely on."""

    def __init__(self, filters: Filters, schema: Schema) -> None:
        self._schema = schema
        self.preconditions: list[FilterPrecondition] = []
        self.unmapped: set[tuple[str, str]] = set()  # (index name, field name)
        self.clauses: list[Json] = []
        given: Any = filters.dsl or []
        for query in map(parse_query_clause, given if isinstance(given, list | tuple) else [given]):
            _reject_placeholder(query)
            self._add_clause(self._translate_dsl, query)
        if not isinstance(filters.where or {}, Mapping):
            raise InputError('where maps fields to values, as in {"tenant": "A"}')
        for condition in (filters.where or {}).items():
            self._add_clause(self._translate_where, condition)

    def _create_field_filter(self, index: IndexSchema, name: str) -> FieldFilter:
        field = FieldFilter(index, name, self.preconditions)
        if not field.is_mapped:
            self.unmapped.add((index.name, name))
        return field

    def _add_clause(self, translate: Callable[[IndexSchema, Any], Json], given: Any) -> None:
        """Indices can map a field differently, so each gets its own translation."""
        groups: dict[bytes, tuple[Json, list[str]]] = {}
        for index in self._schema.indices.values():
            clause = translate(index, given)
            groups.setdefault(encode_json(clause), (clause, []))[1].append(index.name)
        if len(groups) > 1:
            clause = any_of(
                all_of([{"terms": {"_index": names}}, part]) for part, names in groups.values()
            )
        self.clauses.append(clause)

    def _translate_where(self, index: IndexSchema, condition: tuple[Any, Any]) -> Json:
        name, expected = condition
        expected = expected.tolist() if hasattr(expected, "tolist") else expected
        items = expected if isinstance(expected, list | tuple | set | frozenset) else [expected]
        values = [_convert_where_value(name, item) for item in items]
        _reject_placeholder(values)
        if name == "_id":
            return {"terms": {"_id": list(map(str, values))}}
        clause = self._create_field_filter(index, str(name)).translate_where(values)
        self._require_field(name)
        return clause

    def _translate_condition(self, index: IndexSchema, field: str, **condition: Any) -> Json:
        if field in _METADATA_FIELDS:
            return build_plain_condition(field, **condition)
        clause = self._create_field_filter(index, field).translate_condition(**condition)
        self._require_field(field)
        return clause

    def _require_field(self, name: str) -> None:
        if all((other, name) in self.unmapped for other in self._schema.indices):
            message = f"no document of {self._schema.name!r} has a field {name!r} to filter on"
            self.preconditions.append(FilterPrecondition([{"match_all": {}}], message))

    def _translate_dsl(self, index: IndexSchema, query: Json) -> Json:
        translated: Json = map_leaf_clauses(query, partial(self._translate_leaf, index))
        return translated

    def _translate_leaf(self, index: IndexSchema, clause_type: str, options: Json) -> Json | None:
        if clause_type == "where":
            return all_of(self._translate_where(index, condition) for condition in options.items())
        if clause_type == CONDITION_CLAUSE:
            return self._translate_condition(index, **options)
        if not index.meta:  # on the user's own mapping, DSL keeps the engine's meaning
            return None
        if clause_type in {"query_string", "simple_query_string", "multi_match"}:
            self._check_text_query(index, clause_type, options)
        names: list[Any] = list(options.keys() - {"boost", "_name"})
        names = [options.get("field")] if clause_type == "exists" else names
        if clause_type not in _TRANSLATED_TYPES or len(names) != 1:
            return None
        [name] = names
        if not isinstance(name, str) or "*" in name or name in _METADATA_FIELDS:
            return None
        field = self._create_field_filter(index, name)
        if not field.is_mapped:
            field.require_absence()
            return None
        return _translate_field_clause(field, clause_type, options.get(name))

    def _check_text_query(self, index: IndexSchema, clause_type: str, options: Json) -> None:
        """These clauses are not translated, so reject those that the engine would get wrong."""
        text = str(options.get("query"))
        fields = as_list(options.get("fields") or options.get("default_field", "*"))
        default_patterns = [str(field).partition("^")[0] for field in fields]
        terms = _list_query_terms(text) if clause_type == "query_string" else [QueryTerm(text)]
        for term in terms:
            if any(Decimal(n) >= DOUBLE_INTEGER_LIMIT for n in _LONG_NUMBER.findall(term.text)):
                for pattern in [term.field] if term.field else default_patterns:
                    # The pattern itself can name a field that is newer than the schema.
                    names = [name for name in index.properties if matches_pattern(name, pattern)]
                    for name in names or [pattern]:
                        self._create_field_filter(index, name).reject_rounding(clause_type)
            if term.is_bound and term.field and term.text:
                field = self._create_field_filter(index, term.field)
                is_translated = field.translate_range({"gte": term.text})
                if is_translated and index.properties[term.field]["type"] != "double":
                    raise InputError(
                        f"query_string cannot compare {term.field!r} exactly; use a range"
                    )


def _list_query_terms(text: str) -> list[QueryTerm]:
    """Return the terms and bounds of a `query_string`, whose grammar luqum only approximates."""
    if (terms := list_all_terms(text)) is None:  # the engine may still accept it, as `[a:b TO c]`
        matches = _FIELD_AND_BOUND.findall(text)
        bounds = [QueryTerm(bound, field, is_bound=True) for field, bound in matches]
        return [QueryTerm(text, "*"), *bounds]
    # In `(!price:>5)`, luqum reads the operator as part of the name.
    return [term._replace(field=term.field and term.field.rpartition("!")[2]) for term in terms]


def _translate_field_clause(field: FieldFilter, clause_type: str, argument: Any) -> Json | None:
    has_options = isinstance(argument, dict)
    if clause_type == "exists":
        return field.translate_exists()
    if clause_type == "range":
        return field.translate_range(argument) if has_options else None
    if clause_type in _PATTERN_TYPES or (has_options and argument.get("case_insensitive")):
        field.require_indexed_keywords()
        return {clause_type: {field.text_field: argument}}
    if clause_type == "terms_set" or (clause_type == "terms" and has_options):  # a terms lookup
        return {clause_type: {field.text_field: argument}}
    if has_options and (argument := argument.get(_VALUE_KEYS[clause_type])) is None:
        return None
    return field.translate_terms(argument if isinstance(argument, list) else [argument])


def _reject_placeholder(value: Any) -> None:
    if b"{{query}}" in encode_json(value):
        raise InputError(
            'a filter is the same for every query, so it cannot contain "{{query}}"; '
            "that belongs in first_stage"
        )


def _convert_where_value(name: str, value: Any) -> Any:
    converted = to_json_value(value, f"where: {name!r}")
    if converted is None or isinstance(converted, dict | list):
        raise InputError(f"where: {name!r} needs a value, or a list of values: got {value!r:.60}")
    return str(value) if isinstance(value, Decimal) else converted  # a float would lose digits
