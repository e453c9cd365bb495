"""Models with their statistics bound, as array functions of term frequency and length.

A score is the sum of a gain for each query term in the document, and a baseline that depends only
on the document's length. Rankings, explanations and tuning all use this decomposition.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lmir_es.counts import FloatArray, FrequencyMatrix
from lmir_es.models.curves import BoundCurve
from lmir_es.models.scripting import ScriptField, ScriptQuery


@dataclass(frozen=True, slots=True)
class ScoreScale:
    """A monotonic map of scores into [0, 1], which depends on the query and not on the hits."""

    origin: float = 0.0
    unit: float = 1.0
    is_logistic: bool = False
    is_calibrated: bool = True
    """Whether 0.5 separates relevant matches from chance ones; false for textbook models."""

    @property
    def span(self) -> float:
        """The score difference that would cover [0, 1] at the scale's steepest slope."""
        return self.unit * (4 if self.is_logistic else 1)

    def __call__(self, score: float) -> float:
        distance = (score - self.origin) / (self.unit or 1.0)
        if self.is_logistic:
            return (1 + math.tanh(distance / 2)) / 2
        return min(1.0, max(0.0, distance))


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """A model bound to the terms and statistics of one query."""

    needs_every_term: ClassVar[bool] = False

    terms: tuple[str, ...]
    weights: FloatArray
    fields: tuple[str, ...]
    matches: int  # the sum of the document frequencies: the cost of scoring every match
    similarity: str | None = None
    """The engine similarity that computes the scores, if there is no formula."""

    @property
    def is_binary(self) -> bool:
        """Whether only the presence of terms counts, so that no frequency or length is read."""
        return False

    def get_scale(self) -> ScoreScale:
        """Return the scale that normalizes this query's scores."""
        return ScoreScale(unit=float(self.weights.sum()), is_logistic=True)

    def to_log_likelihoods(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to log probabilities of the whole query, up to a constant."""
        return scores

    def build_script(self, script_fields: Sequence[ScriptField]) -> ScriptQuery | None:
        """Return the formula as query DSL over `script_fields`; None if it needs term vectors."""
        return None

    def get_bound_curve(self) -> BoundCurve | None:
        """Return an upper bound by which the engine can skip documents, or None."""
        return None

    def compute_gains(self, matrix: FrequencyMatrix) -> FloatArray:
        """Return what each entry of `matrix` adds to the score, relative to an absent term."""
        raise NotImplementedError

    def compute_absent_scores(self, lengths: FloatArray) -> FloatArray:
        """Return each term's contribution to a document that lacks it, as documents x terms."""
        return np.zeros((lengths.shape[1], len(self.terms)))

    def compute_baseline(self, matrix: FrequencyMatrix) -> FloatArray | float:
        """Return the row sums of `compute_absent_scores`, without building that matrix."""
        return 0.0

    def compute_scores(self, matrix: FrequencyMatrix) -> FloatArray:
        """Return the score of each document in `matrix`."""
        count = matrix.lengths.shape[1]
        gains = np.bincount(matrix.document_indices, self.compute_gains(matrix), minlength=count)
        return np.asarray(gains + self.compute_baseline(matrix), dtype=np.float64)

    def compute_contributions(self, matrix: FrequencyMatrix) -> FloatArray:
        """Return each term's contribution to each score, as documents x terms."""
        contributions = self.compute_absent_scores(matrix.lengths)
        contributions[matrix.document_indices, matrix.term_indices] += self.compute_gains(matrix)
        return contributions
