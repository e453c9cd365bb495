"""Reads the constants with which the engine's similarities score each term.

They differ from the textbook values: the engine counts deleted documents, each shard copy counts
its own, and some releases multiply BM25 by k1 + 1. One explained hit shows them all.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.statistics import fetch_field_statistics
from lmir_es.json_values import Json
from lmir_es.models.scripting import MAX_CLAUSES
from lmir_es.retrieval.script_fields import Bm25Constants
from lmir_es.transport.api import run_search
from lmir_es.transport.plan import Plan, run_concurrently

GLOBAL_STATISTICS = {"search_type": "dfs_query_then_fetch"}
_PARAMETER_NAMES = ("boost", "k1", "b", "mu", "lambda")


class _ExplainedHit(NamedTuple):
    score: float
    values: Mapping[str, float]
    idfs: list[float]


def has_one_copy(context: SearchContext) -> bool:
    """Return whether searches and term vectors count over the same shard copies."""
    return not context.schema.is_replicated and not context.schema.is_routed


def has_live_statistics(context: SearchContext, field: str) -> bool:
    """Return whether the engine scores `field` with the statistics of the live documents."""
    return not context.has_deletions(field) and has_one_copy(context)


def get_search_options(context: SearchContext) -> Json:
    """Return the options that give all shards the same statistics, and pin the shard copies."""
    options = {"preference": context.cache.preference}
    return options | GLOBAL_STATISTICS if len(context.schema.shards) > 1 else options


def is_scored_by_bm25(context: SearchContext, field: str) -> bool:
    """Return whether `field` itself, and not only a sub-field, has a BM25 similarity."""
    similarity = context.fields[field].similarities.get("BM25")
    return similarity is not None and similarity.field == field


def fetch_similarity_parameters(
    context: SearchContext, field: str, word: str
) -> Plan[Mapping[str, float]]:
    """Return the parameters of the similarity of `field`; empty if no document has `word`."""
    # Reopening an index can change its similarities, and the schema is then replaced.
    key = "similarity", field
    values: Mapping[str, float] | None = context.get_cached([key], context.schema)[0]
    if values is None:
        if not (hit := (yield from _explain_one_hit(context, field, [word], {}))):
            return {}
        values = {name: hit.values[name] for name in _PARAMETER_NAMES if name in hit.values}
        context.store.pin(key, values, context.schema)
    return values


def fetch_bm25_constants(
    context: SearchContext, field: str, words: Collection[str]
) -> Plan[dict[str, Bm25Constants] | None]:
    """Return the BM25 constants of the indexed `words`, or None if `field` is not BM25."""
    if not is_scored_by_bm25(context, field):
        return None
    counts = yield from fetch_field_statistics(context, field, words, total_freqs=False)
    doc_freqs = {word: df for word in words if (df := counts.terms[word].doc_freq)}
    if not doc_freqs or not has_live_statistics(context, field):
        return (yield from _read_explained_constants(context, field, sorted(doc_freqs)))
    values = yield from fetch_similarity_parameters(
        context, field, max(doc_freqs, key=doc_freqs.__getitem__)
    )
    if not values.get("k1"):
        return None
    document_count, average_length = counts.documents, counts.average_length
    return {
        word: _compute_constants(
            values, math.log1p((document_count - df + 0.5) / (df + 0.5)), average_length
        )
        for word, df in doc_freqs.items()
    }


def _compute_constants(
    values: Mapping[str, float], idf: float, average_length: float
) -> Bm25Constants:
    k1, b = values["k1"], values["b"]
    return Bm25Constants(values.get("boost", 1) * idf, k1 * (1 - b), k1 * b / average_length)


def _read_explained_constants(
    context: SearchContext, field: str, words: list[str]
) -> Plan[dict[str, Bm25Constants] | None]:
    # A span query explains the idf of all its terms, in sorted order, whichever the hit contains.
    group_size = MAX_CLAUSES if context.fields[field].has_positions else 1
    groups = [words[start : start + group_size] for start in range(0, len(words), group_size)]
    options = get_search_options(context)
    explained_hits = yield from run_concurrently(
        _explain_one_hit(context, field, group, options) for group in groups
    )
    constants: dict[str, Bm25Constants] = {}
    for group, explained in zip(groups, explained_hits, strict=True):
        if not explained:  # an alias hides the matches, or they were deleted
            constants |= dict.fromkeys(group, Bm25Constants(1, 1, 1))
            continue
        score, values, idfs = explained
        expected = values.get("boost", 1) * sum(idfs) * values.get("tf", 0)
        is_standard_bm25 = len(idfs) == len(group) and math.isclose(score, expected, rel_tol=1e-4)
        if not is_standard_bm25 or not values.get("k1"):
            return None
        for word, idf in zip(group, idfs, strict=True):
            constants[word] = _compute_constants(values, idf, values["avgdl"])
    return constants


def _explain_one_hit(
    context: SearchContext, field: str, words: Sequence[str], options: Json
) -> Plan[_ExplainedHit | None]:
    query: Json = {"term": {field: words[0]}}
    if len(words) > 1:
        query = {"span_or": {"clauses": [{"span_term": {field: word}} for word in words]}}
    body = {"size": 1, "terminate_after": 1, "explain": True, "stored_fields": "_none_"}
    response = yield from run_search(
        context.schema.build_search(context.schema.name, body | {"query": query}, options)
    )
    for hit in response["hits"]["hits"]:
        named = list(_iterate_named_values(hit.explanation))
        return _ExplainedHit(
            hit.score, dict(named), [value for name, value in named if name == "idf"]
        )
    return None


def _iterate_named_values(explanation: Json) -> Iterator[tuple[str, float]]:
    name, _, rest = explanation["description"].partition(", ")
    if not rest.startswith("sum of"):
        yield name, explanation["value"]
    for detail in explanation.get("details", []):
        yield from _iterate_named_values(detail)
