"""A bounded cache from words to integer ids, stems and vectors."""

import threading
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import Stemmer
from numpy.typing import NDArray

from lmir_es.reranking.embeddings import EmbeddingTable, Vectors, compute_norms, normalize_rows
from lmir_es.reranking.words import split_tokens, split_words
from lmir_es.stop_words import ENGLISH_STOP_WORDS

Integers: TypeAlias = NDArray[np.integer[Any]]

WORD_ID = np.dtype(np.int32)
_MAX_WORDS = 100_000  # 100 MB at 256 dimensions
_MAX_TOKENS = 300_000
_MAX_CACHED_TOKEN_LENGTH = 40
_MAX_CACHED_TEXT_LENGTH = 24_000_000
_TEXT_ENTRY_OVERHEAD = 100
_MAX_PENDING_WORDS = 512
_INITIAL_CAPACITY = 1 << 17  # rows take memory only once they are written


class WordTable(NamedTuple):
    """Properties by word id. The rows of existing words never change, so readers need no lock."""

    words: list[str]
    stem_ids: Integers
    is_stop_word: NDArray[np.bool_]
    directions: Vectors
    """Unit vectors, or zeros for a word without a vector."""
    norms: Vectors


class _TokenCache(dict[bytes, bytes]):
    """From a token to the packed ids of its words."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self._ids: dict[str, int] = {}

    def get_word_id(self, word: str) -> int:
        """Return the id of `word`, assigning one if it is new."""
        if (word_id := self._ids.get(word)) is None:
            word_id = self._ids[word] = len(self.words)
            self.words.append(word)
        return word_id

    def __missing__(self, token: bytes) -> bytes:
        words = split_words(token, with_case_parts=True)
        packed = array("i", map(self.get_word_id, words)).tobytes()
        if len(token) <= _MAX_CACHED_TOKEN_LENGTH:
            self[token] = packed
        return packed


class Vocabulary:
    """Assigns ids to words, and stores their stems and vectors. It is thread-safe."""

    def __init__(self, embeddings: EmbeddingTable | None, language: str | None) -> None:
        """`language` names a Snowball stemmer. With None, words are not stemmed."""
        self._embeddings = embeddings
        self._stemmer = Stemmer.Stemmer(language, 0) if language else None
        self._stop_words = ENGLISH_STOP_WORDS if language == "english" else frozenset()
        self._lock = threading.Lock()
        self._tokens = _TokenCache()
        self._texts: dict[str, bytes] = {}
        self._text_length = 0
        self._stem_ids: dict[str, int] = {}
        self._row_count = 0
        self._table = self._allocate_table(_INITIAL_CAPACITY)

    @property
    def is_full(self) -> bool:
        """Whether it must be replaced. Clearing it would invalidate the ids of running searches."""
        return self._row_count > _MAX_WORDS or len(self._tokens) > _MAX_TOKENS

    def _allocate_table(self, capacity: int) -> WordTable:
        dimensions = self._embeddings.vectors.shape[1] if self._embeddings else 0
        return WordTable(
            self._tokens.words,
            np.zeros(capacity, np.int32),
            np.zeros(capacity, np.bool_),
            np.zeros((capacity, dimensions), np.float32),
            np.zeros(capacity, np.float32),
        )

    def stem_words(self, words: Sequence[str]) -> list[str]:
        """Return the stem of each of `words`."""
        with self._lock:  # a stemmer has mutable state
            return self._stem_words(words)

    def _stem_words(self, words: Sequence[str]) -> list[str]:
        return list(self._stemmer.stemWords(words) if self._stemmer else words)

    def encode_words(self, words: Sequence[str]) -> tuple[WordTable, Integers]:
        """Return a table that contains `words`, and their ids."""
        with self._lock:
            ids = np.array([*map(self._tokens.get_word_id, words)], np.intp)
            self._add_new_rows()
            return self._table, ids

    def encode_texts(self, texts: Sequence[str]) -> tuple[WordTable, list[bytes]]:
        """Return a table with all their words, and each text's ids as `WORD_ID` values."""
        packed = [self._texts.get(text) or self._encode_text(text) for text in texts]
        with self._lock:
            self._add_new_rows()
            return self._table, packed

    def _encode_text(self, text: str) -> bytes:
        """Encode and cache `text`, because the next page and similar queries have the same hits."""
        tokens = split_tokens(text)
        with self._lock:  # for one text at a time, so that a large window delays no other search
            if self._text_length > _MAX_CACHED_TEXT_LENGTH:
                self._texts, self._text_length = {}, 0
            self._text_length += len(text) + _TEXT_ENTRY_OVERHEAD
            packed = self._texts[text] = b"".join(map(self._tokens.__getitem__, tokens))
            if len(self._tokens.words) - self._row_count > _MAX_PENDING_WORDS:
                self._add_new_rows()
        return packed

    def _add_new_rows(self) -> None:
        start, end = self._row_count, len(self._tokens.words)
        if start == end:
            return
        if end > len(self._table.norms):
            previous, self._table = self._table, self._allocate_table(2 * end)
            for old, new in zip(previous[1:], self._table[1:], strict=True):
                new[:start] = old[:start]
        table, words, stem_ids = self._table, self._tokens.words[start:], self._stem_ids
        stems = self._stem_words(words)
        table.stem_ids[start:end] = [stem_ids.setdefault(stem, len(stem_ids)) for stem in stems]
        table.is_stop_word[start:end] = [word in self._stop_words for word in words]
        if self._embeddings:
            vectors = self._embeddings.embed_words(words)
            table.norms[start:end] = compute_norms(vectors)
            table.directions[start:end] = normalize_rows(vectors)
        self._row_count = end
