"""Exact scoring in Python, from term vectors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmir_es.counts import FloatArray, FrequencyMatrix, TermVector
from lmir_es.models.scorer import Scorer
from lmir_es.results import ScoredDocument, ScoringPath

_SIGNIFICANT_DIGITS = 12


class TopK(NamedTuple):
    """A ranking, the path that computed it, and whether it is proven to be the exact top k."""

    documents: Sequence[ScoredDocument]
    path: ScoringPath
    proven: bool


def compute_rounded_scores(scorer: Scorer, matrix: FrequencyMatrix) -> FloatArray:
    """Return the scores of `matrix`, rounded so that the order of addition cannot break a tie."""
    max_weight = max(*map(abs, scorer.weights.tolist()), 1e-100)
    decimals = _SIGNIFICANT_DIGITS - math.floor(math.log10(max_weight))
    return np.round(scorer.compute_scores(matrix), decimals)


def score_from_vectors(
    scorer: Scorer,
    hits: Sequence[ScoredDocument],
    vectors: Sequence[Sequence[TermVector] | None],
    *,
    matches_only: bool,
) -> list[ScoredDocument]:
    """Return the `hits` that have `vectors`, with exact scores, in descending order.

    With `matches_only`, documents that contain no query term are dropped.
    """
    indices_with_vectors = [index for index, document in enumerate(vectors) if document]
    if not indices_with_vectors:
        return []
    matrix = FrequencyMatrix.from_vectors(
        scorer.terms, [document for document in vectors if document]
    )
    scores = compute_rounded_scores(scorer, matrix)
    kept = np.flatnonzero(
        np.isfinite(scores) & ((matrix.count_matched_terms() > 0) | (not matches_only))
    )
    kept = kept[np.argsort(-scores[kept])]  # leaves only the ties to Python's sort
    scored = zip(scores[kept].tolist(), np.array(indices_with_vectors)[kept].tolist(), strict=True)
    return sorted([hits[index].with_score(score) for score, index in scored], reverse=True)
