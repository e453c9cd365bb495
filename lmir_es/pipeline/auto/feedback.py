"""The pseudo-relevance feedback of `auto`: it adds the terms that the top documents share."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from lmir_es.counts import FieldStatistics, TermVector, TermWeights
from lmir_es.models.bm25 import Bm25Scorer
from lmir_es.models.feedback import FeedbackDocuments, select_top_terms
from lmir_es.pipeline.auto.weights import IdfTable
from lmir_es.pipeline.auto.words import FUNCTION_WORDS
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

# Includes the Porter stems of function words such as `has`, `may`, `this` and `only`.
_STOP_TERMS = FUNCTION_WORDS | {
    *("doe", "ha", "mai", "hi", "ani", "ar", "thi", "wa", "thei", "onli", "veri", "mani", "dure")
}
_CANDIDATES_PER_TERM = 4  # each candidate costs one term lookup in the engine
_MIN_RELATIVE_SCORE = 0.05


class FeedbackTerms(NamedTuple):
    """Feedback term weights that sum to 1, and the terms' idf in the feedback field."""

    weights: TermWeights
    idf_table: IdfTable


def has_title_match(vectors: Iterable[TermVector], keywords: Collection[frozenset[str]]) -> bool:
    """Return whether one of a document's `vectors` has all `keywords` and is about as short."""
    return any(
        vector.length <= 2 * len(keywords)
        and not any(map(vector.freqs.keys().isdisjoint, keywords))
        for vector in vectors
    )


def select_feedback_terms(
    searcher: FilteredSearcher,
    examples: FeedbackDocuments,
    field: FieldStatistics,
    count: int,
    burstiness: float,
) -> Plan[FeedbackTerms]:
    """Return the best `count` terms of `examples`, which are vectors of `field`."""
    support, mean_freqs = _compute_support(examples, field.average_length)
    values = np.array(list(support.values()))
    candidates = select_top_terms(list(support), values, _CANDIDATES_PER_TERM * count)
    counts = yield from searcher.fetch_statistics([field.field], candidates, total_freqs=False)
    idf_table = IdfTable(counts, list(candidates))
    scores = [
        value
        * idf_table.compute_information(t, candidates)
        * mean_freqs[t] ** burstiness
        * idf_table.idf[t]
        for t, value in candidates.items()
    ]
    # The weakest terms are the most frequent: they change no ranking and cost the most to score.
    min_score = _MIN_RELATIVE_SCORE * max(scores, default=0)
    selected = select_top_terms(
        list(candidates), np.array([s * (s >= min_score) for s in scores]), count
    )
    total = sum(value / idf_table.idf[term] for term, value in selected.items())
    return FeedbackTerms(
        {t: value / idf_table.idf[t] / total for t, value in selected.items()}, idf_table
    )


def expand_scorer(
    scorer: Bm25Scorer, query: TermWeights, feedback: FeedbackTerms, feedback_weight: float
) -> tuple[Bm25Scorer, TermWeights]:
    """Return `scorer` and `query` with `feedback` added. As in RM3, weights mix before idf."""
    expanded, scale = dict(query), feedback_weight * sum(query.values())
    weights = dict(zip(scorer.terms, scorer.weights.tolist(), strict=True))
    idf_table = feedback.idf_table
    for term, weight in feedback.weights.items():
        expanded[term] = expanded.get(term, 0.0) + scale * weight
        weights[term] = weights.get(term, 0.0) + scale * weight * idf_table.idf[term]
    posting_count = sum(idf_table.counts[term].doc_freq for term in expanded.keys() - query.keys())
    scorer = dataclasses.replace(
        scorer,
        terms=tuple(weights),
        weights=np.array(list(weights.values())),
        matches=scorer.matches + posting_count,
    )
    return scorer, expanded


def _compute_support(
    examples: FeedbackDocuments, average_length: float
) -> tuple[TermWeights, TermWeights]:
    """Return the weighted, saturated tf and the mean tf of terms in two or more documents."""
    document_weights = np.ones(len(examples.vectors))
    min_doc_freq = min(2, len(document_weights))
    if examples.scores is not None:
        ranks = np.arange(1, len(document_weights) + 1)
        document_weights = (examples.scores / examples.scores[0]) ** 4 / ranks
    doc_freqs = examples.count_doc_freqs()
    support = {t: 0.0 for t, n in doc_freqs.items() if n >= min_doc_freq and t not in _STOP_TERMS}
    total_freqs = dict.fromkeys(support, 0)
    for vector, weight in zip(examples.vectors, document_weights.tolist(), strict=True):
        freqs, norm = vector.freqs, 1.2 * (0.25 + 0.75 * vector.length / average_length)
        for term in support.keys() & freqs.keys():
            support[term] += weight * freqs[term] / (freqs[term] + norm)
            total_freqs[term] += freqs[term]
    return support, {term: total / doc_freqs[term] for term, total in total_freqs.items()}
