"""Top-k retrieval from term vectors, for where the cluster cannot compute exact scores.

Candidates arrive in descending order of an upper bound on their score, so the top k is proven once
the next bound is below the k-th score. For a model without a bound, every match is read.
"""

import math
from collections.abc import Sequence

from lmir_es.collection.cache import StaleError
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.vectors import fetch_term_vectors
from lmir_es.models.scorer import Scorer
from lmir_es.patterns import Pattern
from lmir_es.results import DocumentLocation, ScoredDocument
from lmir_es.retrieval.bounds import ROUNDING_MARGIN
from lmir_es.retrieval.candidate_source import open_candidate_source
from lmir_es.retrieval.vector_scoring import TopK, score_from_vectors
from lmir_es.transport.plan import Plan

_MAX_ATTEMPTS = 3
# The first search fetches k * _CANDIDATES_PER_HIT + _EXTRA_CANDIDATES, and each retry more.
_CANDIDATES_PER_HIT = 1.5
_EXTRA_CANDIDATES = 15
_CANDIDATE_GROWTH = 4
# The same for the number of term vectors in one request.
_READS_PER_HIT = 1.125
_EXTRA_READS = 2
_READ_GROWTH = 3
# A request is limited by its tokens, but may always have _MIN_READ_LIMIT documents.
_TOKENS_PER_READ = 200_000
_DOCUMENT_OVERHEAD_TOKENS = 20
_MIN_READ_LIMIT = 20
_LARGE_TIE = 500  # after this many extra reads, a tie is resolved by bounds and ids
_TIE_TOLERANCE = 3 * (ROUNDING_MARGIN - 1)  # a bound includes the rounding margin up to twice
_BOUND_TOLERANCE = 1e-9


def fetch_top_k_from_vectors(context: SearchContext, scorer: Scorer, k: int) -> Plan[TopK]:
    """Return the top `k` of `scorer`; raise `StaleError` if a write outdated cached statistics."""
    detected_writes = False
    for _ in range(_MAX_ATTEMPTS):
        collector = _TopKCollector(context, scorer, k)
        proven = yield from _read_until_proven(context, scorer, collector, k)
        if collector.detected_writes and context.may_be_stale:
            raise StaleError  # the call restarts with current statistics
        detected_writes |= collector.detected_writes
        if collector.are_bounds_valid and not collector.detected_writes:
            break
    proven = proven and collector.are_bounds_valid and not detected_writes
    return TopK(collector.top_hits, "reranker", proven)


def _read_until_proven(
    context: SearchContext, scorer: Scorer, collector: "_TopKCollector", k: int
) -> Plan[bool]:
    size = int(k * _CANDIDATES_PER_HIT) + _EXTRA_CANDIDATES
    source = yield from open_candidate_source(context, scorer, k, size)
    while True:
        batch = yield from source.fetch_candidates(size)
        yield from collector.collect(batch.hits)
        is_window_proven = source.prove_or_grow(batch, collector.kth_score)
        is_depth_proven = (
            batch.unfetched_bound < collector.kth_score or batch.unfetched_bound == -math.inf
        )
        if collector.is_over_budget or (is_window_proven and is_depth_proven):
            return not collector.is_over_budget
        if not is_depth_proven:
            if size > collector.budget:
                return False
            size *= _CANDIDATE_GROWTH


class _TopKCollector:
    """Scores candidates from their term vectors, and keeps the top k."""

    def __init__(self, context: SearchContext, scorer: Scorer, k: int) -> None:
        self._context, self._scorer, self._k = context, scorer, k
        self._patterns = [term for term in scorer.terms if isinstance(term, Pattern)]
        self._bounds: dict[tuple[str, DocumentLocation], float] = {}  # of the documents read
        self.top_hits: list[ScoredDocument] = []
        self.budget = max(context.cache.budget or math.inf, k)
        self.is_over_budget = False
        self.detected_writes = False  # between the search and the reading
        self.are_bounds_valid = True  # false if the engine's statistics changed after calibration

    @property
    def kth_score(self) -> float:
        """The k-th exact score so far, or minus infinity with fewer than k hits."""
        return self.top_hits[-1].score if len(self.top_hits) == self._k else -math.inf

    def collect(self, hits: Sequence[ScoredDocument]) -> Plan[None]:
        """Score `hits`, whose scores are upper bounds, until none can enter the top k."""
        totals = [self._context.get_totals(field) for field in self._scorer.fields]
        length = sum(field.token_count / max(field.document_count, 1) for field in totals)
        max_count = max(
            _MIN_READ_LIMIT, int(_TOKENS_PER_READ / (length + _DOCUMENT_OVERHEAD_TOKENS))
        )
        count = int(self._k * _READS_PER_HIT) + _EXTRA_READS
        hits = [hit for hit in hits if hit.key not in self._bounds]
        if hits and math.isfinite(hits[0].score):
            hits.sort(reverse=True)
        else:
            count = max_count
        while hits := self._filter_competitive(hits):
            if not (count := int(min(count, max_count, self.budget - len(self._bounds)))):
                self.is_over_budget = True
                return
            yield from self._score_hits(hits[:count])
            hits, count = hits[count:], _READ_GROWTH * count

    def _filter_competitive(self, hits: list[ScoredDocument]) -> list[ScoredDocument]:
        kth_score = self.kth_score
        if not hits or hits[-1].score < kth_score:
            hits = [hit for hit in hits if hit.score >= kth_score]
        if len(self._bounds) > self._k + _LARGE_TIE and math.isfinite(kth_score):
            # If the k-th hit reached its bound, other documents with that bound tie at best.
            last_key = self.top_hits[-1].key
            bound = self._bounds[last_key]
            if math.isclose(bound, kth_score, rel_tol=_TIE_TOLERANCE):
                return [hit for hit in hits if hit.score != bound or hit.key > last_key]
        return hits

    def _score_hits(self, hits: Sequence[ScoredDocument]) -> Plan[None]:
        term_vectors = yield from fetch_term_vectors(
            self._context, self._scorer.fields, hits, self._patterns
        )
        scored = score_from_vectors(self._scorer, hits, term_vectors, matches_only=True)
        self._bounds.update((hit.key, hit.score) for hit in hits)
        self.detected_writes |= not all(term_vectors)
        self.are_bounds_valid &= all(
            hit.score <= self._bounds[hit.key] + _BOUND_TOLERANCE * (1 + abs(hit.score))
            for hit in scored
        )
        self.top_hits = sorted(self.top_hits + scored, reverse=True)[: self._k]
