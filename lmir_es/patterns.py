"""Query terms that stand for several words: synonyms, a phrase, or two words near each other."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Self

from lmir_es.counts import Postings

IntervalsRule = dict[str, Any]


class Pattern(str):
    """A multi-word query term, with term and document frequencies like those of any other.

    Its string value is in Indri's notation. It is not indexed: the engine matches it with `rule`,
    and Python counts it from positions.
    """

    rule: IntervalsRule
    """The rule of an `intervals` query in which every occurrence weighs exactly 1."""
    alternatives: tuple[tuple[str, ...], ...]
    """An occurrence contains all words of one alternative, and consumes one of its first word."""

    @classmethod
    def _create(cls, text: str, rule: IntervalsRule, alternatives: Iterable[Sequence[str]]) -> Self:
        pattern = cls(text)
        pattern.rule, pattern.alternatives = rule, tuple(map(tuple, alternatives))
        return pattern

    @property
    def words(self) -> list[str]:
        """The alternatives if all are single words, and otherwise an empty list."""
        are_single = all(len(words) == 1 for words in self.alternatives)
        return [words[0] for words in self.alternatives] if are_single else []

    def count_occurrences(self, postings: Postings) -> int:
        """Count the positions in `postings` at which an alternative occurs as a phrase."""
        positions: set[int] = set()
        for words in self.alternatives:
            first_positions = postings.get(words[0], ())
            starts = set(first_positions)
            for offset, word in enumerate(words[1:], 1):
                starts &= {position - offset for position in postings.get(word, ())}
            covered = {start + offset for start in starts for offset in range(len(words))}
            positions |= covered.intersection(first_positions)
        return len(positions)


class UnorderedWindow(Pattern):
    """Two words in either order, less than `width` positions apart.

    An occurrence of the first word counts if it is the nearest one before or after an occurrence of
    the second.
    """

    width: int

    def count_occurrences(self, postings: Postings) -> int:
        [(first, second)] = self.alternatives
        first_positions, second_positions = postings.get(first, ()), postings.get(second, ())
        matches: set[int] = set()
        if first == second:
            pairs = [(a, b) for a, b in pairwise(first_positions) if b - a < self.width]
            return len({position for pair in pairs for position in pair})
        for position in second_positions:
            after = bisect_left(first_positions, position)
            nearest = first_positions[after : after + 1]
            if position not in nearest:
                nearest = first_positions[max(after - 1, 0) : after + 1]
            matches |= {near for near in nearest if abs(near - position) < self.width}
        return len(matches)


def _build_word_rule(word: str) -> IntervalsRule:
    return {"match": {"query": word, "analyzer": "keyword"}}


def _build_first_word_rule(words: Sequence[str], *, ordered: bool, gaps: int) -> IntervalsRule:
    # The engine weighs an interval by its width, so only the first word is reported.
    if len(words) == 1:
        return _build_word_rule(words[0])
    interval = {
        "all_of": {
            "intervals": list(map(_build_word_rule, words)),
            "ordered": ordered,
            "max_gaps": gaps,
        }
    }
    return {"match": _build_word_rule(words[0])["match"] | {"filter": {"contained_by": interval}}}


def _format_phrase(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"#1({' '.join(words)})"


def create_phrase(words: Sequence[str]) -> Pattern:
    """Return the pattern that matches `words` adjacent and in order."""
    return Pattern._create(
        _format_phrase(words), _build_first_word_rule(words, ordered=True, gaps=0), [words]
    )


def create_synonym_pattern(alternatives: Iterable[Sequence[str]]) -> Pattern:
    """Return the pattern that matches any of `alternatives`, each a word or a phrase."""
    distinct = sorted(set(map(tuple, alternatives)))
    rules = [create_phrase(words).rule for words in distinct]
    text = f"#syn({' '.join(map(_format_phrase, distinct))})"
    return Pattern._create(text, {"any_of": {"intervals": rules}}, distinct)


def create_unordered_window(first: str, second: str, width: int) -> UnorderedWindow:
    """Return the pattern that matches `first` and `second` within a span of `width` positions."""
    words = (first, second)
    rule = _build_first_word_rule(words, ordered=False, gaps=width - 2)
    pattern = UnorderedWindow._create(f"#uw{width}({first} {second})", rule, [words])
    pattern.width = width
    return pattern
