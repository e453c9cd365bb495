"""The parts of query likelihood that smoothed and unsmoothed models share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmir_es.counts import FieldStatistics, FloatArray, TermWeights
from lmir_es.models.base import get_scorer_arguments
from lmir_es.models.scorer import Scorer, ScoreScale


@dataclass(frozen=True, kw_only=True, eq=False)
class LikelihoodScorer(Scorer):
    """A scorer whose scores are weighted sums of log probabilities."""

    probabilities: FloatArray  # fields x terms
    field_weights: FloatArray
    offsets: FloatArray  # a constant per term, such as its part of the query's entropy
    query_length: float

    def get_scale(self) -> ScoreScale:
        # 0.5 is a document that explains the query exactly as well as the collection does.
        neutral = self.weights @ np.log(self.field_weights @ self.probabilities)
        return ScoreScale(
            float(neutral + self.offsets.sum()), float(self.weights.sum()), is_logistic=True
        )

    def to_log_likelihoods(self, scores: FloatArray) -> FloatArray:
        return np.asarray(scores * self.query_length / self.weights.sum())


def get_likelihood_arguments(
    query: TermWeights, statistics: Sequence[FieldStatistics], field_weights: Sequence[float]
) -> dict[str, Any]:
    """Return the constructor arguments of a `LikelihoodScorer`."""
    return get_scorer_arguments(query, statistics) | {
        "probabilities": np.array([field.get_probabilities(list(query)) for field in statistics]),
        "field_weights": np.array(field_weights) / sum(field_weights),
        "offsets": np.zeros(len(query)),
        "query_length": sum(query.values()),
    }
