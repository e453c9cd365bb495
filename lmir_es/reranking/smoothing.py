"""Smooths each hit's score toward its nearest neighbors in the window.

Similar documents tend to be relevant to the same queries, so this is a form of feedback.
"""

import numpy as np
from scipy.sparse import csr_array

from lmir_es.counts import FloatArray
from lmir_es.reranking.feature_inputs import FeatureInputs

_NEIGHBOR_COUNT = 20
_SELF_WEIGHT = 0.01  # so that a hit without neighbors keeps its score


def compute_neighbor_scores(scores: FloatArray, inputs: FeatureInputs) -> FloatArray:
    """Return the mean score of each hit's neighbors, averaged over both kinds of similarity."""
    similarities = [_compute_stem_cosines(inputs)]
    if inputs.has_embeddings:
        vectors = inputs.hit_vectors.astype(np.float64)
        similarities.append(vectors @ vectors.T)
    averages = [_average_neighbors(scores, cosines) for cosines in similarities]
    return np.asarray(np.mean(averages, axis=0))


def _compute_stem_cosines(inputs: FeatureInputs) -> FloatArray:
    """Return hits x hits: the cosine of their stems' tf-idf vectors, with idf from the window."""
    hits, stem_ids = inputs.list_content_stems()
    shape = (inputs.hit_count, int(stem_ids.max(initial=0)) + 1)
    matrix = csr_array((np.ones(len(hits)), (hits, stem_ids)), shape=shape)
    doc_freqs = np.bincount(matrix.indices)[matrix.indices]
    matrix.data = np.log1p(matrix.data) * np.log1p(inputs.hit_count / doc_freqs)
    products = (matrix @ matrix.T).toarray()
    norms = np.sqrt(np.maximum(products.diagonal(), 1e-9))
    return np.asarray(products / norms / norms[:, None])


def _average_neighbors(scores: FloatArray, cosines: FloatArray) -> FloatArray:
    """A neighbor's weight is its cosine minus that of the nearest hit past `_NEIGHBOR_COUNT`."""
    cosines = np.maximum(cosines, 0) * (1 - np.eye(len(scores)))
    thresholds = np.sort(cosines)[:, -min(_NEIGHBOR_COUNT + 1, len(scores)), None]
    weights = np.maximum(cosines - thresholds, 0) + _SELF_WEIGHT * np.eye(len(scores))
    return np.asarray(weights @ scores / weights.sum(axis=1))
