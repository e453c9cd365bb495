"""Traverses query DSL, to list the clauses that contribute to a score or to replace its leaves.

A clause that is malformed or of an unknown type is left to the engine.
"""

import base64
import enum
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from lmir_es.dsl.query_string import QueryTerm, parse_query_string, parse_simple_query_string
from lmir_es.dsl.request import Passthrough, as_list
from lmir_es.json_values import Json

_SINGLE_FIELD_TYPES = {
    "match",
    "match_phrase",
    "match_phrase_prefix",
    "match_bool_prefix",
    "common",
}
_MULTI_FIELD_TYPES = {"multi_match", "combined_fields"}
_QUERY_STRING_PARSERS = {
    "query_string": parse_query_string,
    "simple_query_string": parse_simple_query_string,
}
# By compound clause, the keys of the children that decide which documents it matches.
_MATCHING_CHILD_KEYS = {
    "bool": ("must", "filter", "should", "must_not"),
    "boosting": ("positive",),
    "constant_score": ("filter",),
    "dis_max": ("queries",),
    **dict.fromkeys(("function_score", "script_score", "nested"), ("query",)),
}
_TERM_TYPES = {"term", "prefix", "wildcard", "fuzzy"}
_CONDITION_TYPES = {
    *("terms", "terms_set", "range", "exists", "ids", "regexp", "script", "constant_score"),
    *("geo_distance", "geo_bounding_box", "geo_polygon", "geo_shape", "shape", "intervals"),
    *("span_term", "span_first", "span_near", "span_or", "span_not", "span_multi"),
    *("has_child", "has_parent", "parent_id"),
}
_NON_TEXT_TYPES = _CONDITION_TYPES | _TERM_TYPES
_NAMEABLE_TYPES = {
    *(_NON_TEXT_TYPES | _SINGLE_FIELD_TYPES | _MULTI_FIELD_TYPES),
    *("bool", "nested"),
}
DEFAULT_FIELDS = "<default>"
"""The field pattern of a clause that names no field."""
_READS_SCORE = re.compile(r"\b_score\b")


class Effect(enum.Flag):
    """What matching a clause does to a hit's rank."""

    PROMOTE = enum.auto()
    DEMOTE = enum.auto()
    PIN = enum.auto()


class Boost(NamedTuple):
    """A clause that only some hits match, and that changes their scores."""

    query: Json
    effect: Effect


class ClauseScope(NamedTuple):
    """The context that a clause inherits from its enclosing clauses."""

    is_optional: bool = False
    effect: Effect = Effect.PROMOTE
    nested_paths: tuple[str, ...] = ()
    is_multiplied: bool = False

    def create_boost(self, query: Json, effect: Effect | None = None) -> Boost:
        """Return the boost for `query` in this scope, with `effect` or else the scope's effect."""
        for path in reversed(self.nested_paths):
            query = {"nested": {"path": path, "query": query, "ignore_unmapped": True}}
        return Boost(query, effect or self.effect)


class TextClause(NamedTuple):
    """A clause that scores a text against fields."""

    text: str
    fields: tuple[tuple[str, float], ...]
    """Field patterns with their boosts."""
    query: Json
    """A query for the hits that this clause matches."""
    scope: ClauseScope
    is_phrase: bool = False
    is_prefix: bool = False
    is_fuzzy: bool = False
    is_term_level: bool = False


class AdditivePrior:
    """A value of each hit, such as its popularity, that is added to the text's score."""


Clause = TextClause | Boost | AdditivePrior


def map_leaf_clauses(query: Any, replace: Callable[[str, Json], Json | None]) -> Any:
    """Return `query` with each leaf clause replaced by `replace(type, options)`, unless None."""
    if isinstance(query, list):
        return [map_leaf_clauses(item, replace) for item in query]
    if not (clause := _unpack_clause(query)):
        return query
    clause_type, options = clause
    if clause_type not in _MATCHING_CHILD_KEYS:
        return replace(clause_type, options) or query
    keys = [key for key in _MATCHING_CHILD_KEYS[clause_type] if key in options]
    return {clause_type: options | {key: map_leaf_clauses(options[key], replace) for key in keys}}


def _unpack_clause(query: Any) -> tuple[str, Json] | None:
    if not isinstance(query, dict) or len(query) != 1:
        return None
    [(clause_type, options)] = query.items()
    return (clause_type, options) if isinstance(options, dict) else None


def list_scoring_clauses(query: Any, rescore: Any) -> list[Clause] | Passthrough:
    """Return the clauses of `query` and `rescore` that contribute to a hit's score.

    Return a `Passthrough` if a learned model in `rescore` decides the order.
    """
    clauses = list(_visit(query, ClauseScope()))
    for rescorer in as_list(rescore):
        options = _as_object(_as_object(rescorer).get("query"))
        rescore_query = options.get("rescore_query")
        if rescore_query is None or "sltr" in _as_object(rescore_query):
            return Passthrough("own_ranking", "rescore applies its own ranking model")
        if _parse_number(options.get("query_weight"), 1) == 0:
            clauses = []
        is_additive = options.get("score_mode", "total") in ("total", "max")
        effect = Effect.PROMOTE if is_additive else Effect.PROMOTE | Effect.DEMOTE
        clauses += _visit(
            rescore_query,
            ClauseScope(
                is_optional=True,
                effect=effect,
                is_multiplied=options.get("score_mode") == "multiply",
            ),
        )
    return clauses


def _visit(query: Any, scope: ClauseScope) -> Iterator[Clause]:
    if not (clause := _unpack_clause(query)):
        return
    clause_type, options = clause
    if _parse_number(options.get("boost"), 1) == 0:
        return
    if clause_type in _SINGLE_FIELD_TYPES | _MULTI_FIELD_TYPES | _TERM_TYPES:
        yield from _visit_text(query, clause_type, options, scope)
    elif clause_type in _QUERY_STRING_PARSERS:
        yield from _visit_query_string(clause_type, options, scope)
    elif clause_type == "bool":
        yield from _visit_bool(query, options, scope)
    elif clause_type == "dis_max":
        yield from _visit_alternatives(as_list(options.get("queries")), scope)
    elif clause_type == "function_score":
        yield from _visit_function_score(query, options, scope)
    elif clause_type == "script_score" and _reads_score(options):
        yield from _visit(options.get("query"), scope)
    elif clause_type == "wrapper":
        yield from _visit(_decode_wrapped_query(options.get("query")), scope)
    elif clause_type == "pinned":
        yield from _visit(options.get("organic"), scope)
    elif clause_type == "boosting":
        yield from _visit(options.get("positive"), scope)
        if isinstance(negative := options.get("negative"), dict):
            effect = _get_factor_effect(_parse_number(options.get("negative_boost"), 0))
            yield scope.create_boost(negative, effect)
    elif clause_type == "nested" and options.get("score_mode") != "none":
        paths = (*scope.nested_paths, str(options.get("path")))
        yield from _visit(options.get("query"), scope._replace(nested_paths=paths))
    elif clause_type in _CONDITION_TYPES:
        yield from _visit_condition(query, scope)
    elif clause_type == "script_score":
        yield from _visit_prior(options, scope)
    elif clause_type in ("rank_feature", "distance_feature"):
        yield AdditivePrior()


def _decode_wrapped_query(encoded: Any) -> Any:
    try:
        return msgspec.json.decode(base64.b64decode(str(encoded)))
    except (ValueError, msgspec.DecodeError):  # the engine reports it
        return None


def _visit_prior(options: Json, scope: ClauseScope) -> Iterator[Clause]:
    """Visit a clause that replaces the score of its query."""
    yield AdditivePrior()
    yield from _visit_condition(_as_object(options.get("query")), scope)


def _visit_condition(query: Json, scope: ClauseScope) -> Iterator[Boost]:
    """Only an optional condition is a boost, because every hit matches a required one."""
    if scope.is_optional and query.keys() & _NAMEABLE_TYPES:
        yield scope.create_boost(query, Effect.PIN if _selects_ids(query) else None)


def _selects_ids(query: Any) -> bool:
    query = _as_object(query)
    if "constant_score" in query:
        return _selects_ids(_as_object(query["constant_score"]).get("filter"))
    return "ids" in query or any("_id" in _as_object(query.get(key)) for key in ("term", "terms"))


def _visit_alternatives(queries: list[Any], scope: ClauseScope) -> Iterator[Clause]:
    scope = scope._replace(is_optional=scope.is_optional or len(queries) > 1)
    for query in queries:
        yield from _visit(query, scope)


def _visit_bool(query: Json, options: Json, scope: ClauseScope) -> Iterator[Clause]:
    must, should = as_list(options.get("must")), as_list(options.get("should"))
    has_requirement = bool(must or options.get("filter"))
    is_restricted = len(must) > 1 or options.get("filter") or options.get("must_not")
    # An optional conjunction boosts the hits that match all of it, and not those of each condition.
    is_boost = (
        scope.is_optional and is_restricted and (must or should) and not _is_all_text(options)
    )
    if is_boost:
        yield scope.create_boost(query)
    for child in must:
        if not (is_boost and _as_object(child).keys() & _NON_TEXT_TYPES):
            yield from _visit(child, scope)
    yield from _visit_alternatives(
        should, scope._replace(is_optional=scope.is_optional or has_requirement)
    )


def _is_all_text(options: Json) -> bool:
    """Return whether a `bool` has no `filter` or `must_not`, and only text clauses in `must`."""
    types = {key for child in as_list(options.get("must")) for key in _as_object(child)}
    return not options.keys() & {"filter", "must_not"} and not types & _NON_TEXT_TYPES


def _visit_function_score(query: Json, options: Json, scope: ClauseScope) -> Iterator[Clause]:
    functions = [_as_object(function) for function in as_list(options.get("functions"))]
    scripts = [entry["script_score"] for entry in [options, *functions] if "script_score" in entry]
    is_additive = options.get("boost_mode") in ("sum", "avg", "max")
    if options.get("boost_mode") == "replace" and not any(map(_reads_score, scripts)):
        yield from _visit_prior(options, scope)
    else:
        clauses = list(_visit(options.get("query"), scope))
        yield from clauses
        has_text = any(isinstance(clause, TextClause) for clause in clauses)
        if is_additive or not (has_text or scope.is_multiplied):
            yield AdditivePrior()
    for function in functions:
        if not isinstance(function.get("filter"), dict):
            continue
        effect = Effect.PROMOTE | Effect.DEMOTE
        if function.keys() == {"filter", "weight"}:
            weight = _parse_number(function["weight"], 1)
            effect = Effect.PROMOTE if is_additive and weight >= 1 else _get_factor_effect(weight)
        if effect == Effect.PROMOTE and _selects_ids(function["filter"]):
            effect = Effect.PIN
        yield scope.create_boost(function["filter"], effect)


def _get_factor_effect(factor: float) -> Effect:
    return Effect.PROMOTE if factor > 1 else Effect.DEMOTE


def _reads_score(options: Any) -> bool:
    """A stored script cannot be inspected, and most of them read `_score`."""
    script = _as_object(options).get("script")
    source = script.get("source", script.get("inline")) if isinstance(script, dict) else script
    return not isinstance(source, str) or bool(_READS_SCORE.search(source))


def _visit_text(
    query: Json, clause_type: str, options: Json, scope: ClauseScope
) -> Iterator[Clause]:
    if clause_type in _MULTI_FIELD_TYPES:
        patterns, match_type = as_list(options.get("fields")), str(options.get("type"))
    elif len(options) == 1:
        [(field, value)] = options.items()
        options = value if isinstance(value, dict) else {"query": value}
        patterns, match_type = [field], clause_type
    else:
        return
    text = options.get("query", options.get("value", options.get("wildcard")))
    if not isinstance(text, str | int | float) or isinstance(text, bool) or _selects_ids(query):
        yield from _visit_condition(query, scope)
    elif fields := _parse_fields(patterns, options):
        yield TextClause(
            text=str(text),
            fields=fields,
            query=query,
            scope=scope,
            is_phrase="phrase" in match_type,
            is_prefix=match_type.endswith("prefix") or str(text).endswith("*"),
            is_fuzzy=clause_type == "fuzzy" or str(options.get("fuzziness", 0)) != "0",
            is_term_level=clause_type in _TERM_TYPES,
        )


def _visit_query_string(clause_type: str, options: Json, scope: ClauseScope) -> Iterator[Clause]:
    if not isinstance(text := options.get("query"), str | int | float):
        return
    parsed = _QUERY_STRING_PARSERS[clause_type](str(text))
    terms_by_field: dict[str | None, list[QueryTerm]] = {}
    for term in parsed.terms:
        terms_by_field.setdefault(term.field, []).append(term)
    default_fields = as_list(options.get("fields")) or as_list(options.get("default_field"))
    for field, terms in terms_by_field.items():
        fields = _parse_fields([field] if field else default_fields, options)
        words = " ".join(term.text for term in terms)
        query, clause_scope = {clause_type: options}, scope
        if len(terms_by_field) > 1:
            names = [name for name, _ in fields if name != DEFAULT_FIELDS]
            query = {"multi_match": {"query": words, "fields": names, "lenient": True}}
            clause_scope = scope._replace(is_optional=True)
        if fields and field != "_exists_":
            yield TextClause(
                text=words,
                fields=fields,
                query=query,
                scope=clause_scope,
                is_prefix=any(term.is_prefix for term in terms),
                is_fuzzy=any(term.is_fuzzy for term in terms),
            )
    for expression in parsed.boosted_expressions:
        unnamed = {key: value for key, value in options.items() if key != "_name"}
        yield scope.create_boost({clause_type: unnamed | {"query": expression}})


def _parse_fields(patterns: list[Any], options: Json) -> tuple[tuple[str, float], ...]:
    clause_boost = _parse_number(options.get("boost"), 1)
    entries = (str(pattern).partition("^") for pattern in patterns or [DEFAULT_FIELDS])
    fields = ((name, clause_boost * _parse_number(boost, 1)) for name, _, boost in entries)
    return tuple((name, boost) for name, boost in fields if name and boost > 0)


def _parse_number(value: Any, default: float) -> float:
    """Return `default` if `value` is missing or not a number, which the engine reports."""
    try:
        return default if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        return default


def _as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
