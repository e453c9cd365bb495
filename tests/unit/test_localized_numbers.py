"""Parsing numbers with a decimal comma or digit grouping."""

import subprocess
import sys
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.collection.localized_numbers import parse_localized_number

ALL_LANGUAGES_PROGRAM = """
from babel import core, localedata, numbers
from lmir_es.collection.localized_numbers import parse_localized_number
territories = core.get_global("territory_languages").values()
official = {name for t in territories for name in t if t[name]["official_status"] == "official"}
for name in filter(localedata.exists, official):
    text = numbers.format_decimal(-1234567.25, locale=name)
    if "-1234567.25" not in parse_localized_number(text).values():
        print(name, ascii(text))
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("25,5", {",": "25.5"}),
        ("0,125", {",": "0.125"}),
        ("1234,567", {",": "1234.567"}),
        ("1.200", {",": "1200", ".": "1.200"}),
        ("1,200", {",": "1.200", ".": "1200"}),
        ("1\u202f200", {",": "1200", ".": "1200"}),
        ("1.200.000", {",": "1200000"}),
        ("\u22121\u00a0234,50", {",": "-1234.50"}),
        ("1\u2019234.50", {".": "1234.50"}),
        ("12,34,567.5", {".": "1234567.5"}),
        ("1,5E+03", {",": "1.5E+03"}),
        *((text, {}) for text in ("007", "1,2,3", "1.2.3", "01.02.2024", "10-20", "1 2", "12:30")),
    ],
)
def test_parses_each_possible_value(text, expected):
    assert parse_localized_number(text) == expected


@given(
    st.decimals(-(10**12), 10**12, places=3),
    st.sampled_from(["en", "de", "de_AT", "es", "fr", "pl", "hi", "nb", "pt_BR", "ru", "he"]),
)
def test_formatted_numbers_round_trip(number, locale):
    parsed = parse_localized_number(format_decimal(number, locale=locale))
    assert number in map(Decimal, parsed.values())


def test_covers_the_official_languages_of_cldr():
    # A subprocess, because Babel never releases the locales that it has loaded.
    command = [sys.executable, "-c", ALL_LANGUAGES_PROGRAM]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == ""
