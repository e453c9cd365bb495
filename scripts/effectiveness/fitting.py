"""Fits the window reranker's weights to judged windows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from lmir_es.reranking.intent import order_hits
from lmir_es.reranking.ranker import (
    FeatureValues,
    LanguageProfile,
    compute_feature_matrix,
    get_ranker,
)
from lmir_es.reranking.response import HitWindow
from lmir_es.reranking.scoring import apply_features

L2_PENALTY = 0.003
MIN_WEIGHT = 0.05  # a feature below it costs time and changes almost no order


class Example(NamedTuple):
    """One query's window."""

    window: HitWindow
    features: np.ndarray
    grades: np.ndarray


def create_example(
    window: HitWindow, judgements: Mapping[str, int], profile: LanguageProfile, names: Sequence[str]
) -> Example:
    """Return the features `names` and the relevance grades of the hits of `window`."""
    inputs = get_ranker().build_feature_inputs(window.query_text, window.hit_texts, profile)
    grades = np.array([max(0, judgements.get(hit.id, 0)) for hit in window.hits])
    return Example(window, compute_feature_matrix(inputs, names), grades)


def rank_example(example: Example, weights: dict[str, float]) -> list[str]:
    """Return the ids in the order that `search_body` gives with these weights."""
    window = example.window
    scores, _ = apply_features(window, FeatureValues(weights, example.features))
    order, _ = order_hits(window.engine_scores, scores, window.list_boost_matches())
    return [window.hits[index].id for index in order]


def fit_weights(groups: Sequence[Sequence[Example]], names: Sequence[str]) -> dict[str, float]:
    """Minimize a listwise softmax loss in which each group counts equally. Weights are >= 0."""
    tensors = [_stack_examples(examples) for examples in groups]

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        temperature, weights = parameters[0], parameters[1:]
        loss = L2_PENALTY * weights @ weights
        gradient = np.r_[0, 2 * L2_PENALTY * weights]
        for log_scores, features, targets in tensors:
            scores = log_scores + features @ weights
            log_probabilities = log_softmax(temperature * scores, axis=1)
            scale = len(targets) * len(tensors)
            errors = (np.exp(log_probabilities) - targets) / scale
            loss -= (targets * log_probabilities).sum() / scale
            gradient += np.r_[(errors * scores).sum(), temperature * np.tensordot(errors, features)]
        return loss, gradient

    initial = np.r_[2.0, np.full(len(names), 0.2)]
    bounds = [(0.1, None)] + [(0, None)] * len(names)
    fitted = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds).x[1:]
    return {
        name: round(float(weight), 2) if weight >= MIN_WEIGHT else 0.0
        for name, weight in zip(names, fitted, strict=True)
    }


def _stack_examples(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pad the windows that have a relevant hit to one size."""
    examples = [example for example in examples if example.grades.any()]
    shape = (len(examples), max(len(example.grades) for example in examples))
    log_scores, targets = np.full(shape, -1e3), np.zeros(shape)
    features = np.zeros((*shape, examples[0].features.shape[1]))
    for index, (window, values, grades) in enumerate(examples):
        gains = 2.0**grades - 1
        log_scores[index, : len(grades)] = np.log(window.engine_scores + 1e-9)
        features[index, : len(grades)] = values
        targets[index, : len(grades)] = gains / gains.sum()
    return log_scores, features, targets
