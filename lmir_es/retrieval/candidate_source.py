"""Fetches a query's matches in descending order of an upper bound on their scores."""

import dataclasses
import functools
import math
from collections.abc import Sequence

from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.script_support import allows_scripts
from lmir_es.collection.search_context import SearchContext
from lmir_es.dsl.builders import all_of
from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve
from lmir_es.models.language import JelinekMercer
from lmir_es.models.mle import UnsmoothedScorer
from lmir_es.models.scorer import Scorer
from lmir_es.models.scripting import (
    MAX_CLAUSES,
    ScriptQuery,
    build_terms_filter,
    count_clauses,
    group_terms,
)
from lmir_es.patterns import Pattern
from lmir_es.results import ScoredDocument
from lmir_es.retrieval import calibration, exhaustive
from lmir_es.retrieval.bounds import ROUNDING_MARGIN
from lmir_es.retrieval.rescore_window import CandidateBatch, RescoreWindow
from lmir_es.retrieval.script_fields import IndexScriptField, build_curve_script, get_first_words
from lmir_es.retrieval.threshold import estimate_threshold
from lmir_es.transport.plan import Plan, run_concurrently

# Under a loose bound, fetching this many times more hits is cheaper than repeating the search.
_LOOSE_SIZE_FACTOR = 5
_FILTER_SHARE = 10  # a conjunction uses a tenth of the clause limit, beside a bound's clauses


def open_candidate_source(
    context: SearchContext, scorer: Scorer, k: int, size: int
) -> Plan["CandidateSource"]:
    """Return the candidate source for the top `k`. With at most `size` matches it is unbounded."""
    curve = scorer.get_bound_curve()
    if isinstance(scorer, UnsmoothedScorer) and not allows_scripts(context):
        curve = _build_unsmoothed_curve(scorer)
        context = context.with_filters([_build_match_filter(scorer)])
    if scorer.matches <= size or not (scorer.needs_every_term or curve):
        return CandidateSource(context, scorer, [], None)
    script_fields = yield from fetch_calibrated_fields(context, scorer)
    window = None
    if curve:
        estimate = yield from estimate_threshold(context, scorer, curve, k)
        window = RescoreWindow(context, scorer, curve, script_fields, estimate)
    return CandidateSource(context, scorer, script_fields, window)


def fetch_calibrated_fields(context: SearchContext, scorer: Scorer) -> Plan[list[IndexScriptField]]:
    """Return the scorer's fields, for scripts that take each length from the engine's BM25."""
    words = get_first_words(scorer.terms)
    constants_by_field = yield from run_concurrently(
        calibration.fetch_bm25_constants(context, f, words) for f in scorer.fields
    )
    fields = zip(scorer.fields, constants_by_field, strict=True)
    return [IndexScriptField(context.fields[name], engine_bm25=bm25) for name, bm25 in fields]


def _build_unsmoothed_curve(scorer: UnsmoothedScorer) -> BoundCurve:
    """Bound the documents that have every term: ln(x) < ln(c) + ln(1 + x / c) for any c > 0."""
    # With this c, the curve is that of the default Jelinek-Mercer similarity.
    lambda_, weights = JelinekMercer().lambda_, scorer.weights.tolist()
    rates = (scorer.probabilities[0] * lambda_ / (1 - lambda_)).tolist()
    origin = sum(weight * math.log(c) for weight, c in zip(weights, rates, strict=True))
    return BoundCurve(True, weights, [[(0, c) for c in rates]], origin)


def _build_match_filter(scorer: Scorer) -> Json:
    """Return a filter for the matches of `scorer`, or past the clause limit for a superset."""
    terms, fields = scorer.terms, scorer.fields
    if scorer.needs_every_term:
        first_group = terms[group_terms(terms, _FILTER_SHARE)[0]]
        return all_of(build_terms_filter(fields, [term]) for term in first_group)
    pattern_clauses = sum(count_clauses(term) for term in terms if isinstance(term, Pattern))
    is_within_limit = pattern_clauses * len(fields) <= MAX_CLAUSES
    return build_terms_filter(fields, terms if is_within_limit else get_first_words(terms))


class CandidateSource:
    """Candidates to score from term vectors, by the cheapest bound that is tight."""

    def __init__(
        self,
        context: SearchContext,
        scorer: Scorer,
        script_fields: Sequence[IndexScriptField],
        window: RescoreWindow | None,
    ) -> None:
        self._context = context
        self._scorer = scorer
        self._script_fields = script_fields
        self._window = window

    def fetch_candidates(self, size: int) -> Plan[CandidateBatch]:
        """Return at least the top `size` matches, each with an upper bound as its score."""
        context, window = self._context, self._window
        bound = (yield from window.get_bound()) if window else None
        outside_bound = -math.inf
        if bound and (bound.is_tight or not self._script):
            if not bound.is_tight and not allows_scripts(context):
                size *= _LOOSE_SIZE_FACTOR
            hits = yield from fetch_hits(context, HitQuery(bound.query, True, bound.options), size)
            hits = [hit.with_score(bound.get_max_score(hit.score)) for hit in hits]
            outside_bound = bound.omitted_bound
        elif not self._script:
            size = max(size, int(min(self._scorer.matches, context.cache.budget or math.inf)) + 1)
            hits = yield from self._fetch_unbounded(size)
        elif window and (batch := (yield from window.fetch_candidates(self._script, size, True))):
            return batch
        else:
            options = calibration.get_search_options(context)
            hits = yield from exhaustive.fetch_leading_hits(
                context, self._script, size, True, options
            )
        unfetched_bound = hits[-1].score if len(hits) == size else -math.inf
        return CandidateBatch(hits, unfetched_bound, outside_bound)

    def prove_or_grow(self, batch: CandidateBatch, kth_score: float) -> bool:
        """Return whether no document outside the window reaches `kth_score`; if not, grow it."""
        return not self._window or self._window.prove_or_grow(batch, kth_score)

    @functools.cached_property
    def _script(self) -> ScriptQuery | None:
        """With the engine's rounded lengths, the model's own script is a tight upper bound."""
        scorer, script_fields = self._scorer, self._script_fields
        if (
            not allows_scripts(self._context)
            or not script_fields
            or not all(script_field.schema.has_positions for script_field in script_fields)
        ):
            return None
        script = scorer.build_script(script_fields)
        if not script and (curve := scorer.get_bound_curve()):
            script = build_curve_script(scorer.terms, curve, script_fields)
        return dataclasses.replace(script, unit=script.unit * ROUNDING_MARGIN) if script else None

    def _fetch_unbounded(self, size: int) -> Plan[list[ScoredDocument]]:
        words, fields = get_first_words(self._scorer.terms), self._scorer.fields
        query = _build_match_filter(self._scorer)
        if self._context.cache.budget:  # spend it on the engine's best matches
            scored = [{"term": {field: word}} for word in words for field in fields]
            query = {"bool": {"filter": query, "should": scored[:MAX_CLAUSES]}}
        hits = yield from fetch_hits(self._context, HitQuery(query, include_versions=True), size)
        return [hit.with_score(math.inf) for hit in hits]
