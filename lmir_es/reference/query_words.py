"""Splits a query into words as `auto` does, and marks the function words that it drops."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

AMBIGUOUS_WORDS = {
    *("a", "i", "it", "me", "my", "we", "us", "you", "he", "him", "she", "her", "them", "who"),
    *("what", "why", "how", "when", "where", "am", "be", "being", "do", "can", "may", "might"),
    *("must", "will", "no", "not", "all", "any", "more", "most", "over", "under", "up", "down"),
    *("out", "off", "on", "so"),
}
FUNCTION_WORDS = AMBIGUOUS_WORDS | {
    *("an", "the", "this", "that", "these", "those", "some", "each", "both", "either", "other"),
    *("such", "same", "own", "many", "much", "and", "or", "but", "if", "then", "than", "as"),
    *("while", "whether", "of", "in", "into", "to", "at", "by", "for", "from", "with", "about"),
    *("between", "through", "during", "is", "are", "was", "were", "been", "does", "did", "done"),
    *("doing", "has", "have", "had", "having", "could", "should", "would", "shall", "which"),
    *("whom", "whose", "our", "your", "his", "its", "they", "their", "there", "here", "anyone"),
    *("anything", "someone", "also", "just", "only", "very", "too", "again", "please", "etc"),
}

Tokens = Sequence[tuple[int, int, int, str]]
"""Position, start, end and term. Offsets count UTF-16 code units."""


class Text(NamedTuple):
    """A query text with its tokens by field. Without `tokens`, it is one already analyzed term."""

    text: str
    weight: float = 1
    tokens: Mapping[str, Tokens] | None = None
    corrections: Mapping[str, str] = {}

    def of(self, field: str) -> Tokens:
        """Return the tokens of the text in `field`."""
        return [(0, 0, len(self.text), self.text)] if self.tokens is None else self.tokens[field]


@dataclass
class Word:
    """A span of the query, with its terms in all fields. A compound contains the next word."""

    text: str
    start: int
    end: int
    position: int
    terms: list[str]
    is_compound: bool = False
    is_function_word: bool = False
    is_searched: bool = True


def count_terms(texts: Sequence[Text], field: str) -> dict[str, float]:
    """Return the weighted frequency of each term of `texts` in `field`."""
    frequencies: dict[str, float] = defaultdict(float)
    for text in texts:
        for *_, t in text.of(field):
            frequencies[t] += text.weight
    return dict(frequencies)


def split_query_words(text: Text, fields: Sequence[str]) -> list[Word]:
    """Return the words of `text` in order, with the terms that they have in `fields`."""
    if text.tokens is None:
        return [Word(text.text, 0, len(text.text), 0, [text.text])]
    # One character for each code unit.
    units = "".join(ch * (1 + (ch > "\uffff")) for ch in text.text)
    words_by_span: dict[tuple[int, int, int], Word] = {}
    for field in fields:
        for position, start, end, t in text.tokens[field]:
            first = min(p for p, s, e, _ in text.tokens[field] if (s, e) == (start, end))
            original = re.sub("([^\0-\uffff])\\1", r"\1", units[start:end])
            corrected = text.corrections.get(original, original)
            new_word = Word(corrected, start, end, position, [])
            word = words_by_span.setdefault((start, -end, position - first), new_word)
            word.terms += [] if t in word.terms else [t]
    words = [word for _, word in sorted(words_by_span.items())]

    wh_words = list(re.finditer("[什甚][么麼]|哪(?!吒)|[谁誰]", units))
    for word, following in zip(words, [*words[1:], None], strict=False):
        if following and (following.start, following.end) != (word.start, word.end):
            word.is_compound = following.end <= word.end
        is_interrogative = any(m.start() < word.end and word.start < m.end() for m in wh_words)
        word.is_function_word = is_interrogative or word.text.lower() in FUNCTION_WORDS

    parts = [word for word in words if not word.is_compound]
    content_words = [word for word in parts if not word.is_function_word]
    is_question = len(parts) > 1 and parts[0].is_function_word and parts[1].is_function_word
    has_lowercase = any(word.text.islower() for word in parts)
    for word in words:
        if word.is_function_word and content_words:
            before = units[: word.start].rstrip()
            starts_sentence = word is parts[0] or before.endswith((".", "?", "!", ":"))
            is_name = word.text.istitle() and not starts_sentence
            is_capitalized = word.text != "I" and (word.text[1:].isupper() or is_name)
            is_keyword = len(content_words) <= 4 and (word is parts[-1] or not is_question)
            neighbors = units[word.start - 1 : word.start] + units[word.end : word.end + 1]
            is_joined = "&" in neighbors or "-" in neighbors
            may_be_noun = word.text.lower() in AMBIGUOUS_WORDS or is_joined
            word.is_searched = (has_lowercase and is_capitalized) or (is_keyword and may_be_noun)
        if len(content_words) > 40 and re.fullmatch("[A-Za-z]|[0-9][0-9]?", word.text):
            word.is_searched = False
    return words
