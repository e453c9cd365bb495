"""Helpers for writing a model's formula as query DSL, which scores inside the cluster.

The engines reject negative scores, so a query returns `(score - offset) / unit`. Terms and numbers
are sent as values and script parameters; script text contains only lmir_es's own field names.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from lmir_es.counts import FloatArray
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.json_values import Json
from lmir_es.patterns import Pattern

MAX_CLAUSES = 900  # of the 1024 that a query may have; the rest are left for the user's filter
# A script returns this for a document that it cannot score, which is then scored in Python.
UNSCORED = 1e30
PROPAGATE_UNSCORED = f"if (_score > {UNSCORED / 2}) {{ return {UNSCORED}; }}"


class ScriptField(Protocol):
    """A field as scripts read it. Without exact lengths, a script gives an upper bound."""

    @property
    def has_lengths(self) -> bool:
        """Whether scripts can read exact document lengths."""

    @property
    def clauses_per_word(self) -> int:
        """The number of clauses that `build_term_query` uses for one word."""

    @property
    def max_length(self) -> float:
        """An upper bound on the document length."""

    def build_length_script(self, name: str = "len") -> str:
        """Return Painless statements that assign the document length to the variable `name`."""

    def build_term_query(
        self, term: str, formula: str, uses_length: bool, **numbers: float
    ) -> Json:
        """Return a query for `term`, scored by `formula` from `tf`, `len` and `numbers`."""


@dataclass(frozen=True)
class ScriptQuery:
    """A formula as queries whose scores add up. It has several parts only past the clause limit."""

    parts: list[Json]
    unit: float = 1.0
    offset: float = 0.0
    required_count: int = 0  # a hit must match this many of the first parts
    has_many_ties: bool = False


def build_script_score(query: Json, script: str, **numbers: float) -> Json:
    """Return `query` scored by `script`, in which each of `numbers` is a variable."""
    # Painless reads a list of parameters faster than a map.
    source = _build_declarations(tuple(numbers)) + script
    function = {
        "script": {"source": source, "params": {"numbers": list(map(float, numbers.values()))}}
    }
    # function_score, unlike script_score, runs where expensive queries are turned off.
    return {"function_score": {"query": query, "script_score": function, "boost_mode": "replace"}}


@functools.lru_cache(64)
def _build_declarations(names: tuple[str, ...]) -> str:
    reads = (
        f"double {name} = ((Number) numbers.get({n})).doubleValue();"
        for n, name in enumerate(names)
    )
    return "List numbers = (List) params.get('numbers');" + "".join(reads)


def build_terms_filter(fields: Sequence[str], terms: Sequence[str]) -> Json:
    """Return a filter for the documents that contain any of `terms` in any of `fields`."""
    words = dict.fromkeys(term for term in terms if not isinstance(term, Pattern))
    patterns = [term for term in terms if isinstance(term, Pattern)]
    words |= {only: None for term in patterns for only, *rest in term.alternatives if not rest}
    rules = [term.rule for term in patterns if any(map(words.keys().isdisjoint, term.alternatives))]
    clauses: list[Json] = [{"terms": {field: list(words)}} for field in fields if words]
    return any_of(clauses + [{"intervals": {field: rule}} for field in fields for rule in rules])


def count_clauses(term: str) -> int:
    """Return the number of clauses that `term` counts for against the engine's limit."""
    return sum(len(words) + 1 for words in term.alternatives) if isinstance(term, Pattern) else 1


def group_terms(terms: Sequence[str], clauses_per_word: int = 1) -> list[slice]:
    """Split `terms` into slices that each fit into one query."""
    starts, count = [0], 0
    for index, term in enumerate(terms):
        clauses = count_clauses(term) * clauses_per_word
        if count and count + clauses > MAX_CLAUSES:
            starts.append(index)
            count = 0
        count += clauses
    return [slice(start, stop) for start, stop in pairwise([*starts, len(terms)])]


def scale_weights(weights: FloatArray) -> tuple[FloatArray, float]:
    """Return `weights` divided by a power of two so that none exceeds 1, and that divisor."""
    unit = 2.0 ** math.frexp(max(map(abs, weights.tolist())))[1]
    return weights / unit, unit


def build_sum_queries(clauses: list[Json], groups: list[slice]) -> list[Json]:
    """Return a query for each of `groups` that sums its `clauses`."""
    return [any_of(clauses[group]) for group in groups]


def restrict_parts(match_filter: Json, parts: list[Json]) -> list[Json]:
    """Restrict `parts` to the documents in `match_filter`. The first part returned is required."""
    if len(parts) == 1:
        return [{"bool": {"filter": match_filter, "should": parts[0]}}]
    return [all_of([match_filter]), *parts]
