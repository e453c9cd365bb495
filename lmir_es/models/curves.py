"""The upper bound that a model declares so that the engine can skip documents."""

import math
from typing import NamedTuple


class BoundCurve(NamedTuple):
    """An upper bound on scores: `origin` plus, for each query term in the document,

        weight * shape(the sum over fields of tf / (a + c * length))

    The shape is ln(1 + x) if `is_logarithmic`, and x / (1 + x) otherwise. Weights are positive, and
    so is c if the shape is logarithmic.
    """

    is_logarithmic: bool
    weights: list[float]
    denominators: list[list[tuple[float, float]]]
    """For each field, each term's (a, c)."""
    origin: float = 0.0
    mu: float = 0.0
    """Nonzero for the tighter Dirichlet form: one field, no c, and a length penalty of
    weight * ln(1 + length / mu) on every query term, present or not."""

    def apply_shape(self, x: float) -> float:
        """Return the value of the shape function at `x`."""
        return math.log1p(x) if self.is_logarithmic else x / (1 + x)

    def get_max_shape(self, c: float) -> float:
        """Return the maximum of the shape, which a field that only repeats the term approaches."""
        return self.apply_shape(1 / c) if c else 1.0
