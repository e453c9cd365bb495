"""Reads every document of an index into the fields of the reference implementation."""

from array import array
from collections.abc import Callable
from itertools import islice

from lmir_es.collection.scan import scan_document_terms, scan_hits
from lmir_es.collection.search_context import DocumentTerms, SearchContext
from lmir_es.reference.positions import Field, Positions
from lmir_es.results import ScoredDocument
from lmir_es.transport.drivers import Driver


class _PackedField:
    """Term frequencies, and positions in one array per document: lists need far more memory."""

    def __init__(self) -> None:
        self.freqs: dict[str, dict[str, int]] = {}
        self._positions: dict[str, array[int]] = {}

    def add_document(self, key: str, terms: DocumentTerms) -> None:
        """Store `terms` as the document `key`."""
        self.freqs[key], self._positions[key] = dict(terms.vector.freqs), array("i")
        for term in self.freqs[key] if terms.postings else ():
            self._positions[key].extend((terms.postings or {})[term])

    def get_positions(self, key: str) -> Positions:
        """Return the positions of each term of the document `key`, if it has any."""
        packed = iter(self._positions[key])
        freqs = self.freqs[key] if self._positions[key] else {}
        return {term: list(islice(packed, freq)) for term, freq in freqs.items()}


def read_fields(
    driver: Driver, context: SearchContext, get_key: Callable[[ScoredDocument], str]
) -> dict[str, Field]:
    """Return each field of `context`, with its documents under `get_key(document)`.

    Raise `UnsupportedError` if the term vectors of a field cannot be read.
    """
    schemas = list(context.fields.values())
    packed = [_PackedField() for _ in schemas]
    hits = scan_hits(driver, context, apply_filters=False)
    for hit, document in scan_document_terms(driver, context, hits, positions=True):
        for field, terms in zip(packed, document, strict=True):
            field.add_document(get_key(hit), terms)
    fields = {}
    for schema, field in zip(schemas, packed, strict=True):
        has_positions = schema.has_positions and schema.has_postings
        fields[schema.name] = Field(field.freqs, field.get_positions, has_positions=has_positions)
        field.freqs = dict(fields[schema.name].tf)  # frees the duplicate
    return fields
