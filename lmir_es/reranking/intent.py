"""Ordering constraints that preserve the application's boosts under any model.

A hit never moves above a pinned hit, a hit with a boost that it lacks, or a hit whose engine score
is more than `MAX_SCORE_RATIO` times its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lmir_es.counts import FloatArray
from lmir_es.dsl.traversal import Effect

MAX_SCORE_RATIO = 4
# Elasticsearch's `pinned` query scores near the largest float32, which a factor would overflow.
PINNED_SCORE = 1e30
_RELATIVE_STEP = 1e-6  # large enough for clients that read scores as float32
_MIN_STEP = 1e-12


class BoostMatches(NamedTuple):
    """The effect of one boost clause, and the hits that match it."""

    effect: Effect
    matches: NDArray[np.bool_]
    """For each hit."""


def order_hits(
    engine_scores: FloatArray, model_scores: FloatArray, boosts: Sequence[BoostMatches]
) -> tuple[list[int], FloatArray]:
    """Return the hits' indices in the final order, and their final scores by index.

    The arguments are in the engine's order. Where `model_scores` violate a constraint, the score of
    the hit that must come first is raised to just above the other's.
    """
    precedes = _compute_precedence(engine_scores, boosts)
    scores = np.where(engine_scores >= PINNED_SCORE, engine_scores, model_scores)
    if (precedes & (scores[:, None] < scores)).any():
        for index in np.flatnonzero(precedes.any(axis=1))[::-1]:
            if scores[index] < (floor := scores[precedes[index]].max()):
                step = max(abs(floor) * _RELATIVE_STEP, _MIN_STEP)
                # Hits that are raised above the same hit keep the model's order.
                scores[index] = floor + step * (1 + (model_scores < model_scores[index]).sum())
    return np.argsort(-scores, kind="stable").tolist(), scores


def _compute_precedence(
    engine_scores: FloatArray, boosts: Sequence[BoostMatches]
) -> NDArray[np.bool_]:
    """Element (a, b) is true if hit a must stay above hit b."""
    precedes = engine_scores[:, None] > MAX_SCORE_RATIO * engine_scores
    for effect, matches in boosts:
        if Effect.PIN in effect:
            precedes |= matches[:, None]
        if Effect.PROMOTE in effect:
            precedes |= matches[:, None] > matches
        if Effect.DEMOTE in effect:
            precedes |= matches[:, None] < matches
    return np.triu(precedes, 1)
