"""Selects the common terms of a Dirichlet query that its bound query can omit.

Feedback and stop words add terms that most documents contain. Bounded separately, each could score
highly in a document that only repeats it, so Lucene visits all their postings. But they share the
document's length, and its penalty applies to every query term, so their joint contribution is
small.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lmir_es.counts import TermCounts
from lmir_es.models.curves import BoundCurve
from lmir_es.patterns import Pattern


class CommonTerms(NamedTuple):
    """Omitted terms, their total weight, and an upper bound on their joint contribution."""

    terms: frozenset[str] = frozenset()
    weight: float = 0.0
    max_contribution: float = 0.0  # net of the length penalty assigned to them


def select_common_terms(
    terms: Sequence[str],
    curve: BoundCurve,
    counts: Mapping[str, TermCounts],
    *,
    limit: float,
    min_doc_freq: float,
    penalty_fraction: float,
) -> CommonTerms:
    """Return the most frequent `terms` whose joint contribution is below `limit`.

    They are assigned their own length penalty, and `penalty_fraction` of the other terms'.
    """
    entries = [
        (counts[term].doc_freq, term, weight, a)
        for term, weight, (a, _) in zip(terms, curve.weights, curve.denominators[0], strict=True)
        if counts[term].doc_freq >= min_doc_freq and not isinstance(term, Pattern)
    ]
    selected, query_weight = CommonTerms(), sum(curve.weights)
    prior = log_sum = 0.0
    for _, term, weight, a in sorted(entries, reverse=True)[: len(terms) - 1]:
        total, next_log_sum = selected.weight + weight, log_sum + weight * math.log(weight / a)
        penalty_weight = total + penalty_fraction * (query_weight - total)
        # Their gain is highest where each term's tf + a is proportional to its weight.
        contribution = next_log_sum + total * math.log((prior + a) / total)
        contribution += _maximize_net_gain(total, prior + a, penalty_weight, curve.mu)
        if contribution < limit:
            selected = CommonTerms(selected.terms | {term}, total, max(contribution, 0))
            prior, log_sum = prior + a, next_log_sum
    return selected


def _maximize_net_gain(weight: float, prior: float, penalty_weight: float, mu: float) -> float:
    """Maximize weight * ln(1 + length/prior) - penalty_weight * ln(1 + length/mu) over length."""
    if penalty_weight <= weight:
        return weight * max(0, math.log(mu / prior))
    length = max(0, (weight * mu - penalty_weight * prior) / (penalty_weight - weight))
    return weight * math.log1p(length / prior) - penalty_weight * math.log1p(length / mu)
