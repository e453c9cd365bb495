"""Builds a query whose scores are upper bounds on a model's, and on which Lucene can skip.

Both shapes of a curve are concave, so the bounds of a term's fields can be summed.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lmir_es.collection.script_support import allows_scripts
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.shard_counts import fetch_shard_counts
from lmir_es.collection.statistics import fetch_field_statistics
from lmir_es.dsl.builders import any_of
from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve
from lmir_es.models.scorer import Scorer
from lmir_es.models.scripting import MAX_CLAUSES, count_clauses
from lmir_es.patterns import Pattern
from lmir_es.retrieval import calibration, linear_bounds, packed_bounds
from lmir_es.retrieval.common_terms import CommonTerms, select_common_terms
from lmir_es.retrieval.linear_bounds import LinearBound
from lmir_es.retrieval.packed_bounds import LengthDamping, PackedCurve
from lmir_es.retrieval.script_fields import IndexScriptField, build_shape_statement
from lmir_es.retrieval.step_bounds import StepBound
from lmir_es.retrieval.threshold import ThresholdEstimate
from lmir_es.transport.plan import Plan

WordBounds: TypeAlias = Mapping[str, PackedCurve | LinearBound | StepBound]
"""The bound of each word that one field may contain."""

ROUNDING_MARGIN = 1 + 1e-5  # covers the engine's single precision
_MAX_FOLDED_INTERCEPT = 0.002  # a smaller intercept goes into the origin, which saves its clause
_MAX_SCRIPT_SCORE = 1e9  # above any bound, and far below UNSCORED
_CLAUSES_PER_WORD = 2  # one for the slope and one for the intercept

# A term is common if its df is at least _COMMON_DF_PER_HIT * (k + _COMMON_EXTRA_HITS).
_COMMON_DF_PER_HIT = 100
_COMMON_EXTRA_HITS = 40
_MAX_OMITTED_FRACTION = 0.2  # of the k-th score, that omitted terms may contribute
_OMITTED_PENALTY_FRACTION = 0.8  # of the other terms' length penalty, assigned to omitted terms

# The number of documents to rescore per hit, by the kind of bound.
_PACKED_WINDOW_FACTOR = 1.2
_DAMPED_WINDOW_FACTOR = 1.7
_LOOSE_WINDOW_FACTOR = 4
_TANGENT_WINDOW_FACTOR = 40  # a language model bounded by BM25
_OMISSION_WINDOW_FACTOR = 3  # multiplies the others if terms are omitted


class UpperBoundQuery(NamedTuple):
    """A query whose score, through `get_max_score`, is an upper bound on the model's."""

    query: Json
    unit: float
    origin: float
    options: Mapping[str, Any] = {}
    is_tight: bool = False
    window_factor: float = _LOOSE_WINDOW_FACTOR
    omitted_bound: float = -math.inf  # for the documents that `query` does not match
    damping: LengthDamping | None = None

    def get_max_score(self, score: float) -> float:
        """Return the maximum model score of a document that `query` scores at most `score`."""
        gains = score * self.unit * ROUNDING_MARGIN
        return self.origin + (self.damping.get_max_score(gains) if self.damping else gains)


def build_bound_query(
    context: SearchContext,
    scorer: Scorer,
    curve: BoundCurve,
    script_fields: Sequence[IndexScriptField],
    estimate: ThresholdEstimate,
) -> Plan[UpperBoundQuery | None]:
    """Return the bound query for `curve` over `script_fields`.

    Return None past the clause limit, and where the bound would cost as much as the exact scores.
    """
    if _get_clauses_per_word(scorer) < _CLAUSES_PER_WORD:
        return None
    scorer, curve = _split_synonyms(scorer, curve)
    first_field, common, damping = script_fields[0], CommonTerms(), None
    if curve.mu and not first_field.length_fields and first_field.schema.has_positions:
        return _build_frequency_bound(context, scorer, curve, first_field, estimate)
    if curve.mu:
        fraction = _OMITTED_PENALTY_FRACTION if _has_scripted_bounds(first_field) else 0
        limit = _MAX_OMITTED_FRACTION * estimate.low if estimate.omits_common_terms else -math.inf
        min_doc_freq = _COMMON_DF_PER_HIT * (estimate.k + _COMMON_EXTRA_HITS)
        common = select_common_terms(
            scorer.terms,
            curve,
            estimate.counts,
            limit=limit,
            min_doc_freq=min_doc_freq,
            penalty_fraction=fraction,
        )
        weight = (sum(curve.weights) - common.weight) * (1 - fraction if common.terms else 1)
        if fraction:
            damping = LengthDamping(weight, curve.mu, estimate.high, first_field.max_length)

    by_field = []
    for script_field, denominators in zip(script_fields, curve.denominators, strict=True):
        words = {
            term: pair
            for term, pair in zip(scorer.terms, denominators, strict=True)
            if not isinstance(term, Pattern) and term not in common.terms
        }
        parts = yield from _get_word_bounds(context, curve, script_field, words, damping)
        if parts is None:
            return None
        by_field.append(parts)
    bound = _combine_bounds(context, scorer, curve, script_fields, by_field, damping)
    if bound and common.terms:
        origin = bound.origin + common.max_contribution * ROUNDING_MARGIN
        window_factor = _OMISSION_WINDOW_FACTOR * bound.window_factor
        return bound._replace(origin=origin, omitted_bound=origin, window_factor=window_factor)
    return bound


def _get_clauses_per_word(scorer: Scorer) -> int:
    """Return how many clauses the limit leaves for each word of `scorer` in each field."""
    return MAX_CLAUSES // (sum(map(count_clauses, scorer.terms)) * len(scorer.fields))


def _split_synonyms(scorer: Scorer, curve: BoundCurve) -> tuple[Scorer, BoundCurve]:
    """Bound a set of single words by the sum of its words' bounds, on which Lucene can skip."""
    words = [(term.words if isinstance(term, Pattern) else []) or [term] for term in scorer.terms]
    terms = tuple(word for group in words for word in group)
    # A word that occurs twice has one bound, so all terms must share their denominators.
    has_distinct_denominators = any(len(set(pairs)) > 1 for pairs in curve.denominators)
    if terms == scorer.terms or curve.mu or has_distinct_denominators:
        return scorer, curve
    weights = [weight for weight, group in zip(curve.weights, words, strict=True) for _ in group]
    denominators = [[pairs[0]] * len(terms) for pairs in curve.denominators]
    split_curve = curve._replace(weights=weights, denominators=denominators)
    return dataclasses.replace(scorer, terms=terms), split_curve


def _has_scripted_bounds(script_field: IndexScriptField) -> bool:
    schema = script_field.schema
    is_current = schema.scripted_similarity == packed_bounds.SIMILARITY_NAME
    return bool(is_current and schema.scripted_field and script_field.length_fields)


def _get_word_bounds(
    context: SearchContext,
    curve: BoundCurve,
    script_field: IndexScriptField,
    words: Mapping[str, tuple[float, float]],
    damping: LengthDamping | None,
) -> Plan[WordBounds | None]:
    """Return the bound of each of `words`, from the tightest similarity that the field has."""
    if damping:
        return {word: damping.pack_curve(a) for word, (a, _) in words.items()}
    if _has_scripted_bounds(script_field):
        packed = {
            pair: packed_bounds.pack_curve(curve, *pair, script_field.max_length)
            for pair in {*words.values()}
        }
        return {word: packed[pair] for word, pair in words.items()}
    field, step_bounds = script_field.schema.name, None
    if script_field.schema.has_positions and not allows_scripts(context):
        step_bounds = {word: StepBound(*pair) for word, pair in words.items()}
        # Under a Dirichlet prior, the engine's similarities depend on the length far too much.
        if curve.is_logarithmic and any(a for a, _ in words.values()):
            return step_bounds
    if curve.is_logarithmic and (
        bounds := (yield from _get_language_model_bounds(context, curve, field, words))
    ):
        return bounds
    engine = script_field.engine_bm25
    if engine is None and script_field.length_fields:
        engine = yield from calibration.fetch_bm25_constants(context, field, words)
    if engine is not None:
        # Without a script to tighten it, each document within the bound costs a term vector.
        by_density = curve.is_logarithmic and step_bounds is not None
        return {
            word: linear_bounds.fit_density_bound(field, engine[word], c)
            if by_density and engine[word].c
            else linear_bounds.fit_bm25_bound(field, engine[word], curve, a, c)
            for word, (a, c) in words.items()
            if word in engine
        }
    if script_field.schema.has_positions:
        return step_bounds
    return {word: LinearBound(field, 0, curve.get_max_shape(c)) for word, (_, c) in words.items()}


def _get_language_model_bounds(
    context: SearchContext, curve: BoundCurve, field: str, words: Mapping[str, tuple[float, float]]
) -> Plan[WordBounds | None]:
    kind = "LMDirichlet" if curve.mu else "LMJelinekMercer"
    similarity = context.fields[field].similarities.get(kind)
    if not similarity or not calibration.has_one_copy(context):
        return None
    if calibration.has_live_statistics(context, field):
        statistics = yield from fetch_field_statistics(context, field, words)
        counts, token_count = statistics.terms, statistics.tokens
    else:
        shard_counts = yield from fetch_shard_counts(context, field, list(words))
        counts, token_count = shard_counts.terms, shard_counts.token_count
    if not (total_freqs := {word: cf for word in words if (cf := counts[word].total_freq)}):
        return None
    frequent_word = max(total_freqs, key=total_freqs.__getitem__)
    parameters = yield from calibration.fetch_similarity_parameters(
        context, similarity.field, frequent_word
    )
    parts = {}
    for word, cf in total_freqs.items():
        p = (cf + 1) / (token_count + 1)
        line = linear_bounds.fit_language_model_bound(
            similarity.field, parameters, p, curve, words[word][1]
        )
        if not line:
            return None
        parts[word] = line
    return parts


def _combine_bounds(
    context: SearchContext,
    scorer: Scorer,
    curve: BoundCurve,
    script_fields: Sequence[IndexScriptField],
    by_field: Sequence[WordBounds],
    damping: LengthDamping | None,
) -> UpperBoundQuery | None:
    parts = [part for word_bounds in by_field for part in word_bounds.values()]
    linear_parts = [part for part in parts if isinstance(part, LinearBound)]
    factor = max((part.factor for part in parts if isinstance(part, PackedCurve)), default=1.0)
    unit = max(curve.weights) * factor / packed_bounds.WEIGHT_STEPS * ROUNDING_MARGIN
    origin, clauses = curve.origin, []
    for script_field, word_bounds, denominators in zip(
        script_fields, by_field, curve.denominators, strict=True
    ):
        for term, weight, (a, c) in zip(scorer.terms, curve.weights, denominators, strict=True):
            steps = weight / unit
            if isinstance(part := word_bounds.get(term), PackedCurve):
                clauses.append(
                    part.build_clause(script_field.schema.scripted_field or "", term, steps)
                )
            elif isinstance(part, LinearBound):
                if part.slope:
                    boosted = {"value": term, "boost": steps * part.slope}
                    clauses.append({"term": {part.field: boosted}})
                if part.intercept > _MAX_FOLDED_INTERCEPT or not part.slope:
                    presence, boost = {"term": {part.field: term}}, steps * part.intercept
                    clauses.append({"constant_score": {"filter": presence, "boost": boost}})
                else:
                    origin += weight * part.intercept
            elif part or isinstance(term, Pattern):
                clauses.append(
                    _build_frequency_clause(context, scorer, script_field, curve, term, steps, a, c)
                )
    if not clauses:
        return None
    is_plain = len(script_fields) == 1 and len(clauses) == len(parts)
    is_tight = is_plain and bool(linear_parts) and all(line.is_tight for line in linear_parts)
    window_factor = _DAMPED_WINDOW_FACTOR if damping else _PACKED_WINDOW_FACTOR
    if not is_tight and (linear_parts or not is_plain):
        window_factor = _LOOSE_WINDOW_FACTOR
    if any(part.is_loose for part in linear_parts):
        window_factor = _TANGENT_WINDOW_FACTOR
    has_statistics = linear_parts or not all(
        script_field.length_fields for script_field in script_fields
    )
    options = calibration.get_search_options(context) if has_statistics else {}
    query = {"bool": {"should": clauses}}
    return UpperBoundQuery(query, unit, origin, options, is_tight, window_factor, damping=damping)


def _build_frequency_clause(
    context: SearchContext,
    scorer: Scorer,
    script_field: IndexScriptField,
    curve: BoundCurve,
    term: str,
    steps: float,
    a: float,
    c: float,
) -> Json:
    """Return a bound on `term` that reads its frequency in each match, by a script if allowed."""
    if not allows_scripts(context):
        max_steps = _get_clauses_per_word(scorer)
        return StepBound(a, c).build_clause(script_field.schema.name, term, curve, steps, max_steps)
    c = 0 if curve.mu else c
    x = "double x = tf / (a + c * len);" if c else "double x = tf / a;"
    clause = script_field.build_term_query(
        term, x + build_shape_statement(curve), bool(c), w=steps, a=a, c=c
    )
    clause["function_score"]["max_boost"] = _MAX_SCRIPT_SCORE
    return clause


def _build_frequency_bound(
    context: SearchContext,
    scorer: Scorer,
    curve: BoundCurve,
    script_field: IndexScriptField,
    estimate: ThresholdEstimate,
) -> UpperBoundQuery:
    """Bound Dirichlet by frequencies, since BM25's score cannot separate tf from length.

    They do not skip, so this follows MaxScore: common terms that cannot reach the k-th score by
    themselves are scored only in documents that contain another term.
    """
    common = select_common_terms(
        scorer.terms, curve, estimate.counts, limit=estimate.low, min_doc_freq=0, penalty_fraction=1
    )
    unit = max(curve.weights)
    essential: list[Json] = []
    optional: list[Json] = []
    for term, weight, (a, c) in zip(scorer.terms, curve.weights, *curve.denominators, strict=True):
        clause = _build_frequency_clause(
            context, scorer, script_field, curve, term, weight / unit, a, c
        )
        (optional if term in common.terms else essential).append(clause)
    bound = UpperBoundQuery(
        any_of(essential), unit, curve.origin, calibration.get_search_options(context)
    )
    if not optional:
        return bound
    query = {"bool": {"must": bound.query, "should": optional}}
    omitted_bound = curve.origin + common.max_contribution * ROUNDING_MARGIN
    return bound._replace(query=query, omitted_bound=omitted_bound)
