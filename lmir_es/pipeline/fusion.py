"""The stages that fuse several rankings."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from lmir_es.counts import FloatArray
from lmir_es.limits import MAX_K
from lmir_es.models.parameters import Parameter, declare_parameter
from lmir_es.pipeline.confidence import FusionScale, estimate_confidence
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.stage import Stage
from lmir_es.results import DocumentLocation, Explanation, MatchCriteria, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently


class FusionStage(Stage):
    """Sums each document's contributions from the top `depth` of each part."""

    supports_parts = True

    depth: int = declare_parameter(1000, Parameter(1, MAX_K, is_integer=True, omits_default=True))

    def compute_contributions(self, scores: Sequence[float]) -> FloatArray:
        """Return the contribution of each rank, given one ranking's `scores`, best first."""
        raise NotImplementedError

    def get_default_weights(self, count: int) -> list[float]:
        """Return the default weights of `count` parts."""
        return [1.0] * count

    def _rank_parts(self, searcher: FilteredSearcher, query: AnalyzedQuery) -> Plan[list[Ranking]]:
        return run_concurrently(part.rank(searcher, query, self.depth) for part in self.parts)

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        return self.fuse_rankings((yield from self._rank_parts(searcher, query)), k)

    def fuse_rankings(
        self, parts: Sequence[Ranking], k: int, weights: Sequence[float] = ()
    ) -> Ranking:
        """Return the top `k` of the fusion of `parts`, with `weights` or the default ones."""
        weights = weights or self.get_default_weights(len(parts))
        totals: dict[tuple[str, DocumentLocation], float] = {}
        for part, weight in zip(parts, weights, strict=True):
            hits = part.scored_documents[: self.depth]
            contributions = weight * self.compute_contributions([hit.score for hit in hits])
            for hit, contribution in zip(hits, contributions.tolist(), strict=True):
                key = (hit.id, hit.location.without_version())
                totals[key] = totals.get(key, 0.0) + contribution
        terms: dict[str, float] = {}
        for part in parts:
            total = sum(part.terms.values())
            for term, weight in part.terms.items():
                terms[term] = terms.get(term, 0.0) + weight / total / len(parts)
        unseen = dict.fromkeys(term for part in parts for term in part.unseen if term not in terms)
        hits = sorted(
            (ScoredDocument(round(score, 12), *key) for key, score in totals.items()), reverse=True
        )
        max_score = sum(weights) * float(self.compute_contributions([0.0])[0])
        confidence = estimate_confidence(list(compress(parts, weights)))
        # The best hit's `normalized` equals the confidence; the others scale proportionally.
        factor = confidence * max_score / hits[0].score if hits and hits[0].score else 0.0
        return Ranking(
            model=str(self),
            path="fusion",
            proven=all(part.proven for part in parts),
            exact_statistics=all(part.exact_statistics for part in parts),
            terms=terms,
            expansion={term: terms[term] for part in parts for term in part.expansion},
            unseen=tuple(unseen),
            corrections={
                word: correction for part in parts for word, correction in part.corrections.items()
            },
            missing=tuple(dict.fromkeys(id_ for part in parts for id_ in part.missing)),
            notes=tuple(note for part in parts for note in part.notes),
            scored_documents=hits[:k],
            scale=FusionScale(unit=max_score, factor=factor),
            match_criteria=MatchCriteria(parts=[part.with_documents(()) for part in parts]),
        )

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        rankings = yield from self._rank_parts(searcher, query)
        parts = yield from run_concurrently(
            part.explain(searcher, query, document) for part in self.parts
        )
        score, notes = 0.0, []
        for ranking, weight in zip(rankings, self.get_default_weights(len(parts)), strict=True):
            if (index := ranking.find_index(document)) is None:
                notes.append(f"{ranking.model}: not in its top {self.depth}")
            else:
                contribution = weight * float(self.compute_contributions(ranking.scores)[index])
                score += contribution
                notes.append(
                    f"{ranking.model}: rank {index + 1}, which contributes {contribution:.6f}"
                )
        return Explanation(
            id=document.id, model=str(self), score=score, notes=tuple(notes), parts=tuple(parts)
        )


class ReciprocalRankFusion(FusionStage):
    """Reciprocal rank fusion: a hit contributes 1 / (`k` + rank)."""

    name = "rrf"

    k: float = declare_parameter(60, Parameter(0, 1e6, grid=(1, 5, 10, 20, 60, 120)))

    def compute_contributions(self, scores: Sequence[float]) -> FloatArray:
        return 1 / (self.k + np.arange(1.0, len(scores) + 1))


class CombSum(FusionStage):
    """Sums min-max scaled scores. `first` is the weight of the first part; the others have 1."""

    name = "combsum"

    first: float = declare_parameter(
        1, Parameter(0, 1e6, grid=(0.25, 0.5, 0.75, 1.5, 2, 4), omits_default=True)
    )

    def get_default_weights(self, count: int) -> list[float]:
        return [self.first] + [1.0] * (count - 1)

    def compute_contributions(self, scores: Sequence[float]) -> FloatArray:
        values = np.array(scores, dtype=np.float64)
        if not len(values) or values[0] == values[-1]:
            return np.ones(len(values))
        return np.asarray((values - values[-1]) / (values[0] - values[-1]))
