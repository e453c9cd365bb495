"""Relevance feedback: expand and reweight a query from example documents."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from lmir_es.counts import FieldStatistics, FloatArray, RelevanceCounts, TermVector, TermWeights
from lmir_es.errors import InputError
from lmir_es.models.base import ScoringModel
from lmir_es.models.bim import Bim
from lmir_es.models.bm25 import compute_rsj_weights
from lmir_es.models.language import Dirichlet
from lmir_es.models.parameters import Parameter, Spec, declare_parameter

DOCS_PARAMETER = Parameter(1, 1000, is_integer=True, grid=(5, 10, 20))
TERMS_PARAMETER = Parameter(1, 10_000, is_integer=True, grid=(10, 20, 40))
_WEIGHT = Parameter(0, 1, grid=(0.15, 0.3, 0.5, 0.7))
_EM_STEPS = 30
_SHORTLIST_GROWTH = 3


class FeedbackDocuments(NamedTuple):
    """The feedback documents. `scores` is descending, or None if the user judged them."""

    vectors: Sequence[TermVector]
    scores: FloatArray | None

    def count_doc_freqs(self) -> Counter[str]:
        """Return the number of feedback documents that contain each term."""
        doc_freqs: Counter[str] = Counter()
        for vector in self.vectors:
            doc_freqs.update(vector.freqs.keys())
        return doc_freqs


def select_feedback_field(statistics: Sequence[FieldStatistics]) -> FieldStatistics:
    """Return the statistics of the field with the most tokens, which feedback reads."""
    return max(statistics, key=lambda field: field.tokens)


def select_top_terms(terms: Sequence[str], values: FloatArray, count: int) -> dict[str, float]:
    """Return the `count` terms with the largest positive `values`; float32 ties break by term."""
    rounded = values.astype(np.float32)
    cutoff = np.partition(rounded, -count)[-count] if len(terms) > count else 0
    indices = np.flatnonzero((rounded >= cutoff) & (rounded > 0)).tolist()
    names = [terms[index] for index in indices]
    keys = zip((-rounded[indices]).tolist(), names, values[indices].tolist(), strict=True)
    return {term: value for _, term, value in sorted(keys)[:count]}


def _to_array(weights: TermWeights) -> FloatArray:
    return np.fromiter(weights.values(), np.float64, len(weights))


class FeedbackModel(Spec):
    """A method that adds up to `terms` terms from the top `docs` documents to a query."""

    default_model: ClassVar[ScoringModel] = Dirichlet()
    """The scoring model to use when the spec names none."""
    flattens_likelihoods: ClassVar[bool] = True
    """Whether even a language model's likelihoods are flattened before they weight documents."""
    assumes_relevance: ClassVar[bool] = False
    """Whether the second search treats the feedback documents as judged relevant."""
    needs_total_freqs: ClassVar[bool] = True

    docs: int = declare_parameter(10, DOCS_PARAMETER)
    terms: int = declare_parameter(20, TERMS_PARAMETER)
    weight: float = declare_parameter(0.5, _WEIGHT)

    def check_scoring(self, scoring: ScoringModel) -> None:
        """Raise `InputError` if this method cannot be applied to the model `scoring`."""
        if not scoring.supports_feedback:
            raise InputError(
                f"{self.name} follows bm25, dirichlet, jm, two-stage or kl, not {scoring.name}"
            )

    def compute_candidates(
        self, examples: FeedbackDocuments, document_weights: FloatArray
    ) -> TermWeights:
        """Return the relevance model P(t|R) of `examples`, mixed by `document_weights`."""
        model: dict[str, float] = {}
        get_probability = model.get
        for vector, document_weight in zip(
            examples.vectors, document_weights.tolist(), strict=True
        ):
            rate = document_weight / vector.length
            for term, freq in vector.freqs.items():
                model[term] = get_probability(term, 0.0) + rate * freq
        return model

    def iterate_shortlists(self, candidates: TermWeights) -> Iterator[TermWeights]:
        """Yield growing subsets of `candidates`, for the caller to test with `has_enough_terms`."""
        yield candidates

    def has_enough_terms(self, shortlist: TermWeights, statistics: FieldStatistics) -> bool:
        """Return whether `select_terms` can choose all its terms from `shortlist`."""
        return True

    def select_terms(self, candidates: TermWeights, statistics: FieldStatistics) -> TermWeights:
        """Return the expansion terms among `candidates`, with unnormalized weights."""
        raise NotImplementedError

    def expand_query(
        self,
        query: TermWeights,
        candidates: TermWeights,
        examples: FeedbackDocuments,
        statistics: FieldStatistics,
    ) -> TermWeights:
        """Return `query` interpolated with the terms selected from `candidates`."""
        selected = self.select_terms(candidates, statistics)
        parts = [(query, 1 - self.weight), (selected, self.weight)] if selected else [(query, 1.0)]
        expanded: dict[str, float] = {}
        for weights, fraction in parts:
            total = sum(weights.values())
            for term, weight in weights.items():
                expanded[term] = expanded.get(term, 0.0) + fraction * weight / total
        return {term: weight for term, weight in expanded.items() if weight > 0}


class Rm3(FeedbackModel):
    """Lavrenko and Croft's relevance model, truncated and interpolated with the query."""

    name = "rm3"
    flattens_likelihoods = needs_total_freqs = False

    max_df: float = declare_parameter(1, Parameter(0, 1, omits_default=True))

    def iterate_shortlists(self, candidates: TermWeights) -> Iterator[TermWeights]:
        count = self.terms if self.max_df == 1 else _SHORTLIST_GROWTH * self.terms
        while count < len(candidates):
            yield select_top_terms(list(candidates), _to_array(candidates), count)
            count *= _SHORTLIST_GROWTH
        yield candidates

    def has_enough_terms(self, shortlist: TermWeights, statistics: FieldStatistics) -> bool:
        max_count = self.max_df * statistics.documents
        return sum(statistics.terms[term].doc_freq <= max_count for term in shortlist) >= self.terms

    def select_terms(self, candidates: TermWeights, statistics: FieldStatistics) -> TermWeights:
        terms = list(candidates)
        allowed = statistics.get_doc_freqs(terms) <= self.max_df * statistics.documents
        return select_top_terms(terms, _to_array(candidates) * allowed, self.terms)


class KlTerms(FeedbackModel):
    """Selects the terms that add most to the relevance model's divergence from the collection."""

    name = "kld"

    terms: int = declare_parameter(30, TERMS_PARAMETER)

    def select_terms(self, candidates: TermWeights, statistics: FieldStatistics) -> TermWeights:
        terms, model = list(candidates), _to_array(candidates)
        divergence = model * np.log(np.maximum(model, 1e-300) / statistics.get_probabilities(terms))
        # A term exactly as likely as in the collection must not be selected by rounding error.
        return select_top_terms(terms, np.where(divergence > 1e-12, divergence, 0), self.terms)


class Mixture(FeedbackModel):
    """Zhai and Lafferty's mixture model: EM separates the topic from the collection model."""

    name = "mixture"

    background: float = declare_parameter(0.5, Parameter(0, 0.99, grid=(0.5, 0.9)))

    def select_terms(self, candidates: TermWeights, statistics: FieldStatistics) -> TermWeights:
        terms, observed = list(candidates), _to_array(candidates)
        noise = self.background * statistics.get_probabilities(terms) + 1e-300
        topic = observed
        for _ in range(_EM_STEPS):
            signal = (1 - self.background) * topic
            topic = observed * signal / (signal + noise)
            topic /= topic.sum()
        return select_top_terms(terms, topic, self.terms)


class Rsj(FeedbackModel):
    """Treats the documents as relevant, re-estimates RSJ weights and adds terms by offer weight."""

    name = "rsj"
    default_model = Bim()
    assumes_relevance = True
    needs_total_freqs = False

    weight: float = declare_parameter(0.2, _WEIGHT)

    def check_scoring(self, scoring: ScoringModel) -> None:
        if not scoring.supports_judgements:
            raise InputError(f"rsj follows bim or bm25, not {scoring.name}")

    def compute_candidates(
        self, examples: FeedbackDocuments, document_weights: FloatArray
    ) -> TermWeights:
        min_count = min(2, len(examples.vectors))
        return {
            term: count for term, count in examples.count_doc_freqs().items() if count >= min_count
        }

    def expand_query(
        self,
        query: TermWeights,
        candidates: TermWeights,
        examples: FeedbackDocuments,
        statistics: FieldStatistics,
    ) -> TermWeights:
        new_terms = {term: int(count) for term, count in candidates.items() if term not in query}
        judged = RelevanceCounts(len(examples.vectors), new_terms)
        offer_weights = _to_array(new_terms) * compute_rsj_weights(
            list(new_terms), [statistics], judged
        )
        selected = (
            select_top_terms(list(new_terms), offer_weights, self.terms) if self.weight else {}
        )
        return {**query, **dict.fromkeys(selected, self.weight)}
