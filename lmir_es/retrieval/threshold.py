"""Estimates the k-th score of a Dirichlet query, which its upper bound is tightened around."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.statistics import fetch_field_statistics
from lmir_es.counts import TermCounts
from lmir_es.models.curves import BoundCurve
from lmir_es.models.scorer import Scorer
from lmir_es.transport.plan import Plan

# The first range, in multiples of one term's gain. Hits at a small k often match several terms, so
# the upper end is _HIGH_FACTOR + _SMALL_K_FACTOR / sqrt(k).
_LOW_FACTOR = 0.9
_HIGH_FACTOR = 1.2
_SMALL_K_FACTOR = 3
# The range after a failed proof, in multiples of the k-th score that it found.
_REFINED_LOW_FACTOR = 0.99
_REFINED_HIGH_FACTOR = 1.05


class ThresholdEstimate(NamedTuple):
    """The likely range of the k-th score, relative to the curve's origin. Errors only cost time."""

    k: int
    counts: Mapping[str, TermCounts] = {}
    low: float = 0.0
    high: float = 0.0
    omits_common_terms: bool = True

    def refine(self, kth_score: float) -> Self:
        """Return a narrow range around `kth_score`, which a failed proof found."""
        high = max(_REFINED_HIGH_FACTOR * kth_score, self.low, 1e-300)
        return self._replace(low=_REFINED_LOW_FACTOR * kth_score, high=high)


def estimate_threshold(
    context: SearchContext, scorer: Scorer, curve: BoundCurve, k: int
) -> Plan[ThresholdEstimate]:
    """Estimate from the largest gain that `k` documents reach with one occurrence of one term."""
    if not curve.mu:
        return ThresholdEstimate(k)
    counts = (yield from fetch_field_statistics(context, scorer.fields[0], scorer.terms)).terms
    pairs = zip(curve.weights, curve.denominators[0], strict=True)
    gains = [weight * math.log1p(1 / a) for weight, (a, _) in pairs]
    document_count = 0
    for gain, term in sorted(zip(gains, scorer.terms, strict=True), reverse=True):  # noqa: B007
        document_count += counts[term].doc_freq
        if document_count >= k:
            break
    high_factor = _HIGH_FACTOR + _SMALL_K_FACTOR / math.sqrt(k)
    return ThresholdEstimate(k, counts, _LOW_FACTOR * gain, high_factor * gain)
