"""The base class of user-defined models, which need only a formula over arrays."""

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
from lmir_es.errors import InputError
from lmir_es.models.base import ScoringModel, get_scorer_arguments
from lmir_es.models.scorer import Scorer


@dataclass(frozen=True)
class TermStatistics:
    """Index-wide statistics, as passed to `Model.score` and `Model.absent`.

    Attributes:
        doc_freq: Each term's document frequency, aligned with the formula's other arrays.
        total_freq: Each term's total number of occurrences, aligned in the same way.
        documents: The number of live documents with a token in the field.
        tokens: The total number of tokens in the field.
        average_length: The mean number of tokens per document.
    """

    doc_freq: FloatArray
    total_freq: FloatArray
    documents: int
    tokens: int
    average_length: float


class Model(ScoringModel):
    """A user-defined model. A document scores the weighted sum of `score` over the query terms."""

    supports_feedback = True

    def score(self, tf: FloatArray, length: FloatArray, term: TermStatistics) -> FloatArray:
        """Compute the score contributions of terms in documents that contain them.

        Args:
            tf: The term frequency of each (document, term) pair.
            length: The document length of each pair.
            term: The statistics of each pair's term.

        Returns:
            A finite contribution for each pair.

        Raises:
            InputError: If the subclass does not override this method.
        """
        raise InputError(f"{type(self).__name__} must define score(tf, length, term)")

    def absent(self, length: FloatArray, term: TermStatistics) -> FloatArray | float:
        """Compute the score contributions of terms in documents that lack them.

        Args:
            length: The document lengths.
            term: The term statistics, which broadcast against `length`.

        Returns:
            The contributions; 0 by default.
        """
        return 0.0

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> Scorer:
        [field], terms = statistics, list(query)
        counts = np.array([field.get_doc_freqs(terms), field.get_total_freqs(terms)])
        return _CustomScorer(
            **get_scorer_arguments(query, statistics), model=self, field=field, counts=counts
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class _CustomScorer(Scorer):
    model: Model
    field: FieldStatistics
    counts: FloatArray  # document and total frequency x terms

    def _get_term_statistics(self, counts: FloatArray) -> TermStatistics:
        field = self.field
        return TermStatistics(
            counts[0], counts[1], field.documents, field.tokens, field.average_length
        )

    def compute_gains(self, matrix: FrequencyMatrix) -> FloatArray:
        lengths = matrix.lengths[0].take(matrix.document_indices)
        term = self._get_term_statistics(self.counts[:, matrix.term_indices])
        scores = self.model.score(matrix.freqs[0], lengths, term)
        gains = scores - self.model.absent(lengths, term)
        if not np.isfinite(gains).all():
            raise InputError(f"{self.model} gave a score that is not a finite number")
        return np.asarray(self.weights.take(matrix.term_indices) * gains)

    def compute_absent_scores(self, lengths: FloatArray) -> FloatArray:
        contributions = self.model.absent(lengths.T, self._get_term_statistics(self.counts))
        return np.asarray(super().compute_absent_scores(lengths) + self.weights * contributions)

    def compute_baseline(self, matrix: FrequencyMatrix) -> FloatArray:
        return np.asarray(self.compute_absent_scores(matrix.lengths).sum(axis=1))
