"""The `contains` filter, which tests for a substring of a string, or for an item of a list.

The engines index a string and a list alike, so a search first samples the `_source` of the
documents on which the two meanings differ.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lmir_es.dsl.builders import all_of, build_condition
from lmir_es.dsl.traversal import map_leaf_clauses
from lmir_es.errors import InputError
from lmir_es.integrations._conditions import CONTAINS_CLAUSE, build_substring_pattern
from lmir_es.json_values import Json


class ContainsFilter(NamedTuple):
    """The filter `field contains text`."""

    field: str
    text: str

    def build_probe(self) -> Json:
        """Return a filter for the documents that have `text` only as a part of a value."""
        return all_of([self._match_substring()], must_not=self._match_item())

    def build_clause(self, sources: Sequence[Mapping[str, Any] | None]) -> Json:
        """Return the clause, given the `sources` of `field` that the probe found."""
        are_strings = list(map(_is_string, sources))
        if not any(are_strings):
            return self._match_item()
        if all(are_strings):
            return self._match_substring()
        raise InputError(
            f"the filter {self.field} contains {self.text!r} is ambiguous, because the field is a "
            "string in some documents and a list in others; test for equality or for a pattern"
        )

    def _match_item(self) -> Json:
        return {"where": {self.field: self.text}}

    def _match_substring(self) -> Json:
        return build_condition(self.field, "wildcard", build_substring_pattern(self.text))


def list_contains_filters(query: Any) -> list[ContainsFilter]:
    """Return the `contains` filters in `query`, which can be a list of clauses."""
    found: list[ContainsFilter] = []

    def collect(clause_type: str, options: Json) -> None:
        if clause_type == CONTAINS_CLAUSE:
            found.append(ContainsFilter(**options))

    map_leaf_clauses(query, collect)
    return found


def replace_contains_filters(query: Any, clauses: Mapping[ContainsFilter, Json]) -> Any:
    """Return `query` with each `contains` filter replaced by its entry in `clauses`."""

    def replace(clause_type: str, options: Json) -> Json | None:
        return clauses[ContainsFilter(**options)] if clause_type == CONTAINS_CLAUSE else None

    return map_leaf_clauses(query, replace)


def _is_string(value: Any) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_string, value.values()))
    return isinstance(value, str)
