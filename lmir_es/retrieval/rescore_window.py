"""Ranks by an upper bound, and rescores only a window of each shard's top documents.

The first document past a shard's window keeps its bound, multiplied by a large constant so that it
is returned as a top hit. No document outside the window can score more than this sentinel's bound.
The window sizes and score estimates here affect only speed: every result is checked by that proof.
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from lmir_es.collection.hits import HitQuery, fetch_hits, record_window_limit
from lmir_es.collection.search_context import SearchContext
from lmir_es.errors import ClusterError
from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve
from lmir_es.models.scorer import Scorer
from lmir_es.models.scripting import ScriptQuery
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.bounds import UpperBoundQuery, build_bound_query
from lmir_es.retrieval.script_fields import IndexScriptField
from lmir_es.retrieval.threshold import ThresholdEstimate
from lmir_es.transport.plan import Plan

# Skipping is faster when a query has this many times more matches than documents to rescore.
MATCHES_PER_RESCORED = 5.0
_RESCORED_PER_TERM = 60  # the cost of looking up a term twice, in rescored documents
# A shard's window starts from its mean number of top hits, plus these margins.
_SHARD_STANDARD_DEVIATIONS = 3
_EXTRA_HITS = 10
# After a failed proof the window is multiplied, and gains documents that cost little to rescore.
_FIRST_GROWTH = 2
_LATER_GROWTH = 6
_RETRY_EXTRA_HITS = 200

_SENTINEL_FACTOR = 2.0**60
_MIN_SENTINEL_SCORE = 1e11  # above any real score
_MAX_UNRESCORED_SCORE = 1e-12  # of the hits after a sentinel, which are divided by the factor
_MIN_BOUND = 1e-6  # added to every bound, because multiplying 0 makes no sentinel


class CandidateBatch(NamedTuple):
    """Hits in descending order, with upper bounds on the scores of all other documents."""

    hits: list[ScoredDocument]
    unfetched_bound: float  # for the rest of the window; -inf if all of it was fetched
    outside_bound: float = -math.inf  # for the documents outside the window


class RescoreWindow:
    """The attempts to prove one query's top k, each with a larger window than the last."""

    def __init__(
        self,
        context: SearchContext,
        scorer: Scorer,
        curve: BoundCurve,
        script_fields: Sequence[IndexScriptField],
        estimate: ThresholdEstimate,
    ) -> None:
        self._context = context
        self._scorer = scorer
        self._curve = curve
        self._script_fields = script_fields
        self._estimate = estimate
        self._bound: UpperBoundQuery | None = None
        self._last_size = 0  # per shard
        self._retry_size = 0  # per shard; 0 until a proof fails

    def get_bound(self) -> Plan[UpperBoundQuery | None]:
        """Return the bound query for the current threshold estimate, if there is one."""
        self._bound = self._bound or (
            yield from build_bound_query(
                self._context, self._scorer, self._curve, self._script_fields, self._estimate
            )
        )
        return self._bound

    def fetch_candidates(
        self, script: ScriptQuery, size: int, include_versions: bool
    ) -> Plan[CandidateBatch | None]:
        """Return the window's top `size` by `script`, or None if every match must be scored."""
        schema = self._context.schema
        min_size = _get_min_window_size(size, len(schema.shards))
        max_size = self._get_max_size()
        fits_in_one_search = size + len(schema.shards) <= schema.result_window
        if min_size > max_size or not fits_in_one_search or len(script.parts) > 1:
            return None
        while bound := (yield from self.get_bound()):
            window_size = max(math.ceil(min_size * bound.window_factor), self._retry_size)
            if not self._estimate.omits_common_terms and self._last_size < int(max_size):
                window_size = min(window_size, int(max_size))
            if window_size <= max_size:
                self._last_size = window_size
                return (yield from self._search(bound, script, size, include_versions))
            if not bound.damping or bound.omitted_bound == -math.inf:
                break
            # Common terms match most documents, so scoring every match is the last resort. The
            # bound that includes them is slower, but needs a far smaller window, which may
            # grow up to max_size.
            self._estimate = self._estimate._replace(omits_common_terms=False)
            self._bound, self._last_size = None, 0
            self._retry_size = math.ceil(_FIRST_GROWTH * min_size)
        return None

    def prove_or_grow(self, batch: CandidateBatch, kth_score: float) -> bool:
        """Return whether no document outside the window reaches `kth_score`; if not, grow it."""
        if batch.outside_bound < kth_score or batch.outside_bound == -math.inf:
            return True
        growth = _LATER_GROWTH if self._retry_size else _FIRST_GROWTH
        self._retry_size = growth * self._last_size + _RETRY_EXTRA_HITS
        if self._curve.mu:
            self._estimate = self._estimate.refine(kth_score - self._curve.origin)
            self._bound = None
        return False

    def _get_max_size(self) -> float:
        """Return the largest window per shard that is allowed and beats scoring every match."""
        schema, scorer = self._context.schema, self._scorer
        break_even = scorer.matches / MATCHES_PER_RESCORED - _RESCORED_PER_TERM * len(scorer.terms)
        return min(schema.rescore_window - 1, break_even / len(schema.shards))

    def _search(
        self, bound: UpperBoundQuery, script: ScriptQuery, size: int, include_versions: bool
    ) -> Plan[CandidateBatch | None]:
        schema = self._context.schema
        size += len(schema.shards)  # each shard may return a sentinel
        query = HitQuery(
            bound.query, include_versions, bound.options, unit=script.unit, offset=script.offset
        )
        rescorers = _build_rescorers(script, self._last_size)
        try:
            hits = yield from fetch_hits(self._context, query, size, rescore=rescorers)
        except ClusterError as error:
            if record_window_limit(schema, error):
                return None
            raise
        unfetched_bound = hits[-1].score if len(hits) == size else -math.inf
        min_sentinel = _MIN_SENTINEL_SCORE * script.unit + script.offset
        sentinels = list(takewhile(lambda hit: hit.score > min_sentinel, hits))
        outside_bound = bound.omitted_bound
        if sentinels:
            bound_score = (sentinels[0].score - script.offset) / script.unit / _SENTINEL_FACTOR
            outside_bound = max(outside_bound, bound.get_max_score(bound_score))
            while hits[-1].score <= _MAX_UNRESCORED_SCORE * script.unit + script.offset:
                hits.pop()
        return CandidateBatch(hits[len(sentinels) :], unfetched_bound, outside_bound)


def _get_min_window_size(hit_count: int, shard_count: int) -> float:
    """Return the window per shard that contains `hit_count` top hits if the bound is exact."""
    mean = hit_count / shard_count
    margin = _SHARD_STANDARD_DEVIATIONS * math.sqrt(mean) if shard_count > 1 else 0
    return mean + margin + _EXTRA_HITS


def _build_rescorers(script: ScriptQuery, window_size: int) -> list[Json]:
    match_all: Json = {"rescore_query": {"match_all": {}}}
    add_minimum = match_all | {"rescore_query_weight": _MIN_BOUND}
    # Hits beyond a rescorer's window are multiplied by its query_weight too.
    magnify = match_all | {
        "query_weight": 1 / _SENTINEL_FACTOR,
        "rescore_query_weight": _SENTINEL_FACTOR**2,
        "score_mode": "multiply",
    }
    score_exactly = {"rescore_query": script.parts[0], "score_mode": "min"}
    return [
        {"window_size": window_size + 1, "query": add_minimum},
        {"window_size": window_size + 1, "query": magnify},
        {"window_size": window_size, "query": score_exactly},
    ]
