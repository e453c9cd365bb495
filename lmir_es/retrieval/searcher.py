"""The interface through which stages read an index. It applies the request's filter."""

import copy
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from lmir_es.collection.analysis import analyze_text
from lmir_es.collection.hits import HitQuery, fetch_hits_by_id, fetch_top_k, locate_documents
from lmir_es.collection.index_schema import Similarity
from lmir_es.collection.sample import estimate_from_sample
from lmir_es.collection.script_support import run_with_script_fallback
from lmir_es.collection.search_context import FieldTotals, SearchContext
from lmir_es.collection.statistics import fetch_field_statistics
from lmir_es.collection.vectors import fetch_term_vectors
from lmir_es.counts import FieldStatistics, TermVector, Token
from lmir_es.dsl.builders import all_of, filtered
from lmir_es.errors import InputError, UnsupportedError
from lmir_es.json_values import Json
from lmir_es.models.language import estimate_leave_one_out_mu
from lmir_es.models.scorer import Scorer
from lmir_es.models.scripting import build_terms_filter
from lmir_es.patterns import Pattern
from lmir_es.results import ScoredDocument
from lmir_es.retrieval import script_fields
from lmir_es.retrieval.candidate_source import fetch_calibrated_fields
from lmir_es.retrieval.from_vectors import fetch_top_k_from_vectors
from lmir_es.retrieval.in_cluster import fetch_top_k_by_script, fetch_top_k_by_similarity
from lmir_es.retrieval.vector_scoring import TopK, score_from_vectors
from lmir_es.stop_words import ENGLISH_STOP_WORDS
from lmir_es.transport.api import run_searches, run_untyped_searches
from lmir_es.transport.encoding import encode_json
from lmir_es.transport.plan import MergeableStep, Plan, run_concurrently, run_steps

T = TypeVar("T")

_STOP_WORDS = ENGLISH_STOP_WORDS | {"thei"}  # Porter's stem of "they"


class FilteredSearcher:
    """One call's view of an index. Every method that finds documents applies the filter.

    The search context is private, so a stage cannot send a search without the filter. Statistics
    cover the whole index. So do `suggest_terms` and `find_absent_ids`, and `fetch_vectors` reads
    any document that it is given: their callers must not disclose what the filter hides.
    """

    candidates: Sequence[ScoredDocument] | None = None
    """The documents to rerank, or None if the whole index is searched."""

    def __init__(self, context: SearchContext) -> None:
        self.schema = context.schema
        self.fields = context.fields
        self.named_fields = tuple(context.cache.fields)
        self.tokens = context.tokens
        self.source_cache = context.sources
        self.document_count = context.document_count
        self.is_approximate = context.is_approximate
        self.has_lengths = context.has_lengths
        self._context = context
        self._request_context = context  # without the clauses that `with_filters` adds
        self._term_visibility: dict[tuple[tuple[str, ...], str], bool] = {}
        self._results: dict[Hashable, Any] = {}

    @property
    def is_filtered(self) -> bool:
        """Whether the request or an alias has a filter."""
        return self._context.is_filtered

    @property
    def exact_statistics(self) -> bool:
        """Whether the statistics exclude deleted documents."""
        return self._context.has_exact_statistics

    def with_filters(self, clauses: Sequence[Json]) -> Self:
        """Return a searcher whose hits also match `clauses`. Unseen terms stay the same."""
        searcher = copy.copy(self)
        searcher._context, searcher._results = self._context.with_filters(clauses), {}
        return searcher

    def with_source(self, paths: tuple[str, ...]) -> Self:
        """Return a searcher whose `fetch_top_k` also reads `paths` into `source_cache`."""
        searcher = copy.copy(self)
        searcher._context = copy.copy(self._context)
        searcher._context.source_paths = paths
        return searcher

    def get_filters(self) -> list[Json]:
        """Return the clauses that every hit matches."""
        return list(self._context.filters)

    def get_totals(self, field: str) -> FieldTotals:
        """Return the document and token counts of `field`."""
        return self._context.get_totals(field)

    def is_copy(self, field: str) -> bool:
        """Return whether `field` contains only what other searched fields copy to it."""
        return self._context.is_copy_target(field)

    def get_stop_words(self, field: str) -> frozenset[str]:
        """Return the terms that feedback must not add. The default analysis indexes them."""
        return _STOP_WORDS if self.schema.has_default_analysis(field) else frozenset()

    def get_similarity(self, field: str, similarity_type: str) -> Similarity:
        """Return the similarity of that type for `field`; raise `UnsupportedError` if absent."""
        if similarity := self.fields[field].similarities.get(similarity_type):
            return similarity
        raise UnsupportedError(
            f"{field!r} in {self.schema.name!r} is not indexed with the {similarity_type} "
            "similarity; the textbook models need none"
        )

    def extract_text(self, source: Mapping[str, Any]) -> str:
        """Return the text of the ranked fields in `source`."""
        texts = [
            self.schema.extract_display_text(source, field) for field in self.named_fields or [None]
        ]
        return " · ".join(filter(None, texts))

    def analyze(self, field: str, text: str) -> Plan[list[Token]]:
        """Return the tokens of `text` from the search analyzer of `field`."""
        return analyze_text(self._context, field, text)

    def estimate_mu(self, field: str) -> Plan[float]:
        """Return the leave-one-out estimate of Dirichlet's mu for `field`."""
        return estimate_from_sample(self._context, field, estimate_leave_one_out_mu)

    def fetch_statistics(
        self, fields: Sequence[str], terms: Collection[str], *, total_freqs: bool = True
    ) -> Plan[list[FieldStatistics]]:
        """Return the counts of `terms` in each of `fields`, over the whole index."""
        return run_concurrently(
            fetch_field_statistics(self._context, f, terms, total_freqs=total_freqs) for f in fields
        )

    def look_up_terms(
        self, fields: Sequence[str], terms: Collection[str], *, total_freqs: bool = True
    ) -> Plan[tuple[list[FieldStatistics], dict[str, None]]]:
        """Return the statistics of `terms`, and those of them that no visible document contains.

        A term that only hidden documents contain must be indistinguishable from an unknown one.
        """
        statistics_plan = self.fetch_statistics(fields, terms, total_freqs=total_freqs)
        if self._request_context.is_filtered:
            counts, visible = yield from run_concurrently(
                [statistics_plan, self._find_visible_terms(fields, terms)]
            )
        else:
            counts = yield from statistics_plan
            visible = {term for field in counts for term in terms if field.terms[term].doc_freq}
        return counts, {term: None for term in terms if term not in visible}

    def _find_visible_terms(self, fields: Sequence[str], terms: Collection[str]) -> Plan[set[str]]:
        key, visibility = tuple(fields), self._term_visibility
        uncached_terms = [term for term in terms if (key, term) not in visibility]
        body = {"size": 0, "terminate_after": 1, "track_total_hits": 1}
        filters = self._request_context.filters
        queries = (
            all_of([build_terms_filter(fields, [term]), *filters]) for term in uncached_terms
        )
        responses = yield from run_searches(
            self.schema.build_search(self.schema.name, body | {"query": query}) for query in queries
        )
        for term, response in zip(uncached_terms, responses, strict=True):
            visibility[key, term] = response["hits"]["total"]["value"] > 0
        return {term for term in terms if visibility[key, term]}

    def suggest_terms(self, suggesters_by_field: Mapping[str, Json]) -> Plan[Json]:
        """Return the entries of term suggesters by name.

        Suggesters ignore the filter, so the caller must confirm a term before it shows it.
        """
        # The engine rejects a suggester on an index that lacks its field.
        by_target: dict[str, Json] = defaultdict(dict)
        for field, suggesters in suggesters_by_field.items():
            names = [index.name for index in self.schema.list_indices_with_field(field)]
            is_in_all_indices = len(names) == len(self.schema.indices)
            by_target[self.schema.name if is_in_all_indices else ",".join(names)] |= suggesters
        body = {"size": 0, "query": {"match_none": {}}}
        responses = yield from run_untyped_searches(
            self.schema.build_search(target, body | {"suggest": suggest})
            for target, suggest in by_target.items()
        )
        return dict(item for response in responses for item in response.get("suggest", {}).items())

    def search(self, query: Json, body: Json, **options: str) -> Plan[Json]:
        """Return the response to `body` with the filtered `query`, and URL `options`.

        Concurrent calls share one request.
        """
        body = body | {"query": filtered(query, self._context.filters)}
        step = MergeableStep(
            run_untyped_searches, self.schema.build_search(self.schema.name, body, options)
        )
        response: Json = (yield from run_steps([step]))[0]
        return response

    def locate(self, ids: Iterable[str]) -> Plan[list[ScoredDocument]]:
        """Return the visible documents that have one of `ids`."""
        return locate_documents(self._context, ids)

    def find_absent_ids(self, ids: Sequence[str]) -> Plan[list[str]]:
        """Return those of `ids` that neither a visible nor a hidden document has."""
        query = HitQuery({"match_all": {}}, ignores_filters=True)
        existing_ids = {
            document.id for document in (yield from fetch_hits_by_id(self._context, query, ids))
        }
        return [id_ for id_ in ids if id_ not in existing_ids]

    def fetch_vectors(
        self, fields: Sequence[str], documents: Sequence[ScoredDocument], terms: Iterable[str] = ()
    ) -> Plan[list[list[TermVector] | None]]:
        """Return each document's vectors by field, or None if it was updated or deleted.

        `documents` must be hits of this searcher. The patterns among `terms` are counted too.
        """
        self._check_vectors(fields)
        return fetch_term_vectors(
            self._context, fields, documents, [t for t in terms if isinstance(t, Pattern)]
        )

    def _check_vectors(self, fields: Sequence[str]) -> None:
        for field in fields:
            if reason := self.fields[field].unscorable_reason:
                raise UnsupportedError(reason)

    def fetch_top_k(self, scorer: Scorer, k: int, *, versions: bool = False) -> Plan[TopK]:
        """Return the top `k` by `scorer`. Set `versions` if their vectors will be fetched."""
        if scorer.similarity:
            field = self.get_similarity(scorer.fields[0], scorer.similarity).field
            return fetch_top_k_by_similarity(self._context, scorer, field, k)
        return run_with_script_fallback(
            self._context,
            "score",
            lambda: self._fetch_top_k_by_formula(scorer, k, versions, has_scripts=True),
            lambda: self._fetch_top_k_by_formula(scorer, k, versions, has_scripts=False),
        )

    def _fetch_top_k_by_formula(
        self, scorer: Scorer, k: int, versions: bool, *, has_scripts: bool
    ) -> Plan[TopK]:
        fields = [script_fields.get_script_field(self._context, field) for field in scorer.fields]
        # The query of a binary scorer has only constant scores, and no script.
        is_exact = scorer.is_binary or (has_scripts and all(field.has_lengths for field in fields))
        if is_exact and (script := scorer.build_script(fields)):
            return fetch_top_k_by_script(self._context, scorer, fields, script, k, versions)
        self._check_vectors(scorer.fields)
        if self.is_approximate and has_scripts:
            return self._fetch_top_k_with_engine_lengths(scorer, k, versions)
        return fetch_top_k_from_vectors(self._context, scorer, k)

    def _fetch_top_k_with_engine_lengths(
        self, scorer: Scorer, k: int, versions: bool
    ) -> Plan[TopK]:
        """Score in the cluster with the engine's rounded lengths, which saves reading vectors."""
        fields = yield from fetch_calibrated_fields(self._context, scorer)
        is_usable = all(f.engine_bm25 is not None and f.schema.has_positions for f in fields)
        if is_usable and (script := scorer.build_script(fields)):
            return (
                yield from fetch_top_k_by_script(self._context, scorer, fields, script, k, versions)
            )
        return (yield from fetch_top_k_from_vectors(self._context, scorer, k))

    def get_unranked_top(self, k: int) -> TopK:
        """Return the top `k` of a query that has no known term."""
        return TopK([], "cluster", True)

    def fetch_top_k_by_query(
        self, query: Json, k: int, **options: str
    ) -> Plan[list[ScoredDocument]]:
        """Return the top `k` by the engine's scores for `query`, with URL `options`."""
        documents, _ = yield from fetch_top_k(
            self._context, HitQuery(query, include_versions=True, options=options), k
        )
        return documents

    def score_by_query(
        self, query: Json, documents: Sequence[ScoredDocument], **options: Any
    ) -> Plan[list[ScoredDocument]]:
        """Return those of `documents` that match `query`, with the engine's scores, best first."""
        scores = self._results.setdefault(encode_json([query, options]), {})
        ids = [document.id for document in documents if document.index_key not in scores]
        hits = yield from fetch_hits_by_id(self._context, HitQuery(query, options=options), ids)
        for document in documents:
            scores.setdefault(document.index_key, None)
        scores |= {hit.index_key: hit.score for hit in hits}
        matches = (document for document in documents if scores[document.index_key] is not None)
        return sorted(
            (document.with_score(scores[document.index_key]) for document in matches), reverse=True
        )

    def memoize(self, key: Hashable, plan: Plan[T]) -> Plan[T]:
        """Run `plan` once per `key`. A sweep repeats a custom stage's call at every point."""
        if key not in self._results:
            self._results[key] = yield from plan
        result: T = self._results[key]
        return result


class CandidateSearcher(FilteredSearcher):
    """A searcher that ranks only `documents`, and takes feedback only from them."""

    candidates: Sequence[ScoredDocument]

    def __init__(self, parent: FilteredSearcher, documents: Sequence[ScoredDocument]) -> None:
        vars(self).update(vars(parent))
        self._parent, self.candidates, self._results = parent, documents, {}

    def get_filters(self) -> list[Json]:
        return [
            *super().get_filters(),
            {"terms": {"_id": [document.id for document in self.candidates]}},
        ]

    def locate(self, ids: Iterable[str]) -> Plan[list[ScoredDocument]]:
        candidate_ids = {document.id for document in self.candidates}
        return super().locate(id_ for id_ in ids if id_ in candidate_ids)

    def fetch_vectors(
        self, fields: Sequence[str], documents: Sequence[ScoredDocument], terms: Iterable[str] = ()
    ) -> Plan[list[list[TermVector] | None]]:
        return self._parent.fetch_vectors(fields, documents, terms)

    def fetch_top_k(self, scorer: Scorer, k: int, *, versions: bool = False) -> Plan[TopK]:
        if scorer.similarity:
            raise InputError("the engine-* models cannot rerank; choose a textbook model")
        term_vectors = yield from self.fetch_vectors(scorer.fields, self.candidates, scorer.terms)
        documents = score_from_vectors(scorer, self.candidates, term_vectors, matches_only=versions)
        return TopK(documents[:k], "reranker", False)

    def get_unranked_top(self, k: int) -> TopK:
        # The candidates tie, and keep their order.
        return TopK(
            [document.with_score(0.0) for document in self.candidates[:k]], "reranker", False
        )

    def fetch_top_k_by_query(
        self, query: Json, k: int, **options: str
    ) -> Plan[list[ScoredDocument]]:
        return (yield from self.score_by_query(query, self.candidates, **options))[:k]

    def memoize(self, key: Hashable, plan: Plan[T]) -> Plan[T]:
        return self._parent.memoize((key, *(document.key for document in self.candidates)), plan)
