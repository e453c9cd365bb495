"""Separates the words of `query_string` and `simple_query_string` from their operators."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_MAX_PARSED_LENGTH = 2000  # parsing costs 20 microseconds a word, and long texts are prose
# Valid Lucene syntax that luqum does not parse.
_ALTERNATIVE_OPERATORS = re.compile(r"(?<!\S)(?:&&|\|\||!|')")
_CANONICAL_OPERATORS = {"&&": "AND ", "||": "OR ", "!": "NOT ", "'": ""}
# Inside a range, luqum reads a sign, and the colon of a UTC offset, as operators.
_BOUND_SYMBOLS = re.compile(r"(?<=[<>=\[{])[-+]|(?<=TO )[-+]|(?<=:\d\d[-+]\d\d):")
_SIMPLE_TOKEN = re.compile(r'(-?)(?:"([^"]*)"|([^\s"()|+~]+))(~\d*)?')


class QueryTerm(NamedTuple):
    """A word or phrase of a query string, with the operators that apply to it."""

    text: str
    field: str | None = None
    is_prefix: bool = False
    is_fuzzy: bool = False
    is_excluded: bool = False
    is_bound: bool = False
    """It is a bound of a range. An open bound has no text."""


class ParsedQueryString(NamedTuple):
    """The parts of a query string that contribute to a score."""

    terms: list[QueryTerm]
    """Without the excluded terms and the bounds."""
    boosted_expressions: list[str]
    """The parts that have `^`, each as a query string."""


def parse_query_string(text: str) -> ParsedQueryString:
    """Parse `text` in Lucene's syntax, or in the simple syntax if it is long or malformed."""
    if len(text) > _MAX_PARSED_LENGTH or (root := _parse_tree(text)) is None:
        return parse_simple_query_string(text)
    boosted: list[str] = []
    terms = [term for term in _iter_terms(root, QueryTerm(""), boosted) if _is_scored(term)]
    return ParsedQueryString(terms, boosted)


def list_all_terms(text: str) -> list[QueryTerm] | None:
    """Return the terms and bounds of `text` in Lucene's syntax, or None if it is malformed."""
    root = _parse_tree(_BOUND_SYMBOLS.sub(r"\\\g<0>", text))
    return None if root is None else list(_iter_terms(root, QueryTerm(""), []))


def _parse_tree(text: str) -> Any:
    from luqum.exceptions import ParseError  # luqum takes 70 ms to import
    from luqum.thread import parse

    try:
        return parse(_ALTERNATIVE_OPERATORS.sub(lambda match: _CANONICAL_OPERATORS[match[0]], text))
    except (ParseError, ArithmeticError):  # the engine decides whether the syntax is valid
        return None


def _is_scored(term: QueryTerm) -> bool:
    return not term.is_excluded and not term.is_bound


def _iter_terms(node: Any, inherited: QueryTerm, boosted: list[str]) -> Iterator[QueryTerm]:
    """`inherited` has the field and the flags that the ancestors of `node` set."""
    children = node.children
    match type(node).__name__:
        case "Word" | "Phrase":
            text = node.unescaped_value.strip('"*')
            yield inherited._replace(text=text, is_prefix=node.value.endswith("*"))
        case "Fuzzy":
            yield inherited._replace(text=node.term.unescaped_value, is_fuzzy=True)
            children = []
        case "SearchField":
            inherited = inherited._replace(field=node.name.replace("\\", ""))
        case "Not" | "Prohibit":
            inherited = inherited._replace(is_excluded=True)
        case "Range" | "From" | "To":
            inherited = inherited._replace(is_bound=True)
        case "Boost" if node.force > 1 and _is_scored(inherited):
            boosted.append(f"{inherited.field}:{node.expr}" if inherited.field else str(node.expr))
    for child in children:
        yield from _iter_terms(child, inherited, boosted)


def parse_simple_query_string(text: str) -> ParsedQueryString:
    """Parse `text` in the syntax of `simple_query_string`, which accepts any string."""
    terms = [
        QueryTerm(phrase or word.strip("*"), None, word.endswith("*"), bool(word and distance))
        for negation, phrase, word, distance in _SIMPLE_TOKEN.findall(text)
        if not negation
    ]
    return ParsedQueryString(terms, [])
