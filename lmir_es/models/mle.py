"""Query likelihood with no smoothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmir_es.counts import (
    FieldStatistics,
    FloatArray,
    FrequencyMatrix,
    RelevanceCounts,
    TermWeights,
)
from lmir_es.models.base import ScoringModel
from lmir_es.models.likelihood import LikelihoodScorer, get_likelihood_arguments
from lmir_es.models.scripting import UNSCORED, ScriptField, ScriptQuery, group_terms, scale_weights


class Mle(ScoringModel):
    """Maximum-likelihood query likelihood, which matches only documents with every term."""

    name = "mle"

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> "UnsmoothedScorer":
        return UnsmoothedScorer(**get_likelihood_arguments(query, statistics, [1.0]))


@dataclass(frozen=True, kw_only=True, eq=False)
class UnsmoothedScorer(LikelihoodScorer):
    """Maximum likelihood: a document that lacks a term scores minus infinity."""

    needs_every_term = True

    def compute_gains(self, matrix: FrequencyMatrix) -> FloatArray:
        ratios = matrix.freqs[0] / matrix.lengths[0].take(matrix.document_indices)
        return np.asarray(self.weights.take(matrix.term_indices) * np.log(ratios))

    def compute_baseline(self, matrix: FrequencyMatrix) -> FloatArray:
        return np.where(matrix.count_matched_terms() == len(self.terms), 0, -np.inf)

    def compute_contributions(self, matrix: FrequencyMatrix) -> FloatArray:
        contributions = np.full((matrix.lengths.shape[1], len(self.terms)), -np.inf)
        contributions[matrix.document_indices, matrix.term_indices] = self.compute_gains(matrix)
        return contributions

    def build_script(self, script_fields: Sequence[ScriptField]) -> ScriptQuery:
        weights, unit = scale_weights(self.weights)
        [field] = script_fields
        longest = field.max_length
        formula = f"return len > tf * n ? {UNSCORED} : w * Math.log(tf * n / len);"
        clauses = [
            field.build_term_query(term, formula, True, w=weight, n=longest)
            for term, weight in zip(self.terms, weights.tolist(), strict=True)
        ]
        groups = group_terms(self.terms, field.clauses_per_word)
        parts = [{"bool": {"must": clauses[group]}} for group in groups]
        offset = -float(self.weights.sum()) * math.log(longest)
        return ScriptQuery(parts, unit, offset, required_count=len(parts))
