"""A cluster and the management of its indices. Indexing code is imported on first use."""

import functools
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from lmir_es.client.index import AsyncIndex, Index
from lmir_es.collection.filters import Where
from lmir_es.errors import InputError
from lmir_es.transport.drivers import AsyncDriver, Driver
from lmir_es.transport.engine_info import fetch_engine_info

if TYPE_CHECKING:
    from lmir_es.formats import Columns, Source
    from lmir_es.indexing.embedding import EmbedFunction
    from lmir_es.indexing.files import FileRegistry
    from lmir_es.indexing.indices import IndexInfo
    from lmir_es.indexing.records import IndexRecord
    from lmir_es.indexing.writing import LoadReport, ProgressCallback

_INDEX_CACHE_SIZE = 8


class IndexOptions(TypedDict, total=False):
    """The options of a new index: its language, shard counts and field mappings."""

    language: str | None
    shards: int | None
    replicas: int | None
    types: Mapping[str, str] | None  # text, keyword, integer, number, date or boolean, by field
    mapping: Mapping[str, Any] | None  # an engine mapping fragment, for any other field


def _collect_parameters(mu: Any, lambda_: Any, k1: Any, b: Any) -> dict[str, float]:
    values = {"mu": mu, "lambda": lambda_, "k1": k1, "b": b}
    return {name: value for name, value in values.items() if value is not None}


class Cluster:
    """A thread-safe connection to a cluster, as `connect` returns it. It is a context manager."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._get_index = functools.lru_cache(_INDEX_CACHE_SIZE)(functools.partial(Index, driver))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, unless they belong to the application's client."""
        self._driver.close()

    def index(
        self, name: str, field: str | Sequence[str] | None = None, *, budget: int | None = None
    ) -> Index:
        """Return a handle for searching an index. No request is sent yet.

        Args:
            name: An index, alias or pattern.
            field: The text fields to rank by. By default they are inferred from the mapping.
            budget: The maximum number of documents to read in one step of a search: candidates,
                ties, document lengths or `first_stage` hits.
        """
        return self._get_index(name, tuple(field) if isinstance(field, list) else field, budget)

    def engine(self) -> str:
        """Return the engine's name and version, such as `OpenSearch 3.5.0`."""
        return str(self._driver.run(fetch_engine_info()))

    def indices(self, pattern: str = "*") -> list["IndexInfo"]:
        """Return a description of each index that matches `pattern`."""
        from lmir_es.indexing import indices

        return self._driver.run(indices.fetch_index_info(pattern))

    def create_index(
        self,
        name: str,
        *,
        mu: float | None = None,
        lambda_: float | None = None,
        k1: float | None = None,
        b: float | None = None,
        **options: Unpack[IndexOptions],
    ) -> Index:
        """Create an empty index.

        Args:
            name: The index's name.
            mu, lambda_, k1, b: The parameters of the `engine-*` models.
            **options: `language`, `shards`, `replicas`, `types` and `mapping`.

        Returns:
            A handle for searching the index.

        Raises:
            LmirError: The index exists, or an option is invalid.
        """
        from lmir_es.indexing import definitions, indices

        parameters = _collect_parameters(mu, lambda_, k1, b)
        config = definitions.RequestedConfig(parameters=parameters, **options)
        self._driver.run(indices.create_index(name, config))
        return self.index(name)

    def set_parameters(
        self,
        name: str,
        *,
        mu: float | None = None,
        lambda_: float | None = None,
        k1: float | None = None,
        b: float | None = None,
    ) -> None:
        """Set `mu`, `lambda_`, `k1` or `b` for the `engine-*` models; `name` is closed briefly."""
        from lmir_es.indexing import indices

        indices.set_parameters(self._driver, name, _collect_parameters(mu, lambda_, k1, b))

    def delete_index(self, name: str, *, force: bool = False) -> None:
        """Delete the index `name`. One that lmir_es did not create needs `force`."""
        from lmir_es.indexing import indices

        self._driver.run(indices.delete_index(name, force=force))

    def load(
        self,
        name: str,
        *sources: "Source",
        prune: bool = False,
        encoding: str | None = None,
        columns: "Columns | None" = None,
        passages: int | None = None,
        overlap: int = 0,
        decimal: str | None = None,
        embed: "EmbedFunction | None" = None,
        vector_field: str = "embedding",
        embed_batch_size: int = 64,
        progress: "ProgressCallback" = None,
        **options: Unpack[IndexOptions],
    ) -> "LoadReport":
        """Add documents to an index, creating it if it does not exist.

        Args:
            name: The index's name.
            *sources: Files, directories, rows or data frames.
            prune: Remove the documents whose files are no longer in the directories in `sources`.
            encoding: The encoding of text files.
            columns: The columns that contain each document's id and text.
            passages: Split each text into passages of at most this many characters.
            overlap: The number of characters that consecutive passages share.
            decimal: The decimal separator of ambiguous numbers such as `1.200`.
            embed: A function that takes a list of texts and returns their vectors.
            vector_field: The field that stores those vectors.
            embed_batch_size: The maximum number of texts in one call of `embed`.
            progress: A function that is called as documents are written.
            **options: As for `create_index`. A new type for an existing field first runs `upgrade`.

        Returns:
            A report of the documents that were created, replaced and rejected.

        Raises:
            InputError: A source or an option is invalid.
            ClusterError: The cluster rejected a request or was unavailable.
        """
        from lmir_es.indexing import definitions, embedding, files, loading, numbers

        if prune and not any(isinstance(s, str | PathLike) and Path(s).is_dir() for s in sources):
            raise InputError("prune needs a directory among the sources")
        registry = files.FileRegistry(self._driver, name, encoding)
        records = _read_records(sources, encoding, columns, passages, overlap, registry)
        report = loading.load_records(
            self._driver,
            name,
            embedding.embed_records(records, embed, vector_field, embed_batch_size),
            definitions.RequestedConfig(**options),
            progress,
            are_passages=bool(passages),
            numbers=numbers.NumberNormalizer(decimal),
        )
        registry.reconcile_files(report, prune=prune)
        return report

    def remove(
        self, name: str, ids: Iterable[str] | str | None = None, *, where: Where | None = None
    ) -> int:
        """Remove documents, with their passages.

        Args:
            name: The index's name.
            ids: The ids of the documents.
            where: Field values that the documents must also have.

        Returns:
            The number of removed documents.
        """
        from lmir_es.indexing import removal

        return self._driver.run(removal.remove_documents(name, ids, where))

    def rebuild(
        self,
        alias: str,
        *sources: "Source",
        delete_old: bool = False,
        encoding: str | None = None,
        columns: "Columns | None" = None,
        passages: int | None = None,
        overlap: int = 0,
        decimal: str | None = None,
        embed: "EmbedFunction | None" = None,
        vector_field: str = "embedding",
        embed_batch_size: int = 64,
        progress: "ProgressCallback" = None,
        **options: Unpack[IndexOptions],
    ) -> "LoadReport":
        """Load a new index, then atomically move an alias to it. A failure changes nothing.

        Args:
            alias: The alias to move.
            *sources: See `Cluster.load`, for the other arguments too.
            delete_old: Delete the index that the alias pointed to.

        Returns:
            The report of the load.
        """
        from lmir_es.indexing import definitions, embedding, files, numbers, rebuilding

        registry = files.FileRegistry(self._driver, None)
        records = _read_records(sources, encoding, columns, passages, overlap, registry)
        records = embedding.embed_records(records, embed, vector_field, embed_batch_size)
        config = definitions.RequestedConfig(**options)
        normalizer = numbers.NumberNormalizer(decimal)
        return rebuilding.rebuild_alias(
            self._driver, alias, records, config, delete_old, progress, normalizer
        )

    def copy(
        self,
        source: str,
        name: str,
        *,
        field: str | None = None,
        title_field: str | None = None,
        progress: "ProgressCallback" = None,
        **options: Unpack[IndexOptions],
    ) -> "LoadReport":
        """Build an lmir_es index from any other, with the same field types and analyzers.

        Args:
            source: The index to read.
            name: The index to create.
            field: The field of `source` that contains the text.
            title_field: The field of `source` that contains the title.
            progress: As for `load`.
            **options: As for `create_index`.

        Returns:
            The report of the load.
        """
        from lmir_es.indexing import copying, definitions

        config = definitions.RequestedConfig(**options)
        return copying.copy_index(
            self._driver, source, name, (field, title_field), config, progress
        )

    def upgrade(
        self,
        name: str,
        *,
        types: Mapping[str, str] | None = None,
        mapping: Mapping[str, Any] | None = None,
        progress: "ProgressCallback" = None,
    ) -> "LoadReport":
        """Convert an index to the current format. An index that needs no change is not rewritten.

        Args:
            name: The index's name, which stays the same.
            types: New types, by field.
            mapping: An engine mapping fragment for other fields.
            progress: As for `load`.

        Returns:
            The report of the load.
        """
        from lmir_es.indexing import definitions, upgrading

        config = definitions.RequestedConfig(types=types, mapping=mapping)
        return upgrading.upgrade_index(self._driver, name, config, progress)


def _read_records(
    sources: Sequence["Source"],
    encoding: str | None,
    columns: "Columns | None",
    passages: int | None,
    overlap: int,
    registry: "FileRegistry",
) -> Iterator["IndexRecord"]:
    from lmir_es import formats
    from lmir_es.indexing.records import IndexRecord

    columns = columns or formats.Columns()
    documents = formats.read_documents(
        *sources, encoding=encoding, columns=columns, register_files=registry.register_files
    )
    if passages is not None:
        documents = formats.split_passages(documents, passages, overlap)
    elif overlap:
        raise InputError(f"overlap={overlap!r} needs passages, the size of a passage")
    return (IndexRecord(*document) for document in documents)


class AsyncCluster:
    """A `Cluster` for asyncio, as `connect_async` returns it."""

    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver
        self._get_index = functools.lru_cache(_INDEX_CACHE_SIZE)(
            functools.partial(AsyncIndex, driver)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections, unless they belong to the application's client."""
        await self._driver.close()

    def index(
        self, name: str, field: str | Sequence[str] | None = None, *, budget: int | None = None
    ) -> AsyncIndex:
        """Return a handle for searching the index `name`; see `Cluster.index`."""
        return self._get_index(name, tuple(field) if isinstance(field, list) else field, budget)

    async def create_index(self, name: str, **options: Any) -> AsyncIndex:
        """Create the index `name`; see `Cluster.create_index` for `options`."""
        from lmir_es.client.bridge import run_in_thread

        await run_in_thread(
            self._driver, lambda bridge: Cluster(bridge).create_index(name, **options)
        )
        return self.index(name)

    async def delete_index(self, name: str, *, force: bool = False) -> None:
        """Delete the index `name`; see `Cluster.delete_index`."""
        from lmir_es.indexing import indices

        await self._driver.run(indices.delete_index(name, force=force))

    async def load(
        self,
        name: str,
        *sources: "Source | AsyncIterable[Any]",
        embed: Callable[[list[str]], Any] | None = None,
        progress: "ProgressCallback" = None,
        **options: Any,
    ) -> "LoadReport":
        """Load in a thread; see `Cluster.load`. `sources` and `embed` can be asynchronous."""
        from lmir_es.client.bridge import BridgeDriver, run_in_thread

        def load(bridge: BridgeDriver) -> "LoadReport":
            blocking_sources = [
                bridge.make_blocking_iterator(s) if isinstance(s, AsyncIterable) else s
                for s in sources
            ]
            progress_on_loop = progress and functools.partial(bridge.call_soon, progress)
            blocking_embed = bridge.make_blocking(embed) if callable(embed) else embed
            return Cluster(bridge).load(
                name, *blocking_sources, embed=blocking_embed, progress=progress_on_loop, **options
            )

        return await run_in_thread(self._driver, load)

    async def remove(
        self, name: str, ids: Iterable[str] | str | None = None, *, where: Where | None = None
    ) -> int:
        """Remove documents and return their count; see `Cluster.remove`."""
        from lmir_es.indexing import removal

        return await self._driver.run(removal.remove_documents(name, ids, where))
