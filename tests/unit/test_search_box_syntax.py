"""Parsing of search box syntax: quoted phrases and the `+` and `-` operators."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.pipeline.page.syntax import parse_search_box


@pytest.mark.parametrize(
    ("query", "text", "required", "excluded"),
    [
        ('oak "side table" -pine', "oak side table", ["side table"], ["pine"]),
        ('+oak -"side table"', "oak", ["oak"], ["side table"]),
        ('wi-fi C++ 5" nail - x', 'wi-fi C++ 5" nail - x', [], []),
        ('"oak table', '"oak table', [], []),
        ("北京“故宫”门票 -黄牛", "北京 故宫 门票", ["故宫"], ["黄牛"]),
        ("--force", "--force", [], []),
    ],
)
def test_query_is_parsed_into_text_required_and_excluded(query, text, required, excluded):
    assert parse_search_box(query)[:3] == (text, tuple(required), tuple(excluded))


@given(st.text('ab"“”+- 京'))
def test_parsing_preserves_every_letter(query):
    parsed = parse_search_box(query)
    parsed_text = parsed.text + "".join(parsed.excluded)
    assert sorted(filter(str.isalpha, parsed_text)) == sorted(filter(str.isalpha, query))
