"""Evaluates one run as trec_eval does."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from lmir_es.errors import InputError
from lmir_es.evaluation.measures import compute_measures, resolve_measure_names
from lmir_es.formats import Qrels, Run, Source, align_query_ids, read_qrels, read_queries, read_run
from lmir_es.limits import MAX_GRADE, MAX_K

BY_DOCUMENT_NOTE = "The qrels name documents, so each document is ranked by its best passage"
_PASSAGE_ID = re.compile(r"(.+)#\d+", re.DOTALL)


@dataclass(frozen=True)
class Evaluation:
    """A run's measures over all judged queries, keyed by their ir_measures names."""

    overall: dict[str, float]
    per_query: dict[str, dict[str, float]]
    without_hits: tuple[str, ...]  # judged queries with no hits, which count as zero
    unjudged: tuple[str, ...]  # in the run or the queries but not the qrels, so not evaluated
    not_in_queries: tuple[str, ...]  # judged, but missing from the queries, if those were given
    unmatched_hit_ids: tuple[str, ...] = ()  # examples, if no hit is judged for any query
    by_document: bool = False  # the hits were passages, and were scored as their documents

    def notes(self) -> list[str]:
        """Return one warning for each kind of id mismatch between qrels, run and queries."""
        ids_by_label = {
            "Judged queries with no hits, counted as zero": self.without_hits,
            "Judged queries missing from the queries": self.not_in_queries,
            "Queries with no judgements, excluded": self.unjudged,
        }
        notes = [note for label, ids in ids_by_label.items() for note in format_id_note(label, ids)]
        if self.unmatched_hit_ids:
            examples = ", ".join(map(repr, self.unmatched_hit_ids))
            notes.append(f"No hit is a judged document: the qrels lack ids such as {examples}")
        return notes + [BY_DOCUMENT_NOTE] * self.by_document


def format_id_note(label: str, ids: Sequence[str]) -> list[str]:
    """Return a note with `label` and the first few `ids`, or no note if `ids` is empty."""
    examples = ", ".join(map(repr, ids[:5])) + ", ..." * (len(ids) > 5)
    return [f"{label} ({len(ids)}): {examples}"] if ids else []


def evaluate(
    qrels: Source,
    run: Source,
    measures: Iterable[str] | None = None,
    *,
    queries: str | os.PathLike[str] | Iterable[str] | None = None,
    relevance_level: int = 1,
    depth: int | None = None,
    judged_only: bool = False,
    exact_ids: bool = False,
) -> Evaluation:
    """Evaluate a run as `trec_eval -c` does.

    Args:
        qrels: The judgements: a file, a mapping or a data frame.
        run: What `Index.run` yields, a mapping of rankings, a data frame or a file.
        measures: Their names, in ir_measures' or trec_eval's syntax.
        queries: A file, a mapping or ids. It affects only which id mismatches are reported.
        relevance_level: The lowest relevant grade (trec_eval's -l).
        depth: The maximum number of hits per query (-M).
        judged_only: Remove unjudged hits from the rankings (-J).
        exact_ids: Never count a passage such as `a.md#2` as the judged document `a.md`.

    Returns:
        The values `overall` and `per_query`, and `notes()` on mismatched ids.

    Raises:
        InputError: The qrels are empty, or a file, measure or argument is invalid.
    """
    for name, number in (("relevance_level", relevance_level), ("depth", depth)):
        if number is not None and not (isinstance(number, int) and 1 <= number <= MAX_GRADE):
            raise InputError(f"{name} must be from 1 to {MAX_GRADE:,}, not {number!r}")
    names = resolve_measure_names(measures, depth or MAX_K)
    judged = {query_id: grades for query_id, grades in read_qrels(qrels).items() if grades}
    if not judged:
        raise InputError("the qrels contain no judgements")
    for grades in judged.values():
        if max(grades.values()) < 0:
            grades[""] = 0  # trec_eval crashes on negative grades alone; no hit has this id
    hits = align_query_ids(read_run(run), judged)
    documents = None if exact_ids else collapse_passages(hits, judged)
    hits = documents or hits
    tie_free_run: Run = {}  # the providers break ties in different ways, so break them here
    for query_id, grades in judged.items():
        if ranked := sort_document_ids(hits.get(query_id, {}))[:depth]:
            kept = (doc for doc in ranked if not judged_only or grades.get(doc, -1) >= 0)
            tie_free_run[query_id] = {doc_id: float(-rank) for rank, doc_id in enumerate(kept)}
    overall, per_query = compute_measures(names, judged, tie_free_run, relevance_level)

    if isinstance(queries, str | os.PathLike):
        queries = read_queries(queries)
    query_ids = align_query_ids(
        dict.fromkeys(judged if queries is None else map(str, queries)), judged
    )
    judged_ids = {doc_id for grades in judged.values() for doc_id in grades}
    are_ids_disjoint = all(map(judged_ids.isdisjoint, tie_free_run.values()))
    example_ids = tuple(islice(next(iter(tie_free_run.values()), ()), 3))
    return Evaluation(
        overall=overall,
        per_query=per_query,
        without_hits=tuple(query_id for query_id in judged if query_id not in tie_free_run),
        unjudged=tuple(query_id for query_id in {**hits, **query_ids} if query_id not in judged),
        not_in_queries=tuple(query_id for query_id in judged if query_id not in query_ids),
        unmatched_hit_ids=example_ids if are_ids_disjoint else (),
        by_document=bool(documents),
    )


def collapse_passages(run: Run, *judgements: Mapping[str, Collection[str]]) -> Run | None:
    """Give each document its best passage's score. Return None if no such document is judged."""
    judged_ids = {id_ for qrels in judgements for ids in qrels.values() for id_ in ids}
    hit_ids = {id_ for hits in run.values() for id_ in hits if "#" in id_}
    matches = filter(None, map(_PASSAGE_ID.fullmatch, hit_ids - judged_ids))
    parent_ids = {match[0]: match[1] for match in matches}
    # An index never has both a document and its passages, so such a suffix is part of the id.
    split_ids = set(parent_ids.values()).difference(*run.values())
    if split_ids.isdisjoint(judged_ids):
        return None
    parent_ids = {id_: parent for id_, parent in parent_ids.items() if parent in split_ids}
    return {
        query_id: {
            parent_ids.get(id_, id_): hits[id_] for id_ in sorted(hits, key=hits.__getitem__)
        }
        for query_id, hits in run.items()
    }


def sort_document_ids(scores: Mapping[str, float]) -> list[str]:
    """Return the ids of `scores` in trec_eval's order: by float32 score, then id, descending."""
    with np.errstate(over="ignore"):
        float32_scores = np.array(list(scores.values()), dtype=np.float32).tolist()
    return [doc_id for _, doc_id in sorted(zip(float32_scores, scores, strict=True), reverse=True)]


def build_residual_collection(
    qrels: Source, run: Source, seen: Mapping[str, Collection[str]], *, exact_ids: bool = False
) -> tuple[Qrels, Run]:
    """Return the residual collection: `qrels` and `run` without the feedback documents `seen`.

    A query with no relevant document left is removed. `exact_ids` is as in `evaluate`.
    """
    judged = read_qrels(qrels)
    hits = align_query_ids(read_run(run), judged)
    if not exact_ids:
        hits = collapse_passages(hits, judged, seen) or hits
    for query_id, doc_ids in align_query_ids(dict(seen), judged).items():
        for doc_id in doc_ids:
            judged.get(query_id, {}).pop(doc_id, None)
            hits.get(query_id, {}).pop(doc_id, None)
    for query_id, grades in list(judged.items()):
        if not any(grade > 0 for grade in grades.values()):
            del judged[query_id]
            hits.pop(query_id, None)
    return judged, hits
