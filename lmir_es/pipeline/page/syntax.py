"""The syntax of a search box: "a phrase", +required and -excluded. Every input is valid."""

import re
from typing import NamedTuple

_QUOTES = '"“”„«»'
# A sign counts only at the start of a word, so that wi-fi, C++ and 5" stay text.
_PART = re.compile(
    rf"(?<![!-~])(?P<sign>[+-](?=[\w{_QUOTES}]))?"
    rf"(?:[{_QUOTES}](?P<phrase>[^{_QUOTES}]*)[{_QUOTES}]|(?P<word>[^\s“]+))|\S"
)


class SearchBoxInput(NamedTuple):
    """The parsed input. `text` has the non-excluded words, in order and without operators."""

    text: str
    required: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    allows_prefix: bool = True
    """The last word of `text` may be a prefix."""


def parse_search_box(query: str) -> SearchBoxInput:
    """Split `query` into its text, required phrases and excluded phrases."""
    words, required, excluded, allows_prefix = [], [], [], False
    for part in _PART.finditer(query):
        text = part["phrase"] if part["phrase"] is not None else part["word"] or part[0]
        has_operator = part["sign"] or part["phrase"] is not None
        allows_prefix = not has_operator
        if part["sign"] == "-":
            excluded.append(text)
            continue
        words.append(text)
        if has_operator:
            required.append(text)
    return SearchBoxInput(" ".join(words), tuple(required), tuple(excluded), allows_prefix)
