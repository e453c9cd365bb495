"""Documents as bags of tokens, and their statistics."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from math import inf

Query = Mapping[str, float]
ScoredIds = list[tuple[str, float]]


class Collection:
    """A set of documents and their term statistics.

    Args:
        documents: By id, each document's tokens, or its term frequencies.
    """

    def __init__(self, documents: Mapping[str, Iterable[str] | Mapping[str, int]]) -> None:
        self.tf = {d: Counter(tokens) for d, tokens in documents.items()}
        self.length = {d: counts.total() for d, counts in self.tf.items()}
        self.df: Counter[str] = Counter()
        self.cf: Counter[str] = Counter()
        for counts in self.tf.values():
            self.df.update(counts.keys())
            self.cf.update(counts)
        self.n = sum(1 for length in self.length.values() if length)
        self.tokens = sum(self.length.values())

    @property
    def average_length(self) -> float:
        """The mean length of the documents that are not empty."""
        return self.tokens / self.n

    def p(self, t: str) -> float:
        """Return P(t|C), the collection probability of the term `t`."""
        return self.cf[t] / self.tokens if self.cf[t] else 0.0

    def query(self, tokens: Iterable[str] | Query) -> dict[str, float]:
        """Return the count or weight of each of `tokens` that occurs in the collection."""
        weights = tokens if isinstance(tokens, Mapping) else Counter(tokens)
        return {t: qtf for t, qtf in weights.items() if self.df[t]}

    def find_matches(self, query: Query) -> list[str]:
        """Return the ids of the documents that contain a term of `query`."""
        return [d for d, counts in self.tf.items() if not counts.keys().isdisjoint(query)]


def ranked(scores: Mapping[str, float]) -> ScoredIds:
    """Sort `scores` by score and then by id, both descending, without those that are -inf."""
    finite = [(d, score) for d, score in scores.items() if score > -inf]
    return sorted(finite, key=lambda hit: (round(hit[1], 12), hit[0]), reverse=True)


def search(c: Collection, query: Query, score: Callable[[str], float]) -> ScoredIds:
    """Rank the documents that contain at least one query term.

    Args:
        c: The collection.
        query: The weight of each term.
        score: A function from a document id to its score.

    Returns:
        Pairs of id and score, best first.
    """
    return ranked({d: score(d) for d in c.find_matches(query)})
