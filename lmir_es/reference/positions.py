"""Documents with term positions, and patterns: terms that stand for phrases or synonyms."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from lmir_es.reference.collection import Collection, Query

Positions = Mapping[str, Sequence[int]]
"""The positions of each term of one document."""
Alternatives = Sequence[Sequence[str]]


class Field(Collection):
    """A collection with positions. `positions(d)` is empty if those of `d` are unknown."""

    def __init__(
        self,
        documents: Mapping[str, Iterable[str] | Mapping[str, int]],
        positions: Callable[[str], Positions] | None = None,
        *,
        has_positions: bool = True,
    ) -> None:
        super().__init__(documents)
        self.positions = positions or (lambda d: _list_positions(documents[d]))
        self.has_positions = has_positions
        self.patterns: dict[str, Counter[str]] = {}

    def with_patterns(self, patterns: Mapping[str, Alternatives]) -> "Field":
        """Return a copy in which each of `patterns` occurs wherever an alternative of it does."""
        counts = {}
        for name, alternatives in patterns.items():
            candidates = self.find_matches({words[0]: 1 for words in alternatives})
            counts[name] = {d: self._count_occurrences(d, alternatives) for d in candidates}
        return self.with_pattern_counts(counts)

    def with_pattern_counts(self, counts: Mapping[str, Mapping[str, int]]) -> "Field":
        """Return a copy with more patterns. `counts` has the frequencies of each by document."""
        if not counts:
            return self
        field = copy.copy(self)
        field.tf, field.df, field.cf = dict(self.tf), self.df.copy(), self.cf.copy()
        for name, frequencies in counts.items():
            tf_by_id = +Counter(frequencies)
            field.patterns = {**field.patterns, name: tf_by_id}
            field.df[name], field.cf[name] = len(tf_by_id), tf_by_id.total()
        for d in {d for tf_by_id in field.patterns.values() for d in tf_by_id}:
            field.tf[d] = tf = _PatternCounter(self.tf[d])
            tf.patterns = {name: tf_by_id[d] for name, tf_by_id in field.patterns.items()}
        return field

    def find_matches(self, query: Query) -> list[str]:
        by_pattern = (d for t in query for d in self.patterns.get(t, ()))
        return list(dict.fromkeys([*super().find_matches(query), *by_pattern]))

    def _count_occurrences(self, d: str, alternatives: Alternatives) -> int:
        positions = self.positions(d)
        if not positions:
            return sum(self.tf[d][words[0]] for words in alternatives)
        return len(
            {
                start
                for words in alternatives
                for start in positions.get(words[0], ())
                if all(start + i in positions.get(word, ()) for i, word in enumerate(words))
            }
        )


class _PatternCounter(Counter[str]):
    """Term frequencies in which a pattern can be looked up, but is not among the keys."""

    patterns: Mapping[str, int]

    def __missing__(self, t: str) -> int:
        return self.patterns.get(t, 0)


def _list_positions(tokens: Iterable[str]) -> Positions:
    positions: dict[str, list[int]] = {}
    for position, t in enumerate(() if isinstance(tokens, Mapping) else tokens):
        positions.setdefault(t, []).append(position)
    return positions
