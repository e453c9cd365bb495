"""The formulas of `auto` for term weights, field weights, and BM25F's `k1` and `b`."""

import math
from collections.abc import Container, Mapping, Sequence
from statistics import fmean

from lmir_es.counts import FieldStatistics, TermWeights
from lmir_es.models.feedback import select_feedback_field
from lmir_es.models.scorer import ScoreScale
from lmir_es.pipeline.auto.words import HAN

_LEADING_WORDS = 12  # a long query states its subject first
_MAX_DISCOUNTED_POSITION = 100
_SHORT_QUERY_WORDS = 20
_MIN_IDF_GAIN = 0.001


class IdfTable:
    """The idf of `terms`. A term's counts come from the field in which most documents have it."""

    def __init__(self, statistics: Sequence[FieldStatistics], terms: Sequence[str]) -> None:
        self.documents = max(field.documents for field in statistics)
        self.counts = {t: max(field.terms[t] for field in statistics) for t in terms}
        self.idf = {t: self.compute_idf(counts.doc_freq) for t, counts in self.counts.items()}

    def compute_idf(self, doc_freq: int) -> float:
        """Return BM25's idf for `doc_freq`."""
        return math.log1p((max(self.documents - doc_freq, 0) + 0.5) / (doc_freq + 0.5))

    def get_mean_freq(self, term: str) -> float:
        """Return the mean tf of `term` in the documents that have it. Topical words repeat."""
        doc_freq, total_freq = self.counts[term]
        return total_freq / doc_freq

    def compute_information(self, term: str, query_terms: Container[str]) -> float:
        """Return the idf of `term`, or for a Han bigram, half its gain over its characters."""
        if not is_bigram(term, query_terms):
            return self.idf[term]
        return 0.5 * self.compute_idf_gain(term, term)

    def compute_idf_gain(self, term: str, parts: Sequence[str]) -> float:
        """Return how far the idf of `term` exceeds that of the rarest of its `parts`."""
        return max(self.idf[term] - max(self.idf[part] for part in parts), _MIN_IDF_GAIN)


def is_bigram(term: str, query_terms: Container[str]) -> bool:
    """Return whether `term` is two Han characters that are both in `query_terms`."""
    return len(term) == 2 and all(HAN.match(part) and part in query_terms for part in term)


def compute_query_weight(count: float, position: int, brevity: float) -> float:
    """Return a term's weight from its `count` and first `position` in the query."""
    position_factor = max(1, min(position, _MAX_DISCOUNTED_POSITION) / _LEADING_WORDS)
    k3 = 8 / brevity  # in a long query, repetition marks the subject
    return float((k3 + 1) * count / (k3 + count) * position_factor**-0.15)


def compute_brevity(word_count: int) -> float:
    """Return 1 for a short query, and less as `word_count` (distinct content words) grows.

    It scales the rules that suit short queries. A long one needs no expansion, and matches a word
    of almost any title by chance.
    """
    return min(1.0, _SHORT_QUERY_WORDS / max(word_count, 1))


def choose_k1(idf_table: IdfTable, terms: Sequence[str]) -> float:
    """Return `k1`. It is low if `terms` seldom repeat, since a repetition then means little."""
    return min(1.2, max(0.3, 2 * (fmean(map(idf_table.get_mean_freq, terms)) - 1)))


def choose_b(word_count: int) -> float:
    """Return `b`. It rises with `word_count`: a long document matches a long query by chance."""
    return min(0.9, max(0.75, word_count / (word_count + 3)))


def choose_field_weights(
    statistics: Sequence[FieldStatistics],
    explicit_weights: Mapping[str, float | None],
    brevity: float,
) -> list[float]:
    """Return the `explicit_weights`, or by default a higher weight for a shorter field."""
    max_length = select_feedback_field(statistics).average_length
    return [
        explicit_weights.get(field.field) or (max_length / field.average_length) ** (brevity / 2)
        for field in statistics
    ]


class RatioScale(ScoreScale):
    """`x² / (1 + x²)`, where x is the score over `origin`, because the signals multiply scores."""

    def __call__(self, score: float) -> float:
        return score**2 / (score**2 + self.origin**2)


def compute_typical_score(idf_table: IdfTable, weights: TermWeights, penalty_count: int) -> float:
    """Return the expected score of a chance match for a query with these `weights`.

    Unseen and corrected words count against every hit, as `penalty_count` very rare terms.
    """
    max_idf, total_idf = idf_table.compute_idf(0), sum(idf_table.idf[term] for term in weights)
    typical_score = math.sqrt((total_idf + penalty_count * max_idf) * max_idf)
    return typical_score * sum(weights.values()) / total_idf


def compute_feedback_discount(field: FieldStatistics) -> float:
    """Return a value that rises from 0 to 1 as documents become long enough for several topics."""
    return min(1.0, max(0.0, field.average_length / 700 - 1))
