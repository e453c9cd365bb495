"""Decodes the response to a window request, and builds the application's page from it.

Values that are not decoded stay `Raw`, so the application receives them byte for byte.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Raw, Struct, field

from lmir_es.counts import FloatArray
from lmir_es.dsl.filter_path import apply_filter_path
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.source import extract_texts
from lmir_es.errors import UnavailableError
from lmir_es.json_values import Json
from lmir_es.reranking.feature_inputs import QueryText
from lmir_es.reranking.intent import BoostMatches, order_hits
from lmir_es.reranking.window import BOOST_NAME_PREFIX, WindowRequest, mark_reranked_score
from lmir_es.reranking.window_size import WindowSizeEstimator, limit_window_size
from lmir_es.transport.failures import parse_error_response

RawObject: TypeAlias = dict[str, Raw]
Explainer: TypeAlias = Callable[[int, Json], Json]
"""From a hit's index and the engine's explanation to the explanation of the model's score."""

WINDOW_REFUSED = Passthrough("window_refused", "the cluster refused the search for the window")
_WINDOW_CUT_SHORT = Passthrough("past_window", "the window has fewer hits than precede the page")
_METADATA_KEYS = ("_id", "_routing", "_ignored")
_CURSOR_TOLERANCE = 1e-5  # two processes can round a feature differently


class WindowHit(Struct, gc=False):
    """The parts of a hit that reranking reads."""

    id: str = field(default="", name="_id")
    index: str = field(default="", name="_index")
    routing: str = field(default="", name="_routing")
    score: Any = field(default=None, name="_score")
    source: Raw = field(default=Raw(b"null"), name="_source")
    sort: list[Any] = []
    matched_queries: Any = ()


_decode = msgspec.json.decode
decode_raw_object = msgspec.json.Decoder(RawObject).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode
_decode_hit = msgspec.json.Decoder(WindowHit).decode


class HitWindow:
    """The engine's hits, of which the first `size` are reranked."""

    def __init__(self, request: WindowRequest, response: RawObject) -> None:
        self.request, self._response = request, response
        self.byte_count = len(response["hits"])
        self._hits_section = decode_raw_object(response["hits"])
        self._raw_hits = _decode_array(self._hits_section["hits"])
        hits = [*map(_decode_hit, self._raw_hits[: request.window_size])]
        self.size = limit_window_size([len(hit.source) for hit in hits], request.window_size)
        self.hits = hits[: self.size]
        scores = (hit.sort[0] if hit.sort else hit.score for hit in self.hits)
        self.engine_scores: FloatArray = np.array(
            [score if type(score) in (float, int) else math.nan for score in scores], np.float64
        )
        query = request.query
        analysis = tuple({part.lower() for field in query.fields for part in field.analysis})
        self.query_text = QueryText(query.text, query.is_prefix, query.is_fuzzy, analysis)

    @property
    def is_truncated(self) -> bool:
        """Whether the request's estimated `size` was too small for the window."""
        return bool(len(self._raw_hits) == self.request.body["size"] < self.size)

    def record_size(self, estimator: WindowSizeEstimator) -> None:
        """Report the size of this window to `estimator`."""
        if len(self.hits) == self.size:  # a search with few matches gives no estimate
            estimator.record_size(self.request.size_key, self.size)

    @property
    def is_in_score_order(self) -> bool:
        """False where a search pipeline or rank fusion has ordered the hits by something else."""
        scores = self.engine_scores
        return bool((scores >= 0).all() and (scores[:-1] >= scores[1:]).all())

    @cached_property
    def hit_texts(self) -> list[list[str]]:
        """For each hit, the texts of the queried fields."""
        sources = [_decode(hit.source) for hit in self.hits]
        texts = extract_texts(sources, self.request.query.source_paths)
        if self.request.has_mapping or all(texts):
            return texts
        # A queried field that is not in `_source` is most likely the target of `copy_to`.
        return [
            queried or fallback
            for queried, fallback in zip(texts, extract_texts(sources, ("*",)), strict=True)
        ]

    def list_boost_matches(self) -> list[BoostMatches]:
        """Return, for each boost of the query, which hits match it."""
        names = (f"{BOOST_NAME_PREFIX}{index}" for index in range(len(self.request.boosts)))
        return [
            BoostMatches(
                boost.effect, np.array([name in h.matched_queries for h in self.hits], bool)
            )
            for name, boost in zip(names, self.request.boosts, strict=True)
        ]

    def build_reranked_page(
        self,
        model_scores: FloatArray,
        boosts: Sequence[BoostMatches],
        explain: Explainer,
        metadata: Json,
    ) -> Json:
        """Return the response in the model's order, with `metadata` as its `lmir_es` key."""
        order, final = order_hits(self.engine_scores, model_scores, boosts)
        scores = final.tolist()
        order += range(len(order), len(self._raw_hits))
        hits = []
        for index in order[self._find_page_slice(order, scores)]:
            hit = self._restore_hit(index)
            if index < len(scores):
                score = mark_reranked_score(scores[index])
                self._set_score(hit, score)
                if "_explanation" in hit:
                    explanation = explain(index, _decode(hit["_explanation"]))
                    hit["_explanation"] = _explain_final_score(
                        explanation, model_scores[index], score
                    )
            hits.append(hit)
        section: Json = self._hits_section | {"hits": hits}
        if scores and _decode(self._hits_section.get("max_score", b"null")) is not None:
            section["max_score"] = mark_reranked_score(scores[order[0]])
        return self._build_response(section, metadata)

    def build_engine_page(self, metadata: Json) -> Json:
        """Return the response that the engine would have given."""
        order = list(range(len(self._raw_hits)))
        page = order[self._find_page_slice(order, self.engine_scores.tolist())]
        hits = [self._restore_hit(index) for index in page]
        return self._build_response(self._hits_section | {"hits": hits}, metadata)

    def _find_page_slice(self, order: list[int], scores: list[float]) -> slice:
        search = self.request.search
        start = search.request.offset
        if search.cursor:
            score, *tie_breakers = search.cursor
            ranked = [(scores[index], self.hits[index]) for index in order[: len(scores)]]
            distances = [
                (abs(hit_score - score), -rank)
                for rank, (hit_score, hit) in enumerate(ranked, 1)
                if hit.sort[1:] == tie_breakers
                and math.isclose(hit_score, score, rel_tol=_CURSOR_TOLERANCE, abs_tol=1e-20)
            ]
            start = -min(distances)[1] if distances else sum(other >= score for other, _ in ranked)
        return slice(start, start + search.request.size)

    def _restore_hit(self, index: int) -> Json:
        """Return the hit without what the window request added to it."""
        hit: Json = decode_raw_object(self._raw_hits[index])
        original = self.request.search.request
        if (widened := self.request.widened_source_filter) and "_source" in hit:
            if original.source_filter is None:
                del hit["_source"]
            else:
                remaining_filter = original.source_filter.remove_excludes(widened)
                hit["_source"] = remaining_filter.filter_source(_decode(hit["_source"]))
        if not original.has_metadata:
            for key in _METADATA_KEYS:
                hit.pop(key, None)
        if self.request.boosts:
            for key in hit.keys() & {"matched_queries", "inner_hits"}:
                hit[key] = _decode(hit[key])
            _remove_boost_names(hit)
        return hit

    def _set_score(self, hit: Json, score: float) -> None:
        if _decode(hit["_score"]) is not None:
            hit["_score"] = score
        if "sort" in hit:
            hit["sort"] = [score, *_decode_array(hit["sort"])[1:]]

    def _build_response(self, hits_section: Json, metadata: Json) -> Json:
        response: Json = self._response | {"hits": hits_section, "lmir_es": metadata}
        aggregations = response.get("aggregations")
        if (
            aggregations
            and self.request.boosts
            and BOOST_NAME_PREFIX.encode() in bytes(aggregations)
        ):
            response["aggregations"] = _remove_boost_names(_decode(aggregations))
        if filter_path := self.request.search.request.params.get("filter_path"):
            response = apply_filter_path(decode_raw_parts(response), filter_path)
        return response


def find_window_defect(request: WindowRequest, response: RawObject) -> Passthrough | None:
    """Return the reason why `response` cannot give the page, so that the original is sent."""
    if has_shard_query_error(response):
        return WINDOW_REFUSED
    offset = request.search.request.offset
    return _WINDOW_CUT_SHORT if offset and _is_cut_short(response, offset) else None


def _is_cut_short(response: RawObject, offset: int) -> bool:
    """Return whether matches before `offset` were dropped, as a search pipeline can do."""
    section = decode_raw_object(response["hits"])
    if not 0 < len(_decode_array(section["hits"])) <= offset:
        return False
    total = _decode(section.get("total", b"null"))
    if isinstance(total, dict):
        total = total["value"] if total["relation"] == "eq" else None
    return total is None or total > offset


def has_shard_query_error(response: RawObject) -> bool:
    """Return whether a shard rejected the search, as opposed to being unavailable or overloaded.

    The cause can be a hit beyond the page, such as one that is too long to highlight.
    """
    failures = _decode(response.get("_shards", b"{}")).get("failures", ())
    errors = (
        parse_error_response(None, {"error": entry.get("reason")}, "_search") for entry in failures
    )
    return not all(isinstance(error, UnavailableError) for error in errors)


def decode_raw_parts(response: Json) -> Json:
    """Return `response` in plain Python types."""
    return _decode(msgspec.json.encode(response), type=Json)


def _remove_boost_names(value: Any) -> Any:
    """Recurse, because `top_hits` and `inner_hits` have `matched_queries` too."""
    if isinstance(value, list):
        for item in value:
            _remove_boost_names(item)
    elif isinstance(value, dict):
        if "_score" in value and isinstance(names := value.get("matched_queries"), list | dict):
            kept = [name for name in names if not name.startswith(BOOST_NAME_PREFIX)]
            value["matched_queries"] = (
                {n: names[n] for n in kept} if isinstance(names, dict) else kept
            )
            if not kept:
                del value["matched_queries"]
        for key, item in value.items():
            if key != "_source":
                _remove_boost_names(item)
    return value


def create_explanation(value: float, description: str, details: Sequence[Json] = ()) -> Json:
    """Return a node of an `_explanation`, in the engine's format."""
    return {"value": float(value), "description": description, "details": list(details)}


def _explain_final_score(explanation: Json, model_score: float, final_score: float) -> Json:
    if math.isclose(model_score, final_score, rel_tol=1e-12, abs_tol=1e-20):
        return explanation | {"value": final_score}
    description = "raised above the hits that may not overtake it, from:"
    return create_explanation(final_score, description, [explanation])
