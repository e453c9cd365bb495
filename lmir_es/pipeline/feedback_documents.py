"""Fetches the documents that relevance feedback learns from."""

from typing import NamedTuple

from lmir_es.counts import TermVector
from lmir_es.models.feedback import FeedbackDocuments
from lmir_es.models.scorer import Scorer
from lmir_es.patterns import Pattern
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.retrieval.vector_scoring import score_from_vectors
from lmir_es.transport.plan import Plan


class FeedbackDocument(NamedTuple):
    """A top hit of the first search, with its term vectors by field."""

    score: float
    vectors: dict[str, TermVector]


def fetch_judged_examples(
    searcher: FilteredSearcher, query: AnalyzedQuery, field: str
) -> Plan[FeedbackDocuments | None]:
    """Return the vectors of `query.relevant`, or None if none of them has text in `field`."""
    if not query.relevant:
        return None
    documents = yield from searcher.fetch_vectors([field], query.relevant)
    vectors = [document[0] for document in documents if document and document[0].length]
    return FeedbackDocuments(vectors, None) if vectors else None


def fetch_top_documents(
    searcher: FilteredSearcher, scorer: Scorer, count: int
) -> Plan[tuple[list[FeedbackDocument], bool]]:
    """Return the top `count` documents by `scorer`, and whether they are proven to be the top."""
    hits, _, proven = yield from searcher.fetch_top_k(scorer, count, versions=True)
    pattern_vectors = yield from searcher.fetch_vectors(scorer.fields, hits, scorer.terms)
    term_vectors = pattern_vectors
    if any(isinstance(term, Pattern) for term in scorer.terms):  # not feedback terms
        term_vectors = yield from searcher.fetch_vectors(scorer.fields, hits)
    vectors_by_key = {hit.key: vectors for hit, vectors in zip(hits, term_vectors, strict=True)}
    # Rescored in double precision, so that every retrieval path gives the same weights.
    documents = [
        FeedbackDocument(hit.score, dict(zip(scorer.fields, vectors, strict=True)))
        for hit in score_from_vectors(scorer, hits, pattern_vectors, matches_only=True)
        if (vectors := vectors_by_key[hit.key])
    ]
    return documents, proven and all(pattern_vectors)
