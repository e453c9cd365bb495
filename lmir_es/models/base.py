"""The interface of scoring models."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from lmir_es.counts import FieldStatistics, RelevanceCounts, TermWeights, Token
from lmir_es.errors import InputError
from lmir_es.models.parameters import FieldedSpec
from lmir_es.models.scorer import Scorer


class ScoringModel(FieldedSpec):
    """A model that scores a weighted query in one pass."""

    supports_judgements: ClassVar[bool] = False
    supports_feedback: ClassVar[bool] = False
    supports_field_weights: ClassVar[bool] = False
    is_likelihood: ClassVar[bool] = False
    needs_positions: ClassVar[bool] = False
    needs_total_freqs: ClassVar[bool] = True  # a search per term on an index with deletions
    approximating_similarity: ClassVar[str | None] = None
    """The engine similarity that approximates this model."""
    similarity: ClassVar[str | None] = None
    """The engine similarity that computes the scores, for a model that has no formula here."""

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = [weight for _, weight in self.fields]
        if not self.supports_field_weights and weights not in ([], [None]):
            raise InputError(
                f"{self.name} takes no field weights and ranks one field, got {self.fields!r}; "
                "auto, bm25 and the language models rank several"
            )

    @property
    def needs_mu(self) -> bool:
        """Whether `mu` must be estimated from the collection before `create_scorer`."""
        return False

    def get_engine_similarity(self) -> str | None:
        """Return the engine similarity that `explain` compares this model with, if any."""
        return self.similarity or self.approximating_similarity

    def get_features(
        self, terms: TermWeights, texts: Iterable[tuple[float, Sequence[Token]]]
    ) -> TermWeights:
        """Return the weighted features to score, from `terms` and (weight, tokens) `texts`."""
        return terms

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> Scorer:
        """Return the scorer of the indexed terms in `query`, from `statistics` and `relevance`."""
        raise NotImplementedError


def get_scorer_arguments(
    query: TermWeights, statistics: Sequence[FieldStatistics]
) -> dict[str, Any]:
    """Return the constructor arguments that every `Scorer` takes."""
    return {
        "terms": tuple(query),
        "weights": np.array(list(query.values()), dtype=np.float64),
        "fields": tuple(field.field for field in statistics),
        "matches": sum(field.terms[term].doc_freq for field in statistics for term in query),
    }
