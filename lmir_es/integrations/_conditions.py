"""Translates the comparisons that the frameworks' filters share into query DSL."""

import re
from datetime import date
from typing import Any

from lmir_es.dsl.builders import any_of, build_condition, none_of
from lmir_es.errors import InputError
from lmir_es.json_values import Json

_RANGE_KEYS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
CONTAINS_CLAUSE = "lmir_es_contains"
_LIKE_WILDCARDS = {"%": "*", "_": "?"}
_LIKE_TOKEN = re.compile(r"\\?(.)", re.DOTALL)


def build_comparison(field: str, operator: str, value: Any) -> Json:
    """Return the filter `field operator value`. None means missing.

    `operator` is a Python comparison, `contains` or `like`.
    """
    is_list = isinstance(value, list | tuple | set)
    if is_list != (operator in ("in", "not in")):
        expected = "one value" if is_list else "a list of values"
        raise InputError(f"the filter {field} {operator} needs {expected}, not {value!r}")
    items = list(value) if is_list else [value]
    values = [item.isoformat() if isinstance(item, date) else item for item in items]
    if key := _RANGE_KEYS.get(operator):
        # The engine would read a bound of null as an open bound.
        return any_of(build_condition(field, key, bound) for bound in values if bound is not None)
    if operator == "like":
        return build_condition(field, "wildcard", _convert_like_pattern(str(values[0])))
    if operator == "contains" and isinstance(value, str):
        return {CONTAINS_CLAUSE: {"field": field, "text": value}}
    if operator not in ("==", "in", "contains", "!=", "not in"):
        raise InputError(f"a filter has the unknown operator {operator!r}")
    clauses: list[Json] = [none_of([build_condition(field, "exists")])] if None in values else []
    if present := [item for item in values if item is not None]:
        clauses.append({"where": {field: present}})
    return none_of(clauses) if operator in ("!=", "not in") else any_of(clauses)


def build_substring_pattern(text: str) -> str:
    """Return the `wildcard` pattern of the strings that contain `text`."""
    return f"*{_escape_wildcards(text)}*"


def _escape_wildcards(text: str) -> str:
    return re.sub(r"[*?\\]", r"\\\g<0>", text)


def _convert_like_pattern(pattern: str) -> str:
    """Convert SQL's syntax. A query constructor also writes a bare substring, without `%`."""
    if "%" not in pattern:
        return build_substring_pattern(pattern)
    return _LIKE_TOKEN.sub(
        lambda token: _LIKE_WILDCARDS.get(token[0]) or _escape_wildcards(token[1]), pattern
    )
