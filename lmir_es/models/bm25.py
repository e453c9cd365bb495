"""BM25 and, over several fields, BM25F (Robertson and Zaragoza)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmir_es.counts import (
    FieldStatistics,
    FloatArray,
    FrequencyMatrix,
    RelevanceCounts,
    TermWeights,
)
from lmir_es.dsl.builders import any_of, none_of, or_zero
from lmir_es.json_values import Json
from lmir_es.models.base import ScoringModel
from lmir_es.models.curves import BoundCurve
from lmir_es.models.parameters import Parameter, declare_parameter
from lmir_es.models.scorer import Scorer, ScoreScale
from lmir_es.models.scripting import (
    PROPAGATE_UNSCORED,
    ScriptField,
    ScriptQuery,
    build_script_score,
    build_sum_queries,
    build_terms_filter,
    group_terms,
    restrict_parts,
    scale_weights,
)
from lmir_es.patterns import Pattern

K1_PARAMETER = Parameter(0, 1e6, grid=(0.4, 0.6, 0.9, 1.2, 1.6, 2, 3, 5))
B_PARAMETER = Parameter(0, 1, grid=(0, 0.15, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9, 1))


class Bm25(ScoringModel):
    """BM25 with Lucene's idf, or with RSJ weights if `idf` is "rsj" or there are judgements."""

    name = "bm25"
    supports_judgements = supports_feedback = supports_field_weights = True
    needs_total_freqs = False
    approximating_similarity = "BM25"

    k1: float = declare_parameter(1.2, K1_PARAMETER)
    b: float = declare_parameter(0.75, B_PARAMETER)
    idf: str = declare_parameter("lucene", Parameter(choices=("lucene", "rsj"), omits_default=True))

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> "Bm25Scorer":
        terms = list(query)
        if relevance or self.idf == "rsj":
            idfs = compute_rsj_weights(terms, statistics, relevance)
        else:
            idfs = compute_idf_weights(terms, statistics)
        weights = np.array(list(query.values())) * idfs
        return create_bm25_scorer(
            terms, weights, statistics, self.k1, self.b, self.get_field_weights()
        )


def _get_document_counts(
    terms: Sequence[str], statistics: Sequence[FieldStatistics]
) -> tuple[int, FloatArray]:
    """Return N and each df. Both are maxima over the fields, as in Lucene's combined fields."""
    doc_freqs = [max(field.terms[term].doc_freq for field in statistics) for term in terms]
    return max(field.documents for field in statistics), np.array(doc_freqs, np.float64)


def compute_idf_weights(terms: Sequence[str], statistics: Sequence[FieldStatistics]) -> FloatArray:
    """Return Lucene's idf of each of `terms`."""
    documents, doc_freqs = _get_document_counts(terms, statistics)
    return np.asarray(np.log1p((np.maximum(documents - doc_freqs, 0) + 0.5) / (doc_freqs + 0.5)))


def compute_rsj_weights(
    terms: Sequence[str],
    statistics: Sequence[FieldStatistics],
    relevance: RelevanceCounts | None,
    smoothing: float = 0.5,
) -> FloatArray:
    """Return each term's log odds ratio, from its contingency table of relevance and presence."""
    documents, doc_freqs = _get_document_counts(terms, statistics)
    relevant, relevant_freqs = relevance or RelevanceCounts(0, {})
    overlap = np.array([relevant_freqs.get(term, 0) for term in terms], dtype=np.float64)
    neither = documents - relevant - doc_freqs + overlap
    table = [overlap, neither, relevant - overlap, doc_freqs - overlap]
    # A write between reading the counts and the judged documents could make a cell negative.
    cells = np.maximum(table, 0) + smoothing
    return np.asarray(np.log(cells[0] * cells[1] / (cells[2] * cells[3])))


def create_bm25_scorer(
    terms: Sequence[str],
    weights: FloatArray,
    statistics: Sequence[FieldStatistics],
    k1: float,
    b: float,
    field_weights: Sequence[float] = (1.0,),
) -> "Bm25Scorer":
    """Return a BM25F scorer for `terms`, whose `weights` already include the idf."""
    return Bm25Scorer(
        terms=tuple(terms),
        weights=weights,
        fields=tuple(field.field for field in statistics),
        matches=sum(field.terms[term].doc_freq for field in statistics for term in terms),
        k1=k1,
        b=b,
        field_weights=np.array(field_weights),
        average_lengths=np.array([field.average_length for field in statistics]),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Bm25Scorer(Scorer):
    """BM25F. With one field it is BM25, and with k1 = 0 the binary independence model."""

    k1: float
    b: float
    field_weights: FloatArray
    average_lengths: FloatArray

    def compute_gains(self, matrix: FrequencyMatrix) -> FloatArray:
        norms = 1 - self.b + (self.b / self.average_lengths)[:, None] * matrix.lengths
        # With b = 1 an empty field has norm 0; its frequencies are 0 too.
        rates = self.field_weights[:, None] / np.where(norms > 0, norms, 1)
        freqs = (matrix.freqs * rates.take(matrix.document_indices, axis=1)).sum(axis=0)
        saturation = freqs / (freqs + self.k1)
        return np.asarray((self.weights * (self.k1 + 1)).take(matrix.term_indices) * saturation)

    def get_scale(self) -> ScoreScale:
        ceilings = [weight * (self.k1 + 1) for weight in self.weights.tolist()]
        return ScoreScale(sum(min(ceiling, 0.0) for ceiling in ceilings), sum(map(abs, ceilings)))

    @property
    def is_binary(self) -> bool:
        return self.k1 == 0

    def _get_denominators(self) -> list[tuple[float, float]]:
        """Return each field's (a, c). A term saturates in the sum of tf / (a + c * length)."""
        fields = zip(self.field_weights.tolist(), self.average_lengths.tolist(), strict=True)
        return [
            (self.k1 / field_weight * (1 - self.b), self.k1 / field_weight * self.b / average)
            for field_weight, average in fields
        ]

    def get_bound_curve(self) -> BoundCurve | None:
        weights = self.weights.tolist()
        if self.is_binary or (min_weight := 1e-9 * max(weights)) <= 0:
            return None
        ceilings = [max(weight, min_weight) * (self.k1 + 1) for weight in weights]
        return BoundCurve(
            False, ceilings, [[pair] * len(weights) for pair in self._get_denominators()]
        )

    def build_script(self, script_fields: Sequence[ScriptField]) -> ScriptQuery:
        weights, unit = scale_weights(self.weights * (self.k1 + 1))
        is_binary, (a, c) = self.is_binary, self._get_denominators()[0]
        # Saturation is highest in a document of maximum length that repeats one term.
        max_saturation = 1.0
        if len(script_fields) == 1 and not is_binary:
            longest = script_fields[0].max_length
            max_saturation = longest / (longest + a + c * longest)
        clauses, offset = [], 0.0
        for term, weight in zip(self.terms, weights.tolist(), strict=True):
            if is_binary:
                presence = self._build_presence_query(term)
                condition = presence if weight >= 0 else none_of([presence])
                clause = {"constant_score": {"filter": condition, "boost": abs(weight)}}
                offset += min(weight, 0)
            elif weight < 0 and not script_fields[0].has_lengths:
                clause = {
                    "constant_score": {"filter": self._build_presence_query(term), "boost": 0}
                }
            else:
                if len(script_fields) == 1:
                    formula = "return w * tf / (tf + a + c * len);"
                    clause = script_fields[0].build_term_query(
                        term, formula, True, w=abs(weight), a=a, c=c
                    )
                else:
                    clause = self._build_multi_field_clause(script_fields, term, abs(weight))
                if weight < 0:
                    # The engines reject negative scores, so documents without the term gain.
                    script = PROPAGATE_UNSCORED + "return Math.max(0, most - _score);"
                    clause = build_script_score(
                        or_zero(clause), script, most=-weight * max_saturation
                    )
                    offset += weight * max_saturation
            clauses.append(clause)
        clauses_per_word = sum(field.clauses_per_word for field in script_fields) + (offset < 0)
        parts = build_sum_queries(clauses, group_terms(self.terms, clauses_per_word))
        if offset < 0:
            parts = restrict_parts(build_terms_filter(self.fields, self.terms), parts)
        return ScriptQuery(
            parts, unit, offset * unit, required_count=offset < 0, has_many_ties=is_binary
        )

    def _build_presence_query(self, term: str) -> Json:
        if isinstance(term, Pattern):
            return build_terms_filter(self.fields, [term])
        return any_of([{"term": {field: term}} for field in self.fields])

    def _build_multi_field_clause(
        self, script_fields: Sequence[ScriptField], term: str, weight: float
    ) -> Json:
        formula = "return w * tf / (a + c * len);"
        fields = zip(
            script_fields, self.field_weights.tolist(), self.average_lengths.tolist(), strict=True
        )
        freqs = [
            field.build_term_query(
                term, formula, True, w=field_weight, a=1 - self.b, c=self.b / average
            )
            for field, field_weight, average in fields
        ]
        script = PROPAGATE_UNSCORED + "return w * _score / (_score + k1);"
        return build_script_score(any_of(freqs), script, w=weight, k1=self.k1)
