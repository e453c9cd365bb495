"""A query and the texts of its hits, as the arrays that the features share.

No array depends on which other hits are in the window, so neither does a hit's score.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA, Indel
from rapidfuzz.process import cdist
from scipy.sparse import csr_array

from lmir_es.counts import FloatArray
from lmir_es.reranking.embeddings import EmbeddingTable, Vectors, normalize_rows
from lmir_es.reranking.vocabulary import WORD_ID, Integers, Vocabulary
from lmir_es.reranking.words import (
    MAX_FULL_TEXT_LENGTH,
    contains_han,
    select_excerpt,
    split_tokens,
    split_words,
)
from lmir_es.stop_words import ENGLISH_STOP_WORDS

Booleans: TypeAlias = NDArray[np.bool_]

MAX_QUERY_WORDS = 64
MAX_FIELDS = 16
_MAX_QUERY_LENGTH = 2000
_MAX_WEIGHTED_LENGTH = 8
_JIEBA_TOKEN_COUNT = 60e6  # the sum of the frequencies in jieba's dictionary
_DOCUMENT_LENGTH = 50  # in words, to turn a word's frequency into a share of documents


class QueryText(NamedTuple):
    """The user's query, and how the application's search matches it."""

    text: str
    is_prefix: bool = False
    """The last word may be incomplete."""
    is_fuzzy: bool = False
    analysis: tuple[str, ...] = ()
    """The names of the queried fields' analyzers and their parts, which can name a language."""

    def split_words(self) -> list[str]:
        """Return the first `MAX_QUERY_WORDS` words of the text."""
        tokens = split_tokens(self.text[:_MAX_QUERY_LENGTH])
        return [word for token in tokens for word in split_words(token)][:MAX_QUERY_WORDS]


class FeatureInputs:
    """Arrays are indexed by hit, by field (one text of one hit), by token or by distinct word.

    `terms` are the query's distinct words without its stop words. Arrays with a column for each
    term are in column-major order, in which NumPy's loops run over the long axis.
    """

    def __init__(
        self,
        query: QueryText,
        hit_texts: Sequence[Sequence[str]],
        vocabulary: Vocabulary,
        embeddings: EmbeddingTable | None,
    ) -> None:
        self.query, self._vocabulary, self._embeddings = query, vocabulary, embeddings
        self.query_words = query.split_words()
        terms = [
            word for word in self.query_words if word not in ENGLISH_STOP_WORDS
        ] or self.query_words
        self.terms = list(dict.fromkeys(terms + self.query_words[-1:] * query.is_prefix))
        self._table, query_ids = vocabulary.encode_words(self.terms + self.query_words)
        self._term_ids = query_ids[: len(self.terms)]
        self.query_word_ids = query_ids[len(self.terms) :]
        fields = [
            (hit_index, text)
            for hit_index, texts in enumerate(hit_texts)
            for text in (texts if len(texts) == 1 else self._select_fields(texts))
        ]
        texts = [
            text
            if len(text) <= MAX_FULL_TEXT_LENGTH
            else select_excerpt(text, self._term_prefixes, self.term_weights)
            for _, text in fields
        ]
        self._table, packed = vocabulary.encode_texts(texts)
        self.token_word_ids = np.frombuffer(b"".join(packed), WORD_ID).astype(np.intp)
        self._word_ids, self.token_words = _factorize(self.token_word_ids, len(self._table.words))
        """`token_words` has each token's row in the arrays by distinct word."""

        self.hit_count = len(hit_texts)
        self.field_texts = [*compress(texts, packed)]
        hit_indices = [hit_index for hit_index, _ in compress(fields, packed)]
        lengths = [len(ids) // WORD_ID.itemsize for ids in packed if ids]
        self.field_hits = np.array(hit_indices, np.intp)
        self.field_lengths = np.array(lengths, np.intp)
        self.field_starts = self.field_lengths.cumsum() - self.field_lengths
        self._hits_with_text = [*dict.fromkeys(hit_indices)]
        self._hit_starts = self.field_hits.searchsorted(self._hits_with_text)

    @cached_property
    def _term_prefixes(self) -> list[str]:
        """For each term, the prefix that finds its inflected forms in raw text."""
        stems = zip(self.terms, self._vocabulary.stem_words(self.terms), strict=True)
        # The stem of "city" is "citi".
        return [stem if term.startswith(stem) else stem[:-1] for term, stem in stems]

    def _select_fields(self, texts: Sequence[str]) -> Sequence[str]:
        """Return the distinct texts, or the `MAX_FIELDS` of them that have the most terms."""
        distinct = [*dict.fromkeys(texts)]
        if len(distinct) > MAX_FIELDS:
            prefixes = self._term_prefixes
            distinct.sort(key=lambda text: -sum(map(text.lower().__contains__, prefixes)))
        return distinct[:MAX_FIELDS]

    @property
    def is_empty(self) -> bool:
        """Whether the query or all the hits have no words."""
        return not self.terms or not len(self.token_words)

    @property
    def has_embeddings(self) -> bool:
        """Whether words have vectors."""
        return self._embeddings is not None

    def reduce_fields(self, operation: np.ufunc, by_token: NDArray[Any]) -> NDArray[Any]:
        """Reduce the rows of `by_token` to one row per field, with `operation`."""
        return operation.reduceat(by_token.T, self.field_starts, axis=-1).T

    def reduce_hits(self, operation: np.ufunc, by_field: NDArray[Any]) -> NDArray[Any]:
        """Reduce the rows of `by_field` to one row per hit. A hit without text gets zeros."""
        if len(self._hits_with_text) == len(by_field) == self.hit_count:
            return by_field
        reduced = operation.reduceat(by_field, self._hit_starts)
        if len(reduced) == self.hit_count:
            return reduced
        result = np.zeros((self.hit_count, *by_field.shape[1:]), by_field.dtype)
        result[self._hits_with_text] = reduced
        return result

    def expand_to_tokens(self, by_word: NDArray[Any]) -> NDArray[Any]:
        """Return the row of `by_word` for each token."""
        return by_word.T.take(self.token_words, axis=-1).T

    def average_terms(self, by_term: NDArray[Any]) -> FloatArray:
        """Return the weighted mean of each row."""
        return np.asarray(by_term @ self.term_weights)

    def compute_hit_maxima(self, by_token: NDArray[Any]) -> NDArray[Any]:
        """Return the maximum of `by_token` over each hit's tokens."""
        return self.reduce_hits(np.maximum, self.reduce_fields(np.maximum, by_token))

    @cached_property
    def words(self) -> list[str]:
        """The distinct words of the hits."""
        return [*map(self._table.words.__getitem__, self._word_ids.tolist())]

    @cached_property
    def token_fields(self) -> Integers:
        """The field of each token."""
        return np.repeat(np.arange(len(self.field_lengths)), self.field_lengths)

    @cached_property
    def token_positions(self) -> Integers:
        """The position of each token in its field."""
        return np.asarray(
            np.arange(len(self.token_words)) - self.field_starts.repeat(self.field_lengths)
        )

    @cached_property
    def term_weights(self) -> FloatArray:
        """Estimates of each term's importance that need no index statistics. They sum to 1."""
        if self._embeddings:  # the tables give frequent words short vectors
            norms = self._table.norms[self._term_ids].astype(np.float64)
            weights = np.where(norms > 0, norms, self._embeddings.median_norm)
        else:
            weights = np.array([_estimate_importance(term) for term in self.terms])
        return np.asarray(weights / weights.sum())

    @cached_property
    def exact_matches(self) -> Booleans:
        """Distinct words x terms."""
        return np.asarray(self._term_ids[:, None] == self._word_ids).T

    @cached_property
    def approximate_matches(self) -> FloatArray:
        """Distinct words x terms: the similarity of the prefix and fuzzy matches, otherwise 0."""
        matches = np.zeros((len(self._word_ids), len(self.terms)), order="F")
        if self.query.is_fuzzy:
            lengths = np.array([len(term) for term in self.terms])
            max_edits = (lengths > 2).astype(int) + (lengths > 5)  # the engines' fuzziness AUTO
            edits = cdist(self.words, self.terms, scorer=OSA.distance, score_cutoff=2)
            matches = np.where(edits <= max_edits, 1 - edits / lengths, 0.0)
        if self.query.is_prefix:
            prefix = self.query_words[-1]
            rows = [row for row, word in enumerate(self.words) if word.startswith(prefix)]
            matches[rows, self.terms.index(prefix)] = 1
        return matches

    @cached_property
    def match_strengths(self) -> NDArray[Any]:
        """Distinct words x terms: 1 for the same stem, and otherwise the approximate match."""
        stem_ids = self._table.stem_ids
        has_same_stem: Booleans = (
            stem_ids[self._term_ids, None] == stem_ids.take(self._word_ids)
        ).T
        if not (self.query.is_fuzzy or self.query.is_prefix):
            return has_same_stem
        return np.asarray(np.maximum(self.approximate_matches, has_same_stem))

    @cached_property
    def token_matches(self) -> Booleans:
        """Tokens x terms: whether the token matches the term."""
        return self.expand_to_tokens(self.match_strengths > 0)

    @cached_property
    def is_content_token(self) -> Booleans:
        """For each token, whether it matches a term or is not a stop word."""
        is_content = ~self._table.is_stop_word[self._word_ids] | self.match_strengths.any(axis=1)
        return self.expand_to_tokens(is_content)

    def list_content_stems(self) -> tuple[Integers, Integers]:
        """Return the hit and the stem id of each token that is not a stop word."""
        tokens = np.flatnonzero(~self._table.is_stop_word[self.token_word_ids])
        stem_ids = self._table.stem_ids[self.token_word_ids[tokens]]
        _, columns = _factorize(stem_ids, len(self._table.words))
        return self.field_hits[self.token_fields[tokens]], columns

    @cached_property
    def token_similarities(self) -> FloatArray:
        """Tokens x terms, from 0 to 1."""
        if self._embeddings:
            similarities = (self._table.directions[self._term_ids] @ self._word_directions.T).T
        elif contains_han(self.query.text):  # words that share characters share meaning
            similarities = cdist(self.words, self.terms, scorer=Indel.normalized_similarity)
        else:
            similarities = self.match_strengths
        return self.expand_to_tokens(np.maximum(similarities, self.match_strengths))

    @cached_property
    def _word_directions(self) -> Vectors:
        return self._table.directions.take(self._word_ids, axis=0)

    @cached_property
    def query_vectors(self) -> Vectors:
        """For each hit, the query's unit vector, with each term in the direction of its match."""
        norms, directions = (
            self._table.norms[self._term_ids],
            self._table.directions[self._term_ids],
        )
        vectors = (norms @ directions)[None].repeat(self.hit_count, axis=0)
        is_variant = (self.match_strengths > 0) & ~self.exact_matches
        if is_variant.any():
            best_words = self._find_best_matches()
            hits, terms = np.nonzero(
                (best_words >= 0) & is_variant[best_words, np.arange(len(norms))]
            )
            changes = self._word_directions[best_words[hits, terms]] - directions[terms]
            changes *= norms[terms, None]
            starts = np.flatnonzero(np.diff(hits, prepend=-1))
            vectors[hits[starts]] += np.add.reduceat(changes, starts)
        return normalize_rows(vectors)

    def _find_best_matches(self) -> Integers:
        """Hits x terms: the term itself, else its strongest and earliest match, else -1."""
        terms, tokens = np.divmod(np.flatnonzero(self.token_matches.T), len(self.token_words))
        words, hits = self.token_words[tokens], self.field_hits[self.token_fields[tokens]]
        strengths = self.match_strengths[words, terms] + 1.0 * self.exact_matches[words, terms]
        order = np.argsort(-strengths, kind="stable")[::-1]
        best_words = np.full((self.hit_count, len(self.terms)), -1)
        best_words[hits[order], terms[order]] = words[order]  # the last assignment stays
        return best_words

    @cached_property
    def field_vectors(self) -> Vectors:
        """Unit vectors, in which a word counts by the square root of its frequency."""
        word_count, field_count = len(self._word_ids), len(self.field_lengths)
        pairs, counts = np.unique(
            self.token_fields * word_count + self.token_words, return_counts=True
        )
        row_starts = pairs.searchsorted(np.arange(field_count + 1) * word_count)
        words = pairs % word_count
        weights = np.sqrt(counts, dtype=np.float32) * self._table.norms[self._word_ids[words]]
        matrix = csr_array((weights, words, row_starts), shape=(field_count, word_count))
        return normalize_rows(matrix @ self._word_directions)

    @cached_property
    def hit_vectors(self) -> Vectors:
        """Unit vectors, in which a title counts as much as a body."""
        return normalize_rows(self.reduce_hits(np.add, self.field_vectors))


def _factorize(ids: Integers, id_count: int) -> tuple[Integers, Integers]:
    """Return the distinct ids and each id's index among them, as `np.unique` does by sorting."""
    positions = np.arange(len(ids), dtype=np.int32)
    slots = np.empty(id_count, np.int32)
    slots[ids] = positions
    distinct = ids[slots.take(ids) == positions]
    slots[distinct] = positions[: len(distinct)]
    return distinct, slots.take(ids).astype(np.intp)


def _estimate_importance(term: str) -> float:
    """A substitute for idf: the rarity of a Chinese word, or the length of any other."""
    if not contains_han(term):
        return 2.0 * min(len(term), _MAX_WEIGHTED_LENGTH)
    import rjieba

    documents_with_term = _DOCUMENT_LENGTH * (1 + rjieba.suggest_freq(term)) / _JIEBA_TOKEN_COUNT
    return max(0.1, -math.log(documents_with_term))
