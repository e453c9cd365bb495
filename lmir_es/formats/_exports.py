"""Flatten the nested judgements that Quepid and the Rated Ranking Evaluator (RRE) export."""

import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats._columns import DOC_ID, Row, find_column, parse_id

_GROUP_KEYS = ("query_doc_pairs", "topics", "query_groups", "queries")
_RRE_DEFAULT_GAIN = 2


def is_export(row: dict[str, Any]) -> bool:
    """Return whether `row` is part of a Quepid or RRE export."""
    return bool(
        _get_objects(row.get("judgements"))
        or (row.get("judgements") == [] and "doc_id" in row)
        or (
            "ratings" in row and _is_ratings(row["ratings"]) and not find_column(tuple(row), DOC_ID)
        )
        or ("relevant_documents" in row and ("queries" in row or "placeholders" in row))
        or any(is_export(item) for key in _GROUP_KEYS for item in _get_objects(row.get(key)))
    )


def flatten_exports(rows: Iterable[Row]) -> Iterator[Row]:
    """Expand each export in `rows` to one row per query and document. Unrated pairs have None."""
    for origin, row in rows:
        if not is_export(row):
            yield origin, row
        elif "judgements" in row:  # a pair in a Quepid book
            rating = _average_ratings(_get_objects(row["judgements"]), origin)
            yield origin, row | {"rating": rating}
        elif "ratings" in row and _is_ratings(row["ratings"]):  # a query of a Quepid case
            yield from _build_pair_rows(origin, row, _parse_ratings(row["ratings"], origin))
        elif "relevant_documents" in row:
            gains = _parse_gains(row["relevant_documents"], origin)
            for query in _get_objects(row.get("queries")) or [row]:
                text = _get_rre_query_text(query, origin)
                yield from _build_pair_rows(origin, {"query": text}, gains)
        else:
            items = (item for key in _GROUP_KEYS for item in _get_objects(row.get(key)))
            yield from flatten_exports(
                (f"{origin}, item {n}", item) for n, item in enumerate(items, 1)
            )


def _get_objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_ratings(value: Any) -> bool:
    return value is None or isinstance(value, dict) or _get_objects(value) == value


def _build_pair_rows(origin: str, query: dict[str, Any], ratings: dict[str, Any]) -> Iterator[Row]:
    for doc_id, rating in (ratings or {"": None}).items():
        yield origin, query | {"doc_id": doc_id, "rating": rating}


def _parse_ratings(ratings: Any, origin: str) -> dict[str, Any]:
    if isinstance(ratings, dict):
        return ratings
    by_document: dict[str, list[dict[str, Any]]] = {}
    for rating in ratings or ():
        doc_id = rating.get(find_column(tuple(rating), (*DOC_ID, "_id", "id")))
        by_document.setdefault(parse_id(doc_id, origin), []).append(rating)
    return {
        doc_id: _average_ratings(judgements, origin) for doc_id, judgements in by_document.items()
    }


def _average_ratings(judgements: list[dict[str, Any]], origin: str) -> float | None:
    if any(
        "rating" not in judgement and not judgement.get("unrateable") for judgement in judgements
    ):
        raise InputError(f"{origin}: a judgement has no 'rating'")
    rated = (judgement for judgement in judgements if not judgement.get("unrateable"))
    ratings = [judgement["rating"] for judgement in rated if judgement["rating"] is not None]
    try:
        return sum(map(float, ratings)) / len(ratings) if ratings else None
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{origin}: ratings must be numbers: {reprlib.repr(ratings)}") from None


def _parse_gains(documents: Any, origin: str) -> dict[str, Any]:
    """Parse `{id: {"gain": 3}}`, `{"3": [id]}` or `[{"document_id": id, "gain": 3}]`."""
    if isinstance(documents, list) and _get_objects(documents) == documents:
        documents = {parse_id(item.get("document_id"), origin): item for item in documents}
    if not isinstance(documents, dict):
        raise InputError(f"{origin}: relevant_documents must map document ids to their gains")
    gains: dict[str, Any] = {}
    for key, value in documents.items():
        if isinstance(value, list):
            gains |= {parse_id(doc_id, origin): key for doc_id in value}
        elif isinstance(value, dict):
            gains[key] = value.get("gain", value.get("rating", _RRE_DEFAULT_GAIN))
        else:
            gains[key] = value
    return gains


def _get_rre_query_text(query: dict[str, Any], origin: str) -> Any:
    placeholders = query.get("placeholders")
    if not isinstance(placeholders, dict) or not placeholders:
        raise InputError(f"{origin}: a query has no placeholders, such as $query")
    return placeholders.get("$query") or " ".join(map(str, placeholders.values()))
