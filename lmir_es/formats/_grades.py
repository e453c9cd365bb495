"""Convert labels and fractional ratings to integer grades."""

import logging
import math
import reprlib
from collections.abc import Mapping
from typing import Any

from lmir_es.errors import InputError
from lmir_es.limits import MAX_GRADE

# Each scale runs from grade 0 up; a grade may have several names.
_SCALES = (
    ("irrelevant", "partial", "exact"),  # WANDS
    ("i,irrelevant", "c,complement", "s,substitute", "e,exact"),  # Amazon's ESCI
    ("irrelevant,not relevant,nonrelevant,non-relevant,no,false", "relevant,yes,true"),
    ("l0", "l1", "l2", "l3", "l4"),  # NTCIR
)
_MAX_LOGGED_LABELS = 10

logger = logging.getLogger(__name__)


class GradeParser:
    """Parses the grades of one source. Labels are resolved once all of them are known."""

    def __init__(self, explicit_grades: Mapping[Any, int]) -> None:
        for label, grade in explicit_grades.items():
            if not isinstance(grade, int) or abs(grade) > MAX_GRADE:
                raise InputError(f"the grade of {label!r} must be an integer, not {grade!r}")
        self._explicit_grades = {
            _normalize_label(label): grade for label, grade in explicit_grades.items()
        }
        self._unresolved: dict[str | float, tuple[Any, str]] = {}  # first value and origin

    def parse(self, value: Any, origin: str) -> int | str | float:
        """Return `value` as an integer grade, or as a key of the result of `resolve_labels`."""
        if (key := _normalize_label(value)) in self._explicit_grades:
            return self._explicit_grades[key]
        if key is None or (isinstance(key, float) and not abs(key) <= MAX_GRADE):
            raise InputError(
                f"{origin}: expected an integer from -{MAX_GRADE} to {MAX_GRADE} as the grade, "
                f"found {reprlib.repr(value)}"
            )
        if isinstance(key, float) and key.is_integer():  # Quepid and spreadsheets write 3.0
            return int(key)
        self._unresolved.setdefault(key, (value, origin))
        return key

    def resolve_labels(self, *, is_trec: bool) -> dict[str | float, int]:
        """Return the grade of each unresolved key. Fractions are truncated, as in trec_eval."""
        labels = {key for key in self._unresolved if isinstance(key, str)}
        scales = [
            {name: grade for grade, names in enumerate(scale) for name in names.split(",")}
            for scale in _SCALES
        ]
        best_scale = max(scales, key=lambda scale: len(labels & scale.keys()))
        grades: dict[str | float, int] = {}
        for key, (value, origin) in self._unresolved.items():
            if isinstance(key, str) and key in best_scale:
                grades[key] = best_scale[key]
            # Outside TREC qrels, the user must decide whether a grade in (0, 1) is relevant.
            elif isinstance(key, float) and (is_trec or not 0 < key < 1):
                grades[key] = math.trunc(key)
            else:
                original_labels = [str(value)[:40] for value, _ in self._unresolved.values()]
                example = ",".join(f"{label}=N" for label in original_labels[:_MAX_LOGGED_LABELS])
                raise InputError(
                    f"{origin}: expected an integer as the grade, found {reprlib.repr(value)}; "
                    f"map each label to a grade with --grades {example!r}"
                )
        if grades:
            best_first = sorted(grades, key=lambda key: -grades[key])
            assignments = [f"{self._unresolved[key][0]}={grades[key]}" for key in best_first]
            summary = ", ".join(assignments[:_MAX_LOGGED_LABELS])
            if len(assignments) > _MAX_LOGGED_LABELS:
                summary += ", ..."
            _, origin = next(iter(self._unresolved.values()))
            logger.warning("%s: grades are read as %s; override with --grades", origin, summary)
        return grades


def _normalize_label(value: Any) -> str | float | None:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return value.strip().casefold() or None if isinstance(value, str) else None
