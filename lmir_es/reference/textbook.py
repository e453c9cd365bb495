"""The textbook scores of the document `d` for the query `q`."""

from collections.abc import Iterable, Sequence
from math import fsum, inf, log

from lmir_es.reference.collection import Collection, Query

Fields = Sequence[tuple[Collection, float]]
"""The same documents' fields, each with its weight."""


def mle(c: Collection, q: Query, d: str) -> float:
    """Return the unsmoothed log likelihood, which is -inf if `d` lacks a query term."""
    if any(c.tf[d][t] == 0 for t in q):
        return -inf
    return fsum(qtf * log(c.tf[d][t] / c.length[d]) for t, qtf in q.items())


def dirichlet(c: Collection, q: Query, d: str, mu: float = 1500) -> float:
    """Return the log likelihood with Dirichlet smoothing by the prior `mu`."""
    return fsum(qtf * log((c.tf[d][t] + mu * c.p(t)) / (c.length[d] + mu)) for t, qtf in q.items())


def jm(c: Collection, q: Query, d: str, lambda_: float = 0.3) -> float:
    """Return the log likelihood with Jelinek-Mercer smoothing; `lambda_` weights the collection."""
    length = c.length[d] or 1
    return fsum(
        qtf * log((1 - lambda_) * c.tf[d][t] / length + lambda_ * c.p(t)) for t, qtf in q.items()
    )


def _smooth_probability(c: Collection, t: str, d: str, mu: float, lambda_: float) -> float:
    document = (c.tf[d][t] + mu * c.p(t)) / (c.length[d] + mu or 1)
    return (1 - lambda_) * document + lambda_ * c.p(t)


def two_stage(c: Collection, q: Query, d: str, mu: float, lambda_: float = 0.5) -> float:
    """Return the log likelihood with Dirichlet and then Jelinek-Mercer smoothing."""
    return fsum(qtf * log(_smooth_probability(c, t, d, mu, lambda_)) for t, qtf in q.items())


def field_mixture(fields: Fields, q: Query, d: str, mu: float = 0, lambda_: float = 0) -> float:
    """Return the log likelihood under the weighted mixture of the smoothed models of `fields`."""
    total = sum(weight for _, weight in fields)

    def compute_probability(c: Collection, t: str) -> float:
        if c.length[d] or len(fields) == 1:
            return _smooth_probability(c, t, d, mu, lambda_)
        return 1e-9 * c.p(t)  # the document lacks this field

    mixture = {t: sum(w / total * compute_probability(c, t) for c, w in fields) for t in q}
    return fsum(qtf * log(mixture[t]) for t, qtf in q.items())


def query_model(fields: Fields, q: Query, smoothing: float = 0) -> dict[str, float]:
    """Return P(t|q), mixed by `smoothing` with the collection model of `fields` over `q`."""
    p = {t: sum(weight * c.p(t) for c, weight in fields) for t in q}
    length, mass = sum(q.values()), sum(p.values())
    return {t: (1 - smoothing) * q[t] / length + smoothing * p[t] / mass for t in q}


def kl(
    c: Collection | Fields,
    q: Query,
    d: str,
    mu: float = 1500,
    lambda_: float = 0,
    smoothing: float = 0,
) -> float:
    """Return minus the KL divergence of the query model, with `smoothing`, from that of `d`."""
    fields = [(c, 1.0)] if isinstance(c, Collection) else c
    model = query_model(fields, q, smoothing)
    entropy = -fsum(p * log(p) for p in model.values())
    return field_mixture(fields, model, d, mu, lambda_) + entropy


def leave_one_out(c: Collection, mu: float, sample: Iterable[str] | None = None) -> float:
    """Return the leave-one-out log likelihood of the documents `sample` under `mu`."""
    return fsum(
        tf * log((tf - 1 + mu * c.p(t)) / (c.length[d] - 1 + mu))
        for d in (c.tf if sample is None else sample)
        for t, tf in c.tf[d].items()
    )


def idf(n: int, df: int) -> float:
    """Return Lucene's BM25 idf, which is always positive."""
    return log(1 + (n - df + 0.5) / (df + 0.5))


def rsj(n: int, df: int, relevant: int, r: int, s: float = 0.5) -> float:
    """Return the Robertson-Sparck Jones weight ln(P(1-U) / ((1-P)U)).

    P = (r+s)/(R+2s) and U = (df-r+s)/(N-R+2s), where `r` of the R `relevant` documents contain
    the term.
    """
    odds_if_relevant = (r + s) / (relevant - r + s)
    odds_if_not = (df - r + s) / (n - relevant - (df - r) + s)
    return log(odds_if_relevant / odds_if_not)


def _compute_term_rsj(c: Collection, t: str, relevant: Sequence[str], s: float = 0.5) -> float:
    return rsj(c.n, c.df[t], len(relevant), sum(1 for d in relevant if c.tf[d][t]), s)


def bim(
    c: Collection, q: Query, d: str, smoothing: float = 0.5, relevant: Sequence[str] = ()
) -> float:
    """Return the sum of the matching terms' RSJ weights, with `smoothing` added to each count."""
    return fsum(_compute_term_rsj(c, t, relevant, smoothing) for t in q if c.tf[d][t])


def bm25(
    c: Collection,
    q: Query,
    d: str,
    k1: float = 1.2,
    b: float = 0.75,
    relevant: Sequence[str] | None = None,
) -> float:
    """Return BM25. If `relevant` is given, even empty, the RSJ weight replaces idf."""
    contributions = []
    for t, qtf in q.items():
        if tf := c.tf[d][t]:
            weight = idf(c.n, c.df[t]) if relevant is None else _compute_term_rsj(c, t, relevant)
            norm = 1 - b + b * c.length[d] / c.average_length
            contributions.append(qtf * weight * tf * (k1 + 1) / (tf + k1 * norm))
    return fsum(contributions)


def bm25f(
    fields: Fields,
    q: Query,
    d: str,
    k1: float = 1.2,
    b: float = 0.75,
    relevant: Sequence[str] | None = None,
) -> float:
    """Return BM25F, which sums the normalized tf of the weighted `fields` before saturating it."""
    n = max(c.n for c, _ in fields)
    largest = max((c for c, _ in fields), key=lambda c: c.tokens)
    contributions = []
    for t, qtf in q.items():
        tf = sum(
            w * c.tf[d][t] / (1 - b + b * c.length[d] / c.average_length)
            for c, w in fields
            if c.tf[d][t]
        )
        if tf:
            df = max(c.df[t] for c, _ in fields)
            if relevant is None:
                weight = idf(n, df)
            else:
                weight = rsj(n, df, len(relevant), sum(1 for e in relevant if largest.tf[e][t]))
            contributions.append(qtf * weight * tf * (k1 + 1) / (tf + k1))
    return fsum(contributions)
