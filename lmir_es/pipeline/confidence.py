"""Estimates how well the best hit matches the query, to scale `normalized` after fusion.

Ranks and min-max scaled scores give every query a perfect best hit, so this is estimated from the
fused rankings' own scores. All values lie in [0, 1], and 0.5 is the decision boundary.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lmir_es.models.scorer import ScoreScale
from lmir_es.results import Ranking, ScoredDocument

# ln(last hit's distance / best hit's) at the boundary, as a linear function of ln(hit count).
_BOUNDARY_INTERCEPT = 0.14
_BOUNDARY_SLOPE = 0.043
_ROUNDING_TOLERANCE = 1e-3
_MIN_DISTANCE = 1e-9
# That the index contains every query term is weak evidence of a match.
_FULL_COVERAGE_CONFIDENCE = 0.6


@dataclass(frozen=True)
class RetrieverScale(ScoreScale):
    """The scale of an external retriever. `confidence` is None if its scores give no evidence."""

    confidence: float | None = None


@dataclass(frozen=True)
class FusionScale(ScoreScale):
    """A factor on `normalized` that leaves `span`, and so the weight of a prior, unchanged."""

    factor: float = 1.0

    def __call__(self, score: float) -> float:
        return min(1.0, self.factor * super().__call__(score))


def build_retriever_scale(hits: Sequence[ScoredDocument], max_score: float | None) -> ScoreScale:
    """Return the scale of a retriever's `hits`, with a confidence if they are vector hits.

    `max_score` is the score of an identical vector: 1 for a cosine, 0 for a negated distance.
    An off-topic query is about equally far from all its neighbors. A ratio of distances measures
    that without depending on the embedding model's range of similarities.
    """
    if max_score is None or len(hits) < 2 or hits[0].score > max_score + _ROUNDING_TOLERANCE:
        return RetrieverScale(is_logistic=True)
    nearest, farthest = (max(max_score - hit.score, _MIN_DISTANCE) for hit in (hits[0], hits[-1]))
    boundary = _BOUNDARY_INTERCEPT + _BOUNDARY_SLOPE * math.log(len(hits))
    odds = (math.log(farthest / nearest) / boundary) ** 3
    return RetrieverScale(is_logistic=True, confidence=odds / (1 + odds))


def estimate_confidence(rankings: Sequence[Ranking]) -> float:
    """Return the rankings' cubic mean, so that one confident ranking outweighs an empty one."""
    values = [value for value in map(_estimate_ranking_confidence, rankings) if value is not None]
    return math.cbrt(sum(value**3 for value in values) / len(values)) if values else 1.0


def _estimate_ranking_confidence(ranking: Ranking) -> float | None:
    scale = ranking.scale
    if not ranking:
        return 0.0
    if isinstance(scale, RetrieverScale):
        return scale.confidence
    if scale.is_calibrated:
        return scale(ranking.scored_documents[0].score)
    known_count = len(ranking.terms) - len(ranking.expansion)
    return _FULL_COVERAGE_CONFIDENCE * known_count / max(1, known_count + len(ranking.unseen))
