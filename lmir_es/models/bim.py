"""The binary independence model (Robertson and Spärck Jones): BM25 with k1 = 0."""

from collections.abc import Sequence

from lmir_es.counts import FieldStatistics, RelevanceCounts, TermWeights
from lmir_es.models.base import ScoringModel
from lmir_es.models.bm25 import Bm25Scorer, compute_rsj_weights, create_bm25_scorer
from lmir_es.models.parameters import Parameter, declare_parameter


class Bim(ScoringModel):
    """The sum of the Robertson-Spärck Jones weights of the query terms in a document."""

    name = "bim"
    supports_judgements = True
    needs_total_freqs = False

    smoothing: float = declare_parameter(
        0.5, Parameter(1e-12, 1e12, grid=(0.1, 0.25, 0.5, 1, 2, 5))
    )

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> Bm25Scorer:
        weights = compute_rsj_weights(list(query), statistics, relevance, self.smoothing)
        return create_bm25_scorer(list(query), weights, statistics, k1=0, b=0)
