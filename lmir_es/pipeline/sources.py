"""Fetches the stored fields of hits. It uses a search, so the filter is applied again."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from lmir_es.collection.aside_values import restore_visible_source
from lmir_es.dsl.builders import all_of, any_of
from lmir_es.json_values import Json
from lmir_es.results import Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.source_fields import LOADING_FIELDS, add_aside_paths
from lmir_es.transport.plan import Plan, run_concurrently

FieldSelection: TypeAlias = bool | Sequence[str]
"""All fields, none, or those named."""

_DOCUMENTS_PER_SEARCH = 200  # with a routing value each, they still fit the limit on clauses


def fetch_sources(
    searcher: FilteredSearcher, documents: Sequence[ScoredDocument], fields: FieldSelection
) -> Plan[list[Json | None]]:
    """Return each document's `_source`, or None if it was deleted or is now filtered out."""
    hits = yield from fetch_raw_hits(searcher, documents, build_source_option(fields))
    return [hit and _extract_source(searcher, hit) for hit in hits]


def fetch_raw_hits(
    searcher: FilteredSearcher, documents: Sequence[ScoredDocument], options: Json
) -> Plan[list[Json | None]]:
    """Return each document's hit from a search with the body `options`, or None if it has none."""
    # A document may lack its routing, and the same id can exist under another routing.
    size = min(searcher.schema.result_window, 2 * min(len(documents), _DOCUMENTS_PER_SEARCH))
    step = max(1, size // 2)
    body = {"size": size, "track_total_hits": False} | options
    responses = yield from run_concurrently(
        searcher.search(_build_documents_filter(documents[start : start + step]), body)
        for start in range(0, len(documents), step)
    )
    hits = {}
    for hit in (hit for response in responses for hit in response["hits"]["hits"]):
        hits[hit["_id"], hit["_index"], hit.get("_routing", "")] = hit
        hits.setdefault((hit["_id"], hit["_index"], ""), hit)
    return [hits.get(document.routed_key) for document in documents]


def build_source_option(fields: FieldSelection) -> Json:
    """Return the `_source` entry of a search body that selects `fields`."""
    return {"_source": fields if isinstance(fields, bool) else add_aside_paths(fields) or False}


def attach_hits(
    searcher: FilteredSearcher,
    ranking: Ranking,
    hits: Sequence[Json | None],
    *,
    source: bool,
    highlight: bool = False,
) -> Ranking:
    """Return `ranking` with the sources or highlights of `hits`, dropping documents with no hit."""
    existing_hits = [hit for hit in hits if hit is not None]
    return dataclasses.replace(
        ranking,
        proven=ranking.proven and len(existing_hits) == len(hits),
        scored_documents=[
            document
            for document, hit in zip(ranking.scored_documents, hits, strict=True)
            if hit is not None
        ],
        sources=[_extract_source(searcher, hit) for hit in existing_hits] if source else (),
        highlights=[hit.get("highlight", {}) for hit in existing_hits] if highlight else (),
    )


def _extract_source(searcher: FilteredSearcher, hit: Json) -> Json:
    index = searcher.schema.indices.get(hit["_index"])
    source = restore_visible_source(hit.get("_source", {}), index.properties if index else {})
    return {key: value for key, value in source.items() if key not in LOADING_FIELDS}


def _build_documents_filter(documents: Sequence[ScoredDocument]) -> Json:
    ids_by_location = defaultdict(list)
    for document in documents:
        ids_by_location[document.location.index_name, document.location.routing].append(document.id)
    alternatives = []
    for (index_name, routing), ids in ids_by_location.items():
        clauses: list[Json] = [{"ids": {"values": ids}}, {"term": {"_index": index_name}}]
        if routing:
            clauses.append({"term": {"_routing": routing}})
        alternatives.append(all_of(clauses))
    return any_of(alternatives)
