"""A searcher over term vectors in memory, so that tuning fetches them only once."""

import functools
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lmir_es.collection.frequency_queries import build_frequency_query
from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.scan import scan_hits, scan_vectors
from lmir_es.collection.statistics import add_term_counts
from lmir_es.counts import FloatArray, FrequencyMatrix, IndexArray, TermCounts, TermVector
from lmir_es.models.scorer import Scorer
from lmir_es.patterns import Pattern
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.retrieval.vector_scoring import TopK, compute_rounded_scores
from lmir_es.transport.drivers import Driver
from lmir_es.transport.plan import Plan, return_value


class _TermMatrix:
    """A documents x terms matrix, readable by row and by column."""

    def __init__(self) -> None:
        self._columns: dict[str, int] = defaultdict(lambda: len(self._columns))
        self._terms, self._freqs, self._ends = array("i"), array("i"), array("q", [0])
        self.patterns: dict[str, dict[int, int]] = {}  # frequencies by pattern and document number

    def add(self, vector: TermVector) -> None:
        """Append a document's `vector`."""
        self._terms.extend(map(self._columns.__getitem__, vector.freqs))
        self._freqs.extend(vector.freqs.values())
        self._ends.append(len(self._terms))

    def build_matrices(self, order: Sequence[int]) -> None:
        """Build the sparse matrices after the last `add`, with the documents in `order`."""
        from scipy import sparse

        self._columns = dict(self._columns)
        self._vocabulary = np.array(list(self._columns), dtype=object)
        parts = tuple(np.asarray(part) for part in (self._freqs, self._terms, self._ends))
        self._by_document = sparse.csr_array(parts, shape=(len(order), len(self._columns)))[order]
        del self._terms, self._freqs, self._ends
        self._by_term = self._by_document.tocsc()
        self.lengths: FloatArray = self._by_document.sum(axis=1).astype(np.float64)

    def count_terms(self) -> dict[str, TermCounts]:
        """Return each term's document frequency and total frequency."""
        doc_freqs, totals = np.diff(self._by_term.indptr), self._by_term.sum(axis=0)
        return dict(
            zip(self._columns, map(TermCounts, doc_freqs.tolist(), totals.tolist()), strict=True)
        )

    def get_vector(self, document: int) -> TermVector:
        """Return the vector of the document with the number `document`."""
        matrix = self._by_document
        span = slice(matrix.indptr[document], matrix.indptr[document + 1])
        freqs = zip(
            self._vocabulary[matrix.indices[span]].tolist(), matrix.data[span].tolist(), strict=True
        )
        return TermVector(dict(freqs), int(self.lengths[document]))

    def get_postings(self, terms: Sequence[str]) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Return parallel arrays of document numbers, indices into `terms`, and frequencies."""
        documents, freqs = zip(*map(self._get_term_postings, terms), strict=True)
        term_indices = np.repeat(np.arange(len(terms)), list(map(len, documents)))
        return np.concatenate(documents), term_indices, np.concatenate(freqs)

    def _get_term_postings(self, term: str) -> tuple[IndexArray, IndexArray]:
        if (freqs := self.patterns.get(term)) is not None:
            return np.fromiter(freqs, np.intp), np.fromiter(freqs.values(), np.intp)
        matrix, column = self._by_term, self._columns.get(term)
        span = slice(0) if column is None else slice(*matrix.indptr[column : column + 2])
        return matrix.indices[span], matrix.data[span]


class MatchScores(NamedTuple):
    """The matching documents, in the order that breaks ties, with their scores."""

    documents: IndexArray
    scores: FloatArray


class InMemorySearcher(FilteredSearcher):
    """Loads the term vectors of `pool`, or of every visible document, and ranks those alone.

    Statistics still come from the index, unless all of its documents are loaded.
    """

    def __init__(
        self, parent: FilteredSearcher, driver: Driver, pool: Iterable[ScoredDocument] | None
    ) -> None:
        super().__init__(parent._context)
        is_complete = pool is None and not (self.is_filtered or self.schema.is_alias)
        if pool is None:
            pool = scan_hits(driver, self._context, apply_filters=True)
        self._fields = {name: _TermMatrix() for name in self.fields}
        keys = []
        for document, vectors in scan_vectors(driver, self._context, pool):
            keys.append((document.id, document.location.without_version()))
            for field, vector in zip(self._fields.values(), vectors, strict=True):
                field.add(vector)
        order = sorted(range(len(keys)), key=keys.__getitem__, reverse=True)
        self.document_keys = [keys[index] for index in order]
        self._numbers = {key: number for number, key in enumerate(self.document_keys)}
        self.numbers_by_id = {id_: number for number, (id_, _) in enumerate(self.document_keys)}
        for name, field in self._fields.items():
            field.build_matrices(order)
            if is_complete:
                add_term_counts(self._context, name, field.count_terms())
        self._get_evidence = functools.lru_cache(4)(self._build_evidence)
        self._get_vector = functools.lru_cache(256)(
            lambda field, number: self._fields[field].get_vector(number)
        )

    def fetch_vectors(
        self, fields: Sequence[str], documents: Sequence[ScoredDocument], terms: Iterable[str] = ()
    ) -> Plan[list[list[TermVector] | None]]:
        numbers = [
            self._numbers.get((document.id, document.location.without_version()))
            for document in documents
        ]
        if None in numbers or any(isinstance(term, Pattern) for term in terms):
            return super().fetch_vectors(fields, documents, terms)
        return return_value(
            [[self._get_vector(field, number) for field in fields] for number in numbers]
        )

    def clear_query_cache(self) -> None:
        """Discard the results that were memoized for the previous query."""
        self._results.clear()

    def _count_patterns(self, scorer: Scorer) -> Plan[None]:
        """Vectors have no positions, so the engine finds the patterns."""
        for name in scorer.fields:
            pattern_freqs = self._fields[name].patterns
            patterns = (term for term in scorer.terms if isinstance(term, Pattern))
            for term in [pattern for pattern in patterns if pattern not in pattern_freqs]:
                [counts] = yield from self.fetch_statistics([name], [term])
                query = HitQuery(build_frequency_query(self.fields[name], term))
                documents = yield from fetch_hits(
                    self._context, query, counts.terms[term].doc_freq or 1
                )
                # The score is tf / (tf + 1).
                hits = (
                    (self._numbers.get(document.key), round(document.score / (1 - document.score)))
                    for document in documents
                )
                pattern_freqs[term] = {number: tf for number, tf in hits if number is not None}

    def fetch_top_k(self, scorer: Scorer, k: int, *, versions: bool = False) -> Plan[TopK]:
        documents, scores = yield from self.score_all(scorer)
        min_score = np.partition(scores, -k)[-k] if len(scores) > k else -np.inf
        candidates = np.flatnonzero((scores >= min_score) & (scores > -np.inf))
        order = candidates[np.argsort(-scores[candidates], kind="stable")[:k]]
        hits = zip(scores[order].tolist(), documents[order].tolist(), strict=True)
        top = [ScoredDocument(score, *self.document_keys[number]) for score, number in hits]
        return TopK(top, "reranker", True)

    def score_all(self, scorer: Scorer) -> Plan[MatchScores]:
        """Return the score of every document that has a term of `scorer`."""
        yield from self._count_patterns(scorer)
        documents, evidence = self._get_evidence(scorer.fields, scorer.terms)
        return MatchScores(documents, compute_rounded_scores(scorer, evidence))

    def _build_evidence(
        self, names: tuple[str, ...], terms: tuple[str, ...]
    ) -> tuple[IndexArray, FrequencyMatrix]:
        fields = [self._fields[name] for name in names]
        postings = [field.get_postings(terms) for field in fields]
        documents, term_indices, freqs = map(np.concatenate, zip(*postings, strict=True))
        is_match = np.zeros(len(self.document_keys), dtype=bool)
        is_match[documents] = True
        numbers, document_indices = np.flatnonzero(is_match), (np.cumsum(is_match) - 1)[documents]
        lengths = np.array([field.lengths[numbers] for field in fields])
        if len(fields) == 1:
            return numbers, FrequencyMatrix(
                document_indices, term_indices, freqs.astype(np.float64)[None], lengths
            )
        field_indices = np.repeat(np.arange(len(fields)), [len(ids) for ids, _, _ in postings])
        return numbers, FrequencyMatrix.from_cells(
            len(terms), document_indices * len(terms) + term_indices, field_indices, freqs, lengths
        )
