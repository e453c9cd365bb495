"""The term and document statistics that every model is computed from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
IndexArray: TypeAlias = NDArray[np.intp]
TermWeights: TypeAlias = Mapping[str, float]
"""An analyzed query: the count or weight of each term."""


class Token(NamedTuple):
    """An analyzed token. `start` and `end` are offsets in UTF-16 code units, as in the engine."""

    position: int
    start: int
    end: int
    term: str


TokensByText: TypeAlias = Mapping[str, Sequence[Token]]
"""The tokens of each text, in order."""
Postings: TypeAlias = Mapping[str, Sequence[int]]
"""One field of one document: each term's positions, ascending."""


class TermVector(Struct, gc=False, frozen=True):
    """The term frequencies and the length of one field of one document."""

    freqs: Mapping[str, int]
    length: int


class TermCounts(NamedTuple):
    """The number of documents that contain a term, and its total number of occurrences."""

    doc_freq: int = 0
    total_freq: int = 0


@dataclass(frozen=True, slots=True)
class FieldStatistics:
    """Index-wide statistics of one field. `documents` counts those with a token in it."""

    field: str
    documents: int
    tokens: int
    terms: Mapping[str, TermCounts]

    @property
    def average_length(self) -> float:
        """The mean token count per document, or 1 if the field is empty."""
        return self.tokens / self.documents if self.documents and self.tokens else 1.0

    def get_doc_freqs(self, terms: Sequence[str]) -> FloatArray:
        """Return the document frequency of each of `terms`."""
        return np.array([self.terms[term].doc_freq for term in terms], dtype=np.float64)

    def get_total_freqs(self, terms: Sequence[str]) -> FloatArray:
        """Return the collection frequency of each of `terms`."""
        return np.array([self.terms[term].total_freq for term in terms], dtype=np.float64)

    def get_probabilities(self, terms: Sequence[str]) -> FloatArray:
        """Return the probability of each of `terms` under the collection language model."""
        return self.get_total_freqs(terms) / max(self.tokens, 1)


class RelevanceCounts(NamedTuple):
    """The number of relevant documents, and each term's document frequency among them."""

    doc_count: int
    doc_freqs: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class FrequencyMatrix:
    """A sparse matrix of term frequencies, with an entry per matching (document, query term)."""

    document_indices: IndexArray
    term_indices: IndexArray
    freqs: FloatArray  # fields x entries
    lengths: FloatArray  # fields x documents

    @classmethod
    def from_vectors(cls, terms: Sequence[str], documents: Sequence[Sequence[TermVector]]) -> Self:
        """Build the matrix for `terms` from `documents`, which each have a vector per field."""
        columns = {term: column for column, term in enumerate(terms)}
        query_terms, term_count = columns.keys(), len(terms)
        entries: list[int] = []
        lengths = []
        for field, vectors in enumerate(zip(*documents, strict=True)):
            lengths.append([vector.length for vector in vectors])
            for row, vector in enumerate(vectors):
                freqs = vector.freqs
                for term in freqs.keys() & query_terms:
                    entries += (row * term_count + columns[term], field, freqs[term])
        cells, fields, counts = np.array(entries, dtype=np.intp).reshape(-1, 3).T
        return cls.from_cells(term_count, cells, fields, counts, np.array(lengths, np.float64))

    @classmethod
    def from_cells(
        cls,
        term_count: int,
        cells: IndexArray,
        fields: IndexArray,
        freqs: IndexArray,
        lengths: FloatArray,
    ) -> Self:
        """Build the matrix from parallel arrays, where a cell is `document * term_count + term`.

        The same cell may occur once for each field.
        """
        unique_cells, entry_indices = np.unique(cells, return_inverse=True)
        table = np.zeros((len(lengths), len(unique_cells)))
        table[fields, entry_indices] = freqs
        documents, terms = np.divmod(unique_cells, max(term_count, 1))
        return cls(documents, terms, table, np.ascontiguousarray(lengths))

    def count_matched_terms(self) -> IndexArray:
        """Return the number of query terms that each document contains."""
        return np.bincount(self.document_indices, minlength=self.lengths.shape[1])
