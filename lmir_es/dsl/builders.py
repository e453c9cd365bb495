"""Builders for the compound queries of query DSL."""

from collections.abc import Iterable, Sequence

from lmir_es.json_values import Json

CONDITION_CLAUSE = "lmir_es_condition"


def any_of(clauses: Iterable[Json]) -> Json:
    """Return a query that matches any of `clauses`, and sums their scores."""
    should = list(clauses)
    if len(should) > 1:
        return {"bool": {"should": should}}
    return should[0] if should else {"match_none": {}}  # an empty bool would match everything


def all_of(clauses: Iterable[Json], must_not: Json | None = None) -> Json:
    """Return a filter that matches all of `clauses`, and does not match `must_not`."""
    return {"bool": {"filter": list(clauses)} | ({"must_not": must_not} if must_not else {})}


def none_of(clauses: Iterable[Json]) -> Json:
    """Return a filter that matches none of `clauses`."""
    return {"bool": {"must_not": list(clauses)}}


def filtered(query: Json, filters: Sequence[Json]) -> Json:
    """Return `query` restricted to `filters`, with its scores unchanged."""
    return {"bool": {"must": query, "filter": list(filters)}} if filters else query


def or_zero(query: Json) -> Json:
    """Return a query that matches all documents, with score 0 where `query` does not match."""
    return {"bool": {"filter": {"match_all": {}}, "should": query}}


def build_condition(field: str, operator: str, value: object = None) -> Json:
    """Return a filter that is translated once the mapping of `field` is known.

    `operator` is `exists`, `empty_string`, `wildcard`, or a bound of `range`, such as `lte`.
    """
    return {CONDITION_CLAUSE: {"field": field, "operator": operator, "value": value}}
