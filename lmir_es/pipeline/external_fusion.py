"""Fuses rankings that the caller provides."""

import dataclasses
import functools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import MAX_K
from lmir_es.pipeline.candidates import UNKNOWN_LOCATION
from lmir_es.pipeline.confidence import build_retriever_scale
from lmir_es.pipeline.external_hits import ExternalHits, read_hits, resolve_hits
from lmir_es.pipeline.fusion import FusionStage
from lmir_es.pipeline.request import OpenedSearch, SearchRequest, check_count
from lmir_es.pipeline.sources import FieldSelection, fetch_sources
from lmir_es.pipeline.spec import parse_part
from lmir_es.results import DocumentLocation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.drivers import AsyncDriver
from lmir_es.transport.plan import Plan

logger = logging.getLogger(__name__)


def fuse(
    rankings: Iterable[Any],
    method: str = "rrf",
    k: int = MAX_K,
    *,
    weights: Sequence[float] | None = None,
) -> Ranking:
    """Fuse several rankings into one.

    If a `Ranking` was searched with `source`, the other hits are looked up under its filter, and
    get their `source` too.

    Args:
        rankings: Each is a `Ranking`, a client's search response or its hits, or else, best first:
            ids, (id, score) or (id, distance) pairs, ids mapped to scores, or a data frame.
        method: `rrf(k=60)` for reciprocal ranks, or `combsum` for scores scaled to [0, 1].
        k: The maximum number of hits.
        weights: One value >= 0 for each ranking.

    Returns:
        The fused ranking.

    Raises:
        InputError: `method`, `k`, `weights` or a ranking is invalid.
    """
    fusion = _FusionRequest(rankings, method, k, weights)
    if fusion.origin and isinstance(fusion.origin.driver, AsyncDriver):
        logger.warning("fuse cannot fetch sources from an AsyncIndex; await fuse_async instead")
    elif fusion.origin:
        ranking: Ranking = fusion.origin.driver.run(fusion.fuse_with_sources(fusion.origin.request))
        return ranking
    return fusion.fuse_parts(fusion.parts)


async def fuse_async(
    rankings: Iterable[Any],
    method: str = "rrf",
    k: int = MAX_K,
    *,
    weights: Sequence[float] | None = None,
) -> Ranking:
    """Fuse the rankings of an `AsyncIndex`. For the arguments and the result, see `fuse`."""
    fusion = _FusionRequest(rankings, method, k, weights)
    if not fusion.origin:
        return fusion.fuse_parts(fusion.parts)
    if not isinstance(fusion.origin.driver, AsyncDriver):
        raise InputError("fuse_async takes the rankings of an AsyncIndex; for an Index, call fuse")
    return await fusion.origin.driver.run(fusion.fuse_with_sources(fusion.origin.request))


class _FusionRequest:
    """The validated arguments of `fuse`."""

    def __init__(
        self, rankings: Iterable[Any], method: str, k: int, weights: Sequence[float] | None
    ) -> None:
        model = parse_part(method)
        if not isinstance(model, FusionStage) or model.parts:
            raise InputError(f"method must be rrf or combsum, not {method!r}")
        inputs = list(rankings)
        weights = model.get_default_weights(len(inputs)) if weights is None else weights
        if not inputs or len(weights) != len(inputs) or not all(0 <= w < math.inf for w in weights):
            raise InputError(
                f"weights must have one value >= 0 per ranking: got {len(inputs)} rankings, "
                f"weights={weights!r}"
            )
        self._spec, self._weights, self._k = str(model), weights, check_count("k", k)
        self._model = model if "depth" in method else dataclasses.replace(model, depth=MAX_K)
        self.parts = [
            part if isinstance(part, Ranking) else read_hits(part, f"rankings[{index}]")
            for index, part in enumerate(inputs)
        ]
        origins = [part.origin if isinstance(part, Ranking) else None for part in inputs]
        self._first_origin = next(filter(None, origins), None)
        self.origin = None if all(origins) else self._first_origin
        """The search through which missing sources are fetched."""

    def fuse_with_sources(self, request: SearchRequest) -> Plan[Ranking]:
        """Fuse the parts under the filter of `request`, and fetch the sources that they lack."""
        return request.open([], functools.partial(self._resolve_and_fuse, request.source))

    def _resolve_and_fuse(self, fields: FieldSelection, opened: OpenedSearch) -> Plan[Ranking]:
        searcher, parts, missing_ids = opened.searcher, list(self.parts), []
        for index, part in enumerate(parts):
            if isinstance(part, ExternalHits):
                parts[index], ids = yield from _resolve_part(searcher, part, f"rankings[{index}]")
                missing_ids += ids
        fused = self.fuse_parts(parts)
        pairs = list(zip(fused.scored_documents, fused.sources or [None] * len(fused), strict=True))
        pending = [hit for hit, source in pairs if source is None]
        fetched = iter((yield from fetch_sources(searcher, pending, fields)))
        return dataclasses.replace(
            fused,
            missing=tuple(dict.fromkeys([*fused.missing, *missing_ids])),
            sources=[next(fetched) if source is None else source for _, source in pairs],
        )

    def fuse_parts(self, inputs: Sequence[Ranking | ExternalHits]) -> Ranking:
        """Fuse `inputs` without a request, keeping the sources that came with the hits."""
        parts = [part if isinstance(part, Ranking) else _to_ranking(part) for part in inputs]
        # Vector hits often come from another index, so hits are matched by id alone, unless one
        # ranking has the same id in two indices.
        matches_by_id = all(len(set(part.ids)) == len(part) for part in parts)
        locations: dict[str, DocumentLocation] = {}
        for hit in (hit for part in parts for hit in part.scored_documents):
            if hit.location != UNKNOWN_LOCATION:
                locations.setdefault(hit.id, hit.location)
        for index, part in enumerate(parts):
            hits = [
                ScoredDocument(hit.score, hit.id, locations.get(hit.id, hit.location))
                if matches_by_id or hit.location == UNKNOWN_LOCATION
                else hit
                for hit in part.scored_documents
            ]
            parts[index] = part.with_documents(hits)
        ranking = self._model.fuse_rankings(parts, self._k, self._weights)
        # The source of a `Ranking` replaces that of an external hit.
        ordered = sorted(
            zip(inputs, parts, strict=True), key=lambda pair: isinstance(pair[0], Ranking)
        )
        sources_by_key = {
            hit.index_key: source
            for _, part in ordered
            for hit, source in zip(part.scored_documents, part.sources, strict=False)
            if source is not None
        }
        sources = [sources_by_key.get(hit.index_key) for hit in ranking.scored_documents]
        return dataclasses.replace(
            ranking,
            model=self._spec,
            sources=sources if sources_by_key else (),
            origin=self._first_origin,
        )


def _resolve_part(
    searcher: FilteredSearcher, hits: ExternalHits, label: str
) -> Plan[tuple[ExternalHits, list[str]]]:
    """Look up `hits`. Only those outside this index keep their source, which may lack text."""

    def select_foreign_sources(documents: Sequence[ScoredDocument]) -> dict[str, Json]:
        ids = (
            document.id
            for document in documents
            if document.location.index_name not in searcher.schema.indices
        )
        return {id_: hits.sources[id_] for id_ in ids if id_ in hits.sources}

    optional_ids = select_foreign_sources(hits.documents)
    documents, missing_ids = yield from resolve_hits(searcher, hits.documents, label, optional_ids)
    sources = select_foreign_sources(documents)
    return hits._replace(documents=documents, sources=sources), missing_ids


def _to_ranking(hits: ExternalHits) -> Ranking:
    return Ranking(
        model="",
        path="fusion",
        proven=False,
        scored_documents=hits.documents,
        scale=build_retriever_scale(hits.documents, hits.max_score),
        sources=[hits.sources.get(document.id) for document in hits.documents],
    )
