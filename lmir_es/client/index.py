"""`Index` and `AsyncIndex`, which run the same plans with different drivers."""

import dataclasses
import functools
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, Unpack

from lmir_es.collection.cache import IndexCache
from lmir_es.collection.dsl_input import Dsl
from lmir_es.counts import FieldStatistics, Token
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import DEFAULT_WINDOW, MAX_K
from lmir_es.pipeline import inspection
from lmir_es.pipeline.page.options import PageOptions, has_page_options, remove_page_options
from lmir_es.pipeline.page.results_page import ResultsPage
from lmir_es.pipeline.query import QueryInput
from lmir_es.pipeline.request import SearchOptions, SearchRequest, check_count
from lmir_es.pipeline.saved_models import ModelLike
from lmir_es.results import Explanation, Hit, Ranking, RankingOrigin
from lmir_es.transport.drivers import AsyncDriver, Driver
from lmir_es.transport.plan import Plan

if TYPE_CHECKING:
    from lmir_es.pipeline.search_body import BodySearcher

Queries: TypeAlias = Mapping[str, QueryInput] | Iterable[Any] | str | os.PathLike[str]
_Driver = TypeVar("_Driver", Driver, AsyncDriver)


def load_queries_by_id(queries: Queries) -> Mapping[str, QueryInput]:
    """Return `queries` by id. The texts of a list get their indices as ids."""
    if isinstance(queries, Mapping):
        return queries
    if isinstance(queries, list | tuple) and all(isinstance(query, str) for query in queries):
        return {str(index): query for index, query in enumerate(queries)}
    from lmir_es.formats import read_queries

    return read_queries(queries)


def _plan_search(
    request: SearchRequest, query: QueryInput, relevant: Iterable[str], options: PageOptions
) -> Plan[Ranking]:
    if has_page_options(options):
        return ResultsPage(request, query, relevant, options).search()
    return request.search(request.parse_query(query, relevant))


class _BaseIndex(Generic[_Driver]):
    """The state that `Index` and `AsyncIndex` share."""

    def __init__(
        self, driver: _Driver, name: str, field: str | Sequence[str] | None, budget: int | None
    ) -> None:
        if not isinstance(name, str) or not name.strip(".") or name.startswith("_"):
            raise InputError(f"{name!r} is not an index name")
        self.name = name
        self._driver: _Driver = driver
        fields = [field] if isinstance(field, str) else field or ()
        checked_budget = None if budget is None else check_count("budget", budget)
        self._cache = IndexCache(name, tuple(dict.fromkeys(fields)), checked_budget)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    @functools.cached_property
    def _body_searcher(self) -> "BodySearcher":
        from lmir_es.pipeline.search_body import BodySearcher  # its libraries are slow to import

        return BodySearcher(self._cache)

    def _attach_origin(self, request: SearchRequest, ranking: Ranking) -> Ranking:
        if not request.source:
            return ranking
        return dataclasses.replace(ranking, origin=RankingOrigin(self._driver, request))

    def _plan_explanation(
        self,
        query: QueryInput,
        id: str | Hit,
        model: ModelLike,
        relevant: Iterable[str],
        options: SearchOptions,
    ) -> Plan[Explanation]:
        request = SearchRequest(self._cache, model, 1, **options)
        return request.explain(request.parse_query(query, relevant), id)


class Index(_BaseIndex[Driver]):
    """An index, alias or pattern to rank. It writes nothing and is safe across threads."""

    def search(
        self,
        query: QueryInput,
        model: ModelLike = "auto",
        k: int = 10,
        *,
        source: bool | Sequence[str] = False,
        relevant: Iterable[str] = (),
        first_stage: Dsl | None = None,
        **options: Unpack[PageOptions],
    ) -> Ranking:
        """Return the top `k` of the whole index.

        Args:
            query: A text, or texts mapped to weights.
            model: A spec such as `bm25(k1=0.9)`, a saved model's name, or a stage.
            k: The maximum number of hits.
            source: True to return each hit's document, or the names of the fields to return.
            relevant: The ids of documents to use as relevance feedback.
            first_stage: Query DSL whose top `budget` hits are reranked instead. The value
                "{{query}}" in it stands for the query's text.
            **options: `filter`, `where`, `synonyms` and the other `PageOptions`.

        Returns:
            The hits, best first.

        Raises:
            InputError: An argument is invalid.
            UnsupportedError: `model` cannot rank this index.
            ClusterError: A request failed.
        """
        request = SearchRequest(
            self._cache, model, k, source, first_stage, **remove_page_options(options)
        )
        ranking = self._driver.run(_plan_search(request, query, relevant, options))
        return self._attach_origin(request, ranking)

    def search_body(
        self,
        body: Dsl | bytes,
        model: ModelLike = "auto",
        *,
        params: Mapping[str, Any] | None = None,
        window: int = DEFAULT_WINDOW,
        embeddings: str | os.PathLike[str] | None = None,
    ) -> Json:
        """Run a search body, and rerank its top hits.

        Args:
            body: The body of a `_search` request.
            model: The model that reranks.
            params: The URL parameters of `_search`.
            window: The number of hits to rerank.
            embeddings: A Model2Vec model, as a directory or a name on the model hub.

        Returns:
            The engine's response. Its `lmir_es` key says whether it was reranked, and how.

        Raises:
            InputError: An argument is invalid.
            ClusterError: The engine rejected `body`, or a request failed.
        """
        plan = self._body_searcher.search(body, model, params or {}, window, embeddings)
        return self._driver.run(plan)

    def run(
        self,
        queries: Queries,
        model: ModelLike = "auto",
        k: int = 1000,
        *,
        source: bool | Sequence[str] = False,
        relevant: Mapping[str, Iterable[str]] | None = None,
        first_stage: Dsl | None = None,
        **options: Unpack[SearchOptions],
    ) -> Iterator[tuple[str, Ranking]]:
        """Search for many queries, in batches. For the other arguments, see `Index.search`.

        Args:
            queries: Ids mapped to queries, a file, a data frame or a list of texts.
            relevant: By query id, the ids of documents to use as relevance feedback.

        Returns:
            An iterator of each query's id and ranking, in order. `dict()` collects them.
        """
        request = SearchRequest(self._cache, model, k, source, first_stage, **options)
        batches = self._driver.stream_results(
            request.plan_batches(load_queries_by_id(queries), relevant or {})
        )
        return (
            (id_, self._attach_origin(request, ranking))
            for batch in batches
            for id_, ranking in batch
        )

    def rerank(
        self,
        query: QueryInput,
        candidates: Any,
        model: ModelLike = "auto",
        k: int = MAX_K,
        *,
        source: bool | Sequence[str] = False,
        relevant: Iterable[str] = (),
        **options: Unpack[SearchOptions],
    ) -> Ranking:
        """Score given documents in Python. For the other arguments, see `Index.search`.

        Args:
            candidates: Ids, hits, a `Ranking` or a client's search response.

        Returns:
            The candidates, best first, scored with the whole index's statistics. `missing` lists
            those that the index lacks or the filter excludes.
        """
        request = SearchRequest(self._cache, model, k, source, **options)
        plan = request.search(request.parse_query(query, relevant), candidates)
        return self._attach_origin(request, self._driver.run(plan))

    def explain(
        self,
        query: QueryInput,
        id: str | Hit,
        model: ModelLike = "auto",
        *,
        relevant: Iterable[str] = (),
        **options: Unpack[SearchOptions],
    ) -> Explanation:
        """Explain one document's score. For the other arguments, see `Index.search`.

        Args:
            id: The document's id, or its hit.

        Returns:
            Each term's share of the score, and why the engine's score differs from it.

        Raises:
            NotFoundError: The index lacks the document, or the filter excludes it.
        """
        return self._driver.run(self._plan_explanation(query, id, model, relevant, options))

    def tokens(self, text: str, field: str | None = None) -> list[Token]:
        """Return the tokens of `text` from the search analyzer of `field`."""
        return self._driver.run(inspection.analyze_text(self._cache, text, field))

    def statistics(self, terms: str | Iterable[str], field: str | None = None) -> FieldStatistics:
        """Return the live counts in `field` of `terms`: a text, or a list of indexed terms."""
        return self._driver.run(inspection.fetch_term_statistics(self._cache, terms, field))

    def vector(self, id: str | Hit, field: str | None = None) -> dict[str, int]:
        """Return the term frequencies in `field` of document `id`, or raise `NotFoundError`."""
        return self._driver.run(inspection.fetch_term_vector(self._cache, id, field))


class AsyncIndex(_BaseIndex[AsyncDriver]):
    """`Index` for asyncio, with the same arguments and results."""

    async def search(
        self,
        query: QueryInput,
        model: ModelLike = "auto",
        k: int = 10,
        *,
        source: bool | Sequence[str] = False,
        relevant: Iterable[str] = (),
        first_stage: Dsl | None = None,
        **options: Unpack[PageOptions],
    ) -> Ranking:
        """See `Index.search`."""
        request = SearchRequest(
            self._cache, model, k, source, first_stage, **remove_page_options(options)
        )
        ranking = await self._driver.run(_plan_search(request, query, relevant, options))
        return self._attach_origin(request, ranking)

    async def search_body(
        self,
        body: Dsl | bytes,
        model: ModelLike = "auto",
        *,
        params: Mapping[str, Any] | None = None,
        window: int = DEFAULT_WINDOW,
        embeddings: str | os.PathLike[str] | None = None,
    ) -> Json:
        """See `Index.search_body`."""
        plan = self._body_searcher.search(body, model, params or {}, window, embeddings)
        return await self._driver.run(plan)

    async def run(
        self,
        queries: Queries,
        model: ModelLike = "auto",
        k: int = 1000,
        *,
        source: bool | Sequence[str] = False,
        relevant: Mapping[str, Iterable[str]] | None = None,
        first_stage: Dsl | None = None,
        **options: Unpack[SearchOptions],
    ) -> AsyncIterator[tuple[str, Ranking]]:
        """See `Index.run`."""
        request = SearchRequest(self._cache, model, k, source, first_stage, **options)
        async for batch in self._driver.stream_results(
            request.plan_batches(load_queries_by_id(queries), relevant or {})
        ):
            for id_, ranking in batch:
                yield id_, self._attach_origin(request, ranking)

    async def rerank(
        self,
        query: QueryInput,
        candidates: Any,
        model: ModelLike = "auto",
        k: int = MAX_K,
        *,
        source: bool | Sequence[str] = False,
        relevant: Iterable[str] = (),
        **options: Unpack[SearchOptions],
    ) -> Ranking:
        """See `Index.rerank`."""
        request = SearchRequest(self._cache, model, k, source, **options)
        plan = request.search(request.parse_query(query, relevant), candidates)
        return self._attach_origin(request, await self._driver.run(plan))

    async def explain(
        self,
        query: QueryInput,
        id: str | Hit,
        model: ModelLike = "auto",
        *,
        relevant: Iterable[str] = (),
        **options: Unpack[SearchOptions],
    ) -> Explanation:
        """See `Index.explain`."""
        return await self._driver.run(self._plan_explanation(query, id, model, relevant, options))

    async def tokens(self, text: str, field: str | None = None) -> list[Token]:
        """See `Index.tokens`."""
        return await self._driver.run(inspection.analyze_text(self._cache, text, field))

    async def statistics(
        self, terms: str | Iterable[str], field: str | None = None
    ) -> FieldStatistics:
        """See `Index.statistics`."""
        return await self._driver.run(inspection.fetch_term_statistics(self._cache, terms, field))

    async def vector(self, id: str | Hit, field: str | None = None) -> dict[str, int]:
        """See `Index.vector`."""
        return await self._driver.run(inspection.fetch_term_vector(self._cache, id, field))
