"""Exposes the models' input: a text's tokens, term statistics and a document's term vector."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from lmir_es.collection.cache import IndexCache
from lmir_es.counts import FieldStatistics, Token
from lmir_es.errors import InputError, NotFoundError
from lmir_es.models.bm25 import Bm25
from lmir_es.pipeline.candidates import require_document
from lmir_es.pipeline.query import QueryInput
from lmir_es.pipeline.request import OpenedSearch, SearchRequest
from lmir_es.results import Hit, Term
from lmir_es.transport.plan import Plan, return_value

T = TypeVar("T")


def analyze_text(cache: IndexCache, text: str, field: str | None) -> Plan[list[Token]]:
    """Return the tokens of `text` from the search analyzer of `field`."""
    searcher, _, _ = yield from _open_field(cache, field, text, return_value)
    [tokens] = searcher.tokens.values()
    return [token._replace(term=Term(token.term)) for token in tokens[text]]


def fetch_term_statistics(
    cache: IndexCache, terms: str | Iterable[str], field: str | None
) -> Plan[FieldStatistics]:
    """Return the counts in `field` of `terms`: a text to analyze, or indexed terms."""
    query: QueryInput = terms if isinstance(terms, str) else {Term(term): 1.0 for term in terms}
    return _open_field(cache, field, query, _read_statistics)


def fetch_term_vector(
    cache: IndexCache, document: str | Hit, field: str | None
) -> Plan[dict[str, int]]:
    """Return the frequency of each term in `field` of `document`."""
    return _open_field(cache, field, {}, partial(_read_vector, document))


def _open_field(
    cache: IndexCache,
    field: str | None,
    query: QueryInput,
    callback: Callable[[OpenedSearch], Plan[T]],
) -> Plan[T]:
    if field is None and len(cache.fields) > 1:
        raise InputError(f"field must be set to one of {', '.join(cache.fields)}")
    request = SearchRequest(cache, Bm25().replace_fields({field: None} if field else {}), 1)
    return request.open([request.parse_query(query)], callback)


def _read_statistics(opened: OpenedSearch) -> Plan[FieldStatistics]:
    searcher, _, [query] = opened
    [field] = searcher.fields
    terms = query.get_term_weights(field)
    [statistics] = yield from searcher.fetch_statistics([field], terms)
    counts = {str(term): statistics.terms[term] for term in terms}
    return FieldStatistics(field, statistics.documents, statistics.tokens, counts)


def _read_vector(document: str | Hit, opened: OpenedSearch) -> Plan[dict[str, int]]:
    searcher = opened.searcher
    located = yield from require_document(searcher, document)
    [vectors] = yield from searcher.fetch_vectors(list(searcher.fields), [located])
    if not vectors:
        raise NotFoundError(f"document {located.id!r} changed while it was being read")
    return {Term(term): freq for term, freq in vectors[0].freqs.items()}
