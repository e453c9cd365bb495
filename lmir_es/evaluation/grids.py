"""The parameter grids that tuning searches."""

import itertools
import math
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lmir_es.errors import InputError
from lmir_es.models.parameters import ParameterValue
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.stage import Stage

MAX_POINTS = 10_000
_POINTS_PER_FAMILY = 150  # a larger default grid is sampled
Grid = Mapping[str, Iterable[float]]

_BM25_SETTINGS = [{"k1": k1, "b": b} for k1, b in ((0.9, 0.4), (1.2, 0.75), (2, 0.75), (4, 0.9))]
_SETTINGS_BY_MODEL: dict[str, list[dict[str, float]]] = {
    "bm25": _BM25_SETTINGS,
    "dirichlet": [{"mu": mu} for mu in (100, 500, 1500, 3000)],
    "jm": [{"lambda": value} for value in (0.1, 0.3, 0.7, 0.9)],
}
_FIELD_WEIGHTS = (0.25, 1, 4, 12)
_FEEDBACK_SUFFIXES = ("", "+rm3", "+kld(terms=20,weight=0.3)")


class GridPoint(NamedTuple):
    """A model `family` with one combination of parameter `values`, and the resulting stage."""

    family: str
    values: Mapping[str, ParameterValue]
    model: Stage


def build_default_grid(fields: Sequence[str], textbook_fields: Sequence[str]) -> list[GridPoint]:
    """Return the grid over all families, with `auto` on `fields`.

    The textbook models rank `textbook_fields`, or their default field if that is empty. The grid
    is coarse on purpose: with more points, the best one is more likely to be overfitted.
    """
    textbook = [
        GridPoint(name + feedback, values, stage.with_fields(dict.fromkeys(textbook_fields)))
        for feedback in _FEEDBACK_SUFFIXES
        for name, settings in _SETTINGS_BY_MODEL.items()
        for values in settings
        for stage in [resolve_model(name + feedback).with_values(values)]
    ]
    auto = resolve_model("auto")
    settings = [
        {name: value}
        for name, parameter in auto.get_tunable_parameters().items()
        for value in parameter.grid
    ]
    auto_points = [
        GridPoint("auto", values, auto.with_values(values)) for values in [{}, *settings]
    ]
    for field in fields if len(fields) > 1 else ():
        for weight in _FIELD_WEIGHTS:
            weighted = auto.with_fields(dict.fromkeys(fields) | {field: weight})
            auto_points.append(GridPoint("auto", {f"{field}:": weight}, weighted))
    return list({point.model: point for point in auto_points}.values()) + textbook


def build_grid(families: Sequence[ModelLike], grid: Grid | None, seed: int) -> list[GridPoint]:
    """Return the points of each of `families`, sampled with `seed` if there are too many.

    A parameter that a family's spec sets is fixed, unless `grid` has values for it. Raise
    `InputError` if no family has a parameter of `grid`, or if a family cannot be tuned.
    """
    axes = {name: list(values) for name, values in (grid or {}).items()}
    all_points = [
        point for family in families for point in _build_family_points(family, axes, seed)
    ]
    if unused := axes.keys() - {name for point in all_points for name in point.values}:
        raise InputError(f"grid has the parameter {min(unused)!r}, which none of the models has")
    return all_points


def _build_family_points(
    spec: ModelLike, grid: Mapping[str, list[float]], seed: int
) -> list[GridPoint]:
    model, family = resolve_model(spec), str(spec)
    if not model.traits.is_tunable:
        raise InputError(
            "the engine-* models take their parameters from the index, so they cannot be tuned"
        )
    fixed = set(re.findall(r"(\w+)\s*=", family))
    current = model.get_values()
    axes: dict[str, Sequence[ParameterValue]] = {
        name: list(dict.fromkeys([current[name], *parameter.grid]))
        for name, parameter in model.get_tunable_parameters().items()
        if name not in fixed
    }
    requested_axes = {name: values for name, values in grid.items() if name in current}
    size = math.prod(map(len, requested_axes.values()))
    if not 1 <= size <= MAX_POINTS:
        raise InputError(f"grid must have from 1 to {MAX_POINTS:,} points, not {size:,}")
    axes |= requested_axes
    combinations = _sample_combinations(axes, size, seed)
    settings = [dict(zip(axes, values, strict=True)) for values in combinations]
    return [GridPoint(family, values, model.with_values(values)) for values in settings]


def _sample_combinations(
    axes: Mapping[str, Sequence[ParameterValue]], requested_count: int, seed: int
) -> Iterable[Sequence[ParameterValue]]:
    limit = max(requested_count, _POINTS_PER_FAMILY)
    if math.prod(map(len, axes.values())) <= limit:
        return itertools.product(*axes.values())
    rng = random.Random(seed)
    combinations = {tuple(values[0] for values in axes.values()): None}
    for _ in range(20 * limit):
        if len(combinations) < limit:
            combinations[tuple(rng.choice(values) for values in axes.values())] = None
    return combinations
