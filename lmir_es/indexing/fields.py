"""Field types: their mappings, and their inference from values.

No type rejects a scalar. A number or date field keeps unparsable values in its `keyword` sub-field,
and filters select the sub-field that gives an exact result.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from lmir_es.collection.localized_numbers import normalize_number
from lmir_es.collection.values import (
    CODE_PATTERN,
    DATE_PATTERN,
    LONG_LIMIT,
    MISSING_VALUE_MARKERS,
    NUMERAL_PATTERN,
    parse_number,
)
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import DOUBLE_INTEGER_LIMIT

TYPES = ("text", "keyword", "integer", "number", "date", "boolean")
MAX_KEYWORD_CHARS = 8191  # always within Lucene's 32,766 bytes in UTF-8
_FRACTIONS = "".join(f"[.{'S' * digits}]" for digits in range(9, 0, -1))
DATE_FORMATS = ["strict_date_optional_time", f"yyyy-MM-dd HH:mm[:ss]{_FRACTIONS}[XXX][X]"]

_KEYWORD: Json = {"type": "keyword", "ignore_above": MAX_KEYWORD_CHARS}
_FILTER_ONLY: Json = {"doc_values": False}
_DOUBLE: Json = {"type": "double", "ignore_malformed": True}
_LONG: Json = {"type": "long", "ignore_malformed": True}
_DATE: Json = {
    "type": "date",
    "ignore_malformed": True,
    "format": "||".join([*DATE_FORMATS, "yyyy/MM/dd[ HH:mm:ss]", "basic_date", "epoch_millis"]),
}
UNNORMALIZED_CODE = _KEYWORD | _FILTER_ONLY
_CODE = UNNORMALIZED_CODE | {"normalizer": "lmir_code"}
_MAPPINGS: dict[str, Json] = {
    "keyword": _KEYWORD,
    "integer": _LONG | {"fields": {"keyword": _KEYWORD, "double": _DOUBLE}},
    "number": _DOUBLE | {"fields": {"keyword": _KEYWORD, "long": _LONG | _FILTER_ONLY}},
    "date": _DATE | {"fields": {"keyword": _KEYWORD}},
    # The engines' boolean type would reject a later "no".
    "boolean": _KEYWORD | {"normalizer": "lmir_boolean"},
    # Strings whose type is undecided: quoted digits, or only missing values so far.
    "open": _KEYWORD
    | {"fields": {"double": _DOUBLE, "long": _LONG | _FILTER_ONLY, "date": _DATE, "code": _CODE}},
}

_NORMALIZER_RULES = {
    "lmir_code": {"007": rf"(?s)\A{CODE_PATTERN}\z"},
    "lmir_boolean": {"true": r"(?i)\A(true|t|yes|y|1)\z", "false": r"(?i)\A(false|f|no|n|0)\z"},
    "lmir_true_or_false": {"true": r"(?i)\Atrue\z", "false": r"(?i)\Afalse\z"},
}
NORMALIZERS: Json = {
    "char_filter": {
        f"{name}_{number}": {"type": "pattern_replace", "pattern": pattern, "replacement": word}
        for name, rules in _NORMALIZER_RULES.items()
        for number, (word, pattern) in enumerate(rules.items(), 1)
    },
    "normalizer": {
        name: {"type": "custom", "char_filter": [f"{name}_{n + 1}" for n in range(len(rules))]}
        for name, rules in _NORMALIZER_RULES.items()
    },
}

_CODE_LIKE = re.compile(r"0\d+|\+\d{7,}")  # 007, or a telephone number
_DIGIT_GROUPS = re.compile(r"\d+([.,]\d+){2,}")  # a version, an IP address or a list
_BARE_EXPONENT = re.compile(r"\d+[eE]\d+")  # programs write 1e+05
_HAN_OR_WORD = re.compile(r"[\u3400-\u9fff]{2}|[^\W\d]{2}\S*")
_MIN_PROSE_WORDS = 1.75
_MIN_DISTINCT_FRACTION = 0.1


def validate_types(types: Mapping[str, str]) -> None:
    """Raise `InputError` unless `types` maps valid field names to members of `TYPES`."""
    if not isinstance(types, Mapping):
        raise InputError('types must map field names to types, as in {"price": "number"}')
    for name, field_type in types.items():
        if field_type not in TYPES:
            raise InputError(
                f"the type of {name!r} must be one of {', '.join(TYPES)}, not {field_type!r}"
            )
        if not isinstance(name, str) or not all(part.strip() for part in name.split(".")):
            raise InputError(f"{name!r} cannot be the name of a field")
        if name.startswith("lmir_") or (name in {"title", "text"} and field_type != "text"):
            raise InputError(f"the type of {name!r} is fixed")


def build_declared_mapping(field_type: str, text: Json) -> Json:
    """Return the mapping of a user-declared type. `text` is the index's text field mapping."""
    if field_type == "text":
        fields = text.get("fields", {}) | {"keyword": _KEYWORD | {"ignore_above": 256}}
        return text | {"fields": fields, "meta": {"lmir_es": field_type}}
    return _MAPPINGS[field_type] | {"meta": {"lmir_es": field_type}}


def build_inferred_mapping(field_type: str) -> Json:
    """Return the mapping of an inferred type, under which 007 and "no" remain strings."""
    mapping = _MAPPINGS[field_type] | {"meta": {"lmir_es": field_type, "told": "true"}}
    if field_type in {"integer", "number"}:
        mapping["fields"] = mapping["fields"] | {"code": _CODE}
    if field_type == "boolean":
        mapping["normalizer"] = "lmir_true_or_false"
    return mapping


def get_field_type(mapping: Json) -> str | None:
    """Return the lmir_es type that `mapping` records, or None."""
    field_type: str | None = mapping.get("meta", {}).get("lmir_es")
    return field_type


def is_inferred(mapping: Json) -> bool:
    """Return whether the type of `mapping` was inferred from values."""
    return "told" in mapping.get("meta", {})


def build_dynamic_templates() -> list[Json]:
    """Return the dynamic templates for fields that another client writes first."""
    field_types = {
        "string": "keyword",
        "long": "number",
        "double": "number",
        "date": "date",
        "boolean": "boolean",
    }
    return [
        {f"lmir_{name}": {"match_mapping_type": name, "mapping": build_inferred_mapping(kind)}}
        for name, kind in field_types.items()
    ]


def _has_significant_spelling(texts: Sequence[str]) -> bool:
    """Return whether parsing `texts` as numbers would lose meaning: 12e4, or 1.10 and 1.1."""
    fractions = {text for text in texts if "." in text and NUMERAL_PATTERN.fullmatch(text)}
    has_equal_values = len(set(map(parse_number, fractions))) < len(fractions)
    return has_equal_values or any(map(_BARE_EXPONENT.fullmatch, texts))


def infer_field_type(values: Sequence[Any], *, are_cells: bool) -> str:
    """Return the majority type of `values`. Strings count as numbers only if `are_cells`."""
    present = [value for value in values if value not in MISSING_VALUE_MARKERS]
    if are_cells:  # a signed run of digits may be a telephone number, which normalizing would hide
        normalized = [
            v if str(v).startswith("+") and " " in v else normalize_number(v) for v in present
        ]
        if not any(_DIGIT_GROUPS.fullmatch(str(value)) for value in normalized):
            present = normalized
    texts = [value for value in present if type(value) is str]
    if not present:
        return "open"
    boolean_count = sum(str(value).lower() in {"true", "false"} for value in present)
    if 2 * boolean_count >= len(present):
        return "boolean"
    if 2 * sum(bool(DATE_PATTERN.fullmatch(text)) for text in texts) >= len(present):
        return "date"
    numbers = [number for number in map(parse_number, present) if number is not None]
    unquoted_count = sum(type(value) in (int, float) for value in present)
    if 2 * unquoted_count < len(present):
        if not unquoted_count and (not numbers or any(map(_CODE_LIKE.fullmatch, texts))):
            return "keyword"
        if not are_cells or 2 * len(numbers) < len(present) or _has_significant_spelling(texts):
            return "open"
    # A double can also sort and sum later fractions, so use a long only if a double loses digits.
    are_integers = all(type(number) is int and abs(number) < LONG_LIMIT for number in numbers)
    return (
        "integer" if are_integers and max(map(abs, numbers)) >= DOUBLE_INTEGER_LIMIT else "number"
    )


def looks_like_prose(documents: Sequence[Sequence[str]]) -> bool:
    """Return whether a column averages several words per document and has varied values."""
    texts = [text for document in documents for text in document]
    word_count = sum(len(_HAN_OR_WORD.findall(text[:200])) for text in texts)
    is_varied = len(set(texts)) > max(_MIN_DISTINCT_FRACTION * len(texts), min(1, len(texts) - 1))
    return is_varied and word_count >= _MIN_PROSE_WORDS * len(documents)
