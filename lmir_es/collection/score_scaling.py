"""Recovers a query's own score under OpenSearch's document-level security.

The plugin adds 1 for each role query that a document matches, so the addend varies by document.
A score that is scaled by a large power of two absorbs it in single precision, and loses no digit.
"""

import numpy as np

from lmir_es.json_values import Json
from lmir_es.models.scripting import UNSCORED

SCALE = 2.0**80
_MAX_SCORE = 2.0**44  # only `UNSCORED` is higher, and it would overflow
_MIN_SCALED_SCORE = 2.0**40  # stands for 0, and absorbs addends below 2**16


def scale_query(query: Json) -> Json:
    """Return `query` with its scores multiplied by `SCALE`."""
    for mode, weight in (("min", _MAX_SCORE), ("multiply", SCALE), ("max", _MIN_SCALED_SCORE)):
        query = {"function_score": {"query": query, "weight": weight, "boost_mode": mode}}
    return query


def scale_search_options(body: Json) -> Json:
    """Return the options `body` for a scaled query. With `rescore`, hits have unscaled scores."""
    body = dict(body)
    if "min_score" in body:
        body["min_score"] *= SCALE
    if rescorers := body.get("rescore"):
        unscale = {"rescore_query": {"match_none": {}}, "query_weight": 1 / SCALE}
        window_size = max(rescorer["window_size"] for rescorer in rescorers)
        body["rescore"] = [{"window_size": window_size, "query": unscale}, *rescorers]
    return body


def unscale_score(scaled_score: float) -> float:
    """Return the score that the engine would have printed for the original query."""
    if (score := np.float32(scaled_score)) <= _MIN_SCALED_SCORE:
        return 0.0
    score /= np.float32(SCALE)
    return UNSCORED if score >= _MAX_SCORE else float(str(score))
