"""The sequential dependence model (Metzler and Croft, 2005), over term positions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from lmir_es.reference.collection import Collection, Query
from lmir_es.reference.positions import Field, Positions
from lmir_es.reference.textbook import dirichlet


def _count_ordered(document: Positions, a: str, b: str) -> int:
    """Count the occurrences of `a` that `b` directly follows."""
    return sum(1 for i in set(document.get(a, ())) if i + 1 in document.get(b, ()))


def _count_unordered(document: Positions, a: str, b: str, window: int) -> int:
    """Count the occurrences of `a` that have `b` within `window`, with no other `a` between."""
    a_positions, b_positions = set(document.get(a, ())), document.get(b, ())
    return sum(
        any(
            abs(i - j) < window
            and not any(x != i and min(i, j) <= x <= max(i, j) for x in a_positions)
            for j in b_positions
        )
        for i in a_positions
    )


def add_pair_features(
    fields: Sequence[Field],
    q: Query,
    pairs: Iterable[tuple[str, str, float]],
    ordered: float,
    unordered: float,
    window: int,
) -> tuple[list[Field], dict[str, float]]:
    """Return copies of `fields` and `q` with two more terms for each of the weighted `pairs`."""
    features = defaultdict(float, {t: (1 - ordered - unordered) * w for t, w in q.items()})
    counts: list[dict[str, dict[str, int]]] = [{} for _ in fields]
    for a, b, weight in pairs:
        if a == b:
            continue
        phrase, cooccurrence = f"#1({a} {b})", f"#uw({a} {b})"
        features[phrase] += weight * ordered
        features[cooccurrence] += weight * unordered
        for c, tf in zip(fields, counts, strict=True):
            documents = {d: c.positions(d) for d in c.find_matches({a: 1})}
            tf[phrase] = {d: _count_ordered(p, a, b) for d, p in documents.items()}
            tf[cooccurrence] = {d: _count_unordered(p, a, b, window) for d, p in documents.items()}
    extended_fields = [c.with_pattern_counts(tf) for c, tf in zip(fields, counts, strict=True)]
    return extended_fields, {t: weight for t, weight in features.items() if weight}


def sdm(
    c: Collection,
    documents: Mapping[str, Positions],
    words: Sequence[str],
    mu: float = 1500,
    ordered: float = 0.1,
    unordered: float = 0.05,
    window: int = 8,
) -> Callable[[str], float]:
    """Return the function that scores one of `documents` for the unweighted query `words`.

    `ordered` weights adjacent pairs, and `unordered` the pairs within `window` positions.
    """
    pairs = [(a, b, 1) for a, b in pairwise(words)]
    fields = [Field(c.tf, lambda d: documents.get(d, {}))]
    [field], features = add_pair_features(fields, c.query(words), pairs, ordered, unordered, window)
    q = field.query(features)
    return lambda d: dirichlet(field, q, d, mu)
