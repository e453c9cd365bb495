"""Fusion of rankings."""

from collections import defaultdict
from collections.abc import Iterable

from lmir_es.reference.collection import ScoredIds, ranked


def rrf(rankings: Iterable[ScoredIds], k: float = 60) -> ScoredIds:
    """Return the reciprocal rank fusion of `rankings`, with the rank constant `k`."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for rank, (d, _) in enumerate(ranking, 1):
            scores[d] += 1 / (k + rank)
    return ranked(scores)


def combsum(rankings: Iterable[ScoredIds], first: float = 1) -> ScoredIds:
    """Sum the min-max normalized scores of `rankings`; the first has the weight `first`."""
    scores: dict[str, float] = defaultdict(float)
    for n, ranking in enumerate(rankings):
        for d, score in ranking:
            high, low = ranking[0][1], ranking[-1][1]
            normalized = (score - low) / (high - low) if high - low > 1e-12 else 1
            scores[d] += normalized * (1 if n else first)
    return ranked(scores)
