"""Compares runs with a baseline, query by query."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from lmir_es.errors import InputError
from lmir_es.evaluation.measures import resolve_measure_names
from lmir_es.evaluation.metrics import BY_DOCUMENT_NOTE, Evaluation, collapse_passages, evaluate
from lmir_es.formats import Qrels, Run, Source, align_query_ids, read_qrels, read_run

_TIE_TOLERANCE = 1e-9  # a smaller difference is a rounding error
_MAX_WORST_QUERIES = 10


@dataclass(frozen=True)
class ParameterCurve:
    """A measure as a function of one model parameter, as (parameter value, measure) points."""

    model: str
    parameter: str
    measure: str
    points: tuple[tuple[float, float], ...]
    log_scale: bool = False


@dataclass(frozen=True)
class MeasureChange:
    """The difference between one run and the baseline in one measure."""

    measure: str
    value: float
    absolute: float
    relative: float | None  # a fraction of the baseline's value; None if that is zero
    p_value: float | None  # two-sided paired t-test; None with a single query
    p_adjusted: float | None  # by Holm's method, over the runs compared on this measure
    wins: int
    ties: int
    losses: int
    worst: tuple[tuple[str, float], ...]  # the queries with the largest losses


@dataclass(frozen=True)
class Comparison:
    """The evaluations of several runs, and their differences from the first.

    Attributes:
        evaluations: Each run's evaluation, the baseline first.
        changes: The `MeasureChange` of each other run, by run and then by measure.
        latencies_ms: The mean time per query of each run, where it was measured.
    """

    baseline: str
    measures: tuple[str, ...]
    evaluations: dict[str, Evaluation]
    changes: dict[str, dict[str, MeasureChange]]
    latencies_ms: dict[str, float]
    qrels: Qrels
    runs: dict[str, Run]
    notes: tuple[str, ...] = ()  # such as the ids that the qrels, queries and index do not share

    def compute_differences(self, run: str, measure: str) -> dict[str, float]:
        """Return each judged query's `measure` in `run`, minus that in the baseline."""
        return _compute_differences(self.evaluations[run], self.evaluations[self.baseline], measure)

    def regressions(self, max_drop: float) -> dict[str, MeasureChange]:
        """Find the runs in which the first measure, or any nDCG, drops too far.

        nDCG is always checked, because the other measures ignore grades.

        Args:
            max_drop: The allowed relative drop: 0.02 allows 2%.

        Returns:
            For each failing run, its change in the first measure that failed.

        Raises:
            InputError: `max_drop` is not from 0 to 1, or the baseline scores zero.
        """
        if not 0 <= max_drop <= 1:
            raise InputError(f"max_drop must be a fraction from 0 to 1, not {max_drop}")
        gated = [self.measures[0], *(name for name in self.measures if name.startswith("nDCG"))]
        baseline = self.evaluations[self.baseline].overall
        if not any(baseline[name] for name in gated):
            raise InputError(
                f"the baseline {self.baseline!r} has {gated[0]} 0, so no regression can be "
                "detected; check that it has hits, and that its ids match those of the qrels"
            )
        regressions: dict[str, MeasureChange] = {}
        for run, changes in self.changes.items():
            for name in gated:
                # Negated, so that NaN fails.
                if not changes[name].absolute >= -max_drop * abs(baseline[name]) - _TIE_TOLERANCE:
                    regressions.setdefault(run, changes[name])
        return regressions

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-compatible values."""
        return {
            "baseline": self.baseline,
            "measures": list(self.measures),
            "notes": list(self.notes),
            "queries": len(self.evaluations[self.baseline].per_query),
            "runs": {
                run: {
                    "values": dict(evaluation.overall),
                    "changes": {
                        measure: {**asdict(change), "worst": dict(change.worst)}
                        for measure, change in self.changes.get(run, {}).items()
                    },
                    "latency_ms": self.latencies_ms.get(run),
                    "without_hits": list(evaluation.without_hits),
                    "unjudged": list(evaluation.unjudged),
                }
                for run, evaluation in self.evaluations.items()
            },
        }


def compare_runs(
    qrels: Source,
    runs: Mapping[str, Source],
    *,
    measures: Iterable[str] | None = None,
    latencies_ms: Mapping[str, float] | None = None,
    exact_ids: bool = False,
) -> Comparison:
    """Evaluate runs, and test each against the first for significance.

    Args:
        qrels: The judgements: a file, a mapping or a data frame.
        runs: The runs by name, the baseline first, in any form that `evaluate` accepts.
        measures: The names of the measures.
        latencies_ms: The mean time per query of each run, to include in the result.
        exact_ids: As in `evaluate`.

    Returns:
        The evaluations, and each run's changes from the baseline.

    Raises:
        InputError: There is no run, or a file or measure is invalid.
    """
    if not runs:
        raise InputError("runs must contain at least one run")
    names = resolve_measure_names(measures)
    judged = read_qrels(qrels)
    hits = {run: align_query_ids(read_run(source), judged) for run, source in runs.items()}
    collapsed = {
        run: documents
        for run in hits
        if not exact_ids and (documents := collapse_passages(hits[run], judged))
    }
    hits |= collapsed
    evaluations = {run: evaluate(judged, hits[run], names, exact_ids=True) for run in hits}
    baseline, *others = evaluations
    changes: dict[str, dict[str, MeasureChange]] = {run: {} for run in others}
    for name in names:
        unadjusted = [
            _compute_change(evaluations[run], evaluations[baseline], name) for run in others
        ]
        for run, change in zip(others, _apply_holm_correction(unadjusted), strict=True):
            changes[run][name] = change
    latencies = {run: float(ms) for run, ms in (latencies_ms or {}).items() if np.isfinite(ms)}
    notes = tuple(f"{run}: {note}" for run in hits for note in evaluations[run].notes())
    notes += tuple(f"{run}: {BY_DOCUMENT_NOTE}" for run in collapsed)
    return Comparison(baseline, tuple(names), evaluations, changes, latencies, judged, hits, notes)


def _compute_differences(run: Evaluation, baseline: Evaluation, measure: str) -> dict[str, float]:
    changes = {q: run.per_query[q][measure] - baseline.per_query[q][measure] for q in run.per_query}
    return {q: change if abs(change) > _TIE_TOLERANCE else 0.0 for q, change in changes.items()}


def _compute_change(run: Evaluation, baseline: Evaluation, measure: str) -> MeasureChange:
    differences = _compute_differences(run, baseline, measure)
    losses = sorted((item for item in differences.items() if item[1] < 0), key=lambda item: item[1])
    wins = sum(difference > 0 for difference in differences.values())
    value, baseline_value = run.overall[measure], baseline.overall[measure]
    p_value = _compute_paired_p_value(list(differences.values()))
    return MeasureChange(
        measure=measure,
        value=value,
        absolute=value - baseline_value,
        relative=(value - baseline_value) / abs(baseline_value) if baseline_value else None,
        p_value=p_value,
        p_adjusted=p_value,
        wins=wins,
        ties=len(differences) - wins - len(losses),
        losses=len(losses),
        worst=tuple(losses[:_MAX_WORST_QUERIES]),
    )


def _compute_paired_p_value(differences: Sequence[float]) -> float | None:
    if len(differences) < 2:
        return None
    if max(differences) - min(differences) < _TIE_TOLERANCE:  # no variance, so t is 0/0 or infinite
        return 0.0 if differences[0] else 1.0
    from scipy import stats  # slow to import

    return float(stats.ttest_1samp(differences, 0).pvalue)


def _apply_holm_correction(changes: Sequence[MeasureChange]) -> list[MeasureChange]:
    adjusted = list(changes)
    tested = sorted((c.p_value, index) for index, c in enumerate(changes) if c.p_value is not None)
    p_adjusted = 0.0
    for rank, (p_value, index) in enumerate(tested):
        p_adjusted = max(p_adjusted, min(1.0, p_value * (len(tested) - rank)))
        adjusted[index] = replace(changes[index], p_adjusted=p_adjusted)
    return adjusted
