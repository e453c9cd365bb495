"""Upper bounds from the engine's built-in similarities, which need no script.

The engine rounds lengths down, so at equal parameters its term score is at least the model's. At
other parameters, the model's score is at most `slope * engine score + intercept`.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lmir_es.models.curves import BoundCurve
from lmir_es.retrieval.script_fields import Bm25Constants

_SIMILAR_RATIO = 1.03  # denominators within this ratio need only a slope
# The tangent points on BM25's scale from 0 to 1, near the term scores of a typical top hit.
_SATURATING_TANGENT = 0.55
_LOGARITHMIC_TANGENT = 0.25
_MIN_CONCAVE_RATIO = 3  # from this ratio, the logarithmic curve is concave up to its tangent point
_GRID_SIZE = 256
_CHORD_START = _GRID_SIZE // 4


class LinearBound(NamedTuple):
    """An upper bound on a term's gain, as a linear function of its engine score in `field`."""

    field: str
    slope: float
    intercept: float = 0.0
    is_tight: bool = False  # the two scores differ only by the rounding of lengths
    is_loose: bool = False  # the two scores have different shapes


def fit_bm25_bound(
    field: str, engine: Bm25Constants, curve: BoundCurve, a: float, c: float
) -> LinearBound:
    """Bound the shape of `curve` at x = tf / (a + c * length) by the engine's BM25 score.

    If that score is scale * s, then x is at most ratio * s / (1 - s).
    """
    short_ratio = (engine.a + engine.c) / (a + c)
    long_ratio = engine.c / c if c else math.inf if engine.c else short_ratio
    ratio = max(short_ratio, long_ratio)
    if curve.is_logarithmic:
        slope, intercept = _get_logarithmic_line(max(ratio, _MIN_CONCAVE_RATIO), c)
    elif ratio <= _SIMILAR_RATIO:
        is_tight = min(short_ratio, long_ratio) * _SIMILAR_RATIO >= 1
        return LinearBound(field, max(ratio, 1) / engine.scale, 0, is_tight)
    elif math.isinf(ratio):
        slope, intercept = 0, 1
    else:  # concave in s, so any tangent lies above it
        divisor = 1 + (ratio - 1) * _SATURATING_TANGENT
        slope = ratio / divisor**2
        intercept = (ratio / divisor - slope) * _SATURATING_TANGENT
    return LinearBound(field, slope / engine.scale, intercept, is_loose=curve.is_logarithmic)


def _get_logarithmic_line(ratio: float, c: float) -> tuple[float, float]:
    """Return a slope and an intercept that bound the logarithmic shape.

    The shape is concave up to the tangent point, and then convex until tf equals the length.
    """
    s = _LOGARITHMIC_TANGENT
    slope = (ratio - 1) / (1 + (ratio - 1) * s) + 1 / (1 - s)
    tangent_intercept = math.log1p(ratio * s / (1 - s)) - slope * s
    return slope, max(tangent_intercept, math.log1p(1 / c) - slope / (1 + ratio * c))


def fit_density_bound(field: str, engine: Bm25Constants, c: float) -> LinearBound:
    """Bound ln(1 + tf / (c * length)) by the engine's BM25 score, where `engine.c` is positive.

    It takes longer to fit than `fit_bm25_bound`, and is tighter. At a score of scale * s, the ratio
    tf / length is highest if tf is 1, and it never exceeds 1.
    """
    s = np.linspace(0, 1 / (1 + engine.a + engine.c), _GRID_SIZE)
    gains = np.log1p(engine.c * s / (1 - s - engine.a * s) / c)
    slope = float((gains[-1] - gains[_CHORD_START]) / (s[-1] - s[_CHORD_START]))
    # The gain increases with s, so its value at the end of an interval bounds the whole interval.
    intercept = float((gains[1:] - slope * s[:-1]).max())
    return LinearBound(field, slope / engine.scale, intercept, is_loose=True)


def fit_language_model_bound(
    field: str, parameters: Mapping[str, float], p: float, curve: BoundCurve, c: float
) -> LinearBound | None:
    """Bound `curve` by the engine's language model, or return None if that always scores 0.

    `p` is the term's collection probability as the engine computes it.
    """
    if curve.mu:
        mu = parameters.get("mu", 0)
        return (
            LinearBound(field, 1, math.log(max(1, p / c) * max(1, mu / curve.mu))) if mu else None
        )
    if (lambda_ := parameters.get("lambda", 1)) == 1:
        return None
    return LinearBound(field, 1, math.log(max(1, lambda_ * p / (1 - lambda_) / c)))
