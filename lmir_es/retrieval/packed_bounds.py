"""Upper bounds from the scripted similarity in mappings/opensearch.json.

A script query must score every match, but Lucene skips blocks under any similarity. A similarity
receives only tf, a length rounded down and the boost, so the curve is encoded in the boost's bits:

    weight (10 bits), then a (9) and c (9), or a (7), rate (7) and mu (4); then the shape (2)

Every index stores its own copy of that script, so a new layout needs a new similarity name.
"""

import math
import struct
from bisect import bisect_right
from typing import NamedTuple

from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve

SIMILARITY_NAME = "lmir_bounds"
WEIGHT_STEPS = 1000  # with bit 30 set, a weight of up to 1015 steps encodes a normal, finite float
_SATURATING, _LOGARITHMIC, _DAMPED = 1, 2, 3
_INTEGER, _FLOAT = struct.Struct("<I"), struct.Struct("<f")


def _list_encodable_values(bits: int, mantissa_bits: int, min_exponent: int) -> list[float]:
    fractions = 1 << mantissa_bits
    return [
        math.ldexp(1 + code % fractions / fractions, code // fractions + min_exponent)
        for code in range(1 << bits)
    ]


_FINE_VALUES, _COARSE_VALUES = _list_encodable_values(9, 4, -27), _list_encodable_values(7, 2, -27)
_RATE_VALUES, _MU_VALUES = _list_encodable_values(7, 3, -10), _list_encodable_values(4, 0, 0)


def _find_floor_index(values: list[float], value: float) -> int:
    return max(0, bisect_right(values, value) - 1)


class PackedCurve(NamedTuple):
    """A curve encoded in the low bits of a boost."""

    bits: int
    factor: float  # multiplies the weight, to keep the rounded curve above the exact one

    def build_clause(self, field: str, term: str, steps: float) -> Json:
        """Return a query for `term` in `field`, scored by this curve with a weight of `steps`."""
        bits = 1 << 30 | max(1, math.ceil(steps * self.factor)) << 20 | self.bits
        return {"term": {field: {"value": term, "boost": _FLOAT.unpack(_INTEGER.pack(bits))[0]}}}


def pack_curve(curve: BoundCurve, a: float, c: float, max_length: float) -> PackedCurve:
    """Encode the shape of `curve` at tf / (a + c * length), for lengths up to `max_length`."""
    a_bits, c_bits = _find_floor_index(_FINE_VALUES, a), _find_floor_index(_FINE_VALUES, c)
    bits = a_bits << 11 | c_bits << 2 | (_LOGARITHMIC if curve.is_logarithmic else _SATURATING)
    encoded_a, encoded_c = _FINE_VALUES[a_bits], _FINE_VALUES[c_bits]
    if encoded_a <= a and encoded_c <= c:
        return PackedCurve(bits, 1.0)
    # a or c is below the smallest encodable value. The relative error is largest at minimum x.
    ratios = [(encoded_a + encoded_c * length) / (a + c * length) for length in (1, max_length)]
    ratio = max(1, *ratios)
    min_x = 1 / (a + c * max_length)
    return PackedCurve(bits, curve.apply_shape(min_x) / curve.apply_shape(min_x / ratio))


class LengthDamping:
    """Dirichlet's length penalty, applied as a divisor of each term's gain.

    The penalty, weight * ln(1 + length / mu), also applies to query terms that a document lacks,
    which no term score can express. But `gains - penalty >= level` is equivalent to `gains / (1 +
    penalty / level) >= level`, which is a sum over terms. So the damped score bounds all scores up
    to `level`, and is tightest near it.
    """

    def __init__(self, weight: float, mu: float, level: float, max_length: float) -> None:
        mu_bits = _find_floor_index(_MU_VALUES, mu)
        # ln is concave, so a smaller mu with a proportionally smaller rate never penalizes more.
        mu_ratio = min(1.0, _MU_VALUES[mu_bits] / mu)
        rate_bits = _find_floor_index(_RATE_VALUES, mu_ratio * weight / level)
        self._bits = rate_bits << 6 | mu_bits << 2 | _DAMPED
        self._level = mu_ratio * weight / _RATE_VALUES[rate_bits]
        self._max_penalty = weight * math.log1p(max_length / mu)

    def pack_curve(self, a: float) -> PackedCurve:
        """Encode the damped ln(1 + tf / a). `a` rounds up; the factor makes tf = 1 exact."""
        a_bits = min(_find_floor_index(_COARSE_VALUES, a) + 1, len(_COARSE_VALUES) - 1)
        factor = max(1.0, math.log1p(1 / a) / math.log1p(1 / _COARSE_VALUES[a_bits]))
        return PackedCurve(a_bits << 13 | self._bits, factor)

    def get_max_score(self, damped: float) -> float:
        """Return the maximum true score of a document whose damped score is `damped`."""
        return damped + max(0.0, damped / self._level - 1) * self._max_penalty
