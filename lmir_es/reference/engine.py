"""Lucene's similarities, which differ from the textbook formulas."""

from math import fsum, log

from lmir_es.reference.collection import Collection, Query
from lmir_es.reference.textbook import idf


def stored_length(length: int) -> int:
    """Return `length` as a one-byte norm stores it: above 24, only four leading bits are kept."""
    if length <= 24:
        return length
    bits = f"{length - 24:b}"
    return 24 + int(bits[:4].ljust(len(bits), "0"), 2)


def _smooth_probability(c: Collection, t: str) -> float:
    return (c.cf[t] + 1) / (c.tokens + 1)


def engine_bm25(
    c: Collection,
    q: Query,
    d: str,
    k1: float = 1.2,
    b: float = 0.75,
    *,
    k1_factor: bool,
    length: int | None = None,
) -> float:
    """Return Lucene's BM25. `k1_factor` is true for Elasticsearch and for OpenSearch before 3."""
    norm = 1 - b + b * stored_length(length or c.length[d]) / c.average_length
    factor = k1 + 1 if k1_factor else 1
    return fsum(
        qtf * factor * idf(c.n, c.df[t]) * tf / (tf + k1 * norm)
        for t, qtf in q.items()
        if (tf := c.tf[d][t])
    )


def engine_dirichlet(
    c: Collection, q: Query, d: str, mu: float = 2000, *, length: int | None = None
) -> float:
    """Return Lucene's LMDirichlet: only matching terms contribute, and never negatively."""
    dl = stored_length(length or c.length[d])
    return fsum(
        max(0, qtf * (log(1 + tf / (mu * _smooth_probability(c, t))) + log(mu / (dl + mu))))
        for t, qtf in q.items()
        if (tf := c.tf[d][t])
    )


def engine_jm(
    c: Collection, q: Query, d: str, lambda_: float = 0.1, *, length: int | None = None
) -> float:
    """Return Lucene's LMJelinekMercer, in which only matching terms contribute."""
    dl = stored_length(length or c.length[d])
    return fsum(
        qtf * log(1 + ((1 - lambda_) * tf / dl) / (lambda_ * _smooth_probability(c, t)))
        for t, qtf in q.items()
        if (tf := c.tf[d][t])
    )
