"""The syntax of numbers, dates and missing values, shared by type inference and filters."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

LONG_LIMIT = 2**63
_MARKERS = ("", "-", "--", "?", "n/a", "#n/a", "na", "nan", "null", "none", "nil", "\\n", "<na>")
MISSING_VALUE_MARKERS = frozenset(
    case(m) for m in _MARKERS for case in (str, str.upper, str.title)
) | {"NaN"}

# A numeral with a leading zero, such as 007, is a code and not a number.
NUMERAL_PATTERN = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# The engine reads these codes as numbers: 007, 12F, 0x1p3. Valid in Java and in Lucene.
CODE_PATTERN = r"\s*[-+]?(0\d.*|[\d.]+([eE][-+]?\d+)?[dDfF]\s*|0[xX].*)"
DATE_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?", re.ASCII
)
_DATE_MATH = re.compile(r"now([-+/].*)?|.+\|\|.*")


def parse_number(value: Any) -> int | float | None:
    """Return the number or numeral `value` as a number, or None. Integers keep every digit."""
    if isinstance(value, bool):
        return None
    if not isinstance(value, int | float | str) or not NUMERAL_PATTERN.fullmatch(str(value)):
        return None
    exact = Decimal(str(value))
    return int(exact) if exact == exact.to_integral_value() else float(exact)


def parse_instant(value: Any) -> datetime | None:
    """Return the ISO 8601 string `value` as a datetime, by default in UTC, or None."""
    if not isinstance(value, str) or not DATE_PATTERN.fullmatch(value):
        return None
    try:
        instant = datetime.fromisoformat(value)
    except ValueError:
        return None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def is_date_math(value: Any) -> bool:
    """Return whether `value` is a date math expression, such as `now-1d`."""
    return isinstance(value, str) and bool(_DATE_MATH.fullmatch(value))


def get_utf16_length(text: str) -> int:
    """Return the length of `text` as `ignore_above` measures it."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
