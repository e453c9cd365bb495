"""Parses numbers with a decimal comma or digit grouping, such as `25,5` and `1 200`."""

import functools
import re
import unicodedata
from decimal import Decimal
from typing import Any

from lmir_es.collection.values import NUMERAL_PATTERN

# Together these have the symbols and group sizes of all official languages in CLDR, which a
# test checks. Loading all locales would take a second and 150 MB.
_LOCALES = ("en", "en_IN", "de", "de_CH", "fr", "sv")
_CANDIDATE = re.compile(r"\W{0,2}\d+(\W\d+)*([eE][-+]?\d{1,3})?")
_MAX_LENGTH = 64
_GROUP_SYMBOLS = ",'\u2019 \u00a0\u2009\u202f"
_INTEGER = f"[0-9]+([.{_GROUP_SYMBOLS}][0-9]{{2,3}})*"
_UNSIGNED = f"{_INTEGER}([,.][0-9]+)?"
# In Lucene's regexp syntax, the numbers that the engine cannot parse, to find those that were
# indexed unchanged. That includes `(2019)` and `5-`, which may or may not be negative.
LUCENE_PATTERN = (
    f"[-+]?{_INTEGER}(,[0-9]+|[{_GROUP_SYMBOLS}][0-9]{{3}}([.][0-9]+)?|([.][0-9]{{3}}){{2}})"
    f"([eE][-+]?[0-9]+)?|[(]{_UNSIGNED}[)]|{_UNSIGNED}-|\u2212{_UNSIGNED}"
)


def _normalize_symbols(text: str) -> str:
    """NFKC unifies the spaces. Editors replace the apostrophe, and CLDR adds direction marks."""
    normalized = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
    return normalized.lstrip("\u200e\u061c")


@functools.cache
def _compile_patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Return locale decimal separator with a pattern of the digit groupings that it allows."""
    from babel import Locale, numbers

    locales = [Locale.parse(name) for name in _LOCALES]
    minus = "|".join({re.escape(numbers.get_minus_sign_symbol(locale)) for locale in locales})
    groupings = {
        (
            _normalize_symbols(numbers.get_group_symbol(locale)),
            locale.decimal_formats[None].grouping,
        )
        for locale in locales
    }
    patterns = []
    for decimal in sorted({numbers.get_decimal_symbol(locale) for locale in locales}):
        grouped = "|".join(
            rf"[1-9]\d{{0,{size - 1}}}(?:[{group}]\d{{{size}}})*[{group}]\d{{{last_size}}}"
            for group, (last_size, size) in groupings
            if group != decimal
        )
        pattern = rf"(?:({minus})|\+)?(0|[1-9]\d*|{grouped})(?:[{decimal}](\d+))?([eE][-+]?\d+)?"
        patterns.append((decimal, re.compile(pattern, re.ASCII)))
    return patterns


def parse_localized_number(value: Any) -> dict[str, str]:
    """Return `value` in JSON notation, for locale decimal separator under which it is a number.

    `"25,5"` gives `{",": "25.5"}`, and `"1.200"` gives `{",": "1200", ".": "1.200"}`.
    """
    if not isinstance(value, str) or len(value) > _MAX_LENGTH or not _CANDIDATE.fullmatch(value):
        return {}
    # The common case needs no locale data.
    if NUMERAL_PATTERN.fullmatch(value) and value[-4:-3] != ".":
        return {".": value} if "." in value else {".": value, ",": value}
    parsed, text = {}, _normalize_symbols(value)
    for decimal, pattern in _compile_patterns():
        if match := pattern.fullmatch(text):
            minus, integer, fraction, exponent = match.groups("")
            digits = "".join(filter(str.isdigit, integer))
            parsed[decimal] = "-" * bool(minus) + digits + f".{fraction}".rstrip(".") + exponent
    return parsed


def is_ambiguous(parsed: dict[str, str]) -> bool:
    """Return whether the results `parsed` of `parse_localized_number` are different numbers."""
    return len(parsed) > 1 and len(set(map(Decimal, parsed.values()))) > 1


def normalize_number(value: Any) -> Any:
    """Return a localized `value` in JSON notation, preferring the point, or else `value`."""
    parsed = parse_localized_number(value)
    return parsed.get(".") or parsed.get(",") or value
