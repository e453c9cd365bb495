"""Splits text into the words that the features compare."""

import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from lmir_es.counts import FloatArray

MAX_FULL_TEXT_LENGTH = 2000
EXCERPT_LENGTH = 900
_BLOCKS_PER_EXCERPT = 3
_MAX_SCANNED_LENGTH = 200_000
_MAX_WORD_LENGTH = 40
_HAN = "\u3400-\u9fff"
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
# Accents, soft hyphens and possessives.
_IGNORED = re.compile("[\u0300-\u036f\u00ad]|(?<=\\w)['’]s\\b")
_SEPARATORS = string.punctuation.replace("'", "").encode()
_SEPARATORS_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))
# Within a number, characters that are not separators stand for its sign and decimal point.
_MINUS, _POINT = "\N{MINUS SIGN}", "\N{ARABIC DECIMAL SEPARATOR}"
_NUMBER_MARK = re.compile(r"[-.,](?=\d)")
_GROUP = re.compile(r"\d{3}(?!\d)")
_WORD = re.compile(rf"[{_HAN}]+|[^\W\d_{_HAN}]+|{_MINUS}?\d+(?:{_POINT}\d+)?")
_CASE_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z]+")


def contains_han(text: str) -> bool:
    """Return whether `text` contains a Chinese character."""
    return not text.isascii() and bool(_HAN_CHARACTER.search(text))


def split_tokens(text: str) -> list[bytes]:
    """Split `text` quickly into UTF-8 tokens, whose words `split_words` gives."""
    if contains_han(text):
        import rjieba  # loads a dictionary, which only Chinese needs

        text = " ".join(rjieba.cut(text))
    text = _NUMBER_MARK.sub(_replace_number_mark, text)
    return text.encode().translate(_SEPARATORS_TO_SPACES).split()


def _replace_number_mark(match: re.Match[str]) -> str:
    """Keep `-20`, `.5` and `2,5` apart from `20`, `5` and `25`, and join `1,200`."""
    mark, previous = match[0], match.string[match.start() - 1 : match.start()]
    if previous.isdigit() and mark != "-":
        return "" if mark == "," and _GROUP.match(match.string, match.end()) else _POINT
    if previous.strip() in ("", "(") and mark != ",":
        return _MINUS if mark == "-" else f"0{_POINT}"
    return mark


def split_words(encoded_token: bytes, *, with_case_parts: bool = False) -> list[str]:
    """Return the lower-case words of a token, without accents.

    With `with_case_parts`, `iPhone` gives `iphone`, `i` and `phone`, so either spelling matches.
    """
    token = encoded_token.decode()
    if encoded_token.isalpha() and encoded_token[1:].islower():  # nearly every token
        return [token[:_MAX_WORD_LENGTH].lower()]
    if not token.isascii() or "'" in token:
        token = _IGNORED.sub("", unicodedata.normalize("NFKD", token))
    words = []
    for run in _WORD.findall(token):
        run = run[:_MAX_WORD_LENGTH]
        words.append(run.lower())
        if with_case_parts and not run[1:].islower() and len(parts := _CASE_PART.findall(run)) > 1:
            words += map(str.lower, parts)
    return words


def select_excerpt(text: str, prefixes: Sequence[str], weights: FloatArray) -> str:
    """Return the `EXCERPT_LENGTH` characters of `text` that have the most `prefixes`."""
    lowered = text[:_MAX_SCANNED_LENGTH].lower()
    block_length = EXCERPT_LENGTH // _BLOCKS_PER_EXCERPT
    present = np.zeros((len(lowered) // block_length + _BLOCKS_PER_EXCERPT, len(prefixes)))
    for column, prefix in enumerate(prefixes):
        position = lowered.find(prefix)
        while position >= 0:
            block = position // block_length
            present[block, column] = 1
            position = lowered.find(prefix, (block + 1) * block_length)
    counts = present[:-2] + present[1:-1] + present[2:]
    start = int(((counts / (counts + 1)) @ weights).round(9).argmax()) * block_length
    return text[start : start + EXCERPT_LENGTH]
