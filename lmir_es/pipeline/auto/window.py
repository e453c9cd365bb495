"""Rescores the top BM25F hits of `auto` with the window reranker's features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lmir_es.counts import FloatArray
from lmir_es.dsl.source import extract_texts
from lmir_es.pipeline.auto.query_spellings import QuerySpellings
from lmir_es.pipeline.sources import fetch_sources
from lmir_es.results import ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

if TYPE_CHECKING:
    from lmir_es.reranking.feature_inputs import FeatureInputs, QueryText
    from lmir_es.reranking.ranker import LanguageProfile

WINDOW_SIZE = 20
FEEDBACK_WINDOW_SIZE = 100
_MIN_WINDOW_SIZE = 3
_MAX_WINDOW_TOKENS = 250_000
_MAX_INLINE_LENGTH = 2000  # in tokens; longer documents are fetched for the window alone
_MAX_WHOLE_LENGTH = 700  # in tokens; above it, the features nearly always read an excerpt
# For English. Word order matters most in the excerpts of long documents.
_EXTRA_WEIGHTS = {"adjacent_pairs": 0.4}
_FULL_WEIGHT_WORDS = 10
# For a borderline best hit: its mean feature value, and the fraction of its score after smoothing.
_TYPICAL_FEATURE_VALUE = 0.3
_TYPICAL_SMOOTHED_SHARE = 0.75

HitTexts = list[list[str]]


class WindowScores(NamedTuple):
    """The hits of the window, and the signals that are added to their scores."""

    documents: list[ScoredDocument]
    """The window's hits, with their BM25F scores."""
    signals: dict[str, FloatArray]
    """By signal name, the value added to each document's score."""
    typical_factor: float = 1.0
    """The factor by which the features multiply a borderline hit's score."""
    max_factor: float = 1.0
    rescorer: "WindowRescorer | None" = None

    def list_rescored_documents(self) -> list[ScoredDocument]:
        """Return `documents` with the signals added, in their original order."""
        additions = sum(self.signals.values(), np.zeros(len(self.documents))).round(9).tolist()
        return [
            hit.with_score(hit.score + added)
            for hit, added in zip(self.documents, additions, strict=True)
        ]


@dataclass(frozen=True)
class WindowRescorer:
    """Computes the signals of one query from the text of its top hits."""

    text: str
    query_spellings: QuerySpellings
    analysis: tuple[str, ...]
    paths: tuple[str, ...]
    """The `_source` paths of the ranked fields."""
    average_length: float
    word_count: int
    strength: float
    """The parameter `signals`."""
    has_feedback: bool

    @property
    def size(self) -> int:
        """The number of hits to rescore. It does not depend on `k`, so that pages agree."""
        limit = max(_MIN_WINDOW_SIZE, int(_MAX_WINDOW_TOKENS / self.average_length))
        return min(FEEDBACK_WINDOW_SIZE if self.has_feedback else WINDOW_SIZE, limit)

    @property
    def query_text(self) -> "QueryText":
        """The query in the input format of the features."""
        # Imported on use, because SciPy and the tokenizer would slow every other model's start.
        from lmir_es.reranking.feature_inputs import QueryText

        return QueryText(self.text, analysis=self.analysis)

    def get_feature_weights(self, profile_name: str) -> dict[str, float]:
        """Return the weight of each feature under the language profile `profile_name`."""
        from lmir_es.reranking.ranker import WEIGHTS

        weights = WEIGHTS[profile_name] | (_EXTRA_WEIGHTS if profile_name == "embeddings" else {})
        if self.average_length > _MAX_WHOLE_LENGTH:  # a position within an excerpt is arbitrary
            weights.pop("early_similarity", None)
        return weights

    def add_source(self, searcher: FilteredSearcher) -> FilteredSearcher:
        """Return a searcher whose searches also return the text, unless the documents are long."""
        is_long = self.average_length > _MAX_INLINE_LENGTH
        return searcher if is_long else searcher.with_source(self.paths)

    def fetch_texts(
        self, searcher: FilteredSearcher, hits: Sequence[ScoredDocument]
    ) -> Plan[HitTexts]:
        """Return the field texts of `hits`, fetching only sources that are not cached."""
        cache = searcher.source_cache
        keys = [(self.paths, hit.id, hit.location.without_version()) for hit in hits]
        if missing := {key: hit for key, hit in zip(keys, hits, strict=True) if key not in cache}:
            fetched = yield from fetch_sources(searcher, [*missing.values()], self.paths)
            cache |= {key: source or {} for key, source in zip(missing, fetched, strict=True)}
        return extract_texts((cache[key] for key in keys), self.paths)

    def find_exact_fields(self, texts: HitTexts) -> list[bool]:
        """Return whether each hit has a field whose words are exactly the query's.

        A compound such as `I.T.` counts for `it` only if no hit has the query as typed.
        """
        query, max_length = self.query_text, 2 * len(self.text) + 8

        def create_key(text: str) -> tuple[list[str], int, int]:
            # `split_words` drops the symbols that distinguish `C++` from `C`.
            return query._replace(text=text).split_words(), text.count("+"), text.count("#")

        short_texts = [[text for text in fields if len(text) <= max_length] for fields in texts]
        key, join = create_key(self.text), self.query_spellings.join_compounds
        literal_matches = [key in map(create_key, fields) for fields in short_texts]
        if any(literal_matches):
            return literal_matches
        key = create_key(join(self.text))
        return [key in map(create_key, map(join, fields)) for fields in short_texts]

    def build_feature_inputs(self, texts: HitTexts) -> "tuple[LanguageProfile, FeatureInputs]":
        """Return the query's language profile, and the input of the features for `texts`."""
        from lmir_es.reranking.ranker import get_ranker

        texts = [[*map(self.query_spellings.rewrite_text, fields)] for fields in texts]
        ranker, query = get_ranker(), self.query_text
        profile = ranker.select_profile(query)
        return profile, ranker.build_feature_inputs(query, texts, profile)

    def score(self, hits: list[ScoredDocument], texts: HitTexts) -> WindowScores:
        """Return the signals of `hits`, whose fields are `texts`."""
        from lmir_es.reranking import smoothing
        from lmir_es.reranking.ranker import compute_feature_matrix

        profile, inputs = self.build_feature_inputs(texts)
        if inputs.is_empty:
            return WindowScores(hits, {})
        # The features average over the query's words, which is weaker evidence in a long query.
        scale = self.strength * min(1, _FULL_WEIGHT_WORDS / (self.word_count or 1))
        weights = self.get_feature_weights(profile.name)
        scaled_weights = [scale * weight for weight in weights.values()]
        exponents = compute_feature_matrix(inputs, weights) * scaled_weights
        totals, base_scores = exponents.sum(axis=1), np.array([hit.score for hit in hits])
        gains = base_scores * np.expm1(totals)
        contributions = exponents.T * (gains / np.maximum(totals, 1e-300))
        signals, scores = dict(zip(weights, contributions, strict=True)), base_scores + gains
        if self.has_feedback and profile.name != "chinese":
            # Below 0.5, so that two hits that are each other's only neighbor keep their order.
            neighbor_weight = min(1, self.strength) * (1 - 1 / len(hits)) / 2
            neighbor_scores = smoothing.compute_neighbor_scores(scores, inputs)
            signals["neighbors"] = neighbor_weight * (neighbor_scores - scores)
        is_exact = np.array(self.find_exact_fields(texts))
        signals["exact_field"] = is_exact * (min(1, self.strength) * scores.max())
        max_factor = math.exp(scale * sum(weights.values()))
        typical_factor = max_factor**_TYPICAL_FEATURE_VALUE
        typical_factor *= _TYPICAL_SMOOTHED_SHARE if "neighbors" in signals else 1
        return WindowScores(hits, signals, typical_factor, max_factor, self)
