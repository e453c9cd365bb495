"""Upper bounds from a term's frequency alone, for a cluster without scripts.

The bound is a step function: a constant score for each of a few minimum frequencies.
"""

import math
from typing import NamedTuple

from lmir_es.collection.frequency_queries import build_min_frequency_filter
from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve

_MIN_FREQUENCIES = (1, 2, 3, 4, 6, 9, 14, 24, 64)


class StepBound(NamedTuple):
    """Bounds a curve at tf / (a + c * length) by assuming the minimum length, which is tf."""

    a: float
    c: float

    def build_clause(
        self, field: str, term: str, curve: BoundCurve, weight: float, max_steps: int
    ) -> Json:
        """Return the bound of `term` in `field` times `weight`, in at most `max_steps` clauses."""
        stride = math.ceil(len(_MIN_FREQUENCIES) / max_steps)
        starts = _MIN_FREQUENCIES[::stride] if self.a else (1,)
        heights = [curve.apply_shape((n - 1) / (self.a + self.c * (n - 1))) for n in starts[1:]]
        heights.append(curve.get_max_shape(self.c))
        clause: Json = {}
        for start, height, lower in reversed([*zip(starts, heights, [0, *heights], strict=False)]):
            condition = build_min_frequency_filter(field, term, start)
            boost = weight * max(0, height - lower)
            step = {"constant_score": {"filter": condition, "boost": boost}}
            # Nested, so that a step is evaluated only for the documents that reach the one below.
            clause = {"bool": {"must": step, "should": clause}} if clause else step
        return clause
