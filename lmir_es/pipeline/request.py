"""The validated arguments of one call, and the plans that execute it."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

from lmir_es.collection.cache import IndexCache
from lmir_es.collection.dsl_input import Dsl, parse_query_clause
from lmir_es.collection.filters import Filters, Where
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.session import open_search
from lmir_es.errors import InputError
from lmir_es.limits import MAX_K
from lmir_es.pipeline.auto.variants import build_variant_text
from lmir_es.pipeline.candidates import (
    locate_by_vectors,
    parse_documents,
    require_document,
    require_documents,
)
from lmir_es.pipeline.custom_stages import DslRetriever
from lmir_es.pipeline.query import (
    AnalyzedQuery,
    ParsedQuery,
    QueryInput,
    Synonyms,
    Thesaurus,
    is_analyzed,
    parse_weighted_texts,
)
from lmir_es.pipeline.reranking import RerankStage
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.sources import (
    FieldSelection,
    attach_hits,
    build_source_option,
    fetch_raw_hits,
)
from lmir_es.pipeline.stage import Stage, apply_all_corrections
from lmir_es.pipeline.synonyms import merge_synonym_tokens
from lmir_es.results import Explanation, Ranking, ScoredDocument, Term
from lmir_es.retrieval.searcher import CandidateSearcher, FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

T = TypeVar("T")

_FIRST_STAGE_DEPTH = 2000
_QUERIES_PER_BATCH = 32
_HITS_PER_BATCH = 12_000
_CHARACTERS_PER_BATCH = 50_000  # a query's clauses take hundreds of bytes for each character


class SearchOptions(TypedDict, total=False):
    """The options that every ranking method takes."""

    filter: Dsl | Sequence[Dsl] | None
    """Query DSL that every hit, and every feedback document, must match."""
    where: Where | None
    """A filter by field values, such as {"tenant": "A"}. A list matches any of its values."""
    synonyms: Synonyms | None
    """{"car": ["auto"]} adds `auto` at half weight to queries that have `car`."""


class OpenedSearch(NamedTuple):
    """A searcher, the stage with its defaults resolved, and the analyzed queries."""

    searcher: FilteredSearcher
    stage: Stage
    queries: list[AnalyzedQuery]


def is_integer_between(value: int, minimum: int, maximum: int) -> bool:
    """Return whether `value` is an integer, other than a bool, from `minimum` to `maximum`."""
    is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
    return is_integer and minimum <= value <= maximum


def check_count(name: str, value: int) -> int:
    """Return `value` as an int; raise `InputError` for `name` unless it is from 1 to `MAX_K`."""
    if not is_integer_between(value, 1, MAX_K):
        raise InputError(f"{name} must be an integer from 1 to {MAX_K:,}, not {value!r}")
    return int(value)


class _RankingTerms(dict[str, float]):
    """`Ranking.terms`, which resolve to the original query if passed back to the same model.

    Otherwise the model would weight and expand its own output a second time.
    """

    def __init__(self, ranking: Ranking, stage: Stage, parsed: ParsedQuery) -> None:
        super().__init__({t if is_analyzed(t) else Term(t): w for t, w in ranking.terms.items()})
        self._origin = (str(stage), ranking.model), ranking.terms, parsed

    def get_original_query(self, stage: Stage) -> ParsedQuery | None:
        """Return the original query, or None if the terms were edited or are not from `stage`."""
        specs, terms, parsed = self._origin
        return parsed if str(stage) in specs and self == terms else None


class SearchRequest:
    """The model, filter and options that the queries of one call share."""

    def __init__(
        self,
        cache: IndexCache,
        model: ModelLike,
        k: int,
        source: FieldSelection = False,
        first_stage: Dsl | None = None,
        **options: Unpack[SearchOptions],
    ) -> None:
        for name in options.keys() - SearchOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        self.stage = resolve_model(model)
        self.k = check_count("k", k)
        self.source = [source] if isinstance(source, str) else source
        self.first_stage = None if first_stage is None else parse_query_clause(first_stage)
        self._cache = cache
        self._filters = Filters(options.get("filter"), options.get("where"))
        self._thesaurus = Thesaurus.parse(options.get("synonyms"))

    def parse_query(self, query: QueryInput, relevant: Iterable[Any] = ()) -> ParsedQuery:
        """Validate `query` and its `relevant` documents; raise `InputError` if they are invalid."""
        if isinstance(relevant, Mapping) and "hits" not in relevant:  # ids with their grades
            relevant = [id_ for id_, grade in relevant.items() if grade > 0]
        relevant_documents = parse_documents(relevant)
        if relevant_documents and not self.stage.traits.supports_judgements:
            raise InputError(
                f"{str(self.stage).partition('(')[0]} cannot use relevant documents; choose bm25, "
                "bim, auto, or a model with feedback such as dirichlet+rm3"
            )
        original = isinstance(query, _RankingTerms) and query.get_original_query(self.stage)
        if original and not relevant_documents:
            return original
        return ParsedQuery(parse_weighted_texts(query), self._thesaurus, relevant_documents)

    def open(
        self,
        parsed_queries: Sequence[ParsedQuery],
        callback: Callable[[OpenedSearch], Plan[T]],
        *,
        extra_texts: Sequence[str] = (),
        fresh: bool = False,
        exact: bool = False,
    ) -> Plan[T]:
        """Analyze `parsed_queries` and run `callback`, again if the cached index state was stale.

        `extra_texts` are analyzed into `searcher.tokens`, and not counted. `fresh` reloads the
        index state first. `exact` rules out approximate statistics.
        """
        traits = self.stage.traits
        texts = [text for q in parsed_queries for text in q.texts if not is_analyzed(text)]
        thesauri = {id(parsed.thesaurus): parsed.thesaurus for parsed in parsed_queries}
        synonym_texts = [text for thesaurus in thesauri.values() for text in thesaurus.list_texts()]
        variant_texts = map(build_variant_text, texts if traits.uses_variants else ())
        return open_search(
            self._cache,
            partial(self.stage.list_fields, named_fields=self._cache.fields),
            texts,
            self._filters,
            partial(self._prepare_and_run, parsed_queries, texts, callback),
            variant_texts=[text for text in variant_texts if text],
            extra_texts=[*extra_texts, *synonym_texts],
            reload_schema=fresh,
            allow_approximate=traits.is_approximate and not exact,
        )

    def _prepare_and_run(
        self,
        parsed_queries: Sequence[ParsedQuery],
        texts: Sequence[str],
        callback: Callable[[OpenedSearch], Plan[T]],
        context: SearchContext,
    ) -> Plan[T]:
        searcher = FilteredSearcher(context)
        stage = yield from self.stage.resolve_defaults(searcher)
        tokens = yield from merge_synonym_tokens(context, texts)
        relevant = yield from run_concurrently(
            require_documents(searcher, parsed.relevant) for parsed in parsed_queries
        )
        queries = [
            AnalyzedQuery(parsed, tokens, documents)
            for parsed, documents in zip(parsed_queries, relevant, strict=True)
        ]
        return (yield from callback(OpenedSearch(searcher, stage, queries)))

    def search(self, parsed: ParsedQuery, candidates: Any = None) -> Plan[Ranking]:
        """Return the ranking for `parsed`: of `candidates`, or by default of the whole index."""
        documents = None if candidates is None else parse_documents(candidates)
        return (yield from self.search_all([parsed], documents))[0]

    def search_all(
        self,
        parsed_queries: Sequence[ParsedQuery],
        candidates: Sequence[ScoredDocument] | None = None,
    ) -> Plan[list[Ranking]]:
        """Return a ranking for each of `parsed_queries`. Their searches share requests."""
        # Candidates are scored exactly, from vectors that are cached by revision.
        exact = bool(candidates or self.first_stage)
        return self.open(parsed_queries, partial(self._run_queries, candidates), exact=exact)

    def _run_queries(
        self, candidates: Sequence[ScoredDocument] | None, opened: OpenedSearch
    ) -> Plan[list[Ranking]]:
        searcher, stage, queries = opened
        return run_concurrently(
            self._run_query(searcher, stage, query, candidates) for query in queries
        )

    def _run_query(
        self,
        searcher: FilteredSearcher,
        stage: Stage,
        query: AnalyzedQuery,
        candidates: Sequence[ScoredDocument] | None,
    ) -> Plan[Ranking]:
        missing_ids: list[str] = []
        if candidates is not None:
            documents, missing_ids = yield from locate_by_vectors(searcher, candidates)
            searcher = CandidateSearcher(searcher, documents)
        ranking = yield from self.rank(searcher, stage, query, self.k)
        if missing_ids:
            ranking = dataclasses.replace(ranking, missing=(*missing_ids, *ranking.missing))
        if not self.source:
            return ranking
        hits = yield from fetch_raw_hits(
            searcher, ranking.scored_documents, build_source_option(self.source)
        )
        return attach_hits(searcher, ranking, hits, source=True)

    def rank(
        self, searcher: FilteredSearcher, stage: Stage, query: AnalyzedQuery, k: int
    ) -> Plan[Ranking]:
        """Return the final top `k` of `stage`, without sources."""
        ranking = yield from self.add_first_stage(stage).rank(searcher, query, k)
        return dataclasses.replace(
            ranking,
            model=str(stage),
            terms=_RankingTerms(ranking, self.stage, query.parsed),
            exact_statistics=searcher.exact_statistics,
        )

    def add_first_stage(self, stage: Stage) -> Stage:
        """Return `stage` as a reranker of the hits of `first_stage`, if the request has one."""
        if self.first_stage is None:
            return stage
        first = DslRetriever(label="first stage", dsl=self.first_stage)
        depth = max(self.k, self._cache.budget or _FIRST_STAGE_DEPTH)
        return RerankStage(parts=(first, stage), depth=depth)

    def plan_batches(
        self, queries: Mapping[str, QueryInput], relevant: Mapping[str, Iterable[Any]]
    ) -> Iterator[Plan[list[tuple[str, Ranking]]]]:
        """Yield a plan for each batch of `queries`, which returns their ids and rankings."""
        # Even a short list is split, so that the cluster and this process work at the same time.
        size = min(_QUERIES_PER_BATCH, _HITS_PER_BATCH // self.k, max(4, len(queries) // 6))
        batch: dict[str, ParsedQuery] = {}
        character_count = 0
        for id_, query in queries.items():
            batch[id_] = self.parse_query(query, relevant.get(id_, ()))
            character_count += sum(map(len, batch[id_].texts))
            if len(batch) >= size or character_count > _CHARACTERS_PER_BATCH:
                yield self._search_batch(batch)
                batch, character_count = {}, 0
        if batch:
            yield self._search_batch(batch)

    def _search_batch(self, batch: Mapping[str, ParsedQuery]) -> Plan[list[tuple[str, Ranking]]]:
        rankings = yield from self.search_all(list(batch.values()))
        return list(zip(batch, rankings, strict=True))

    def explain(self, parsed: ParsedQuery, document: object) -> Plan[Explanation]:
        """Return the components of the score of `document`, an id or a hit."""
        # The engine's similarity parameters can change while the documents stay the same.
        return self.open([parsed], partial(_explain_document, document), fresh=True)


def _explain_document(document: object, opened: OpenedSearch) -> Plan[Explanation]:
    searcher, stage, [query] = opened
    located = yield from require_document(searcher, document)
    explanation = yield from stage.explain(searcher, query, located)
    query = yield from apply_all_corrections(stage, searcher, query)
    return dataclasses.replace(explanation, corrections=query.corrections or {})
