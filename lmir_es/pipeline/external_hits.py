"""Validates the hits of an external retriever, and looks them up in the index."""

import logging
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple

from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.pipeline.candidates import (
    UNKNOWN_LOCATION,
    list_documents,
    locate_documents,
    parse_document,
    parse_documents,
)
from lmir_es.results import Hit, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_IDS_SHOWN = 3

logger = logging.getLogger(__name__)


class ExternalHits(NamedTuple):
    """A retriever's hits, validated."""

    documents: list[ScoredDocument]
    """Best first. Distances are negated."""
    max_score: float | None
    """The score of an identical vector, or None if the hits have no scores."""
    sources: dict[str, Json]
    """The sources that the retriever returned, by id."""


def read_hits(result: Any, label: str) -> ExternalHits:
    """Parse what the retriever `label` returned; raise `InputError` if the scores are invalid.

    Unlabeled scores are similarities if they descend, and distances if they ascend.
    """
    is_distance = False
    if hasattr(result, "columns"):
        from lmir_es.formats import read_frame_hits

        names = {str(name).lstrip("_").lower(): name for name in result.columns}
        columns = [column for name, column in names.items() if name.endswith("distance")]
        if columns and "score" not in names:
            result, is_distance = read_frame_hits(result, columns), True
    items = list_documents(result)
    hits = parse_documents(items)
    scores = [hit.score for hit in hits]
    if not all(map(isfinite, scores)):
        raise InputError(f"{label} returned a score that is not a finite number")
    sources = {
        parse_document(item)[1]: source
        for item in items
        if (source := _get_source(item)) is not None
    }
    if all(parse_document(item)[0] is None for item in items):
        return ExternalHits(hits, None, sources)
    has_engine_scores = all(isinstance(item, Mapping | Hit) for item in items)
    if not (is_distance or has_engine_scores or all(a >= b for a, b in pairwise(scores))):
        # A mapping's order may be arbitrary, so ascending scores do not imply distances.
        if isinstance(result, Mapping) or not all(a <= b for a, b in pairwise(scores)):
            raise InputError(
                f"cannot infer whether {label} returned similarities or distances: its scores "
                f"do not descend: {scores[:5]}. Return a list of (id, score) pairs, best first"
            )
        is_distance = True
    # A negative distance is a negated inner product.
    max_score = 0.0 if is_distance and min(scores) > -1e-3 else 1.0
    if is_distance:
        hits = [hit.with_score(0.0 - hit.score) for hit in hits]
    return ExternalHits(sorted(hits, key=lambda hit: -hit.score), max_score, sources)


def _get_source(document: Any) -> Any:
    if isinstance(document, Mapping):
        return document.get("_source")
    return document.source if isinstance(document, Hit) else None


def resolve_hits(
    searcher: FilteredSearcher,
    hits: Sequence[ScoredDocument],
    label: str,
    optional_ids: Collection[str] = (),
) -> Plan[tuple[list[ScoredDocument], list[str]]]:
    """Return the `hits` that pass the filter, in order, and the ids that the index lacks.

    Ids that only the filter excludes are not reported, since that would disclose them. A hit whose
    id is in `optional_ids` is kept even if the index lacks it.
    """
    # A hit from a separate vector index is identified by its id alone.
    references = [
        hit
        if hit.location.index_name in searcher.schema.indices
        else ScoredDocument(hit.score, hit.id, UNKNOWN_LOCATION)
        for hit in hits
    ]
    located, dropped_ids = yield from locate_documents(searcher, references)
    if dropped_ids and (searcher.is_filtered or searcher.candidates is not None):
        dropped_ids = yield from searcher.find_absent_ids(dropped_ids)
    absent_ids = set(dropped_ids)
    located += [hit for hit in hits if hit.id in absent_ids and hit.id in optional_ids]
    if missing_ids := [id_ for id_ in dropped_ids if id_ not in optional_ids]:
        message = f"{label} returned ids that are not in the index {searcher.schema.name!r}"
        examples = f"such as {', '.join(map(repr, missing_ids[:_IDS_SHOWN]))}"
        if len(missing_ids) == len(hits):
            raise InputError(f"{message}, {examples}, and no others; it must return each hit's _id")
        logger.warning("%s, %s; %d hits were dropped", message, examples, len(missing_ids))
    scores = {hit.id: hit.score for hit in reversed(hits)}
    resolved = [hit.with_score(scores[hit.id]) for hit in located]
    return sorted(resolved, key=lambda hit: -hit.score), missing_ids
