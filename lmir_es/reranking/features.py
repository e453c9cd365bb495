"""The features. Each returns one value from 0 to 1 for each hit; docs/reranking.md defines them."""

from collections.abc import Callable

import numpy as np

from lmir_es.counts import FloatArray
from lmir_es.reranking.embeddings import Vectors
from lmir_es.reranking.feature_inputs import FeatureInputs

_HALF_WEIGHT_POSITION = 20


def compute_term_similarity(inputs: FeatureInputs) -> FloatArray:
    """MaxSim: each term's similarity to the closest word of the hit."""
    return inputs.average_terms(inputs.compute_hit_maxima(inputs.token_similarities))


def compute_early_similarity(inputs: FeatureInputs) -> FloatArray:
    """MaxSim, with each word discounted by its position in its field."""
    positions = inputs.token_positions.astype(np.float32)
    discounts = _HALF_WEIGHT_POSITION / (_HALF_WEIGHT_POSITION + positions)
    discounted = inputs.token_similarities * discounts[:, None]
    return inputs.average_terms(inputs.compute_hit_maxima(discounted))


def compute_document_cosine(inputs: FeatureInputs) -> FloatArray:
    """The cosine of the query and the mean of the hit's fields."""
    return _compute_cosines(inputs.query_vectors, inputs.hit_vectors)


def compute_field_cosine(inputs: FeatureInputs) -> FloatArray:
    """The cosine of the query and the hit's closest field."""
    cosines = _compute_cosines(inputs.query_vectors[inputs.field_hits], inputs.field_vectors)
    return inputs.reduce_hits(np.maximum, cosines)


def _compute_cosines(left: Vectors, right: Vectors) -> FloatArray:
    return np.asarray(np.maximum(np.vecdot(left, right), 0), np.float64)


def compute_field_coverage(inputs: FeatureInputs) -> FloatArray:
    """In the best field: the share of terms present, times the share of words that match."""
    recall = inputs.average_terms(inputs.reduce_fields(np.maximum, inputs.token_matches))
    matched = inputs.reduce_fields(np.add, inputs.token_matches.any(axis=1).astype(int))
    lengths = inputs.reduce_fields(np.add, inputs.is_content_token.astype(int))
    return inputs.reduce_hits(np.maximum, recall * matched / np.maximum(lengths, 1))


def compute_exact_terms(inputs: FeatureInputs) -> FloatArray:
    """The share of terms that the hit has in the exact form of the query."""
    present = inputs.compute_hit_maxima(inputs.expand_to_tokens(inputs.exact_matches))
    return inputs.average_terms(present)


def compute_adjacent_pairs(inputs: FeatureInputs) -> FloatArray:
    """In the best field: the share of consecutive terms that are consecutive there too."""
    if len(inputs.terms) < 2:
        return np.zeros(inputs.hit_count)
    tokens = np.flatnonzero(inputs.is_content_token)
    matches, fields = inputs.token_matches[tokens], inputs.token_fields[tokens]
    pairs = np.zeros((len(inputs.token_words), len(inputs.terms) - 1), bool)
    pairs[tokens[:-1]] = matches[:-1, :-1] & matches[1:, 1:] & (fields[:-1] == fields[1:])[:, None]
    return inputs.reduce_hits(np.maximum, inputs.reduce_fields(np.maximum, pairs).mean(axis=1))


def compute_exact_phrase(inputs: FeatureInputs) -> FloatArray:
    """1 if a field has all the query's words in order, stop words included."""
    word_ids, phrase = inputs.token_word_ids, inputs.query_word_ids
    starts = np.flatnonzero(word_ids == phrase[0])
    fields = inputs.token_fields[starts]
    starts = starts[inputs.token_positions[starts] + len(phrase) <= inputs.field_lengths[fields]]
    starts = starts[(word_ids[starts[:, None] + np.arange(len(phrase))] == phrase).all(axis=1)]
    has_phrase = np.zeros(len(inputs.field_lengths))
    has_phrase[inputs.token_fields[starts]] = 1
    return inputs.reduce_hits(np.maximum, has_phrase)


def compute_character_proximity(inputs: FeatureInputs) -> FloatArray:
    """The share of the terms' characters in the best span of words, for Chinese."""
    weights: dict[str, float] = {}
    for term, weight in zip(inputs.terms, inputs.term_weights, strict=True):
        for character in term:
            weights[character] = weights.get(character, 0) + weight / len(term)
    words = np.array(inputs.words)
    contains = np.stack([np.strings.find(words, character) >= 0 for character in weights], axis=1)
    totals = np.zeros((len(inputs.token_words) + 1, len(weights)), np.int32)
    contains[inputs.token_words].cumsum(axis=0, out=totals[1:])
    field_ends = (inputs.field_starts + inputs.field_lengths)[inputs.token_fields]
    ends = np.minimum(np.arange(len(field_ends)) + 2 * len(inputs.terms) + 1, field_ends)
    return inputs.compute_hit_maxima((totals[ends] > totals[:-1]) @ np.array([*weights.values()]))


FEATURES: dict[str, Callable[[FeatureInputs], FloatArray]] = {
    "term_similarity": compute_term_similarity,
    "early_similarity": compute_early_similarity,
    "document_cosine": compute_document_cosine,
    "field_cosine": compute_field_cosine,
    "field_coverage": compute_field_coverage,
    "exact_terms": compute_exact_terms,
    "adjacent_pairs": compute_adjacent_pairs,
    "exact_phrase": compute_exact_phrase,
    "character_proximity": compute_character_proximity,
}
