"""Converts Python, NumPy and data frame values to JSON types."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

from lmir_es.errors import InputError
from lmir_es.limits import MAX_NESTING

Json: TypeAlias = dict[str, Any]


def to_json_value(value: Any, origin: str, depth: int = 1) -> Any:
    """Return a copy of `value` in JSON types, with None for NaN, `NA` and `NaT`.

    Raise `InputError`, prefixed with `origin`, if `value` has no JSON form or its nesting,
    counted from `depth`, exceeds `MAX_NESTING`.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, str):  # str() of a subclass can be an enum member's name
        return str.__str__(value)
    type_name = type(value).__name__
    if type_name in ("NAType", "NaTType"):
        return None
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    if isinstance(value, float | Decimal):
        return float(value) if value == value else None
    if isinstance(value, Mapping | list | tuple | set):
        if depth > MAX_NESTING:
            raise create_nesting_error(origin)
        if isinstance(value, Mapping):
            return {str(key): to_json_value(item, origin, depth + 1) for key, item in value.items()}
        return [to_json_value(item, origin, depth + 1) for item in value]
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if type_name in ("datetime64", "Period"):  # tolist() can return a count of nanoseconds
        return str(value) if value == value else None
    if hasattr(value, "tolist"):
        is_date_array = getattr(getattr(value, "dtype", None), "kind", "") == "M"
        return to_json_value(list(value) if is_date_array else value.tolist(), origin, depth)
    try:
        return to_json_value(msgspec.to_builtins(value), origin, depth)  # such as a UUID or enum
    except TypeError:
        raise InputError(f"{origin}: a {type_name} cannot be stored as JSON") from None


def create_nesting_error(origin: str) -> InputError:
    """Return the error for a value at `origin` that is nested deeper than `MAX_NESTING`."""
    return InputError(f"{origin}: nested deeper than the limit of {MAX_NESTING} levels")
