"""Relevance feedback: the weighted terms for a second search, by any scorer."""

import struct
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import exp, log

from lmir_es.reference.collection import Collection, Query, ScoredIds
from lmir_es.reference.textbook import rsj


def select_top_terms(values: Mapping[str, float], count: int) -> dict[str, float]:
    """Return the `count` largest positive `values`. Ties in float32 are broken by term."""
    float32 = {t: struct.unpack("f", struct.pack("f", value))[0] for t, value in values.items()}
    order = sorted((t for t in values if float32[t] > 0), key=lambda t: (-float32[t], t))
    return {t: values[t] for t in order[:count]}


def feedback_weights(hits: ScoredIds, temperature: float = 1) -> dict[str, float]:
    """Return P(d|q) for `hits`, whose scores are log likelihoods, as a softmax at `temperature`."""
    likelihood = {d: exp((score - hits[0][1]) / temperature) for d, score in hits}
    return {d: value / sum(likelihood.values()) for d, value in likelihood.items()}


def relevance_model(c: Collection, weights: Mapping[str, float]) -> dict[str, float]:
    """Return P(t|R), the sum of P(d|q) * tf / length, where `weights` are P(d|q)."""
    model: dict[str, float] = defaultdict(float)
    for d, weight in weights.items():
        for t, tf in c.tf[d].items():
            model[t] += weight * tf / c.length[d]
    return dict(model)


def rm3_terms(c: Collection, model: Query, terms: int = 20, max_df: float = 1) -> dict[str, float]:
    """Return the top `terms` of `model` that occur in at most the fraction `max_df` of `c`."""
    return select_top_terms({t: p for t, p in model.items() if c.df[t] <= max_df * c.n}, terms)


def kl_terms(c: Collection, model: Query, terms: int = 30) -> dict[str, float]:
    """Return the `terms` that contribute most to the KL divergence of `model` from `c`."""
    divergence = {t: p * log(p / c.p(t)) for t, p in model.items() if p}
    return select_top_terms({t: value for t, value in divergence.items() if value > 1e-12}, terms)


def mixture_model(
    c: Collection, model: Query, terms: int = 20, background: float = 0.5
) -> dict[str, float]:
    """Return the top `terms` of the topic in `model`, of which `background` is from `c`, by EM."""
    topic = {t: p for t, p in model.items() if p}
    for _ in range(30):
        expected = {
            t: model[t] * (1 - background) * p / ((1 - background) * p + background * c.p(t))
            for t, p in topic.items()
        }
        total = sum(expected.values())
        topic = {t: count / total for t, count in expected.items() if count}
    return select_top_terms(topic, terms)


def interpolate(q: Query, expansion: Query, weight: float = 0.5) -> dict[str, float]:
    """Return the mixture of the normalized `q` and `expansion`, which has the share `weight`."""
    weight = weight if expansion else 0
    length, total_weight = sum(q.values()), sum(expansion.values()) or 1
    mixed = {
        t: (1 - weight) * q.get(t, 0) / length + weight * expansion.get(t, 0) / total_weight
        for t in {**q, **expansion}
    }
    return {t: p for t, p in mixed.items() if p > 0}


def offer_terms(
    c: Collection, q: Query, relevant: Sequence[str], terms: int = 20, weight: float = 0.2
) -> dict[str, float]:
    """Add to `q`, at `weight`, the `terms` with the highest offer weight: r * the RSJ weight."""
    relevant_df = Counter(t for d in relevant for t in c.tf[d])
    offers = {
        t: r * rsj(c.n, c.df[t], len(relevant), r)
        for t, r in relevant_df.items()
        if t not in q and r >= min(2, len(relevant))
    }
    return {**q, **dict.fromkeys(select_top_terms(offers, terms) if weight else (), weight)}
