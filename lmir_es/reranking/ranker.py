"""The default ranker: the engine's score times `exp` of a weighted sum of features."""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

import msgspec
import numpy as np
import Stemmer

from lmir_es.counts import FloatArray
from lmir_es.reranking.embeddings import EmbeddingTable, load_table
from lmir_es.reranking.feature_inputs import FeatureInputs, QueryText
from lmir_es.reranking.features import FEATURES
from lmir_es.reranking.vocabulary import Vocabulary
from lmir_es.reranking.words import contains_han

# By profile, then by feature. scripts/effectiveness/reranker.py writes the file.
WEIGHTS = msgspec.json.decode(
    files(__package__).joinpath("weights.json").read_bytes(), type=dict[str, dict[str, float]]
)
_STEMMED_LANGUAGES = tuple(name for name in Stemmer.algorithms() if "porter" not in name)
_DECIMALS = 9


class LanguageProfile(NamedTuple):
    """The feature weights and the stemmer for one search."""

    name: str
    """A key of `WEIGHTS`: `embeddings`, `lexical` or `chinese`."""
    language: str | None
    """The name of a Snowball stemmer."""


class FeatureValues(NamedTuple):
    """The feature values of the hits, with the weight of each feature."""

    weights: dict[str, float]
    values: FloatArray
    """Hits x features, in the order of `weights`."""

    def compute_factors(self) -> FloatArray:
        """Return what each hit's score is multiplied by, which is at least 1."""
        total = self.values @ np.array([*self.weights.values()])
        return np.asarray(np.exp(total.round(_DECIMALS)))


class Ranker:
    """Computes the features of hits. It is thread-safe, and caches the words that it has seen."""

    def __init__(self, embeddings: EmbeddingTable) -> None:
        self.embeddings = embeddings
        self._get_vocabulary = functools.lru_cache(8)(Vocabulary)

    def select_profile(self, query: QueryText) -> LanguageProfile:
        """Return the profile for the language of `query`."""
        language = _detect_language(query)
        if language == "english" or self.embeddings.is_multilingual:
            return LanguageProfile("embeddings", language)
        return LanguageProfile("chinese" if contains_han(query.text) else "lexical", language)

    def build_feature_inputs(
        self, query: QueryText, hit_texts: Sequence[Sequence[str]], profile: LanguageProfile
    ) -> FeatureInputs:
        """Encode `query` and `hit_texts` with the vocabulary of `profile`."""
        embeddings = self.embeddings if profile.name == "embeddings" else None
        if self._get_vocabulary(embeddings, profile.language).is_full:
            self._get_vocabulary.cache_clear()
        vocabulary = self._get_vocabulary(embeddings, profile.language)
        return FeatureInputs(query, hit_texts, vocabulary, embeddings)

    def compute_features(
        self, query: QueryText, hit_texts: Sequence[Sequence[str]]
    ) -> FeatureValues:
        """Return the features of each hit of `hit_texts` for `query`."""
        profile = self.select_profile(query)
        weights = WEIGHTS[profile.name]
        inputs = self.build_feature_inputs(query, hit_texts, profile)
        return FeatureValues(weights, compute_feature_matrix(inputs, weights))


def compute_feature_matrix(inputs: FeatureInputs, names: Iterable[str]) -> FloatArray:
    """Return hits x features. It is all zeros if the query or the hits have no words."""
    names = list(names)
    if inputs.is_empty:
        return np.zeros((inputs.hit_count, len(names)))
    return np.column_stack([FEATURES[name](inputs) for name in names])


@functools.lru_cache(4)
def get_ranker(embeddings: str | None = None) -> Ranker:
    """Return the shared ranker for the table `embeddings`, which `load_table` resolves."""
    return Ranker(load_table(embeddings))


def _detect_language(query: QueryText) -> str | None:
    """Detect it from the analyzers and the query's script, so that it is independent of hits."""
    if contains_han(query.text):
        return None
    named = _list_named_languages(query.analysis)
    letters = "" if query.text.isascii() else "".join(query.split_words())
    scripts = [unicodedata.name(letter, "")[:5] for letter in letters if letter.isalpha()]
    if 2 * scripts.count("LATIN") >= len(scripts) and (not named or "english" in named):
        return "english"
    return next((name for name in named if name != "english"), None)


@functools.lru_cache(256)
def _list_named_languages(analysis: tuple[str, ...]) -> list[str]:
    return [name for name in _STEMMED_LANGUAGES if any(name in part for part in analysis)]
