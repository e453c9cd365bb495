"""Iterates over all documents and their term vectors, for verification and parameter sweeps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from lmir_es.collection.cache import IndexCache
from lmir_es.collection.filters import Filters
from lmir_es.collection.hits import get_location
from lmir_es.collection.schema import Schema
from lmir_es.collection.search_context import DocumentTerms, SearchContext
from lmir_es.collection.session import open_search
from lmir_es.collection.totals import compute_batch_size
from lmir_es.collection.vectors import read_document_terms
from lmir_es.counts import TermVector
from lmir_es.dsl.builders import all_of
from lmir_es.errors import UnsupportedError
from lmir_es.results import ScoredDocument
from lmir_es.transport.drivers import Driver
from lmir_es.transport.plan import Plan, return_value


def open_context(
    cache: IndexCache,
    select_fields: Callable[[Schema], Sequence[str]],
    texts: Sequence[str],
    filters: Filters,
) -> Plan[SearchContext]:
    """Return a context with a reloaded schema, for use outside `open_search`."""
    return open_search(cache, select_fields, texts, filters, return_value, reload_schema=True)


def scan_hits(
    driver: Driver, context: SearchContext, *, apply_filters: bool
) -> Iterator[ScoredDocument]:
    """Yield all documents; with `apply_filters`, those within the user's and alias's filters."""
    query = all_of(context.filters if apply_filters else [])
    size = min(5000, context.schema.result_window)
    body = {"size": size, "sort": ["_doc"], "_source": False, "query": query}
    name = context.schema.name if apply_filters else context.schema.concrete_names
    for hits in driver.scroll_hits(context.schema.build_search(name, body)):
        yield from (ScoredDocument(0.0, hit.id, get_location(hit)) for hit in hits)


def scan_document_terms(
    driver: Driver,
    context: SearchContext,
    hits: Iterable[ScoredDocument],
    *,
    positions: bool = False,
) -> Iterator[tuple[ScoredDocument, list[DocumentTerms]]]:
    """Yield each of `hits` that still exists, with its terms in each field of `context`.

    It bypasses the cache, and raises `UnsupportedError` if a field's term vectors cannot be read.
    """
    fields = list(context.fields.values())
    for field in fields:
        if field.unscorable_reason:
            raise UnsupportedError(field.unscorable_reason)

    def read_batch(
        batch: list[ScoredDocument],
    ) -> Plan[list[tuple[ScoredDocument, list[DocumentTerms]]]]:
        documents = yield from read_document_terms(context, fields, batch, positions)
        return [(hit, terms) for hit, terms in zip(batch, documents, strict=True) if terms]

    size = min(
        compute_batch_size(totals.document_count, totals.token_count)
        for totals in context.field_totals.values()
    )
    remaining = iter(hits)
    batches = iter(lambda: list(islice(remaining, size)), [])
    for results in driver.stream_results(map(read_batch, batches)):
        yield from results


def scan_vectors(
    driver: Driver, context: SearchContext, hits: Iterable[ScoredDocument]
) -> Iterator[tuple[ScoredDocument, list[TermVector]]]:
    """Yield the results of `scan_document_terms`, with only the vector of each field."""
    for hit, document in scan_document_terms(driver, context, hits):
        yield hit, [terms.vector for terms in document]
