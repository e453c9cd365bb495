"""Finds documents whose title is the query, where BM25F ranks them below the window.

BM25F adds up repetitions, so any number of documents can outscore an exact title.
"""

from collections.abc import Sequence

import numpy as np

from lmir_es.counts import FieldStatistics
from lmir_es.models.bm25 import Bm25Scorer, create_bm25_scorer
from lmir_es.pipeline.auto.query_weighting import WeightedQuery
from lmir_es.pipeline.auto.window import WindowRescorer
from lmir_es.pipeline.rescoring import list_tail
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import CandidateSearcher, FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_MAX_AVERAGE_LENGTH = 20  # in tokens; a longer field is not treated as a title
_CANDIDATE_COUNT = 10


def find_exact_field_documents(
    searcher: FilteredSearcher,
    query: WeightedQuery,
    scorer: Bm25Scorer,
    rescorer: WindowRescorer,
    window: Sequence[ScoredDocument],
) -> Plan[Sequence[ScoredDocument]]:
    """Return the documents outside `window` whose title is `query`, scored by `scorer`."""
    fields = zip(query.statistics, scorer.field_weights.tolist(), strict=True)
    density_scorers = [
        # With b = 1, the field that has nothing but the terms scores highest.
        create_bm25_scorer(terms, np.ones(len(terms)), [field], k1=1.2, b=1)
        for field, boost in fields
        if (terms := _list_title_terms(query, field))
        and _compute_title_score(query, scorer, terms, field, boost) <= window[-1].score
    ]
    if not density_scorers:
        return []
    source_searcher = rescorer.add_source(searcher)
    results = yield from run_concurrently(
        source_searcher.fetch_top_k(density_scorer, _CANDIDATE_COUNT)
        for density_scorer in density_scorers
    )
    by_key = {hit.routed_key: hit for result in results for hit in result.documents}
    hits = list_tail(by_key.values(), window)
    is_exact = rescorer.find_exact_fields((yield from rescorer.fetch_texts(searcher, hits)))
    if not (hits := [hit for hit, exact in zip(hits, is_exact, strict=True) if exact]):
        return []
    return (yield from CandidateSearcher(searcher, hits).fetch_top_k(scorer, len(hits))).documents


def _list_title_terms(query: WeightedQuery, field: FieldStatistics) -> list[str]:
    """Return the query's terms that `field` has, if it is short and has every query word."""
    terms = [term for term in query.weights if field.terms[term].doc_freq]
    has_all = not query.unseen_word_count and not any(
        word.isdisjoint(terms) for word in query.keywords
    )
    return terms if has_all and field.average_length <= _MAX_AVERAGE_LENGTH else []


def _compute_title_score(
    query: WeightedQuery, scorer: Bm25Scorer, terms: list[str], field: FieldStatistics, boost: float
) -> float:
    """Return the minimum BM25F score of a document whose `field` is the query."""
    freq = boost / (1 - scorer.b + scorer.b * query.token_count / field.average_length)
    saturation = (scorer.k1 + 1) * freq / (freq + scorer.k1)
    return saturation * sum(query.weights[term] for term in terms)
