"""Scores a window with the default ranker."""

import math
from typing import NamedTuple

from lmir_es.counts import FloatArray
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.traversal import Effect
from lmir_es.json_values import Json
from lmir_es.reranking.intent import BoostMatches
from lmir_es.reranking.ranker import FeatureValues, Ranker
from lmir_es.reranking.response import HitWindow, create_explanation

# The factor should multiply only the text score, but the engine returns the sum of the text score
# and the prior. The weights are scaled down so that the factor does not dominate the prior.
_ADDITIVE_PRIOR_SCALE = 1 / 3


class ResponsePage(NamedTuple):
    """The response to the application's search."""

    response: Json
    """Parts of it can be `Raw`."""
    passthrough: Passthrough | None = None
    """None if the page is reranked."""


def keep_engine_order(window: HitWindow, reason: Passthrough) -> ResponsePage:
    """Return the page of `window` in the engine's order, annotated with `reason`."""
    return ResponsePage(window.build_engine_page(describe_passthrough(reason)), reason)


def describe_passthrough(reason: Passthrough) -> Json:
    """Return the `lmir_es` key of a response in the engine's order."""
    return {"ranked_by": "engine", "reason": reason.message}


def describe_reranking(
    window: HitWindow, model: str, *, exact_statistics: bool = False, notes: tuple[str, ...] = ()
) -> Json:
    """Return the `lmir_es` key of a reranked response. A hit past the window could score higher."""
    return {
        "ranked_by": "lmir_es",
        "model": model,
        "window": window.size,
        "proven": False,
        "exact_statistics": exact_statistics,
        "notes": list(notes),
    }


def score_window(window: HitWindow, ranker: Ranker) -> tuple[FloatArray, FeatureValues]:
    """Return the score that `ranker` gives each hit of `window`, and the features."""
    return apply_features(window, ranker.compute_features(window.query_text, window.hit_texts))


def apply_features(window: HitWindow, features: FeatureValues) -> tuple[FloatArray, FeatureValues]:
    """Return the hits' scores, and the features with the weights that gave them."""
    if window.request.query.has_additive_prior:
        weights = {
            name: weight * _ADDITIVE_PRIOR_SCALE for name, weight in features.weights.items()
        }
        features = features._replace(weights=weights)
    return window.engine_scores * features.compute_factors(), features


def rerank_window(window: HitWindow, ranker: Ranker) -> ResponsePage:
    """Return the application's page, in the default ranker's order."""
    if not window.is_in_score_order:
        reason = Passthrough("own_ranking", "the engine's hits are not in score order")
        return keep_engine_order(window, reason)
    scores, features = score_window(window, ranker)
    if window.hits and not any(window.hit_texts):
        reason = Passthrough("no_source_text", "the queried fields have no text in _source")
        return keep_engine_order(window, reason)

    def explain(index: int, engine_explanation: Json) -> Json:
        values = zip(features.weights.items(), features.values[index], strict=True)
        factors = [
            create_explanation(
                math.exp(weight * value),
                f"{name}, computed as exp(weight * value) from:",
                [create_explanation(weight, "weight"), create_explanation(value, "value")],
            )
            for (name, weight), value in values
        ]
        details = [engine_explanation, *factors]
        return create_explanation(scores[index], "lmir_es auto, product of:", details)

    metadata = describe_reranking(window, "auto")
    return ResponsePage(
        window.build_reranked_page(scores, window.list_boost_matches(), explain, metadata)
    )


def list_approximate_matches(window: HitWindow, ranker: Ranker) -> list[BoostMatches]:
    """For each term that some hit matches only fuzzily or as a prefix, the hits that match it."""
    query = window.query_text
    if not (query.is_fuzzy or query.is_prefix):
        return []
    inputs = ranker.build_feature_inputs(query, window.hit_texts, ranker.select_profile(query))
    if inputs.is_empty:
        return []
    matches = inputs.compute_hit_maxima(inputs.token_matches)
    is_approximate = (inputs.approximate_matches > 0) & ~inputs.exact_matches
    return [BoostMatches(Effect.PROMOTE, column) for column in matches.T[is_approximate.any(0)]]
