"""Smoothed query likelihood and KL divergence (Zhai and Lafferty), without Lucene's shortcuts.

The four models are one formula, two-stage smoothing, with different parameters left free.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmir_es.counts import (
    FieldStatistics,
    FloatArray,
    FrequencyMatrix,
    RelevanceCounts,
    TermVector,
    TermWeights,
)
from lmir_es.dsl.builders import all_of, any_of, or_zero
from lmir_es.errors import InputError
from lmir_es.models.base import ScoringModel
from lmir_es.models.curves import BoundCurve
from lmir_es.models.likelihood import LikelihoodScorer, get_likelihood_arguments
from lmir_es.models.parameters import Parameter, declare_parameter
from lmir_es.models.scripting import (
    PROPAGATE_UNSCORED,
    UNSCORED,
    ScriptField,
    ScriptQuery,
    build_script_score,
    build_sum_queries,
    build_terms_filter,
    group_terms,
    restrict_parts,
    scale_weights,
)

_MU_GRID = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1000, 1500, 2000, 3000, 5000, 10000)
_LAMBDA_GRID = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MU_PARAMETER = Parameter(1e-12, 1e12, grid=_MU_GRID)
LAMBDA_PARAMETER = Parameter(1e-12, 1, grid=_LAMBDA_GRID)
_MU_SEARCH_RANGE = (1.0, 100_000.0)
_MU_BISECTION_STEPS = 40
# The background weight of a field that a document lacks. With 0, the document would score minus
# infinity whenever a query term is indexed only in that field.
_MISSING_FIELD_WEIGHT = 1e-9


class LanguageModel(ScoringModel):
    """The base class of the smoothed language models."""

    supports_feedback = supports_field_weights = is_likelihood = True

    def get_smoothing_parameters(self) -> tuple[float, float]:
        """Return mu and lambda, with 0 for one that the model lacks."""
        return getattr(self, "mu", 0.0), getattr(self, "lambda_", 0.0)

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> "SmoothedScorer":
        mu, lambda_ = self.get_smoothing_parameters()
        arguments = get_likelihood_arguments(query, statistics, self.get_field_weights())
        return SmoothedScorer(**arguments, mu=mu, lambda_=lambda_)


class Dirichlet(LanguageModel):
    """Query likelihood with a Dirichlet prior of `mu` tokens."""

    name = "dirichlet"
    approximating_similarity = "LMDirichlet"

    mu: float = declare_parameter(1500, MU_PARAMETER)


class JelinekMercer(LanguageModel):
    """Query likelihood with the collection model interpolated at weight `lambda`."""

    name = "jm"
    approximating_similarity = "LMJelinekMercer"

    lambda_: float = declare_parameter(0.3, LAMBDA_PARAMETER)


class TwoStage(LanguageModel):
    """Dirichlet and then Jelinek-Mercer smoothing. `mu` is estimated if it is not given."""

    name = "two-stage"

    mu: float | None = declare_parameter(
        None, Parameter(MU_PARAMETER.low, MU_PARAMETER.high, grid=_MU_GRID[::2])
    )
    lambda_: float = declare_parameter(0.5, Parameter(0, 1, grid=_LAMBDA_GRID[1::2]))

    @property
    def needs_mu(self) -> bool:
        return self.mu is None


class Kl(LanguageModel):
    """Negative KL divergence. `smoothing` mixes the collection model into the query's terms."""

    name = "kl"

    mu: float | None = declare_parameter(None, Parameter(0, MU_PARAMETER.high, grid=_MU_GRID))
    lambda_: float = declare_parameter(0, Parameter(0, 1, omits_default=True))
    smoothing: float = declare_parameter(0, Parameter(0, 1, grid=(0, 0.1), omits_default=True))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mu is None:
            # kl(lambda=0.3) means Jelinek-Mercer smoothing alone.
            object.__setattr__(self, "mu", 0 if self.lambda_ else Dirichlet().mu)
        if max(self.get_smoothing_parameters()) < MU_PARAMETER.low:
            raise InputError(
                f"kl: mu or lambda must be at least {MU_PARAMETER.low:g}, "
                f"got mu={self.mu}, lambda={self.lambda_}"
            )

    def get_engine_similarity(self) -> str | None:
        if self.mu and self.lambda_:
            return None
        return (Dirichlet if self.mu else JelinekMercer).approximating_similarity

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> "SmoothedScorer":
        scorer = super().create_scorer(query, statistics)
        collection = scorer.field_weights @ scorer.probabilities
        model = (1 - self.smoothing) * scorer.weights / scorer.query_length
        model += self.smoothing * collection / collection.sum()
        return replace(scorer, weights=model, offsets=-model * np.log(model))


def estimate_leave_one_out_mu(sample: Sequence[TermVector], statistics: FieldStatistics) -> float:
    """Return the mu that maximizes the leave-one-out likelihood of the documents in `sample`.

    It is rounded to three digits, so that the printed spec reproduces the ranking.
    """
    freqs = np.array([freq for vector in sample for freq in vector.freqs.values()], np.float64)
    terms = [term for vector in sample for term in vector.freqs]
    priors = np.maximum(statistics.get_probabilities(terms), 1 / max(statistics.tokens, 1))
    lengths = np.array([vector.length for vector in sample], dtype=np.float64)

    low, high = _MU_SEARCH_RANGE
    for _ in range(_MU_BISECTION_STEPS):
        mu = (low * high) ** 0.5
        slope = freqs @ (priors / (freqs - 1 + mu * priors)) - lengths @ (1 / (lengths - 1 + mu))
        low, high = (mu, high) if slope > 1e-12 else (low, mu)
    return float(f"{low:.3g}")


@dataclass(frozen=True, kw_only=True, eq=False)
class SmoothedScorer(LikelihoodScorer):
    """Two-stage smoothing, mixed over fields. lambda = 0 is Dirichlet, mu = 0 Jelinek-Mercer.

    (1-lambda) * (tf + mu*p) / (len + mu) + lambda*p equals `foreground * tf + background * p`,
    where foreground = (1-lambda) / (len + mu) and background = lambda + foreground * mu.
    """

    mu: float
    lambda_: float

    def _get_foreground(self, lengths: FloatArray) -> FloatArray:
        # Without a prior an empty field would divide by zero; its frequencies are 0 anyway.
        return (1 - self.lambda_) / (lengths + self.mu if self.mu else np.maximum(lengths, 1))

    def _get_background(self, lengths: FloatArray) -> FloatArray:
        background = self.lambda_ + self._get_foreground(lengths) * self.mu
        if len(lengths) == 1:
            return background
        return np.where(lengths, background, _MISSING_FIELD_WEIGHT)

    def compute_gains(self, matrix: FrequencyMatrix) -> FloatArray:
        foreground = self._get_foreground(matrix.lengths)
        background = self._get_background(matrix.lengths)
        documents, terms = matrix.document_indices, matrix.term_indices
        if len(self.fields) == 1:
            odds = (foreground[0] / background[0]).take(documents) * matrix.freqs[0]
            odds /= self.probabilities[0].take(terms)
        else:
            odds = self.field_weights @ (foreground[:, documents] * matrix.freqs)
            odds /= self.field_weights @ (background[:, documents] * self.probabilities[:, terms])
        return np.asarray(self.weights.take(terms) * np.log1p(odds))

    def compute_absent_scores(self, lengths: FloatArray) -> FloatArray:
        floors = (self._get_background(lengths).T * self.field_weights) @ self.probabilities
        return np.asarray(self.weights * np.log(floors) + self.offsets)

    def compute_baseline(self, matrix: FrequencyMatrix) -> FloatArray:
        if len(self.fields) > 1:
            return np.asarray(self.compute_absent_scores(matrix.lengths).sum(axis=1))
        penalties = self.weights.sum() * np.log(self._get_background(matrix.lengths)[0])
        return np.asarray(penalties + self.get_scale().origin)

    def _get_denominators(self) -> list[tuple[float, float]]:
        """Return each term's (a, c). With one field, its gain is ln(1 + tf / (a + c * length))."""
        # lambda = 1 ignores the document, which a very large denominator reproduces.
        rates = self.probabilities[0] / (1 - self.lambda_ or 1e-100)
        return [(rate * self.mu, rate * self.lambda_) for rate in rates.tolist()]

    def get_bound_curve(self) -> BoundCurve:
        # This is the maximum background over all lengths, so each term can be bounded separately.
        background = 1 if self.mu else self.lambda_
        if len(self.fields) > 1:
            background = max(background, _MISSING_FIELD_WEIGHT)
        floors = (background * (self.field_weights @ self.probabilities)).tolist()
        rates = [
            1 / (weight * (1 - self.lambda_) or 1e-100) for weight in self.field_weights.tolist()
        ]
        weights = self.weights.tolist()
        return BoundCurve(
            True,
            weights,
            [[(floor * rate * self.mu, floor * rate) for floor in floors] for rate in rates],
            self.get_scale().origin + sum(weights) * math.log(background),
            self.mu if len(self.fields) == 1 and not self.lambda_ else 0,
        )

    def build_script(self, script_fields: Sequence[ScriptField]) -> ScriptQuery | None:
        if len(script_fields) == 1:
            return self._build_single_field_script(script_fields[0])
        has_lengths = all(field.has_lengths for field in script_fields)
        return self._build_mixture_script(script_fields) if has_lengths else None

    def _build_single_field_script(self, field: ScriptField) -> ScriptQuery | None:
        weights, unit = scale_weights(self.weights)
        mu, lambda_ = self.mu, self.lambda_
        clauses = [
            field.build_term_query(
                term, "return w * Math.log1p(tf / (a + c * len));", True, w=w, a=a, c=c
            )
            if c
            else field.build_term_query(term, "return w * Math.log1p(tf / a);", False, w=w, a=a)
            for term, w, (a, c) in zip(
                self.terms, weights.tolist(), self._get_denominators(), strict=True
            )
        ]
        total_weight, origin = float(weights.sum()), self.get_scale().origin
        bonus_clauses = 0 if field.has_lengths or not mu else field.clauses_per_word
        parts = build_sum_queries(
            clauses, group_terms(self.terms, field.clauses_per_word + bonus_clauses)
        )
        if not mu:
            return ScriptQuery(parts, unit, origin + total_weight * unit * math.log(lambda_))

        # The length penalty applies to every query term, present or not. To keep scores positive,
        # the offset has the maximum penalty, and shorter documents get the difference as a bonus.
        min_background = (mu + lambda_ * field.max_length) / (field.max_length + mu)
        bonus = "w * Math.max(0, Math.log((mu + share * len) / ((len + mu) * least)));"
        params = {
            "w": total_weight,
            "mu": mu,
            "share": lambda_,
            "least": min_background,
            "n": field.max_length,
        }
        if field.has_lengths:
            if len(parts) > 1:
                parts.insert(0, all_of([build_terms_filter(self.fields, self.terms)]))
            script = field.build_length_script() + f"return len > n ? {UNSCORED} : _score + {bonus}"
            parts[0] = build_script_score(parts[0], script, **params)
        elif len(parts) == 1:
            by_term = [
                field.build_term_query(term, f"return {bonus}", True, **params)
                for term in self.terms
            ]
            parts = [{"bool": {"must": [parts[0], {"dis_max": {"queries": by_term}}]}}]
        else:
            return None
        return ScriptQuery(
            parts, unit, origin + total_weight * unit * math.log(min_background), required_count=1
        )

    def _build_mixture_script(self, script_fields: Sequence[ScriptField]) -> ScriptQuery:
        """A term's minimum depends on every field's length, so each term scores every document."""
        weights, unit = scale_weights(self.weights)
        mu, lambda_, field_weights = self.mu, self.lambda_, self.field_weights.tolist()
        script = PROPAGATE_UNSCORED + "double p = _score * least;"
        for n, field in enumerate(script_fields):
            script += field.build_length_script(f"len{n}_")
            script += f"if (len{n}_ > longest{n}) {{ return {UNSCORED}; }}"
            background = f"share + (1 - share) * mu / (len{n}_ + mu)"
            script += f"p += p{n} * (len{n}_ > 0 ? {background} : {_MISSING_FIELD_WEIGHT});"
        script += "return w * Math.max(0, Math.log(p / least));"
        longest = [field.max_length for field in script_fields]
        priors = self.field_weights[:, None] * self.probabilities
        floors = np.minimum(self._get_background(np.array(longest)), _MISSING_FIELD_WEIGHT) @ priors
        formula = "return w * tf / (len + a);"
        clauses = []
        for index, (term, floor) in enumerate(zip(self.terms, floors.tolist(), strict=True)):
            by_field = [
                field.build_term_query(term, formula, True, w=weight * (1 - lambda_) / floor, a=mu)
                for field, weight in zip(script_fields, field_weights, strict=True)
            ]
            params = {"mu": mu, "share": lambda_}
            for n, prior in enumerate(priors[:, index].tolist()):
                params |= {f"p{n}": prior, f"longest{n}": longest[n]}
            clause = or_zero(any_of(by_field))
            clauses.append(
                build_script_score(clause, script, w=float(weights[index]), least=floor, **params)
            )
        parts = build_sum_queries(clauses, group_terms(self.terms, len(script_fields) + 1))
        offset = float(self.weights @ np.log(floors) + self.offsets.sum())
        match_filter = build_terms_filter(self.fields, self.terms)
        return ScriptQuery(restrict_parts(match_filter, parts), unit, offset, required_count=1)
