"""Finds a model's best parameters, and estimates their quality by cross-validation."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from lmir_es.client.index import Index, Queries
from lmir_es.collection.dsl_input import Dsl
from lmir_es.counts import FloatArray
from lmir_es.errors import InputError
from lmir_es.evaluation.comparison import Comparison, ParameterCurve
from lmir_es.evaluation.experiments import Experiment, open_unfiltered_context, resolve_model_or_dsl
from lmir_es.evaluation.grids import Grid, GridPoint, build_default_grid, build_grid
from lmir_es.evaluation.measures import limit_cutoffs, resolve_measure_names
from lmir_es.evaluation.metrics import evaluate
from lmir_es.evaluation.sweep import Sweep
from lmir_es.formats import Run, Source
from lmir_es.pipeline.request import SearchOptions
from lmir_es.pipeline.saved_models import ModelLike, resolve_model

_SPLIT_COUNT = 21
_COMPARED_MEASURES = ("AP", "nDCG@10", "P@10", "R@1000")
_TOLERANCE = 1e-6  # the sweep and a real run differ by rounding


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. Expect `cross_validated` on new queries; `in_sample` is optimistic."""

    model: str
    """The best spec of the requested families. If none was requested, untuned models count too."""
    recommended: str | None
    """`model`, unless `auto` or the baseline beat it. None if a baseline of query DSL did."""
    measure: str
    cross_validated: float
    in_sample: float
    """From a real run of `model`."""
    fold_models: tuple[str, ...]
    """For each fold, the model that the other folds selected."""
    sweep: Mapping[str, float]
    """The in-sample value of every grid point, by spec."""
    pooled: bool
    """The sweep used a pool of documents. The two values above still come from real runs."""
    curves: tuple[ParameterCurve, ...]
    comparison: Comparison | None
    """The baseline against the cross-validated and in-sample runs, if a baseline was given."""
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the results, without the curves, as JSON-compatible values."""
        fields = {name: value for name, value in vars(self).items() if name != "curves"}
        return fields | {"comparison": self.comparison and self.comparison.to_dict()}


def tune(
    index: Index,
    queries: Queries,
    qrels: Source,
    models: Sequence[ModelLike] | None = None,
    *,
    measure: str = "AP",
    grid: Grid | None = None,
    folds: int = 5,
    seed: int = 0,
    k: int = 1000,
    baseline: ModelLike | Dsl | None = None,
    judged: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[SearchOptions],
) -> Tuning:
    """Search a grid of models and parameters, and cross-validate the best.

    Args:
        index: The index to search.
        queries: A mapping, a file or a data frame.
        qrels: The judgements.
        models: The model families to tune. By default, all of them on a coarse grid.
        measure: The measure to maximise.
        grid: The values to try, by parameter, in place of that parameter's default values.
        folds: The number of cross-validation folds.
        seed: The random seed of the folds and of grid sampling.
        k: The number of hits per query.
        baseline: A model, or query DSL, to compare the result with.
        judged: As in `compare`, with the top documents of `baseline`, or else of BM25.
        progress: Called with the numbers of finished and of all queries.
        **options: `where`, `filter` and `synonyms`, as in `Index.search`.

    Returns:
        The best and the recommended spec, with their cross-validated and in-sample values.

    Raises:
        InputError: An argument is invalid, or fewer than 2 queries are judged.
    """
    measure, *others = resolve_measure_names([measure])
    if others:
        raise InputError(f"tune maximises one measure, not {', '.join([measure, *others])}")
    if grid and not models:
        raise InputError("grid requires models: specify the model family of its parameters")
    families = [models] if isinstance(models, str) else models
    grid_points = build_grid(families, grid, seed) if families else _build_default_points(index)
    untuned_stages = [resolve_model("auto")]
    if baseline is not None:
        untuned_stages.append(resolve_model_or_dsl(baseline))
    experiment = Experiment.load(index, queries, qrels, k, options)
    if judged:
        experiment.simulate_feedback(resolve_model_or_dsl(baseline or "bm25"), judged)
    ids = sorted(experiment.queries)
    if not isinstance(folds, int) or folds < 2 or len(ids) < 2:
        raise InputError(
            "cross-validation needs at least 2 folds and 2 judged queries: "
            f"got folds={folds!r} and {len(ids)} queries"
        )

    sweep = Sweep(experiment, [point.model for point in grid_points], measure)
    values = np.zeros((len(ids), len(grid_points)))
    for row, id_ in enumerate(ids):
        values[row] = index._driver.run(sweep.evaluate_query(id_))
        if progress:
            progress(row + 1, len(ids))

    specs, query_count = [str(stage) for stage in sweep.stages], len(experiment.qrels)
    means, best_point = (values.sum(axis=0) / query_count).tolist(), _find_best_point(values)
    # One split of a few dozen queries varies by several percent, so take the median.
    rng = random.Random(seed)
    splits = sorted(_cross_validate(values, folds, rng) for _ in range(_SPLIT_COUNT))
    total, held_out, choices = splits[_SPLIT_COUNT // 2]
    cross_validated = total / query_count

    def evaluate_run(run: Run) -> float:
        return evaluate(experiment.qrels, run, [measure], exact_ids=True).overall[measure]

    best_run, comparison = experiment.run(sweep.stages[best_point]), None
    if baseline is not None or sweep.is_pooled or not sweep.is_exact:
        held_out_run = dict(best_run)
        for rows, choice in zip(held_out, choices, strict=True):
            if choice != best_point:
                held_out_run |= experiment.run(sweep.stages[choice], [ids[row] for row in rows])
        cross_validated = evaluate_run(held_out_run)
    # The baseline is the user's current ranking, so it gets no relevance feedback.
    runs = [experiment.run(stage, use_feedback=i == 0) for i, stage in enumerate(untuned_stages)]
    if baseline is not None:
        compared = {
            str(untuned_stages[1]): runs[1],
            "auto": runs[0],
            "cross-validated": held_out_run,
            f"{specs[best_point]}, in sample": best_run,
        }
        measures = dict.fromkeys([measure, *limit_cutoffs(_COMPARED_MEASURES, k)])
        comparison = experiment.compare(compared, measures, {})

    model, in_sample, notes = specs[best_point], evaluate_run(best_run), experiment.notes
    recommended: str | None = model
    scores = list(map(evaluate_run, runs))
    best = int(np.argmax(scores))
    if scores[best] > cross_validated + _TOLERANCE:
        is_dsl = best and isinstance(baseline, Mapping)
        recommended = None if is_dsl else str(untuned_stages[best])
        notes.append(
            f"Tuning did not help: cross-validated, it gives {measure} {cross_validated:.4f}, and "
            f"{untuned_stages[best]} gives {scores[best]:.4f}. "
            f"Keep {recommended or 'your query'}."
        )
        fallback = 0 if is_dsl else best
        if not families and scores[fallback] > cross_validated:
            model, in_sample = str(untuned_stages[fallback]), scores[fallback]
            cross_validated = in_sample  # it was not fitted to these queries
    return Tuning(
        model=model,
        recommended=recommended,
        measure=measure,
        cross_validated=float(cross_validated),
        in_sample=in_sample,
        fold_models=tuple(specs[choice] for choice in choices),
        sweep=dict(zip(specs, means, strict=True)),
        pooled=sweep.is_pooled,
        curves=tuple(_build_curves(grid_points, means, measure)),
        comparison=comparison,
        notes=tuple(notes),
    )


def _build_default_points(index: Index) -> list[GridPoint]:
    schema, named_fields = open_unfiltered_context(index).schema, index._cache.fields
    auto_fields = resolve_model("auto").list_fields(schema, named_fields)
    context = open_unfiltered_context(index, auto_fields)
    tokens = {field: context.get_totals(field).token_count for field in context.fields}
    fields = [field for field in tokens if tokens[field]]
    largest_field = max(tokens, key=tokens.__getitem__)
    analyzers = schema.get_analyzer_digests(largest_field)
    same_analyzer_fields = [
        field for field in fields if schema.get_analyzer_digests(field) == analyzers
    ]
    is_default = len(tokens) == 1 or (
        schema.is_managed and not named_fields and set(same_analyzer_fields) <= {"title", "text"}
    )
    return build_default_grid(fields, [] if is_default else same_analyzer_fields)


def _find_best_point(values: FloatArray) -> int:
    """Return the first of the best points, so that a family's defaults win a tie."""
    return int(np.argmax(values.sum(axis=0).round(10)))


def _cross_validate(
    values: FloatArray, folds: int, rng: random.Random
) -> tuple[float, list[list[int]], list[int]]:
    """Return the sum of the held-out values, each fold's queries, and each fold's point."""
    shuffled = rng.sample(range(len(values)), len(values))
    held_out = [shuffled[fold::folds] for fold in range(min(folds, len(values)))]
    choices = [_find_best_point(np.delete(values, rows, axis=0)) for rows in held_out]
    total = sum(values[rows, choice].sum() for rows, choice in zip(held_out, choices, strict=True))
    return float(total), held_out, choices


def _build_curves(
    grid_points: Sequence[GridPoint], scores: Sequence[float], measure: str
) -> Iterator[ParameterCurve]:
    """For each parameter, yield the best score at each of its values."""
    best: dict[tuple[str, str], dict[float, float]] = {}
    for point, score in zip(grid_points, scores, strict=True):
        for name, value in point.values.items():
            if isinstance(value, int | float):
                curve = best.setdefault((point.family, name.rstrip(":")), {})
                curve[value] = max(score, curve.get(value, score))
    for (family, name), curve in best.items():
        if len(curve) > 1:
            is_wide_range = min(curve) > 0 and max(curve) / min(curve) >= 25
            points = tuple(sorted(curve.items()))
            yield ParameterCurve(family, name, measure, points, log_scale=is_wide_range)
