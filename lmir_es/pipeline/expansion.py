"""The stage for query expansion: it searches, selects terms from feedback, and searches again."""

import numpy as np

from lmir_es.counts import FloatArray, RelevanceCounts
from lmir_es.models.feedback import FeedbackDocuments, FeedbackModel, select_feedback_field
from lmir_es.models.scorer import Scorer
from lmir_es.pipeline.feedback_documents import fetch_judged_examples, fetch_top_documents
from lmir_es.pipeline.model_stage import ModelStage, ScorerBinding
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.stage import StageTraits
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan


class ExpansionStage(ModelStage):
    """A scoring model with relevance feedback, such as `dirichlet+rm3`."""

    nested_specs = ("model", "feedback")

    feedback: FeedbackModel

    def __post_init__(self) -> None:
        self.feedback.check_scoring(self.model)

    def __str__(self) -> str:
        return f"{self.model}+{self.feedback}"

    @property
    def traits(self) -> StageTraits:
        return super().traits._replace(supports_judgements=True)

    def has_expansion(self, query: AnalyzedQuery) -> bool:
        return True

    def bind(self, searcher: FilteredSearcher, query: AnalyzedQuery) -> Plan[ScorerBinding]:
        initial = yield from super().bind(searcher, query)
        if initial.scorer is None:
            return initial
        field, proven = select_feedback_field(initial.statistics).field, True
        examples = yield from fetch_judged_examples(searcher, query, field)
        if examples is None:
            top, proven = yield from fetch_top_documents(
                searcher, initial.scorer, self.feedback.docs
            )
            top = [document for document in top if document.vectors[field].length]
            if not top:
                return initial._replace(proven=proven)
            vectors = [document.vectors[field] for document in top]
            examples = FeedbackDocuments(vectors, np.array([document.score for document in top]))

        query_length = sum(initial.terms.values())
        weights = self._compute_document_weights(initial.scorer, query_length, examples)
        candidates = self.feedback.compute_candidates(examples, weights)
        if stop_words := searcher.get_stop_words(field):
            candidates = {t: weight for t, weight in candidates.items() if t not in stop_words}
        total_freqs = self.model.needs_total_freqs or self.feedback.needs_total_freqs
        for shortlist in self.feedback.iterate_shortlists(candidates):
            statistics = yield from searcher.fetch_statistics(
                initial.scorer.fields, {**shortlist, **initial.terms}, total_freqs=total_freqs
            )
            counts = select_feedback_field(statistics)
            if self.feedback.has_enough_terms(shortlist, counts):
                break
        candidates = {t: weight for t, weight in shortlist.items() if counts.terms[t].doc_freq}
        terms = self.feedback.expand_query(initial.terms, candidates, examples, counts)
        relevance = None
        if examples.scores is None or self.feedback.assumes_relevance:
            relevance = RelevanceCounts(len(examples.vectors), examples.count_doc_freqs())
        scorer = self.model.create_scorer(terms, statistics, relevance)
        return ScorerBinding(
            scorer, terms, statistics, initial.unseen, terms.keys() - initial.terms.keys(), proven
        )

    def _compute_document_weights(
        self, scorer: Scorer, query_length: float, examples: FeedbackDocuments
    ) -> FloatArray:
        weights = np.ones(len(examples.vectors))
        if examples.scores is not None:
            logits = scorer.to_log_likelihoods(examples.scores)
            # The likelihood of a long query puts all the weight on one document.
            if self.feedback.flattens_likelihoods or not self.model.is_likelihood:
                logits = logits / query_length**0.5
            weights = np.exp(logits - logits.max())
        return np.asarray(weights / weights.sum())
