"""Resolves a caller's document references: ids, hits of either client, or a ranking."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from lmir_es.errors import InputError, NotFoundError
from lmir_es.limits import MAX_K
from lmir_es.results import DocumentLocation, Hit, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

UNKNOWN_LOCATION = DocumentLocation("")


def list_documents(documents: Any) -> list[Any]:
    """Unwrap a search response, a data frame or a mapping of scores, keeping its order."""
    documents = getattr(documents, "body", documents)  # elasticsearch-py's response
    if hasattr(documents, "columns"):
        from lmir_es.formats import read_frame_hits

        documents = read_frame_hits(documents)
    if isinstance(documents, Mapping):
        hits = documents.get("hits")
        documents = hits.get("hits", []) if isinstance(hits, Mapping) else documents.items()
    if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
        raise InputError(f"expected a list of ids or a search response, not {documents!r:.60}")
    if len(items := list(islice(documents, MAX_K + 1))) > MAX_K:
        raise InputError(f"too many documents: the list can have at most {MAX_K:,}")
    return items


def parse_documents(documents: Any) -> list[ScoredDocument]:
    """Return `documents` in order, without duplicates. The default score is the negated rank."""
    if isinstance(documents, Ranking):
        return list(documents.scored_documents)
    documents_by_key: dict[tuple[str, DocumentLocation], ScoredDocument] = {}
    for rank, (score, id_, location) in enumerate(map(parse_document, list_documents(documents))):
        try:
            document = ScoredDocument(float(-rank if score is None else score), id_, location)
        except (TypeError, ValueError):
            raise InputError(f"the score of {id_!r} must be a number, not {score!r:.60}") from None
        documents_by_key.setdefault(document.key, document)
    return list(documents_by_key.values())


def parse_document(document: Any) -> tuple[float | None, str, DocumentLocation]:
    """Return the score, id and location of an id, a hit or an (id, score) pair."""
    if isinstance(document, str) and document:
        return None, document, UNKNOWN_LOCATION
    if isinstance(document, Hit):
        return document.score, document.id, DocumentLocation(document.index)
    if isinstance(document, Mapping) and "_id" in document:
        location = DocumentLocation(document.get("_index", ""), document.get("_routing", ""))
        return document.get("_score"), document["_id"], location
    if isinstance(document, tuple | list) and len(document) == 2:
        return document[1], parse_document(document[0])[1], UNKNOWN_LOCATION
    if hasattr(document, "__index__"):
        return None, str(document), UNKNOWN_LOCATION
    raise InputError(f"a document must be an id or a hit, not {document!r:.60}")


def locate_documents(
    searcher: FilteredSearcher, documents: Sequence[ScoredDocument]
) -> Plan[tuple[list[ScoredDocument], list[str]]]:
    """Return those of `documents` that exist and pass the filter, in order, and the others' ids."""
    hits_by_id: dict[str, list[ScoredDocument]] = {}
    for hit in (yield from searcher.locate(document.id for document in documents)):
        hits_by_id.setdefault(hit.id, []).append(hit)
    located, missing_ids = [], []
    for document in documents:
        index_name = document.location.index_name
        hits = [
            h for h in hits_by_id.get(document.id, ()) if index_name in ("", h.location.index_name)
        ]
        located += hits
        if not hits:
            missing_ids.append(document.id)
    return list(dict.fromkeys(located)), missing_ids


def locate_by_vectors(
    searcher: FilteredSearcher, documents: Sequence[ScoredDocument]
) -> Plan[tuple[list[ScoredDocument], list[str]]]:
    """Like `locate_documents`, but skip its search if the term vectors show that all exist."""
    schema = searcher.schema
    needs_search = (
        searcher.is_filtered
        or schema.is_alias
        or any("_routing" in index.mappings for index in schema.indices.values())
        or any(document.location.index_name not in ("", schema.name) for document in documents)
    )
    if searcher.fields and not needs_search:
        keys = dict.fromkeys((document.id, document.location.routing) for document in documents)
        located = [
            ScoredDocument(0.0, id_, DocumentLocation(schema.name, routing))
            for id_, routing in keys
        ]
        if all((yield from searcher.fetch_vectors(list(searcher.fields), located))):
            return located, []
    return (yield from locate_documents(searcher, documents))


def require_documents(
    searcher: FilteredSearcher, documents: Sequence[ScoredDocument]
) -> Plan[list[ScoredDocument]]:
    """Return `documents` with their locations; raise `NotFoundError` if one is absent or hidden."""
    if not documents:
        return []
    located, missing_ids = yield from locate_by_vectors(searcher, documents)
    if missing_ids:
        suffix = " within the filter" if searcher.get_filters() else ""
        raise NotFoundError(
            f"{searcher.schema.name!r} has no document {missing_ids[0]!r}{suffix}", status=404
        )
    return located


def require_document(searcher: FilteredSearcher, document: object) -> Plan[ScoredDocument]:
    """Like `require_documents`, for one id or hit; raise `InputError` if the id is ambiguous."""
    matches = yield from require_documents(searcher, parse_documents([document]))
    if len(matches) > 1:
        indices = " and ".join(sorted({match.location.index_name for match in matches}))
        raise InputError(
            f"id {matches[0].id!r} is ambiguous: it exists in {indices}; pass the hit itself"
        )
    return matches[0]
