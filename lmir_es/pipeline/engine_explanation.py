"""Adds the engine's own score to an explanation, with the reasons why it differs."""

import dataclasses
from collections.abc import Iterator

from lmir_es.models.base import ScoringModel
from lmir_es.models.engine import EngineModel, quantize_length
from lmir_es.results import Explanation, ScoredDocument
from lmir_es.retrieval.calibration import GLOBAL_STATISTICS
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently


def add_engine_scores(
    searcher: FilteredSearcher,
    field: str,
    document: ScoredDocument,
    explanation: Explanation,
    textbook: ScoringModel,
    engine: type[EngineModel],
) -> Plan[Explanation]:
    """Add to `explanation` the score of `document` under `engine`, compared with `textbook`."""
    similarity = searcher.get_similarity(field, engine.similarity)
    matched_terms = [term for term in explanation.terms if term.freq]
    queries = [
        {"term": {similarity.field: {"value": t.term, "boost": t.weight}}} for t in matched_terms
    ]
    results = yield from run_concurrently(
        searcher.score_by_query(query, [document], **GLOBAL_STATISTICS) for query in queries
    )
    shares = {
        term.term: sum(hit.score for hit in hits)
        for term, hits in zip(matched_terms, results, strict=True)
    }
    reasons, equivalent = [], engine.create_textbook_model(similarity.parameters)
    values, engine_values = textbook.get_values(), equivalent.get_values()
    if any(values[name] != engine_values[name] for name in engine.defaults):
        reasons.append(f"The index's similarity has other parameters: {equivalent}.")
    reasons += engine.describe_differences(
        textbook, {t.term: shares.get(t.term) for t in explanation.terms}
    )
    return dataclasses.replace(
        explanation,
        terms=tuple(
            dataclasses.replace(t, engine_share=shares.get(t.term, 0.0)) for t in explanation.terms
        ),
        engine_model=engine.name,
        engine_score=float(sum(shares.values())),
        departures=(*reasons, *_describe_count_differences(searcher, field, explanation.length)),
    )


def _describe_count_differences(
    searcher: FilteredSearcher, field: str, length: int
) -> Iterator[str]:
    totals = searcher.get_totals(field)
    if (engine_length := quantize_length(length)) != length:
        yield f"The engine stores lengths in one byte: {length} becomes {engine_length}."
    if totals.has_stacked_tokens:
        yield "The engine leaves stacked tokens, such as bigrams, out of a document's length."
    if searcher.schema.has_document_security:
        yield "The engine's statistics also count any documents that are deleted or hidden."
    elif totals.has_deletions:
        yield "The engine's statistics still count deleted and overwritten documents."
