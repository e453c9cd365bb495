"""The window reranker's features for one hit, over lists of words, as docs/reranking.md has them.

The words of each text, their stems, their vectors and the terms' weights are inputs, as the
engine's analysis is for the other models.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import sqrt
from operator import mul

Vector = list[float]
Words = Sequence[str]


@dataclass(frozen=True)
class WindowQuery:
    """A query, and the functions that compare its terms with the words of a hit."""

    words: Words
    """The query's words, including stop words."""
    weights: dict[str, float]
    """The weight of each term, in the query's order. They need not sum to 1."""
    stem: Callable[[str], str] = str
    embed: Callable[[str], Vector] | None = None
    stop_words: frozenset[str] = frozenset()
    compares_characters: bool = False
    is_prefix: bool = False
    is_fuzzy: bool = False

    def average_terms(self, value: Callable[[str], float]) -> float:
        """Return the weighted mean of `value` over the query terms."""
        total = sum(weight * value(term) for term, weight in self.weights.items())
        return total / sum(self.weights.values())

    def compute_match(self, term: str, word: str) -> float:
        """Return 1 if `word` has the stem or prefix `term`, less for a fuzzy match, else 0."""
        is_completion = self.is_prefix and term == self.words[-1] and word.startswith(term)
        if is_completion or self.stem(term) == self.stem(word):
            return 1
        max_edits = 0 if len(term) <= 2 else 1 if len(term) <= 5 else 2
        if self.is_fuzzy and (edits := _count_edits(term, word)) <= max_edits:
            return 1 - edits / len(term)
        return 0

    def matches(self, term: str, word: str) -> bool:
        """Return whether `word` matches `term` by stem, by prefix or fuzzily."""
        return self.compute_match(term, word) > 0

    def compute_similarity(self, term: str, word: str) -> float:
        """Return the similarity of `term` and `word`, from 0 to 1."""
        if self.embed:
            similarity = _compute_cosine(self.embed(term), self.embed(word))
        elif self.compares_characters:
            similarity = 2 * _count_common_characters(term, word) / (len(term) + len(word))
        else:
            similarity = 0
        return max(similarity, self.compute_match(term, word))

    def remove_stop_words(self, field: Words) -> list[str]:
        """Return `field` without the stop words that match no query term."""
        return [
            word
            for word in field
            if word not in self.stop_words or any(self.matches(t, word) for t in self.weights)
        ]


def compute_window_features(query: WindowQuery, fields: Sequence[Words]) -> dict[str, float]:
    """Return each feature of a hit for `query`. Each of its `fields` must have a word."""
    similarity, phrase = cache(query.compute_similarity), list(query.words)
    tokens = [(position, word) for field in fields for position, word in enumerate(field)]
    features = {
        "term_similarity": query.average_terms(lambda t: max(similarity(t, w) for _, w in tokens)),
        "early_similarity": query.average_terms(
            lambda t: max(similarity(t, w) / (1 + position / 20) for position, w in tokens)
        ),
        "exact_terms": query.average_terms(lambda t: any(t == w for _, w in tokens)),
        "exact_phrase": float(
            any(list(f[i : i + len(phrase)]) == phrase for f in fields for i in range(len(f)))
        ),
        "field_coverage": max(_compute_coverage(query, field) for field in fields),
        "adjacent_pairs": max(_compute_adjacency(query, field) for field in fields),
    }
    if query.compares_characters:
        features["character_proximity"] = max(_compute_proximity(query, f) for f in fields)
    if embed := query.embed:
        words = [word for _, word in tokens]
        query_vector = _add_vectors([_embed_term(query, embed, t, words) for t in query.weights])
        vectors = [_embed_field(embed, field) for field in fields]
        features["document_cosine"] = max(0, _compute_cosine(query_vector, _add_vectors(vectors)))
        features["field_cosine"] = max(0, *(_compute_cosine(query_vector, v) for v in vectors))
    return features


def embed_hit(embed: Callable[[str], Vector], fields: Sequence[Words]) -> Vector:
    """Return the sum of the unit vectors of `fields`, from the word vectors of `embed`."""
    return _add_vectors([_embed_field(embed, field) for field in fields])


def _embed_field(embed: Callable[[str], Vector], field: Words) -> Vector:
    return _normalize(_add_vectors([_scale(embed(w), sqrt(n)) for w, n in Counter(field).items()]))


def _embed_term(
    query: WindowQuery, embed: Callable[[str], Vector], term: str, hit: Words
) -> Vector:
    """A term that the hit has only in another form takes the direction of the hit's word."""
    closest = max(hit, key=lambda word: query.compute_match(term, word))
    if term in hit or not query.compute_match(term, closest):
        return embed(term)
    return _scale(_normalize(embed(closest)), sqrt(_dot(embed(term), embed(term))))


def _compute_coverage(query: WindowQuery, field: Words) -> float:
    recall = query.average_terms(lambda term: any(query.matches(term, word) for word in field))
    matched = sum(any(query.matches(term, word) for term in query.weights) for word in field)
    return recall * matched / max(1, len(query.remove_stop_words(field)))


def _compute_adjacency(query: WindowQuery, field: Words) -> float:
    neighbors = list(pairwise(query.remove_stop_words(field)))
    found = [
        any(
            query.matches(first, left) and query.matches(second, right) for left, right in neighbors
        )
        for first, second in pairwise(query.weights)
    ]
    return sum(found) / max(1, len(found))


def _compute_proximity(query: WindowQuery, field: Words) -> float:
    def compute_share(span: str) -> float:
        return query.average_terms(
            lambda term: sum(character in span for character in term) / len(term)
        )

    width = 2 * len(query.weights) + 1
    return max(compute_share("".join(field[i : i + width])) for i in range(len(field)))


def _count_edits(left: str, right: str) -> int:
    """Count insertions, deletions, substitutions, and transpositions of neighbors."""
    edits = {(i, 0): i for i in range(len(left) + 1)} | {(0, j): j for j in range(len(right) + 1)}
    for i, a in enumerate(left, 1):
        for j, b in enumerate(right, 1):
            edits[i, j] = min(
                edits[i - 1, j] + 1, edits[i, j - 1] + 1, edits[i - 1, j - 1] + (a != b)
            )
            if i > 1 and j > 1 and (a, left[i - 2]) == (right[j - 2], b):
                edits[i, j] = min(edits[i, j], edits[i - 2, j - 2] + 1)
    return edits[len(left), len(right)]


def _count_common_characters(left: str, right: str) -> int:
    """Return the length of the longest common subsequence."""
    row = [0] * (len(right) + 1)
    for a in left:
        previous, row = row, [0]
        for j, b in enumerate(right):
            row.append(previous[j] + 1 if a == b else max(row[j], previous[j + 1]))
    return row[-1]


def _dot(left: Vector, right: Vector) -> float:
    return float(sum(map(mul, left, right)))


def _scale(vector: Vector, factor: float) -> Vector:
    return [factor * value for value in vector]


def _normalize(vector: Vector) -> Vector:
    return _scale(vector, 1 / (sqrt(_dot(vector, vector)) or 1))


def _add_vectors(vectors: Sequence[Vector]) -> Vector:
    return [sum(column) for column in zip(*vectors, strict=True)]


def _compute_cosine(left: Vector, right: Vector) -> float:
    return _dot(left, right) / (sqrt(_dot(left, left) * _dot(right, right)) or 1)
