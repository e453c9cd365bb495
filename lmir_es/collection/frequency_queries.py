"""Queries whose score encodes a term frequency, and the scripts that decode it."""

from lmir_es.collection.index_schema import FieldSchema
from lmir_es.json_values import Json
from lmir_es.models.scripting import UNSCORED
from lmir_es.patterns import Pattern, create_phrase

# `intervals` scores tf / (tf + 1) in single precision, which determines tf only up to this score.
SATURATED_SCORE = 2048.5 / 2049.5


def build_frequency_query(field: FieldSchema, term: str) -> Json:
    """Return a query for `term` in `field`, whose score `build_frequency_script` decodes."""
    if field.scripted_field and not isinstance(term, Pattern):
        return {"term": {field.scripted_field: term}}
    # Unlike a scripted similarity, this has no state that two search threads could share.
    return build_intervals_query(field.name, term)


def build_intervals_query(field: str, term: str) -> Json:
    """Return a query for `term` in `field` that scores tf / (tf + 1)."""
    pattern = term if isinstance(term, Pattern) else create_phrase([term])
    return {"intervals": {field: pattern.rule}}


def compute_min_score(frequency: int) -> float:
    """Return the `intervals` score that separates `frequency` from the next lower one."""
    return (frequency - 0.5) / (frequency + 0.5)


def build_min_frequency_filter(field: str, term: str, frequency: int) -> Json:
    """Return a filter for the documents in whose `field` `term` has at least `frequency`."""
    query = build_intervals_query(field, term)
    if frequency > 1:
        return {"function_score": {"query": query, "min_score": compute_min_score(frequency)}}
    return query if isinstance(term, Pattern) else {"term": {field: term}}


def build_frequency_script(
    field: FieldSchema, score: str = "_score", saturated_result: float = UNSCORED
) -> str:
    """Return Painless statements that set `tf` from `score`, or return `saturated_result`."""
    if field.scripted_field:
        return f"double tf = {score};"
    return build_intervals_script(score, saturated_result)


def build_intervals_script(score: str = "_score", saturated_result: float = UNSCORED) -> str:
    """Return the same statements for the `score` of an `intervals` query."""
    return (
        f"double s = {score}; if (s > {SATURATED_SCORE}) {{ return {saturated_result}; }}"
        "double tf = Math.rint(s / (1 - s));"
    )
