"""Computes the common measures from the ranks of one query's relevant documents.

A sweep needs tens of thousands of values, too many to build a trec_eval run for each. The tests
compare these formulas with trec_eval, which computes any other measure.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from math import log2

import numpy as np

from lmir_es.evaluation.in_memory_searcher import MatchScores
from lmir_es.evaluation.metrics import evaluate

RelevantHits = Sequence[tuple[int, int]]  # the rank and grade of each


def _compute_dcg(hits: RelevantHits) -> float:
    return sum(grade / log2(rank + 1) for rank, grade in hits)


# Each takes the relevant hits within the cutoff, the ideal ranking, and the cutoff.
_FORMULAS: dict[str, Callable[[RelevantHits, RelevantHits, int], float]] = {
    "AP": lambda hits, ideal, _: sum(n / hit[0] for n, hit in enumerate(hits, 1)) / len(ideal),
    "nDCG": lambda hits, ideal, cutoff: _compute_dcg(hits) / _compute_dcg(ideal[:cutoff]),
    "P": lambda hits, _, cutoff: len(hits) / cutoff,
    "R": lambda hits, ideal, _: len(hits) / len(ideal),
    "RR": lambda hits, *_: 1 / hits[0][0] if hits else 0.0,
}


class QueryEvaluator:
    """Computes one `measure` for one query's `grades`, from any scores of the documents `ids`."""

    def __init__(
        self,
        ids: Sequence[str],
        index_by_id: Mapping[str, int],
        measure: str,
        grades: Mapping[str, int],
        k: int,
        excluded_ids: Collection[str],
    ) -> None:
        self._ids, self._measure, self._grades, self._k = ids, measure, grades, k
        match = re.fullmatch(r"(\w+)(?:@(\d+))?", measure)
        self._formula = _FORMULAS.get(match[1]) if match else None
        self._cutoff = int(match[2]) if match and match[2] else 10**9
        relevant = {id_: grade for id_, grade in grades.items() if grade > 0}
        self._ideal = list(enumerate(sorted(relevant.values(), reverse=True), 1))
        self._grades_by_index = np.zeros(len(ids), dtype=np.int32)
        for id_ in relevant.keys() & index_by_id.keys():
            self._grades_by_index[index_by_id[id_]] = relevant[id_]
        self._excluded = [index_by_id[id_] for id_ in excluded_ids if id_ in index_by_id]
        self._documents = np.zeros(0, dtype=np.intp)

    def __call__(self, scored: MatchScores) -> float:
        documents, scores = scored.documents, scored.scores.astype(np.float32)  # as trec_eval does
        if documents is not self._documents:
            self._documents, self._candidate_grades = documents, self._grades_by_index[documents]
            self._relevant = np.flatnonzero(self._candidate_grades)
        if self._excluded:
            scores[np.isin(documents, self._excluded)] = -np.inf
        if self._formula is None:
            order = [
                n for n in np.argsort(-scores, kind="stable")[: self._k] if scores[n] > -np.inf
            ]
            run = {self._ids[documents[n]]: float(scores[n]) for n in order}
            evaluation = evaluate({"q": self._grades}, {"q": run}, [self._measure], exact_ids=True)
            return evaluation.overall[self._measure]
        depth, hits = min(self._k, self._cutoff), []
        for index in self._relevant.tolist():
            if (score := scores[index]) > -np.inf:
                higher_count = np.count_nonzero(scores[:index] >= score)
                higher_count += np.count_nonzero(scores[index:] > score)
                if higher_count < depth:
                    hits.append((int(higher_count) + 1, int(self._candidate_grades[index])))
        return self._formula(sorted(hits), self._ideal, self._cutoff) if hits else 0.0
